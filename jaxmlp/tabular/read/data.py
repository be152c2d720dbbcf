"""The one entry point from a user's x, y, weights and offsets to a model's arrays."""

import re
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import softmax, xlogy

from jaxmlp._util import TableLike, check_order, checks, trees
from jaxmlp.core import Cases, Likelihood
from jaxmlp.ensemble import (
    MIN_COUNT,
    Data,
    Source,
    Target,
    capped,
    checked_targets,
    data_digest,
    read_auxiliary,
    read_offset,
)
from jaxmlp.likelihoods import Log, LogScale, link_of, trimmed, with_noise
from jaxmlp.tabular.read import input_checks, leakage, spellings
from jaxmlp.tabular.read import target as targets
from jaxmlp.tabular.read.auxiliary import auxiliary_likelihood, check_censoring
from jaxmlp.tabular.read.copies import find_copies
from jaxmlp.tabular.read.counts import holds_counts, relative_weights, repeated_rows
from jaxmlp.tabular.read.encoding import learn_encoding, to_numbers
from jaxmlp.tabular.read.images import learn_images
from jaxmlp.tabular.read.inputs import learn_columns
from jaxmlp.tabular.read.packing import table_inputs
from jaxmlp.tabular.read.schema import Schema, read_weights
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.terms import without_rare_gaps
from jaxmlp.tabular.read.values import Values
from jaxmlp.tabular.read.warp import Warps, unwarped, warped


@dataclass(frozen=True, eq=False)
class TableData(Data):
    """The usable rows of a table. A counted row is many cases, whose weights sum to its count."""

    encoder: Schema
    measurements: np.ndarray  # the numbers and dates, unscaled; only the default fit has any
    warps: Warps = ()  # between y and the members' outputs
    without_warps: "TableData | None" = None  # to fall back on

    def for_training(self) -> "TableData":
        """With y on the scale of the outputs, which `encoder.target` then no longer describes."""
        return replace(self, y=self.warped(self.y), warps=(), without_warps=None)

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        """(cases, targets): the values of the user's y that these outputs stand for."""
        target = self.encoder.target
        return unwarped(self.warps, outputs) * target.scale + target.centre

    def warped(self, y: np.ndarray) -> np.ndarray:
        return warped(self.warps, y)

    def numbers(self, table: Table) -> np.ndarray:
        """(cases, columns), of the table that this was read from."""
        return to_numbers(self.encoder.encoding.columns, table)[self.source.row_of_case]

    def with_target(self, target: Target, table: Table) -> "TableData":
        """With y on another scale. The digest changes with it, and so needs the `table` again."""
        y, source = target.scaled(self.unscaled), self.source
        if source.digest:  # with a validation set there is none
            once = source.first_cases
            source = replace(source, digest=data_digest(self.numbers(table)[once], y[once]))
        return replace(self, encoder=replace(self.encoder, target=target), y=y, source=source)

    def cases(self) -> Cases:
        observed = ~np.isnan(self.y)
        return Cases(
            self.x, np.nan_to_num(self.y), self.offset, None if observed.all() else observed
        )

    def with_likelihood(self, likelihood: Likelihood) -> "TableData":
        return replace(self, encoder=replace(self.encoder, likelihood=likelihood))

    def with_noise(self, value: np.ndarray | None) -> "TableData":
        return self.with_likelihood(with_noise(self.likelihood, value))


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
    min_count: int = MIN_COUNT,
    divide_counts: bool = True,
) -> TableData:
    """Learn the schema of a training table, and read its usable rows by it.

    `scaling` is as in `learn_encoding`, `linear` as in `describe_column`, and `timed` as in
    `check_leakage`. `divide_counts` repeats counted rows, so that folds can share them
    out. The rest are the arguments of `fit`.
    """
    # A column that is named for another role is no input.
    auxiliary = censored if trials is None else trials
    others = y, sample_weight, offset, exposure, groups, auxiliary
    roles = {name for name in others if isinstance(name, str)}
    inputs = [name for name in table.columns if name not in roles]
    y_table = table.beside("y", y)
    min_count = checks.count("min_count", min_count)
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
    rows, weights = usable, given
    if counted and divide_counts:
        repeated, weights = repeated_rows(given)
        rows, y_columns = np.flatnonzero(usable)[repeated], [one.at(repeated) for one in y_columns]
    for_scales = weights if counted else capped(weights)

    if auxiliary is None:
        likelihood = targets.choose_likelihood(y_columns, likelihood)
    else:
        likelihood = auxiliary_likelihood(y_columns, likelihood, trials, censored)
    target = targets.learn_classes(y_table, y_columns, likelihood)
    weights = weights if counted else relative_weights(weights, likelihood)

    coded = scaling == "robust"
    if table.shape:
        encoding, numbers = learn_images(table, rows, for_scales, scaling, categorical)
    else:
        columns, numbers = learn_columns(
            table, inputs, rows, y_columns, categorical, coded, linear, min_count
        )
        for_scales = without_rare_gaps(for_scales, numbers) if linear else for_scales
        encoding = learn_encoding(table, columns, numbers, for_scales, scaling)
        encoding = replace(encoding, min_count=min_count)
    x = table_inputs(encoding, numbers)

    if np.isscalar(offset) and offset == 0:
        offset = None
    sources = _source(offset), _source(exposure), _source(sample_weight)
    schema = Schema(encoding, target, likelihood, *sources, counted, _source(auxiliary))
    second_column = read_auxiliary(schema, table, trials=trials, censored=censored)
    values, are_classes = targets.target_values(target, y_columns), target.classes is not None
    raw = checked_targets(schema, values, trees.take(second_column, rows))
    plain = raw[:, : len(target.names)]
    if censored is not None:
        check_censoring(table, censored, raw[:, 1])
    if not table.shape:
        leakage.check_leakage(columns, numbers, plain, are_classes, table.named, timed)
    shift = cast(np.ndarray | None, read_offset(schema, table, offset, exposure, rows))
    if shift is not None and exposure is None and isinstance(link_of(likelihood), Log):
        _check_offset(offset, shift[:, 0], raw[:, 0])

    schema, scaled, shift = _scale_target(schema, raw, shift, for_scales, scaling)
    if groups is None:
        codes = None if counted else find_copies(numbers, raw, are_classes)
    else:
        codes = _read_groups(groups, table, rows)
    row_of_case = np.flatnonzero(rows) if rows.dtype == bool else rows
    source = Source(usable, row_of_case, given, "", copied=groups is None and codes is not None)
    once = source.first_cases if len(row_of_case) > len(given) else slice(None)
    source = replace(source, digest=data_digest(numbers[once], scaled[once]))
    measurements = numbers[:, encoding.measurement_columns if coded else []]
    return TableData(schema, x, scaled, raw, shift, weights, codes, source, measurements)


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


