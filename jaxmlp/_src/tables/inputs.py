"""Choosing and reading the input columns of a training table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.tables import gap_codes, leakage
from jaxmlp._src.tables.columns import Column, column_numbers
from jaxmlp._src.tables.counts import first_pieces
from jaxmlp._src.tables.describe import (
    CONSTANT,
    ROW_NUMBERS,
    SAME_AS_TARGET,
    describe_column,
    dropped,
)
from jaxmlp._src.tables.table import Table
from jaxmlp._src.tables.values import Values, quoted


def learn_columns(
    table: Table,
    inputs: Sequence[str],
    rows: np.ndarray,
    targets: Sequence[Values],
    categorical: Any,
    coded: bool,
    linear: bool,
) -> tuple[tuple[Column, ...], np.ndarray]:
    """What the `inputs` are, judged by those `rows`; and their numbers, (rows, inputs).

    `rows` are booleans, or numbers in rising order. `targets` are y's columns in those rows.
    `coded` and `linear` are as in `describe_column`.
    """
    declared = _declared_names(table, categorical)
    finder = leakage.TargetFinder(targets)
    numbers = np.zeros((len(targets[0].missing), len(inputs)), order="F")
    # A counted row comes many times, and its number with it.
    once = rows[rows] if rows.dtype == bool else first_pieces(rows)

    def learn(i: int, may_exclude: bool) -> Column:
        """One column at a time, since text takes far more memory than its numbers."""
        name = inputs[i]
        values = table.column(name).at(rows).without()
        if may_exclude and finder.is_target(values):
            return dropped(name, SAME_AS_TARGET)
        if may_exclude and name not in declared and leakage.is_row_number(name, values.at(once)):
            return dropped(name, ROW_NUMBERS)
        column, values = describe_column(name, values, name in declared, coded, linear)
        if column.kind != "dropped":
            numbers[:, i] = column_numbers(column, values, table.bare)
        return column

    columns = tuple(learn(i, may_exclude=True) for i in range(len(inputs)))
    if {column.note for column in columns} in ({SAME_AS_TARGET}, {ROW_NUMBERS}):
        # With nothing else in x, these are meant as inputs: an autoencoder learns x from x.
        columns = tuple(learn(i, may_exclude=False) for i in range(len(inputs)))
    _check_any_left(columns)
    gap_codes.check_training(columns, numbers)
    return columns, numbers


def _declared_names(table: Table, categorical: Any) -> set[str]:
    """The columns in `fit`'s `categorical=`, which is None, one name or several."""
    if categorical is None:
        return set()
    names = [categorical] if isinstance(categorical, str | int) else list(categorical)
    for name in names:
        table.raw_column(name, "categorical")  # an error if there is none
    return set(map(str, names))


def _check_any_left(columns: Sequence[Column]) -> None:
    varying = [column for column in columns if column.note != CONSTANT]
    if varying and all(column.kind == "dropped" for column in columns):
        checks.warn(
            f"No input is left to learn from: column {quoted(varying[0].name)} is "
            f"{varying[0].note}, and is dropped. Give x a column of numbers, dates or categories."
        )
