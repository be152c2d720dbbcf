"""Average predictions over a grid of a column's values, with a band. `effect` is made of these."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from jaxmlp._src.analysis.probes import Probes, probed_pieces
from jaxmlp._src.base import checks, privacy, trees
from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Array, TableLike
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.predictive.ensemble import Ensemble, fold_ensemble
from jaxmlp._src.predictive.query import Query
from jaxmlp._src.predictive.units import in_user_units, member_predictions
from jaxmlp._src.tables.columns import Column, column_numbers
from jaxmlp._src.tables.distribution_shift import check_like_training
from jaxmlp._src.tables.table import read_table

TAIL = 0.025  # of the values at each end, which the grid leaves out


def place_of(query: Query, name: object) -> int:
    names = query.ensemble.columns
    if str(name) not in names:
        raise ValueError(f"The model has no input {name!r}. Its inputs are {listing(names, 12)}.")
    place = names.index(str(name))
    if (column := query.schema.encoding.columns[place]).kind == "dropped":
        raise ValueError(f"Column {name!r} has no effect, since it was dropped: {column.note}.")
    return place


def output_labels(query: Query) -> tuple[str, ...]:
    target, family = query.target, query.schema.family
    names = ("y",) if target.names == ("0",) else target.names
    if target.classes is None:
        per_trial = family.marks == "trials" and query.trials is None and not family.is_share
        return (f"{names[0]} per trial",) if per_trial else names
    return tuple(f"P({label})" for label in (names if len(names) > 1 else target.classes))


def grid_points(query: Query, place: int, grid: TableLike) -> np.ndarray:
    """As the column's numbers, from the user's values or their count."""
    column = query.schema.encoding.columns[place]
    if np.isscalar(grid):
        return _grid(column, np.asarray(query.numbers[:, place]), checks.count("grid", grid, 2))
    table = read_table("grid", grid)
    if not table.flat or not table.cases:
        raise ValueError("grid must be a list of the column's values, or their number.")
    table = table._replace(columns={column.name: table.columns["0"]})
    points = column_numbers(column, table.column(column.name))
    if column.kind == "category" and not np.isin(points, column.codes).all():
        levels = listing(column.levels.tolist())
        raise ValueError(f"grid must hold levels of {column.name!r}, which are {levels}.")
    check_like_training([column], table, points[:, None])
    return points


def _grid(column: Column, values: np.ndarray, count: int) -> np.ndarray:
    values = values[~np.isnan(values)]
    if column.kind == "category":
        known = np.searchsorted(column.codes, values[np.isin(values, column.codes)])
        counts = np.bincount(known, minlength=len(column.codes))
        return column.codes[np.sort(np.argsort(-counts, kind="stable")[:count])]
    if not len(values):
        raise ValueError(f"Column {column.name!r} of x has no values to make a grid of. Pass one.")
    # The grid is saved, so it is made of values that several rows share, or else evenly spaced.
    distinct, counts = np.unique(values, return_counts=True)
    is_shared = counts >= privacy.MIN_COUNT
    if 1 < is_shared.sum() <= count and counts[~is_shared].sum() <= 2 * TAIL * len(values):
        return distinct[is_shared]
    low, high = np.quantile(privacy.microaggregated(values), [TAIL, 1 - TAIL])
    if low == high:
        low, high = privacy.rounded_outward(distinct[[0, -1]], count)
    points = np.linspace(low, high, count)
    if column.kind == "date":  # days stay days, and weeks weeks
        step = max(np.gcd.reduce(np.diff(distinct).astype(np.int64)), 1)
        points = distinct[0] + step * np.round((points - distinct[0]) / step)
    return np.unique(points)


def member_curves(
    query: Query,
    places: Sequence[int],
    grids: np.ndarray,
    weights: np.ndarray,
    report: Callable[[float], None],
) -> np.ndarray:
    """(places, members, points, outputs), on the model's scale. `grids` is (points, columns)."""

    def by_member(mixture: Mixture) -> Array:
        return member_predictions(query.schema, mixture).swapaxes(0, 1)

    shares, curves = weights / weights.sum(), [0.0] * len(places)
    pieces = probed_pieces(query.ensemble, len(weights), len(grids))
    for number, rows in enumerate(pieces):
        offset = trees.take(query.offset, rows)
        probes = Probes(query.ensemble, query.numbers[rows], offset, grids[:, None])
        for i, found in enumerate(probes.answers(places, by_member, means_only=True)):
            curves[i] += np.einsum("r,prmo->mpo", shares[rows], found)
            report((number + (i + 1) / len(places)) / len(pieces))
    return np.array(curves)


def curve(
    query: Query,
    place: int,
    points: np.ndarray,
    weights: np.ndarray,
    report: Callable[[float], None],
) -> np.ndarray:
    """(members, points, outputs), for one column."""
    grids = np.tile(query.numbers[0], (len(points), 1))
    grids[:, place] = points
    return member_curves(query, [place], grids, weights, report)[0]


def mean_and_band(
    query: Query, curves_of: Callable[[Query], np.ndarray], coverage: float
) -> list[np.ndarray]:
    """The mean and the two ends, in the user's units, of curves that have members first."""
    curves = curves_of(query)
    mean = np.tensordot(query.ensemble.weights / np.sum(query.ensemble.weights), curves, 1)
    if query.ensemble._origin is None and query.ensemble._folds is not None:
        query = query.of(fold_ensemble(query.ensemble))  # whose members differ in their rows
        curves = curves_of(query)
    ends = _band(query.ensemble, curves, mean, coverage)
    return [np.asarray(in_user_units(query.schema, part)) for part in (mean, *ends)]


def _band(
    ensemble: Ensemble, curves: np.ndarray, mean: np.ndarray, coverage: float
) -> Sequence[np.ndarray]:
    origin, weights = ensemble._origin, np.asarray(ensemble.weights, float)
    tail = (1 - coverage) / 2
    if origin is None or len(splits := np.unique(origin.split_of)) < 2:
        if origin is not None or ensemble.run is not None:
            checks.warn(
                "All members of this model trained on the same rows, so the band shows only how "
                "they differ, and is too narrow. For one that covers, use fit with folds."
            )
        ends = np.quantile(curves, [tail, 1 - tail], axis=0, weights=weights, method="inverted_cdf")
        return list(ends)
    # On the scale of the link, a symmetric band holds only possible values.
    link, inverse = ensemble._schema.family.link, ensemble._schema.family.inverse_link
    shares = weights * (origin.split_of == splits[:, None])
    by_split = link(np.tensordot(shares / shares.sum(axis=1, keepdims=True), curves, 1))
    # Folds share most of their rows, so they differ less than new samples would, by this factor.
    factor = 1 / origin.held_out_shares[splits].mean() - 1
    half = special.stdtrit(len(splits) - 1, 1 - tail) * np.sqrt(factor * by_split.var(axis=0))
    return [inverse(link(mean) - half), inverse(link(mean) + half)]
