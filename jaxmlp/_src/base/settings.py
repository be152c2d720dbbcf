# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.start import BYTES_PER_PARAMETER as BYTES_PER_PARAMETER  # noqa: F401  moved
from jaxmlp._src.core.start import is_linear as is_linear  # noqa: F401  moved
from jaxmlp._src.core.start import layer_sizes as layer_sizes  # noqa: F401  moved
from jaxmlp._src.core.members import PerLayer as PerLayer  # noqa: F401  moved
from jaxmlp._src.core.members import checked_step_size as checked_step_size  # noqa: F401  moved
from jaxmlp._src.core.members import per_layer as per_layer  # noqa: F401  moved
from jaxmlp._src.core.network import activation_name as activation_name  # noqa: F401  moved
from jaxmlp._src.core.formulas import check_positive_field as check_positive_field  # noqa: F401  moved
from jaxmlp._src.core.formulas import check_targets as check_targets  # noqa: F401  moved
