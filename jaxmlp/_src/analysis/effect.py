"""What one input does to the average prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxmlp._src.analysis.probes import Probes, probed_pieces
from jaxmlp._src.base import checks, privacy, trees
from jaxmlp._src.base.summary import MAX_ROWS, Summarized, Summary, listing
from jaxmlp._src.base.surroundings import entry_point
from jaxmlp._src.base.types import Array, TableLike
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.predictive.ensemble import Ensemble, fold_ensemble
from jaxmlp._src.predictive.query import Fitted, Query
from jaxmlp._src.predictive.units import in_user_units, member_predictions
from jaxmlp._src.runtime.supervisor import progress_bar
from jaxmlp._src.tables.columns import Column, column_numbers, column_values
from jaxmlp._src.tables.data import read_weights_again
from jaxmlp._src.tables.distribution_shift import check_like_training
from jaxmlp._src.tables.table import read_table

POINTS = 25  # enough for a smooth curve
TAIL = 0.025  # of the values at each end, which the grid leaves out
FEW_COLUMNS, FEW_POINTS, FEW_ROWS = 4, 7, 100  # enough to rank the columns


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Summarized):
    """What `effect` returns. It prints as a table, and `plot.effect` draws it.

    Attributes:
        column: its name.
        grid: (points,), the values that it was set to: numbers, dates or levels.
        mean, lower, upper: the average prediction and its band, shaped like `predict` on that many
            rows; for classes, like `predict_proba`.
        coverage: of the band, at each point.
        labels: what the prediction is of: the target's name, or one for each class or target.
        rug: the column's percentiles; None for a category. A file has them only if it was saved
            with `rows=True`.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.effect(jm.fit(x, y, hidden=(3,)), x, 0).mean.shape
    (25,)
    """

    column: str
    grid: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    coverage: float
    labels: tuple[str, ...]
    rug: np.ndarray | None
    _has_rare_values: bool = False  # as its `Column` says

    def _summary(self) -> Summary:
        shown = slice(None, None, 1 if self.rug is None else -(-len(self.grid) // MAX_ROWS))
        columns = {self.column: self.grid[shown]}
        parts = (part[shown].reshape(-1, len(self.labels)).T for part in self._curves)
        for label, mean, lower, upper in zip(self.labels, *parts):
            cells = [f"{m:.4g} ({a:.4g} to {b:.4g})" for m, a, b in zip(mean, lower, upper)]
            columns[f"mean {label}"] = np.array(cells)
        return Summary(
            f"Effect of {self.column}, with a {100 * self.coverage:g}% band", {}, columns
        )

    @property
    def _curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.mean, self.lower, self.upper


@entry_point
def effect(
    model: Fitted,
    x: TableLike,
    column: str | int | Sequence[str | int] | None = None,
    *,
    grid: TableLike = POINTS,
    coverage: float = 0.9,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    progress: bool | None = None,
) -> Effect | list[Effect]:
    """The average prediction over the rows of `x`, as one column is set to each value of a grid.

    This is partial dependence. Where columns are correlated, it asks about rows that never occur.
    The band is for that average, not for a new y: a jackknife over the folds, or for a posterior
    the quantiles of its draws.

    Args:
        column: a name, or an array's column number. A list of them gives a list of effects; and
            so does None, for the four columns that move the prediction most.
        grid: the values to try; or how many, over the middle 95% of `x` or its commonest levels.
        sample_weight: of the rows in the average; by default, the column that `fit` was given.
        offset, exposure: as in `predict`. `exposure=1` gives rates.
        progress: as in `train`.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.effect(jm.fit(x, y, hidden=(3,)), x, 0, grid=[0.4])
    >>> round(float(found.mean[0]), 1)  # sin(1.6)
    1.0
    """
    query, coverage = Query(model, x, offset, exposure), checks.fraction("coverage", coverage)
    if not query.on_host("effect").table.cases:
        raise ValueError("x has no rows to average over.")
    weights = read_weights_again(query.schema, query.table, sample_weight)
    if query.table.cases == 1 and np.isscalar(grid):
        raise ValueError(
            "x has one row, too few to make a grid from. Pass more, or values as grid=."
        )
    if isinstance(column, str | int | np.integer):
        return _effect(query, _place(query, column), grid, coverage, weights, progress)
    if not np.isscalar(grid):
        raise ValueError("A grid of values is for one column. For several, pass their number.")
    names = _most_moving(query, weights, progress) if column is None else column
    places = [_place(query, name) for name in names]
    return [_effect(query, place, grid, coverage, weights, progress) for place in places]


def _place(query: Query, name: object) -> int:
    names = query.ensemble.columns
    if str(name) not in names:
        raise ValueError(f"The model has no input {name!r}. Its inputs are {listing(names, 12)}.")
    place = names.index(str(name))
    if (column := query.schema.encoding.columns[place]).kind == "dropped":
        raise ValueError(f"Column {name!r} has no effect, since it was dropped: {column.note}.")
    return place


def _effect(
    query: Query,
    place: int,
    grid: TableLike,
    coverage: float,
    weights: np.ndarray,
    progress: bool | None,
) -> Effect:
    column, values = query.schema.encoding.columns[place], np.asarray(query.numbers[:, place])
    if np.isscalar(grid):
        points = _grid(column, values, checks.count("grid", grid, 2))
    else:
        table = read_table("grid", grid)
        if not table.flat or not table.cases:
            raise ValueError("grid must be a list of the column's values, or their number.")
        table = table._replace(columns={column.name: table.columns["0"]})
        points = column_numbers(column, table.column(column.name))
        if column.kind == "category" and not np.isin(points, column.codes).all():
            levels = listing(column.levels.tolist())
            raise ValueError(f"grid must hold levels of {column.name!r}, which are {levels}.")
        check_like_training([column], table, points[:, None])
    curves = _curves_of(query, place, points, weights, progress)
    mean = np.tensordot(query.ensemble.weights / np.sum(query.ensemble.weights), curves, 1)
    if query.ensemble._origin is None and query.ensemble._folds is not None:
        query = query.of(fold_ensemble(query.ensemble))  # whose members differ in their rows
        curves = _curves_of(query, place, points, weights, progress)
    lower, upper = _band(query.ensemble, curves, mean, coverage)
    mean, lower, upper = (np.asarray(in_user_units(query.schema, v)) for v in (mean, lower, upper))
    rug, seen = None, values[~np.isnan(values)]
    if column.kind != "category":
        percentiles = np.percentile(seen, range(101), method="nearest") if len(seen) else seen
        rug = column_values(column, percentiles)
    grid = column_values(column, points)
    labels = _labels(query)
    return Effect(
        column.name, grid, mean, lower, upper, coverage, labels, rug, column.has_rare_values
    )


def _labels(query: Query) -> tuple[str, ...]:
    target = query.target
    names = ("y",) if target.names == ("0",) else target.names
    if target.classes is None:
        return names
    return tuple(f"P({label})" for label in (names if len(names) > 1 else target.classes))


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


def _member_curves(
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


def _curves_of(
    query: Query, place: int, points: np.ndarray, weights: np.ndarray, progress: bool | None
) -> np.ndarray:
    """(members, points, outputs), for one column."""
    grids = np.tile(query.numbers[0], (len(points), 1))
    grids[:, place] = points
    with progress_bar(progress, f"varying {query.ensemble.columns[place]}") as report:
        return _member_curves(query, [place], grids, weights, report)[0]


def _most_moving(query: Query, weights: np.ndarray, progress: bool | None) -> list[str]:
    """By the sd of the effect, over values that are as common as they are in x."""

    def evenly_by_weight(rows: np.ndarray, count: int) -> np.ndarray:
        shares = np.cumsum(weights[rows]) / weights.sum()
        return rows[np.searchsorted(shares, (np.arange(count) + 0.5) / count)]

    columns = query.schema.encoding.columns
    places = [place for place, column in enumerate(columns) if column.kind != "dropped"]
    few = query.take(evenly_by_weight(np.arange(len(weights)), FEW_ROWS))
    grids = [values[evenly_by_weight(np.argsort(values), FEW_POINTS)] for values in query.numbers.T]
    with progress_bar(progress, "ranking the columns") as report:
        curves = _member_curves(few, places, np.transpose(grids), np.ones(FEW_ROWS), report)
    sizes = [np.tensordot(query.ensemble.weights, one, 1).var(axis=0).sum() for one in curves]
    ranked = np.argsort(np.negative(sizes), kind="stable")[:FEW_COLUMNS]
    return [columns[places[i]].name for i in ranked]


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
