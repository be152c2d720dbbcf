"""Checks of the settings of a model, a likelihood and a training run."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.members import check_members, is_per_member, member_values, varying
from jaxmlp._src.base.stacks import Stackable
from jaxmlp._src.base.types import Array, ArrayLike, Tree

PerLayer: TypeAlias = object  # a number or a `per_member`, or a tuple with one for each layer

CHECK_EVERY = 10  # steps, unless the user says: a check costs about as much as a step
BYTES_PER_PARAMETER = 16  # while a stack is drawn


def per_layer(name: str, value: PerLayer, layers: int) -> tuple[Any, ...]:
    """One number, or a tuple with one per layer, as that tuple."""
    values = value if isinstance(value, tuple) else (value,) * layers
    for item in values:
        if isinstance(item, list | tuple) or getattr(item, "shape", ()) != ():
            raise ValueError(
                f"{name} got a list or array, which could mean layers or members. "
                "Use a tuple for one per layer, or per_member(values) for one per member."
            )
        checks.positive(name, item, or_zero=True)
    if len(values) != layers:
        raise ValueError(
            f"{name} has {len(values)} values, but the network has {layers} layers of weights."
        )
    return values


def checked_step_size(step_size: PerLayer) -> PerLayer:
    """A step size of 0 may freeze one layer, but not all."""
    per_layer("step_size", step_size, len(step_size) if isinstance(step_size, tuple) else 1)
    if not isinstance(step_size, tuple):
        checks.positive("step_size", step_size)
    return step_size


def penalty_strengths(penalty: PerLayer, layers: int, has_weights: bool) -> tuple[Any, ...]:
    strengths = per_layer("penalty", penalty, layers)
    if has_weights:
        return strengths
    if trees.is_traced(strengths) or any(map(np.any, jax.tree.leaves(strengths))):
        raise ValueError(
            "penalty applies to weights: arrays with two or more axes, or with a name such as w. "
            "This model has none, so pass a function: penalty=lambda net: ..."
        )
    return strengths


def penalty_value(value: Any, net: Stackable) -> Array:
    """What the user's function returned, as one number of the model's float type."""
    value = jnp.asarray(value, jax.dtypes.canonicalize_dtype(trees.float_type(net)))
    if value.ndim:
        raise ValueError(f"penalty must return one number, not shape {value.shape}.")
    return value


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not callable(value) and not (isinstance(value, str) and value in choices):
        raise ValueError(
            f"{name} must be one of {', '.join(choices)} or an elementwise JAX function, "
            f"not {value!r}."
        )


def activation_name(activation: object) -> str:
    return activation if isinstance(activation, str) else getattr(activation, "__name__", "own")


def is_linear(hidden: Any) -> bool:
    return hidden is not None and not layer_sizes("hidden", hidden)


def layer_sizes(name: str, sizes: object) -> tuple[int, ...]:
    if not isinstance(sizes, tuple | list):
        raise ValueError(f"{name} must be a tuple of layer sizes, such as (20,), not {sizes!r}.")
    return tuple(checks.count(f"Each size in {name}", size) for size in sizes)


def parameter_count(sizes: Sequence[int]) -> int:
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))


def check_stack_fits(sizes: Sequence[int], members: int) -> None:
    checks.fits_in_memory(
        BYTES_PER_PARAMETER * members * parameter_count(sizes),
        f"{members:,} networks of sizes {tuple(sizes)}",
        "Ask for fewer members or fewer units.",
    )


def checked_start(
    sizes: Any, members: int | None, scale: object, output_bias: ArrayLike | None
) -> tuple[np.ndarray, tuple[int, ...]]:
    """From the arguments of `init`: the sizes, (members or 1, layers), and the stack's shape."""
    if members is not None:
        members = checks.count("members", members, most=math.inf)
    if differing := varying((sizes, scale)):
        members = members or len(differing[0].index)
        check_members(differing, members)
        if any(node.values.ndim != 1 for node in differing):
            raise ValueError("A per_member size or scale takes one number per member.")
    all_sizes = _sizes_of_members(sizes)
    sizes, stack = tuple(all_sizes.max(axis=0).tolist()), () if members is None else (members,)
    check_stack_fits(sizes, math.prod(stack))
    if not (isinstance(scale, str) and scale == "fan_in"):
        limits = scale.values if is_per_member(scale) else scale
        checks.positive('scale, unless it is "fan_in",', limits, or_zero=True)
    if output_bias is not None and np.shape(output_bias) not in ((), sizes[-1:]):  # type: ignore[arg-type]
        raise ValueError(f"output_bias must be a number or have shape {sizes[-1:]}.")
    return all_sizes, stack


