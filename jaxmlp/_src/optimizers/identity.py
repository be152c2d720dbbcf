"""How a saved run or a checkpoint knows its optimiser again."""

import zlib

import jax
import numpy as np

from jaxmlp._src.base.types import Numeric
from jaxmlp._src.core.descent import Optimizer, Schedule
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.optimizers.from_optax import Optax

PROBED_STEPS = 0, *4 ** np.arange(15)  # from the first step to nearly the last possible


def optimizer_identity(optimizer: Optimizer, state: object) -> str:
    """Two optimisers with one identity can share a state: they differ at most in step size."""
    if has_hidden_settings(optimizer):
        # The classes of its state tell momentum from RMSProp, where the shapes do not.
        nodes = jax.tree.map(lambda _: 0, state, is_leaf=lambda node: isinstance(node, AnyModel))
        return f"{optimizer.name} {zlib.crc32(repr(nodes).encode()):08x}"
    return f"{optimizer.name}{list(vars(optimizer).values()) if optimizer.converges else ''}"


def has_hidden_settings(optimizer: Optimizer) -> bool:
    """Whether it has settings that are not among its leaves."""
    return isinstance(optimizer, Optax)


def probe_schedules(optimizer: Optimizer) -> list[Numeric]:
    """A few values of each schedule that it holds."""
    nodes = jax.tree.leaves(optimizer, lambda node: isinstance(node, Schedule))
    schedules = [node.function for node in nodes if isinstance(node, Schedule)]
    return [schedule(np.int32(step)) for schedule in schedules for step in PROBED_STEPS]
