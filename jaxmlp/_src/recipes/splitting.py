"""How a table's rows are divided, from the options of `fit`."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.groups import MANY_CLASSES
from jaxmlp._src.base.types import Key, TableLike
from jaxmlp._src.core.splits import Splits, folds, holdout
from jaxmlp._src.tables.copies import find_copies
from jaxmlp._src.tables.counts import as_pieces
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.packing import table_inputs
from jaxmlp._src.tables.schema import read_inputs, read_offset, read_weights, read_y
from jaxmlp._src.tables.table import Table
from jaxmlp._src.training.splits import checked_splits


def with_validation(
    data: Data, validation: TableLike, sample_weight: TableLike
) -> tuple[Data, Splits]:
    """`data` followed by the user's validation set, and the one split that tells them apart."""
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair, (x, y).")
    marks = data.schema.family.marks
    for argument, field in (("offset", "offset"), ("exposure", "exposure"), (marks, "marks")):
        if getattr(data.schema, field) is True:
            raise ValueError(
                f"With validation, {argument} must name a column of both tables. Or use splits."
            )
    table, numbers = read_inputs(data.schema, validation[0])
    target = data.schema.target
    unscaled = replace(target, centre=0 * target.centre, scale=np.ones_like(target.scale))
    raw = read_y(replace(data.schema, target=unscaled), validation[1], table)
    y = target.scaled(raw)
    if isinstance(sample_weight, str):
        weights = read_weights("The validation set's weight", sample_weight, table)
    else:
        weights = np.full(len(y), 1.0 if data.schema.counted else data.weights.mean())
    usable = ~np.isnan(y).all(axis=1) & (weights > 0)
    if not usable.any():
        raise ValueError("The validation set has no targets.")
    given = np.concatenate([data.user_weights(), weights[usable]])
    rows, weights, source = np.flatnonzero(usable), weights[usable], None
    if data.source is not None:
        pieces, weights = as_pieces(weights)
        rows, source = rows[pieces], np.concatenate([data.source, pieces + data.rows.sum()])
    x = table_inputs(data.schema.encoding, numbers[rows], like=data.x)
    extra = x, y[rows], read_offset(data.schema, table, None, None, rows), weights, usable
    joined = trees.concatenate([(data.x, data.y, data.offset, data.weights, data.rows), extra])
    held = (np.arange(len(joined[0])) >= len(data.x))[None].astype(np.float32)
    raw = np.concatenate([data.y if data.unscaled is None else data.unscaled, raw[rows]])
    both = Data(data.schema, *joined, "", None, raw)  # type: ignore[call-arg]
    if data.measurements is not None:
        later = numbers[rows][:, data.schema.encoding.measurement_columns]
        both = replace(both, measurements=np.concatenate([data.measurements, later]))
    return replace(both, source=source, given_weights=given), Splits(1 - held, held)


def for_stopping(data: Data, splits: Splits) -> Splits:
    """With held-out rows weighed as in the scores, so that none chooses the best step alone."""
    lowered = data.for_scoring().weights / data.weights
    return Splits(splits.estimation, splits.validation * lowered)


def _check_copies(copies: np.ndarray | None, splits: Splits) -> None:
    if copies is None:
        return
    held = splits.validation > 0
    seen = [np.isin(copies, copies[weights > 0]) for weights in splits.estimation]
    if parted := np.count_nonzero((held & seen).any(axis=0)):
        checks.warn(
            f"{parted:,} held-out rows are copies of rows that their split trains on, so scores "
            "will flatter and intervals be too narrow. Keep copies together with groups=, or "
            "leave the splitting to fit."
        )


class SplitChoice(NamedTuple):
    """The arguments of `fit` that decide how rows are split."""

    folds: int | None
    splits: Splits | None
    groups: TableLike
    validation: TableLike
    sample_weight: TableLike  # which a validation set may have a column for


def split(
    data: Data, table: Table, key: Key, choice: SplitChoice, default_folds: int
) -> tuple[Data, Splits]:
    """The splits that the user chose; or else `default_folds`, where 1 means a holdout."""
    ways = {
        "folds or groups": choice.folds if choice.groups is None else choice.groups,
        "splits": choice.splits,
        "validation": choice.validation,
    }
    given = [name for name, way in ways.items() if way is not None]
    if len(given) > 1:
        raise ValueError(
            f"Pass either {given[0]}, or {given[1]}: each decides how cases are split."
        )
    if choice.validation is not None:
        data, splits = with_validation(data, choice.validation, choice.sample_weight)
        if not data.schema.counted:
            classes = data.schema.target.classes is not None
            numbers = np.hstack(jax.tree.leaves(data.x), dtype=float)  # x may be packed
            _check_copies(find_copies(numbers, data.y, classes), splits)
        return data, splits
    if choice.splits is not None:
        return data, _own_splits(data, checked_splits(choice.splits, table.cases))
    return data, _random_splits(data, key, choice, default_folds)


def _own_splits(data: Data, splits: Splits) -> Splits:
    """On the rows that are used."""
    rows = data.user_rows()
    usable = Splits(splits.estimation[:, rows], splits.validation[:, rows])
    if (usable.estimation * usable.validation).any():
        raise ValueError("splits has cases in both sets, so their predictions are not out of fold.")
    _check_copies(data.groups, usable)
    return checked_splits(usable, len(data.x))


def _random_splits(data: Data, key: Key, choice: SplitChoice, default_folds: int) -> Splits:
    """Classes are stratified. Groups stay together: the user's, or else copies of a row."""
    if isinstance(choice.folds, Splits):
        raise TypeError("folds takes a number. Pass your own as splits=.")
    cases, classes = len(data.x), data.schema.target.classes
    stratifiable = classes is not None and len(classes) <= max(cases / 2, MANY_CLASSES)
    stratify = data.y[:, 0] if stratifiable and data.y.shape[1] == 1 else None
    if choice.folds is None and default_folds == 1:
        return holdout(key, cases, stratify=stratify, groups=data.groups)

    most = cases if data.groups is None else len(np.unique(data.groups))
    if choice.folds is None:
        count = max(min(default_folds, most), 2)
    elif choice.groups is None and data.groups is not None:  # the user did not know of the copies
        count = min(checks.count("The number of folds", choice.folds, 2), most)
    else:
        count = choice.folds
    return folds(key, cases, count, stratify=stratify, groups=data.groups)
