"""Choosing and reading the input columns of a training table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.tables import gap_codes
from jaxmlp._src.tables.columns import Column, column_numbers
from jaxmlp._src.tables.describe import FREE_TEXT, describe_column
from jaxmlp._src.tables.table import Table
from jaxmlp._src.tables.values import quoted


def learn_columns(
    table: Table, inputs: Sequence[str], rows: np.ndarray, categorical: Any, coded: bool
) -> tuple[tuple[Column, ...], np.ndarray]:
    """What the `inputs` are, judged by those `rows`; and their numbers, (rows, inputs)."""
    declared = _declared_names(table, categorical)
    columns = []
    numbers = np.zeros((rows.sum(), len(inputs)), order="F")
    for i, name in enumerate(inputs):
        column, values = describe_column(name, table.column(name).at(rows), name in declared, coded)
        if column.kind != "dropped":
            numbers[:, i] = column_numbers(column, values, table.bare)
        columns.append(column)
    _check_any_left(columns)
    gap_codes.check_training(columns, numbers)
    return tuple(columns), numbers


def _declared_names(table: Table, categorical: Any) -> set[str]:
    """The columns in `fit`'s `categorical=`, which is None, one name or several."""
    if categorical is None:
        return set()
    names = [categorical] if isinstance(categorical, str | int) else list(categorical)
    for name in names:
        table.raw_column(name, "categorical")  # an error if there is none
    return set(map(str, names))


def _check_any_left(columns: Sequence[Column]) -> None:
    text = [column.name for column in columns if column.note == FREE_TEXT]
    if text and all(column.kind == "dropped" for column in columns):
        checks.warn(
            f"No input is left to learn from: column {quoted(text[0])} is {FREE_TEXT}, and is "
            "dropped. Turn it into numbers or categories."
        )
