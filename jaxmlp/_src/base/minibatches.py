# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.batches import Cursor as Cursor  # noqa: F401  moved
from jaxmlp._src.core.batches import gather as gather  # noqa: F401  moved
from jaxmlp._src.core.batches import next_rows as next_rows  # noqa: F401  moved
