"""The recipe for a linear model: maximise on each fold and on all rows, in one run."""

import functools
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxmlp._util import checks, listing
from jaxmlp.core import (
    DENSE_LIMIT,
    Network,
    PerMember,
    Run,
    Splits,
    Status,
    Stopping,
    as_penalty,
    is_per_member,
    per_member,
)
from jaxmlp.ensemble import (
    Copula,
    Ensemble,
    NoiseParameter,
    adjustment_of,
    estimate_noise,
    extrapolation_of,
    origin_of,
    plain_average,
    report_of,
    step_of,
    undiverged_members,
    validation_of,
    warn_of_diverged,
)
from jaxmlp.likelihoods import Ordinal, link_of, noise_of
from jaxmlp.optimizers import lbfgs, output_derivatives
from jaxmlp.runtime import Supervisor
from jaxmlp.tabular.read import Encoding, TableData, rare_gap_inputs, reference_levels
from jaxmlp.tabular.recipes.linear.errors import covariance_root, errors_of, of_terms
from jaxmlp.tabular.recipes.linear.maximum import (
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
from jaxmlp.tabular.recipes.options import Method
from jaxmlp.tabular.recipes.pilot import is_joint, needs_pilot, pilot_fit
from jaxmlp.tabular.recipes.plain import refitted, starting_networks, train_networks

STEPS_BEFORE_NEWTON = 100  # L-BFGS needs more only where columns are nearly collinear
# The penalty where there is no finite maximum: a Gaussian prior with sd 5 on each scaled weight.
# That allows any plausible effect, and hardly moves the coefficients that the rows decide.
WEAK_PENALTY = 0.5 / 5**2
# Of the gradient per case. The inputs are scaled, and it ends a fit that has no finite maximum.
TOLERANCE = 1e-9
SATURATED = 1e-7  # of a row's first curvature: with less, its output is on its way to infinity
SHRUNK = 10  # a standard error that the weak penalty cuts by this factor was bounded by it alone
MOST_ROUNDS, SETTLED = 20, 5e-4  # for a noise parameter; the second is a change of its logarithm
PROBED_ROWS = 2000  # enough for an average


class Solution(NamedTuple):
    run: Run
    unbounded: np.ndarray  # for each member, whether it has no finite maximum
    final: int  # the best member of those that had all rows
    objective: LinearObjective  # that member's
    parameters: np.ndarray  # likewise


class Solver:
    """What the stages of one fit share. The last of the `splits` has all rows."""

    def __init__(self, data: TableData, method: Method, splits: Splits, supervisor: Supervisor):
        strengths = jax.tree.leaves(method.penalty)
        self.penalised = callable(method.penalty) or any(map(np.any, strengths))
        dense = (data.x.shape[1] + 1) * data.encoder.outputs <= DENSE_LIMIT
        # With too many parameters for a matrix of curvatures, there is no basis.
        weights = data.weights * splits.estimation[-1]
        self.basis = basis_for(data, weights, self.penalised) if dense else None
        _, curvatures = output_derivatives(data.likelihood, _first_outputs(data), data.y)
        self.smooth = bool(np.diagonal(curvatures, axis1=1, axis2=2).any(axis=0).all())
        if method.optimizer is None and method.batch_size is None:
            most = STEPS_BEFORE_NEWTON if dense and self.smooth else method.steps
            steps = min(checks.count("steps", method.steps), most)
            method = replace(method, optimizer=lbfgs(tolerance=TOLERANCE), steps=steps)
        if isinstance(method.stopping, Stopping):  # training refuses anything else
            method = replace(method, stopping=None)
        if not self.penalised:  # a 0 for each member lets a weak penalty reuse the compiled program
            method = replace(method, penalty=per_member(np.zeros(method.starts * len(splits))))
        self.method, self.splits, self.supervisor = method, splits, supervisor
        self.unbounded_terms: list[str] = []
        self.has_unbounded = False  # members; a fold is one if it lacks all rows of a level

    def solve_finitely(self, data: TableData, nets: Network) -> Solution:
        """From now on, members that have no finite maximum get a weak penalty."""
        free = self.solve(data, nets, "training")
        if self.penalised or not free.unbounded.any() or not self.supervisor.seconds_left():
            return free
        self.has_unbounded = True
        self.method = replace(self.method, penalty=per_member(WEAK_PENALTY * free.unbounded))
        bounded = self.solve(data, nets, "training with a weak penalty")
        if free.unbounded[free.final]:
            self.unbounded_terms = _unbounded_terms(self.basis, free, bounded)
        return bounded

    def solve(self, data: TableData, nets: Network, stage: str) -> Solution:
        count, one_slope = len(self.splits), isinstance(data.likelihood, Ordinal)
        starts = OneSlopeNetwork(nets.weights, nets.biases) if one_slope else nets
        run = train_networks(starts, data, self.method, self.splits, self.supervisor, stage)
        if one_slope:  # going on with `train` would free the other slopes
            run = replace(run, _resume=None, _optimizer_state=None)
        objectives = [self._objective(data, nets, i) for i in range(len(nets))]
        maxima = [Maximum(parameters) for parameters in parameters_of(cast(Network, run.last))]
        members = undiverged_members(run)
        # Those that had all rows go first, since time may run out.
        for i in sorted(members, key=lambda i: -(i % count)):
            maxima[i] = self.finished(objectives[i], maxima[i].parameters)
        parameters, reached, unbounded = map(np.array, zip(*maxima))
        if not len(finals := members[members % count == count - 1]):
            raise FloatingPointError("The fit on all rows diverged. Lower the step size.")
        final = min(finals, key=lambda i: objectives[i].value(parameters[i]))
        status = np.where(reached, Status.CONVERGED, run.status).astype(run.status.dtype)
        run = replace(run, best=as_network(parameters), last=as_network(parameters), status=status)
        return Solution(run, unbounded, int(final), objectives[final], parameters[final])

    def _objective(self, data: TableData, nets: Network, i: int) -> LinearObjective:
        def own(node: object) -> np.ndarray:
            value = node.values[node.index[i]] if isinstance(node, PerMember) else node
            return np.asarray(value, float)

        weights = data.weights * self.splits.estimation[i % len(self.splits)]
        strengths = jax.tree.map(own, as_penalty(self.method.penalty, nets), is_leaf=is_per_member)
        return LinearObjective(data, np.asarray(weights, float), strengths, self.smooth)

    def finished(
        self, objective: LinearObjective, parameters: np.ndarray, jointly: bool = False
    ) -> Maximum:
        """After Newton's steps, where those are possible."""
        if not self.smooth or not self.supervisor.seconds_left():
            return Maximum(parameters)
        if self.basis is not None:
            return climb(objective, self.basis, parameters, self.supervisor.seconds_left, jointly)
        first, last = (
            np.trace(objective.by_case(f, expected=True)[1], axis1=1, axis2=2)
            for f in (_first_outputs(objective.data), outputs_of(objective.data, parameters))
        )
        return Maximum(parameters, unbounded=bool(np.any(last < SATURATED * first)))


def fit_linear(
    data: TableData, method: Method, splits: Splits, supervisor: Supervisor, rows: np.ndarray
) -> Ensemble:
    """`rows` has 1 for those that the final model trains on. JAX must be in float64."""
    all_splits = Splits(
        np.vstack([splits.estimation, rows]), np.vstack([splits.validation, 0 * rows])
    )
    starts = parameters_of(cast(Network, starting_networks(data, method, len(all_splits))))
    starts[: len(all_splits), :-1] = 0  # so that the first start is the same for every key
    if isinstance(data.likelihood, Ordinal):
        starts[:, :-1, 1:] = 0
    nets = as_network(starts)
    # Where a setting is `per_member`, each start's fit on all rows gets that of its first fold.
    of_folds = np.arange(method.starts * len(splits)).reshape(-1, len(splits))
    method = method.of_members(np.c_[of_folds, of_folds[:, 0]].ravel(), of_folds.size)
    solver = Solver(data, method, all_splits, supervisor)
    train = functools.partial(solver.solve_finitely, nets=nets)
    found, estimated = pilot_fit(data, train, lambda fit: fit.objective.fitted(fit.parameters))
    # Newton's method moves the coefficients and the noise parameter together, so two rounds do.
    # With too many coefficients for that, they take turns until the parameter settles.
    for number in range(MOST_ROUNDS if needs_pilot(data.likelihood) else 0):
        if not supervisor.seconds_left():
            break
        stage = f"finding the scale, round {number + 1}"
        found = solver.solve(estimated, cast(Network, found.run.last), stage)
        best = solver.finished(found.objective, found.parameters, jointly=True).parameters
        noise = estimate_noise(data.likelihood, found.objective.fitted(best))
        value = cast(np.ndarray, noise.parameter())
        if abs(np.log(value / noise_of(estimated.likelihood))).max() < SETTLED:
            break
        estimated = data.with_noise(value)
    return _ensemble(data, solver, found, splits)


def _first_outputs(data: TableData) -> np.ndarray:
    f = np.tile(data.first_outputs(), (len(data.x), 1)).astype(float)
    return f if data.offset is None else f + data.offset


def _without_inputs(
    encoding: Encoding, indicators: list[int], parameters: np.ndarray
) -> np.ndarray:
    """With the `indicators` of rare gaps held off, since their weights would give rows away.

    They have done their work by then, which is to keep those rows from bending the other terms.
    """
    off, parameters = -(encoding.centre * encoding.gain)[indicators], parameters.copy()
    parameters[..., -1, :] += off @ parameters[..., indicators, :]
    parameters[..., indicators, :] = 0
    return parameters


def _ensemble(data: TableData, solver: Solver, found: Solution, splits: Splits) -> Ensemble:
    filled = rare_gap_inputs(data.encoder.encoding, data.x)
    published = functools.partial(_without_inputs, data.encoder.encoding, list(filled.values()))
    run = found.run
    if filled:
        nets = as_network(published(parameters_of(cast(Network, run.last))))
        run = replace(run, best=nets, last=nets, _resume=None, _optimizer_state=None)
    unestimated = [f"{name} is missing" for name in filled]
    unbounded_terms = [term for term in solver.unbounded_terms if term not in unestimated]
    members = undiverged_members(run)
    if diverged := len(run) - len(members):
        warn_of_diverged(diverged)
    members = members[members % (len(splits) + 1) < len(splits)]
    origin = origin_of(data, splits, members % (len(splits) + 1))
    folds = plain_average(data, run.last[members], origin, {})
    if folds.out_of_fold is not None:  # these rows chose nothing
        folds = replace(folds, out_of_fold=replace(folds.out_of_fold, flatters=False))
    ensemble = refitted(folds, run, np.array([found.final]))

    summary = {"networks": ensemble._members.describe()}
    if isinstance(data.likelihood, Ordinal):
        cutpoints = data.likelihood.cutpoints(found.parameters[-1])
        summary["cutpoints"] = ", ".join(f"{value:.4g}" for value in cutpoints)
    if references := reference_levels(data.encoder.encoding):
        summary["reference levels"] = ", ".join(references)
    if filled:
        summary["gaps filled in with the mean"] = listing(list(filled))
    if run.status[found.final] == Status.UNFINISHED:
        summary["unfinished"] = "training was cut short"
    errors, leverage, of_errors = errors_of(
        data, solver.basis, found.objective, found.parameters, published
    )
    if filled:
        errors[np.isin(data.encoder.terms()[0], unestimated)] = np.inf
    summary |= of_errors
    if unbounded_terms:
        checks.warn(
            f"There is no finite estimate for {listing(list(map(repr, unbounded_terms)))}, as "
            "when a column separates the classes, or a level has only counts of 0. A weak penalty "
            "keeps the coefficients finite, so trust the sign of these and not their size. Drop "
            "the column, merge levels, or pass penalty=."
        )
        held = f"held by a penalty of {WEAK_PENALTY:g}"
        summary["no finite estimate"] = f"{listing(unbounded_terms)}; {held}"

    adjustment = adjustment_of(folds)
    are_random = data.groups is None and splits.validation.any(axis=0).all()  # the folds
    if is_joint(data.likelihood):  # any other value would not suit the coefficients
        adjustment = NoiseParameter(np.array([noise_of(found.objective.data.likelihood)]))
    elif solver.has_unbounded and are_random and leverage and leverage.freedom < np.inf:
        # Folds that lacked a level erred there as the whole fit does not, so its residuals serve.
        adjustment = estimate_noise(data.likelihood, found.objective.fitted(found.parameters))
        rows = (
            data.weights.sum()
            if data.encoder.counted
            else np.count_nonzero(found.objective.weights)
        )
        adjustment = adjustment.scaled(data.likelihood, np.sqrt(rows / leverage.freedom))
    elif origin is not None:
        # The held-out errors include those of the coefficients, which `leverage` will add again.
        x = data.x[:: len(data.x) // PROBED_ROWS + 1]
        shared = leverage.of_outputs(x).mean(axis=0) if leverage and leverage.widens else 0.0
        _, held_out = validation_of(data, folds._members, origin)
        held_out = held_out._replace(case_weights=data.weights)
        adjustment = estimate_noise(data.likelihood, held_out, shared)
    steps = adjustment, *extrapolation_of(ensemble, data), leverage, step_of(folds, Copula)
    report = replace(report_of(data).with_rows(summary), errors=tuple(map(tuple, errors.tolist())))
    return replace(ensemble, _steps=tuple(filter(None, steps)), _report=report)


def _unbounded_terms(basis: Basis | None, free: Solution, bounded: Solution) -> list[str]:
    """The names of those that only the weak penalty holds, the most decisive first."""
    schema = free.objective.data.encoder
    (names, inputs), contrasts = schema.terms(), link_of(schema.likelihood).contrasts
    inputs = inputs / np.maximum(abs(inputs).max(axis=1, keepdims=True), np.finfo(float).tiny)
    before, after = (abs(contrasts(inputs @ found.parameters)) for found in (free, bounded))
    if basis is None:
        sizes = (before - after).max(axis=1) / np.linalg.norm(inputs, axis=1)
        held = sizes >= sizes[1:].max() / 2
    else:
        roots = (
            covariance_root(one.objective, basis, one.parameters)[0] for one in (free, bounded)
        )
        loose, tight = (np.linalg.norm(contrasts(of_terms(inputs, root)), axis=0) for root in roots)
        sizes = (after / np.maximum(tight, np.finfo(float).tiny)).max(axis=1)
        held = (loose > SHRUNK * tight).any(axis=1)
    # The intercept is named only where no column is to blame.
    return [names[i] for i in np.argsort(-sizes) if held[i] and i > 0] or names[:1]
