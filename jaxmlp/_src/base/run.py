# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.run import History as History  # noqa: F401  moved
from jaxmlp._src.core.run import Run as Run  # noqa: F401  moved
from jaxmlp._src.core.run import Status as Status  # noqa: F401  moved
