# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.splits import MANY_CLASSES as MANY_CLASSES  # noqa: F401  moved
from jaxmlp._src.core.splits import label_codes as label_codes  # noqa: F401  moved
