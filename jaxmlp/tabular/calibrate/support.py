"""The values that a measurement can take: its bounds, and whether it is a whole number."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from jaxmlp._util import Array, Numeric, as_record, numpy_for, trees
from jaxmlp.core import softplus
from jaxmlp.ensemble import privacy

# A new row passes all of n earlier ones with a chance of 1 / (n + 1). With fewer rows than these,
# that is too likely to rule out, and so are whole numbers by coincidence.
FEWEST_ROWS = 20
# A bound has at least so many times the rows of the next value. Whole numbers need only fail to
# thin out; other values must pile up, or they may just be rounded.
WHOLE_PILE, PILE = 0.5, 2
CHANCE = 2  # sds, by which the rows on a bound must outnumber those that the spread puts there
EVIDENCE = 6  # the log likelihood ratio that a bound must then reach: odds of 400 to 1
NEAREST_VALUES = 5  # whose spacing shows how finely the target is recorded near an end
SPREAD_GROUPS = 10  # of rows with similar means, each of which has its own spread
NEAR_ZERO = 2  # sds of the target; a bound that is further from every value would change nothing
LARGEST_WHOLE = 1e5  # steps; with more of them, float32 cannot tell one from the next
ON_BOUND = 1e-6  # a value so near a bound, relative to its size, differs only by float32's rounding
# Where no target is 0, the bound is this share of the least ones, so that no draw is 0 either.
ABOVE_ZERO = 1e-3
LEAST_ROOM = 0.1  # of `Support.margin`, that a mean keeps from a bound


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Support:
    """Of one target, on the network's scale. A field that is None sets no limit."""

    low: Numeric | None = None
    high: Numeric | None = None
    step: Numeric | None = None  # between possible values
    origin: Numeric = 0.0  # one of those values
    margin: Numeric = 1.0  # the distance from a bound at which a mean begins to bend away

    def sides(self) -> list[tuple[int, Numeric]]:
        """Each bound, after the direction in which the possible values lie from it."""
        return [(s, end) for s, end in ((1, self.low), (-1, self.high)) if end is not None]

    def in_words(self, centre: float, scale: float, sd: float) -> list[str]:
        """For the summary, in the user's units, in which the target has this `sd`."""
        words = []
        if self.step is not None:
            step = round(float(self.step) * scale)
            words.append("whole numbers" if step == 1 else f"in steps of {step:,}")
        for sign, end in self.sides():
            value = float(end) * scale + centre
            value = 0 if abs(value) < ABOVE_ZERO * NEAR_ZERO * sd else value
            words.append(f"{'from' if sign > 0 else 'up to'} {value:.6g}")
        return words

    def has_mass(self, y: Array) -> Array:
        """Whether each value has a probability, if only of 0, and not a density."""
        found = numpy_for(y).full(y.shape, self.step is not None)
        for sign, end in self.sides():
            found = found | (sign * beyond_rounding(y, end) < 1)
        return found

    def clipped(self, y: Array) -> Array:
        for sign, end in self.sides():
            y = sign * numpy_for(y, end).maximum(sign * y, sign * end)
        return y

    def rounded(self, y: Array, to_whole: Callable[[Array], Array]) -> Array:
        if self.step is None:
            return y
        return self.origin + self.step * to_whole((y - self.origin) / self.step)

    def inside(self, mean: Array) -> Array:
        """A smooth clip, since only a certain outcome has its mean on a bound."""
        xp, bent = numpy_for(mean, self.margin), mean
        for sign, end in self.sides():
            beyond = LEAST_ROOM - sign * (mean - end) / self.margin
            bent = bent + sign * self.margin * softplus(beyond)
        for sign, end in self.sides():  # far outside, rounding leaves that sum anywhere
            bent = sign * xp.maximum(sign * bent, sign * end + LEAST_ROOM * self.margin / 2)
        return bent


def beyond_rounding(y: Array, end: Numeric) -> Array:
    """y less a bound, in units such that -1 to 1 is on it."""
    return (y - end) / (ON_BOUND * (1 + abs(end)))


