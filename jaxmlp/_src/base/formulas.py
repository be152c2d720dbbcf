# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.formulas import BUILT_IN as BUILT_IN  # noqa: F401  moved
from jaxmlp._src.core.formulas import FOR_ONE_CASE as FOR_ONE_CASE  # noqa: F401  moved
from jaxmlp._src.core.formulas import Formulas as Formulas  # noqa: F401  moved
