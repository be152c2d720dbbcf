"""Collecting saddles, and the minima that steepest descent reaches from their two sides."""

import numpy as np

from jaxmlp._util import trees
from jaxmlp.landscape import following
from jaxmlp.landscape.curvature import (
    StationaryPoint,
    is_unbounded,
    stationary_points,
    unit_diagnostics,
    valley_points,
)
from jaxmlp.landscape.evaluator import Landscape, Points, group_points, loss_tolerance, scale_of
from jaxmlp.landscape.kinks import is_polished

NO_MINIMUM = -1  # in place of a minimum's number
MAX_STEP = 0.01  # relative to `scale_of`; longer steps are quicker, but can jump to another basin
DESCENT_STEPS = 2_000  # a descent that needs more counts as reaching no minimum
RETRIES = 3  # pushes that one descent may get, each off a lower saddle
ESCAPED = 10  # times the given optima's largest parameter; an unpenalised weight beyond is lost
# Symmetric copies have the same eigenvalues, to within these tolerances.
SPECTRUM_RTOL = 1e-4
SPECTRUM_ATOL = 1e-10  # relative to the largest eigenvalue


class PointSet:
    """Distinct points, numbered in the order of their arrival."""

    def __init__(self, landscape: Landscape) -> None:
        self.points = landscape.evaluate(np.zeros((0, landscape.template.parameter_count)))

    def __len__(self) -> int:
        return len(self.points.loss)

    def add(self, points: Points) -> np.ndarray:
        """Add those that are new, and return the number of each."""
        known, both = len(self), trees.concatenate([self.points, points])
        numbers = group_points(both)
        self.points = trees.take(both, np.unique(numbers, return_index=True)[1])
        return numbers[known:]


class SaddleSearch:
    """The graph so far. Stationary points go in, and descent shows what they join.

    An edge joins two minima over a saddle. A slide (i, j) leads from the flat valley of minimum i
    down to minimum j with no barrier.
    """

    def __init__(self, landscape: Landscape, optima: np.ndarray) -> None:
        self.landscape = landscape
        self.minima, self._saddles, self._seen = (PointSet(landscape) for _ in range(3))
        # The loss and the point of each saddle, by its number and both minima's, since the parts
        # of one flat saddle may join different pairs.
        self.edges: dict[tuple[int, ...], tuple[float, np.ndarray]] = {}
        self.slides: set[tuple[int, int]] = set()
        self._valleys_searched = 0  # those of the first so many minima
        self._largest_parameter = ESCAPED * max(abs(optima).max(), 1)

    def add(self, vectors: np.ndarray) -> None:
        """Take in those that are minima or new saddles, and all that they lead down to."""
        points, saddles = self.landscape.evaluate(vectors), []
        for row, found in self._finite_stationary(points).items():
            if self.landscape.out_of_time:
                return
            known, point = len(self._seen), trees.take(points, slice(row, row + 1))
            if found.index > 1 or self._seen.add(point)[0] < known:
                continue
            # A climb into a flat valley tends to end where its minima turn into saddles.
            parts = self._distinct_valley_points(found) or [found]
            if minima := [part.vector for part in parts if part.index == 0]:
                self.descend(minima[0][None])  # its saddles are found when its valley is searched
            else:
                saddles += [(NO_MINIMUM, part) for part in parts]
        self._link(saddles)
        self._search_valleys()

    def descend(self, vectors: np.ndarray, retries: int = RETRIES) -> np.ndarray:
        """The number of the minimum that steepest descent reaches from each, or NO_MINIMUM."""
        max_step = MAX_STEP * scale_of(vectors)
        reached = following.follow(self.landscape, vectors, max_step, DESCENT_STEPS)
        ends = self.landscape.evaluate(reached)
        found = self._finite_stationary(ends)
        saddles = {row: point for row, point in found.items() if point.index}
        minima = np.array([row for row in found if row not in saddles], int)
        numbers = np.full(len(vectors), NO_MINIMUM)
        numbers[minima] = self.minima.add(trees.take(ends, minima))
        # A descent within a plane of symmetry can come to rest on a lower saddle.
        if retries and saddles:
            pushed, _ = following.push_off(saddles.values())
            numbers[list(saddles)] = self.descend(pushed, retries - 1)
        return numbers

    def _search_valleys(self) -> None:
        """Follow the ways down from each flat minimum, also from those that this finds."""
        while self._valleys_searched < len(self.minima) and not self.landscape.out_of_time:
            first, self._valleys_searched = self._valleys_searched, len(self.minima)
            new = self._finite_stationary(trees.take(self.minima.points, slice(first, None)))
            flat = {first + row: point for row, point in new.items() if point.flat_directions.size}
            parts = [(i, part) for i in flat for part in self._distinct_valley_points(flat[i])]
            self._link([(origin, part) for origin, part in parts if part.index])

    def _link(self, found: list[tuple[int, StationaryPoint]]) -> None:
        """Descend on both sides of each saddle, and record the edges and slides that this shows.

        Each comes after the minimum in whose flat valley it lies, or NO_MINIMUM.
        """
        if not found:
            return
        saddles = [saddle for _, saddle in found]
        sides = self.descend(np.vstack(following.push_off(saddles))).reshape(2, -1).T
        points = self.landscape.evaluate(following.polish(self.landscape, saddles))
        polished = is_polished(points.gradient_norm, points.loss)
        numbers, minimum_losses = self._saddles.add(points), self.minima.points.loss
        for row, ((origin, saddle), loss) in enumerate(zip(found, points.loss)):
            reached = sorted(set(sides[row].tolist()) - {NO_MINIMUM})
            # A minimum that is as high as the saddle has the saddle in its own valley.
            level = [i for i in reached if minimum_losses[i] >= loss - loss_tolerance(loss)]
            for upper in {origin, *level} - {NO_MINIMUM}:
                self.slides.update((upper, lower) for lower in reached if lower != upper)
            if polished[row] and saddle.index == 1 and len(reached) == 2 and not level:
                self.edges.setdefault((numbers[row], *reached), (loss, points.vector[row]))

    def _finite_stationary(self, points: Points) -> dict[int, StationaryPoint]:
        """By row, those that are stationary and not on their way to infinity."""
        found = stationary_points(self.landscape, points)
        if not self.landscape.has_unpenalised_weights:
            return dict(found)
        units = self.landscape.map(unit_diagnostics, points.vector)
        settled = is_polished(points.gradient_norm, points.loss)
        settled &= abs(points.vector).max(axis=1) <= self._largest_parameter
        return {
            i: one for i, one in found if settled[i] and not is_unbounded(one, trees.take(units, i))
        }

    def _distinct_valley_points(self, start: StationaryPoint) -> list[StationaryPoint]:
        """`valley_points`, with only one of each set of symmetric copies."""
        kept: list[StationaryPoint] = []
        for new in valley_points(self.landscape, start):
            if not any(_same_spectrum(new.eigenvalues, old.eigenvalues) for old in kept):
                kept.append(new)
        return kept


def _same_spectrum(a: np.ndarray, b: np.ndarray) -> bool:
    atol = SPECTRUM_ATOL * abs(a).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=SPECTRUM_RTOL, atol=atol)
