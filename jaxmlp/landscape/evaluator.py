"""One objective, evaluated from the host at flat parameter vectors.

The loss is the objective divided by the total weight of the cases, so that tolerances do not
depend on the number of cases.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxmlp._util import Array, ArrayLike, Key, programs, trees
from jaxmlp.core import (
    DENSE_LIMIT,
    AnyModel,
    Likelihood,
    Network,
    Objective,
    Optimizer,
    PenaltyLike,
    Problem,
    Result,
    VectorLayout,
    as_likelihood,
    build_problem,
    in_arrays,
    needs_one_width,
    problem_trace,
    refuse_varying,
)
from jaxmlp.likelihoods import ignores_shift, link_of
from jaxmlp.optimizers import EigenvectorFollowing, OptimizerLike
from jaxmlp.runtime import Supervisor, checked_cases

# Two points are the same if they agree to these tolerances. Tighter ones would list an optimum
# twice, since its starts end slightly apart; looser ones would merge close optima.
LOSS_RTOL = 1e-7
LOSS_ATOL = 1e-13
OUTPUT_RTOL = 1e-4  # relative to the range of the outputs
# Constant outputs have no range, so a share of their size and a floor are added to it.
RANGE_RTOL = 1e-3
RANGE_ATOL = 1e-6
PROJECTION_SIZE = 16  # random projections that stand for all outputs; more take more memory

# Points are evaluated in chunks. Larger ones take fewer calls, but more memory and padding.
CHUNK_NUMBERS = 2**20  # points × cases × units
MAX_CHUNK = 64  # points
# Below this many cases × parameters, optimising a program takes longer than it saves.
SMALL_PROBLEM = 10**5
LARGE_WEIGHT = 100  # a penalty that still pulls a weight back from here counts as bounding it
FOLLOWING = EigenvectorFollowing()  # the optimiser of paths and graphs


class Points(NamedTuple):
    """What is known of each of several points. Every field has a leading axis of points."""

    vector: np.ndarray  # (points, parameters)
    loss: np.ndarray
    gradient: np.ndarray  # (points, parameters)
    output_range: np.ndarray
    # (points, 2 × PROJECTION_SIZE): of the outputs at the cases, and then midway between cases
    projection: np.ndarray

    @property
    def gradient_norm(self) -> np.ndarray:
        return np.linalg.norm(self.gradient, axis=-1)


def loss_tolerance(loss: np.ndarray | float) -> np.ndarray:
    """Losses that differ by no more than this count as equal."""
    return LOSS_RTOL * np.abs(loss) + LOSS_ATOL


def cluster(rows: np.ndarray, tolerances: np.ndarray | float) -> np.ndarray:
    """Leader clustering: the number of each row's group, in the order of their first rows.

    A row joins the first group whose leader is everywhere within `tolerances`, or leads a new one.
    """
    tolerances, keys = np.broadcast_to(tolerances, rows.shape), rows[:, 0]
    # The first column alone rules out most rows, at a fraction of the cost.
    order = np.argsort(keys)
    first = np.searchsorted(keys[order], keys - tolerances[:, 0])
    last = np.searchsorted(keys[order], keys + tolerances[:, 0], side="right")
    leader = np.arange(len(rows))
    for i in np.flatnonzero(last - first > 1):
        if leader[i] == i:
            near = order[first[i] : last[i]]
            near = near[(near > i) & (leader[near] == near)]
            leader[near[(abs(rows[near] - rows[i]) <= tolerances[i]).all(axis=1)]] = i
    return np.unique(leader, return_inverse=True)[1]


def group_points(points: Points, between_cases: bool = True) -> np.ndarray:
    """`cluster` the points that have the same loss, and compute the same function.

    Networks that fit every case exactly can still differ `between_cases`.
    """
    outputs = points.projection[:, : None if between_cases else PROJECTION_SIZE]
    gaps = np.broadcast_to(OUTPUT_RTOL * points.output_range[:, None], outputs.shape)
    return cluster(np.c_[points.loss, outputs], np.c_[loss_tolerance(points.loss), gaps])


def scale_of(vectors: np.ndarray) -> np.ndarray:
    """The length that steps from each point are measured against. It is 1 at the origin."""
    return 1 + np.linalg.norm(vectors, axis=-1)


def real_inputs(objective: Objective) -> Array:
    """The inputs, with a real case in place of each that is padding or has weight 0."""
    weights = objective.batch.weights
    cases = jnp.where(weights > 0, jnp.arange(len(weights)), jnp.argmax(weights))
    return objective.batch.cases.x[..., cases]


def output_range(f: Array) -> Array:
    """The widest range of any output, from (outputs, cases). It is never zero."""
    return jnp.ptp(f, axis=1).max() + RANGE_RTOL * jnp.abs(f).max() + RANGE_ATOL


class Landscape:
    """The user's objective, for models like the float64 stack `nets`. It needs float64 enabled."""

    def __init__(
        self,
        nets: AnyModel,
        x: ArrayLike,
        y: ArrayLike,
        likelihood: Likelihood | str,
        penalty: PenaltyLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        supervisor: Supervisor,
        optimizer: OptimizerLike = FOLLOWING,
        steps: int = 1,
        key: Key = 0,
    ) -> None:
        refuse_varying(
            "one landscape", x=x, y=y, likelihood=likelihood, penalty=penalty,
            sample_weight=sample_weight, offset=offset,
        )  # fmt: skip
        needs_one_width("A landscape", nets)
        if nets.is_random:
            raise ValueError("A landscape needs a fixed objective. Leave out stochastic=True.")
        if nets.parameter_count > DENSE_LIMIT:
            raise ValueError(
                f"Mapping a landscape needs Hessians, so it takes up to {DENSE_LIMIT:,} "
                f"parameters, not {nets.parameter_count:,}. Use fewer units, or train with lbfgs()."
            )
        likelihood = as_likelihood(likelihood)
        data = checked_cases(nets, x, y, likelihood, sample_weight, offset)
        self.problem = build_problem(
            nets, data, likelihood, optimizer, steps=steps, penalty=penalty, key=key
        )
        self.supervisor = supervisor
        self.template = nets[0]  # only its structure and shapes matter
        self.is_free = ~in_arrays(nets, self.problem.penalty.fixed)  # (parameters,)
        self.total_weight = float(data.estimation.sum())

        inputs = data.cases.x
        numbers_per_point = len(inputs) * max(nets.unit_count(inputs), 1)
        self._chunk = int(np.clip(CHUNK_NUMBERS // numbers_per_point, 1, MAX_CHUNK))
        is_small = len(inputs) * nets.parameter_count < SMALL_PROBLEM
        self._options = programs.UNOPTIMISED if is_small else ()
        # Scaled so that two projections differ by about the root mean square gap of the outputs.
        shape = nets.output_count(inputs), len(inputs), PROJECTION_SIZE
        self._projector = np.random.default_rng(0).normal(size=shape) / np.sqrt(shape[0] * shape[1])

    @property
    def out_of_time(self) -> bool:
        return self.supervisor.seconds_left() <= 0

    def problem_for(self, optimizer: Optimizer, steps: int) -> Problem:
        """The same objective, for `steps` of another optimiser."""
        limits = self.problem.limits._replace(steps=np.int32(steps))
        return replace(self.problem, optimizer=optimizer, limits=limits)

    def models(self, vectors: np.ndarray) -> AnyModel:
        """A model, or a stack with the leading axes of `vectors`."""
        return VectorLayout.of(self.template).unravel(vectors.copy())

    def evaluate(self, vectors: np.ndarray) -> Points:
        return Points(vectors, *self.map(_evaluate, vectors, self._projector))

    def losses(self, vectors: np.ndarray) -> np.ndarray:
        """With the leading axes of `vectors`."""
        *leading, parameters = vectors.shape
        return self.evaluate(vectors.reshape(-1, parameters)).loss.reshape(leading)

    def map(self, function: Callable[..., Result], vectors: np.ndarray, *shared: object) -> Result:
        """`function(objective, model, *shared)` at each point.

        Chunks are padded to one size, so that they share a program and memory stays bounded.
        """
        shape, results = (self._chunk, *vectors.shape[1:]), []
        for first in range(0, max(len(vectors), 1), self._chunk):
            padded = np.resize(vectors[first : first + self._chunk], shape)
            results.append(self.call(function, self.models(padded), *shared))
        return trees.take(trees.concatenate(results), slice(len(vectors)))

    def call(self, function: Callable[..., Result], nets: AnyModel, *shared: object) -> Result:
        """As `map`, for one model or one chunk. It is compiled once for all optimisers."""
        problem = replace(self.problem, optimizer=cast(Optimizer, None))
        arguments = Partial(function), problem, nets, *shared
        code = functools.partial(problem_trace, problem, nets)
        result = programs.call(_at_each_member, *arguments, options=self._options, code=code)
        return cast(Result, result)

    @property
    def has_unpenalised_weights(self) -> bool:
        """If so, they can run off to infinity."""
        return not all(self._penalised)

    @functools.cached_property
    def _penalised(self) -> list[bool]:
        """For each array of weights, whether the penalty pulls all of it back from far away."""
        far = jax.tree.map(lambda leaf: LARGE_WEIGHT + leaf, trees.patterned(self.template))
        pulled = self.call(_penalty_pulls_back, far)
        fixed = self.problem.penalty.fixed
        roles = {i: g.role for i, g in enumerate(self.template.groups()) if i not in fixed}
        of_weights = [bool(pulled[i]) for i, role in roles.items() if role == "weight"]
        return of_weights or [all(pulled[i] for i in roles)]

    @functools.cached_property
    def basis(self) -> np.ndarray:
        """(parameters, directions), orthonormal: all free directions but a softmax's shifts.

        Adding the same to all outputs of a softmax changes nothing. The output biases can always
        do that, and the output weights can unless they are penalised.
        """
        count = self.template.parameter_count
        places = self.models(np.arange(count))  # each parameter's place in a vector
        if not (ignores_shift(self.problem.likelihood) and isinstance(places, Network)):
            return np.eye(count)[:, self.is_free]
        shifted = [places.biases[-1], *([] if self._penalised[-1] else places.weights[-1])]
        return scipy.linalg.null_space([1.0 * np.isin(range(count), row) for row in shifted])


def _evaluate(objective: Objective, net: AnyModel, projector: Array) -> tuple[Array, ...]:
    loss, gradient = objective.value_and_gradient(net)
    x = real_inputs(objective)
    has_midpoints = jnp.issubdtype(x.dtype, jnp.floating)
    midpoints = (x + jnp.roll(x, 1, axis=-1)) / 2 if has_midpoints else x
    f = jnp.nan_to_num(net.outputs(jnp.concatenate([x, midpoints], axis=-1)))
    f = link_of(objective.likelihood).centred(f, axis=0)
    f = f.reshape(len(f), 2, -1)  # (outputs, cases or midpoints, cases)
    projection = jnp.einsum("osc,ock->sk", f, projector)
    return loss, ravel_pytree(gradient)[0], output_range(f[:, 0]), projection.ravel()


def _penalty_pulls_back(objective: Objective, net: AnyModel) -> list[Array]:
    gradient = jax.grad(objective.penalty)(net)
    return [jnp.all(leaf > 0) for leaf in jax.tree.leaves(gradient)]


def _at_each_member(function: Partial, problem: Problem, nets: AnyModel, *shared: object) -> object:
    def at(net: AnyModel) -> object:
        return function(problem.objective(), net, *shared)

    return jax.vmap(at)(nets) if nets.stack_shape else at(nets)
