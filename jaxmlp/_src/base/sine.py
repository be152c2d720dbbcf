# ruff: noqa: I001, RUF100
# fmt: off
from jaxmlp._src.core.cases import noisy_sine as noisy_sine  # noqa: F401  moved
