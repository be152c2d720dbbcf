"""One row's prediction as a single program. Step by step, Python would take most of the time."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from jaxmlp._util import (
    Array,
    compile_with,
    holds_own_code,
    host_settings,
    machine,
    programs,
    trees,
)
from jaxmlp.ensemble.ensemble import Ensemble, predictive_at
from jaxmlp.ensemble.outputs import in_input_type

# Parameters of all members. With fewer, a fit may take less time than this does to compile; and
# with more, Python's share of the time is small.
FEWEST_PARAMETERS, MOST_PARAMETERS = 2**15, 2**24
LARGEST_CONSTANT = 2**16  # values; a larger array is slow to compile in, and so is an argument
KEPT_PROGRAMS = 4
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
    stacks = ensemble._stacks
    leaves, structure = jax.tree.flatten(stacks.joined)
    large = {i: leaf for i, leaf in enumerate(leaves) if leaf.size > LARGEST_CONSTANT}

    @jax.disable_jit()  # tracing is quicker without jax.numpy's inner jits
    def predict(large: dict[int, Array], numbers: Array, offset: Array | None) -> Array:
        joined = jax.tree.unflatten(structure, [large.get(i, a) for i, a in enumerate(leaves)])
        x, given = in_input_type(members, encoder.inputs(numbers)), stacks._replace(joined=joined)
        return predictive_at(ensemble, x, offset, means_only=True, stacks=given).predictions()

    row, offset = np.zeros((1, len(ensemble.columns))), np.zeros((1, encoder.outputs))
    with jax.numpy_dtype_promotion("standard"):  # the two precisions are mixed on purpose
        lowered = jax.jit(predict).lower(large, row, offset if has_offset else None)
    return functools.partial(compile_with(lowered, OPTIONS), large)
