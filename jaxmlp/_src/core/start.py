"""Where the parameters start: small and random, so that the hidden units differ."""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax
import numpy as np

from jaxmlp._src.base import settings, trees
from jaxmlp._src.base.keys import uniforms
from jaxmlp._src.base.members import PerMember, is_per_member, member_values
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import ArrayLike, Key
from jaxmlp._src.core.network import Activation, Network
from jaxmlp._src.core.widths import stack_of_widths

SMALL_SCALE = 0.1  # of the starting parameters, as in the lecture


def init(
    key: Key,
    sizes: Sequence[int | PerMember],
    *,
    members: int | None = None,
    activation: Activation = "tanh",
    scale: float | str | PerMember = SMALL_SCALE,
    output_bias: ArrayLike | None = None,
) -> Network:
    """Draw a network, or a stack of them, in JAX's default float type.

    Args:
        key: a JAX key or an int. Member i is the same whatever `members` is.
        sizes: units per layer, (inputs, *hidden, outputs). A hidden size may be a `per_member`:
            the stack then trains as one, and `nets[i]` is a `Network` of its own sizes.
        members: the length of the stack; None for one network, or for that of a `per_member`.
        activation: see `Network`.
        scale: parameters are uniform on ±scale, which may be a `per_member`. "fan_in" takes
            ±√(3 / fan_in) in each layer.
        output_bias: where the output biases start, such as the mean of y.

    >>> jm.init(0, (1, 3, 1), members=8)
    Network(sizes=(1, 3, 1), tanh, members=8)
    >>> jm.init(0, (1, jm.per_member([1, 2, 4, 8]), 1))[2]
    Network(sizes=(1, 4, 1), tanh)
    """
    all_sizes, stack = settings.checked_start(sizes, members, scale, output_bias)
    limit = member_values(scale)[:, None, None] if is_per_member(scale) else scale

    def draw(sizes: Sequence[int]) -> Network:
        dtype, weights, biases = trees.default_float(), [], []
        for layer, (fan_in, fan_out) in enumerate(pairwise(sizes)):
            shape = jax.ShapeDtypeStruct((*stack, 1 + fan_in, fan_out), dtype)
            drawn = 2 * uniforms(key, f"layer {layer}", shape) - 1
            drawn = drawn * (math.sqrt(3 / fan_in) if isinstance(limit, str) else limit)
            biases.append(drawn[..., 0, :].astype(dtype))
            weights.append(drawn[..., 1:, :].astype(dtype))
        if output_bias is not None:
            xp = numpy_for(biases[-1], output_bias)
            biases[-1] = xp.full(biases[-1].shape, output_bias, dtype)
        return Network(tuple(weights), tuple(biases), activation)

    if np.ptp(all_sizes, axis=0).any():
        return jax.device_put(stack_of_widths(draw, all_sizes))
    return jax.device_put(draw(all_sizes[0].tolist()))
