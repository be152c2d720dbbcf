"""The recipe for a linear model: maximise on each fold and on all rows, in one run."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.members import PerMember, is_per_member
from jaxmlp._src.base.run import Run, Status
from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Key, Tree
from jaxmlp._src.core.network import Network
from jaxmlp._src.core.objective import as_penalty
from jaxmlp._src.core.problem import Stopping
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.adjustment import Validation
from jaxmlp._src.likelihoods.parameters import NoiseParameter
from jaxmlp._src.optimizers.curvature import DENSE_LIMIT, output_derivatives
from jaxmlp._src.optimizers.directions import lbfgs
from jaxmlp._src.predictive.calibration import Calibration
from jaxmlp._src.predictive.coefficients import Leverage, term_inputs, term_names
from jaxmlp._src.predictive.ensemble import Ensemble, scored_by
from jaxmlp._src.predictive.finish import assemble, extrapolation_of
from jaxmlp._src.predictive.outputs import held_out_outputs
from jaxmlp._src.recipes.linear.errors import clusters, covariance_root, standard_errors
from jaxmlp._src.recipes.linear.maximum import (
    Basis,
    LinearObjective,
    Maximum,
    OneSlopeNetwork,
    as_network,
    basis_for,
    climb,
    outputs_of,
    parameters_of,
)
from jaxmlp._src.recipes.plain import Method, starting_networks, train_networks
from jaxmlp._src.recipes.plain_average import (
    origin_of,
    plain_average,
    undiverged_members,
    warn_of_diverged,
)
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data
from jaxmlp._src.training.members import per_member

STEPS_BEFORE_NEWTON = 100  # L-BFGS needs more only where columns are nearly collinear
# The penalty where there is no finite maximum: a Gaussian prior with sd 5 on each scaled weight.
# That allows any plausible effect, and hardly moves the coefficients that the rows decide.
WEAK_PENALTY = 0.5 / 5**2
SATURATED = 1e-7  # of a row's first curvature: with less, its output is on its way to infinity
SHRUNK = 10  # a standard error that the weak penalty cuts by this factor was bounded by it alone
MOST_ROUNDS, SETTLED = 20, 5e-4  # for a noise parameter; the second is a change of its logarithm
MOST_STRETCH, LONGEST_STEP = 20, 1.0  # of such a change, by the secant method
PROBED_ROWS = 2000  # enough for an average


class Solution(NamedTuple):
    run: Run
    maxima: list[Maximum]  # one for each member
    objectives: list[LinearObjective]
    final: int  # the best member of those that had all rows


@dataclass(frozen=True)
class Solver:
    """What the stages of one fit share. The last of the `splits` has all rows."""

    method: Method
    splits: Splits
    basis: Basis | None  # None with too many parameters for a matrix of curvatures
    smooth: bool
    key: Key
    supervisor: Supervisor

    def solve(self, data: Data, nets: Network, penalty: object, stage: str) -> Solution:
        method = replace(self.method, penalty=penalty)
        one_slope = data.schema.family.has_one_slope
        starts = OneSlopeNetwork(nets.weights, nets.biases) if one_slope else nets
        run = train_networks(starts, data, method, self.splits, self.key, self.supervisor, stage)
        if one_slope:  # going on with `train` would free the other slopes
            run = replace(run, _resume=None)
        objectives = [self._objective(data, nets, penalty, i) for i in range(len(nets))]
        maxima = [Maximum(parameters) for parameters in parameters_of(run.last)]
        members = undiverged_members(run)
        # Those that had all rows go first, since time may run out.
        for i in sorted(members, key=lambda i: -(i % len(self.splits))):
            maxima[i] = self._finished(objectives[i], maxima[i].parameters)
        finals = members[members % len(self.splits) == len(self.splits) - 1]
        if not len(finals):
            raise FloatingPointError("The fit on all rows diverged. Lower the step size.")
        final = min(finals, key=lambda i: objectives[i].value(maxima[i].parameters))
        nets = as_network(np.array([maximum.parameters for maximum in maxima]))
        status = np.where([maximum.reached for maximum in maxima], Status.CONVERGED, run.status)
        run = replace(run, best=nets, last=nets, status=status.astype(run.status.dtype))
        return Solution(run, maxima, objectives, int(final))

    def _objective(self, data: Data, nets: Network, penalty: object, i: int) -> LinearObjective:
        def own(node: object) -> np.ndarray:
            value = node.values[node.index[i]] if isinstance(node, PerMember) else node
            return np.asarray(value, float)

        weights = data.weights * self.splits.estimation[i % len(self.splits)]
        strengths = jax.tree.map(own, as_penalty(penalty, nets), is_leaf=is_per_member)
        return LinearObjective(data, np.asarray(weights, float), strengths)

    def _finished(self, objective: LinearObjective, parameters: np.ndarray) -> Maximum:
        if not self.smooth:
            return Maximum(parameters)
        if self.basis is not None:
            return climb(objective, self.basis, parameters, self.supervisor.seconds_left)
        first, last = (
            np.trace(objective.by_case(f, expected=True)[1], axis1=1, axis2=2)
            for f in (_first_outputs(objective.data), outputs_of(objective.data, parameters))
        )
        return Maximum(parameters, unbounded=bool(np.any(last < SATURATED * first)))


def fit_linear(
    data: Data, method: Method, splits: Splits, rows: np.ndarray, key: Key, supervisor: Supervisor
) -> Ensemble:
    """`rows` has 1 for those that the final model trains on. JAX must be in float64."""
    all_splits = Splits(
        np.vstack([splits.estimation, rows]), np.vstack([splits.validation, 0 * rows])
    )
    starts = parameters_of(cast(Network, starting_networks(data, method, len(all_splits), key)))
    starts[: len(all_splits), :-1] = 0  # so that the first start is the same for every key
    if data.schema.family.has_one_slope:
        starts[:, :-1, 1:] = 0
    nets = as_network(starts)
    method = _with_settings_for_all_rows(method, len(splits))
    penalised = callable(method.penalty) or any(map(np.any, jax.tree.leaves(method.penalty)))
    solver = _solver(data, method, all_splits, penalised, key, supervisor)

    # No penalty is given for each member, so that a weak one can use the same compiled program.
    penalty = method.penalty if penalised else per_member(np.zeros(len(nets)))
    trained = data
    if data.schema.family.needs_pilot:
        trained = data.with_noise_parameter(np.ones(data.targets.shape[1]))
    free = found = solver.solve(trained, nets, penalty, "training")
    unbounded = np.array([maximum.unbounded for maximum in free.maxima])
    if unbounded.any() and not penalised and supervisor.seconds_left():
        penalty = per_member(WEAK_PENALTY * unbounded)
        found = solver.solve(trained, nets, penalty, "training with a weak penalty")
    bounded = found
    if data.schema.family.needs_pilot:
        found = _with_noise_parameter(data, solver, found, penalty)

    ensemble = _ensemble(data, solver, found, splits)
    if bounded is not free and unbounded[free.final]:
        ensemble = _with_warning(ensemble, _unbounded_terms(solver, free, bounded))
    return ensemble


def _with_settings_for_all_rows(method: Method, folds: int) -> Method:
    """Where a setting is `per_member`, each start's fit on all rows gets that of its first fold."""

    def extended(node: Tree) -> Tree:
        if not isinstance(node, PerMember) or len(node.index) != method.starts * folds:
            return node
        index = np.reshape(node.index, (-1, folds))
        return cast(Tree, PerMember(node.values, np.c_[index, index[:, 0]].ravel()))

    given = method.optimizer, method.penalty
    if not any(map(is_per_member, jax.tree.leaves(given, is_leaf=is_per_member))):
        return method
    optimizer, penalty = jax.tree.map(extended, given, is_leaf=is_per_member)
    return replace(method, optimizer=optimizer, penalty=penalty)