def find_support(
    y: np.ndarray, centre: float, scale: float, may_drift: bool, means: np.ndarray | None = None
) -> Support:
    """From a target's values and their out-of-fold `means`, or NaN, both in the user's units.

    With `may_drift` the rows are taken to be in time order, and the target may yet turn negative.
    """
    known = ~np.isnan(y)
    values, counts = np.unique(y[known], return_counts=True)
    if len(values) < 2 or counts.sum() < FEWEST_ROWS:
        return Support()
    y = y[known]
    means = np.full(len(y), y.mean()) if means is None else means[known]
    whole = not (values % 1).any() and abs(values).max() < 2**53 and np.ptp(values) < LARGEST_WHOLE
    # Marks may go in twos, and prices in fives.
    step = int(np.gcd.reduce(values.astype(np.int64))) if whole else None

    def bound(sign: int) -> float | None:
        inward, (ties, neighbours) = values[::-sign], counts[::-sign][:2]
        if ties < max(privacy.MIN_COUNT, (WHOLE_PILE if whole else PILE) * neighbours):
            return None
        if inward[0] == 0:  # which needs no more evidence, since so many targets end there
            return 0
        if may_drift and _visits(sign * y) < privacy.MIN_COUNT:
            return None
        spacing = float(step or np.median(abs(np.diff(inward[: NEAREST_VALUES + 1]))))
        return inward[0] if _evidence(sign * y, sign * means, spacing) > EVIDENCE else None

    def scaled(value: float | None) -> float | None:
        return None if value is None else (value - centre) / scale

    low, high = bound(-1), bound(1)
    if low is None and not may_drift and 0 <= values[0] < NEAR_ZERO * y.std():
        least = np.mean(np.repeat(values, counts)[: privacy.MIN_COUNT])
        low = 0 if whole or values[0] < ABOVE_ZERO * least else ABOVE_ZERO * least
    if step is None:
        return Support(scaled(low), scaled(high))
    origin = (step * round(centre / step) - centre) / scale
    return Support(scaled(low), scaled(high), step / scale, origin)


def _visits(y: np.ndarray) -> int:
    """How often y comes back to its greatest value. A running total only pauses there, once."""
    at_end = y == y.max()
    # Only the next greatest values come between two visits, and not those of some smaller series.
    at_end = at_end[np.sort(np.argsort(-y, kind="stable")[: 2 * at_end.sum()])]
    return int(np.count_nonzero(np.diff(at_end.astype(int), prepend=0) > 0))


def _evidence(y: np.ndarray, means: np.ndarray, spacing: float) -> float:
    """The log likelihood ratio of logistic noise that is cut off at y's greatest value, to uncut.

    A row at that value had to reach it if there is a bound, and to hit it if there is none. Those
    are equally likely where the inputs put the row there, or the spread seldom gets any further.
    """
    end, ties = y.max(), np.count_nonzero(y == y.max())
    rows = np.argsort(means, kind="stable")[: np.count_nonzero(~np.isnan(means))]
    y, means = y[rows], means[rows]
    if not (y == end).any():
        return 0.0
    groups = np.array_split(y - means, np.clip(len(y) // FEWEST_ROWS, 1, SPREAD_GROUPS))
    sds = np.concatenate([np.full(len(one), np.sqrt(np.mean(one**2))) for one in groups])
    scales = np.maximum(sds, ON_BOUND * spacing) * np.sqrt(3) / np.pi
    # A mean beyond the end is no sign of a bound: it is how a trend overshoots a pause.
    distances = np.maximum(end - means, 0)
    near, far = (distances - spacing / 2) / scales, (distances + spacing / 2) / scales
    expected = np.sum(expit(far) - expit(near))
    if np.sum(y == end) <= expected + CHANCE * np.sqrt(expected):
        return 0.0
    log_ratios = -log_expit(far) - np.log(-np.expm1(-spacing / scales))
    return float(ties * log_ratios[y == end].mean())
