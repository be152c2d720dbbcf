"""Training many starts to stationary points, and grouping those that end at the same one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.run import Run, Status
from jaxmlp._src.base.stacks import to_vectors
from jaxmlp._src.core.descent import Optimizer
from jaxmlp._src.core.network import AnyModel, Network
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.landscape import kinks
from jaxmlp._src.landscape.curvature import (
    SATURATED,
    StationaryPoint,
    UnitDiagnostics,
    curvature_at,
    has_way_down,
    is_unbounded,
    unit_diagnostics,
)
from jaxmlp._src.landscape.evaluator import Evaluation, Landscape, loss_tolerance, same_point
from jaxmlp._src.optimizers.directions import lbfgs
from jaxmlp._src.optimizers.newton import levenberg_marquardt, newton
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.training.train import train_problem

# In place of an optimum's number, for a start that reached none.
UNCONVERGED = -1
UNBOUNDED = -2

TOLERANCE = 1e-13  # of the optimisers: so small that they go on until rounding stops them
BFGS = kinks.NonsmoothBfgs(TOLERANCE)
LEVENBERG_MARQUARDT_LIMIT = 40  # parameters; with more, its steps are too slow
BFGS_LIMIT = 150  # parameters; with more, a matrix for every start takes too much memory
NEWTON_STEPS = 200  # each needs a Hessian, and near an optimum few are needed
HOPS = 3  # rounds of basin hopping; each costs as much as training all the starts
HOP_SIZES = (0.03, 1.0)  # the range of perturbations, relative to the parameters' root mean square


class Endpoints(NamedTuple):
    """Where the starts have got to. The properties have one entry for each start."""

    run: Run
    points: np.ndarray
    evaluation: Evaluation
    bundles: list[kinks.Bundle]

    @property
    def subgradient_norm(self) -> np.ndarray:
        return np.array([bundle.norm for bundle in self.bundles])

    @property
    def diverged(self) -> np.ndarray:
        return np.asarray(self.run.status == Status.DIVERGED)

    @property
    def stationary(self) -> np.ndarray:
        tolerance = kinks.gradient_tolerance(self.evaluation.loss)
        return ~self.diverged & (self.subgradient_norm <= tolerance)

    @property
    def on_kink(self) -> np.ndarray:
        tolerance = kinks.gradient_tolerance(self.evaluation.loss)
        return self.stationary & (self.evaluation.gradient_norm > tolerance)

    @property
    def unpolished(self) -> np.ndarray:
        """Those that more training could improve."""
        polished = self.subgradient_norm <= kinks.polished_tolerance(self.evaluation.loss)
        return ~(self.diverged | polished | self.on_kink)

    @property
    def out_of_time(self) -> np.ndarray:
        return np.asarray(self.run.status == Status.UNFINISHED)


def has_relu_kinks(nets: AnyModel) -> bool:
    """Other kinks, as of the user's own functions, show only when a start ends on one."""
    return isinstance(nets, Network) and nets.activation == "relu" and len(nets.weights) > 1


def default_optimizer(nets: AnyModel) -> Optimizer:
    built_in = isinstance(nets, Network) and not callable(nets.activation)
    smooth = built_in and not has_relu_kinks(nets)
    if smooth and nets.parameter_count <= LEVENBERG_MARQUARDT_LIMIT:
        return levenberg_marquardt(tolerance=TOLERANCE)
    return BFGS if nets.parameter_count <= BFGS_LIMIT else lbfgs()


def train_starts(landscape: Landscape, nets: AnyModel, supervisor: Supervisor) -> Endpoints:
    """Train with the landscape's optimiser, then BFGS, then Newton's method or basin hopping.

    A start that is stationary as given stays there: rounding alone would tip it off a saddle.
    """
    fixed = kinks.is_stationary(landscape, to_vectors(nets))

    def train(stage: str, problem: Problem, nets: AnyModel, status: np.ndarray) -> Endpoints:
        return _endpoints(landscape, train_problem(problem, nets, supervisor, stage, status=status))

    def train_unpolished(stage: str, problem: Problem, ends: Endpoints) -> Endpoints:
        chosen = ends.unpolished & ~fixed
        if ends.out_of_time.any() or not chosen.any():
            return ends
        status = np.where(chosen, Status.UNFINISHED, ends.run.status)
        return train(stage, problem, ends.run.last, status)

    problem = landscape.problem
    ends = train("training", problem, nets, np.where(fixed, Status.CONVERGED, Status.UNFINISHED))
    if nets.parameter_count <= BFGS_LIMIT:
        problem = replace(problem, optimizer=BFGS)
        ends = train_unpolished("settling", problem, ends)
    if has_relu_kinks(nets) or ends.on_kink.any():
        return _basin_hopping(landscape, problem, ends, fixed, supervisor)
    limits = problem.limits._replace(steps=min(problem.limits.steps, np.int32(NEWTON_STEPS)))
    problem = replace(problem, optimizer=newton(tolerance=TOLERANCE), limits=limits)
    return train_unpolished("polishing", problem, ends)


def _endpoints(landscape: Landscape, run: Run) -> Endpoints:
    points = to_vectors(run.last)
    evaluation = landscape.evaluate(points)
    return Endpoints(run, points, evaluation, kinks.bundles_at(landscape, points, evaluation))


