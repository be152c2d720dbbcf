# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.base.chunks import row_chunks as row_pieces  # noqa: F401  moved
from jaxmlp._src.base.chunks import join_chunks as joined  # noqa: F401  moved
from jaxmlp._src.base.chunks import spaced_rows as thinning  # noqa: F401  moved
from jaxmlp._src.tables.packed import COPIES as COPIES  # noqa: F401  moved
from jaxmlp._src.tables.packed import FEWEST_ROWS_PER_CODE as FEWEST_ROWS_PER_CODE  # noqa: F401  moved
from jaxmlp._src.tables.packed import Inputs as Inputs  # noqa: F401  moved
from jaxmlp._src.tables.packed import Packed as Packed  # noqa: F401  moved
from jaxmlp._src.tables.packed import Part as Part  # noqa: F401  moved
from jaxmlp._src.tables.packed import check_room as check_room  # noqa: F401  moved
from jaxmlp._src.tables.packed import extended as extended  # noqa: F401  moved
from jaxmlp._src.tables.packed import is_large as is_large  # noqa: F401  moved
from jaxmlp._src.tables.packed import pack as pack  # noqa: F401  moved
