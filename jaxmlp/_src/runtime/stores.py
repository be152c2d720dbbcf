"""Where the members' state lives between rounds: on the host, or on the devices."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.members import separate
from jaxmlp._src.base.state import Progress, State
from jaxmlp._src.base.surroundings import host_settings
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.core.train import advance_members
from jaxmlp._src.runtime import blocks, hosts


class Store(Protocol):
    runs_ahead: bool  # whether `advance` returns before the work is done

    def compile(self, block: int) -> None:
        """Make the program for blocks of this size, so that no round is timed with it."""

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        """Train these members from one step to another."""

    def progress(self, *, latest: bool) -> Progress:
        """In NumPy. Unless `latest`, it may be a round old, so that the devices never wait."""

    def to_host(self) -> State: ...


def _blocks(rows: np.ndarray, block: int) -> list[np.ndarray]:
    return [rows[first : first + block] for first in range(0, len(rows), block)]


class HostStore:
    """For a CPU: NumPy holds the state, and a thread for each core takes the next block."""

    runs_ahead = False

    def __init__(self, problem: Problem, state: State, plan: blocks.Plan) -> None:
        self.state, self.plan = state, plan
        shared, self.indices = separate(problem, plan.members)
        self.shared = {device: jax.device_put(shared, device) for device in set(plan.devices)}
        self.programs: dict[tuple[jax.Device, int], Callable[..., State]] = {}

    def _arguments(self, device: jax.Device, rows: np.ndarray) -> tuple[object, ...]:
        return self.shared[device], trees.take(self.state, rows), self.indices[rows]

    def compile(self, block: int) -> None:
        for device in self.shared:
            arguments = *self._arguments(device, np.zeros(block, int)), np.zeros(2, np.int32)
            self.programs[device, block] = programs.compiled(
                advance_members, *arguments, options=self.plan.options(block)
            )

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        parts = _blocks(hosts.my_share(rows), block)
        queue, leaves = iter(parts), jax.tree.leaves(self.state)
        x64 = trees.default_float() == np.float64

        def work(device: jax.Device) -> None:
            # A CPU's memory is the host's, so no transfer needs guarding.
            with host_settings(), jax.enable_x64(x64), jax.transfer_guard("allow"):
                for part in queue:
                    arguments = self._arguments(device, np.resize(part, block))
                    new = self.programs[device, block](*arguments, span)
                    for leaf, values in zip(leaves, jax.tree.leaves(new)):
                        leaf[part] = np.asarray(values)[: len(part)]

        first, *others = self.plan.devices[: max(len(parts), 1)]
        with ThreadPoolExecutor(max(len(others), 1)) as pool:
            helpers = pool.map(work, others)
            work(first)
            list(helpers)
        hosts.exchange(self.state, rows)

    def progress(self, *, latest: bool) -> Progress:
        return self.state.progress

    def to_host(self) -> State:
        return self.state


def _advance_places(
    shared: Problem, indices: Array, state: State, places: Array, span: Array
) -> tuple[State, Progress]:
    """Gather a block of a shard, train it, and put it back. Places past the end are padding."""
    rows = jnp.where(places < len(indices), places, places[0])
    new = advance_members(shared, trees.take(state, rows), indices[rows], span)
    state = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), state, new)
    # A copy, which can still be read once the next round has taken over the state's memory.
    return state, jax.tree.map(jnp.copy, state.progress)


@dataclass
class Shard:
    device: jax.Device
    rows: np.ndarray  # its members, rising
    fixed: tuple[Problem, Array]  # the problem, and its members' indices
    state: State


class DeviceStore:
    """For accelerators: each device keeps a shard, and only progress comes back in a round."""

    runs_ahead = True

    def __init__(self, problem: Problem, state: State, plan: blocks.Plan) -> None:
        self.host, self.plan, self.everyone = state, plan, np.arange(plan.members)
        shared, indices = separate(problem, plan.members)
        mine, self.shards = hosts.my_share(self.everyone), []
        for number, device in enumerate(plan.devices[: len(mine)]):
            rows = mine[number :: len(plan.devices)]
            fixed, own = jax.device_put(((shared, indices[rows]), trees.take(state, rows)), device)
            self.shards.append(Shard(device, rows, fixed, own))
        self.unread: list[list[tuple[np.ndarray, Progress]]] = []  # by round, then by shard
        self.programs: dict[tuple[int, int], Callable[..., tuple[State, Progress]]] = {}

    def compile(self, block: int) -> None:
        for number, shard in enumerate(self.shards):
            sent = jax.device_put((np.zeros(block, np.int32), np.zeros(2, np.int32)), shard.device)
            self.programs[number, block] = programs.compiled(
                _advance_places,
                *shard.fixed,
                shard.state,
                *sent,
                options=self.plan.options(block),
                donate=(2,),
            )

    def advance(self, rows: np.ndarray, block: int, span: np.ndarray) -> None:
        self.unread.append([])
        for number, shard in enumerate(self.shards):
            progress = None
            for part in _blocks(np.flatnonzero(np.isin(shard.rows, rows)), block):
                places = np.pad(part, (0, block - len(part)), constant_values=len(shard.rows))
                sent = jax.device_put((places.astype(np.int32), span), shard.device)
                shard.state, progress = self.programs[number, block](
                    *shard.fixed, shard.state, *sent
                )
            if progress is not None:
                self.unread[-1].append((shard.rows, progress))

    def progress(self, *, latest: bool) -> Progress:
        while len(self.unread) > (0 if latest else 1):
            self._fetch(self.host.progress, self.unread.pop(0))
        return self.host.progress

    def to_host(self) -> State:
        self.unread.clear()
        self._fetch(self.host, [(shard.rows, shard.state) for shard in self.shards])
        return self.host

    def _fetch(self, whole: Tree, parts: list[tuple[np.ndarray, Tree]]) -> None:
        for rows, part in parts:
            for leaf, values in zip(jax.tree.leaves(whole), jax.device_get(jax.tree.leaves(part))):
                leaf[rows] = values
        hosts.exchange(whole, self.everyone)


def store_and_devices() -> tuple[type[HostStore | DeviceStore], list[jax.Device]]:
    """The environment variable JAXMLP_STORE overrules the choice by platform."""
    devices = blocks.worker_devices()
    name = os.environ.get("JAXMLP_STORE") or ("host" if devices[0].platform == "cpu" else "device")
    if name not in ("host", "device"):
        raise ValueError(f'JAXMLP_STORE must be "host" or "device", not {name!r}.')
    return (HostStore, devices) if name == "host" else (DeviceStore, list(dict.fromkeys(devices)))
