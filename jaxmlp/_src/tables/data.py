"""The one entry point from a user's x, y, weights and offsets to a model's arrays."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.cases import Cases
from jaxmlp._src.base.labels import check_order
from jaxmlp._src.base.packed import Inputs
from jaxmlp._src.base.types import TableLike
from jaxmlp._src.base.weights import capped, effective_rows
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.tables import input_checks, leakage, spellings
from jaxmlp._src.tables import target as targets
from jaxmlp._src.tables.copies import find_copies
from jaxmlp._src.tables.counts import as_pieces, first_pieces, holds_counts
from jaxmlp._src.tables.encoding import (
    learn_encoding,
)
from jaxmlp._src.tables.inputs import learn_columns
from jaxmlp._src.tables.marks import marked_likelihood, read_marks
from jaxmlp._src.tables.offsets import is_named_as_log
from jaxmlp._src.tables.packing import table_inputs
from jaxmlp._src.tables.schema import Schema, read_offset, read_weights
from jaxmlp._src.tables.table import Table
from jaxmlp._src.tables.values import Values


@dataclass(frozen=True, eq=False)
class Data:
    """The usable rows of a table, on the network's scale. Missing targets are NaN.

    A counted row is here many times, as pieces whose weights sum to its count.
    """

    schema: Schema
    x: Inputs
    y: np.ndarray  # the targets, and then a column of any marks
    offset: np.ndarray | None
    weights: np.ndarray
    rows: np.ndarray  # booleans: which of the user's rows these are
    digest: str  # by which the same table is known again
    groups: np.ndarray | None = None  # codes that rows share if they are not independent
    unscaled: np.ndarray | None = None  # y in the user's units, where that differs
    copied: bool = False  # whether each group is one observation, and its copies
    source: np.ndarray | None = None  # of each piece: its row, numbered among the usable ones
    given_weights: np.ndarray | None = None  # of the usable rows, as the user gave them
    measurements: Any = None  # for the default fit: the numbers and dates, unscaled
    warns: bool = True  # False for a part of a fit, whose scores are not those that users get

    @property
    def targets(self) -> np.ndarray:
        """y without its marks."""
        return self.y[:, : len(self.schema.target.names)]

    def user_rows(self) -> np.ndarray:
        """For each row of `x`, its number in the user's table."""
        usable = np.flatnonzero(self.rows)
        return usable if self.source is None else usable[self.source]

    def first_pieces(self) -> np.ndarray:
        """Booleans that pick one row of `x` for each usable row of the user's."""
        return first_pieces(self.user_rows())

    def user_weights(self) -> np.ndarray:
        return self.weights if self.given_weights is None else self.given_weights

    def for_scoring(self) -> "Data":
        """With weights under which no row decides a score alone."""
        return replace(self, weights=capped(self.weights), given_weights=self.user_weights())

    def effective_rows(self, among: np.ndarray) -> float:
        """How many independent rows of equal weight those amount to where `among` is true."""
        return effective_rows(self.weights * among, self.groups if self.copied else None)

    def cases(self) -> Cases:
        observed = ~np.isnan(self.y)
        return Cases(
            self.x, np.nan_to_num(self.y), self.offset, None if observed.all() else observed
        )

    def first_outputs(self) -> np.ndarray:
        """Output biases at which a network with zero weights predicts the mean of y."""
        offset = np.zeros_like(self.y) if self.offset is None else self.offset[:, : self.y.shape[1]]
        first = np.ravel(self.schema.family.first_outputs(self.y, self.weights, offset))
        return np.pad(first, (0, self.schema.outputs - len(first)))

    def with_likelihood(self, likelihood: Likelihood) -> "Data":
        return replace(self, schema=replace(self.schema, likelihood=likelihood))

    def with_noise_parameter(self, value: np.ndarray | None) -> "Data":
        return self.with_likelihood(self.schema.family.with_parameter(value))


def table_digest(numbers: np.ndarray, y: np.ndarray) -> str:
    return trees.fingerprint(numbers, y, cleaned=np.nan_to_num)


