"""Models that begin with a sum over their inputs, taken apart at that sum."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxmlp._src.base.types import Array
from jaxmlp._src.core.network import AnyModel, Network
from jaxmlp._src.core.xla import affine, dot
from jaxmlp._src.models.feature_network import FeatureNetwork


def is_separable(net: AnyModel) -> bool:
    return isinstance(net, Network | FeatureNetwork)


def first_sums(net: Any, x: Array) -> Array:
    """(units, cases): the first layer's summed inputs, without its biases."""
    if isinstance(net, FeatureNetwork):
        return net.first_sums(x)
    return dot(net.weights[0].T, x)


def outputs_after(net: Any, sums: Array) -> Array:
    """(outputs, cases), from `first_sums`."""
    if isinstance(net, FeatureNetwork):
        return net.outputs_after(sums)
    a = sums + net.biases[0][:, None]
    for weights, bias in zip(net.weights[1:], net.biases[1:]):
        a = affine(weights, bias, net.h(a))
    return a


def reading_only(nets: Any, inputs: np.ndarray, width: int) -> AnyModel:
    """A stack whose `first_sums` are the part of these `inputs`, from an x of just those.

    That x is filled up to `width` columns with any numbers, so that few programs are compiled.
    """
    if isinstance(nets, FeatureNetwork):
        return nets.reading_only(inputs)
    first = np.pad(nets.weights[0][:, inputs], ((0, 0), (0, width - len(inputs)), (0, 0)))
    return replace(nets, weights=(first, *nets.weights[1:]))
