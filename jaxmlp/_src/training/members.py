# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.members import per_member as per_member  # noqa: F401  moved
from jaxmlp._src.core.members import sweep as sweep  # noqa: F401  moved
