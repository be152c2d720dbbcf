"""What kind of point a stationary one is, from the eigenvalues of its Hessian.

It is a minimum, a saddle, part of a flat valley, or only seems stationary because its weights
are on their way to infinity.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel, Network, Objective, outputs_with_offset
from jaxmlp.landscape.evaluator import (
    Landscape,
    Points,
    loss_tolerance,
    output_range,
    real_inputs,
    scale_of,
)
from jaxmlp.landscape.kinks import SAMPLING_RADIUS, Bundle, bundles_at
from jaxmlp.landscape.simplify import is_live, summed_inputs, zero_redundant_units
from jaxmlp.landscape.symmetry import centre_outputs
from jaxmlp.likelihoods import LogOdds, ignores_shift, link_of
from jaxmlp.optimizers import hessian_matrix, newton_step, scaled_eigh

EIGENVALUE_ROUNDING = 1e-13  # relative to the largest: a few hundred float64 roundings
FLAT_PER_GRADIENT = 100  # an eigenvalue below this many gradient norms cannot be told from zero
SAFETY = 10  # the factor by which an effect must exceed an estimate of its error
UNUSED_DIAGONAL = 1e-9  # of the largest eigenvalue; a parameter with less curvature does nothing
# Distances to try along a flat valley, since its parts lead down to different minima. The first
# few cover the range coarsely. More of them, or more directions, cost a Hessian each.
COARSE_DISTANCES = (0.5, 2.0, 8.0)
VALLEY_DISTANCES = (*COARSE_DISTANCES, 1.0, 1.5, 2.5, 3.0, 4.0)
VALLEY_DIRECTIONS = 4

DEAD_UNIT = 1e-5  # the largest effect of a dead unit, relative to the range of the outputs
SATURATED = 15.0  # beyond this summed input, tanh is within 2e-13 of ±1
SINGULAR = 1e-9  # an eigenvalue that counts as zero, once the Hessian has a unit diagonal
MIN_DIAGONAL = 1e-14  # relative to the largest, so that scaling does not magnify rounding errors
PROJECTOR_ROUNDING = 1e-9  # smaller entries of a projection matrix are meant to be zero
SETTLED = 1e-3  # Newton's step at a finite optimum is shorter, relative to the parameters


@dataclass(frozen=True)
class StationaryPoint:
    """With its Hessian's spectrum, within the directions in which the loss is smooth."""

    vector: np.ndarray
    loss: float
    eigenvalues: np.ndarray  # rising
    eigenvectors: np.ndarray  # (parameters, directions)
    gradient: np.ndarray
    uncertainty: float  # how negative an eigenvalue can be just from missing the exact point

    @property
    def _rounding(self) -> float:
        return EIGENVALUE_ROUNDING * abs(self.eigenvalues).max(initial=0)

    @property
    def index(self) -> int:
        """The Morse index: the number of directions that curve down."""
        return int(np.sum(self.eigenvalues < -self.uncertainty - self._rounding))

    @property
    def flat_directions(self) -> np.ndarray:
        """(parameters, directions), those that curve neither up nor down."""
        zero = FLAT_PER_GRADIENT * np.linalg.norm(self.gradient) + self._rounding
        return self.eigenvectors[:, self.eigenvalues <= zero][:, self.index :]

    @property
    def kind(self) -> str:
        if self.index:
            return "saddle"
        return "flat" if self.flat_directions.size else "minimum"


def with_curvature(landscape: Landscape, bundle: Bundle) -> StationaryPoint:
    """On a kink, the Hessians of its sides are combined as their gradients are."""
    vector, sides = bundle.vectors[0], np.flatnonzero(bundle.coefficients)
    nets = landscape.models(bundle.vectors)
    hessian = sum(bundle.coefficients[i] * landscape.call(hessian_matrix, nets[i]) for i in sides)
    basis = landscape.basis
    if len(sides) > 1:
        # Keep the directions along the kinks. Across them, the gradient jumps by more than the
        # Hessian explains.
        differences = (bundle.gradients[sides] - bundle.subgradient) @ basis
        _, jumps, directions = np.linalg.svd(differences)
        explained = SAFETY * np.linalg.norm(hessian) * SAMPLING_RADIUS * scale_of(vector)
        basis = basis @ directions[np.sum(jumps > explained) :].T
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ hessian @ basis)
    # At a distance t from the degenerate minimum of t⁴/4, the gradient is t³ and the curvature 3t².
    uncertainty = 3 * bundle.norm ** (2 / 3)
    spectrum = eigenvalues, basis @ eigenvectors
    return StationaryPoint(vector, bundle.loss, *spectrum, bundle.subgradient, uncertainty)


def stationary_points(
    landscape: Landscape, points: Points
) -> Iterator[tuple[int, StationaryPoint]]:
    """Those that are stationary, with their rows. Each costs a Hessian when it is reached."""
    for row, bundle in enumerate(bundles_at(landscape, points)):
        if bundle.is_stationary:
            yield row, with_curvature(landscape, bundle)


