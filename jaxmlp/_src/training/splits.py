# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.splits import bootstrap as bootstrap  # noqa: F401  moved
from jaxmlp._src.core.splits import checked_splits as checked_splits  # noqa: F401  moved
from jaxmlp._src.core.splits import time_folds as time_folds  # noqa: F401  moved
