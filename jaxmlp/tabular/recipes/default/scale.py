"""Choosing the scale on which a target is learned: its own, or a `Warp` like its logarithm.

As Box and Cox (1964) did, each scale is scored by the density that a quick model on it gives to y
in the user's units. That model is an additive ridge regression, which leaves out each row in turn.
"""

from dataclasses import replace
from itertools import compress, starmap

import numpy as np

from jaxmlp._util import one_blas_thread, spaced_rows
from jaxmlp.ensemble import TINY, privacy
from jaxmlp.tabular.read import Table, TableData, Warp, moments
from jaxmlp.tabular.recipes.default.bags import Trainer
from jaxmlp.tabular.recipes.default.configurations import Configuration
from jaxmlp.tabular.recipes.default.halving import first_splits

# These bound the time that choosing takes.
MOST_VALUES, FEWEST_ROWS = 2000, 250  # rows × targets; but no fewer rows than these
MOST_INPUTS, MOST_BENT = 128, 32  # the latter are measurements, whose effects bend at the knots
KNOTS = -1, 0, 0.75, 1.5  # in sds
RAW_RANGE = 6  # of a column as it was given: about that of a standardised one
RIDGES = np.geomspace(1e-3, 1e4, 8)
# A warp is linear up to its unit. So many units are tried, from the least sizes of y to its sd.
UNITS = 6
LOGARITHM = 2**-10  # of those least sizes: one more unit, which makes a positive y's logarithm
# In nats for each row: what a warp must gain, since the networks need it less than a ridge does;
# and what any other must gain over the logarithm, which never turns negative.
LEAST_GAIN, LEAST_GAIN_OVER_LOGARITHM = 0.1, 0.03
LEAST_SKEWNESS = 0.9  # of the sizes of y, for a long tail
CHANCE_GAIN = 5  # nats in all
# A target keeps its own scale if the ridge leaves less than the first share of its spread, and the
# best unit is above the second. Networks then resolve its small values anyway, and fit
# its large ones more closely.
PRECISE, RESOLVED = 0.15, 0.02
# Errors on y's own scale are closer, or far closer, if they are below this share of a warp's.
CLOSER, FAR_CLOSER = 0.95, 0.6
EVEN = 1.75  # the most that even noise seems to grow from the smaller half of the means to the rest
TRIED_ROWS = 100  # held out, at least: a small table tries both scales on more splits
FEWEST_COMPARED = 5  # of those rows; a target that is known in fewer keeps its warp
# Of the rows, and of the errors' sum. Forecasts come from a few stretches, so their ratio must be
# clear; but growth that levels off looks like a rate in the early ones.
FORECAST_WINS, FORECAST_RATIO = 0.4, 1 / 3


def with_warps(data: TableData, table: Table, forecasts: bool) -> TableData:
    """With one for each target that gains by it. `data` was read from the `table`.

    A forecast may gain by its growth alone. Otherwise a target must have a long tail.
    """
    tried = [forecasts or _has_long_tail(y) for y in data.unscaled.T]
    if not any(tried):
        return data
    rows = spaced_rows(len(data.x), data.y.shape[1], MOST_VALUES, FEWEST_ROWS)
    with one_blas_thread:
        ridge = Ridge(data, rows)
        weights = data.for_scoring().weights[rows]
        units = np.zeros(len(tried))
        units[tried] = [_best_unit(ridge, y, weights) for y in data.unscaled[rows].T[tried]]
    if not units.any():
        return data
    target = data.encoder.target
    centre, scale = np.where(units, [0 * units, units], [target.centre, target.scale])
    warped = data.with_target(replace(target, centre=centre, scale=scale), table)
    found = (Warp(*moments(np.arcsinh(y), data.for_scoring().weights)) for y in warped.y.T)
    warps = tuple(warp if unit else None for warp, unit in zip(found, units))
    return replace(warped, warps=warps, without_warps=data)


def forecasts_are_closer(own: np.ndarray, warped: np.ndarray) -> bool:
    """On y's own scale. Both errors are (rows, targets), in the user's units."""
    own, warped = (np.nan_to_num(abs(errors)) for errors in (own, warped))
    wins = np.sum(own < warped, axis=0) > FORECAST_WINS * np.sum(own != warped, axis=0)
    return bool(np.all(wins & (own.sum(axis=0) < FORECAST_RATIO * warped.sum(axis=0))))


def _is_closer(y: np.ndarray, own_errors: np.ndarray, warped_errors: np.ndarray) -> bool:
    """Whether a target's own scale predicts it better than its warp does."""
    known = ~np.isnan(y)
    if known.sum() < FEWEST_COMPARED:
        return False
    predicted_sizes = abs(y + warped_errors)[known]
    own, warped = (abs(errors[known]) + TINY for errors in (own_errors, warped_errors))
    of_sums, of_typical_rows = own.sum() / warped.sum(), np.exp(np.log(own / warped).mean())
    of_large_rows = predicted_sizes @ own / (predicted_sizes @ warped + TINY)
    if _are_even(warped[np.argsort(predicted_sizes)]):
        blurs_large_rows = of_large_rows < CLOSER
    else:  # the large rows are then the noisiest, so the evidence must be clear
        blurs_large_rows = of_large_rows < FAR_CLOSER and of_sums < 1
    # Over all rows, a gain in the sum may make up for a loss in the typical row, or the reverse.
    return bool(blurs_large_rows or of_sums * of_typical_rows < CLOSER)


