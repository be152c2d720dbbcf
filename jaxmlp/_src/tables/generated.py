"""Generated features: the difference, ratio or product of two columns, as a rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array

DIFFERENCE, RATIO, PRODUCT, ALONE = range(4)  # the last takes its first column as it is
SIGNS = {DIFFERENCE: "−", RATIO: "/", PRODUCT: "×"}
RANK_WIDTH = 12**0.5  # ranks that are uniform on so wide a range have sd 1


@dataclass(frozen=True, eq=False)
class Generated:
    """Both arrays hold floats, so that they can be leaves of an ensemble."""

    formulas: np.ndarray  # (3, features): the operation, and which two measurements it takes
    knots: np.ndarray  # (knots, features): rising values, whose ranks are evenly spaced


def combined(operation: Array, a: Array, b: Array) -> Array:
    """NaN where an operand is missing, or a ratio divides by 0."""
    xp = numpy_for(operation, a, b)
    with np.errstate(all="ignore"):
        ratio = xp.where(b == 0, np.nan, a / xp.where(b == 0, 1, b))
        others = xp.where(operation == RATIO, ratio, xp.where(operation == PRODUCT, a * b, a))
        return xp.where(operation == DIFFERENCE, a - b, others)


def generated_features(generated: Generated, measurements: Array) -> Array:
    """(cases, features). A rank is bounded however wild a ratio is, and is 0 if unknown."""
    xp = numpy_for(measurements, generated.formulas)
    operation, left, right = xp.asarray(generated.formulas).astype(np.int32)
    measurements, knots = xp.asarray(measurements), generated.knots.astype(measurements.dtype)
    values = combined(operation[None], measurements[:, left], measurements[:, right])
    known = ~xp.isnan(values)
    values = xp.where(known, values, 0)
    passed = sum(
        (xp.minimum(xp.maximum(values, low), high) - low) / xp.where(high > low, high - low, 1)
        for low, high in zip(knots[:-1, None], knots[1:, None])
    )
    return xp.where(known, RANK_WIDTH * (passed / (len(knots) - 1) - 0.5), 0)


def formula_names(generated: Generated, columns: Sequence[str]) -> list[str | None]:
    """Such as "debt / income", from the names of the measurements. None for a column alone."""
    return [
        f"{columns[left]} {SIGNS[operation]} {columns[right]}" if operation in SIGNS else None
        for operation, left, right in generated.formulas.T.astype(int).tolist()
    ]
