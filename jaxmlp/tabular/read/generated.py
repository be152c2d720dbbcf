"""Generated features: the difference, ratio or product of two columns, as a rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxmlp._util import Array, as_record, loops, numpy_for

DIFFERENCE, RATIO, PRODUCT, ALONE = range(4)  # the last takes its first column as it is
SIGNS = {DIFFERENCE: "−", RATIO: "/", PRODUCT: "×"}
RANK_WIDTH = 12**0.5  # ranks that are uniform on so wide a range have sd 1


class Formula(NamedTuple):
    operation: int
    left: int  # numbered among the columns that are numbers or dates
    right: int


@as_record
@dataclass(frozen=True, eq=False)
class Generated:
    formulas: np.ndarray  # (3, features): the fields of each `Formula`
    knots: np.ndarray  # (knots, features): rising values, whose ranks are evenly spaced


def combined(operation: Array, a: Array, b: Array) -> Array:
    """NaN where an operand is missing, or a ratio divides by 0."""
    xp = numpy_for(operation, a, b)
    is_unknown = xp.isnan(a) | xp.isnan(b) | ((operation == RATIO) & (b == 0))
    # Even in a branch that is not taken, a NaN or a division by 0 would reach the gradient.
    a, b = xp.where(is_unknown, 1, a), xp.where(is_unknown, 1, b)
    with np.errstate(over="ignore"):
        scaled = a * xp.where(operation == PRODUCT, b, 1) / xp.where(operation == RATIO, b, 1)
        return xp.where(is_unknown, np.nan, xp.where(operation == DIFFERENCE, a - b, scaled))


def generated_features(generated: Generated, measurements: Array) -> Array:
    """(cases, features). A rank is bounded however wild a ratio is, and is 0 if unknown."""
    xp, largest = numpy_for(measurements), np.finfo(measurements.dtype).max / 2
    knots = generated.knots.clip(-largest, largest).astype(measurements.dtype)
    operation, left, right = generated.formulas
    values = combined(operation[None], measurements[:, left], measurements[:, right])
    known = ~xp.isnan(values)
    values = xp.where(known, values, 0)

    def share_passed(low: Array, high: Array, width: Array) -> Array:
        return (xp.minimum(xp.maximum(values, low), high) - low) / width

    lows, highs = knots[:-1, None], knots[1:, None]
    widths = np.where(highs > lows, highs - lows, 1)
    passed = loops.summed(share_passed, values, lows, highs, widths)
    return xp.where(known, RANK_WIDTH * (passed / (len(knots) - 1) - 0.5), 0)


def formula_names(generated: Generated, columns: Sequence[str]) -> list[str | None]:
    """Such as "debt / income", from the names of the measurements. None for a column alone."""
    return [
        f"{columns[left]} {SIGNS[operation]} {columns[right]}" if operation in SIGNS else None
        for operation, left, right in generated.formulas.T.tolist()
    ]
