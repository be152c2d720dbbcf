"""The posterior mass around one optimum, in float64.

A function exp(-E) whose energy E has the Hessian H at its minimum integrates to about
exp(-the lowest E) × det(H / 2π)^-½. That is exact if E is quadratic, so it serves twice: to
normalise the prior, and as Laplace's approximation to the posterior.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.flatten_util import ravel_pytree
from scipy.special import gammaln

from jaxmlp._util import Array, programs, trees
from jaxmlp.bayes.prior import by_parameter
from jaxmlp.core import (
    AnyModel,
    Network,
    Objective,
    Penalty,
    case_constants,
    in_arrays,
    objective_trace,
    penalty_trace,
    to_vectors,
)
from jaxmlp.optimizers import fisher_matrix, hessian_matrix, penalty_hessian, scaled_eigh

# An eigenvalue smaller than this counts as zero, once its matrix is scaled to a unit diagonal.
# It leaves room for the rounding of a float64 Hessian that sums over many cases.
ZERO_EIGENVALUE = 1e-11
# Two units are equal if no parameter differs by more than this share of the layer's largest.
# It leaves room for an optimum that was found in float32.
UNIT_TOLERANCE = 1e-3


class Mode(NamedTuple):
    """The Gaussian at one point. It is all NaN if the point is no minimum."""

    log_mass: float
    covariance_root: np.ndarray  # a triangular R, for which R Rᵀ is the covariance
    newton_decrease: float  # ½ gᵀ H⁻¹ g, in nats; 0 at an exact optimum


def _mode(energy: Array, gradient: Array, hessian: Array, flat_precision: float) -> Mode:
    """Any direction in which the Hessian is flat gets `flat_precision`."""
    root = np.full(hessian.shape, np.nan)
    if np.isfinite(hessian).all():
        eigenvalues, directions = scaled_eigh(np.asarray(hessian))
        if eigenvalues[0] > -ZERO_EIGENVALUE:
            flat, _ = np.linalg.qr(directions[:, eigenvalues < ZERO_EIGENVALUE])
            upper = scipy.linalg.cholesky(hessian + flat_precision * flat @ flat.T)
            root = scipy.linalg.solve_triangular(upper, np.eye(len(upper)))
    log_volume = np.sum(np.log(math.sqrt(2 * math.pi) * np.diag(root)))
    return Mode(float(log_volume - energy), root, np.sum((gradient @ root) ** 2) / 2)


def approximate_modes(
    objective: Objective, nets: AnyModel, bias_range: float, fisher: bool
) -> Iterator[Mode]:
    """The posterior's Gaussian at each member. Its mass is that under the normalised prior."""
    flat_precision = 2 * math.pi / bias_range**2  # of a Gaussian that peaks at the flat density
    log_normaliser, unpenalised = _normalise_prior(objective.penalty, nets[0], flat_precision)
    # Unlike an output's bias, hidden ones are pure numbers: one range suits any data.
    hidden_layers = nets.layer_count - 1 if isinstance(nets, Network) else 0
    hidden_biases = [g.role == "bias" and g.layer < hidden_layers for g in nets.groups()]
    bias_precisions = flat_precision * (by_parameter(nets[0], hidden_biases) & unpenalised)
    call = partial(programs.call, code=partial(objective_trace, objective, nets))
    for net in nets:
        energy, gradient = call(_energy_and_gradient, objective, net)
        curvature = call(fisher_matrix if fisher else hessian_matrix, objective, net)
        precision = curvature + np.diag(bias_precisions)
        yield _mode(energy + log_normaliser, gradient, precision, flat_precision)


def _energy_and_gradient(objective: Objective, net: AnyModel) -> tuple[Array, Array]:
    """The objective with the likelihood's normalising constants, which training leaves out."""
    value, gradient = objective.value_and_gradient(net)
    cases, weights = objective.batch
    constants = jnp.sum(weights * case_constants(objective.likelihood, cases))
    return value + constants, ravel_pytree(gradient)[0]


def _normalise_prior(penalty: Penalty, net: AnyModel, flat_precision: float) -> tuple[float, Array]:
    """The log of the integral of exp(-penalty), and which parameters it leaves free.

    A quadratic penalty is integrated exactly. Any other is taken to be normalised already.
    """
    origin = trees.with_leaves_of(net, penalty.fixed, jax.tree.map(np.zeros_like, net))
    code = partial(penalty_trace, penalty, net)
    value, gradient, hessian = programs.call(_taylor_expansion, penalty, origin, code=code)
    # The penalty is quadratic if its expansion at the origin holds at an arbitrary other point.
    other = trees.with_leaves_of(net, penalty.fixed, trees.patterned(net))
    actual = programs.call(_taylor_expansion, penalty, other, code=code)[0]
    point = to_vectors(other)
    if np.isclose(value + gradient @ point + point @ hessian @ point / 2, actual, atol=0):
        mode = _mode(value, gradient, hessian, flat_precision)
        return mode.log_mass + mode.newton_decrease, np.diag(hessian) == 0
    # A fixed parameter is a flat direction of the posterior too, and the two volumes cancel.
    log_range = math.log(2 * math.pi / flat_precision) / 2
    return in_arrays(net, penalty.fixed).sum() * log_range, np.diag(hessian) == 0


def _taylor_expansion(penalty: Penalty, net: AnyModel) -> tuple[Array, Array, Array]:
    value, gradient = jax.value_and_grad(penalty)(net)
    return value, ravel_pytree(gradient)[0], penalty_hessian(penalty, net)


def log_copies(net: AnyModel) -> float:
    """The log of the number of distinct points that permuting and flipping units makes of `net`."""
    if not isinstance(net, Network):
        return 0.0
    signs = (1, -1) if net.flips else (1,)
    total = 0.0
    for incoming, biases, outgoing in zip(net.weights, net.biases, net.weights[1:]):
        parts = [incoming.T, outgoing, biases[:, None]]
        units = np.hstack([part / max(abs(part).max(), 1) for part in parts])
        # A dead unit has no weights, and then its bias does not matter.
        dead = abs(units[:, :-1]).max(axis=1) < UNIT_TOLERANCE
        units[dead] = 0
        distances = np.min(
            [abs(units[:, None] - sign * units).max(axis=2) for sign in signs], axis=0
        )
        # Swapping two equal units gives the same point, and so does flipping a dead one.
        equals = np.bincount(np.argmax(distances < UNIT_TOLERANCE, axis=1))
        total += gammaln(len(units) + 1) - gammaln(equals + 1).sum()
        total += np.sum(~dead) * math.log(len(signs))
    return total
