"""Average predictions over a grid of a column's values, with a band. `effect` is made of these."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmlp._util import Array, TableLike, checks, listing
from jaxmlp.ensemble import Ensemble, Predictive, privacy, step_of
from jaxmlp.runtime import progress_bar
from jaxmlp.tabular.calibrate import Leverage
from jaxmlp.tabular.explain.bands import average, band_of_linear_model, band_of_members
from jaxmlp.tabular.explain.probes import Report, in_turn, probe
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.read import (
    Column,
    check_like_training,
    column_numbers,
    column_values,
    commonest,
    index_in,
    microaggregated,
    read_table,
)

TAIL = 0.025  # of the values at each end, which the grid leaves out
FEW_COLUMNS, FEW_POINTS, FEW_ROWS = 4, 7, 100  # enough to rank the columns


def _grid_points(column: Column, numbers: Array, grid: TableLike) -> np.ndarray:
    """As the column's numbers, from the user's values; or from their count, and its `numbers`."""
    if np.isscalar(grid):
        return _grid(column, np.asarray(numbers), checks.count("grid", grid, 2))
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
        indices = index_in(column.codes, values)
        counts = np.bincount(indices[indices >= 0], minlength=len(column.codes))
        return column.codes[commonest(counts, count)]
    if not len(values):
        raise ValueError(f"Column {column.name!r} of x has no values to make a grid of. Pass one.")
    # The grid is saved, so it is made of values that several rows share, or else evenly spaced.
    distinct, counts = np.unique(values, return_counts=True)
    is_shared = counts >= privacy.MIN_COUNT
    if 1 < is_shared.sum() <= count and counts[~is_shared].sum() <= 2 * TAIL * len(values):
        return distinct[is_shared]
    low, high = np.quantile(microaggregated(values), [TAIL, 1 - TAIL])
    if low == high:
        low, high = privacy.rounded_outward(distinct[[0, -1]], count)
    points = np.linspace(low, high, count)
    if column.kind == "date":  # days stay days, and weeks weeks
        step = max(np.gcd.reduce(np.diff(distinct).astype(np.int64)), 1)
        points = distinct[0] + step * np.round((points - distinct[0]) / step)
    return np.unique(points)


class PartialDependence(NamedTuple):
    """Averages over the rows of a query, as some of their columns are set to other values."""

    query: TableQuery
    weights: np.ndarray
    coverage: float
    progress: bool | None

    def over(
        self, places: list[int], grids: Sequence[TableLike]
    ) -> tuple[tuple[np.ndarray, ...], list[np.ndarray]]:
        """For one column or two: their values; and the mean and its band, in the user's units."""
        query = self.query
        columns = [query.encoder.encoding.columns[place] for place in places]
        points = list(map(_grid_points, columns, (query.numbers[:, i] for i in places), grids))
        donors = np.tile(points[0][:, None], query.numbers.shape[1])

        def by_member(ensemble: Ensemble) -> np.ndarray:
            """(members, first points, second points if any, outputs)."""
            if len(places) == 1:
                return self._member_curves(ensemble, places, donors, report)[0]
            changed, curves = self._replace(query=query.take(np.arange(len(self.weights)))), []
            for value, report_value in in_turn(list(points[1]), report):
                changed.query.numbers[:, places[1]] = value  # type: ignore[index]
                curves += changed._member_curves(ensemble, places[:1], donors, report_value)
            return np.stack(curves, axis=2)

        stage = f"varying {columns[0].name if len(places) == 1 else 'the pair'}"
        with progress_bar(self.progress, stage) as report:
            curves = by_member(query.ensemble)
            mean = average(query.ensemble, curves)
            if step_of(query.ensemble, Leverage):
                shares, by_place = self.weights / self.weights.sum(), dict(zip(places, points))
                ends = band_of_linear_model(query, shares, by_place, mean, self.coverage)
            else:
                ends = band_of_members(query.ensemble, curves, by_member, self.coverage)
        parts = [
            query.target.exact_in_units(part) for part in (mean, *ends)
        ]  # a bound of 0 stays 0
        return tuple(map(column_values, columns, points)), parts

    def most_moving(self) -> list[int]:
        """The columns with the largest sd of their effect, over values as common as in x."""
        query, places = self.query, self.query.encoder.encoding.used_columns

        def evenly_by_weight(rows: np.ndarray, count: int) -> np.ndarray:
            shares = np.cumsum(self.weights[rows]) / self.weights.sum()
            return rows[np.searchsorted(shares, (np.arange(count) + 0.5) / count)]

        rows = evenly_by_weight(np.arange(len(self.weights)), FEW_ROWS)
        few = self._replace(query=query.take(rows), weights=np.ones(FEW_ROWS))
        grids = [own[evenly_by_weight(np.argsort(own), FEW_POINTS)] for own in query.numbers.T]
        with progress_bar(self.progress, "ranking the columns") as report:
            curves = few._member_curves(query.ensemble, places, np.transpose(grids), report)
        sizes = [np.tensordot(query.ensemble.weights, one, 1).var(axis=0).sum() for one in curves]
        return [places[i] for i in np.argsort(np.negative(sizes), kind="stable")[:FEW_COLUMNS]]

    def _member_curves(
        self, ensemble: Ensemble, places: list[int], grids: np.ndarray, report: Report
    ) -> list[np.ndarray]:
        """For each column, (members, points, outputs). `grids` is (points, columns)."""

        def by_member(predictive: Predictive, _: np.ndarray) -> Array:
            return predictive.predictions(predictive.member_means()).swapaxes(0, 1)

        shares, curves = self.weights / self.weights.sum(), dict.fromkeys(places, np.zeros(()))
        query, every, donors = self.query, np.arange(len(shares)), grids[:, None]
        answers = probe(ensemble, query, every, places, lambda _: donors, by_member, report, True)
        for rows, place, found in answers:
            curves[place] = curves[place] + np.einsum("r,prmo->mpo", shares[rows], found)
        return list(curves.values())
