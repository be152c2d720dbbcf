"""Telling real differences between floats from those that rounding made."""

import numpy as np

# Relative differences that arithmetic alone can cause: 4 and 128 units in the last place. Float64
# can afford the wider margin, since no measurement is that precise.
FLOAT32_ROUNDING = 2.0**-21
FLOAT64_ROUNDING = 2.0**-45
# Values that differ by more than this share of their size vary, in either precision.
SURELY_VARIES = 1e-6
# A difference that should be 0, such as 0.1 + 0.2 - 0.3, is a whole multiple of this.
RESIDUE_STEP = 2.0**-60


def rounding_error(values: np.ndarray, size: float) -> float:
    """How far apart rounding alone can put these floats, near a value of this `size`."""
    if are_whole(values):
        return 0.0
    with np.errstate(over="ignore"):
        were_float32 = (values == values.astype(np.float32)).all()
    return size * (FLOAT32_ROUNDING if were_float32 else FLOAT64_ROUNDING)


def are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())


def are_different_whole(values: np.ndarray) -> bool:
    """As serial numbers are."""
    return are_whole(values) and len(np.unique(values)) == len(values)


def is_constant(values: np.ndarray) -> bool:
    """Whether these floats are equal but for rounding."""
    span = np.ptp(values)
    size = abs(values).max()
    # A tiny measurement uses all the bits of a float, and the residue of a subtraction only a few.
    if size < FLOAT64_ROUNDING and are_whole(values / RESIDUE_STEP):
        return True
    return bool(span <= SURELY_VARIES * size and span <= rounding_error(values, size))
