"""Newton's last steps to a linear model's maximum likelihood, and whether there is one.

A small gradient says little where columns are nearly collinear, and nothing where a coefficient
grows without end. Newton's step tells both, since it is the distance that is left.

A model's parameters are one array of shape (inputs + 1, outputs), whose last row holds the biases.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.linalg import orth
from scipy.sparse import csr_array

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.cases import PIECE
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.network import Network
from jaxmlp._src.core.objective import Penalty
from jaxmlp._src.optimizers.curvature import output_derivatives, penalty_hessian
from jaxmlp._src.tables.data import Data

COLLINEAR = 1e-9  # of the largest singular value: below it, rounding would decide the coefficients
FLAT = 1e-13  # of the largest curvature: about what rounding leaves of a zero
CLOSE = 1e-7  # a change of every output that is too small to matter
NO_GAIN = 1e-11  # nats per case
# Toward a maximum at infinity, Newton's steps move a logit or a log mean by 1, and gain nothing.
RUNAWAY_STEP = 0.5
MOST_STEPS, MOST_HALVINGS = 50, 30  # many more than a smooth likelihood needs


def as_network(parameters: np.ndarray) -> Network:
    return Network((parameters[..., :-1, :],), (parameters[..., -1, :],))


def parameters_of(nets: Network) -> np.ndarray:
    return np.concatenate([nets.weights[0], nets.biases[0][..., None, :]], axis=-2)


def outputs_of(data: Data, parameters: np.ndarray) -> np.ndarray:
    f = data.x @ parameters[:-1] + parameters[-1]
    return f if data.offset is None else f + data.offset


@dataclass(frozen=True, eq=False)
class Basis:
    """Coordinates in which the inputs are orthonormal, however they are scaled or correlated."""

    inputs: np.ndarray  # (inputs + 1, directions)
    outputs: np.ndarray  # (outputs, directions): all but a shift that changes no probability
    unseen: np.ndarray  # (inputs + 1, directions) that move no output, since columns are collinear
    z: np.ndarray  # (cases, directions): the inputs in these coordinates

    def gram(self, curvatures: np.ndarray) -> np.ndarray:
        """Σ z zᵀ ⊗ curvature, over cases, from curvatures of shape (cases, outputs, outputs)."""
        z, turned = self.z, self.outputs.T @ curvatures @ self.outputs
        outputs = self.outputs.shape[1]
        blocks = np.zeros((z.shape[1], outputs, z.shape[1], outputs))
        for a, b in zip(*np.triu_indices(outputs)):
            if turned[:, a, b].any():
                blocks[:, a, :, b] = blocks[:, b, :, a] = z.T @ (turned[:, a, b, None] * z)
        return blocks.reshape(z.shape[1] * outputs, -1)

    def gradients(self, slopes: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """(groups, coordinates), from each case's derivatives by its outputs, and its group."""
        places = groups, np.arange(len(groups))
        sums = [csr_array((values, places)) @ self.z for values in (slopes @ self.outputs).T]
        return np.stack(sums, axis=-1).reshape(groups.max() + 1, -1)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        return self.gradients(slopes, np.zeros(len(slopes), int))[0]

    def to_parameters(self, coordinates: np.ndarray) -> np.ndarray:
        """(..., inputs + 1, outputs) from flat coordinates on the last axis."""
        shaped = coordinates.reshape(*coordinates.shape[:-1], self.inputs.shape[1], -1)
        return self.inputs @ shaped @ self.outputs.T

    def from_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Flat, from derivatives by the parameters, which are flat on the last axis too."""
        shaped = gradient.reshape(*gradient.shape[:-1], len(self.inputs), -1)
        return (self.inputs.T @ shaped @ self.outputs).reshape(*gradient.shape[:-1], -1)


class OneSlopeBasis(Basis):
    """Only the first output reads the inputs. The coordinates end with the others' biases."""

    def gram(self, curvatures: np.ndarray) -> np.ndarray:
        mixed, of_biases = self.z.T @ curvatures[:, 0, 1:], curvatures[:, 1:, 1:].sum(axis=0)
        return np.block([[super().gram(curvatures[:, :1, :1]), mixed], [mixed.T, of_biases]])

    def gradients(self, slopes: np.ndarray, groups: np.ndarray) -> np.ndarray:
        of_biases = [np.bincount(groups, values) for values in slopes.T[1:]]
        return np.column_stack([super().gradients(slopes[:, :1], groups), *of_biases])

    def to_parameters(self, coordinates: np.ndarray) -> np.ndarray:
        first, biases = np.split(coordinates, [self.inputs.shape[1]], axis=-1)
        others = np.zeros((*biases.shape[:-1], len(self.inputs), biases.shape[-1]))
        others[..., -1, :] = biases
        return np.concatenate([super().to_parameters(first), others], axis=-1)

    def from_gradient(self, gradient: np.ndarray) -> np.ndarray:
        shaped = gradient.reshape(*gradient.shape[:-1], len(self.inputs), -1)
        return np.concatenate([super().from_gradient(shaped[..., 0]), shaped[..., -1, 1:]], axis=-1)


