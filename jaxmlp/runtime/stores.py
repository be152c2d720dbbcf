"""Where a stack's run starts, and where it lives between rounds: on the host, or on the devices."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import ABSENT, Array, Tree, host_settings, programs, trees
from jaxmlp.core import (
    AnyModel,
    Problem,
    Run,
    advance_members,
    is_per_member,
    problem_trace,
    separate,
    start_members,
)
from jaxmlp.runtime import blocks, hosts

START_BYTES, START_MEMBERS = 2**20, 256  # at most, in one call that starts members
Progress: TypeAlias = tuple[Array, Array]  # each member's status, and the steps that it has taken


def start_run(problem: Problem, nets: AnyModel, status: np.ndarray | None = None) -> Run:
    """The run of a stack before its first step, in writable NumPy arrays.

    Members whose `status` says that they have finished will stay where they are.
    """
    members, code = len(nets), partial(problem_trace, problem, nets)
    with trees.precision_of(nets):
        # Without the cases, the same small program serves other tables.
        bare = jax.tree.map(lambda _: None, problem, is_leaf=is_per_member)
        bare = replace(
            bare, optimizer=problem.optimizer, record_steps=problem.record_steps, seed=problem.seed
        )
        shared, indices = separate(bare, members)
        shapes = programs.result_shapes(
            start_members, shared, *trees.take((nets, indices), slice(1)), code=code
        )
        member = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), shapes)
        blocks.plan(problem, member, members, store_and_devices()[1])  # refuses what cannot fit

        run = jax.tree.map(lambda a: np.empty((members, *a.shape), a.dtype), member)
        size = int(np.clip(START_BYTES // trees.nbytes(member), 1, START_MEMBERS))
        for rows in _blocks(np.arange(members), size):
            block = trees.take((nets, indices), np.resize(rows, size))
            started = programs.call(
                start_members, shared, *block, options=programs.UNOPTIMISED, code=code
            )
            trees.put(run, rows, started)
    if status is not None:
        run.status[:] = status
    return run


def _blocks(rows: np.ndarray, block: int) -> list[np.ndarray]:
    return [rows[first : first + block] for first in range(0, len(rows), block)]


class Store:
    """Holds a run while it trains. `run` is on the host, and as recent as it was last fetched."""

    run: Run
    runs_ahead = False  # whether `advance` returns before the work is done

    def compile(self, block: int) -> None:
        """Make the program for blocks of this size, so that no round is timed with it."""
        raise NotImplementedError

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        """Train these members from one step to another, in blocks of the size last compiled."""
        raise NotImplementedError

    def fetch_progress(self, *, latest: bool) -> None:
        """Update `status` and `steps_taken`. Unless `latest`, they may be a round old."""

    def fetch(self) -> None:
        """Update all of `run`."""


class HostStore(Store):
    """For a CPU: NumPy holds the run, and a thread for each core takes the next block."""

    def __init__(self, problem: Problem, run: Run, plan: blocks.Plan) -> None:
        self.run, self.plan = run, plan
        self.code = partial(problem_trace, problem, run.best)
        shared, self.indices = separate(problem, plan.members)
        self.shared = {device: jax.device_put(shared, device) for device in set(plan.devices)}
        self.programs: dict[jax.Device, Callable[..., Run]] = {}

    def _arguments(self, device: jax.Device, rows: np.ndarray) -> tuple[object, ...]:
        return self.shared[device], trees.take(self.run, rows), self.indices[rows]

    def compile(self, block: int) -> None:
        for device in self.shared:
            arguments = *self._arguments(device, np.zeros(block, int)), np.zeros(2, np.int32)
            self.programs[device] = programs.compiled(
                advance_members, *arguments, options=self.plan.options(block), code=self.code
            )

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        parts = _blocks(hosts.my_share(rows), block)
        queue, x64 = iter(parts), trees.default_float() == np.float64

        def work(device: jax.Device) -> None:
            # A CPU's memory is the host's, so no transfer needs guarding.
            with host_settings(), jax.enable_x64(x64), jax.transfer_guard("allow"):
                for part in queue:
                    arguments = self._arguments(device, np.resize(part, block))
                    trees.put(self.run, part, self.programs[device](*arguments, span))

        first, *others = self.plan.devices[: max(len(parts), 1)]
        with ThreadPoolExecutor(max(len(others), 1)) as pool:
            helpers = pool.map(work, others)
            work(first)
            list(helpers)
        hosts.exchange(self.run, rows)


def _advance_places(
    shared: Problem, indices: Array, run: Run, places: Array, span: Array
) -> tuple[Run, Progress]:
    """Gather a block of a shard, train it, and put it back. Places past the end are padding."""
    rows = jnp.where(places < len(indices), places, places[0])
    new = advance_members(shared, trees.take(run, rows), indices[rows], span)
    run = jax.tree.map(
        lambda old, new: old.at[places].set(new, mode="drop", unique_indices=True), run, new
    )
    # Copies, which can still be read once the next round has taken over the run's memory.
    return run, (jnp.copy(run.status), jnp.copy(run.steps_taken))


@dataclass
class Shard:
    device: jax.Device
    rows: np.ndarray  # its members, rising. Padding follows them in `run`, up to whole blocks
    fixed: tuple[Problem, Array]  # the problem, and its members' indices
    run: Run
    program: Callable[..., tuple[Run, Progress]] = ABSENT


class DeviceStore(Store):
    """For accelerators: each device keeps a shard, and only progress comes back in a round."""

    runs_ahead = True

    def __init__(self, problem: Problem, run: Run, plan: blocks.Plan) -> None:
        self.run, self.plan, self.everyone = run, plan, np.arange(plan.members)
        self.code = partial(problem_trace, problem, run.best)
        shared, indices = separate(problem, plan.members)
        mine, self.shards = hosts.my_share(self.everyone), []
        for number, device in enumerate(plan.devices[: len(mine)]):
            rows = mine[number :: len(plan.devices)]
            padded = np.resize(rows, plan.block * math.ceil(len(rows) / plan.block))
            fixed, own = (shared, indices[padded]), trees.take(run, padded)
            fixed, own = jax.device_put((fixed, own), device)
            self.shards.append(Shard(device, rows, fixed, own))
        self.unread: list[list[tuple[np.ndarray, Progress]]] = []  # by round, then by shard

    def compile(self, block: int) -> None:
        for shard in self.shards:
            sent = jax.device_put((np.zeros(block, np.int32), np.zeros(2, np.int32)), shard.device)
            arguments, options = (*shard.fixed, shard.run, *sent), self.plan.options(block)
            shard.program = programs.compiled(
                _advance_places, *arguments, options=options, donate=(2,), code=self.code
            )

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        self.unread.append([])
        for shard in self.shards:
            progress = None
            for part in _blocks(np.flatnonzero(np.isin(shard.rows, rows)), block):
                places = np.r_[part, len(shard.run) + np.arange(block - len(part))]
                sent = jax.device_put((places.astype(np.int32), span), shard.device)
                shard.run, progress = shard.program(*shard.fixed, shard.run, *sent)
            if progress is not None:
                self.unread[-1].append((shard.rows, progress))

    def fetch_progress(self, *, latest: bool) -> None:
        while len(self.unread) > (0 if latest else 1):  # so the devices need not wait
            self._copy((self.run.status, self.run.steps_taken), self.unread.pop(0))

    def fetch(self) -> None:
        self.unread.clear()
        self._copy(self.run, [(shard.rows, shard.run) for shard in self.shards])

    def _copy(self, whole: Tree, parts: list[tuple[np.ndarray, Tree]]) -> None:
        for rows, part in parts:
            trees.put(whole, rows, jax.device_get(part))
        hosts.exchange(whole, self.everyone)


def store_and_devices() -> tuple[type[HostStore | DeviceStore], list[jax.Device]]:
    """The environment variable JAXMLP_STORE overrules the choice by platform."""
    devices = blocks.worker_devices()
    name = os.environ.get("JAXMLP_STORE") or ("host" if devices[0].platform == "cpu" else "device")
    if name not in ("host", "device"):
        raise ValueError(f'JAXMLP_STORE must be "host" or "device", not {name!r}.')
    return (HostStore, devices) if name == "host" else (DeviceStore, list(dict.fromkeys(devices)))
