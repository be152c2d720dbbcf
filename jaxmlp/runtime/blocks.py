"""How many members train together in a block, on which workers, and with what compiler options."""

import math
from dataclasses import dataclass

import jax

from jaxmlp._util import checks, machine, programs, trees
from jaxmlp.core import CHUNK_CASES, Problem, Run, first_value, is_per_member, moving_part
from jaxmlp.runtime import hosts

CPU_BLOCK = 2**16  # numbers in a block's units: with their derivatives they stay in cache
SMALL_BLOCK = 2**12  # numbers, below which calling a library costs more than it saves
WORTH_COMPILING = 3e8  # numbers × steps: about a quarter of a second
COPIES = 6  # of a block's units that a step holds at once
MOST_CHECKED = 2**24  # numbers that a block's check may hold on a CPU
WEIGHT_ARRAYS = 4  # of one number per case, that each member of a block holds
JACOBIAN_SHARE = 4  # a Jacobian costs about as much as a pass for one parameter in so many
NARROWING, NARROWS_FROM = 16, 32  # the last members get a block so much smaller, if it was so large
GATHERED_COPIES = 2  # of the cases that a member gathers: as they lie, and with cases last
MODEST_ROOM = 2**32  # bytes for the blocks, on a device that does not say how many it has
# A line search has over a hundred small kernels, so a brief job gets `QUICK_KERNELS`.
BRIEF = 2**20  # numbers that one step of all members touches
IDLE_STEP = 2**22  # numbers, below which a step leaves an accelerator mostly idle
BLOCK_MULTIPLE = 8  # members; padded to it, idle blocks of about one size share a program


def cpu_options(small: bool, alone: bool) -> programs.Options:
    # Library kernels serve for matrix products only, since their fused sums are slow on short
    # axes. In a small block even those cost more to call than they save.
    library = "" if small else "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    # Sums stay fused and vectorised, and an operation is split only if cores would be idle.
    passes = "tree_reduction_rewriter" + ("" if alone else ",cpu-parallel-task-assigner")
    return (
        ("xla_cpu_prefer_vector_width", 512),
        ("xla_cpu_experimental_ynn_fusion_type", library),
        ("xla_disable_hlo_passes", passes),
        ("xla_cpu_copy_insertion_use_region_analysis", True),
    )


def worker_devices() -> list[jax.Device]:
    """The device of each worker. A CPU gets one per core: XLA does not spread small operations."""
    chosen = jax.config.values["jax_default_device"]
    devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    if devices[0].platform != "cpu":
        return devices
    return [devices[i % len(devices)] for i in range(max(machine.cores(), len(devices)))]


def device_memory(device: jax.Device) -> float | None:
    """The bytes that JAX may use on an accelerator: infinite if unknown, and None for a CPU."""
    if device.platform == "cpu":
        return None
    return (device.memory_stats() or {}).get("bytes_limit", math.inf)


@dataclass(frozen=True)
class Plan:
    block: int
    narrow: int  # the block for the last members of a long run
    work: int  # numbers that one step of one member touches
    workers: int  # in all processes
    devices: list[jax.Device]  # of the workers in this one
    members: int
    is_brief_search: bool

    def options(self, block: int) -> programs.Options:
        options = cpu_options(block * self.work < SMALL_BLOCK, self.members < self.workers)
        return options + (programs.QUICK_KERNELS if self.is_brief_search else ())


def _gathered_numbers(problem: Problem) -> int:
    """How much of the data one member copies: its minibatches, listed rows and own data sets."""
    numbers, gathered = 0, problem.batch_size or 0
    if problem.validation_rows is not None:
        gathered += len(first_value(problem.validation_rows))
    for part in problem.cases:
        if part is not None:
            cases, *of_case = first_value(part).shape
            numbers += math.prod(of_case) * (gathered + cases * is_per_member(part))
    return numbers


def plan(problem: Problem, member: Run, members: int, devices: list[jax.Device]) -> Plan:
    """Choose the block sizes, or refuse a run that cannot fit. `member` gives one's shapes."""
    workers = int(hosts.largest(len(devices))[0]) * jax.process_count()
    x, parameters = first_value(problem.cases.x), trees.size(member.best)
    cases, units = len(x), member.best.unit_count(x)
    per_case = units * (1 + parameters // JACOBIAN_SHARE if problem.optimizer.jacobians else 1)
    chunk = min(cases, CHUNK_CASES)
    work = (problem.batch_size or chunk) * per_case + trees.size(moving_part(member))
    # A check reads whole chunks, and each member of a block holds its own case weights.
    checking = chunk * per_case + WEIGHT_ARRAYS * cases
    numbers_in_use = COPIES * max(work, checking) + GATHERED_COPIES * _gathered_numbers(problem)
    in_use = trees.float_type(member.best).itemsize * numbers_in_use
    data = trees.nbytes(jax.tree.leaves(problem.cases))
    what = f"Training {members:,} networks of {parameters:,} parameters on {cases:,} cases"
    fix = "Use fewer members, smaller networks, a shorter record or smaller metrics."

    if memory := device_memory(devices[0]):
        memory = -hosts.largest(-memory)[0]  # every process must plan the same blocks
        resident = 2 * (math.ceil(members / workers) * trees.nbytes(member) + data)
        if resident + in_use > memory:
            raise MemoryError(
                f"{what} would need about {(resident + in_use) / 1e9:,.1f} GB on each device, "
                f"which has {memory / 1e9:,.1f} GB. {fix}"
            )
        most = (memory - resident if memory < math.inf else MODEST_ROOM) / 2 / in_use
    elif 2 * work <= CPU_BLOCK:
        most = min(CPU_BLOCK / work, MOST_CHECKED / checking)
    else:  # members so large gain nothing from each other's company
        most = 1
    largest = 2 ** int(math.log2(max(most, 1)))
    waves = math.ceil(members / workers / largest)
    block = math.ceil(members / workers / waves)  # so that little of the last wave is padding
    if memory and block * work <= IDLE_STEP:
        block = min(BLOCK_MULTIPLE * math.ceil(block / BLOCK_MULTIPLE), largest)

    # The state is held twice, and the data as given, as checked and on the device.
    held = 2 * members * trees.nbytes(member) + 3 * data
    checks.fits_in_memory(held + (0 if memory else len(devices) * block * in_use), what, fix)
    narrow = block // NARROWING if block >= NARROWS_FROM else block
    searches = problem.optimizer.converges and not problem.optimizer.jacobians
    is_brief_search = searches and members * work <= BRIEF
    return Plan(block, narrow, work, workers, devices, members, is_brief_search)