def _are_even(errors: np.ndarray) -> bool:
    """`errors` are in the order of their predictions' sizes.

    A median ignores the edges of rare peaks, and a mean square heeds rare amounts in any row.
    """
    first, second = (np.r_[np.median(e), np.mean(e**2) ** 0.5] for e in np.array_split(errors, 2))
    return bool(np.any(second < EVEN * first))


def own_scale_if_better(
    data: TableData, trainer: Trainer, first: Configuration
) -> TableData | None:
    """The ridge is additive, so it may need a warp where networks do better without."""
    if data.without_warps is None:
        return None
    splits, errors = first_splits(trainer, TRIED_ROWS), []
    rows = np.flatnonzero(trainer.splits.validation[splits].any(axis=0))
    for name, one in ("own", data.without_warps), ("log-like", data):
        trained = replace(data.for_training(), y=one.warped(one.y))
        (bag,) = trainer.train_bags(trained, [(first, splits)], f"trying the {name} scale")
        errors.append(one.in_units(trainer.scored(bag, trained, rows)[1]) - one.unscaled[rows])
    targets = zip(data.unscaled[rows].T, errors[0].T, errors[1].T)
    is_better = all(starmap(_is_closer, compress(targets, data.warps)))
    return data.without_warps if is_better and trainer.supervisor.seconds_left() else None


def _has_long_tail(y: np.ndarray) -> bool:
    sizes = abs(y[~np.isnan(y)])
    sizes = (sizes - sizes.mean()) / (np.ptp(sizes) + TINY)
    return bool(np.mean(sizes**3) > LEAST_SKEWNESS * sizes.std() ** 3)


class Ridge:
    """Regressions on the same inputs, which share one decomposition."""

    def __init__(self, data: TableData, rows: slice) -> None:
        x = np.asarray(data.x[rows], float)[:, : min(data.encoder.width, MOST_INPUTS)]
        # The inputs' tails were drawn in, but a sum of skewed columns needs them as they were.
        known = np.ma.masked_invalid(data.measurements[rows, :MOST_INPUTS])
        raw = np.ma.filled((known - known.mean(axis=0)) / np.ma.ptp(known, axis=0) * RAW_RANGE, 0)
        bent = x[:, : min(data.encoder.encoding.measured, MOST_BENT)]
        x = np.hstack([x, raw, *(np.maximum(bent - knot, 0) for knot in KNOTS)])
        x -= x.mean(axis=0)
        self.squares, directions = np.linalg.eigh(x.T @ x)
        self.x = x @ directions

    def residuals(self, y: np.ndarray, ridge: float) -> np.ndarray:
        """(rows, responses): each from the fit to all other rows. `y` is centred."""
        inverse = 1 / (np.maximum(self.squares, 0) + ridge)
        leverages = 1 / len(y) + self.x**2 @ inverse
        fitted = self.x @ (inverse[:, None] * (self.x.T @ y))
        return (y - fitted) / np.maximum(1 - leverages, np.finfo(float).eps)[:, None]


def _best_unit(ridge: Ridge, y: np.ndarray, weights: np.ndarray) -> float:
    """A power of two; or 0 for the target's own scale."""
    # Zeros are not scored. They may well have mass, and an ever smaller unit would make it a spike.
    known, scored = ~np.isnan(y), abs(y) > 0
    if len(np.unique(y[scored])) < privacy.MIN_COUNT:
        return 0
    least, sd = np.sort(abs(y[scored]))[: privacy.MIN_COUNT].mean(), y[known].std()
    units = np.geomspace(least, max(least, sd), UNITS)
    is_positive = y[known].min() > 0
    units = np.unique(2 ** np.round(np.log2(np.r_[units, [LOGARITHM * least] * int(is_positive)])))

    z = np.c_[y, np.arcsinh(y[:, None] / units)]
    z = np.nan_to_num(z - z[known].mean(axis=0))
    shares = weights[scored] / weights[scored].sum()
    # The noise is taken to be Laplace's, so that no one row decides.
    sizes = np.min([shares @ abs(ridge.residuals(z, one)[scored]) for one in RIDGES], axis=0)
    log_slopes = shares @ np.log(np.hypot(units, y[scored, None]))
    gains = np.log(sizes[0] + TINY) - np.log(sizes[1:] + TINY) - log_slopes
    if gains.max() < max(LEAST_GAIN, CHANCE_GAIN / len(shares)):
        return 0
    gains[0] += LEAST_GAIN_OVER_LOGARITHM * is_positive
    best = np.argmax(gains)
    is_precise = sizes[1 + best] < PRECISE * (shares @ abs(z[scored, 1 + best]))
    return 0 if is_precise and units[best] > RESOLVED * sd else float(units[best])
