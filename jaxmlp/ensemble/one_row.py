"""One row's prediction as a single program. Step by step, Python would take most of the time."""

import functools
from collections.abc import Callable
from itertools import accumulate

import jax
import numpy as np

from jaxmlp._util import (
    Array,
    holds_own_code,
    host_settings,
    known_options,
    machine,
    programs,
    trees,
)
from jaxmlp.core import AnyModel
from jaxmlp.ensemble.ensemble import Ensemble, predictive_at
from jaxmlp.ensemble.outputs import in_input_type, member_outputs

# Parameters of all members. With fewer, a fit may take less time than this does to compile; and
# more are too many to keep a copy of.
FEWEST_PARAMETERS, MOST_PARAMETERS = 2**15, 2**24
KEPT_PROGRAMS = 4
LARGEST_CONSTANT = 2**16
# One row's kernels are many and tiny. Optimised less, they compile sooner and run as fast.
OPTIONS = (
    *programs.QUICK_KERNELS,
    ("xla_backend_optimization_level", 1),
    ("xla_disable_hlo_passes", "tree_reduction_rewriter"),  # which makes three kernels of a sum
    ("xla_cpu_experimental_ynn_fusion_type", ""),  # a library's kernel takes longer to call
    ("xla_cpu_parallel_codegen_split_count", machine.cores()),  # each part has a fixed cost
)


def predict_one_row(ensemble: Ensemble, numbers: Array, offset: Array | None) -> np.ndarray | None:
    """In float64 but for the members themselves, as on the host. None if it would not pay."""
    # A CPU's memory is the host's, so no transfer needs guarding.
    with host_settings(), jax.enable_x64(True), jax.transfer_guard_host_to_device("allow"):
        program = _program(ensemble, offset is not None)
        return None if program is None else np.array(program(numbers, offset))


@functools.lru_cache(KEPT_PROGRAMS)
def _program(ensemble: Ensemble, has_offset: bool) -> Callable[..., Array] | None:
    members, encoder = ensemble._members, ensemble._encoder
    pays = FEWEST_PARAMETERS <= trees.size(members) <= MOST_PARAMETERS
    if not pays or jax.default_backend() != "cpu":
        return None
    if holds_own_code((members, encoder, ensemble._steps)):  # it may have changed by the next call
        return None
    stacks = _like_members(ensemble)
    ends = dict(zip(map(id, stacks), accumulate(map(len, stacks))))
    joined = trees.concatenate(stacks)
    leaves, structure = jax.tree.flatten(joined)
    large = {i: jax.device_put(a) for i, a in enumerate(leaves) if a.size > LARGEST_CONSTANT}

    # Tracing is quicker without jax.numpy's inner jits.
    @jax.disable_jit()
    def predict(large: dict[int, Array], numbers: Array, offset: Array | None) -> Array:
        found: list[Array] = []

        def outputs(stack: AnyModel, x: Array) -> Array:
            if (end := ends.get(id(stack))) is None:
                return member_outputs(stack, x)
            if not found:
                found.append(member_outputs(jax.tree.unflatten(structure, [large.get(*pair) for pair in enumerate(leaves)]), x))
            return found[0][end - len(stack) : end]

        x = in_input_type(members, encoder.inputs(numbers))
        return predictive_at(ensemble, x, offset, means_only=True, outputs=outputs).predictions()

    row, offset = np.zeros((1, len(ensemble.columns))), np.zeros((1, encoder.outputs))
    lowered = jax.jit(predict).lower(large, row, offset if has_offset else None)
    return functools.partial(lowered.compile(known_options(OPTIONS)), large)


def _like_members(ensemble: Ensemble) -> list[AnyModel]:
    """They, and the stacks of their shape that a mean needs too. One pass serves them all."""
    members = ensemble._members
    steps = [step for step in ensemble._steps if step.noise_moves_means]
    nodes = jax.tree.leaves(steps, is_leaf=lambda node: isinstance(node, AnyModel))
    shapes = jax.tree.flatten(members.member_shapes())
    others = (node for node in nodes if isinstance(node, AnyModel))
    return [members, *(one for one in others if jax.tree.flatten(one.member_shapes()) == shapes)]