def prepare(
    table: Table,
    y: TableLike,
    likelihood: Likelihood | str | None,
    scaling: str,
    sample_weight: TableLike,
    offset: TableLike,
    groups: TableLike,
    categorical: TableLike,
    exposure: TableLike = None,
    *,
    linear: bool = False,
    timed: bool = False,
    trials: TableLike = None,
    censored: TableLike = None,
    divide_counts: bool = True,
) -> Data:
    """Learn the schema of a training table, and read its usable rows by it.

    `scaling` is as in `learn_encoding`, `linear` as in `describe_column`, and `timed` as in
    `check_leakage`. `divide_counts` cuts counted rows into pieces, so that folds can share them
    out. The rest are the arguments of `fit`.
    """
    # A column that is named for another role is no input.
    marks = censored if trials is None else trials
    others = y, sample_weight, offset, exposure, groups, marks
    roles = {name for name in others if isinstance(name, str)}
    inputs = [name for name in table.columns if name not in roles]
    y_table = table.beside("y", y)
    input_checks.check_table(table, inputs)
    if table.source is None:
        check_order(
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            exposure=exposure,
            trials=trials,
            censored=censored,
        )

    weights = read_weights("sample_weight", sample_weight, table)
    usable, y_columns = _usable_rows(y_table, weights)
    given = weights[usable]
    counted = holds_counts(table, inputs, usable, y_columns, given)
    rows, source, weights = usable, None, given
    if counted and divide_counts:
        source, weights = as_pieces(given)
        rows, y_columns = np.flatnonzero(usable)[source], [one.at(source) for one in y_columns]
    for_scales = weights if counted else capped(weights)

    if marks is None:
        likelihood = targets.choose_likelihood(y_columns, likelihood)
    else:
        likelihood = marked_likelihood(y_columns, likelihood, trials, censored)
    target = targets.learn_classes(y_table, y_columns, likelihood)

    coded = scaling == "robust"
    columns, numbers = learn_columns(table, inputs, rows, y_columns, categorical, coded, linear)
    encoding = learn_encoding(table, columns, numbers, for_scales, scaling)
    x = table_inputs(encoding, numbers)

    if np.isscalar(offset) and offset == 0:
        offset = None
    sources = _source(offset), _source(exposure), _source(sample_weight)
    schema = Schema(encoding, target, likelihood, *sources, counted, _source(marks))
    marks = trees.take(read_marks(schema, table, trials=trials, censored=censored), rows)
    raw, are_classes = (
        targets.to_targets(target, y_columns, likelihood, marks),
        target.classes is not None,
    )
    plain = raw[:, : len(target.names)]
    leakage.check_leakage(columns, numbers, plain, are_classes, table.named, timed)
    shift = cast(np.ndarray | None, read_offset(schema, table, offset, exposure, rows))
    if shift is not None and exposure is None and not is_named_as_log(offset):
        schema.family.check_offset(shift[:, 0], raw[:, 0])

    schema, scaled, shift = _scale_target(schema, raw, shift, for_scales, scaling)
    if groups is None:
        codes = None if counted else find_copies(numbers, raw, are_classes)
    else:
        codes = _read_groups(groups, table, rows)
    once = slice(None) if source is None else first_pieces(source)
    digest, copied = table_digest(numbers[once], scaled[once]), groups is None and codes is not None
    data = Data(
        schema, x, scaled, shift, weights, usable, digest, codes, raw, copied, source, given
    )
    return replace(data, measurements=numbers[:, encoding.measurement_columns]) if coded else data


def _usable_rows(y_table: Table, weights: np.ndarray) -> tuple[np.ndarray, list[Values]]:
    """Which rows have a target and a weight above zero; and y's columns in those rows."""
    columns = [y_table.column(name).without() for name in y_table.columns]
    unlabelled = np.all([values.missing for values in columns], axis=0)
    rows = ~unlabelled & (weights > 0)
    columns, _ = spellings.unified([values.at(rows) for values in columns])
    if any(len(values.present) == 0 for values in columns):
        raise ValueError("y, or one of its columns, is missing in every row.")
    return rows, columns


def _source(argument: TableLike) -> str | bool:
    """The column that an offset, exposure or weight names; or whether there is one."""
    return argument if isinstance(argument, str) else argument is not None


def _scale_target(
    schema: Schema, raw: np.ndarray, shift: np.ndarray | None, weights: np.ndarray, scaling: str
) -> tuple[Schema, np.ndarray, np.ndarray | None]:
    """The schema, y and the offset on the network's scale, from those in the user's units."""
    target, family, y = schema.target, schema.family, raw[:, : len(schema.target.names)]
    if family.has_log_scale and scaling != "none":
        target = targets.learn_unit(target, y, weights)
    elif schema.likelihood.scale_target and scaling != "none":
        unshifted = y if shift is None else y - shift[:, : y.shape[1]]
        target = targets.learn_scale(target, family.trimmed(unshifted), weights)
        if shift is not None:
            shift[:, : y.shape[1]] /= target.scale
    schema = replace(schema, target=target, likelihood=family.for_scaled_target(target.scale))
    return schema, target.scaled(raw), shift


def _read_groups(groups: TableLike, table: Table, rows: np.ndarray) -> np.ndarray:
    given = table.beside("groups", groups)
    if len(given.columns) != 1:
        raise ValueError(f"groups must have one label per row of x, {table.cases:,}.")
    return given.column(*given.columns).at(rows).filled()