def _check_offset(argument: TableLike, offset: np.ndarray, y: np.ndarray) -> None:
    """Warn if y is more nearly proportional to the offset than to its exponential, or to 1."""
    is_named_as_log = isinstance(argument, str) and re.search(r"(?i)log|(^|[\W_])ln", argument)
    rows = (offset > 0) & ~np.isnan(y)
    if is_named_as_log or offset.min() < 0 or not y[rows].any() or not np.ptp(offset[rows]):
        return
    offset, y = offset[rows], y[rows]
    # The multinomial log likelihood of how y's total is shared out, under each reading, and evenly.
    otherwise = max(xlogy(y, softmax(offset)).sum(), -y.sum() * np.log(len(y)))
    if xlogy(y, offset / offset.sum()).sum() > otherwise:
        checks.warn(
            f"offset, from {offset.min():.4g} to {offset.max():.4g}, looks like an exposure in "
            "natural units, but an offset is added to the log of the mean. Pass it as exposure=."
        )


def _scale_target(
    schema: Schema, raw: np.ndarray, shift: np.ndarray | None, weights: np.ndarray, scaling: str
) -> tuple[Schema, np.ndarray, np.ndarray | None]:
    """The schema, y and the offset on the network's scale, from those in the user's units."""
    target, likelihood, y = schema.target, schema.likelihood, raw[:, : len(schema.target.names)]
    if isinstance(link_of(likelihood), LogScale) and scaling != "none":
        target = targets.learn_unit(target, y, weights)
    elif likelihood.scale_target and scaling != "none":
        unshifted = y if shift is None else y - shift[:, : y.shape[1]]
        target = targets.learn_scale(target, trimmed(likelihood, unshifted), weights)
        if shift is not None:
            shift[:, : y.shape[1]] /= target.scale
    schema = replace(
        schema, target=target, likelihood=targets.for_scaled_target(likelihood, target.scale)
    )
    return schema, target.scaled(raw), shift


def _read_groups(groups: TableLike, table: Table, rows: np.ndarray) -> np.ndarray:
    given = table.beside("groups", groups)
    if len(given.columns) != 1:
        raise ValueError(f"groups must have one label per row of x, {table.cases:,}.")
    return given.column(*given.columns).at(rows).filled()
