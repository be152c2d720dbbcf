"""The covariance of a linear model's parameters, and the standard errors of its coefficients."""

from collections.abc import Callable

import numpy as np

from jaxmlp._util import listing
from jaxmlp.core import DENSE_LIMIT
from jaxmlp.ensemble import can_widen, effective_rows
from jaxmlp.likelihoods import Identity, Ordinal, has_open_noise, link_of
from jaxmlp.optimizers import inverse_root
from jaxmlp.tabular.calibrate import Leverage
from jaxmlp.tabular.read import TableData, robust_sd
from jaxmlp.tabular.recipes.linear.maximum import Basis, LinearObjective, outputs_of
from jaxmlp.tabular.recipes.pilot import is_joint, needs_pilot

BANDWIDTH_POWER = -1 / 5  # of the number of rows: the usual rate for a kernel density estimate
NARROWEST_BANDWIDTH = 1e-6  # for a fit that is exact in most rows
FEWEST_CLUSTERS = 10  # with fewer, the sandwich is far too small, and very noisy
ESTIMABLE = 1e-6  # the most that a term may lie along a direction in which columns are collinear
# Rows over effective rows: weighted least squares understates a survey's variances by this factor.
MOST_DESIGN_EFFECT = 1.5


def errors_of(
    data: TableData,
    basis: Basis | None,
    objective: LinearObjective,
    parameters: np.ndarray,
    published: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, Leverage | None, dict[str, str]]:
    """The standard errors, (terms, outputs); the covariance as a step; and their summary rows.

    They are those of the `published` parameters, which is a linear function.
    """
    schema, likelihood, (names, inputs) = data.encoder, data.likelihood, data.encoder.terms()
    contrasts = link_of(likelihood).contrasts
    if basis is None:
        errors = np.full((len(names), contrasts(np.zeros(schema.outputs)).size), np.nan)
        return errors, None, {"standard errors": f"none, with over {DENSE_LIMIT:,} parameters"}
    groups, kind = _clusters(data, objective, parameters)
    summary = {"standard errors": kind} if kind else {}
    # As is usual, an estimated noise parameter or cutpoint goes with the observed information.
    expected = not (needs_pilot(likelihood) or isinstance(likelihood, Ordinal))
    joint = is_joint(likelihood)
    root, freedom = covariance_root(objective, basis, parameters, expected, groups, joint)
    root = published(root)

    # A column's unit may be so large or small that squares in it are out of range.
    units = abs(inputs).max(axis=1, keepdims=True)
    inputs = inputs / np.where(units, units, 1)
    errors = (
        np.linalg.norm(contrasts(of_terms(inputs, root)), axis=0) * units * schema.output_units[0]
    )
    # A term that the rows cannot tell has an infinite error.
    unseen = published(basis.unseen) / np.linalg.norm(basis.unseen, axis=0)
    is_unseen = np.linalg.norm(inputs @ unseen, axis=1) > ESTIMABLE * np.linalg.norm(inputs, axis=1)
    errors[is_unseen[:, None] | np.isnan(errors)] = np.inf
    if unknown := [name for name, error in zip(names, errors) if np.isinf(error).any()]:
        summary["not determined by the rows"] = listing(unknown)
    roots, widens = np.nan_to_num(root).T, can_widen(likelihood) and not joint
    if widens:  # each target's own covariance is enough then, and takes fewer directions
        roots = np.asarray(np.linalg.qr(contrasts(roots.T).transpose(2, 0, 1), mode="r")).mT
    return errors, Leverage(roots, freedom, widens), summary


def of_terms(inputs: np.ndarray, root: np.ndarray) -> np.ndarray:
    """`inputs @ root`, as one large product, which is many times quicker."""
    return np.tensordot(root, inputs, (1, 1)).mT


def _clusters(
    data: TableData, objective: LinearObjective, parameters: np.ndarray
) -> tuple[np.ndarray | None, str]:
    """The codes of the independent units, if the errors need a sandwich; and words for that."""
    notes = []
    if data.groups is not None and not data.source.copied:  # so they are the user's
        labels, codes = np.unique(data.groups, return_inverse=True)
        if len(labels) >= FEWEST_CLUSTERS:
            return codes, f"clustered by {len(labels):,} groups"
        notes.append("as for independent rows, since the groups are too few")
    used = objective.weights > 0
    if data.encoder.counted or not np.ptp(objective.weights[used]):
        return None, "".join(notes)
    if _are_precisions(objective, parameters):
        return None, "; ".join([*notes, "the weights are read as precisions"])
    rows = np.maximum(np.cumsum(used) - 1, 0)
    return rows, "; ".join([*notes, "robust, as for the weights of a survey"])


