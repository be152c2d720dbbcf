"""Cases with several axes, such as images or sequences, for the user's own model."""

import numpy as np

from jaxmlp._util import TableLike, checks
from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.encoding import Encoding, moments
from jaxmlp.tabular.read.table import Table


def learn_images(
    table: Table, rows: np.ndarray, weights: np.ndarray, scaling: str, categorical: TableLike
) -> tuple[Encoding, np.ndarray]:
    """The encoding, and the (rows, values) numbers that it was learned from.

    No value is dropped, and all share one centre and scale, so that a pattern looks the same
    wherever it lies.
    """
    if categorical is not None:
        raise ValueError("categorical names columns of a table, but x has more than two axes.")
    names = tuple(table.columns)
    numbers = np.stack([column[rows] for column in table.columns.values()], axis=1, dtype=float)
    checks.finite("x", numbers.reshape(len(numbers), *table.shape), "Replace it with a number.")
    centre, sd = 0.0, 1.0
    if scaling != "none":
        centre, sd = moments(numbers.ravel(), np.repeat(weights, len(names)))
    columns, ones = tuple(Column(name, "number") for name in names), np.ones(len(names))
    encoding = Encoding(columns, names, False, centre * ones, ones / (sd or 1), shape=table.shape)
    return encoding, numbers
