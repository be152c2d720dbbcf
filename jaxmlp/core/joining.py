"""Models that were made apart, brought to one structure so that they can share a stack."""

import math
from typing import Any

import jax
import numpy as np

from jaxmlp._util import numpy_for, own_code, trees
from jaxmlp.core.model import AnyModel
from jaxmlp.core.network import Network
from jaxmlp.core.widths import PaddedNetwork, padded_to


def joined_models(nets: list[AnyModel]) -> AnyModel:
    return trees.concatenate(on_one_footing([models_in_one_row(net) for net in nets]))


def models_in_one_row(net: AnyModel) -> AnyModel:
    """With one member axis, whether it had none or several."""
    members, axes = math.prod(net.stack_shape), len(net.stack_shape)
    return jax.tree.map(lambda a: numpy_for(a).reshape(a, (members, *a.shape[axes:])), net)


def on_one_footing(nets: list[AnyModel]) -> list[AnyModel]:
    """With the structure of the first. Networks are padded to the widest."""
    shapes = [_shapes(net) for net in nets]
    if all(type(net) in (Network, PaddedNetwork) for net in nets) and len(set(shapes)) > 1:
        layers = [weight_shapes(net) for net in nets]
        if len({(len(own), own[0][0], own[-1][1]) for own in layers}) == 1:
            nets = [padded_to(net, np.max(layers, axis=0).tolist()) for net in nets]
    for net in nets:
        if not is_like(net, nets[0]):
            raise ValueError(
                f"{nets[0]!r} and {net!r} cannot be stacked. They must have the same inputs, "
                "outputs, layers and activation; or the same apply, and params of the same shapes."
            )
    return [jax.tree.unflatten(jax.tree.structure(nets[0]), jax.tree.leaves(net)) for net in nets]


def weight_shapes(net: Any) -> list[tuple[int, ...]]:
    return [weights.shape[-2:] for weights in net.weights]


def _shapes(net: AnyModel) -> tuple[tuple[int, ...], ...]:
    return tuple(leaf.shape for leaf in jax.tree.leaves(net.member_shapes()))


def is_like(net: AnyModel, other: AnyModel) -> bool:
    """Whether their members differ in no more than the values of their arrays."""
    ours, theirs = (list(own_code.static_parts(jax.tree.structure(n))) for n in (net, other))
    same_parts = len(ours) == len(theirs) and all(map(_is_same, ours, theirs))
    return same_parts and _shapes(net) == _shapes(other)


def _is_same(a: Any, b: Any) -> bool:
    """Two functions are the same if one line made both, from the same values."""
    if a is b or not (hasattr(a, "__code__") and hasattr(b, "__code__")):
        return a is b or (type(a) is type(b) and bool(np.all(a == b)))

    def values(function: Any) -> list[object]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        given = [*cells, function.__defaults__, function.__kwdefaults__]
        leaves, structure = jax.tree.flatten([value for value in given if value is not function])
        return [structure, *leaves]

    return a.__code__ == b.__code__ and all(map(_is_same, values(a), values(b)))
