"""Runs chains in the training loop, and keeps a fixed number of their states."""

import math
import time
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxmlp._util import Key, checks
from jaxmlp.bayes.draw import Draw, OwnPrior, PriorEnergy
from jaxmlp.bayes.hamiltonian import SEGMENT_STEPS, Hamiltonian
from jaxmlp.bayes.prior import Hierarchy, Prior, hierarchy_of
from jaxmlp.bayes.tempering import Ladder, Tempering
from jaxmlp.core import AnyModel, Cases, Likelihood, Status, VectorLayout, build_problem, to_vectors
from jaxmlp.likelihoods import first_noise, has_open_noise, largest_noise
from jaxmlp.runtime import Supervisor, padded_length, schedule, split_cases, start_run

# The leapfrog steps of all a chain's replicas, by default. More mix better, and take longer.
DEFAULT_STEPS = 320_000, 1_000_000  # the fewest and the most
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
# The gaps between temperatures narrow as the root of the number of parameters grows. So a ladder
# reaches far only in a small model, and a large one does better to spend its steps on few replicas.
REPLICAS_OF_ONE_PARAMETER, DEFAULT_REPLICAS = 20, (2, 8)

# Unknown scales begin at least this wide, and the noise this many times below the targets' sd.
# Both press the weights to fit the data, before the chain can explain the data as noise.
MIN_INITIAL_SCALE = 0.5
INITIAL_NOISE_DIVISOR = 10
# The user's own prior has no scales, but the step sizes need some.
UNIT_SCALES = Prior(weights=1.0, biases=1.0, shape=math.inf)

LONG_WAIT = 300.0  # seconds of sampling that deserve a warning
TIMED_SHARE = 1 / 300  # of a long wait: enough to measure the speed, and soon enough to help


