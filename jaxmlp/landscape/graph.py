"""`transitions`: the graph of minima and of the saddles that join them, and how it is explored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy.sparse.csgraph import dijkstra

from jaxmlp._util import (
    ArrayLike,
    Summarized,
    Summary,
    as_result,
    checks,
    class_codes,
    entry_point,
    listing,
    trees,
)
from jaxmlp.core import AnyModel, Likelihood, PenaltyLike, as_stack, to_vectors
from jaxmlp.landscape import strings
from jaxmlp.landscape.census import has_relu_kinks
from jaxmlp.landscape.evaluator import LOSS_RTOL, PROJECTION_SIZE, Landscape, Points, loss_tolerance
from jaxmlp.landscape.optima import Optima
from jaxmlp.landscape.saddle_search import NO_MINIMUM, SaddleSearch
from jaxmlp.runtime import Interrupted, Supervisor

Pair = tuple[int, int]

IMAGES = (18, 50)  # of a quick first string, and of a second for a pass that is still too high
IMAGES_AT_ONCE = 400  # more keep the cores busier; with fewer, later pairs often prove needless
CANDIDATES = 24  # partners considered for each minimum, since all pairs would take too long
DESCEND_EVERY = 4  # images of a second string; neighbouring ones mostly reach the same minimum
OBJECTIVE_ATOL = 1e-10  # so that an objective of zero is recognised in spite of rounding


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class Transitions(Summarized):
    """What `transitions` returns. It prints as a table of the minima.

    Attributes:
        minima, saddles: float64 stacks, lowest first. Each stands for all its symmetric copies.
        minimum_objective, saddle_objective: (minima,) and (saddles,).
        edges: (saddles, 2), the minima that steepest descent reaches from each saddle's sides.
        slides: (slides, 2). The first minimum lies in a flat valley, from another part of which
            a way leads down to the second. So no barrier parts them.
        of_optimum: (optima,), each given optimum's place among the minima; -1 for a saddle.
        finished: False if time ran out before all the pairs were tried.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", starts=64, penalty=0.0001)
    >>> graph = jm.transitions(optima, x, y, "gaussian", 0.0001)
    >>> graph.route(1, 0)
    [1, 0]
    """

    minima: AnyModel
    minimum_objective: np.ndarray
    saddles: AnyModel
    saddle_objective: np.ndarray
    edges: np.ndarray
    slides: np.ndarray
    of_optimum: np.ndarray
    finished: bool

    @cached_property
    def passes(self) -> np.ndarray:
        """(minima, minima): the highest objective on the lowest known route; infinite if none."""
        # As in Kruskal's algorithm, links are added lowest first. The one that joins two components
        # is the pass between all their minima.
        links, heights = self._links()
        component = np.arange(len(self.minimum_objective))
        passes = np.where(component[:, None] == component, self.minimum_objective, np.inf)
        for link in np.argsort(heights, kind="stable"):
            one, other = (component == component[end] for end in links[link])
            if not (one & other).any():
                passes[np.ix_(one, other)] = passes[np.ix_(other, one)] = heights[link]
                component[other] = component[one][0]
        return passes

    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that an edge or a slide joins, and the highest objective between each."""
        slide_tops = self.minimum_objective[self.slides[:, 0]]
        return np.r_[self.edges, self.slides], np.r_[self.saddle_objective, slide_tops]

    @property
    def unconnected(self) -> np.ndarray:
        """The minima from which no route to the lowest one was found."""
        return np.flatnonzero(np.isinf(self.passes[0]))

    def route(self, start: int, end: int) -> list[int]:
        """The minima on a shortest route that rises no higher than `passes[start, end]`."""
        highest = self.passes[start, end]
        if np.isinf(highest):
            raise ValueError(f"No route from minimum {start} to minimum {end} was found.")
        links, heights = self._links()
        adjacent = np.zeros(self.passes.shape, bool)
        adjacent[*links[heights <= highest].T] = True
        # Searched from `end`, a minimum's predecessor is its next stop on the way there.
        _, next_stop = dijkstra(adjacent, directed=False, indices=end, return_predecessors=True)
        route = [int(start) % len(adjacent)]
        while next_stop[route[-1]] >= 0:
            route.append(int(next_stop[route[-1]]))
        return route

    def _summary(self) -> Summary:
        count = len(self.minimum_objective)
        rows = {"saddles": f"{len(self.edges):,}"}
        added = count - len(set(self.of_optimum) - {NO_MINIMUM})
        if added:
            rows["minima found on the way"] = f"{added:,}"
        rows["not connected to minimum 0"] = listing(self.unconnected.tolist()) or "none"
        if not self.finished:
            rows["unfinished"] = "time ran out, so passes may be missing or too high"
        columns = {
            "minimum": range(count),
            "objective": [f"{value:.6f}" for value in self.minimum_objective],
            "pass to minimum 0": [f"{value:.6f}" for value in self.passes[0]],
            "barrier": self.passes[0] - self.minimum_objective,
            "saddles": np.bincount(self.edges.ravel(), minlength=count),
        }
        if len(self.slides):  # which join a minimum to the rest without any saddle
            ends = (self.slides[self.slides[:, 0] == i, 1].tolist() for i in range(count))
            columns["slides down to"] = [listing(sorted(set(lower))) for lower in ends]
        title = f"A graph of {count:,} {'minimum' if count == 1 else 'minima'}"
        return Summary(f"{title} of {self.minima.describe()}", rows, columns)


