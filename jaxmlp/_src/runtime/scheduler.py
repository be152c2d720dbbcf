"""Feeds blocks of members to every core and device, and retires those that have finished.

Training goes in rounds. In each, all running members advance to the same step; between rounds
they are regrouped, and the store can hand over their state to be saved or returned.
"""

import math
import time
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.members import is_per_member, separate
from jaxmlp._src.base.run import Status
from jaxmlp._src.base.state import BEFORE_START, Progress, State
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.core.train import start_members
from jaxmlp._src.runtime import blocks, digests, hosts
from jaxmlp._src.runtime.stores import Store, store_and_devices
from jaxmlp._src.runtime.supervisor import Supervisor

SHORTEST_CALL = 0.02  # seconds; handing a block over takes about half a millisecond
LONGEST_ROUND = 0.4  # seconds; what Ctrl-C has to wait for
SHORTEST_TIMING = 1e-4  # seconds, below which a clock says nothing
START_BYTES, START_MEMBERS = 2**20, 256  # at most, in a call that makes starting states
MILESTONE_RATIO = 4  # between the steps at which the block size may change
FEW_RUNNING = 1 / 4  # of what the workers' blocks hold


def fresh_state(problem: Problem, nets: AnyModel, status: np.ndarray | None = None) -> State:
    """The state of a stack before its first step, in writable NumPy arrays.

    Members whose `status` says that they have finished will stay where they are.
    """
    members = len(nets)
    with trees.precision_of(nets):
        # Without the cases, the same small program serves other tables.
        bare = jax.tree.map(lambda _: None, problem, is_leaf=is_per_member)
        bare = replace(
            bare, optimizer=problem.optimizer, record_steps=problem.record_steps, seed=problem.seed
        )
        shared, indices = separate(bare, members)
        shapes = programs.result_shapes(
            start_members, shared, trees.take(nets, slice(1)), indices[:1]
        )
        member = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), shapes)
        blocks.plan(problem, member, members, store_and_devices()[1])

        state = jax.tree.map(lambda a: np.empty((members, *a.shape), a.dtype), member)
        size = int(np.clip(START_BYTES // trees.nbytes(member), 1, START_MEMBERS))
        for first in range(0, members, size):
            rows = np.arange(first, first + size) % members
            part = programs.call(
                start_members,
                shared,
                *trees.take((nets, indices), rows),
                options=programs.UNOPTIMISED,
            )
            for leaf, values in zip(jax.tree.leaves(state), jax.tree.leaves(part)):
                leaf[first : first + size] = values[: members - first]
    if status is not None:
        state.progress.status[:] = status
    return state


def running(progress: Progress) -> np.ndarray:
    return np.flatnonzero(progress.status == Status.UNFINISHED)


def position_of(state: State) -> int:
    """The step that the running members have reached."""
    if np.isnan(state.progress.first_value[running(state.progress)]).any():
        return BEFORE_START
    return int(state.progress.steps_taken.max())


def schedule(
    problem: Problem,
    state: State,
    supervisor: Supervisor,
    stage: str = "training",
    *,
    stop: int | None = None,
    timed: bool = True,
    block: int | None = None,
) -> State:
    """Train until all members finish, or reach step `stop`, or, if `timed`, time is up.

    `state` is changed in place. Its start is always checked, however little time there is.
    A fixed `block` size lets stacks of any length share one program.
    """
    steps = int(problem.limits.steps)
    stop = steps if stop is None else stop
    checkpoint, digest = supervisor.checkpoint, ""
    stage = supervisor.part + stage
    with trees.precision_of(state.best):
        if checkpoint or jax.process_count() > 1:
            digest = digests.call_digest(problem, state)
            fingerprint = digests.call_fingerprint(problem, state)
            if checkpoint:
                state = checkpoint.resume(stage, digest, fingerprint, state) or state
            hosts.check_same(digest, fingerprint, position_of(state))

        rounds = Rounds(problem, state, block)
        first, store = rounds.position, rounds.store
        while len(rounds.running) and rounds.position < stop:
            seconds = supervisor.seconds_left() if timed else math.inf
            if seconds <= 0 and rounds.position >= 0:
                break
            rounds.advance(stop, seconds)
            if checkpoint and checkpoint.is_due():
                checkpoint.write(stage, digest, store.to_host())
            supervisor.report(stage, rounds.position / max(steps, 1), len(rounds.running))
        state = store.to_host()
    if checkpoint and rounds.position > first:
        checkpoint.write(stage, digest, state)
    if stop == steps:
        supervisor.close_bar()
    return state


class Rounds:
    """Chooses the length and the block size of each round, by how long the last one took."""

    def __init__(self, problem: Problem, state: State, block: int | None = None) -> None:
        store_class, devices = store_and_devices()
        self.problem = problem
        self.plan = blocks.plan(problem, trees.take(state, 0), trees.length(state), devices)
        if block:
            self.plan = replace(self.plan, block=block, narrow=block)
        self.store: Store = store_class(problem, state, self.plan)
        self.position, self.running = position_of(state), running(state.progress)
        self.interval = int(problem.limits.check_every)
        self.block, self.milestone = 0, BEFORE_START
        self.seconds_per_step = 0.0  # of one block

    def advance(self, stop: int, seconds: float) -> None:
        """Advance every running member, for at most about `seconds`."""
        if self.position >= self.milestone:
            block, self.milestone = self._block()
            if block != self.block:
                self.store.compile(block)
                self.block, self.seconds_per_step = block, 0.0
        waves = math.ceil(len(self.running) / self.block / self.plan.workers)
        end = min(self._end(waves, seconds), self.milestone, stop)

        began = time.monotonic()
        self.store.advance(self.running, self.block, np.array([self.position, end], np.int32))
        progress = self.store.progress(latest=not self.seconds_per_step)
        spent = hosts.largest(time.monotonic() - began)[0]
        # A round may return before it is done, and look fast. So the estimate halves at most.
        pace = max(spent, SHORTEST_TIMING) / waves / max(end - self.position, 1)
        self.seconds_per_step = (
            max(pace, self.seconds_per_step / 2) if self.store.runs_ahead else pace
        )
        self.position, self.running = end, running(progress)

    def _end(self, waves: int, seconds: float) -> int:
        """Where the round ends. It grows with the run, so that few steps go to finished members."""
        if seconds <= 0:
            return 0
        steps = 0.0
        if pace := self.seconds_per_step:
            longest = max(LONGEST_ROUND / waves, SHORTEST_CALL) / pace
            steps = min(max(self.position / 2, SHORTEST_CALL / pace), longest)
            steps = min(steps, seconds / waves / pace)
        position = max(self.position, 0)
        end = position + max(int(steps), int(self.problem.check_interval(position)))
        return end - end % int(self.problem.check_interval(end))

    def _block(self) -> tuple[int, int]:
        """The block size, and the step up to which it holds.

        The size affects rounding. So it changes only at fixed milestones, and never by the
        clock: the same call, unbroken or resumed, then gives the same numbers.
        """
        plan = self.plan
        if plan.narrow == plan.block:
            return plan.block, int(self.problem.limits.steps)
        progress = self.store.progress(latest=True)
        passed, coming = 0, self.interval
        while coming <= self.position:
            passed, coming = coming, MILESTONE_RATIO * coming
        lasting = np.sum((progress.status == Status.UNFINISHED) | (progress.steps_taken > passed))
        ahead = int(self.problem.limits.steps) - passed
        if self.problem.optimizer.converges:
            ahead = min(ahead, passed)
        few = lasting <= plan.workers * plan.block * FEW_RUNNING
        long = ahead * plan.block * plan.work > blocks.WORTH_COMPILING
        if not (few and long):
            return plan.block, coming
        return 1 if lasting <= plan.workers else plan.narrow, coming
