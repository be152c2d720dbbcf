"""The posterior mass around one optimum, in float64.

A function exp(-E) whose energy E has the Hessian H at its minimum integrates to about
exp(-the lowest E) × det(H / 2π)^-½. That is exact if E is quadratic, so it serves twice: to
normalise the prior, and as Laplace's approximation to the posterior.
"""

import math
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.flatten_util import ravel_pytree

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.stacks import in_arrays
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.network import AnyModel, Network
from jaxmlp._src.core.objective import Objective, Penalty, case_constants
from jaxmlp._src.optimizers.curvature import fisher_matrix, hessian_matrix, penalty_hessian

# An eigenvalue smaller than this counts as zero, once its matrix is scaled to a unit diagonal.
# It leaves room for the rounding of a float64 Hessian that sums over many cases.
ZERO_EIGENVALUE = 1e-11
# Two units are equal if no parameter differs by more than this share of the layer's largest.
# It leaves room for an optimum that was found in float32.
UNIT_TOLERANCE = 1e-3


class NormalisedPrior(NamedTuple):
    """What turns exp(-penalty) into a density over all the parameters."""

    log_normaliser: float  # the log of the integral of exp(-penalty)
    flat_precision: float  # of a Gaussian whose peak is as high as the flat prior
    bias_precisions: np.ndarray  # (parameters,): that for unpenalised hidden biases, or else 0


def normalise_prior(penalty: Penalty, net: AnyModel, bias_range: float) -> NormalisedPrior:
    """A quadratic penalty is integrated exactly. Any other is taken to be normalised already."""
    origin = trees.with_leaves_of(net, penalty.fixed, jax.tree.map(np.zeros_like, net))
    value, gradient, hessian, _ = programs.call(_taylor_expansion, penalty, origin)
    flat_precision = 2 * math.pi / bias_range**2
    unpenalised = np.diag(hessian) == 0
    bias_precisions = flat_precision * (_is_hidden_bias(net) & unpenalised)

    # The penalty is quadratic if its expansion at the origin holds at an arbitrary other point.
    other = trees.with_leaves_of(net, penalty.fixed, trees.patterned(net))
    actual, _, _, point = programs.call(_taylor_expansion, penalty, other)
    predicted = value + gradient @ point + point @ hessian @ point / 2
    # A fixed parameter is a flat direction of the posterior too, and the two volumes cancel.
    log_normaliser = in_arrays(net, penalty.fixed).sum() * math.log(bias_range)
    if np.isclose(predicted, actual, atol=0):
        root = _covariance_root(hessian, flat_precision)
        log_normaliser = _log_volume(root) - value + _newton_decrease(gradient, root)
    return NormalisedPrior(log_normaliser, flat_precision, bias_precisions)


def _taylor_expansion(penalty: Penalty, net: AnyModel) -> tuple[Array, Array, Array, Array]:
    """The penalty's value, gradient and Hessian at `net`; and `net` as a vector."""
    value, gradient = jax.value_and_grad(penalty)(net)
    return value, ravel_pytree(gradient)[0], penalty_hessian(penalty, net), ravel_pytree(net)[0]


def _is_hidden_bias(net: AnyModel) -> np.ndarray:
    """(parameters,). Unlike an output's bias, these are pure numbers: one range suits any data."""
    hidden_layers = net.layer_count - 1 if isinstance(net, Network) else 0
    by_array = [group.role == "bias" and group.layer < hidden_layers for group in net.groups()]
    return np.repeat(by_array, [leaf.size for leaf in jax.tree.leaves(net)])


class Mode(NamedTuple):
    """The Gaussian at one optimum. It is all NaN if the point is no minimum."""

    log_mass: float
    covariance_root: np.ndarray
    newton_decrease: float  # in nats; 0 at an exact optimum


