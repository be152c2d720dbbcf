"""Choosing and reading the input columns of a training table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmlp._util import checks
from jaxmlp.tabular.read import gap_codes, leakage
from jaxmlp.tabular.read.columns import Column, column_numbers
from jaxmlp.tabular.read.describe import Drop, describe_column
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.values import Values, quoted


def learn_columns(
    table: Table,
    inputs: Sequence[str],
    rows: np.ndarray,
    targets: Sequence[Values],
    categorical: Any,
    coded: bool,
    linear: bool,
    min_count: int,
) -> tuple[tuple[Column, ...], np.ndarray]:
    """What the `inputs` are, judged by those `rows`; and their numbers, (rows, inputs).

    `rows` are booleans, or numbers in rising order. `targets` are y's columns in those rows.
    `coded`, `linear` and `min_count` are as in `describe_column`.
    """
    declared = _declared_names(table, categorical)
    is_target = leakage.target_test(targets)
    numbers = np.zeros((len(targets[0].missing), len(inputs)), order="F")

    def learn(i: int, name: str, may_exclude: bool) -> Column | Drop:
        """One column at a time, since text takes far more memory than its numbers."""
        values = table.column(name).at(rows).without()
        if may_exclude and is_target(values):
            return Drop.SAME_AS_TARGET
        if may_exclude and name not in declared and leakage.is_row_number(table, name, rows):
            return Drop.ROW_NUMBERS
        column, values = describe_column(name, values, name in declared, coded, linear, min_count)
        if isinstance(column, Column):
            numbers[:, i] = column_numbers(column, values, table.bare)
        return column

    found = {name: learn(i, name, may_exclude=True) for i, name in enumerate(inputs)}
    if set(found.values()) in ({Drop.SAME_AS_TARGET}, {Drop.ROW_NUMBERS}):
        # With nothing else in x, these are meant as inputs: an autoencoder learns x from x.
        found = {name: learn(i, name, may_exclude=False) for i, name in enumerate(inputs)}
    dropped = {name: why for name, why in found.items() if isinstance(why, Drop)}
    varying = [name for name, why in dropped.items() if why is not Drop.CONSTANT]
    if varying and len(dropped) == len(inputs):
        reason = dropped[varying[0]].reason(min_count)
        checks.warn(
            f"No input is left to learn from: column {quoted(varying[0])} is {reason}, and is "
            "dropped. Give x a column of numbers, dates or categories."
        )
    columns = tuple(
        Column(name, "dropped", note=one.reason(min_count)) if isinstance(one, Drop) else one
        for name, one in found.items()
    )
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