def _sizes_of_members(sizes: Any) -> np.ndarray:
    columns = []
    for size in sizes if isinstance(sizes, tuple | list) else layer_sizes("sizes", sizes):
        values = member_values(size).tolist() if is_per_member(size) else [size]
        columns.append(layer_sizes("sizes", values))
    if len(columns) < 2:
        raise ValueError(f"sizes must be (inputs, *hidden, outputs), not {sizes}.")
    if varying((sizes[0], sizes[-1])):
        raise ValueError("Only hidden sizes can be per_member, since all members share x and y.")
    return np.stack(np.broadcast_arrays(*columns), axis=1)


def checked_layers(weights: Sequence[Any], biases: Sequence[Any]) -> dict[str, tuple[Array, ...]]:
    """The weights and biases of a `Network`, as tuples of float arrays that fit each other."""

    def floats(values: Any) -> Array:
        is_array = isinstance(values, jax.Array | np.ndarray)
        if is_array and jnp.issubdtype(values.dtype, jnp.floating):
            return values
        return jnp.asarray(values, dtype=float)

    weights, biases = tuple(map(floats, weights)), tuple(map(floats, biases))
    if not (
        len(weights) == len(biases) > 0
        and all(w.ndim >= 2 for w in weights)
        and all(b.shape == (*w.shape[:-2], w.shape[-1]) for w, b in zip(weights, biases))
        and all(b.shape == w.shape[:-1] for b, w in zip(biases, weights[1:]))
    ):
        raise ValueError(
            "Each layer needs weights of shape (fan_in, fan_out) and biases of shape "
            "(fan_out,), and its fan_out is the next layer's fan_in. Got weights "
            f"{[w.shape for w in weights]} and biases {[b.shape for b in biases]}."
        )
    return {"weights": weights, "biases": biases}


def check_positive_field(likelihood: object, name: str) -> None:
    value = getattr(likelihood, name)
    if isinstance(value, tuple | list):
        likelihood.__dict__[name] = value = np.asarray(value, float)
    checks.positive(name, value)


def check_targets(y: np.ndarray, impossible: np.ndarray, rule: str) -> None:
    if impossible.any():
        raise ValueError(f"y holds {y[impossible][0]:g}, but {rule}.")


def checked_batch_size(batch_size: int | None, cases: int) -> int | None:
    """None for all cases."""
    if batch_size is None or checks.count("batch_size", batch_size) >= cases:
        return None
    return int(batch_size)


class Limits(NamedTuple):
    """When to check and when to end, as traced numbers."""

    steps: Array
    check_every: Array
    margin: Array
    patience: Array
    enough_cases: Array  # for validation; with fewer, patience grows in proportion


def limits(steps: int, check_every: int | None, pass_steps: int, *stopping: float) -> Limits:
    """A check reads all cases, so by default it waits for the `pass_steps` that do so too."""
    check_every = max(CHECK_EVERY, pass_steps) if check_every is None else check_every
    counts = checks.count("steps", steps, 0), checks.count("check_every", check_every)
    return Limits(*np.array(counts, np.int32), *np.array(stopping, np.float32))


def in_float_type(settings: Tree, net: Stackable) -> Tree:
    """The numbers of a likelihood, an optimiser and a penalty, as arrays of the model's type."""
    for node in varying(settings):
        if node.values.ndim != 1:
            raise ValueError(
                "A per_member step size or penalty takes one number per member. "
                "For one per layer too, use a tuple of them."
            )
        checks.positive("Each per_member step size or penalty", node.values, or_zero=True)
    check_members(settings, math.prod(net.stack_shape))
    # A stack is trained from the host, and one model under the user's transformations.
    xp, dtype = np if net.stack_shape else jnp, trees.float_type(net)

    def cast(node: Any) -> Any:
        if is_per_member(node):
            return replace(node, values=xp.asarray(node.values, dtype))
        return xp.asarray(node, dtype)

    return jax.tree.map(cast, settings, is_leaf=is_per_member)
