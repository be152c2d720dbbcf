"""Models that begin with a sum over their inputs, taken apart at that sum.

A `Network` is one. Any other model says that it is by having these three functions as methods.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxmlp._util import Array
from jaxmlp.core import AnyModel, Network, affine, dot


def is_separable(net: AnyModel) -> bool:
    return isinstance(net, Network) or hasattr(net, "first_sums")


def first_sums(net: Any, x: Array) -> Array:
    """(units, cases): the first layer's summed inputs, without its biases."""
    return dot(net.weights[0].T, x) if isinstance(net, Network) else net.first_sums(x)


def outputs_after(net: Any, sums: Array) -> Array:
    """(outputs, cases), from `first_sums`."""
    if not isinstance(net, Network):
        return net.outputs_after(sums)
    a = sums + net.biases[0][:, None]
    for weights, bias in zip(net.weights[1:], net.biases[1:]):
        a = affine(weights, bias, net.h(a))
    return a


def reading_only(nets: Any, inputs: np.ndarray, width: int) -> AnyModel:
    """A stack whose `first_sums` are the part of these `inputs`, from an x of just those.

    That x is filled up to `width` columns with any numbers, so that few programs are compiled.
    """
    if not isinstance(nets, Network):
        return nets.reading_only(inputs)
    first = np.pad(nets.weights[0][:, inputs], ((0, 0), (0, width - len(inputs)), (0, 0)))
    return replace(nets, weights=(first, *nets.weights[1:]))