def _basin_hopping(
    landscape: Landscape,
    problem: Problem,
    ends: Endpoints,
    fixed: np.ndarray,
    supervisor: Supervisor,
) -> Endpoints:
    """Train perturbed copies of the best start, and move it to the lowest optimum they reach.

    Every case that a kink can pass makes a shallow minimum, so luck decides where a start stops.
    """
    if ends.out_of_time.any():
        return ends
    rng = np.random.default_rng(problem.seed)
    points, free = ends.points.copy(), landscape.is_free
    relative_sizes = np.geomspace(*HOP_SIZES, len(points))[:, None]

    def has_moved(start: int) -> bool:
        best_loss = ends.evaluation.loss[start]
        if not ends.stationary[start]:  # an optimum that is just as low is then a gain
            best_loss = best_loss + 2 * loss_tolerance(best_loss)
        first_loss = best_loss
        for hop in range(HOPS):
            sizes = relative_sizes * np.sqrt(np.mean(points[start, free] ** 2)) * free
            copies = landscape.models(points[start] + sizes * rng.normal(size=points.shape))
            stage = f"hop {hop + 1} of start {start}"
            reached = to_vectors(train_problem(problem, copies, supervisor, stage).last)
            losses = landscape.evaluate(reached).loss
            lower = np.flatnonzero(losses < best_loss - loss_tolerance(best_loss))
            lower = lower[kinks.is_stationary(landscape, reached[lower])]
            if not len(lower):
                break
            lowest = lower[np.argmin(losses[lower])]
            points[start], best_loss = reached[lowest], losses[lowest]
        return bool(best_loss < first_loss)

    # The lowest start may have stalled short of an optimum. If that leads nowhere, the lowest
    # optimum has its turn.
    among = (~ends.diverged, ends.stationary)
    lowest = (
        np.argmin(np.where(some, ends.evaluation.loss, np.inf)) for some in among if some.any()
    )
    for start in dict.fromkeys(map(int, lowest)):
        if not fixed[start] and has_moved(start):
            break
    return _endpoints(landscape, replace(ends.run, last=landscape.models(points)))


class Classification(NamedTuple):
    """What is kept of one optimum's curvature. Its eigenvectors would take too much memory."""

    eigenvalues: np.ndarray
    kind: str
    morse_index: int
    way_down: bool


class Census(NamedTuple):
    """All but `of_start` have one entry for each optimum, lowest first."""

    of_start: np.ndarray  # each start's optimum, or UNCONVERGED or UNBOUNDED
    representatives: np.ndarray  # the start that ended with the smallest gradient
    units: UnitDiagnostics
    classifications: list[Classification]


def distinct_optima(landscape: Landscape, ends: Endpoints) -> Census:
    """Group the stationary endpoints, and classify one of each group."""
    can_escape = landscape.has_unpenalised_weights
    # A start that is far out, and that polishing could not settle, is still on its way.
    is_far = abs(ends.points * landscape.is_free).max(axis=1) > SATURATED
    escaping = can_escape & ends.unpolished & is_far
    of_start = np.where(escaping, UNBOUNDED, UNCONVERGED)

    # A kink can lie anywhere between two cases at the same loss, so there only the cases count.
    smooth = not (has_relu_kinks(landscape.template) or ends.on_kink.any())
    candidates = np.flatnonzero(ends.stationary & ~escaping)
    groups = _group_points(ends.evaluation, candidates, between_cases=smooth)
    norms = ends.subgradient_norm
    representatives = np.array([group[np.argmin(norms[group])] for group in groups], int)
    units = unit_diagnostics(landscape, ends.points[representatives])

    bounded = np.ones(len(groups), bool)
    classifications: list[Classification] = []
    for i, (group, start) in enumerate(zip(groups, representatives)):
        curvature = curvature_at(landscape, ends.bundles[start])
        optimum = StationaryPoint(ends.points[start], curvature)
        if can_escape and is_unbounded(optimum, trees.take(units, i)):
            of_start[group] = UNBOUNDED
            bounded[i] = False
            continue
        of_start[group] = len(classifications)
        way_down = has_way_down(landscape, optimum)
        classifications.append(
            Classification(curvature.eigenvalues, curvature.kind, curvature.index, way_down)
        )
    return Census(of_start, representatives[bounded], trees.take(units, bounded), classifications)


def _group_points(
    evaluation: Evaluation, rows: np.ndarray, between_cases: bool
) -> list[np.ndarray]:
    """Partition `rows` into optima, lowest first. Only points of equal loss are compared."""
    rows = rows[np.argsort(evaluation.loss[rows], kind="stable")]
    evaluation = trees.take(evaluation, rows)
    loss = evaluation.loss
    first_higher = np.searchsorted(loss, loss + loss_tolerance(loss), side="right")
    ungrouped = np.ones(len(rows), bool)
    groups = []
    for i in range(len(rows)):
        if ungrouped[i]:
            ties = i + np.flatnonzero(ungrouped[i : first_higher[i]])
            one, others = trees.take(evaluation, i), trees.take(evaluation, ties)
            group = ties[same_point(one, others, between_cases)]
            ungrouped[group] = False
            groups.append(rows[group])
    return groups


def group_functions(predictions: np.ndarray, tolerance: float) -> np.ndarray:
    """Label the rows by leader clustering.

    Each joins the first group whose leader is everywhere within `tolerance`, or leads a new one.
    """
    leaders = np.empty((len(predictions), np.prod(predictions.shape[1:], dtype=int)))
    labels = np.empty(len(predictions), int)
    count = 0
    for i, row in enumerate(predictions.reshape(leaders.shape)):
        # The first case alone rules out most leaders, at a fraction of the cost.
        near = np.flatnonzero(abs(leaders[:count, 0] - row[0]) <= tolerance)
        near = near[(abs(leaders[near] - row) <= tolerance).all(axis=1)]
        if len(near):
            labels[i] = near[0]
        else:
            labels[i] = count
            leaders[count] = row
            count += 1
    return labels