def _are_precisions(objective: LinearObjective, parameters: np.ndarray) -> bool:
    """Whether the errors of weighted least squares will do.

    They do if the weights are fairly even, or if the residuals are likelier with variances in
    inverse proportion to the weights than with equal ones.
    """
    likelihood, used = objective.data.likelihood, objective.weights > 0
    if not has_open_noise(likelihood):  # a noise level that the user gave is that of the weight 1
        return isinstance(link_of(likelihood), Identity)
    if is_joint(likelihood):
        return False
    weights = objective.weights[used]
    squares = _squared_residuals(objective, outputs_of(objective.data, parameters))[used]
    are_likelier = weights @ squares < np.exp(np.log(weights).mean()) * squares.sum(axis=0)
    return len(weights) < MOST_DESIGN_EFFECT * effective_rows(weights) or bool(are_likelier.all())


def covariance_root(
    objective: LinearObjective,
    basis: Basis,
    parameters: np.ndarray,
    expected: bool = False,
    groups: np.ndarray | None = None,
    jointly: bool = False,
) -> tuple[np.ndarray, float]:
    """(directions, inputs + 1, outputs): the sum of their outer products is the covariance.

    It is the inverse of the information, the `expected` or else the observed, with the penalty's.
    With `groups`, it is the cluster-robust sandwich. `jointly` allows for the error of the noise
    parameter, which was fitted along with the coefficients. With it come its degrees of freedom.
    """
    f, weights = outputs_of(objective.data, parameters), objective.weights[:, None, None]
    slopes, curvatures = objective.by_case(f, expected)
    curvatures = curvatures if objective.smooth else _smoothed(objective, f)
    information = basis.gram(weights * curvatures)
    if jointly:  # this is the Schur complement of the noise parameters
        _, seconds, mixed = objective.of_noise(basis, parameters)
        information -= mixed.T / np.where(seconds > 0, seconds, np.inf) @ mixed
    root, _ = inverse_root(information + objective.of_penalty(basis, parameters)[1])
    if groups is not None:
        scatter_root = _scatter_root(basis, objective.weights[:, None] * slopes, groups)
        return basis.to_parameters(scatter_root @ root @ root.T), float(groups.max())
    if not objective.smooth:
        # Such a loss is seldom a true log likelihood, so this is Huber's sandwich.
        scatter = basis.gram(weights * slopes[:, :, None] * slopes[:, None])
        values, vectors = np.linalg.eigh(scatter)
        root = root @ root.T @ (vectors * np.sqrt(np.maximum(values, 0)))
    spread, freedom = 1.0, np.inf
    if has_open_noise(objective.data.likelihood):
        fitted = np.sum(root * (information @ root)) / f.shape[1]  # for each target
        dispersion, freedom = _dispersion(objective, f, fitted)
        spread = np.sqrt(dispersion)
    return basis.to_parameters(root.T) * spread, freedom


def _scatter_root(basis: Basis, slopes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """R, where RᵀR sums the outer products of the groups' gradients, with the usual correction."""
    rows, count = len(groups), groups.max() + 1
    gradients = basis.gradients(slopes, groups)
    correction = count / (count - 1) * (rows - 1) / max(rows - gradients.shape[1], 1)
    return np.asarray(np.linalg.qr(gradients, mode="r")) * np.sqrt(correction)


def _smoothed(objective: LinearObjective, f: np.ndarray) -> np.ndarray:
    """Curvatures for a loss with kinks, from its slopes at either side, as in Powell's estimate."""
    rows, y = objective.weights > 0, objective.data.y
    residuals = (y[:, np.arange(f.shape[1]) % y.shape[1]] - f)[rows]
    spreads = robust_sd(residuals)
    widths = np.maximum(spreads * rows.sum() ** BANDWIDTH_POWER, NARROWEST_BANDWIDTH)
    columns = [
        (objective.by_case(f + step)[0] - objective.by_case(f - step)[0]) / (2 * step.sum())
        for step in np.diag(widths)
    ]
    curvatures = np.stack(columns, axis=-1)
    return (curvatures + curvatures.mT) / 2


def _squared_residuals(objective: LinearObjective, f: np.ndarray) -> np.ndarray:
    """(cases, targets): Pearson's, with 0 where the target is missing."""
    likelihood, y = objective.data.likelihood, objective.data.y
    return np.nan_to_num((y - likelihood.mean(f)) ** 2 / likelihood.variance(f))


def _dispersion(
    objective: LinearObjective, f: np.ndarray, fitted: float
) -> tuple[np.ndarray, float]:
    """(targets,): Pearson's statistic for each degree of freedom; and the fewest of those.

    For a Gaussian, it is the variance.
    """
    weights = objective.weights[:, None] * ~np.isnan(objective.data.y)
    rows = weights if objective.data.encoder.counted else weights > 0
    freedom = rows.sum(axis=0) - fitted
    freedom = np.where(freedom > ESTIMABLE, freedom, np.nan)
    return np.sum(weights * _squared_residuals(objective, f), axis=0) / freedom, float(
        freedom.min()
    )
