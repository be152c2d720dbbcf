"""Everything that `fit` and `search` do to a table before training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Key
from jaxmlp._src.ensemble import target as targets
from jaxmlp._src.ensemble.encoding import (
    Encoding,
    learn_encoding,
    match_columns,
    to_inputs,
    to_numbers,
)
from jaxmlp._src.ensemble.table import Table, as_numbers, read_table
from jaxmlp._src.ensemble.target import CLASSES, REAL, Target
from jaxmlp._src.model.cases import Cases, as_offset
from jaxmlp._src.model.likelihoods import Categorical, Likelihood
from jaxmlp._src.training import splits as splitting
from jaxmlp._src.training.checkpoint import fingerprint
from jaxmlp._src.training.splits import Splits


@dataclass(frozen=True, eq=False)
class Schema:
    """How to read a table for a model."""

    encoding: Encoding
    target: Target
    likelihood: Likelihood  # on the network's scale
    offset: str | bool  # the offset's column; or whether there was one

    @property
    def outputs(self) -> int:
        if isinstance(self.likelihood, Categorical):
            return len(self.target.classes)  # type: ignore[arg-type]
        return len(self.target.names) * self.likelihood.outputs_per_target


@dataclass(frozen=True, eq=False)
class Data:
    """The usable rows of a table, on the network's scale. Missing targets are NaN."""

    schema: Schema
    x: np.ndarray
    y: np.ndarray
    offset: np.ndarray | None
    weights: np.ndarray
    rows: np.ndarray  # booleans: which of the user's rows these are
    digest: str  # by which the same table is known again

    def cases(self) -> Cases:
        observed = ~np.isnan(self.y)
        return Cases(
            self.x, np.nan_to_num(self.y), self.offset, None if observed.all() else observed
        )

    def neutral_outputs(self) -> np.ndarray:
        schema = self.schema
        return targets.neutral_outputs(
            schema.likelihood, self.y, self.offset, self.weights, schema.outputs
        )


def _per_case(argument: str, value: Any, table: Table) -> Any:
    """An argument that is an array, or the name of a column."""
    if isinstance(value, str):
        return as_numbers(f"Column {value!r}", table.column(value, argument))
    return value


def read_offset(
    schema: Schema, table: Table, offset: Any, rows: Any = slice(None)
) -> np.ndarray | None:
    """(cases, outputs) on the network's scale."""
    if offset is None and schema.offset is True:
        raise ValueError(
            "The model was fitted with an offset, so pass offset= here too (0s for none)."
        )
    offset = _per_case("offset", (schema.offset or None) if offset is None else offset, table)
    if offset is None:
        return None
    offset = as_offset(
        checks.numbers("offset", offset), table.cases, schema.outputs, schema.likelihood
    )
    offset = offset[rows].astype(float)
    checks.finite("offset", offset)
    offset[:, : len(schema.target.scale)] /= schema.target.scale
    return offset


def read_inputs(schema: Schema, x: Any) -> tuple[Table, np.ndarray]:
    table = match_columns(schema.encoding, read_table("x", x))
    return table, to_numbers(schema.encoding.columns, table)


def read_y(schema: Schema, y: Any, table: Table) -> np.ndarray:
    columns = targets.target_columns(schema.target, targets.read_targets(y, table))
    return targets.to_targets(schema.target, columns, schema.likelihood)


def table_digest(numbers: np.ndarray, y: np.ndarray) -> str:
    return fingerprint(np.nan_to_num(numbers), np.nan_to_num(y))


