"""Splitting the rows of a table, by the options that `fit` and `search` share."""

from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import Key, TableLike, checks, trees
from jaxmlp.core import MANY_CLASSES, Splits, checked_splits, folds, holdout
from jaxmlp.ensemble import Source, checked_targets, read_auxiliary, read_offset
from jaxmlp.likelihoods import Auxiliary
from jaxmlp.tabular.read import TableData, find_copies, read_weights, repeated_rows, table_inputs
from jaxmlp.tabular.recipes.options import TableOptions


def split_rows(
    data: TableData, options: TableOptions, key: Key, default_folds: int
) -> tuple[TableData, Splits]:
    """As the user chose; or else into `default_folds`, where 1 is a holdout."""
    ways = {
        "folds or groups": options.folds if options.groups is None else options.groups,
        "splits": options.splits,
        "validation": options.validation,
    }
    given = [name for name, way in ways.items() if way is not None]
    if len(given) > 1:
        raise ValueError(
            f"Pass either {given[0]}, or {given[1]}: each decides how cases are split."
        )
    if options.validation is not None:
        return _with_validation(data, options.validation, options.sample_weight)
    if options.splits is not None:
        return data, _own_splits(data, checked_splits(options.splits, len(data.source.used)))
    return data, _random_splits(data, key, options, default_folds)


def _with_validation(
    data: TableData, validation: TableLike, sample_weight: TableLike
) -> tuple[TableData, Splits]:
    """`data` followed by the user's validation set, and the one split that tells them apart."""
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise ValueError("validation must be a pair, (x, y).")
    schema, source = data.encoder, data.source
    sources = {"offset": schema.offset, "exposure": schema.exposure}
    if isinstance(schema.likelihood, Auxiliary):
        sources[schema.likelihood.argument] = schema.auxiliary
    if arrays := [argument for argument, column in sources.items() if column is True]:
        raise ValueError(
            f"With validation, {arrays[0]} must name a column of both tables. Or use splits."
        )
    table, numbers = schema.read(validation[0])
    auxiliary = read_auxiliary(schema, table, trials=None, censored=None)
    raw = checked_targets(schema, schema.read_targets(validation[1], table), auxiliary)
    if isinstance(sample_weight, str):
        given = read_weights("The validation set's weight", sample_weight, table)
    else:
        given = np.full(len(raw), 1.0 if schema.counted else source.weights.mean())
    used = ~np.isnan(raw).all(axis=1) & (given > 0)
    if not used.any():
        raise ValueError("The validation set has no targets.")
    rows, weights = np.flatnonzero(used), given[used]
    if schema.counted:
        repeated, weights = repeated_rows(weights)
        rows = rows[repeated]
    else:  # in the unit of the training rows' weights
        weights = weights * (data.weights.mean() / source.weights.mean())

    measured = schema.encoding.measurement_columns[: data.measurements.shape[1]]
    later = {
        "x": table_inputs(schema.encoding, numbers[rows], like=data.x),
        "y": schema.target.scaled(raw[rows]),
        "unscaled": raw[rows],
        "offset": read_offset(schema, table, None, None, rows),
        "weights": weights,
        "measurements": numbers[rows][:, measured],
    }
    joined = trees.concatenate([{name: getattr(data, name) for name in later}, later])
    row_of_case = np.r_[source.row_of_case, len(source.used) + rows]
    source = Source(np.r_[source.used, used], row_of_case, np.r_[source.weights, given[used]], "")
    both = replace(data, **joined, groups=None, source=source)
    held = (np.arange(len(both.x)) >= len(data.x))[None].astype(np.float32)
    splits = Splits(1 - held, held)
    if not schema.counted:
        inputs = np.hstack(jax.tree.leaves(both.x), dtype=float)  # x may be packed
        _check_copies(find_copies(inputs, both.y, schema.target.classes is not None), splits)
    return both, splits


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


def _own_splits(data: TableData, splits: Splits) -> Splits:
    """On the rows that are used."""
    rows = data.source.row_of_case
    usable = Splits(splits.estimation[:, rows], splits.validation[:, rows])
    if (usable.estimation * usable.validation).any():
        raise ValueError("splits has cases in both sets, so their predictions are not out of fold.")
    _check_copies(data.groups, usable)
    return checked_splits(usable, len(data.x))


def _random_splits(data: TableData, key: Key, options: TableOptions, default_folds: int) -> Splits:
    """Classes are stratified. Groups stay together: the user's, or else copies of a row."""
    if isinstance(options.folds, Splits):
        raise TypeError("folds takes a number. Pass your own as splits=.")
    cases, classes = len(data.x), data.encoder.target.classes
    stratifiable = classes is not None and len(classes) <= max(cases / 2, MANY_CLASSES)
    stratify = data.y[:, 0] if stratifiable and data.y.shape[1] == 1 else None
    if options.folds is None and default_folds == 1:
        return holdout(key, cases, stratify=stratify, groups=data.groups)

    most = cases if data.groups is None else len(np.unique(data.groups))
    if options.folds is None:
        count = max(min(default_folds, most), 2)
    elif options.groups is None and data.groups is not None:  # the user did not know of the copies
        count = min(checks.count("The number of folds", options.folds, 2), most)
    else:
        count = options.folds
    return folds(key, cases, count, stratify=stratify, groups=data.groups)
