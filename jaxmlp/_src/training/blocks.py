"""The compiled programs that train a block of members, and how large a block should be."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.optimizers.newton import Newton
from jaxmlp._src.training import loop
from jaxmlp._src.training.batches import PIECE
from jaxmlp._src.training.members import is_per_member, pick
from jaxmlp._src.training.problem import Problem

CPU_BLOCK = 2**17  # numbers in a block's units: with their derivatives they stay in cache
ACCELERATOR_BLOCK = 2**27
SMALL_BLOCK = 2**12
WORTH_COMPILING = 3e8  # numbers × steps: about a quarter of a second


def cpu_options(small: bool, alone: bool) -> dict[str, Any]:
    # Library kernels serve for matrix products only, since their fused sums are slow on short
    # axes. In a small block even those cost more to call than they save.
    library = "" if small else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    # Sums stay fused and vectorised, and an operation is split only if cores would be idle.
    passes = "tree_reduction_rewriter" + ("" if alone else ",cpu-parallel-task-assigner")
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": library,
        "xla_disable_hlo_passes": passes,
        "xla_cpu_copy_insertion_use_region_analysis": True,
    }


@functools.cache
def is_known(name: str, value: Any) -> bool:
    """Whether this release of JAX takes a compiler option: an unknown one is an error."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


start = jax.jit(loop.start)


@functools.cache
def block_program(small: bool, alone: bool) -> Callable[..., loop.State]:
    def advance_block(
        shared: Problem, state: loop.State, picks: Array, position: Array, stop: Array
    ) -> loop.State:
        def advance(state: loop.State, picks: Array) -> loop.State:
            return loop.advance(pick(shared, picks), state, picks[0], position, stop, "members")

        return jax.vmap(advance, axis_name="members")(state, picks)

    options = cpu_options(small, alone) if jax.default_backend() == "cpu" else {}
    return jax.jit(
        advance_block, compiler_options={k: v for k, v in options.items() if is_known(k, v)}
    )


def lanes() -> list[Any]:
    """The device of each host thread. XLA does not spread small operations over cores."""
    devices = jax.local_devices()
    if jax.default_backend() != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return [devices[i % len(devices)] for i in range(max(cores or 1, len(devices)))]


@dataclass(frozen=True)
class Plan:
    block: int
    narrow: int  # the block for the last members of a long run
    work: int  # numbers that one step of one member touches


def plan(problem: Problem, member: loop.State, members: int, workers: int) -> Plan:
    """Choose the block sizes, or refuse a run that cannot fit. `member` gives one's shapes."""
    weights = problem.estimation.values if is_per_member(problem.estimation) else problem.estimation
    cases = weights.shape[-1]
    units = sum(leaf.size for leaf in jax.tree.leaves(member.best) if leaf.ndim == 1)
    parameters = trees.size(member.best)
    per_case = units * (1 + parameters // 4 if isinstance(problem.optimizer, Newton) else 1)
    work = (problem.batch_size or min(cases, PIECE)) * per_case + trees.size(member.moving)

    room = CPU_BLOCK if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK
    # A check reads whole pieces, and each member of a block holds its own case weights.
    checking = min(cases, PIECE) * per_case + 4 * cases
    # Members so large that only a few fit gain nothing from each other's company.
    most = min(room / work, max(64 * room, 2**24) / checking) if room >= 4 * work else 1
    waves = math.ceil(members / workers / 2 ** int(math.log2(max(most, 1))))
    block = math.ceil(members / workers / waves)  # so that little of the last wave is padding

    itemsize = trees.float_type(member.best).itemsize
    held = 2 * members * trees.nbytes(member) + 3 * trees.nbytes(jax.tree.leaves(problem.cases))
    checks.fits_in_memory(
        held + 6 * itemsize * workers * block * max(work, checking),
        f"Training {members:,} networks of {parameters:,} parameters on {cases:,} cases",
        "Use fewer members, smaller networks or a shorter record.",
    )
    return Plan(block, block // 16 if block >= 32 else block, work)
