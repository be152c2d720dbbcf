# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.cases import Batch as Batch  # noqa: F401  moved
from jaxmlp._src.core.cases import Cases as Cases  # noqa: F401  moved
from jaxmlp._src.core.cases import SplitCases as SplitCases  # noqa: F401  moved
from jaxmlp._src.core.cases import as_batch as as_batch  # noqa: F401  moved
from jaxmlp._src.core.cases import as_cases as as_cases  # noqa: F401  moved
from jaxmlp._src.core.cases import as_offset as as_offset  # noqa: F401  moved
from jaxmlp._src.core.cases import as_targets as as_targets  # noqa: F401  moved
from jaxmlp._src.core.cases import cases_last as cases_last  # noqa: F401  moved
from jaxmlp._src.core.batches import CHUNK_CASES as PIECE  # noqa: F401  moved
from jaxmlp._src.core.batches import VECTOR as VECTOR  # noqa: F401  moved
from jaxmlp._src.core.batches import summed as summed  # noqa: F401  moved
from jaxmlp._src.core.model import as_inputs as as_inputs  # noqa: F401  moved