def chain_lengths(steps: int, draws: int, chains: int, parameters: int) -> tuple[int, ...]:
    """For about `steps` leapfrog steps; or more, if that is too few for a trajectory per state.

    It gives the states to record after the warm-up, and within it, since a chain may be cut short;
    the trajectories from one of them to the next; and the segments of a trajectory.
    """
    kept = max(math.ceil(draws / chains), MIN_KEPT_STATES)
    dropped = math.ceil(kept * WARM_UP_SHARE / (1 - WARM_UP_SHARE))
    total_segments = steps / SEGMENT_STEPS
    segments_per_state = total_segments / (kept + dropped)
    longest_trajectory = np.clip(total_segments / MIN_TRAJECTORIES, 1, MAX_SEGMENTS)
    thinning = math.ceil(segments_per_state / longest_trajectory)
    segments = max(round(segments_per_state / thinning), 1)
    more = max(min(DIAGNOSED_STATES, DIAGNOSED_PARAMETERS // parameters) // (kept * chains), 1)
    finer = math.ceil(thinning / more)
    return kept * thinning // finer, dropped * thinning // finer, finer, segments


class Chains(NamedTuple):
    """What sampling gave. The counts are totals over the chains, after the warm-up."""

    states: Draw  # (chains, states, ...)
    finished: float  # the share of the steps that were taken
    divergences: int
    trajectories: int


class SamplingSupervisor(Supervisor):
    """Warns once if sampling will take long. Every step costs the same, so that is soon known."""

    _first: tuple[float, float] | None = None  # the first report's time, and its share done
    _estimated = False

    def report(self, stage: str, done: float, running: int | None = None) -> None:
        self._first = self._first or (time.monotonic(), done)
        elapsed, gained = time.monotonic() - self._first[0], done - self._first[1]
        if not self._estimated and gained > 0 and elapsed > TIMED_SHARE * LONG_WAIT:
            self._estimated = True
            if (seconds_left := elapsed * (1 - done) / gained) > LONG_WAIT:
                checks.warn(
                    f"Sampling will take about {seconds_left / 60:,.0f} minutes, since every step "
                    "reads every row. To wait less, pass fewer steps, chains, units or rows, or "
                    "use fit. Ctrl-C and time_limit= keep the draws so far."
                )
        super().report(stage, done, running)


def run_chains(
    nets: AnyModel,
    cases: Cases,
    weights: np.ndarray,
    likelihood: Likelihood,
    prior: Prior | OwnPrior,
    column_of: np.ndarray | None,
    replicas: int | None,
    draws: int,
    steps: int | None,
    acceptance: float,
    key: Key,
    supervisor: Supervisor,
) -> Chains:
    """One chain from each of `nets`. See `hierarchy_of` for `column_of`, and `posterior`."""
    own, scale_prior = (None, prior) if isinstance(prior, Prior) else (prior, UNIT_SCALES)
    hierarchy = hierarchy_of(scale_prior, nets[0], column_of)
    suitable = round(REPLICAS_OF_ONE_PARAMETER / math.sqrt(nets.parameter_count))
    replicas = replicas or int(np.clip(suitable, *DEFAULT_REPLICAS))
    work = len(weights) * nets.parameter_count  # of one step
    # A small problem gets more steps, for as long as they take less time than compiling does.
    steps = steps or int(np.clip(CHEAP_WORK / work, *DEFAULT_STEPS)) // replicas
    kept, dropped, thinning, segments = chain_lengths(steps, draws, len(nets), nets.parameter_count)
    # A trajectory's Metropolis test comes in the step after its end.
    record_steps = np.arange(1, dropped + kept + 1) * thinning * segments + 1
    loop_steps, warm_up = int(record_steps[-1]), dropped * thinning

    data = split_cases(nets, cases, likelihood, weights, None, padded_length(len(weights)))
    fixed = nets.fixed_arrays(data.cases.x, own)
    starts = _initial_draws(nets, cases, likelihood, hierarchy, fixed)
    sampler = Hamiltonian(hierarchy, segments, warm_up, acceptance)
    problem = build_problem(
        starts,
        data,
        likelihood,
        Tempering(sampler, replicas, tempers_prior=own is not None),
        steps=loop_steps,
        penalty=PriorEnergy(own),
        check_every=MAX_SEGMENTS if work < CHEAP_STEP else 1,
        record=record_steps,
        key=key,
    )
    run = schedule(problem, start_run(problem, starts), supervisor, "sampling")
    if np.any(run.status == Status.DIVERGED):
        raise FloatingPointError(
            "The posterior density is not finite where a chain is. Check the starts, and any "
            "model, likelihood or prior of your own."
        )

    steps_taken = int(run.steps_taken.min())
    if recorded := int(np.sum(record_steps <= steps_taken)):
        # Chains that were cut short drop the same share of their states as whole ones do.
        first = recorded * dropped // len(record_steps)
        states = jax.tree.map(lambda leaf: leaf[:, first:recorded], run.history.networks)
    else:
        states = jax.tree.map(lambda leaf: leaf[:, None], run.last)
    divergences = int(cast(Ladder, run._optimizer_state).chains.divergences[:, 0].sum())
    trajectories = len(nets) * max((steps_taken - 1) // segments - warm_up, 0)
    return Chains(cast(Draw, states), steps_taken / loop_steps, divergences, trajectories)


def _initial_draws(
    nets: AnyModel, cases: Cases, likelihood: Likelihood, prior: Hierarchy, fixed: tuple[int, ...]
) -> Draw:
    """`nets`, with the hyperparameters at which the chains begin."""
    learned, flat = None, to_vectors(nets)
    if has_open_noise(likelihood):
        y = cases.y if cases.observed is None else np.where(cases.observed, cases.y, np.nan)
        spread = largest_noise(likelihood, np.asarray(y))
        learned = first_noise(likelihood, np.maximum(spread / INITIAL_NOISE_DIVISOR, prior.noise))
    widths = prior.widths if prior.shape is None else np.maximum(prior.widths, MIN_INITIAL_SCALE)
    scales, learned = jax.tree.map(
        lambda values: np.tile(values.astype(flat.dtype), (len(nets), 1)),
        (widths[prior.group], learned),
    )
    return Draw(flat, scales, learned, VectorLayout.of(nets), fixed)
