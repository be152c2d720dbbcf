"""Offsets and exposures, which add to a model's outputs."""

import re

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.types import TableLike
from jaxmlp._src.tables.table import Table
from jaxmlp._src.tables.values import as_numbers


def per_case(argument: str, value: TableLike, table: Table) -> np.ndarray:
    """Floats, from one number for all cases, a row for each, or the name of a column."""
    is_scalar = np.isscalar(value) or getattr(value, "ndim", None) == 0
    if is_scalar and not isinstance(value, str):
        return checks.numbers(argument, value)
    given = table.beside(argument, value)
    label = f"Column {value!r}" if isinstance(value, str) else argument
    columns = [as_numbers(label, given.column(name)) for name in given.columns]
    return columns[0] if given.flat else np.stack(columns, axis=1)


def check_exposure(exposure: np.ndarray) -> None:
    usable = (exposure > 0) & (exposure < np.inf)
    if not usable.all():
        raise ValueError(
            f"exposure holds {exposure[~usable][0]}, but must be above zero, in natural units "
            "such as years. Leave out such rows; or pass a logarithm as offset=."
        )


def is_named_as_log(offset: TableLike) -> bool:
    return isinstance(offset, str) and bool(re.search(r"log|(^|[\W_])ln", offset, re.IGNORECASE))
