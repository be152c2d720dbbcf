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
from jaxmlp._src.engine import blocks, digests, hosts, loop
from jaxmlp._src.engine.members import is_per_member, separate
from jaxmlp._src.engine.problem import Problem, check_interval
from jaxmlp._src.engine.stopping import Progress, Status
from jaxmlp._src.engine.stores import Store, store_and_lanes
from jaxmlp._src.engine.supervisor import Supervisor
from jaxmlp._src.models.protocol import AnyModel

SHORTEST_CALL = 0.02  # seconds; handing a block over takes about half a millisecond
LONGEST_ROUND = 0.4  # seconds; what Ctrl-C has to wait for


def fresh_state(problem: Problem, nets: AnyModel, status: np.ndarray | None = None) -> loop.State:
    """The state of a stack before its first step, in writable NumPy arrays.

    With a `status` for each member, only those that are UNFINISHED will be trained.
    """
    members = len(nets)
    with trees.precision_of(nets):
        # Without the cases, the same small program serves other tables.
        bare = jax.tree.map(lambda _: None, problem, is_leaf=is_per_member)
        bare = replace(bare, optimizer=problem.optimizer, marks=problem.marks, seed=problem.seed)
        shared, picks = separate(bare, members)
        shapes = jax.eval_shape(blocks.start_block, shared, nets[:1], picks[:1])
        member = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), shapes)
        blocks.plan(problem, member, members, store_and_lanes()[1])

        state = jax.tree.map(lambda a: np.empty((members, *a.shape), a.dtype), member)
        size = int(np.clip(2**20 // trees.nbytes(member), 1, 256))
        for first in range(0, members, size):
            rows = np.arange(first, first + size) % members
            part = programs.call(blocks.start_block, shared, nets[rows], picks[rows])
            for leaf, values in zip(jax.tree.leaves(state), jax.tree.leaves(part)):
                leaf[first : first + size] = values[: members - first]
    if status is not None:
        state.progress.status[:] = status
    return state


def running(progress: Progress) -> np.ndarray:
    return np.flatnonzero(progress.status == Status.UNFINISHED)


def position_of(state: loop.State) -> int:
    """The step that the running members have reached."""
    if np.isnan(state.progress.first_value[running(state.progress)]).any():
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
    block: int | None = None,
) -> loop.State:
    """Train until all members finish, or reach step `stop`, or, if `timed`, time is up.

    `state` is changed in place. Its start is always checked, however little time there is.
    A fixed `block` size lets stacks of any length share one program.
    """
    steps = int(problem.limits.steps)
    stop = steps if stop is None else stop
    checkpoint, digest = supervisor.checkpoint, ""
    with trees.precision_of(state.best):
        if checkpoint or jax.process_count() > 1:
            digest = digests.call_digest(problem, state)
            state = (checkpoint and checkpoint.resume(stage, digest, problem, state)) or state
            hosts.check_same(digest, position_of(state))

        rounds = Rounds(problem, state, block)
        first, store = rounds.position, rounds.store
        while len(rounds.running) and rounds.position < stop:
            seconds = supervisor.seconds_left() if timed else math.inf
            if seconds <= 0 and rounds.position >= 0:
                break
            rounds.play(stop, seconds)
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
    def __init__(self, problem: Problem, state: loop.State, block: int | None = None) -> None:
        kind, lanes = store_and_lanes()
        self.problem = problem
        self.plan = blocks.plan(problem, trees.take(state, 0), trees.length(state), lanes)
        if block:
            self.plan = replace(self.plan, block=block, narrow=block)
        self.store: Store = kind(problem, state, self.plan)
        self.position, self.running = position_of(state), running(state.progress)
        self.interval = int(problem.limits.check_every)
        self.block, self.milestone = 0, loop.BEFORE_START
        self.pace = 0.0  # seconds per step of one block

    def play(self, stop: int, seconds: float) -> None:
        """Advance every running member, for at most about `seconds`."""
        if self.position >= self.milestone:
            block, self.milestone = self._block()
            if block != self.block:
                self.store.compile(block)
                self.block, self.pace = block, 0.0
        waves = math.ceil(len(self.running) / self.block / self.plan.workers)
        end = min(self._end(waves, seconds), self.milestone, stop)

        began = time.monotonic()
        self.store.advance(self.running, self.block, np.array([self.position, end], np.int32))
        progress = self.store.progress(latest=not self.pace)
        spent = hosts.largest(time.monotonic() - began)[0]
        # A round may return before it is done, and look fast. So the pace only falls by halves.
        pace = max(spent, 1e-4) / waves / max(end - self.position, 1)
        self.pace = max(pace, self.pace / 2) if self.store.runs_ahead else pace
        self.position, self.running = end, running(progress)

    def _end(self, waves: int, seconds: float) -> int:
        """Where the round ends. It grows with the run, so that few steps go to finished members."""
        if seconds <= 0:
            return 0
        steps = 0.0
        if pace := self.pace:
            longest = max(LONGEST_ROUND / waves, SHORTEST_CALL) / pace
            steps = min(max(self.position / 2, SHORTEST_CALL / pace), longest)
            steps = min(steps, seconds / waves / pace)
        position = max(self.position, 0)
        end = position + max(int(steps), int(check_interval(self.problem, position)))
        return end - end % int(check_interval(self.problem, end))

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
            passed, coming = coming, 4 * coming
        lasting = np.sum((progress.status == Status.UNFINISHED) | (progress.steps_taken > passed))
        ahead = int(self.problem.limits.steps) - passed
        if self.problem.optimizer.converges:
            ahead = min(ahead, passed)
        few = lasting <= plan.workers * plan.block / 4
        long = ahead * plan.block * plan.work > blocks.WORTH_COMPILING
        if not (few and long):
            return plan.block, coming
        return 1 if lasting <= plan.workers else plan.narrow, coming