def _solver(
    data: Data, method: Method, splits: Splits, penalised: bool, key: Key, supervisor: Supervisor
) -> Solver:
    dense = (data.x.shape[1] + 1) * data.schema.outputs <= DENSE_LIMIT
    basis = basis_for(data, data.weights * splits.estimation[-1], penalised) if dense else None
    _, curvatures = output_derivatives(data.schema.likelihood, _first_outputs(data), data.y)
    smooth = bool(np.diagonal(curvatures, axis1=1, axis2=2).any(axis=0).all())
    if method.optimizer is None and method.batch_size is None:
        most = STEPS_BEFORE_NEWTON if dense and smooth else method.steps
        steps = min(checks.count("steps", method.steps), most)
        method = replace(method, optimizer=lbfgs(), steps=steps)
    if isinstance(method.stopping, Stopping):  # training refuses anything else
        method = replace(method, stopping=None)
    return Solver(method, splits, basis, smooth, key, supervisor)


def _first_outputs(data: Data) -> np.ndarray:
    f = np.tile(data.first_outputs(), (len(data.x), 1)).astype(float)
    return f if data.offset is None else f + data.offset


def _with_noise_parameter(data: Data, solver: Solver, found: Solution, penalty: object) -> Solution:
    """The coefficients and the noise parameter depend on each other, so they take turns.

    Each turn closes only a share of the distance that is left. The last two turns tell that share.
    """
    logs = np.zeros(data.targets.shape[1])
    step = last_change = np.full_like(logs, np.nan)
    for number in range(MOST_ROUNDS):
        f = outputs_of(data, found.maxima[found.final].parameters)[None]
        weights = found.objectives[found.final].weights
        fitted = Validation(f, np.ones((1, len(data.x))), data.y, weights)
        change = np.log(cast(np.ndarray, data.schema.family.estimate(fitted).parameter())) - logs
        with np.errstate(all="ignore"):
            stretch = np.clip(np.nan_to_num(step / (last_change - change)), 1, MOST_STRETCH)
        extra = np.clip((stretch - 1) * change, -LONGEST_STEP, LONGEST_STEP)
        step, last_change = change + extra, change
        if (number and abs(step).max() < SETTLED) or not solver.supervisor.seconds_left():
            break
        logs, stage = logs + step, f"finding the scale, round {number + 1}"
        found = solver.solve(
            data.with_noise_parameter(np.exp(logs)), found.run.last, penalty, stage
        )
    return found


