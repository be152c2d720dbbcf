"""Whether the out-of-fold distributions lean to one side: each tail, the median and the total."""

from typing import NamedTuple

import numpy as np

from jaxmlp.core import Likelihood
from jaxmlp.ensemble.chunked import Chunked
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.distribution import has_intervals, shares_below
from jaxmlp.ensemble.noise import Adjustment
from jaxmlp.ensemble.weights import mean_and_error
from jaxmlp.likelihoods import StudentT

# The levels that are checked, each with the range in which the share of rows below it is harmless.
HARMLESS = {0.05: (-np.inf, 0.1), 0.5: (0.4, 0.6), 0.95: (0.9, np.inf)}
HARMLESS_BIAS = 0.05  # of the mean; in sds of the target
STANDARD_ERRORS = 3  # by which a figure must miss, to be more than chance


class Balance(NamedTuple):
    below: tuple[float, ...] | None  # for each level, over all targets
    total: float | np.ndarray | None  # predicted over observed, for amounts
    warnings: list[str]


def check_balance(
    data: Data, predictive: Chunked, adjustment: Adjustment, folds: np.ndarray | None
) -> Balance:
    """`data.y` is NaN where it was not held out, and `folds` says which split held out each row."""
    target = data.encoder.target
    if target.classes is not None or not has_intervals(data.likelihood):
        return Balance(None, None, [])
    whole, y = np.nan_to_num(data.y), np.nan_to_num(data.targets)
    weights = data.weights[:, None] * ~np.isnan(data.targets)
    levels = predictive.map(lambda part, rows: part.levels(whole[rows]))
    below = {level: shares_below(levels, level) for level in HARMLESS}
    errors = predictive.map(lambda part, rows: part.errors(whole[rows]))
    errors, are_known = np.nan_to_num(errors), not np.isnan(errors).all()

    def clear_mean(values: np.ndarray, t: int, expected: float) -> float:
        """Their mean; or `expected`, if it may be that. A group or a fold can miss as one."""
        seen = weights[:, t] > 0
        clusters = [None, *(codes[seen] for codes in (data.groups, folds) if codes is not None)]
        clusters = [codes for codes in clusters if codes is None or np.ptp(codes)]
        means, sds = zip(*(mean_and_error(values[seen, t], weights[seen, t], c) for c in clusters))
        return means[0] if abs(means[0] - expected) > STANDARD_ERRORS * max(sds) else expected

    findings = []
    for t in np.flatnonzero(np.nanmax(y, axis=0) > np.nanmin(y, axis=0)).tolist():
        if not weights[:, t].any():
            continue
        of = f" of target {target.names[t]!r}" if len(target.names) > 1 else ""
        for level, (least, most) in HARMLESS.items():
            if not least <= (share := clear_mean(below[level], t, level)) <= most:
                findings.append(f"{share:.0%} of the rows{of} lie below their {level:.0%} quantile")
        if abs(bias := clear_mean(errors, t, 0)) > HARMLESS_BIAS * np.nanstd(data.y[:, t]):
            side = "high" if bias > 0 else "low"
            findings.append(f"the predictions{of} are {abs(bias) * target.scale[t]:.3g} too {side}")

    observed, total = np.sum(weights * (y * target.scale + target.centre), axis=0), None
    if are_known and np.nanmin(data.unscaled) >= 0 and observed.all():
        total = target.for_each(1 + np.sum(weights * errors * target.scale, axis=0) / observed)
    shares = tuple(float(np.average(one, weights=weights)) for one in below.values())
    warning = f"The errors are lopsided: out of fold, {', and '.join(findings[:2])}. "
    warning += _advice(data.likelihood, adjustment)
    return Balance(shares, total, [warning] if findings else [])


def _advice(likelihood: Likelihood, adjustment: Adjustment) -> str:
    if adjustment.has_learned_shape:
        return "The noise's shape was learned, so look for a missing input, or a few odd rows."
    if likelihood.link_function != "identity":
        return "Try another likelihood."
    cause = "Outliers on one side do that, if they are ignored. " * isinstance(likelihood, StudentT)
    return cause + "To have the shape of the noise learned, leave out likelihood and hidden."
