"""What two inputs do together to the average prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmlp._src.analysis.curves import curve, grid_points, mean_and_band, output_labels, place_of
from jaxmlp._src.base.summary import Summarized, Summary
from jaxmlp._src.predictive.query import Query
from jaxmlp._src.runtime.supervisor import progress_bar
from jaxmlp._src.tables.columns import column_values


@dataclass(frozen=True, eq=False, repr=False)
class Interaction(Summarized):
    """What `effect` returns for a `pair`. `plot.effect` draws it.

    Attributes:
        columns, grids: the two names, and the values that each was set to.
        mean, lower, upper: as in an `Effect`, with an axis for each of the two grids.
        coverage, labels: as in an `Effect`.
        are_categories: for each of the two columns, whether its values are levels.

    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> jm.effect(jm.fit(x, x[:, 0] * x[:, 1], hidden=(3,)), x, pair=(0, 1)).mean.shape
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
        facts = {name: f"{len(grid):,} values" for name, grid in zip(self.columns, self.grids)}
        for label, values in zip(self.labels, np.moveaxis(means, -1, 0)):
            facts[f"mean {label}"] = f"from {values.min():.4g} to {values.max():.4g}"
        facts["interaction"] = f"{share:.1%} of the variance over the grid"
        return Summary(f"Joint effect of {' and '.join(self.columns)}", facts)


def interaction(
    query: Query, pair: Any, grid: Any, coverage: float, weights: np.ndarray, progress: bool | None
) -> Interaction:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or str(pair[0]) == str(pair[1]):
        raise ValueError(f"pair must name two different columns, not {pair!r}.")
    grids = (grid, grid) if np.isscalar(grid) else grid
    if len(grids) != 2 or (not np.isscalar(grid) and any(map(np.isscalar, grids))):
        raise ValueError("For a pair, grid must be a number, or two lists of values.")
    places = [place_of(query, name) for name in pair]
    points = [grid_points(query, place, own) for place, own in zip(places, grids)]
    columns = [query.schema.encoding.columns[place] for place in places]

    def surface(query: Query) -> np.ndarray:
        """(members, first points, second points, outputs)."""
        changed, curves = query.take(np.arange(len(weights))), []
        for done, value in enumerate(points[1], 1):
            changed.numbers[:, places[1]] = value  # type: ignore[index]
            curves.append(curve(changed, places[0], points[0], weights, lambda _: None))
            report(done / len(points[1]))
        return np.stack(curves, axis=2)

    with progress_bar(progress, "varying the pair") as report:
        mean, lower, upper = mean_and_band(query, surface, coverage)
    names, grids = tuple(c.name for c in columns), tuple(map(column_values, columns, points))
    kinds = tuple(column.kind == "category" for column in columns)
    return Interaction(names, grids, mean, lower, upper, coverage, output_labels(query), kinds)
