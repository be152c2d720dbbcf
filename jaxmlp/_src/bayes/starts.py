"""Where the chains begin."""

from typing import Protocol, TypeAlias

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.settings import layer_sizes
from jaxmlp._src.base.stacks import as_stack
from jaxmlp._src.base.types import Key
from jaxmlp._src.core.network import Activation, AnyModel, needs_one_width
from jaxmlp._src.core.start import init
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
    first = data.first_outputs()
    return as_stack(init(key, sizes, members=chains, activation=activation, output_bias=first))


def user_starts(data: Data, nets: AnyModel, chains: int) -> AnyModel:
    """The user's stack, checked, and repeated or cut to one member for each chain."""
    needs_one_width("posterior", nets)
    # The float64 of `find_optima` would only slow the chains.
    nets = as_stack(nets, dtype=trees.default_float())
    for leaf in jax.tree.leaves(nets):
        checks.finite("starts", leaf, "Leave out that member.")
    outputs = nets.output_count(nets.shaped_inputs(data.x))
    if outputs != data.schema.outputs:
        raise ValueError(f"For this y, starts need {data.schema.outputs} output(s), not {outputs}.")
    return nets[np.arange(chains) % len(nets)]
