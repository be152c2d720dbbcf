"""Feeds blocks of members to every core and device, and retires those that have finished.

Training goes in rounds. In each, all running members advance to the same step; between rounds
the whole state is in NumPy arrays, ready to be regrouped, saved, shared or returned.
"""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Tree
from jaxmlp._src.optimizers.first_order import Optax
from jaxmlp._src.training import blocks, hosts, loop
from jaxmlp._src.training.checkpoint import call_fingerprint
from jaxmlp._src.training.members import separate
from jaxmlp._src.training.problem import Problem
from jaxmlp._src.training.stopping import Status
from jaxmlp._src.training.supervisor import Supervisor

SHORTEST_CALL = 0.02  # seconds; handing a block over takes about half a millisecond
LONGEST_ROUND = 0.4  # seconds; what Ctrl-C has to wait for


def fresh_state(problem: Problem, params: Tree) -> loop.State:
    """The state of a stack before its first step, in writable NumPy arrays."""
    members, optimizer = trees.length(params), problem.optimizer
    with trees.precision_of(params):
        # Only an optax state can depend on the values. Otherwise one member's will do for all,
        # and then one small program serves any number of members.
        bare = replace(jax.tree.map(lambda _: None, problem), marks=problem.marks)
        first = trees.take(params, 0)
        blocks.plan(problem, blocks.start.eval_shape(bare, first), members, len(blocks.lanes()))
        state = jax.device_get(blocks.start(bare, first))
        state = jax.tree.map(lambda leaf: np.repeat(leaf[None], members, axis=0), state)
        moving = state.moving._replace(params=params)
        if isinstance(optimizer, Optax):
            moving = moving._replace(optimizer=jax.vmap(optimizer.init)(params))
    moving, best = jax.tree.map(np.array, (moving, params))
    return state._replace(moving=moving, best=best)


def running(state: loop.State) -> np.ndarray:
    return np.flatnonzero(state.progress.status == Status.UNFINISHED)


def position_of(state: loop.State) -> int:
    """The step that the running members have reached."""
    if np.isnan(state.progress.first_value[running(state)]).any():
        return loop.BEFORE_START
    return int(state.progress.steps_taken.max())


def schedule(
    problem: Problem,
    state: loop.State,
    supervisor: Supervisor,
    stage: str = "training",
    *,
    stop: int | None = None,
    timed: bool = True,
) -> loop.State:
    """Train until all members finish, or reach step `stop`, or, if `timed`, time is up.

    `state` is changed in place. Its start is always checked, however little time there is.
    """
    stop = int(problem.limits.steps) if stop is None else stop
    checkpoint, digest = supervisor.checkpoint, ""
    with trees.precision_of(state.best):
        if checkpoint or jax.process_count() > 1:
            digest = call_fingerprint(problem, state)
            state = (checkpoint and checkpoint.resume(stage, digest, problem, state)) or state
            hosts.check_same(digest, position_of(state))

        with ThreadPoolExecutor(len(blocks.lanes())) as pool:
            rounds = Rounds(problem, state, pool)
            first = rounds.position
            while len(running(state)) and rounds.position < stop:
                seconds = supervisor.seconds_left() if timed else math.inf
                if seconds <= 0 and rounds.position >= 0:
                    break
                rounds.play(stop, seconds)
                if checkpoint:
                    checkpoint.write(stage, digest, state, now=False)
                supervisor.report(
                    stage, rounds.position / problem.limits.steps, len(running(state))
                )
    if checkpoint and rounds.position > first:
        checkpoint.write(stage, digest, state, now=True)
    if stop == problem.limits.steps:
        supervisor.close_bar()
    return state


class Rounds:
    def __init__(self, problem: Problem, state: loop.State, pool: ThreadPoolExecutor) -> None:
        self.problem, self.state, self.pool = problem, state, pool
        self.lanes = blocks.lanes()
        self.workers = int(hosts.largest(len(self.lanes))[0]) * jax.process_count()
        members = trees.length(state)
        self.plan = blocks.plan(problem, trees.take(state, 0), members, self.workers)
        shared, self.picks = separate(problem, members)
        self.shared = {device: jax.device_put(shared, device) for device in set(self.lanes)}
        self.position = position_of(state)
        self.interval = int(problem.limits.check_every)
        self.pace: dict[int, float] = {}  # seconds per step of one block, by its size

    def play(self, stop: int, seconds: float) -> None:
        """Advance every running member, for at most about `seconds`."""
        rows = running(self.state)
        block, milestone = self._block()
        waves = math.ceil(len(rows) / block / self.workers)
        if block not in self.pace:
            # Compile here, or each thread would.
            for device in self.shared:
                self._advance(device, np.resize(rows, block), self.position)
        end = min(self._end(block, waves, seconds), milestone, stop)

        began = time.monotonic()
        mine = hosts.my_share(rows)
        queue = iter([mine[i : i + block] for i in range(0, len(mine), block)])
        leaves, x64 = jax.tree.leaves(self.state), trees.default_float() == np.float64

        def work(device: Any) -> None:
            with jax.enable_x64(x64):  # threads do not inherit it
                for part in queue:
                    new = self._advance(device, np.resize(part, block), end)
                    for leaf, values in zip(leaves, jax.tree.leaves(new)):
                        leaf[part] = np.asarray(values)[: len(part)]

        list(self.pool.map(work, self.lanes))
        spent = hosts.largest(time.monotonic() - began)[0]
        hosts.exchange(self.state, rows)
        self.pace[block] = max(spent, 1e-4) / waves / max(end - self.position, 1)
        self.position = end

    def _advance(self, device: Any, rows: np.ndarray, end: int) -> loop.State:
        state, span = trees.take(self.state, rows), np.array([self.position, end], np.int32)
        small = len(rows) * self.plan.work < blocks.SMALL_BLOCK
        program = blocks.block_program(small, len(self.picks) < self.workers)
        return program(self.shared[device], state, self.picks[rows], *span)

    def _end(self, block: int, waves: int, seconds: float) -> int:
        """Where the round ends. It grows with the run, so that few steps go to finished members."""
        if seconds <= 0:
            return 0
        steps = 0.0
        if pace := self.pace.get(block):
            longest = max(LONGEST_ROUND / waves, SHORTEST_CALL) / pace
            steps = min(max(self.position / 2, SHORTEST_CALL / pace), longest)
            steps = min(steps, seconds / waves / pace)
        checks_made = max(self.position, 0) // self.interval
        return (checks_made + max(int(steps / self.interval), 1)) * self.interval

    def _block(self) -> tuple[int, int]:
        """The block size, and the step up to which it holds.

        The size affects rounding. So it changes only at fixed milestones, and never by the
        clock: the same call, unbroken or resumed, then gives the same numbers.
        """
        plan, progress = self.plan, self.state.progress
        if plan.narrow == plan.block:
            return plan.block, int(self.problem.limits.steps)
        passed, coming = 0, self.interval
        while coming <= self.position:
            passed, coming = coming, 4 * coming
        lasting = np.sum((progress.status == Status.UNFINISHED) | (progress.steps_taken > passed))
        ahead = int(self.problem.limits.steps) - passed
        if self.problem.optimizer.converges:
            ahead = min(ahead, passed)
        few = lasting <= self.workers * plan.block / 4
        long = ahead * plan.block * plan.work > blocks.WORTH_COMPILING
        if not (few and long):
            return plan.block, coming
        return 1 if lasting <= self.workers else plan.narrow, coming
