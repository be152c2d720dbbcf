"""Newton's last steps to a linear model's maximum likelihood, and whether there is one.

A small gradient says little where columns are nearly collinear, and nothing where a coefficient
grows without end. Newton's step tells both, since it is the distance that is left.

A model's parameters are one array of shape (inputs + 1, outputs), whose last row holds the biases.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.linalg import orth
from scipy.sparse import csr_array

from jaxmlp._util import Array, programs, trees
from jaxmlp.core import CHUNK_CASES, Mixture, Network, Penalty
from jaxmlp.ensemble import Validation
from jaxmlp.likelihoods import Ordinal, ignores_shift, link_of, noise_of
from jaxmlp.optimizers import Expansion, minimize, output_derivatives, penalty_hessian
from jaxmlp.tabular.read import TableData

COLLINEAR = 1e-9  # of the largest singular value: below it, rounding would decide the coefficients
NO_GAIN = 5e-12  # nats per case
# Toward a maximum at infinity, Newton's steps move a logit or a log mean by 1, and gain nothing.
RUNAWAY_STEP = 0.5
# Of the log of a noise parameter, for finite differences. JAX has no second derivative of the gamma
# or the negative binomial tail by that parameter, and would take two seconds to compile others.
NUDGE = 1e-3


def as_network(parameters: np.ndarray) -> Network:
    return Network((parameters[..., :-1, :],), (parameters[..., -1, :],))


def parameters_of(nets: Network) -> np.ndarray:
    return np.concatenate([nets.weights[0], nets.biases[0][..., None, :]], axis=-2)


def outputs_of(data: TableData, parameters: np.ndarray) -> np.ndarray:
    f = data.x @ parameters[:-1] + parameters[-1]
    return f if data.offset is None else f + data.offset


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates in which the inputs are orthonormal, however they are scaled or correlated.

    There is one for each pair of a direction of `inputs` and of `outputs`; then come the `biases`.
    """

    inputs: np.ndarray  # (inputs + 1, directions)
    outputs: np.ndarray  # (outputs, directions): all but a shift that changes no probability
    biases: np.ndarray  # (outputs, directions) that read no input, such as gaps between cutpoints
    unseen: np.ndarray  # (inputs + 1, directions) that move no output, since columns are collinear
    z: np.ndarray  # (cases, directions): the inputs in these coordinates

    @property
    def pairs(self) -> int:
        return self.inputs.shape[1] * self.outputs.shape[1]

    def gram(self, curvatures: np.ndarray) -> np.ndarray:
        """Σ z zᵀ ⊗ curvature, over cases, from curvatures of shape (cases, outputs, outputs)."""
        z, turned = self.z, self.outputs.T @ curvatures @ self.outputs
        blocks = np.zeros((z.shape[1], turned.shape[1]) * 2)
        for a, b in zip(*np.triu_indices(turned.shape[1])):
            if turned[:, a, b].any():
                blocks[:, a, :, b] = blocks[:, b, :, a] = z.T @ (turned[:, a, b, None] * z)
        mixed = np.tensordot(z.T, self.outputs.T @ (curvatures @ self.biases), 1)
        mixed = mixed.reshape(self.pairs, self.biases.shape[1])
        of_biases = self.biases.T @ curvatures.sum(axis=0) @ self.biases
        return np.block([[blocks.reshape(self.pairs, -1), mixed], [mixed.T, of_biases]])

    def gradients(self, slopes: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
        """(groups, coordinates), from each case's derivatives by its outputs, and its group."""
        groups = np.zeros(len(slopes), int) if groups is None else groups
        places = groups, np.arange(len(groups))
        sums = [csr_array((values, places)) @ self.z for values in (slopes @ self.outputs).T]
        of_biases = [np.bincount(groups, values) for values in (slopes @ self.biases).T]
        return np.column_stack([np.stack(sums, axis=-1).reshape(-1, self.pairs), *of_biases])

    def to_parameters(self, coordinates: np.ndarray) -> np.ndarray:
        """(..., inputs + 1, outputs) from flat coordinates on the last axis."""
        pairs, biases = np.split(coordinates, [self.pairs], axis=-1)
        shaped = pairs.reshape(*pairs.shape[:-1], self.inputs.shape[1], -1)
        parameters = self.inputs @ shaped @ self.outputs.T
        parameters[..., -1, :] += biases @ self.biases.T
        return parameters

    def from_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Flat, from derivatives by the parameters, which are flat on the last axis too."""
        shaped = gradient.reshape(*gradient.shape[:-1], len(self.inputs), -1)
        pairs = (self.inputs.T @ (shaped @ self.outputs)).reshape(*gradient.shape[:-1], -1)
        return np.concatenate([pairs, shaped[..., -1, :] @ self.biases], axis=-1)


@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class OneSlopeNetwork(Network):
    """Only the first output reads the inputs. It is for the steps before Newton's."""

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        weights = self.weights[0].at[:, 1:].set(0)  # type: ignore[union-attr]
        return Network((weights,), self.biases).outputs(x)


def basis_for(data: TableData, weights: np.ndarray, penalised: bool) -> Basis:
    """A penalty decides the directions that the rows leave open, so then all are kept."""
    x, roots = np.c_[data.x, np.ones(len(data.x))], np.sqrt(weights / weights.sum())[:, None]
    triangle = np.zeros((0, x.shape[1]))
    for first in range(0, len(x), CHUNK_CASES):
        rows = slice(first, first + CHUNK_CASES)
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, roots[rows] * x[rows]]), mode="r"))
    sizes = np.linalg.norm(triangle, axis=0)
    sizes[sizes == 0] = 1
    _, values, directions = np.linalg.svd(triangle / sizes)
    rank = np.count_nonzero(values > COLLINEAR * values[0])
    seen, unseen = np.split(directions.T / sizes[:, None], [rank], axis=1)
    inputs = seen / values[:rank]
    if penalised:
        inputs, unseen = np.c_[inputs, unseen], unseen[:, :0]
    sloped = 1 if isinstance(data.likelihood, Ordinal) else data.encoder.outputs
    outputs, biases = np.split(np.eye(data.encoder.outputs), [sloped], axis=1)
    if ignores_shift(data.likelihood):
        outputs = orth(np.asarray(link_of(data.likelihood).centred(outputs)))
    return Basis(inputs, outputs, biases, unseen, x @ inputs)