def prepare(
    table: Table,
    y: Any,
    likelihood: Any,
    scaling: str,
    sample_weight: Any,
    offset: Any,
    groups: Any,
    categorical: Any,
) -> Data:
    roles = {name for name in (y, sample_weight, offset, groups) if isinstance(name, str)}
    inputs = [name for name in table.columns if name not in roles]
    if not inputs or table.cases < 2:
        raise ValueError(f"x needs a column and two rows, but has {len(inputs)} and {table.cases}.")
    weights = checks.case_weights(
        "sample_weight", _per_case("sample_weight", sample_weight, table), table.cases
    )

    y_table = targets.read_targets(y, table)
    columns = [y_table.column(name) for name in y_table.columns]
    unlabelled = np.all([values.missing for values in columns], axis=0)
    rows = ~unlabelled & (weights > 0)
    columns, weights = [values.at(rows) for values in columns], weights[rows]
    if any(len(values.present) == 0 for values in columns):
        raise ValueError("y, or one of its columns, is missing in every row.")
    if left_out := unlabelled.sum():
        checks.warn(f"{left_out:,} row(s) have no target, and are left out.")

    likelihood = targets.choose_likelihood(columns, likelihood)
    target = targets.learn_classes(y_table, columns, likelihood)
    categorical = [categorical] if isinstance(categorical, str | int) else categorical
    categorical = [] if categorical is None else list(categorical)
    encoding, numbers = learn_encoding(table, inputs, rows, weights, categorical, scaling)
    schema = Schema(
        encoding, target, likelihood, offset if isinstance(offset, str) else offset is not None
    )

    if isinstance(likelihood, REAL) and scaling != "none":
        raw, shift = (
            targets.to_targets(target, columns, likelihood),
            read_offset(schema, table, offset, rows),
        )
        target = targets.learn_scale(
            target, raw if shift is None else raw - shift[:, : len(columns)], weights
        )
    schema = replace(
        schema, target=target, likelihood=targets.scaled_likelihood(likelihood, target)
    )
    scaled = targets.to_targets(target, columns, likelihood)
    x = to_inputs(encoding, numbers).astype(trees.default_float())
    offset = read_offset(schema, table, offset, rows)
    return Data(schema, x, scaled, offset, weights, rows, table_digest(numbers, scaled))


def with_validation(data: Data, validation: Any, sample_weight: Any) -> tuple[Data, Splits]:
    """`data` followed by the user's validation set, and the one split that tells them apart."""
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair, (x, y).")
    if data.schema.offset is True:
        raise ValueError(
            "With validation, offset must name a column of both tables. Or use splits."
        )
    table, numbers = read_inputs(data.schema, validation[0])
    y = read_y(data.schema, validation[1], table)
    named = (
        _per_case("sample_weight", sample_weight, table) if isinstance(sample_weight, str) else None
    )
    weights = checks.case_weights("The validation set's weight", named, len(y))
    rows = ~np.isnan(y).all(axis=1) & (weights > 0)
    if not rows.any():
        raise ValueError("The validation set has no targets.")
    x = to_inputs(data.schema.encoding, numbers[rows]).astype(data.x.dtype)
    extra = x, y[rows], read_offset(data.schema, table, None, rows), weights[rows], rows
    joined = trees.concatenate([(data.x, data.y, data.offset, data.weights, data.rows), extra])
    held = (np.arange(len(joined[0])) >= len(data.x))[None].astype(np.float32)
    return Data(data.schema, *joined, digest=""), Splits(1 - held, held)  # type: ignore[misc]


def split(
    data: Data,
    table: Table,
    key: Key,
    *,
    default: int,
    folds: int | None,
    splits: Splits | None,
    groups: Any,
    validation: Any,
    sample_weight: Any,
) -> tuple[Data, Splits]:
    """The splits that the user chose; or else `default` folds, where 1 means a holdout."""
    ways = {
        "folds or groups": folds if groups is None else groups,
        "splits": splits,
        "validation": validation,
    }
    if len(given := [name for name, way in ways.items() if way is not None]) > 1:
        raise ValueError(
            f"Pass either {given[0]}, or {given[1]}: each decides how cases are split."
        )
    if validation is not None:
        return with_validation(data, validation, sample_weight)
    if splits is not None:
        splits = splitting.checked_splits(splits, table.cases)
        usable = Splits(splits.estimation[:, data.rows], splits.validation[:, data.rows])
        if (usable.estimation * usable.validation).any():
            raise ValueError(
                "splits has cases in both sets, so their predictions are not out of fold."
            )
        return data, splitting.checked_splits(usable, len(data.x))
    if isinstance(folds, Splits):
        raise TypeError("folds takes a number. Pass your own as splits=.")

    if groups is not None:
        source = table if isinstance(groups, str) else read_table("groups", groups)
        if source.cases != table.cases or (source is not table and len(source.columns) != 1):
            raise ValueError(f"groups must have one label per row of x, {table.cases:,}.")
        name = groups if source is table else next(iter(source.columns))
        groups = source.column(name, "groups").at(data.rows).filled()
    classes = isinstance(data.schema.likelihood, CLASSES) and data.y.shape[1] == 1
    stratify = data.y[:, 0] if classes and data.schema.outputs <= max(len(data.y) / 2, 20) else None
    if folds is None and default == 1:
        return data, splitting.holdout(key, len(data.x), stratify=stratify, groups=groups)
    if folds is None:
        folds = max(min(default, len(data.x) if groups is None else len(np.unique(groups))), 2)
    return data, splitting.folds(key, len(data.x), folds, stratify=stratify, groups=groups)