def approximate_mode(
    objective: Objective, net: AnyModel, prior: NormalisedPrior, fisher: bool
) -> Mode:
    energy, gradient = programs.call(_energy_and_gradient, objective, net)
    curvature = programs.call(fisher_matrix if fisher else hessian_matrix, objective, net)
    root = _covariance_root(curvature + np.diag(prior.bias_precisions), prior.flat_precision)
    log_mass = _log_volume(root) - energy - prior.log_normaliser
    return Mode(log_mass, root, _newton_decrease(gradient, root))


def _energy_and_gradient(objective: Objective, net: AnyModel) -> tuple[Array, Array]:
    """The objective with the likelihood's normalising constants, which training leaves out."""
    value, gradient = objective.value_and_gradient(net)
    cases, weights = objective.batch
    constants = jnp.sum(weights * case_constants(objective.likelihood, cases))
    return value + constants, ravel_pytree(gradient)[0]


def _covariance_root(precision: np.ndarray, flat_precision: float) -> np.ndarray:
    """A triangular R with R Rᵀ the inverse of `precision`; or NaN, if that curves downward.

    Any direction in which it is flat gets `flat_precision`.
    """
    if not np.isfinite(precision).all():
        return np.full_like(precision, np.nan)
    diagonal = np.diag(precision)
    scale = np.where(diagonal == 0, 1, abs(diagonal)) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(precision * np.outer(scale, scale))
    if not eigenvalues[0] > -ZERO_EIGENVALUE:
        return np.full_like(precision, np.nan)
    null_space, _ = np.linalg.qr(scale[:, None] * eigenvectors[:, eigenvalues < ZERO_EIGENVALUE])
    upper = scipy.linalg.cholesky(precision + flat_precision * null_space @ null_space.T)
    return scipy.linalg.solve_triangular(upper, np.eye(len(upper)))


def _log_volume(covariance_root: np.ndarray) -> float:
    """-½ log det(H / 2π), where H is the inverse of the covariance."""
    return float(np.sum(np.log(math.sqrt(2 * math.pi) * np.diag(covariance_root))))


def _newton_decrease(gradient: np.ndarray, covariance_root: np.ndarray) -> float:
    """½ gᵀ H⁻¹ g: how far a Newton step would lower a quadratic energy."""
    return np.sum((gradient @ covariance_root) ** 2) / 2


def log_copies(net: AnyModel) -> float:
    """The log of the number of distinct points that permuting and flipping units makes of `net`."""
    if not isinstance(net, Network):
        return 0.0
    signs = (1, -1) if net.flips else (1,)
    total = 0.0
    for incoming, biases, outgoing in zip(net.weights, net.biases, net.weights[1:]):
        units, dead = _unit_vectors(incoming, biases, outgoing)
        # Swapping two equal units gives the same point, and so does flipping a dead one.
        log_swaps_of_equals = sum(math.lgamma(count + 1) for count in _multiplicities(units, signs))
        total += math.lgamma(len(units) + 1) - log_swaps_of_equals
        total += np.sum(~dead) * math.log(len(signs))
    return total


def _unit_vectors(incoming: Array, biases: Array, outgoing: Array) -> tuple[np.ndarray, np.ndarray]:
    """A row of scaled parameters for each unit of a layer, and which units are dead.

    A dead unit has no weights. Its bias then does not matter, so its whole row is made zero.
    """
    parts = [incoming.T, biases[:, None], outgoing]
    units = np.hstack([part / max(abs(part).max(), 1) for part in parts])
    weights = np.delete(units, len(incoming), axis=1)
    dead = abs(weights).max(axis=1) < UNIT_TOLERANCE
    units[dead] = 0
    return units, dead


def _multiplicities(units: np.ndarray, signs: tuple[int, ...]) -> list[int]:
    """The sizes of the sets of units that are equal, up to one of `signs`."""
    first_equals = []
    for unit in units:
        distances = np.min([abs(units - sign * unit).max(axis=1) for sign in signs], axis=0)
        first_equals.append(np.argmax(distances < UNIT_TOLERANCE))
    return list(Counter(first_equals).values())