@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class OneSlopeNetwork(Network):
    """The same, for the steps before Newton's."""

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        weights = self.weights[0].at[:, 1:].set(0)  # type: ignore[union-attr]
        return Network((weights,), self.biases).outputs(x)


def basis_for(data: Data, weights: np.ndarray, penalised: bool) -> Basis:
    """A penalty decides the directions that the rows leave open, so then all are kept."""
    x, roots = np.c_[data.x, np.ones(len(data.x))], np.sqrt(weights / weights.sum())[:, None]
    triangle = np.zeros((0, x.shape[1]))
    for first in range(0, len(x), PIECE):
        rows = slice(first, first + PIECE)
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, roots[rows] * x[rows]]), mode="r"))
    sizes = np.linalg.norm(triangle, axis=0)
    sizes[sizes == 0] = 1
    _, values, directions = np.linalg.svd(triangle / sizes)
    rank = np.count_nonzero(values > COLLINEAR * values[0])
    seen, unseen = np.split(directions.T / sizes[:, None], [rank], axis=1)
    inputs, outputs = seen / values[:rank], np.eye(data.schema.outputs)
    if penalised:
        inputs, unseen = np.c_[inputs, unseen], unseen[:, :0]
    if data.schema.family.has_one_slope:
        return OneSlopeBasis(inputs, np.eye(1), unseen, x @ inputs)
    if data.schema.family.ignores_shift():
        outputs = orth(np.asarray(data.schema.family.centred(outputs)))
    return Basis(inputs, outputs, unseen, x @ inputs)


@dataclass(frozen=True, eq=False)
class LinearObjective:
    """Minus the log likelihood of the rows that have these `weights`, plus the penalty."""

    data: Data
    weights: np.ndarray
    penalty: Penalty

    @property
    def is_penalised(self) -> bool:
        return self.penalty.function is not None or any(self.penalty.strengths)

    def value(self, parameters: np.ndarray) -> float:
        rows = self.weights > 0
        f = outputs_of(self.data, parameters)[None, rows]
        with np.errstate(all="ignore"):  # a trial step may overflow
            mixture = Mixture(self.data.schema.likelihood, f, np.ones((1, 1)))
            loss = -self.weights[rows] @ np.asarray(mixture.member_log_probs(self.data.y[rows]))[0]
        if self.is_penalised:
            loss += programs.call(Penalty.__call__, self.penalty, as_network(parameters))
        return float(loss)

    def by_case(self, f: np.ndarray, expected: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """As `output_derivatives`, with zeros for the rows that have no weight."""
        slopes, curvatures = output_derivatives(
            self.data.schema.likelihood, f, self.data.y, expected
        )
        slopes[self.weights == 0] = curvatures[self.weights == 0] = 0
        return slopes, curvatures

    def of_penalty(self, basis: Basis, parameters: np.ndarray) -> tuple[Array, Array]:
        """Its gradient and Hessian in the basis."""
        if not self.is_penalised:
            return np.zeros(()), np.zeros(())
        gradient, hessian = programs.call(_derivatives, self.penalty, as_network(parameters))
        return basis.from_gradient(gradient), basis.from_gradient(basis.from_gradient(hessian).T)


def _derivatives(penalty: Penalty, net: Network) -> tuple[Array, Array]:
    return ravel_pytree(jax.grad(penalty)(net))[0], penalty_hessian(penalty, net)


def inverse_root(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """R such that R Rᵀ is the inverse; and whether a direction is flat, and so was only bounded."""
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian))
    floor = max(FLAT * abs(values).max(), FLAT**2)
    return vectors / np.sqrt(np.maximum(abs(values), floor)), bool(abs(values).min() < floor)


class Maximum(NamedTuple):
    parameters: np.ndarray
    reached: bool = False
    unbounded: bool = False  # whether the likelihood has no finite maximum, or no single one


def climb(
    objective: LinearObjective, basis: Basis, parameters: np.ndarray, has_time: Callable[[], object]
) -> Maximum:
    """Newton's method, with each step halved until it descends."""
    data, weights = objective.data, objective.weights
    value, no_gain = objective.value(parameters), NO_GAIN * weights.sum()
    for _ in range(MOST_STEPS):
        if not has_time():
            break
        slopes, curvatures = objective.by_case(outputs_of(data, parameters))
        gradient, hessian = objective.of_penalty(basis, parameters)
        gradient = gradient + basis.gradient(weights[:, None] * slopes)
        root, is_flat = inverse_root(hessian + basis.gram(weights[:, None, None] * curvatures))
        scaled = root.T @ gradient
        step = basis.to_parameters(-root @ scaled)
        moved = abs(data.x @ step[:-1] + step[-1])[weights > 0].max()
        if scaled @ scaled < no_gain and (is_flat or moved > RUNAWAY_STEP):
            return Maximum(parameters, unbounded=True)
        if scaled @ scaled < no_gain or moved < CLOSE:
            return Maximum(parameters + step, reached=True)
        for _ in range(MOST_HALVINGS):
            if (trial := objective.value(parameters + step)) < value:
                break
            step /= 2
        else:  # at a kink, or where rounding hides all progress
            return Maximum(parameters, unbounded=is_flat)
        parameters, value = parameters + step, trial
    return Maximum(parameters)
