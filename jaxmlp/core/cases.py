"""The arrays with one entry per case, and the one check of their shapes.

Arguments are parsed here once, at the public function. All that follows takes the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype

from jaxmlp._util import (
    Array,
    ArrayLike,
    Arrays,
    Key,
    Tree,
    check_order,
    checks,
    generator,
    numpy_for,
    trees,
)
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import each_value, first_value
from jaxmlp.core.model import AnyModel
from jaxmlp.core.splits import Splits


def noisy_sine(key: Key, cases: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """The lecture's example: y = sin(4x) + Gaussian noise of sd 0.1, with x uniform on (0, 1).

    Returns x, of shape (cases, 1), and y, of shape (cases,).

    >>> x, y = jm.noisy_sine(0)
    >>> x.shape, y.shape
    ((100, 1), (100,))
    """
    rng = generator(key, "sine")
    x = rng.uniform(size=(checks.count("cases", cases), 1))
    return x, np.sin(4 * x[:, 0]) + 0.1 * rng.normal(size=len(x))


class LazyInputs:
    """Stands for a (cases, inputs) array that is too large to write out, and gives rows on demand.

    A subclass is a pytree whose leaves have one row per case, and has `shape`, `dtype` and `len`.
    """

    def unpacked(self) -> jax.Array:
        """(inputs, cases), from leaves that have cases last."""
        raise NotImplementedError


class Cases(NamedTuple):
    """Arrays with one row per case; or, after `cases_last`, one column."""

    x: Array  # (cases, inputs), or with more axes; or `LazyInputs`, which `summed` unpacks
    y: Array  # (cases, targets)
    offset: Array | None = None  # (cases, outputs)
    observed: Array | None = None  # (cases, targets) weights: 0 where a single target is missing


class Batch(NamedTuple):
    cases: Cases  # cases last
    weights: Array  # (cases,), or (sets, cases)


class AsGiven(NamedTuple):
    """The data of a stack, before they were padded and weighed by its splits."""

    cases: Cases
    weights: Any  # (cases,), or a `PerMember` of such
    split_of: np.ndarray  # each member


class SplitCases(NamedTuple):
    """The data of a training problem."""

    cases: Cases  # rows that no member uses repeat one that is used
    estimation: Array  # (cases,) weights
    validation: Array
    unpadded: int  # the number of cases
    splits: Splits | None  # as the user gave them, or None
    given: AsGiven | None = None


def cases_last(cases: Tree) -> Tree:
    return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -1), cases)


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


def as_offset(offset: Arrays, cases: int, outputs: int, likelihood: Likelihood) -> Arrays:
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
    net: AnyModel,
    x: Any,
    y: Any,
    likelihood: Likelihood,
    offset: Any,
    read: Callable[[str, Any], Any],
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


def _traceable(net: AnyModel, name: str, values: ArrayLike) -> jax.Array:
    """An argument of a pure function, in the type that the model takes."""
    if np.ma.is_masked(values):  # JAX would read the values under the mask
        raise ValueError(f"{name} has masked entries. Fill them in, and give them weight 0.")
    array = (
        values if type(values) is np.ndarray and values.dtype.kind == "f" else jnp.asarray(values)
    )
    if jnp.iscomplexobj(array):
        raise ValueError(f"{name} holds complex numbers. Pass real and imaginary parts apart.")
    dtype = net.input_type(array) if name == "x" else trees.float_type(net)
    return jnp.asarray(array.astype(canonicalize_dtype(dtype)))


def weighted_cases(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
) -> tuple[Cases, Array]:
    """The cases of a pure function's arguments, and their (cases,) weights."""
    cases = as_cases(net, x, y, likelihood, offset, partial(_traceable, net))
    if sample_weight is None:
        return cases, jnp.ones(len(cases.y), cases.y.dtype)
    weights = _traceable(net, "sample_weight", sample_weight)
    if weights.shape == cases.y.shape and weights.shape[1] > 1:
        return cases._replace(observed=weights), weights.any(axis=1).astype(weights.dtype)
    if weights.shape != (len(cases.y),):
        raise ValueError(f"sample_weight must have shape ({len(cases.y)},), not {weights.shape}.")
    return cases, weights


def as_batch(
    net: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
    assume_finite: bool = False,
) -> Batch:
    cases, weights = weighted_cases(net, x, y, likelihood, sample_weight, offset)
    if sample_weight is not None and not assume_finite:
        cases = _replace_unused(cases, weights)
    return Batch(cases_last(cases), weights)


def one_split(net: AnyModel, cases: Cases, weights: Array, splits: Splits | None) -> SplitCases:
    """For one member, under the user's own transformations."""
    estimation, validation = weights, jnp.zeros_like(weights)
    if splits is not None:
        if len(splits) != 1:
            raise ValueError("train_one takes one split: pass splits[i], or vmap over the splits.")
        sides = splits.estimation, splits.validation
        splits = Splits(*(_traceable(net, "splits", side).ravel() for side in sides))
        if {splits.estimation.shape, splits.validation.shape} != {weights.shape}:
            raise ValueError(f"splits must hold a weight for each of the {len(weights)} cases.")
        estimation, validation = weights * splits.estimation, weights * splits.validation
    cases = _replace_unused(cases, estimation + validation)
    return SplitCases(cases, estimation, validation, len(weights), splits)


def _replace_unused(cases: Cases, weights: Array) -> Cases:
    """Put a used row in place of each of weight 0: a NaN would reach the gradient as 0 × NaN."""
    used = weights != 0

    def replaced(values: Array) -> Array:
        stand_in = jnp.nan_to_num(values[jnp.argmax(used)])[None] if len(values) else values
        return jnp.where(used.reshape(-1, *[1] * (values.ndim - 1)), values, stand_in)

    return jax.tree.map(replaced, cases)
