"""Eigenvector following from many points at once, as members of one training run."""

from typing import cast

import jax
import numpy as np

from jaxmlp._util import Array
from jaxmlp.core import PerMember
from jaxmlp.landscape.census import train_vectors, with_optimizer
from jaxmlp.landscape.curvature import StationaryPoint
from jaxmlp.landscape.evaluator import Landscape, scale_of
from jaxmlp.optimizers import TINY, EigenvectorFollowing
from jaxmlp.runtime import Supervisor, worker_devices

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
    supervisor = _WithoutProgressBar(landscape.supervisor)
    ends = np.empty_like(vectors)
    for first in range(0, len(vectors), GROUP_SIZE):
        count = min(len(vectors) - first, GROUP_SIZE)
        padded = first + np.arange(GROUP_SIZE) % count
        # Fewer members than workers would be compiled differently, so points are repeated.
        members = np.arange(max(count, len(worker_devices()) * jax.process_count())) % count
        own = (cast(Array, PerMember(values[padded], members)) for values in settings)
        problem = with_optimizer(landscape.problem, EigenvectorFollowing(*own), steps)
        reached = train_vectors(landscape, problem, vectors[first + members], supervisor, "", block)
        ends[first : first + count] = reached[:count]
    return ends


def polish(landscape: Landscape, saddles: list[StationaryPoint]) -> np.ndarray:
    """Remove the gradient that is left, as after a move along a valley, in very short steps."""
    vectors = np.array([saddle.vector for saddle in saddles])
    directions = np.array([saddle.lowest_direction for saddle in saddles])
    return follow(landscape, vectors, SMALL_STEP * scale_of(vectors), POLISH_STEPS, directions)


class _WithoutProgressBar(Supervisor):
    """Another supervisor's clock. Its bar shows the whole search, so single runs must leave it."""

    def __init__(self, other: Supervisor) -> None:
        super().__init__(time_limit=None, progress=False, checkpoint=None)
        self._other = other

    def seconds_left(self) -> float:
        return self._other.seconds_left()