@entry_point
def transitions(
    optima: Optima,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    neighbours: int = 6,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Transitions:
    """The graph of the minima that `find_optima` found, and of the saddles that join them.

    Give the arguments that made `optima`. Pairs of minima are joined as in `connect`. Descent
    from both sides of each saddle shows what it joins, and adds the minima that are new. The
    search is not exhaustive, so a lower pass may exist. The objective must be smooth.

    Args:
        neighbours: how many others each of `optima` is paired with. Beyond those, a pair is tried
            only while its pass is missing, or higher than the straight line.
        time_limit: seconds, after which the graph so far is returned. After Ctrl-C, that is the
            `run` of the `Interrupted`.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", starts=64, penalty=0.0001)
    >>> graph = jm.transitions(optima, x, y, "gaussian", 0.0001)
    >>> graph.passes.round(6)[0]
    array([0.521603, 0.521606])
    """
    with Supervisor(time_limit, progress, None) as supervisor, jax.enable_x64(True):
        _check_optima(optima)
        neighbours = checks.count("neighbours", neighbours, 0)
        nets, y = as_stack(optima.networks, dtype=np.float64), class_codes(optima.classes, y)
        landscape = Landscape(nets, x, y, likelihood, penalty, sample_weight, offset, supervisor)
        points = landscape.evaluate(to_vectors(nets))
        values = points.loss * landscape.total_weight
        if not np.allclose(values, optima.objective, rtol=LOSS_RTOL, atol=OBJECTIVE_ATOL):
            raise ValueError(
                f"These optima are of another objective: the best has {optima.objective[0]:.8g}, "
                f"and here {values[0]:.8g}. Pass the data, likelihood and penalty of find_optima."
            )

        search = SaddleSearch(landscape, points.vector)
        supervisor.report("connecting", 0.0, len(optima))
        is_minimum = optima.index == 0
        of_optimum = np.full(len(optima), NO_MINIMUM)
        of_optimum[is_minimum] = search.minima.add(trees.take(points, is_minimum))
        search.add(points.vector[optima.index == 1])
        finished = _explore(search, Counter(dict.fromkeys(of_optimum[is_minimum], neighbours)))
        graph = _sorted_graph(search, of_optimum, finished)
    if supervisor.interrupted:
        raise Interrupted(graph)
    return graph


def _check_optima(optima: Optima) -> None:
    if not isinstance(optima, Optima):
        raise TypeError(
            f"transitions takes what find_optima returns, not a {type(optima).__name__}. "
            "For your own stack, use find_optima(starts=nets)."
        )
    if not np.any(optima.index == 0):
        raise ValueError("optima holds no minimum to start from. Try more starts, or a penalty.")
    if has_relu_kinks(optima.networks) or np.isinf(optima.eigenvalues).any():
        raise ValueError(
            "transitions needs a smooth objective, since a pass on a kink is no saddle. Use an "
            'activation such as "softplus"; or connect, which still gives a low path.'
        )


def _sorted_graph(search: SaddleSearch, of_optimum: np.ndarray, finished: bool) -> Transitions:
    """The search's result, with minima and saddles renumbered from the lowest up."""
    landscape, minima = search.landscape, search.minima.points
    order = np.argsort(minima.loss, kind="stable")
    new_number = np.argsort(order)
    edges = sorted(search.edges, key=lambda edge: search.edges[edge][0])
    saddle_losses = np.array([search.edges[edge][0] for edge in edges])
    saddles = np.reshape([search.edges[edge][1] for edge in edges], (-1, minima.vector.shape[1]))
    return Transitions(
        minima=landscape.models(minima.vector[order]),
        minimum_objective=minima.loss[order] * landscape.total_weight,
        saddles=landscape.models(saddles),
        saddle_objective=saddle_losses * landscape.total_weight,
        edges=np.sort(new_number[_as_array([edge[1:] for edge in edges])]),
        slides=new_number[_as_array(sorted(search.slides))],
        of_optimum=np.where(of_optimum == NO_MINIMUM, NO_MINIMUM, new_number[of_optimum]),
        finished=finished,
    )


def _as_array(pairs: Sequence[tuple[int, ...]]) -> np.ndarray:
    return np.array(pairs, int).reshape(-1, 2)


def _explore(search: SaddleSearch, quotas: Counter[int]) -> bool:
    """Stretch strings between pairs of minima, and say whether all were tried in time.

    `quotas` says with how many others a minimum is paired even if their pass is below their
    straight line.
    """
    landscape = search.landscape
    line_tops: dict[Pair, float] = {}  # the highest loss on each candidate pair's line
    attempts: Counter[Pair] = Counter()
    paired, progress = 0, 0.0  # the first `paired` minima have their candidate pairs

    def lines(pairs: list[Pair], images: int) -> np.ndarray:
        a, b = search.minima.points.vector[_as_array(pairs).T]
        return strings.straight_strings(landscape, a, b, images)

    def report(done: float, images: int) -> None:
        nonlocal progress  # new minima add to the work, but a bar should not run backwards
        tried = attempts.total()
        progress = max(progress, (tried + done * len(pairs)) / (tried + len(waiting)))
        landscape.supervisor.report("connecting", progress, images)

    while not landscape.out_of_time:
        if paired < len(search.minima):
            new = sorted(_candidate_pairs(search.minima.points, paired) - line_tops.keys())
            line_tops.update(zip(new, landscape.losses(lines(new, IMAGES[0])).max(axis=1)))
            paired += 1
            continue
        if not (waiting := _waiting_pairs(search, line_tops, attempts, quotas.copy())):
            landscape.supervisor.report("connecting", 1.0, 0)
            return True
        attempt = attempts[waiting[0]]
        images = IMAGES[attempt]
        pairs = [pair for pair in waiting if attempts[pair] == attempt][: IMAGES_AT_ONCE // images]
        paths, _ = strings.relax(landscape, lines(pairs, images), report, roughly=attempt == 0)
        if attempt > 0:  # minima that lie between the two split the pair into easier ones
            search.descend(np.concatenate(paths[:, 1:-1:DESCEND_EVERY]))
        *_, climbed = strings.climb_ridges(landscape, paths)
        search.add(climbed)
        attempts.update(pairs)
        quotas.subtract(minimum for pair in pairs for minimum in pair)
    return False


def _candidate_pairs(minima: Points, minimum: int) -> set[Pair]:
    """Pair it with the lowest minimum, and with those whose outputs are most like its own."""
    outputs = minima.projection[:, :PROJECTION_SIZE]
    similar = np.argsort(np.linalg.norm(outputs - outputs[minimum], axis=1))[: 1 + CANDIDATES]
    others = {*similar.tolist(), int(np.argmin(minima.loss))} - {minimum}
    return {(min(minimum, other), max(minimum, other)) for other in others}


def _waiting_pairs(
    search: SaddleSearch,
    line_tops: dict[Pair, float],
    attempts: Counter[Pair],
    quotas: Counter[int],
) -> list[Pair]:
    """The pairs whose pass is still too high, the least tried and the lowest line first."""
    graph = _sorted_graph(search, np.arange(len(search.minima)), finished=False)
    passes = graph.passes[np.ix_(graph.of_optimum, graph.of_optimum)]
    passes /= search.landscape.total_weight
    waiting = []
    for pair in sorted(line_tops, key=lambda pair: (attempts[pair], line_tops[pair], pair)):
        within_quota = attempts[pair] == 0 and max(quotas[i] for i in pair) > 0
        # Within the quota, only a route with no barrier at all is good enough.
        goal = search.minima.points.loss[list(pair)].max() if within_quota else line_tops[pair]
        if attempts[pair] < len(IMAGES) and passes[pair] > goal + loss_tolerance(goal):
            waiting.append(pair)
            quotas.subtract(pair)
    return waiting
