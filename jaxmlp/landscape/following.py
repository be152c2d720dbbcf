"""Eigenvector following from many points at once, as members of one training run."""

from collections.abc import Collection
from typing import cast

import jax
import numpy as np

from jaxmlp._util import Array
from jaxmlp.core import PerMember, to_vectors
from jaxmlp.landscape.curvature import StationaryPoint
from jaxmlp.landscape.evaluator import Landscape, scale_of
from jaxmlp.optimizers import TINY, EigenvectorFollowing
from jaxmlp.runtime import Supervisor, schedule, start_run, worker_devices

SMALL_STEP = 1e-4  # relative to `scale_of`: well above rounding, and well within one basin
POLISH_STEPS = 20  # the last steps are Newton's, so few are needed
# Members in a block share the cost of a call, but all wait for the slowest and must fit the cache.
BLOCK_NUMBERS = 2**18  # members × cases × parameters²
MAX_BLOCK = 16  # members
GROUP_SIZE = 1024  # points in one run. Settings are padded to it, so all runs share their programs


def follow(
    landscape: Landscape,
    vectors: np.ndarray,
    max_step: np.ndarray,
    steps: int,
    uphill: np.ndarray | None = None,
) -> np.ndarray:
    """Where each point ends. Each has its own `max_step`, and its own `uphill` if it climbs."""
    settings = np.maximum(max_step, TINY), np.zeros_like(vectors) if uphill is None else uphill
    numbers = len(landscape.problem.estimation) * vectors.shape[1] ** 2
    block = int(np.clip(BLOCK_NUMBERS // numbers, 1, MAX_BLOCK))
    # The progress bar shows the whole search, so these runs share only the clock.
    quiet = Supervisor(time_limit=None, progress=False, checkpoint=None)
    quiet.seconds_left = landscape.supervisor.seconds_left  # type: ignore[method-assign]
    ends = np.empty_like(vectors)
    for first in range(0, len(vectors), GROUP_SIZE):
        count = min(len(vectors) - first, GROUP_SIZE)
        padded = first + np.arange(GROUP_SIZE) % count
        # Fewer members than workers would be compiled differently, so points are repeated.
        members = np.arange(max(count, len(worker_devices()) * jax.process_count())) % count
        own = (cast(Array, PerMember(values[padded], members)) for values in settings)
        problem = landscape.problem_for(EigenvectorFollowing(*own), steps)
        start = start_run(problem, landscape.models(vectors[first + members]))
        run = schedule(problem, start, quiet, block=block)
        ends[first : first + count] = to_vectors(run.last)[:count]
    return ends


def _small_steps(saddles: Collection[StationaryPoint]) -> tuple[np.ndarray, ...]:
    """Their points, their directions of most negative curvature, and a small length for each."""
    vectors = np.array([saddle.vector for saddle in saddles])
    directions = np.array([saddle.eigenvectors[:, 0] for saddle in saddles])
    return vectors, directions, SMALL_STEP * scale_of(vectors)


def polish(landscape: Landscape, saddles: Collection[StationaryPoint]) -> np.ndarray:
    """Remove the gradient that is left, as after a move along a valley, in very short steps."""
    vectors, directions, lengths = _small_steps(saddles)
    return follow(landscape, vectors, lengths, POLISH_STEPS, directions)


def push_off(saddles: Collection[StationaryPoint]) -> tuple[np.ndarray, np.ndarray]:
    """The points a small step down from each saddle: on one side, and on the other."""
    vectors, directions, lengths = _small_steps(saddles)
    return vectors + lengths[:, None] * directions, vectors - lengths[:, None] * directions
