# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.model import Net as Net  # noqa: F401  moved
from jaxmlp._src.core.model import Result as Result  # noqa: F401  moved
from jaxmlp._src.core.model import VectorLayout as VectorLayout  # noqa: F401  moved
from jaxmlp._src.core.model import as_stack as as_stack  # noqa: F401  moved
from jaxmlp._src.core.model import in_arrays as in_arrays  # noqa: F401  moved
from jaxmlp._src.core.model import is_stack as is_stack  # noqa: F401  moved
from jaxmlp._src.core.model import over_members as over_members  # noqa: F401  moved
from jaxmlp._src.core.model import to_vectors as to_vectors  # noqa: F401  moved
