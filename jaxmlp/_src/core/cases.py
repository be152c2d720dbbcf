"""The arrays with one entry per case, and the one check of their shapes."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.dtypes import canonicalize_dtype

from jaxmlp._src.base import trees
from jaxmlp._src.base.labels import check_order
from jaxmlp._src.base.members import each_value, first_value
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.packed import Packed
from jaxmlp._src.base.types import Array, ArrayLike, Arrays, Numeric, Tree

PIECE = 4096  # cases evaluated at a time, so that memory does not follow cases × units
VECTOR = 16  # float32s in the widest vector of a processor


class Cases(NamedTuple):
    """Arrays with one row per case; or, after `cases_last`, one column."""

    x: Array  # (cases, inputs), or with more axes; or `Packed`, which `summed` unpacks
    y: Array  # (cases, targets)
    offset: Array | None = None  # (cases, outputs)
    observed: Array | None = None  # (cases, targets) weights: 0 where a single target is missing


class Batch(NamedTuple):
    cases: Cases  # cases last
    weights: Array  # (cases,), or (sets, cases)


class SplitCases(NamedTuple):
    """The data of a training problem."""

    cases: Cases  # rows that no member uses repeat one that is used
    estimation: Array  # (cases,) weights
    validation: Array
    unpadded: int  # the number of cases
    splits: Any  # as the user gave them, or None


def cases_last(cases: Tree) -> Tree:
    return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), cases)


def as_inputs(x: Arrays, inputs: int) -> Arrays:
    """`x` as (cases, inputs). With one input, (cases,) will do."""
    x = x[:, None] if x.ndim == 1 and inputs == 1 else x
    if x.ndim != 2 or x.shape[1] != inputs:
        raise ValueError(f"x must have shape (cases, {inputs}) for this network, not {x.shape}.")
    return x


def as_targets(y: Arrays, cases: int, targets: int) -> Arrays:
    """`y` as (cases, targets), so that it can never broadcast to (cases, cases)."""
    shaped = y[:, None] if y.ndim == 1 else y
    if shaped.shape != (cases, targets):
        wanted = f"({cases},)" if targets == 1 else f"({cases}, {targets})"
        raise ValueError(
            f"y must have shape {wanted} to match x and the outputs, which are for "
            f"{(cases, targets)} targets; not {y.shape}."
        )
    return shaped


def as_offset(offset: Arrays, cases: int, outputs: int, likelihood: Any) -> Arrays:
    """`offset` as (cases, outputs). A number, or one per case or target, shifts the means alone."""
    if offset.shape == (cases, outputs):
        return offset
    targets = likelihood.target_count(outputs)
    shapes: list[tuple[int, ...]] = [()]
    if outputs == targets * likelihood.outputs_per_target:  # each target has a mean of its own
        shapes += [(cases,), (cases, 1), (cases, targets)]
    if offset.shape not in shapes:
        wanted = f"({cases},)" if outputs == 1 else f"({cases}, {outputs})"
        raise ValueError(f"offset must have shape {wanted}, not {offset.shape}.")
    xp = numpy_for(offset)
    means = xp.broadcast_to(offset[:, None] if offset.ndim == 1 else offset, (cases, targets))
    return means if outputs == targets else xp.pad(means, ((0, 0), (0, outputs - targets)))


def as_cases(
    net: Any, x: Any, y: Any, likelihood: Any, offset: Any, read: Callable[[str, Any], Any]
) -> Cases:
    """Check the shapes against a model and a likelihood. Each array may be a `per_member`.

    `read(name, values)` makes an array: of JAX for a pure function, or of NumPy on the host.
    """
    check_order(x=x, y=y, offset=offset)
    x = each_value(lambda x: net.shaped_inputs(read("x", x)), x)
    cases, outputs = len(first_value(x)), net.output_count(first_value(x))
    targets = likelihood.target_count(outputs)
    return Cases(
        x,
        each_value(lambda y: as_targets(read("y", y), cases, targets), y),
        each_value(lambda o: as_offset(read("offset", o), cases, outputs, likelihood), offset),
    )


def traceable(net: Any, name: str, values: ArrayLike) -> jax.Array:
    """An argument of a pure function, in the type that the model takes."""
    if np.ma.is_masked(values):  # JAX would read the values under the mask
        raise ValueError(f"{name} has masked entries. Fill them in, and give them weight 0.")
    array = jnp.asarray(values)
    dtype = net.input_type(array) if name == "x" else trees.float_type(net)
    return array.astype(canonicalize_dtype(dtype))


def weighted(
    net: Any, x: Any, y: Any, likelihood: Any, sample_weight: ArrayLike | None, offset: Any
) -> tuple[Cases, Array]:
    """The cases of a pure function's arguments, and their (cases,) weights."""
    cases = as_cases(net, x, y, likelihood, offset, lambda *named: traceable(net, *named))
    if sample_weight is None:
        return cases, jnp.ones(len(cases.y), cases.y.dtype)
    weights = traceable(net, "sample_weight", sample_weight)
    if weights.shape == cases.y.shape and weights.shape[1] > 1:
        return cases._replace(observed=weights), weights.any(axis=1).astype(weights.dtype)
    if weights.shape != (len(cases.y),):
        raise ValueError(f"sample_weight must have shape ({len(cases.y)},), not {weights.shape}.")
    return cases, weights


