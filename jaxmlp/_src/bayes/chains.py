"""Runs chains in the training loop, and keeps a fixed number of their states."""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.run import Status
from jaxmlp._src.base.stacks import VectorLayout, to_vectors
from jaxmlp._src.base.types import Key
from jaxmlp._src.bayes.draw import Draw, UserPriorEnergy
from jaxmlp._src.bayes.hamiltonian import SEGMENT_STEPS, Hamiltonian
from jaxmlp._src.bayes.prior import Hierarchy
from jaxmlp._src.bayes.tempering import Ladder, Tempering
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import PenaltyLike
from jaxmlp._src.core.problem import build_problem
from jaxmlp._src.runtime.scheduler import fresh_state, schedule
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data
from jaxmlp._src.training.cases import padded_length, split_cases

# The leapfrog steps of all a chain's replicas, by default. More mix better, and take longer.
MIN_DEFAULT_STEPS = 320_000
MAX_DEFAULT_STEPS = 1_000_000
CHEAP_WORK = 3e9  # steps × cases × parameters that take a few seconds, as compiling does
WARM_UP_SHARE = 0.25  # of a chain: spent on reaching the posterior and on tuning, and then dropped
MIN_KEPT_STATES = 8  # of each chain, so that it can be diagnosed
# R-hat is too noisy to hold to 1.01 with fewer states than these, so they are recorded even if
# fewer are kept; but only while they have at most so many parameters in all.
DIAGNOSED_STATES, DIAGNOSED_PARAMETERS = 4000, 2**22
# Longer trajectories travel further, but hyperparameters and swaps come only between them. So their
# segments are limited, and a short chain has shorter ones in order to have enough of them.
MAX_SEGMENTS = 4
MIN_TRAJECTORIES = 400
# Below this many cases × parameters, checking after every segment would be much of the work.
CHEAP_STEP = 2**18

# Unknown scales begin at least this wide, and the noise this many times below the targets' sd.
# Both press the weights to fit the data, before the chain can explain the data as noise.
MIN_INITIAL_SCALE = 0.5
INITIAL_NOISE_DIVISOR = 10

LONG_WAIT = 300.0  # seconds of sampling that deserve a warning
TIMED_SHARE = 1 / 300  # of a long wait: enough to measure the speed, and soon enough to help


@dataclass(frozen=True)
class ChainLengths:
    """States are recorded in the warm-up too, since a chain may be cut short."""

    kept: int  # recorded states after the warm-up
    dropped: int  # recorded states in the warm-up
    thinning: int  # trajectories from one recorded state to the next
    segments: int  # steps of the training loop in a trajectory

    @property
    def warm_up(self) -> int:
        """In trajectories."""
        return self.dropped * self.thinning

    @property
    def record_steps(self) -> np.ndarray:
        """The steps to record. A trajectory's Metropolis test comes in the step after its end."""
        trajectories = np.arange(1, self.dropped + self.kept + 1) * self.thinning
        return trajectories * self.segments + 1


def default_steps(data: Data, nets: AnyModel, replicas: int) -> int:
    """A small problem gets more, for as long as they take less time than compiling does."""
    cheap_steps = CHEAP_WORK / _work_per_step(data, nets)
    return int(np.clip(cheap_steps, MIN_DEFAULT_STEPS, MAX_DEFAULT_STEPS)) // replicas


def _work_per_step(data: Data, nets: AnyModel) -> int:
    return len(data.x) * nets.parameter_count


