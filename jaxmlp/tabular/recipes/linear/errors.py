"""The covariance of a linear model's parameters, and the standard errors of its coefficients."""

import numpy as np
from scipy.stats import median_abs_deviation

from jaxmlp._util import listing
from jaxmlp.core import DENSE_LIMIT
from jaxmlp.ensemble import can_widen
from jaxmlp.likelihoods import Ordinal, has_open_noise, link_of
from jaxmlp.optimizers import inverse_root
from jaxmlp.tabular.calibrate import Leverage
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.linear.maximum import Basis, LinearObjective, outputs_of
from jaxmlp.tabular.recipes.pilot import is_joint, needs_pilot

BANDWIDTH_POWER = -1 / 5  # of the number of rows: the usual rate for a kernel density estimate
NARROWEST_BANDWIDTH = 1e-6  # for a fit that is exact in most rows
FEWEST_CLUSTERS = 10  # with fewer, the sandwich is far too small, and very noisy
ESTIMABLE = 1e-6  # the most that a term may lie along a direction in which columns are collinear


def errors_of(
    data: TableData, basis: Basis | None, objective: LinearObjective, parameters: np.ndarray
) -> tuple[np.ndarray, Leverage | None, dict[str, str]]:
    """The standard errors, (terms, outputs); what they add to intervals; and their summary rows."""
    schema, likelihood, (names, inputs) = data.encoder, data.likelihood, data.encoder.terms()
    contrasts = link_of(likelihood).contrasts
    if basis is None:
        errors = np.full((len(names), contrasts(np.zeros(schema.outputs)).size), np.nan)
        return errors, None, {"standard errors": f"none, with over {DENSE_LIMIT:,} parameters"}
    groups, summary = None, {}
    if data.groups is not None and not data.source.copied:  # so they are the user's
        labels, codes = np.unique(data.groups, return_inverse=True)
        if len(labels) >= FEWEST_CLUSTERS:
            groups, summary["standard errors"] = codes, f"clustered by {len(labels):,} groups"
        else:
            summary["standard errors"] = "as for independent rows, since the groups are too few"
    # As is usual, an estimated noise parameter or cutpoint goes with the observed information.
    expected = not (needs_pilot(likelihood) or isinstance(likelihood, Ordinal))
    root = covariance_root(objective, basis, parameters, expected, groups, is_joint(likelihood))

    errors = np.linalg.norm(contrasts(inputs @ root), axis=0) * schema.output_units[0]
    # A term that the rows cannot tell has an infinite error.
    unseen = basis.unseen / np.linalg.norm(basis.unseen, axis=0)
    is_unseen = np.linalg.norm(inputs @ unseen, axis=1) > ESTIMABLE * np.linalg.norm(inputs, axis=1)
    errors[is_unseen[:, None] | np.isnan(errors)] = np.inf
    if unknown := [name for name, error in zip(names, errors) if np.isinf(error).any()]:
        summary["not determined by the rows"] = listing(unknown)
    if not can_widen(likelihood) or is_joint(likelihood):
        return errors, None, summary
    by_target = np.moveaxis(np.nan_to_num(contrasts(root)), -1, 0)
    return errors, Leverage(np.asarray(np.linalg.qr(by_target, mode="r")).mT), summary


def covariance_root(
    objective: LinearObjective,
    basis: Basis,
    parameters: np.ndarray,
    expected: bool = False,
    groups: np.ndarray | None = None,
    jointly: bool = False,
) -> np.ndarray:
    """(directions, inputs + 1, outputs): the sum of their outer products is the covariance.

    It is the inverse of the information, the `expected` or else the observed, with the penalty's.
    With `groups`, it is the cluster-robust sandwich. `jointly` allows for the error of the noise
    parameter, which was fitted along with the coefficients.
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
        return basis.to_parameters(scatter_root @ root @ root.T)
    if not objective.smooth:
        # Such a loss is seldom a true log likelihood, so this is Huber's sandwich.
        scatter = basis.gram(weights * slopes[:, :, None] * slopes[:, None])
        values, vectors = np.linalg.eigh(scatter)
        root = root @ root.T @ (vectors * np.sqrt(np.maximum(values, 0)))
    spread = 1.0
    if has_open_noise(objective.data.likelihood):
        fitted = np.sum(root * (information @ root)) / f.shape[1]  # for each target
        spread = np.sqrt(_dispersion(objective, f, fitted))
    return basis.to_parameters(root.T) * spread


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
    spreads = median_abs_deviation(residuals, scale="normal", nan_policy="omit")
    widths = np.maximum(spreads * rows.sum() ** BANDWIDTH_POWER, NARROWEST_BANDWIDTH)
    columns = [
        (objective.by_case(f + step)[0] - objective.by_case(f - step)[0]) / (2 * step.sum())
        for step in np.diag(widths)
    ]
    curvatures = np.stack(columns, axis=-1)
    return (curvatures + curvatures.mT) / 2


def _dispersion(objective: LinearObjective, f: np.ndarray, fitted: float) -> np.ndarray:
    """(targets,): Pearson's statistic for each degree of freedom. For a Gaussian, the variance.

    Whole weights count rows. Others cannot, so they are precisions, as in weighted least squares.
    """
    likelihood, y = objective.data.likelihood, objective.data.y
    weights = objective.weights[:, None] * ~np.isnan(y)
    squares = np.nan_to_num((y - likelihood.mean(f)) ** 2 / likelihood.variance(f))
    are_counts = objective.data.encoder.counted or (weights % 1 == 0).all()
    rows = weights if are_counts else weights > 0
    freedom = rows.sum(axis=0) - fitted
    return np.sum(weights * squares, axis=0) / np.where(freedom > ESTIMABLE, freedom, np.nan)
