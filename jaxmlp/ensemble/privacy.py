"""The minimum count, and a way to describe a range without giving away its ends.

A model may be saved and passed on, so what it needs for predicting must not single out a row.
"""

import numpy as np

# The fewest rows that a kept level, or a kept statistic of the target, may come from. A larger
# count hides a row among more others, and loses more of what rare levels say.
MIN_COUNT = 5


def rounded_outward(ranges: np.ndarray, steps: int) -> np.ndarray:
    """(2, ...) lower and upper ends, moved out to a grid that has `steps` to twice as many in each.

    The grid's spacing is a power of two, so it does not give away the exact width either.
    """
    low, high = np.asarray(ranges, float)
    has_width = np.isfinite(high - low) & (high > low)
    spacing = 2 ** np.floor(np.log2(np.where(has_width, high - low, 1) / steps))
    rounded = [np.floor(low / spacing) * spacing, np.ceil(high / spacing) * spacing]
    return np.where(has_width, rounded, [low, high])