def valley_points(
    landscape: Landscape, start: StationaryPoint, distances: Sequence[float] = VALLEY_DISTANCES
) -> Iterator[StationaryPoint]:
    """Stationary points of equal loss in the flat valley through `start`, if there is one.

    The valleys of dead and of duplicate units are straight. A dead unit wakes most easily at
    bias zero, which is the valley's nearest point to the origin, so `distances` count from there.
    """

    def in_valley(trials: np.ndarray) -> Iterator[StationaryPoint]:
        points = landscape.evaluate(trials)
        level = abs(points.loss - start.loss) <= loss_tolerance(start.loss)
        for _, point in stationary_points(landscape, trees.take(points, level)):
            # The gradient here comes from a straight step that misses the floor slightly, and
            # not from a degenerate minimum, so it moves the eigenvalues only in proportion.
            missed = SAFETY * float(np.linalg.norm(point.gradient))
            yield replace(point, uncertainty=start.uncertainty + missed)

    centre = next(in_valley(_valley_centres(start)), start)
    flat = centre.flat_directions.T[:VALLEY_DIRECTIONS]
    if flat.size:
        yield centre
        both_ways = np.vstack([flat, -flat])
        trials = [centre.vector + length * both_ways for length in distances]
        yield from in_valley(np.vstack(trials))


def _valley_centres(start: StationaryPoint) -> np.ndarray:
    """Guesses at the valley's nearest point to the origin, the likelier first."""
    vector, flat = start.vector, start.flat_directions
    guesses = [vector - flat @ (vector @ flat)] if flat.size else []
    # Where a valley turns from minima to saddles, its direction mixes with that of the way down.
    # But a parameter that does nothing still shows on the Hessian's diagonal.
    diagonal = start.eigenvectors**2 @ start.eigenvalues
    unused = abs(diagonal) <= UNUSED_DIAGONAL * abs(start.eigenvalues).max(initial=0)
    return np.array([*guesses, np.where(unused, 0, vector)])


def has_way_down(landscape: Landscape, optimum: StationaryPoint) -> bool:
    """Whether a few trials find a saddle in the valley of a flat minimum."""
    others = valley_points(landscape, optimum, COARSE_DISTANCES)
    return optimum.kind == "flat" and any(other.index for other in others)


class UnitDiagnostics(NamedTuple):
    """What the units do at one point."""

    predictions: Array
    live_units: Array  # their number
    live_parameters: Array  # a mask, without the parameters of dead units
    saturation: Array  # the largest summed input of a tanh, logistic or softmax


def unit_diagnostics(objective: Objective, net: AnyModel) -> UnitDiagnostics:
    """For `Landscape.map`."""
    likelihood = objective.likelihood
    x = real_inputs(objective)
    f = outputs_with_offset(net, objective.batch.cases._replace(x=x))
    predictions = jax.vmap(likelihood.mean, -1)(f)
    live_units = jnp.zeros((), int)
    live_parameters = jnp.ones(net.parameter_count, bool)
    can_saturate = []
    if isinstance(net, Network):
        if ignores_shift(likelihood):
            net = centre_outputs(net)
        net = zero_redundant_units(net, x, DEAD_UNIT * output_range(net.outputs(x)))
        live_units += sum(is_live(net, layer).sum() for layer in range(len(net.weights) - 1))
        live_parameters = ravel_pytree(net)[0] != 0
        if net.flips:  # tanh and logistic, which are also the activations that saturate
            can_saturate += summed_inputs(net, x)[:-1]
    if isinstance(link_of(likelihood), LogOdds):
        can_saturate.append(net.outputs(x))
    saturation = jnp.max(jnp.array([0.0, *(abs(a).max() for a in can_saturate)]))
    return UnitDiagnostics(predictions, live_units, live_parameters, saturation)


def is_unbounded(point: StationaryPoint, units: UnitDiagnostics) -> bool:
    """Whether the live parameters of one point with no gradient are on their way to infinity.

    On that way the curvature fades with the gradient, so Newton's step stays long. Once units
    saturate, they leave flat directions instead.
    """
    if max(abs(point.vector).max(), units.saturation) <= SATURATED / 2:
        return False
    hessian = _live_hessian(point, units.live_parameters)
    eigenvalues, directions = scaled_eigh(hessian, MIN_DIAGONAL)
    curved = abs(eigenvalues) > SINGULAR
    if units.saturation > SATURATED:
        sizes = abs(np.linalg.eigvalsh(hessian))
        lost_in_rounding = sizes <= SAFETY * EIGENVALUE_ROUNDING * sizes.max(initial=0)
        if lost_in_rounding.any() or not curved.all():
            return True
    gradient = point.gradient[units.live_parameters]
    step = newton_step(eigenvalues[curved], directions[:, curved], gradient)
    return bool(np.linalg.norm(step) > SETTLED * scale_of(point.vector))


def _live_hessian(point: StationaryPoint, live: Array) -> np.ndarray:
    """The Hessian of the `live` parameters.

    Directions that its spectrum leaves out, such as a softmax's shifts, get a high curvature, so
    that they are not taken for flat ones.
    """
    vectors = point.eigenvectors[live]
    hessian = (vectors * point.eigenvalues) @ vectors.T
    left_out = np.eye(len(vectors)) - vectors @ vectors.T
    left_out = np.where(abs(left_out) > PROJECTOR_ROUNDING, left_out, 0)
    return hessian + left_out * abs(hessian).max(initial=0)
