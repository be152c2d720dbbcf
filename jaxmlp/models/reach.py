"""Which arrays of a model a gradient can reach.

This is read from the traced computation, and not from any values. So a weight whose gradient only
happens to be 0, as behind a last layer of zeros, still counts as reached.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxmlp._util import Array, Numeric, programs
from jaxmlp.core import AnyModel, model_trace

ANY_KEY = np.zeros(2, np.uint32)


def fixed_positions(
    net: AnyModel, x: jax.ShapeDtypeStruct, penalty: Callable[[Any], Numeric] | None
) -> tuple[int, ...]:
    """Of the leaves that are behind `stop_gradient`, or unused. `net` and `x` hold only shapes.

    An array that the outputs never read is still trained if the user's `penalty` has a gradient
    for it, as for the scale of a prior.
    """
    cases_first = jax.ShapeDtypeStruct((x.shape[-1], *x.shape[:-1]), x.dtype)
    # `objective` asks at every call.
    read, reached = programs.remember(
        _use_by_outputs, net, x, code=lambda: model_trace(net, cases_first)
    )
    if penalty is not None and not read.all():
        reached = reached | (~read & _reached(penalty, net))
    return tuple(np.flatnonzero(~reached).tolist())


def _use_by_outputs(net: AnyModel, x: jax.ShapeDtypeStruct) -> tuple[np.ndarray, np.ndarray]:
    """For each leaf, whether the outputs in training read it, and whether they have a gradient."""

    def outputs(net: AnyModel, x: Array) -> Array:
        return net.outputs(x, ANY_KEY)

    return _read(outputs, net, x), _reached(outputs, net, x)


def _read(function: Callable[..., Any], net: AnyModel, *others: object) -> np.ndarray:
    """For each leaf of `net`, whether it is left once dead code is eliminated."""
    jaxpr = jax.make_jaxpr(function)(net, *others).jaxpr
    _, used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return np.array(used[: len(jax.tree.leaves(net))])


def _reached(function: Callable[..., Any], net: AnyModel, *others: object) -> np.ndarray:
    """For each leaf of `net`, whether the derivative of `function` reads its tangent."""

    def derivative(tangent: AnyModel, net: AnyModel, *others: object) -> Array:
        return jax.linearize(lambda net: function(net, *others), net)[1](tangent)

    return _read(derivative, net, net, *others)
