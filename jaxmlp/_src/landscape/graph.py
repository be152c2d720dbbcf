"""`transitions`: the graph of minima and of the saddles that join them, and how it is explored."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import numpy as np
from scipy.sparse.csgraph import shortest_path

from jaxmlp._src.base import checks
from jaxmlp._src.base.labels import class_codes
from jaxmlp._src.base.stacks import as_stack, to_vectors
from jaxmlp._src.base.summary import Summarized, Summary, listing
from jaxmlp._src.base.surroundings import entry_point
from jaxmlp._src.base.types import ArrayLike
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import PenaltyLike
from jaxmlp._src.landscape import strings
from jaxmlp._src.landscape.census import has_relu_kinks
from jaxmlp._src.landscape.evaluator import LOSS_RTOL, Landscape, loss_tolerance
from jaxmlp._src.landscape.following import EigenvectorFollowing, Follower
from jaxmlp._src.landscape.optima import Optima
from jaxmlp._src.landscape.saddle_search import NO_MINIMUM, SaddleSearch, all_links, lowest_passes
from jaxmlp._src.runtime.supervisor import Interrupted, Supervisor

Pair = tuple[int, int]

IMAGES = (18, 50)  # of a quick first string, and of a second for a pass that is still too high
IMAGES_AT_ONCE = 400  # more keep the cores busier; with fewer, later pairs often prove needless
CANDIDATES = 24  # partners considered for each minimum, since all pairs would take too long
DESCEND_EVERY = 4  # images of a second string; neighbouring ones mostly reach the same minimum
OBJECTIVE_ATOL = 1e-10  # so that an objective of zero is recognised in spite of rounding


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
        return lowest_passes(self.minimum_objective, self.edges, self.saddle_objective, self.slides)

    @property
    def unconnected(self) -> np.ndarray:
        """The minima from which no route to the lowest one was found."""
        return np.flatnonzero(np.isinf(self.passes[0]))

    def route(self, start: int, end: int) -> list[int]:
        """The minima on a shortest route that rises no higher than `passes[start, end]`."""
        highest = self.passes[start, end]
        if np.isinf(highest):
            raise ValueError(f"No route from minimum {start} to minimum {end} was found.")
        links, link_objective = all_links(
            self.minimum_objective, self.edges, self.saddle_objective, self.slides
        )
        usable = links[link_objective <= highest]
        adjacent = np.zeros(self.passes.shape, bool)
        adjacent[usable[:, 0], usable[:, 1]] = True
        # Searched from `end`, a minimum's predecessor is its next stop on the way there.
        _, next_stop = shortest_path(
            adjacent, directed=False, return_predecessors=True, indices=end
        )
        route = [int(start) % len(adjacent)]
        while next_stop[route[-1]] >= 0:
            route.append(int(next_stop[route[-1]]))
        return route

    def _summary(self) -> Summary:
        count = len(self.minimum_objective)
        facts = {"saddles": f"{len(self.edges):,}"}
        added = count - len(set(self.of_optimum) - {NO_MINIMUM})
        if added:
            facts["minima found on the way"] = f"{added:,}"
        facts["not connected to minimum 0"] = listing(self.unconnected.tolist()) or "none"
        if not self.finished:
            facts["unfinished"] = "time ran out, so passes may be missing or too high"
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
        return Summary(f"{title} of {self.minima.describe()}", facts, columns)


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
        points = to_vectors(nets)
        landscape = Landscape(
            nets, x, y, likelihood, penalty, sample_weight, offset, EigenvectorFollowing()
        )
        _check_same_objective(optima, landscape.evaluate(points).loss * landscape.total_weight)

        search = SaddleSearch(Follower(landscape, supervisor), points)
        supervisor.report("connecting", 0.0, len(optima))
        is_minimum = optima.index == 0
        of_optimum = np.full(len(optima), NO_MINIMUM)
        of_optimum[is_minimum] = search.minima.add(points[is_minimum])
        search.add(points[optima.index == 1])
        quotas = dict.fromkeys(of_optimum[is_minimum], neighbours)
        finished = _PairExplorer(search, quotas, supervisor).run()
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


def _check_same_objective(optima: Optima, values: np.ndarray) -> None:
    if not np.allclose(values, optima.objective, rtol=LOSS_RTOL, atol=OBJECTIVE_ATOL):
        raise ValueError(
            f"These optima are of another objective: the best has {optima.objective[0]:.8g}, "
            f"and here {values[0]:.8g}. Pass the data, likelihood and penalty of find_optima."
        )


def _sorted_graph(search: SaddleSearch, of_optimum: np.ndarray, finished: bool) -> Transitions:
    """The search's result, with minima and saddles renumbered from the lowest up."""
    landscape = search.landscape
    minimum_losses = search.minima.evaluation.loss
    minimum_order = np.argsort(minimum_losses, kind="stable")
    saddle_order = np.argsort(search.saddle_losses, kind="stable")
    new_number = np.argsort(minimum_order)
    return Transitions(
        minima=landscape.models(search.minima.points[minimum_order]),
        minimum_objective=minimum_losses[minimum_order] * landscape.total_weight,
        saddles=landscape.models(search.saddle_points[saddle_order]),
        saddle_objective=search.saddle_losses[saddle_order] * landscape.total_weight,
        edges=np.sort(new_number[search.edges[saddle_order]]),
        slides=new_number[search.slides],
        of_optimum=np.where(of_optimum == NO_MINIMUM, NO_MINIMUM, new_number[of_optimum]),
        finished=finished,
    )


