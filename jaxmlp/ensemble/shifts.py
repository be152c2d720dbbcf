"""A sign that the rows of x and y are out of step: y goes with the inputs of a nearby row."""

import numpy as np

from jaxmlp.ensemble.data import Data

SHIFTS = (1, -1, 2, -2, 3, -3)  # as a header, or a few rows lost from one table, would cause
# These bound the time that looking takes.
MOST_VALUES = 2**20
FEWEST_ROWS = 200
MOST_RESPONSES = 4
CLIP = 2  # in sds, so that no two rows make a correlation between them
SIGNIFICANCE = 1e-4
# Series that drift go together at every shift, so a shift must beat none by this factor.
CLEARLY = 2


def shift_of_y(data: Data) -> int:
    """How many rows further down each target stands than the inputs that it goes with; or 0."""
    rows = slice(max(MOST_VALUES // data.x.shape[1], FEWEST_ROWS))
    x = _clipped_scores(np.asarray(data.x[rows], float))
    y = _clipped_scores(data.responses(MOST_RESPONSES)[0][rows])

    def strength(shift: int) -> float:
        """The largest correlation of an input with a response, in its standard errors."""
        return abs(x.T @ np.roll(y, -shift, axis=0)).max() / len(x) ** 0.5

    best = max(SHIFTS, key=strength)
    # The Gaussian tail bound, over all that were tried.
    by_chance = np.sqrt(2 * np.log(2 * len(SHIFTS) * x.shape[1] * y.shape[1] / SIGNIFICANCE))
    return best if strength(best) > max(by_chance, CLEARLY * strength(0)) else 0


def _clipped_scores(values: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(values)
    scores = np.ma.filled((known - known.mean(axis=0)) / known.std(axis=0), 0).clip(-CLIP, CLIP)
    return scores - scores.mean(axis=0)