def as_batch(
    net: Any,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Any,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
    assume_finite: bool = False,
) -> Batch:
    cases, weights = weighted(net, x, y, likelihood, sample_weight, offset)
    if sample_weight is not None and not assume_finite:
        cases = replace_unused(cases, weights)
    return Batch(cases_last(cases), weights)


def one_split(
    net: Any, x: Any, y: Any, likelihood: Any, sample_weight: Any, offset: Any, splits: Any
) -> SplitCases:
    """For one member, under the user's own transformations."""
    cases, weights = weighted(net, x, y, likelihood, sample_weight, offset)
    estimation, validation = weights, jnp.zeros_like(weights)
    if splits is not None:
        if len(splits) != 1:
            raise ValueError("train_one takes one split: pass splits[i], or vmap over the splits.")
        sides = (
            traceable(net, "splits", a).ravel() for a in (splits.estimation, splits.validation)
        )
        splits = type(splits)(*sides)
        if {splits.estimation.shape, splits.validation.shape} != {weights.shape}:
            raise ValueError(f"splits must hold a weight for each of the {len(weights)} cases.")
        estimation, validation = weights * splits.estimation, weights * splits.validation
    cases = replace_unused(cases, estimation + validation)
    return SplitCases(cases, estimation, validation, len(weights), splits)


def as_arguments(batch: Batch) -> dict[str, Any]:
    """The inverse of `as_batch`. XLA cancels the transposes of the two."""
    x, y, offset, observed = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), batch.cases)
    weights = batch.weights
    if observed is not None:
        weights = weights[:, None] * observed if y.shape[1] > 1 else weights * observed[:, 0]
    return {"x": x, "y": y, "offset": offset, "sample_weight": weights, "assume_finite": True}


def replace_unused(cases: Cases, weights: Array) -> Cases:
    """Put a used row in place of each of weight 0: a NaN would reach the gradient as 0 × NaN."""
    used = weights != 0

    def replaced(values: Array) -> Array:
        stand_in = jnp.nan_to_num(values[jnp.argmax(used)])[None] if len(values) else values
        return jnp.where(used.reshape(-1, *[1] * (values.ndim - 1)), values, stand_in)

    return jax.tree.map(replaced, cases)


def sum_over_targets(terms: Array, cases: Cases, outputs: int, source: str) -> Array:
    """(cases,), from what `source` gave for each case. Missing targets are left out."""
    rows = jnp.atleast_2d(terms)
    if rows.ndim > 2 or len(rows) not in (1, len(cases.y), outputs):
        raise ValueError(
            f"{source} must return shape {cases.y.shape[:1]}, one number for each target of one "
            f"case, not {terms.shape[:-1]}."
        )
    if cases.observed is not None:
        rows = jnp.where(cases.observed != 0, cases.observed * rows, 0)
    return jnp.sum(rows, axis=0)


def _piece_size(total: int, most: int) -> int:
    """Pieces of about equal size, in whole vectors."""
    return VECTOR * -(-total // (VECTOR * -(-total // most)))


def piece_count(batch: Batch) -> int:
    total = batch.weights.shape[-1]
    return 1 if total <= PIECE else -(-total // _piece_size(total, PIECE))


def _unpacked(cases: Cases) -> Cases:
    return cases._replace(x=cases.x.unpacked()) if isinstance(cases.x, Packed) else cases


def summed(function: Callable[[Batch], Tree], batch: Batch, count: Numeric | None = None) -> Tree:
    """`function`, which sums over its cases, applied to pieces of `batch` and added up.

    Cases past `count`, which may be traced, are padding: small pieces skip most of that.
    """
    total, most = batch.weights.shape[-1], PIECE if count is None else PIECE // VECTOR
    if total <= most:
        return function(Batch(_unpacked(batch.cases), batch.weights))
    size = _piece_size(total, most)
    pieces = -(-(total if count is None else cast(int, count)) // size)

    def piece(number: Array) -> Tree:
        # The last piece overlaps the one before it, and gives the shared cases no weight.
        start = jnp.minimum(number * size, total - size)
        part = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size, axis=-1), batch)
        new = start + jnp.arange(size) >= number * size
        new = jnp.broadcast_to(new, part.weights.shape)
        return function(Batch(_unpacked(part.cases), jnp.where(new, part.weights, 0)))

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(piece, 0))
    return lax.fori_loop(0, pieces, lambda i, sums: jax.tree.map(jnp.add, sums, piece(i)), zero)
