"""What one input, or a pair of them, does to the average prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmlp._src.analysis.curves import (
    curve,
    grid_points,
    mean_and_band,
    member_curves,
    output_labels,
    place_of,
)
from jaxmlp._src.analysis.interaction import Interaction, interaction
from jaxmlp._src.base import checks
from jaxmlp._src.base.summary import MAX_ROWS, Summarized, Summary
from jaxmlp._src.base.surroundings import entry_point
from jaxmlp._src.base.types import TableLike
from jaxmlp._src.predictive.query import Fitted, Query
from jaxmlp._src.runtime.supervisor import progress_bar
from jaxmlp._src.tables.columns import column_values
from jaxmlp._src.tables.schema import read_weights_again

POINTS = 25  # enough for a smooth curve
PAIR_POINTS = 12  # for each of two columns, whose every combination takes a pass over the rows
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
    The band is for that average, not for a new y: a jackknife over the folds, or for a posterior
    the quantiles of its draws.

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
    query, coverage = Query(model, x, offset, exposure), checks.fraction("coverage", coverage)
    if not query.on_host("effect").table.cases:
        raise ValueError("x has no rows to average over.")
    weights = read_weights_again(query.schema, query.table, sample_weight)
    if grid is None:
        grid = POINTS if pair is None else PAIR_POINTS
    if query.table.cases == 1 and np.isscalar(grid):
        raise ValueError(
            "x has one row, too few to make a grid from. Pass more, or values as grid=."
        )
    if pair is not None:
        if column is not None:
            raise ValueError("Pass either column or pair.")
        return interaction(query, pair, grid, coverage, weights, progress)
    if isinstance(column, str | int | np.integer):
        return _effect(query, place_of(query, column), grid, coverage, weights, progress)
    if not np.isscalar(grid):
        raise ValueError("A grid of values is for one column. For several, pass their number.")
    names = _most_moving(query, weights, progress) if column is None else column
    places = [place_of(query, name) for name in names]
    return [_effect(query, place, grid, coverage, weights, progress) for place in places]


def _effect(
    query: Query,
    place: int,
    grid: TableLike,
    coverage: float,
    weights: np.ndarray,
    progress: bool | None,
) -> Effect:
    column, values = query.schema.encoding.columns[place], np.asarray(query.numbers[:, place])
    points = grid_points(query, place, grid)
    with progress_bar(progress, f"varying {column.name}") as report:
        mean, lower, upper = mean_and_band(
            query, lambda query: curve(query, place, points, weights, report), coverage
        )
    rug, seen = None, values[~np.isnan(values)]
    if column.kind != "category":
        percentiles = np.percentile(seen, range(101), method="nearest") if len(seen) else seen
        rug = column_values(column, percentiles)
    grid, labels = column_values(column, points), output_labels(query)
    return Effect(
        column.name, grid, mean, lower, upper, coverage, labels, rug, column.has_rare_values
    )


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
        curves = member_curves(few, places, np.transpose(grids), np.ones(FEW_ROWS), report)
    sizes = [np.tensordot(query.ensemble.weights, one, 1).var(axis=0).sum() for one in curves]
    ranked = np.argsort(np.negative(sizes), kind="stable")[:FEW_COLUMNS]
    return [columns[places[i]].name for i in ranked]
