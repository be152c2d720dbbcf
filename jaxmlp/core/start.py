"""Where the parameters start: small and random, so that the hidden units differ."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxmlp._util import ArrayLike, Key, checks, numpy_for, trees, uniforms
from jaxmlp.core.members import (
    PerLayer,
    PerMember,
    check_members,
    first_value,
    is_per_member,
    member_values,
    per_layer,
    varying,
)
from jaxmlp.core.network import Activation, Network
from jaxmlp.core.widths import stack_of_widths

SMALL_SCALE = 0.1  # of the starting parameters, as in the lecture
BYTES_PER_PARAMETER = 16  # while a stack is drawn


def init(
    key: Key,
    sizes: Sequence[int | PerMember],
    *,
    members: int | None = None,
    activation: Activation = "tanh",
    scale: PerLayer = SMALL_SCALE,
    output_bias: ArrayLike | PerMember | None = None,
) -> Network:
    """Draw a network, or a stack of them, in JAX's default float type.

    Args:
        key: a JAX key or an int. Member i is the same whatever `members` is.
        sizes: units per layer, (inputs, *hidden, outputs). A hidden size may be a `per_member`:
            the stack then trains as one, and `nets[i]` is a `Network` of its own sizes.
        members: the length of the stack; None for one network, or for that of a `per_member`.
        activation: see `Network`.
        scale: parameters are uniform on ±scale, which may be a `per_member`. "fan_in" takes
            ±√(3 / fan_in). A tuple has one of these for each layer.
        output_bias: where the output biases start, such as the mean of y; or a `per_member`.

    >>> jm.init(0, (1, 3, 1), members=8)
    Network(sizes=(1, 3, 1), tanh, members=8)
    >>> jm.init(0, (1, jm.per_member([1, 2, 4, 8]), 1))[2]
    Network(sizes=(1, 4, 1), tanh)
    """
    stack = _stack_shape(members, {"sizes": sizes, "scale": scale, "output_bias": output_bias})
    all_sizes = _sizes_of_members(sizes)
    largest = tuple(all_sizes.max(axis=0).tolist())
    checks.fits_in_memory(
        BYTES_PER_PARAMETER * math.prod(stack) * sum((m + 1) * n for m, n in pairwise(largest)),
        f"{math.prod(stack):,} networks of sizes {largest}",
        "Ask for fewer members or fewer units.",
    )
    limits = _limits(scale, len(largest) - 1)
    if output_bias is not None and np.shape(first_value(output_bias)) not in ((), largest[-1:]):
        raise ValueError(f"output_bias must be a number or have shape {largest[-1:]}.")
    if is_per_member(output_bias):
        output_bias = member_values(output_bias).reshape(*stack, -1)

    def draw(sizes: Sequence[int]) -> Network:
        dtype, weights, biases = trees.default_float(), [], []
        for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
            shape = jax.ShapeDtypeStruct((*stack, 1 + fan_in, fan_out), dtype)
            drawn = 2 * uniforms(key, f"layer {layer}", shape) - 1
            drawn = drawn * (math.sqrt(3 / fan_in) if limits[layer] is None else limits[layer])
            biases.append(drawn[..., 0, :].astype(dtype))
            weights.append(drawn[..., 1:, :].astype(dtype))
        if output_bias is not None:
            xp = numpy_for(biases[-1], output_bias)
            biases[-1] = xp.full(biases[-1].shape, output_bias, dtype)
        return Network(tuple(weights), tuple(biases), activation)

    if np.ptp(all_sizes, axis=0).any():
        return jax.device_put(stack_of_widths(draw, all_sizes))
    return jax.device_put(draw(all_sizes[0].tolist()))


def _limits(scale: PerLayer, layers: int) -> list[Any]:
    """For each layer, what multiplies its draws on ±1. None stands for "fan_in"."""
    given = scale if isinstance(scale, tuple) else (scale,) * layers
    for item in given:
        if item is None or (isinstance(item, str) and item != "fan_in"):
            raise ValueError(f'scale must be a finite number or "fan_in", not {item!r}.')
    limits = per_layer("scale", tuple(None if isinstance(s, str) else s for s in given), layers)
    return [member_values(s)[:, None, None] if is_per_member(s) else s for s in limits]


def _stack_shape(members: int | None, arguments: dict[str, object]) -> tuple[int, ...]:
    differing = varying(arguments)
    if members is not None:
        members = checks.count("members", members, most=math.inf)
    elif differing:
        members = len(differing[0].index)
    else:
        return ()
    check_members(arguments, members)
    if any(node.values.ndim != 1 for node in varying(arguments["sizes"])):
        raise ValueError("A per_member size takes one number per member.")
    return (members,)


def _sizes_of_members(sizes: Sequence[int | PerMember]) -> np.ndarray:
    """(members or 1, layers)."""
    columns = []
    for size in sizes if isinstance(sizes, tuple | list) else layer_sizes("sizes", sizes):
        values = member_values(size).tolist() if is_per_member(size) else [size]
        columns.append(layer_sizes("sizes", values))
    if len(columns) < 2:
        raise ValueError(f"sizes must be (inputs, *hidden, outputs), not {sizes}.")
    if varying((sizes[0], sizes[-1])):
        raise ValueError("Only hidden sizes can be per_member, since all members share x and y.")
    return np.stack(np.broadcast_arrays(*columns), axis=1)


def layer_sizes(name: str, sizes: object) -> tuple[int, ...]:
    if not isinstance(sizes, tuple | list):
        raise ValueError(f"{name} must be a tuple of layer sizes, such as (20,), not {sizes!r}.")
    return tuple(checks.count(f"Each size in {name}", size) for size in sizes)


def is_linear(hidden: object) -> bool:
    return hidden is not None and not layer_sizes("hidden", hidden)