def chain_lengths(steps: int, draws: int, chains: int, parameters: int) -> ChainLengths:
    """About `steps` leapfrog steps; or more, if that is too few for a trajectory per state."""
    kept = max(math.ceil(draws / chains), MIN_KEPT_STATES)
    dropped = math.ceil(kept * WARM_UP_SHARE / (1 - WARM_UP_SHARE))
    total_segments = steps / SEGMENT_STEPS
    segments_per_state = total_segments / (kept + dropped)
    longest_trajectory = np.clip(total_segments / MIN_TRAJECTORIES, 1, MAX_SEGMENTS)
    thinning = math.ceil(segments_per_state / longest_trajectory)
    segments = max(round(segments_per_state / thinning), 1)
    more = max(min(DIAGNOSED_STATES, DIAGNOSED_PARAMETERS // parameters) // (kept * chains), 1)
    finer = math.ceil(thinning / more)
    return ChainLengths(kept * thinning // finer, dropped * thinning // finer, finer, segments)


class Chains(NamedTuple):
    """What sampling gave. The counts are totals over the chains, after the warm-up."""

    states: Draw  # (chains, states, ...)
    finished: float  # the share of the steps that were taken
    divergences: int
    trajectories: int


class SamplingSupervisor(Supervisor):
    """Warns once if sampling will take long. Every step costs the same, so that is soon known."""

    _timing_start: tuple[float, float] | None = None  # a time, and the share done by then
    _estimated = False

    def report(self, stage: str, done: float, running: int | None = None) -> None:
        if not self._estimated:
            self._estimate_wait(done)
        super().report(stage, done, running)

    def _estimate_wait(self, done: float) -> None:
        now = time.monotonic()
        if self._timing_start is None:
            self._timing_start = (now, done)
        first_time, first_done = self._timing_start
        elapsed = now - first_time
        if done <= first_done or elapsed <= TIMED_SHARE * LONG_WAIT:
            return
        self._estimated = True
        seconds_left = elapsed * (1 - done) / (done - first_done)
        if seconds_left > LONG_WAIT:
            checks.warn(
                f"Sampling will take about {seconds_left / 60:,.0f} minutes, since every step "
                "reads every row. To wait less, pass fewer steps, chains, units or rows, or "
                "use fit. Ctrl-C and time_limit= keep the draws so far."
            )


def run_chains(
    data: Data,
    nets: AnyModel,
    prior: Hierarchy,
    prior_energy: PenaltyLike,
    lengths: ChainLengths,
    replicas: int,
    acceptance: float,
    key: Key,
    supervisor: Supervisor,
) -> Chains:
    """One chain from each of `nets`."""
    likelihood = data.schema.likelihood
    cases = split_cases(
        nets, data.cases(), likelihood, data.weights, None, padded_length(len(data.x))
    )
    own_prior = prior_energy.function if isinstance(prior_energy, UserPriorEnergy) else None
    fixed = nets.fixed_arrays(cases.cases.x, own_prior)
    starts = replace(_initial_draws(data, nets, prior), fixed=fixed)
    record_steps = lengths.record_steps
    steps = int(record_steps[-1])
    sampler = Hamiltonian(prior, lengths.segments, lengths.warm_up, acceptance)
    problem = build_problem(
        starts,
        cases,
        likelihood,
        Tempering(sampler, replicas, tempers_prior=own_prior is not None),
        steps=steps,
        penalty=prior_energy,
        check_every=MAX_SEGMENTS if _work_per_step(data, nets) < CHEAP_STEP else 1,
        record=record_steps,
        key=key,
    )
    state = schedule(problem, fresh_state(problem, starts), supervisor, "sampling")
    if np.any(state.progress.status == Status.DIVERGED):
        raise FloatingPointError(
            "The posterior density is not finite where a chain is. Check the starts, and any "
            "model, likelihood or prior of your own."
        )

    steps_taken = int(state.progress.steps_taken.min())
    recorded = int(np.sum(record_steps <= steps_taken))
    if recorded:
        # Chains that were cut short drop the same share of their states as whole ones do.
        dropped = recorded * lengths.dropped // len(record_steps)
        states = jax.tree.map(lambda leaf: leaf[:, dropped:recorded], state.path)
    else:
        states = jax.tree.map(lambda leaf: leaf[:, None], state.last)
    tested_trajectories = (steps_taken - 1) // lengths.segments
    return Chains(
        cast(Draw, states),
        finished=steps_taken / steps,
        divergences=int(cast(Ladder, state.iterate.optimizer).chains.divergences[:, 0].sum()),
        trajectories=len(nets) * max(tested_trajectories - lengths.warm_up, 0),
    )


def _initial_draws(data: Data, nets: AnyModel, prior: Hierarchy) -> Draw:
    """`nets`, with the hyperparameters at which the chains begin."""
    dtype = trees.float_type(nets)
    flat, layout = to_vectors(nets), VectorLayout.of(nets)

    def for_each_chain(values: np.ndarray) -> np.ndarray:
        return np.tile(values.astype(dtype), (len(nets), 1))

    widths = prior.widths if prior.shape is None else np.maximum(prior.widths, MIN_INITIAL_SCALE)
    draw = Draw(flat, for_each_chain(np.asarray(widths[prior.group])), None, layout)
    if not data.schema.family.is_open:
        return draw
    spread = data.schema.family.largest_parameter(data.y)
    noise = np.maximum(spread / INITIAL_NOISE_DIVISOR, prior.noise)
    return replace(draw, learned=for_each_chain(data.schema.family.parameter_for(noise)))
