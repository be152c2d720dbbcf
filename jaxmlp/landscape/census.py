"""Training many starts until they are stationary."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import AnyModel, Network, Optimizer, Problem, Run, Status, to_vectors
from jaxmlp.landscape.evaluator import Landscape, Points, loss_tolerance
from jaxmlp.landscape.kinks import Bundle, NonsmoothBfgs, bundles_at, is_polished, is_zero
from jaxmlp.optimizers import lbfgs, levenberg_marquardt, newton
from jaxmlp.runtime import train_problem

# Of the optimisers: so small that they go on until rounding stops them. Programs take only arrays.
TOLERANCE = np.array(1e-13)
BFGS = NonsmoothBfgs(TOLERANCE)
LEVENBERG_MARQUARDT_LIMIT = 40  # parameters; with more, its steps are too slow
BFGS_LIMIT = 150  # parameters; with more, a matrix for every start takes too much memory
NEWTON_STEPS = 200  # each needs a Hessian, and near an optimum few are needed
HOPS = 3  # rounds of basin hopping; each costs as much as training all the starts
HOP_SIZES = (0.03, 1.0)  # the range of perturbations, relative to the parameters' root mean square


class Endpoints(NamedTuple):
    """Where the starts have got to, with one entry for each."""

    run: Run
    points: Points  # the loss of a start that diverged is infinite
    bundles: list[Bundle]
    stationary: np.ndarray
    unpolished: np.ndarray  # whether more training could improve it
    smooth: bool  # whether the loss has no kinks, as far as the model and these points show


def _endpoints(landscape: Landscape, run: Run) -> Endpoints:
    points = landscape.evaluate(to_vectors(run.last))
    bundles = bundles_at(landscape, points)
    norms, diverged = np.array([bundle.norm for bundle in bundles]), run.status == Status.DIVERGED
    stationary = ~diverged & is_zero(norms, points.loss)
    on_kink = stationary & ~is_zero(points.gradient_norm, points.loss)
    unpolished = ~(diverged | on_kink | is_polished(norms, points.loss))
    points = points._replace(loss=np.where(diverged, np.inf, points.loss))
    smooth = not (has_relu_kinks(run.last) or on_kink.any())
    return Endpoints(run, points, bundles, stationary, unpolished, smooth)


def has_relu_kinks(nets: AnyModel) -> bool:
    """Other kinks, as of the user's own functions, show only when a start ends on one."""
    return isinstance(nets, Network) and nets.activation == "relu" and len(nets.weights) > 1


def default_optimizer(nets: AnyModel) -> Optimizer:
    built_in = isinstance(nets, Network) and not callable(nets.activation)
    if built_in and not has_relu_kinks(nets) and nets.parameter_count <= LEVENBERG_MARQUARDT_LIMIT:
        return levenberg_marquardt(tolerance=TOLERANCE)
    return BFGS if nets.parameter_count <= BFGS_LIMIT else lbfgs()


def train_starts(landscape: Landscape, nets: AnyModel, steps: int) -> Endpoints:
    """Train with the landscape's optimiser, then BFGS, then Newton's method or basin hopping.

    A start that is stationary as given stays there: rounding alone would tip it off a saddle.
    """
    supervisor = landscape.supervisor
    given = bundles_at(landscape, landscape.evaluate(to_vectors(nets)))
    fixed = np.array([bundle.is_stationary for bundle in given])

    def train_unpolished(stage: str, problem: Problem, ends: Endpoints) -> Endpoints:
        chosen = ends.unpolished & ~fixed
        if Status.UNFINISHED in ends.run.status or not chosen.any():
            return ends
        status = np.where(chosen, Status.UNFINISHED, ends.run.status)
        run = train_problem(problem, ends.run.last, supervisor, stage, status=status)
        return _endpoints(landscape, run)

    problem, status = landscape.problem, np.where(fixed, Status.CONVERGED, Status.UNFINISHED)
    ends = _endpoints(landscape, train_problem(problem, nets, supervisor, status=status))
    if nets.parameter_count <= BFGS_LIMIT:
        problem = landscape.problem_for(BFGS, steps)
        ends = train_unpolished("settling", problem, ends)
    if ends.smooth:
        problem = landscape.problem_for(newton(tolerance=TOLERANCE), min(steps, NEWTON_STEPS))
        return train_unpolished("polishing", problem, ends)
    if Status.UNFINISHED in ends.run.status:
        return ends
    return _basin_hopping(landscape, problem, ends, fixed)


def _basin_hopping(
    landscape: Landscape, problem: Problem, ends: Endpoints, fixed: np.ndarray
) -> Endpoints:
    """Train perturbed copies of the best start, and move it to the lowest optimum they reach.

    Every case that a kink can pass makes a shallow minimum, so chance decides where a start stops.
    """
    rng = np.random.default_rng(problem.seed)
    vectors, losses, free = ends.points.vector.copy(), ends.points.loss, landscape.is_free
    relative_sizes = np.geomspace(*HOP_SIZES, len(vectors))[:, None]

    # The lowest start may have stalled short of an optimum. If that leads nowhere, the lowest
    # optimum has its turn.
    among = losses, np.where(ends.stationary, losses, np.inf)
    lowest = dict.fromkeys(int(some.argmin()) for some in among if some.min() < np.inf)
    for start in (start for start in lowest if not fixed[start]):
        # For a start that stalled, an optimum that is just as low is a gain.
        margin = 0 if ends.stationary[start] else 2 * loss_tolerance(losses[start])
        best_loss = first_loss = losses[start] + margin
        for hop in range(HOPS):
            sizes = relative_sizes * np.sqrt(np.mean(vectors[start, free] ** 2)) * free
            copies = vectors[start] + sizes * rng.normal(size=vectors.shape)
            stage = f"hop {hop + 1} of start {start}"
            run = train_problem(problem, landscape.models(copies), landscape.supervisor, stage)
            reached = landscape.evaluate(to_vectors(run.last))
            lower = trees.take(reached, reached.loss < best_loss - loss_tolerance(best_loss))
            optima = [bundle for bundle in bundles_at(landscape, lower) if bundle.is_stationary]
            if not optima:
                break
            best = min(optima, key=lambda bundle: bundle.loss)
            vectors[start], best_loss = best.vectors[0], best.loss
        if best_loss < first_loss:
            return _endpoints(landscape, replace(ends.run, last=landscape.models(vectors)))
    return ends
