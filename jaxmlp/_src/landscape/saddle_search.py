"""Collecting saddles, and the minima that steepest descent reaches from their two sides."""

from typing import NamedTuple

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.landscape import kinks
from jaxmlp._src.landscape.curvature import (
    Curvature,
    StationaryPoint,
    curvatures_at,
    is_unbounded,
    unit_diagnostics,
    valley_points,
)
from jaxmlp._src.landscape.evaluator import (
    Evaluation,
    Landscape,
    loss_tolerance,
    same_point,
    scale_of,
)
from jaxmlp._src.landscape.following import SMALL_STEP, Follower

NO_MINIMUM = -1  # in place of a minimum's number
MAX_STEP = 0.01  # relative to `scale_of`; longer steps are quicker, but can jump to another basin
DESCENT_STEPS = 2_000  # a descent that needs more counts as reaching no minimum
RETRIES = 3  # pushes that one descent may get, each off a lower saddle
ESCAPED = 10  # times the given optima's largest parameter; an unpenalised weight beyond is lost
# Symmetric copies have the same eigenvalues, to within these tolerances.
SPECTRUM_RTOL = 1e-4
SPECTRUM_ATOL = 1e-10  # relative to the largest eigenvalue


def lowest_passes(
    minima: np.ndarray, edges: np.ndarray, saddles: np.ndarray, slides: np.ndarray
) -> np.ndarray:
    """For each two minima, the highest loss on the lowest route: the minimax path problem.

    `minima` and `saddles` are losses. As in Kruskal's algorithm, links are added lowest first.
    The one that joins two components is the pass between all their minima.
    """
    links, link_losses = all_links(minima, edges, saddles, slides)
    passes = np.full((len(minima), len(minima)), np.inf)
    np.fill_diagonal(passes, minima)
    component = np.arange(len(minima))
    for link in np.argsort(link_losses, kind="stable"):
        one, other = component[links[link]]
        if one != other:
            passes[np.ix_(component == one, component == other)] = link_losses[link]
            passes[np.ix_(component == other, component == one)] = link_losses[link]
            component[component == other] = one
    return passes


