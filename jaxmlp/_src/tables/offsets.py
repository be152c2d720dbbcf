"""Offsets and exposures, which add to a model's outputs."""

import re

import numpy as np
from scipy.special import softmax, xlogy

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


def check_logged(name: TableLike, offset: np.ndarray, y: np.ndarray) -> None:
    """Warn if y is more nearly proportional to the offset than to its exponential."""
    rows = (offset > 0) & ~np.isnan(y)
    named_as_log = isinstance(name, str) and re.search(r"log|(^|[\W_])ln", name, re.IGNORECASE)
    if named_as_log or offset.min() < 0 or not y[rows].any() or not np.ptp(offset[rows]):
        return
    offset, y = offset[rows], y[rows]
    # The multinomial log likelihood of how y's total is shared among the rows, under each reading.
    as_exposure = xlogy(y, offset / offset.sum()).sum()
    as_logarithm = xlogy(y, softmax(offset)).sum()
    if as_exposure > as_logarithm:
        checks.warn(
            f"offset, from {offset.min():.4g} to {offset.max():.4g}, looks like an exposure in "
            "natural units, but an offset is added to the log of the mean. Pass it as exposure=."
        )
