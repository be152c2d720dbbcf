"""Where the chains begin."""

from typing import Protocol, TypeAlias

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Key
from jaxmlp._src.models.activations import Activation
from jaxmlp._src.models.network import draw_starts, layer_sizes
from jaxmlp._src.models.protocol import AnyModel
from jaxmlp._src.tables.data import Data


class HasNetworks(Protocol):
    """A result that holds a stack of models, such as `Optima`."""

    @property
    def networks(self) -> AnyModel: ...


Stack: TypeAlias = AnyModel | HasNetworks


def networks_of(stack: Stack) -> AnyModel:
    return getattr(stack, "networks", stack)  # type: ignore[arg-type]


def drawn_starts(
    data: Data, hidden: tuple[int, ...], activation: Activation, chains: int, key: Key
) -> AnyModel:
    sizes = (data.x.shape[1], *layer_sizes("hidden", hidden), data.schema.outputs)
    nets = draw_starts(key, sizes, chains, 0.1, activation, trees.default_float())
    np.asarray(nets.biases[-1])[:] = data.neutral_outputs()
    return nets


def user_starts(data: Data, nets: AnyModel, chains: int) -> AnyModel:
    """The user's stack, checked, and repeated or cut to one member for each chain."""
    # The float64 of `find_optima` would only slow the chains.
    nets = jax.tree.map(lambda leaf: leaf.astype(trees.default_float()), nets)
    for leaf in jax.tree.leaves(nets):
        checks.finite("starts", leaf, "Leave out that member.")
    outputs = nets.output_count(nets.shaped_inputs(data.x))
    if outputs != data.schema.outputs:
        raise ValueError(f"For this y, starts need {data.schema.outputs} output(s), not {outputs}.")
    return nets[np.arange(chains) % len(nets)]