class _PairExplorer:
    """Stretches strings between pairs of minima, those with the lowest straight line first.

    `quotas` says with how many others a minimum is paired even if their pass is below that line.
    """

    def __init__(
        self, search: SaddleSearch, quotas: dict[int, int], supervisor: Supervisor
    ) -> None:
        self.search = search
        self.supervisor = supervisor
        self.quotas = Counter(quotas)
        self.line_tops: dict[Pair, float] = {}  # the highest loss on each candidate pair's line
        self.attempts: Counter[Pair] = Counter()
        self.paired = 0  # the first so many minima have their candidate pairs
        self.progress = 0.0

    def run(self) -> bool:
        """Whether it ran out of pairs to try before it ran out of time."""
        while not self.search.follower.out_of_time:
            if self.paired < len(self.search.minima):
                self._add_candidates(self.paired)
                self.paired += 1
                continue
            waiting = self._waiting_pairs()
            if not waiting:
                self.supervisor.report("connecting", 1.0, 0)
                return True
            self._try_first(waiting)
        return False

    def _add_candidates(self, minimum: int) -> None:
        """Pair it with the lowest minimum, and with those whose outputs are most like its own."""
        evaluation = self.search.minima.evaluation
        outputs = evaluation.projection[:, 0]
        similar = np.argsort(np.linalg.norm(outputs - outputs[minimum], axis=1))[: 1 + CANDIDATES]
        others = {*similar.tolist(), int(np.argmin(evaluation.loss))} - {minimum}
        pairs = {(min(minimum, other), max(minimum, other)) for other in others}
        new = sorted(pairs - self.line_tops.keys())
        losses = strings.image_losses(self.search.landscape, self._lines(new, IMAGES[0]))
        self.line_tops.update(zip(new, losses.max(axis=1)))

    def _waiting_pairs(self) -> list[Pair]:
        """The pairs whose pass is still too high, in the order in which to try them."""
        losses = self.search.minima.evaluation.loss
        passes = self.search.passes()
        quotas = self.quotas.copy()
        waiting = []
        for pair in sorted(self.line_tops, key=lambda p: (self.attempts[p], self.line_tops[p], p)):
            within_quota = self.attempts[pair] == 0 and max(quotas[i] for i in pair) > 0
            # Within the quota, only a route with no barrier at all is good enough.
            goal = losses[list(pair)].max() if within_quota else self.line_tops[pair]
            if self.attempts[pair] < len(IMAGES) and passes[pair] > goal + loss_tolerance(goal):
                waiting.append(pair)
                quotas.subtract(pair)
        return waiting

    def _try_first(self, waiting: list[Pair]) -> None:
        """Relax the strings of the first few pairs, and give their saddles to the search."""
        attempt = self.attempts[waiting[0]]
        images = IMAGES[attempt]
        pairs = [pair for pair in waiting if self.attempts[pair] == attempt]
        pairs = pairs[: IMAGES_AT_ONCE // images]
        follower = self.search.follower
        lines = self._lines(pairs, images)
        report = partial(self._report, len(pairs), len(waiting))
        paths, _ = strings.relax(
            follower, lines, strings.no_pins(lines), report, roughly=attempt == 0
        )
        if attempt > 0:  # minima that lie between the two split the pair into easier ones
            self.search.descend(np.concatenate(paths[:, 1:-1:DESCEND_EVERY]))
        self.search.add(strings.climb_ridges(follower, paths).points)
        self.attempts.update(pairs)
        self.quotas.subtract(minimum for pair in pairs for minimum in pair)

    def _lines(self, pairs: list[Pair], images: int) -> np.ndarray:
        a, b = self.search.minima.points[np.array(pairs, int).reshape(-1, 2).T]
        return strings.straight_strings(self.search.landscape, a, b, images)

    def _report(self, running: int, waiting: int, done: float, images: int) -> None:
        tried = self.attempts.total()
        # New minima add to the work, but a bar should not run backwards.
        self.progress = max(self.progress, (tried + done * running) / (tried + waiting))
        self.supervisor.report("connecting", self.progress, images)
