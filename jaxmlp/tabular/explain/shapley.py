"""Shapley values of a function of columns, against background rows.

A set S of columns is worth v(S): the mean prediction when those columns come from the row, and the
others from a background row. A column's value is what it adds to v, averaged over all the orders in
which the columns can be added.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from jaxmlp._util import row_chunks

AT_A_TIME = 2**22  # cases × columns
ROUNDING = 1e-5  # relative; totals that differ by less are the same in float32

# From (cases, columns) booleans that say which come from the row, and the number of the background
# row that gives the others: (cases, outputs).
Game: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


def exact_values(game: Game, columns: int, shares: np.ndarray) -> np.ndarray:
    """(columns, outputs), from every set of columns with every background row."""
    sets = (np.arange(2**columns)[:, None] >> np.arange(columns)) % 2 == 1
    found = game(np.repeat(sets, len(shares), axis=0), np.tile(np.arange(len(shares)), len(sets)))
    worth = shares @ found.reshape(len(sets), len(shares), -1)
    # The share of the orders in which a column comes right after one given set of each size.
    after = np.array(
        [1 / (columns * math.comb(columns - 1, size)) for size in range(columns)] + [0]
    )
    sizes = sets.sum(axis=1, keepdims=True)
    return np.where(sets, after[sizes - 1], -after[sizes]).T @ worth


def draw_orders(
    rng: np.random.Generator, columns: int, shares: np.ndarray, samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, each column's place in a random order; and a background row.

    Each background row comes as often as its share says, give or take one.
    """
    places = rng.permuted(np.tile(np.arange(columns), (samples, 1)), axis=1)
    shuffled = rng.permutation(len(shares))
    spaced = (np.arange(samples) + rng.uniform()) / samples
    return places, shuffled[np.searchsorted(np.cumsum(shares[shuffled])[:-1], spaced)]


def sampled_values(
    game: Game, places: np.ndarray, background: np.ndarray, total: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values, which add up to `total`, and their standard errors: (columns, outputs).

    Each order is also taken in reverse, which cancels the error from interactions of two columns.
    """
    samples, columns = places.shape
    gains = np.zeros((samples, columns, len(total)))
    for some in row_chunks(samples, columns**2, AT_A_TIME):
        for own in (places[some], columns - 1 - places[some]):
            sets = own[:, None] < np.arange(columns + 1)[:, None]
            worth = game(sets.reshape(-1, columns), np.repeat(background[some], columns + 1))
            steps = np.diff(worth.reshape(len(own), columns + 1, -1), axis=1)
            gains[some] += np.take_along_axis(steps, own[..., None], axis=1) / 2

    # The sampled background rows miss the true total a little. That total serves as a control
    # variate: each column is corrected by its regression on the sum of all columns.
    deviations = gains - gains.mean(axis=0)
    of_sum = deviations.sum(axis=1, keepdims=True)
    variance = np.mean(of_sum**2, axis=0)
    variance[variance <= (ROUNDING * abs(gains).max()) ** 2] = np.inf
    slopes = np.mean(deviations * of_sum, axis=0) / variance
    values = gains.mean(axis=0) + slopes * (total - gains.mean(axis=0).sum(axis=0))
    return values, np.std(deviations - slopes * of_sum, axis=0, ddof=1) / math.sqrt(samples)
