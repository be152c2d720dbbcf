"""Feeds blocks of members to every core and device, and retires those that have finished.

Training goes in rounds. In each, all running members advance to the same step; between rounds
they are regrouped, and the store can hand over their run to be saved or returned.
"""

import math
import time
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import BEFORE_START, Problem, Run, is_running, position
from jaxmlp.runtime import blocks, digests, hosts
from jaxmlp.runtime.stores import Store, store_and_devices
from jaxmlp.runtime.supervisor import Supervisor

SHORTEST_CALL = 0.02  # seconds; handing a block over takes about half a millisecond
LONGEST_ROUND = 0.4  # seconds; what Ctrl-C has to wait for
SHORTEST_TIMING = 1e-4  # seconds, below which a clock says nothing
MILESTONE_RATIO = 4  # between the steps at which the block size may change
FEW_RUNNING = 1 / 4  # of what the workers' blocks hold


def position_of(run: Run) -> int:
    """The step from which the running members go on. Any that are further on wait for the rest."""
    running = is_running(run)
    return int(position(run)[running].min() if running.any() else run.steps_taken.max())


def schedule(
    problem: Problem,
    run: Run,
    supervisor: Supervisor,
    stage: str = "training",
    *,
    stop: int | None = None,
    timed: bool = True,
    block: int | None = None,
) -> Run:
    """Train until all members finish, or reach step `stop`, or, if `timed`, time is up.

    `run` is changed in place. Its start is always checked, however little time there is.
    A fixed `block` size lets stacks of any length share one program.
    """
    steps = int(problem.limits.steps)
    stop = steps if stop is None else stop
    checkpoint, digest = supervisor.checkpoint, ""
    stage = supervisor.part + stage
    with trees.precision_of(run.best):
        if checkpoint or jax.process_count() > 1:
            digest = digests.call_digest(problem, run)
            fingerprint = digests.call_fingerprint(problem, run)
            if checkpoint:
                run = checkpoint.resume(stage, digest, fingerprint, run)
            hosts.check_same(digest, fingerprint, position_of(run))

        rounds = Rounds(problem, run, block)
        first = rounds.position
        while len(rounds.running) and rounds.position < stop:
            seconds = supervisor.seconds_left() if timed else math.inf
            if seconds <= 0 and rounds.position >= 0:
                break
            rounds.advance(stop, seconds)
            if checkpoint and checkpoint.is_due():
                rounds.store.fetch()
                checkpoint.write(stage, digest, run)
            supervisor.report(stage, rounds.position / max(steps, 1), len(rounds.running))
        rounds.store.fetch()
    if checkpoint and rounds.position > first:
        checkpoint.write(stage, digest, run)
    if stop == steps:
        supervisor.close_bar()
    return run


class Rounds:
    """Chooses the length and the block size of each round, by how long the last one took."""

    def __init__(self, problem: Problem, run: Run, block: int | None = None) -> None:
        store_class, devices = store_and_devices()
        self.problem, self.run = problem, run
        self.plan = blocks.plan(problem, trees.take(run, 0), len(run), devices)
        if block:
            self.plan = replace(self.plan, block=block, narrow=block)
        self.store: Store = store_class(problem, run, self.plan)
        self.position, self.running = position_of(run), np.flatnonzero(is_running(run))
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
        ready = self.running[self.run.steps_taken[self.running] < max(end, 1)]
        self.store.advance(ready, self.block, np.array([self.position, end], np.int32))
        self.store.fetch_progress(latest=not self.seconds_per_step)
        spent = hosts.largest(time.monotonic() - began)[0]
        # A round may return before it is done, and look fast. So the estimate halves at most.
        pace = max(spent, SHORTEST_TIMING) / waves / max(end - self.position, 1)
        self.seconds_per_step = (
            max(pace, self.seconds_per_step / 2) if self.store.runs_ahead else pace
        )
        self.running = np.flatnonzero(is_running(self.run))
        self.position = max(end, position_of(self.run)) if len(self.running) else end

    def _end(self, waves: int, seconds: float) -> int:
        """Where the round ends. It grows with the run, so that few steps go to finished members."""
        if seconds <= 0:
            return 0
        steps = 0.0
        if pace := self.seconds_per_step:
            longest = max(LONGEST_ROUND / waves, SHORTEST_CALL) / pace
            steps = min(max(self.position / 2, SHORTEST_CALL / pace), longest)
            steps = min(steps, seconds / waves / pace)
        begin = max(self.position, 0)
        end = begin + max(int(steps), int(self.problem.check_interval(begin)))
        return end - end % int(self.problem.check_interval(end))

    def _block(self) -> tuple[int, int]:
        """The block size, and the step up to which it holds.

        The size affects rounding. So it changes only at fixed milestones, and never by the
        clock: the same call, unbroken or resumed, then gives the same numbers.
        """
        plan = self.plan
        if plan.narrow == plan.block:
            return plan.block, int(self.problem.limits.steps)
        self.store.fetch_progress(latest=True)
        passed, coming = 0, self.interval
        while coming <= self.position:
            passed, coming = coming, MILESTONE_RATIO * coming
        lasting = np.sum(is_running(self.run) | (self.run.steps_taken > passed))
        ahead = int(self.problem.limits.steps) - passed
        if self.problem.optimizer.converges:
            ahead = min(ahead, passed)
        few = lasting <= plan.workers * plan.block * FEW_RUNNING
        long = ahead * plan.block * plan.work > blocks.WORTH_COMPILING
        if not (few and long):
            return plan.block, coming
        return 1 if lasting <= plan.workers else plan.narrow, coming
