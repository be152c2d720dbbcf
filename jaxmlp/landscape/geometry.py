"""The objective around and between given models: its Hessian, straight paths and planes. Pure."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, ArrayLike, as_record, checks, own_code, programs, trees
from jaxmlp.core import (
    AnyModel,
    Likelihood,
    Objective,
    PenaltyLike,
    Result,
    as_batch,
    as_likelihood,
    as_penalty,
    is_stack,
    needs_one_width,
    objective_trace,
    over_members,
    refuse_varying,
    to_vectors,
)
from jaxmlp.landscape.align import nearest_copy, over_pairs, with_same_parameters
from jaxmlp.landscape.connect import CurvedPath
from jaxmlp.optimizers import hessian_matrix

Arguments = ParamSpec("Arguments")

BYTES_PER_ENTRY = 16  # in estimating a Hessian's memory: two copies, in float64
COLLINEAR = 1e-6  # a triangle that is thinner, relative to its length, may be float32 rounding
PLANE_MARGIN = 0.25  # around the three networks, as a share of the range that they span


@as_record
class Path(NamedTuple):
    """What `straight_path` returns."""

    position: Array
    before: Array
    after: Array


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Plane:
    """What `plane` returns."""

    u: Array
    v: Array
    objective: Array
    corners: Array
    origin: Array
    axes: Array


def _keeps_float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Where JAX would round float64 weights, work in float64 all the same, and return NumPy."""

    @functools.wraps(function)
    def kept(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        given = (*arguments, *options.values())
        leaves = jax.tree.leaves([net for net in given if isinstance(net, AnyModel)])
        has_float64 = any(leaf.dtype == np.float64 for leaf in leaves)
        would_round = has_float64 and trees.default_float() != np.float64
        # Under jit even a new constant is traced, and then the precision cannot be changed.
        with own_code.one_call():
            if not would_round or trees.is_traced(given, jnp.zeros(())):
                return function(*arguments, **options)
            with jax.enable_x64(True):
                return jax.device_get(function(*arguments, **options))

    return kept


@_keeps_float64
@over_members
def hessian(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The second derivatives of `objective`: (parameters, parameters).

    The order is that of `jax.flatten_util.ravel_pytree`: for a `Network`, all weights by layer,
    then all biases. Float64 weights give float64.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.hessian(jm.init(0, (1, 3, 1)), x, y, "gaussian").shape
    (10, 10)
    """
    objective = _as_objective(net, x, y, likelihood, penalty, sample_weight, offset)
    count = net.parameter_count
    inputs = jnp.moveaxis(objective.batch.cases.x, -1, 0)
    # For each parameter: a row of the Hessian, and a derivative of every unit at every case.
    size = BYTES_PER_ENTRY * count * (count + len(inputs) * net.unit_count(inputs))
    checks.fits_in_memory(size, f"The Hessian of {count:,} parameters", "Use a smaller network.")
    return _hessian_matrix(objective, net)


@_keeps_float64
def spectrum(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The eigenvalues of `hessian`, rising: (parameters,).

    >>> x, y = jm.noisy_sine(0)
    >>> bool(jm.spectrum(jm.init(0, (1, 3, 1)), x, y, "gaussian")[0] < 0)  # near a saddle
    True
    """
    matrix = hessian(net, x, y, likelihood, penalty, sample_weight=sample_weight, offset=offset)
    return jnp.linalg.eigvalsh(matrix)


_hessian_matrix = programs.jit(objective_trace)(hessian_matrix)


@programs.jit(objective_trace)
def _values_on_slice(objective: Objective, net: AnyModel, axes: Array, coordinates: Array) -> Array:
    """The objective at `net + axes @ row`, for each row of `coordinates`."""
    origin, unravel = ravel_pytree(net)

    def value_at(row: Array) -> Array:
        return objective.value(unravel(origin + jnp.sum(axes * row[None], axis=1)))

    return jax.lax.map(value_at, coordinates)


def _as_objective(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
) -> Objective:
    """The objective that the arguments of a public function describe. They may be traced."""
    needs_one_width("A landscape", net)
    refuse_varying(
        "one landscape", x=x, y=y, likelihood=likelihood, penalty=penalty,
        sample_weight=sample_weight, offset=offset,
    )  # fmt: skip
    likelihood = as_likelihood(likelihood)
    batch = as_batch(net, x, y, likelihood, sample_weight, offset)
    return Objective(likelihood, as_penalty(penalty, net), batch)


def _line(objective: Objective, a: AnyModel, b: AnyModel, points: int) -> tuple[Array, Array]:
    """Even positions from 0 at `a` to 1 at `b`, and the objective at each."""
    first, last = (ravel_pytree(net)[0] for net in (a, b))
    direction = (last - first).astype(first.dtype)
    position = jnp.linspace(0, 1, checks.count("points", points, 2), dtype=direction.dtype)
    return position, _values_on_slice(objective, a, direction[:, None], position[:, None])


@_keeps_float64
def straight_path(
    a: AnyModel,
    b: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    points: int = 51,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Path:
    """`objective` along the line from `a` to `b`, `before` and `after` aligning `b` with `a`.

    These two and `position`, from 0 to 1, have shape (points,). Both lines end at the same value.
    Stacks pair up, and add a leading axis. Widths may differ. A `Model` is not aligned.

    >>> x, y = jm.noisy_sine(0)
    >>> a, b = jm.init(0, (1, 3, 1), members=2)
    >>> jm.straight_path(a, b, x, y, "gaussian").after.shape
    (51,)
    """

    def path(a: AnyModel, b: AnyModel, **arguments: Any) -> Path:
        objective = _as_objective(a, **arguments)
        position, before = _line(objective, a, b, points)
        _, after = _line(objective, a, nearest_copy(b, a, objective.likelihood), points)
        return Path(position, before, after)

    return over_pairs(
        path, *with_same_parameters(a, b), x=x, y=y, likelihood=likelihood, penalty=penalty,
        sample_weight=sample_weight, offset=offset,
    )  # fmt: skip


@_keeps_float64
def barrier(
    a: AnyModel,
    b: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    points: int = 51,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """How far `objective` rises above the chord between its ends, on the line from `a` to `b`.

    A scalar, or for stacks one for each pair. Nothing is aligned: pass `align(b, a)` to leave out
    what symmetry explains.

    >>> x, y = jm.noisy_sine(0)
    >>> a = jm.init(0, (1, 3, 1), scale=1.0)
    >>> b = jm.apply_symmetry(a, jm.random_symmetry(1, a))
    >>> float(jm.barrier(a, jm.align(b, a), x, y, "gaussian"))
    0.0
    """

    def rise(a: AnyModel, b: AnyModel, **arguments: Any) -> Array:
        objective = _as_objective(a, **arguments)
        position, values = _line(objective, a, b, points)
        return jnp.max(values - values[0] - position * (values[-1] - values[0]))

    return over_pairs(
        rise, *with_same_parameters(a, b), x=x, y=y, likelihood=likelihood, penalty=penalty,
        sample_weight=sample_weight, offset=offset,
    )  # fmt: skip


@_keeps_float64
def plane(
    a: AnyModel,
    b: AnyModel,
    c: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    points: int = 61,
    path: CurvedPath | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Plane:
    """`objective` on the two-dimensional slice through three networks. Nothing is aligned.

    The result has `u` and `v`, (points,), distances along and across the line from `a` to `b`;
    `objective`, (points, points), indexed [v, u]; and `corners`, (3, 2), the networks' (u, v).
    The flat parameters at (u, v) are `origin + axes @ (u, v)`. Given a `path` from `connect`, the
    slice is wide enough to hold its shadow.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.plane(*jm.init(0, (1, 3, 1), members=3), x, y, "gaussian").objective.shape
    (61, 61)
    """
    a, b, c = with_same_parameters(a, b, c)
    if any(map(is_stack, (a, b, c))):
        raise ValueError("a, b and c must be single networks. Pick members, as in nets[0].")
    objective = _as_objective(a, x, y, likelihood, penalty, sample_weight, offset)
    origin, *others = (ravel_pytree(net)[0] for net in (a, b, c))
    axes, corners = _plane_through(origin, *others)
    shown = corners
    if path is not None:
        shadow = (to_vectors(path.networks) - origin) @ axes
        shown = jnp.concatenate([corners, shadow.reshape(-1, 2).astype(corners.dtype)])
    margin = PLANE_MARGIN * jnp.ptp(corners, axis=0)
    low, high = shown.min(axis=0) - margin, shown.max(axis=0) + margin
    u, v = jnp.linspace(low, high, checks.count("points", points, 2), axis=1)
    grid = jnp.stack(jnp.meshgrid(u, v), axis=-1).reshape(-1, 2)
    values = _values_on_slice(objective, a, axes, grid)
    return Plane(u, v, values.reshape(len(v), len(u)), corners, origin, axes)


def _plane_through(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """Orthonormal axes, (parameters, 2), and the coordinates of the three points, (3, 2)."""
    q, r = jnp.linalg.qr(jnp.stack([b - a, c - a], axis=1).astype(a.dtype))
    if not trees.is_traced(r) and abs(jnp.diag(r)).min() <= COLLINEAR * abs(r).max():
        raise ValueError("a, b and c lie on one line, so they fix no plane. Use straight_path.")
    # QR leaves the signs open. These put b to the right of a, and c above both.
    signs = jnp.where(jnp.diag(r) < 0, -1, 1).astype(a.dtype)[None]
    return q * signs, jnp.pad(r.T * signs, ((1, 0), (0, 0)))
