"""One row's prediction as a single program. Step by step, Python would take most of the time."""

import functools

import jax
import numpy as np

from jaxmlp._util import Array, holds_own_code, host_settings, known_options, programs, trees
from jaxmlp.ensemble.ensemble import Ensemble, predictive_at
from jaxmlp.ensemble.outputs import in_input_type

# Parameters of all members. With fewer, a fit may take less time than this does to compile; and
# more are too many to compile in as constants.
FEWEST_PARAMETERS, MOST_PARAMETERS = 2**15, 2**24
KEPT_PROGRAMS = 4
# One row's kernels are many and tiny. Optimised less, they compile sooner and run as fast.
OPTIONS = (*programs.QUICK_KERNELS, ("xla_backend_optimization_level", 1))


def predict_one_row(ensemble: Ensemble, numbers: Array, offset: Array | None) -> np.ndarray | None:
    """In float64 but for the members themselves, as on the host. None if it would not pay."""
    # A CPU's memory is the host's, so no transfer needs guarding.
    with host_settings(), jax.enable_x64(True), jax.transfer_guard_host_to_device("allow"):
        program = _program(ensemble, offset is not None)
        return None if program is None else np.array(program(numbers, offset))


@functools.lru_cache(KEPT_PROGRAMS)
def _program(ensemble: Ensemble, has_offset: bool) -> jax.stages.Compiled | None:
    members, encoder = ensemble._members, ensemble._encoder
    pays = FEWEST_PARAMETERS <= trees.size(members) <= MOST_PARAMETERS
    if not pays or jax.default_backend() != "cpu":
        return None
    if holds_own_code((members, encoder, ensemble._steps)):  # it may have changed by the next call
        return None

    # Tracing is quicker without jax.numpy's inner jits. There is no lax loop for this to unroll.
    @jax.disable_jit()
    def predict(numbers: Array, offset: Array | None) -> Array:
        x = in_input_type(members, encoder.inputs(numbers))
        return predictive_at(ensemble, x, offset, means_only=True).predictions()

    row, offset = np.zeros((1, len(ensemble.columns))), np.zeros((1, encoder.outputs))
    lowered = jax.jit(predict).lower(row, offset if has_offset else None)
    return lowered.compile(known_options(OPTIONS))