def all_links(
    minima: np.ndarray, edges: np.ndarray, saddles: np.ndarray, slides: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that an edge or a slide joins, and the highest loss between each."""
    return np.r_[edges, slides], np.r_[saddles, minima[slides[:, 0]]]


class PointSet:
    """Distinct points, told apart by `same_point` and numbered in the order of their arrival."""

    def __init__(self, landscape: Landscape) -> None:
        self._landscape = landscape
        self.points = np.zeros((0, landscape.template.parameter_count))
        self.evaluation: Evaluation = landscape.evaluate(self.points)

    def __len__(self) -> int:
        return len(self.points)

    def add(self, points: np.ndarray) -> np.ndarray:
        """Add those that are new, and return the number of each."""
        evaluation = self._landscape.evaluate(points)
        numbers = np.empty(len(points), int)
        for i, point in enumerate(points):
            matches = np.flatnonzero(same_point(trees.take(evaluation, i), self.evaluation))
            if len(matches):
                numbers[i] = matches[0]
                continue
            numbers[i] = len(self)
            self.points = np.vstack([self.points, point])
            new = trees.take(evaluation, slice(i, i + 1))
            self.evaluation = trees.concatenate([self.evaluation, new])
        return numbers


class Edge(NamedTuple):
    minima: tuple[int, int]
    saddle: np.ndarray
    loss: float


class SaddleSearch:
    """The graph so far. Stationary points go in, and descent shows what they join.

    An edge joins two minima over a saddle. A slide (i, j) leads from the flat valley of minimum i
    down to minimum j with no barrier.
    """

    def __init__(self, follower: Follower, optima: np.ndarray) -> None:
        self.follower = follower
        self.landscape = follower.landscape
        self.minima = PointSet(self.landscape)
        self._saddles = PointSet(self.landscape)
        self._seen = PointSet(self.landscape)
        # By saddle and both minima, since the parts of one flat saddle may join different pairs.
        self._edges: dict[tuple[int, int, int], Edge] = {}
        self._slides: set[tuple[int, int]] = set()
        self._valleys_searched = 0  # those of the first so many minima
        self._largest_parameter = ESCAPED * max(abs(optima).max(), 1)

    @property
    def edges(self) -> np.ndarray:
        return np.array([edge.minima for edge in self._edges.values()], int).reshape(-1, 2)

    @property
    def saddle_points(self) -> np.ndarray:
        saddles = [edge.saddle for edge in self._edges.values()]
        return np.reshape(saddles, (-1, self.landscape.template.parameter_count))

    @property
    def saddle_losses(self) -> np.ndarray:
        return np.array([edge.loss for edge in self._edges.values()])

    @property
    def slides(self) -> np.ndarray:
        return np.array(sorted(self._slides), int).reshape(-1, 2)

    def passes(self) -> np.ndarray:
        minima = self.minima.evaluation.loss
        return lowest_passes(minima, self.edges, self.saddle_losses, self.slides)

    def add(self, points: np.ndarray) -> None:
        """Take in those that are minima or new saddles, and all that they lead down to."""
        saddles = []
        for point, curvature in zip(points, self._curvatures(points)):
            if self.follower.out_of_time:
                return
            if curvature is None or curvature.index > 1 or not self._is_new(point):
                continue
            # A climb into a flat valley tends to end where its minima turn into saddles.
            found = StationaryPoint(point, curvature)
            parts = self._distinct_valley_points(found) or [found]
            minima = [part.point for part in parts if part.curvature.index == 0]
            if minima:
                self.descend(minima[0][None])  # its saddles are found when its valley is searched
            else:
                saddles += parts
        self._link(saddles, [NO_MINIMUM] * len(saddles))
        self._search_valleys()

    def descend(self, points: np.ndarray, retries: int = RETRIES) -> np.ndarray:
        """The number of the minimum that steepest descent reaches from each, or NO_MINIMUM."""
        ends = self.follower.follow(points, MAX_STEP * scale_of(points), DESCENT_STEPS)
        at_minimum = []
        at_saddle = {}
        for row, curvature in enumerate(self._curvatures(ends)):
            if curvature is None:
                continue
            if curvature.index == 0:
                at_minimum.append(row)
            else:
                at_saddle[row] = StationaryPoint(ends[row], curvature)
        numbers = np.full(len(ends), NO_MINIMUM)
        numbers[at_minimum] = self.minima.add(ends[at_minimum])
        # A descent within a plane of symmetry can come to rest on a lower saddle.
        if retries and at_saddle:
            pushed = _push_off(list(at_saddle.values()), side=1)
            numbers[list(at_saddle)] = self.descend(pushed, retries - 1)
        return numbers

    def _is_new(self, point: np.ndarray) -> bool:
        """Whether this is the first time that it is asked about this point."""
        count = len(self._seen)
        self._seen.add(point[None])
        return len(self._seen) > count

    def _search_valleys(self) -> None:
        """Follow the ways down from each flat minimum, also from those that this finds."""
        while self._valleys_searched < len(self.minima) and not self.follower.out_of_time:
            first = self._valleys_searched
            points = self.minima.points[first:]
            saddles = []
            origins = []
            for i, curvature in enumerate(self._curvatures(points)):
                if curvature is None or not curvature.flat_directions.size:
                    continue
                for other in self._distinct_valley_points(StationaryPoint(points[i], curvature)):
                    if other.curvature.index:
                        saddles.append(other)
                        origins.append(first + i)
            self._valleys_searched += len(points)
            self._link(saddles, origins)

    def _link(self, saddles: list[StationaryPoint], origins: list[int]) -> None:
        """Descend on both sides of each saddle, and record the edges and slides that this shows.

        `origins` has the minimum in whose flat valley each saddle lies, or NO_MINIMUM.
        """
        if not saddles:
            return
        starts = np.r_[_push_off(saddles, side=1), _push_off(saddles, side=-1)]
        sides = self.descend(starts).reshape(2, -1).T
        points = self.follower.polish(
            np.array([saddle.point for saddle in saddles]),
            np.array([saddle.curvature.lowest_direction for saddle in saddles]),
        )
        evaluation = self.landscape.evaluate(points)
        polished = evaluation.gradient_norm <= kinks.polished_tolerance(evaluation.loss)
        numbers = self._saddles.add(points)
        minimum_losses = self.minima.evaluation.loss
        for row, (saddle, origin) in enumerate(zip(saddles, origins)):
            loss = evaluation.loss[row]
            reached = sorted(set(sides[row].tolist()) - {NO_MINIMUM})
            # A minimum that is as high as the saddle has the saddle in its own valley.
            level = [i for i in reached if minimum_losses[i] >= loss - loss_tolerance(loss)]
            for upper in {origin, *level} - {NO_MINIMUM}:
                self._slides.update((upper, lower) for lower in reached if lower != upper)
            if polished[row] and saddle.curvature.index == 1 and len(reached) == 2 and not level:
                pair = reached[0], reached[1]
                self._edges.setdefault((numbers[row], *pair), Edge(pair, points[row], loss))

    def _curvatures(self, points: np.ndarray) -> list[Curvature | None]:
        """None for a point that is not stationary, or is on its way to infinity."""
        curvatures = curvatures_at(self.landscape, points)
        if not self.landscape.has_unpenalised_weights:
            return curvatures
        units = unit_diagnostics(self.landscape, points)
        evaluation = self.landscape.evaluate(points)
        escaping = evaluation.gradient_norm > kinks.polished_tolerance(evaluation.loss)
        escaping |= abs(points).max(axis=1) > self._largest_parameter
        for i, curvature in enumerate(curvatures):
            if curvature is None:
                continue
            stationary = StationaryPoint(points[i], curvature)
            if escaping[i] or is_unbounded(stationary, trees.take(units, i)):
                curvatures[i] = None
        return curvatures

    def _distinct_valley_points(self, start: StationaryPoint) -> list[StationaryPoint]:
        """`valley_points`, with only one of each set of symmetric copies."""
        kept: list[StationaryPoint] = []
        for new in valley_points(self.landscape, start):
            if not any(_same_spectrum(new.curvature, old.curvature) for old in kept):
                kept.append(new)
        return kept


def _same_spectrum(one: Curvature, other: Curvature) -> bool:
    a, b = one.eigenvalues, other.eigenvalues
    atol = SPECTRUM_ATOL * abs(a).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, rtol=SPECTRUM_RTOL, atol=atol)


def _push_off(saddles: list[StationaryPoint], side: int) -> np.ndarray:
    """The points a small step from each saddle, along its most negative curvature."""
    return np.array(
        [
            point + side * SMALL_STEP * scale_of(point) * curvature.lowest_direction
            for point, curvature in saddles
        ]
    )