@dataclass(frozen=True, eq=False)
class LinearObjective:
    """Minus the log likelihood of the rows that have these `weights`, plus the penalty."""

    data: TableData
    weights: np.ndarray
    penalty: Penalty
    smooth: bool  # whether the loss has a curvature, which one with kinks lacks

    @property
    def is_penalised(self) -> bool:
        return self.penalty.function is not None or any(self.penalty.strengths)

    def value(self, parameters: np.ndarray) -> float:
        rows = self.weights > 0
        f = outputs_of(self.data, parameters)[None, rows]
        with np.errstate(all="ignore"):  # a poor start may overflow
            mixture = Mixture(self.data.likelihood, f, np.ones((1, 1)))
            loss = -self.weights[rows] @ np.asarray(mixture.member_log_probs(self.data.y[rows]))[0]
        if self.is_penalised:
            loss += programs.call(Penalty.__call__, self.penalty, as_network(parameters))
        return float(loss)

    def by_case(self, f: np.ndarray, expected: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """As `output_derivatives`, with zeros for the rows that have no weight."""
        slopes, curvatures = output_derivatives(self.data.likelihood, f, self.data.y, expected)
        slopes[self.weights == 0] = curvatures[self.weights == 0] = 0
        return slopes, curvatures

    def of_penalty(self, basis: Basis, parameters: np.ndarray) -> tuple[Array, Array]:
        """Its gradient and Hessian in the basis."""
        if not self.is_penalised:
            return np.zeros(()), np.zeros(())
        gradient, hessian = programs.call(_derivatives, self.penalty, as_network(parameters))
        return basis.from_gradient(gradient), basis.from_gradient(basis.from_gradient(hessian).T)

    def derivatives(
        self, basis: Basis, parameters: np.ndarray, jointly: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian in the basis, and `jointly` by the noise parameters' logs."""
        slopes, curvatures = self.by_case(outputs_of(self.data, parameters))
        gradient, hessian = self.of_penalty(basis, parameters)
        gradient = gradient + basis.gradients(self.weights[:, None] * slopes)[0]
        hessian = hessian + basis.gram(self.weights[:, None, None] * curvatures)
        if not jointly:
            return gradient, hessian
        firsts, seconds, mixed = self.of_noise(basis, parameters)
        return np.r_[gradient, firsts], np.block([[hessian, mixed.T], [mixed, np.diag(seconds)]])

    def of_noise(self, basis: Basis, parameters: np.ndarray) -> list[np.ndarray]:
        """By the log of each target's noise parameter: first, second and mixed derivatives."""
        f, middle, found = outputs_of(self.data, parameters), self.value(parameters), []
        for nudge in NUDGE * np.eye(self.data.targets.shape[1]):
            above, below = self.with_noise_moved(nudge), self.with_noise_moved(-nudge)
            rise, fall = above.value(parameters) - middle, middle - below.value(parameters)
            change = self.weights[:, None] * (above.by_case(f)[0] - below.by_case(f)[0])
            mixed = basis.gradients(change)[0] / (2 * NUDGE)
            found.append(((rise + fall) / (2 * NUDGE), (rise - fall) / NUDGE**2, mixed))
        return [np.array(derivatives) for derivatives in zip(*found)]

    def with_noise_moved(self, logs: np.ndarray) -> "LinearObjective":
        value = noise_of(self.data.likelihood) * np.exp(logs)
        return replace(self, data=self.data.with_noise(value))

    def fitted(self, parameters: np.ndarray) -> Validation:
        f = outputs_of(self.data, parameters)[None]
        return Validation(f, np.ones(f.shape[:2]), self.data.y, self.weights)


def _derivatives(penalty: Penalty, net: Network) -> tuple[Array, Array]:
    return ravel_pytree(jax.grad(penalty)(net))[0], penalty_hessian(penalty, net)


class Maximum(NamedTuple):
    parameters: np.ndarray
    reached: bool = False
    unbounded: bool = False  # whether the likelihood has no finite maximum, or no single one


def climb(
    objective: LinearObjective,
    basis: Basis,
    start: np.ndarray,
    has_time: Callable[[], object],
    jointly: bool = False,
) -> Maximum:
    """Newton's method from `start`. `jointly` lets the logs of the noise parameters move too."""
    data, size = objective.data, basis.pairs + basis.biases.shape[1]

    def expand(point: np.ndarray) -> Expansion:
        moved = objective.with_noise_moved(point[size:]) if jointly else objective
        parameters = start + basis.to_parameters(point[:size])
        return moved.value(parameters), lambda: moved.derivatives(basis, parameters, jointly)

    origin = np.zeros(size + jointly * data.targets.shape[1])
    found = minimize(expand, origin, NO_GAIN * objective.weights.sum(), has_time=has_time)
    step = basis.to_parameters(found.step[:size])
    distance = abs(data.x @ step[:-1] + step[-1])[objective.weights > 0].max()
    unbounded = found.is_flat or (found.converged and distance > RUNAWAY_STEP)
    parameters = start + basis.to_parameters((found.point if unbounded else found.polished)[:size])
    return Maximum(parameters, found.converged and not unbounded, unbounded)
