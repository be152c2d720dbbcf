"""What one input, or a pair of them, does to the average prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._util import (
    MAX_ROWS,
    Summarized,
    Summary,
    TableLike,
    as_record,
    as_result,
    checks,
    entry_point,
    listing,
)
from jaxmlp.ensemble import Fitted
from jaxmlp.tabular.explain.curves import PartialDependence
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.read import column_values, read_weights_again

POINTS = 25  # enough for a smooth curve
PAIR_POINTS = 12  # for each of two columns, whose every combination takes a pass over the rows

Curve = tuple[str, np.ndarray, np.ndarray, np.ndarray]  # label, mean, lower and upper bound


@as_result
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
        for label, *curve in self._curves():
            cells = [f"{mean:.4g} ({a:.4g} to {b:.4g})" for mean, a, b in zip(*curve)]
            columns[f"mean {label}"] = np.array(cells)[shown]
        return Summary(
            f"Effect of {self.column}, with a {100 * self.coverage:g}% band", {}, columns
        )

    def _curves(self) -> list[Curve]:
        parts = (a.reshape(-1, len(self.labels)).T for a in (self.mean, self.lower, self.upper))
        return list(zip(self.labels, *parts))


@as_record
@dataclass(frozen=True, eq=False, repr=False)
class Interaction(Summarized):
    """What `effect` returns for a `pair`. `plot.effect` draws it.

    Attributes:
        columns, grids: the two names, and the values that each was set to.
        mean, lower, upper: as in an `Effect`, with an axis for each of the two grids.
        coverage, labels: as in an `Effect`.
        are_categories: for each of the two columns, whether its values are levels.

    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> jm.effect(jm.fit(x, x[:, 0] * x[:, 1]), x, pair=(0, 1)).mean.shape
    (12, 12)
    """

    columns: tuple[str, ...]
    grids: tuple[np.ndarray, ...]
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    coverage: float
    labels: tuple[str, ...]
    are_categories: tuple[bool, ...]

    def _summary(self) -> Summary:
        means = np.atleast_3d(self.mean)
        separate = means.mean(axis=0) + means.mean(axis=1)[:, None] - means.mean(axis=(0, 1))
        share = np.var(means - separate, axis=(0, 1)).sum() / (means.var(axis=(0, 1)).sum() or 1)
        rows = {name: f"{len(grid):,} values" for name, grid in zip(self.columns, self.grids)}
        for label, values in zip(self.labels, np.moveaxis(means, -1, 0)):
            rows[f"mean {label}"] = f"from {values.min():.4g} to {values.max():.4g}"
        rows["interaction"] = f"{share:.1%} of the variance over the grid"
        return Summary(f"Joint effect of {' and '.join(self.columns)}", rows)


@entry_point
def effect(
    model: Fitted,
    x: TableLike,
    column: str | int | Sequence[str | int] | None = None,
    *,
    pair: tuple[str | int, str | int] | None = None,
    grid: TableLike = None,
    coverage: float = 0.9,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    progress: bool | None = None,
) -> Effect | list[Effect] | Interaction:
    """The average prediction over the rows of `x`, as one column is set to each value of a grid.

    This is partial dependence. Where columns are correlated, it asks about rows that never occur.
    The band is for that average, not for a new y: a jackknife over the folds; for a linear
    model, the delta method; and for a posterior, the quantiles of its draws.

    Args:
        column: a name, or an array's column number. A list of them gives a list of effects; and
            so does None, for the four columns that move the prediction most.
        pair: in place of `column`, two that are set together. This gives an `Interaction`.
        grid: the values to try; or how many, over the middle 95% of `x` or its commonest levels:
            25 by default. For a pair it is a number, 12 by default, or two lists of values.
        sample_weight: of the rows in the average; by default, the column that `fit` was given.
        offset, exposure: as in `predict`. `exposure=1` gives rates.
        progress: as in `train`.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.effect(jm.fit(x, y, hidden=(3,)), x, 0, grid=[0.4])
    >>> round(float(found.mean[0]), 1)  # sin(1.6)
    1.0
    """
    query, coverage = TableQuery(model, x, offset, exposure), checks.fraction("coverage", coverage)
    if not query.on_host("effect").rows.cases:
        raise ValueError("x has no rows to average over.")
    weights = read_weights_again(query.encoder, query.rows, sample_weight)
    if grid is None:
        grid = POINTS if pair is None else PAIR_POINTS
    if query.rows.cases == 1 and np.isscalar(grid):
        raise ValueError(
            "x has one row, too few to make a grid from. Pass more, or values as grid=."
        )
    average = PartialDependence(query, weights, coverage, progress)
    if pair is not None:
        if column is not None:
            raise ValueError("Pass either column or pair.")
        return _interaction(average, pair, grid)
    if isinstance(column, str | int | np.integer):
        return _effect(average, _place_of(query, column), grid)
    if not np.isscalar(grid):
        raise ValueError("A grid of values is for one column. For several, pass their number.")
    places = (
        average.most_moving() if column is None else [_place_of(query, name) for name in column]
    )
    return [_effect(average, place, grid) for place in places]


def _place_of(query: TableQuery, name: object) -> int:
    names = query.ensemble.columns
    if str(name) not in names:
        raise ValueError(f"The model has no input {name!r}. Its inputs are {listing(names, 12)}.")
    place = names.index(str(name))
    if (column := query.encoder.encoding.columns[place]).kind == "dropped":
        raise ValueError(f"Column {name!r} has no effect, since it was dropped: {column.note}.")
    return place


def _effect(average: PartialDependence, place: int, grid: TableLike) -> Effect:
    query, coverage = average.query, average.coverage
    column, values = query.encoder.encoding.columns[place], np.asarray(query.numbers[:, place])
    (grid,), (mean, lower, upper) = average.over([place], [grid])
    rug, seen, is_rare = None, values[~np.isnan(values)], column.has_rare_values
    if column.kind != "category":
        percentiles = np.percentile(seen, range(101), method="nearest") if len(seen) else seen
        rug = column_values(column, percentiles)
    return Effect(column.name, grid, mean, lower, upper, coverage, query.labels, rug, is_rare)


def _interaction(average: PartialDependence, pair: object, grid: Any) -> Interaction:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or str(pair[0]) == str(pair[1]):
        raise ValueError(f"pair must name two different columns, not {pair!r}.")
    grids = (grid, grid) if np.isscalar(grid) else grid
    if len(grids) != 2 or (not np.isscalar(grid) and any(map(np.isscalar, grids))):
        raise ValueError("For a pair, grid must be a number, or two lists of values.")
    query, names = average.query, tuple(map(str, pair))
    places = [_place_of(query, name) for name in pair]
    grids, (mean, lower, upper) = average.over(places, grids)
    kinds = tuple(query.encoder.encoding.columns[place].kind == "category" for place in places)
    return Interaction(names, grids, mean, lower, upper, average.coverage, query.labels, kinds)