def _root(
    solver: Solver,
    found: Solution,
    expected: bool,
    groups: np.ndarray | None = None,
    jointly: bool = False,
) -> np.ndarray:
    assert solver.basis is not None
    objective, maximum = found.objectives[found.final], found.maxima[found.final]
    return covariance_root(
        objective, solver.basis, maximum.parameters, solver.smooth, expected, groups, jointly
    )


def _ensemble(data: Data, solver: Solver, found: Solution, splits: Splits) -> Ensemble:
    run, schema, family = found.run, data.schema, data.schema.family
    members = undiverged_members(run)
    if diverged := len(run) - len(members):
        warn_of_diverged(diverged)
    members = members[members % len(solver.splits) < len(splits)]
    origin = origin_of(data, splits, members % len(solver.splits))
    folds = plain_average(data, run.last[members], origin, {})
    final = run.last[np.array([found.final])]
    facts = {"networks": final.describe()} | family.linear_facts(final.biases[0][0])
    jointly = family.is_open and family.parameter_moves_outputs
    if run.status[found.final] == Status.UNFINISHED:
        facts["unfinished"] = "training was cut short"

    names = term_names(schema)
    leverage = None
    if solver.basis is None:
        errors = np.full((len(names), family.contrasts(np.zeros(schema.outputs)).size), np.nan)
        facts["standard errors"] = f"none, with over {DENSE_LIMIT:,} parameters"
    else:
        # As is usual, an estimated noise parameter or cutpoint goes with the observed information.
        groups = clusters(data)
        expected = not (family.needs_pilot or family.has_one_slope)
        root = _root(solver, found, expected, groups, jointly)
        if groups is not None:
            facts["standard errors"] = f"clustered by {groups.max() + 1:,} groups"
        elif data.groups is not None and not data.copied:
            facts["standard errors"] = "as for independent rows, since the groups are too few"
        errors = standard_errors(schema, solver.basis, root)
        if unknown := [name for name, error in zip(names, errors) if np.isinf(error).any()]:
            facts["not determined by the rows"] = listing(unknown)
        if family.widening_scale() is not None and not jointly:
            by_target = np.moveaxis(np.nan_to_num(family.contrasts(root)), -1, 0)
            leverage = Leverage(np.asarray(np.linalg.qr(by_target, mode="r")).mT)

    adjustment = folds._calibration.adjustment
    if jointly:  # any other value would not suit the coefficients
        adjustment = NoiseParameter(np.array([found.objectives[0].data.schema.family.given]))
    elif origin is not None:
        # The held-out errors include those of the coefficients, which `leverage` will add again.
        x = data.x[:: len(data.x) // PROBED_ROWS + 1]
        shared = 0.0 if leverage is None else leverage.variance(x).mean(axis=0)
        outputs = held_out_outputs(
            folds._members, origin.split_of, origin.held_out, data.x, data.offset
        )
        held = Validation(outputs.f, outputs.weights(folds.weights), data.y, data.weights)
        adjustment = family.estimate(held, shared)
    ensemble = assemble(data, final, np.ones(1), None, adjustment, facts)
    extrapolation, copula = extrapolation_of(ensemble, data), folds._calibration.copula
    calibration = Calibration(adjustment, extrapolation, leverage, copula=copula)
    rows_of_errors = tuple(map(tuple, errors.tolist()))
    ensemble = replace(ensemble, _calibration=calibration, run=run, _errors=rows_of_errors)
    if folds.out_of_fold is not None:  # these rows chose nothing
        folds = replace(folds, out_of_fold=replace(folds.out_of_fold, flatters=False))
    return scored_by(ensemble, folds)


def _unbounded_terms(solver: Solver, free: Solution, bounded: Solution) -> list[str]:
    """The names of those that only the weak penalty holds, the most decisive first."""
    schema = free.objectives[0].data.schema
    names, inputs = term_names(schema), term_inputs(schema)
    before, after = (
        abs(schema.family.contrasts(inputs @ found.maxima[found.final].parameters))
        for found in (free, bounded)
    )
    if solver.basis is None:
        sizes = (before - after).max(axis=1) / np.linalg.norm(inputs, axis=1)
        held = sizes >= sizes[1:].max() / 2
    else:
        loose, tight = (
            np.linalg.norm(schema.family.contrasts(inputs @ _root(solver, found, False)), axis=0)
            for found in (free, bounded)
        )
        sizes = (after / np.maximum(tight, np.finfo(float).tiny)).max(axis=1)
        held = (loose > SHRUNK * tight).any(axis=1)
    # The intercept is named only where no column is to blame.
    return [names[i] for i in np.argsort(-sizes) if held[i] and i > 0] or names[:1]


def _with_warning(ensemble: Ensemble, terms: list[str]) -> Ensemble:
    named = listing([repr(term) for term in terms])
    checks.warn(
        f"There is no finite estimate for {named}, as when a column separates the classes, or a "
        "level has only counts of 0. A weak penalty keeps the coefficients finite, so trust the "
        "sign of these and not their size. Drop the column, merge levels, or pass penalty=."
    )
    fact = "no finite estimate", f"{listing(terms)}; held by a penalty of {WEAK_PENALTY:g}"
    return replace(ensemble, _facts=(*ensemble._facts, fact))
