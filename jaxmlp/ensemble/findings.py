"""What the out-of-fold predictions show to be wrong with a fit."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from jaxmlp._util import Array, listing
from jaxmlp.core import Gaussian, Likelihood, Mixture
from jaxmlp.ensemble.balance import STANDARD_ERRORS, check_balance
from jaxmlp.ensemble.chunked import Chunked, chunks_of
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.distribution import TINY, Predictive, has_intervals
from jaxmlp.ensemble.noise import MOST_CALIBRATION_CASES, Adjustment, Validation
from jaxmlp.ensemble.out_of_fold import OutOfFold, sample_of, score_out_of_fold
from jaxmlp.ensemble.shifts import shift_of_y
from jaxmlp.likelihoods import (
    Auxiliary,
    Binomial,
    Classes,
    Heteroscedastic,
    Poisson,
    StudentT,
    has_open_noise,
    link_of,
    noise_of,
    plain_of,
    with_noise,
)

NOMINAL = 0.9  # the coverage of the intervals that are checked
TOO_LITTLE = 0.85  # for those intervals, if it is also more than chance

MOST_OUTLIERS = 0.05  # of the rows; any more are simply the shape of the noise
FEWEST_ROWS = 8  # among which to look for an outlier
ENOUGH_ROWS = 40  # among fewer, one may outweigh the rest by chance, so it must do so by more
HARMFUL_SDS = 2  # of the other targets: where the fit is nearly exact, a smaller error does no harm
UNUSUAL = 6  # median errors, which is four sds of a Gaussian
IMPROBABLE = 10.0  # nats below the median case, from which a large error is taken for an outlier
FIRST_SIMPLEX = 0.1  # of the size of the outputs
SHORT_SEARCH = {"maxfev": 60, "fatol": 0.1, "xatol": np.inf}  # to a tenth of a nat, over all cases

# Nats that a fit to pure noise seldom gains: in all, for each number that it chose, and per row.
CHANCE_GAIN, GAIN_PER_CHOICE, MOST_CHANCE_GAIN = 5.0, 0.2, 0.1


def audit(
    data: Data,
    predictive: Chunked,
    adjustment: Adjustment,
    choices: float,
    folds: np.ndarray | None,
    cut_short: bool = False,
    constants: np.ndarray | None = None,
) -> OutOfFold:
    """Score the out-of-fold `predictive`, set a constant beside it, and say what is amiss.

    The constant gets an `adjustment` of the same kind as the model's. `choices` is how many numbers
    were in effect fitted to the held-out rows, and `folds` which split held out each. `cut_short`
    is whether training was. Where rows differ in the constant that could have been known, as in
    forecasts, `constants` has its outputs.
    """
    scores = score_out_of_fold(data, predictive)
    constant_model = _constant_model(data, predictive, adjustment, constants)
    constant, whole = score_out_of_fold(data, constant_model, keep=False), data
    data = replace(data, y=np.where(predictive.held[:, None], data.y, np.nan))
    weights = data.weights[:, None] * ~np.isnan(data.targets)
    coverage, too_little = _coverage(data, predictive, weights)
    no_better = _no_better(data, scores.score, constant.score, choices)
    no_better = [finding + _cause(whole, cut_short) for finding in no_better]
    outliers = _outliers(data, predictive, scores.log_prob[data.source.row_of_case])
    balance = check_balance(data, predictive, adjustment, folds)
    return replace(
        scores,
        _sample=sample_of(whole, _share_with_mass(whole, predictive)),
        coverage=coverage,
        below=balance.below,
        total=balance.total,
        constant_score=constant.score,
        constant_error=constant.error,
        # Each fault causes those that follow it, so only the first is reported.
        warnings=tuple(outliers or too_little + no_better or balance.warnings),
        _quotes_rows=bool(outliers),
    )


def _share_with_mass(data: Data, predictive: Chunked) -> float:
    def has_mass(part: Predictive, rows: slice) -> Array:
        plain, y, _ = part.observed(data.y[rows])
        return ~plain.has_density(y)

    return float(predictive.map(has_mass)[~np.isnan(data.targets)].mean())


def _constant_model(
    data: Data, predictive: Chunked, like: Adjustment, constants: np.ndarray | None
) -> Chunked:
    """The predictions of a model that sees the offset, but no input."""
    likelihood, weights, outputs = (
        data.likelihood,
        1.0 * predictive.held[None],
        data.first_outputs(),
    )
    offset = 0.0 if data.offset is None else data.offset
    offset = offset if constants is None else offset + constants - outputs
    offset = np.broadcast_to(offset, (1, len(data.y), len(outputs)))
    rows = np.flatnonzero(predictive.held)
    rows = rows[:: -(-len(rows) // MOST_CALIBRATION_CASES)]

    def held(outputs: np.ndarray) -> Validation:
        f = outputs + offset[:, rows]
        return Validation(f, weights[:, rows], data.y[rows], data.weights[rows])

    # An open noise parameter is searched too, as a logarithm: the best outputs may depend on it.
    count, is_open = len(outputs), has_open_noise(likelihood)

    def loss(point: np.ndarray) -> float:
        f, weights, y, case_weights = held(point[:count])
        filled = with_noise(likelihood, np.exp(point[-1])) if is_open else likelihood
        return float(-Mixture(filled, f, weights).log_prob(y) @ case_weights)

    if likelihood.link_function is None:  # with no formula to go by, a short search has to do
        averages = predictive.map(lambda part, _: part.average(part.f))
        start = np.median(averages[rows] - offset[0, rows], axis=0)
        start = np.r_[start, np.zeros(int(is_open))]
        simplex = start + np.eye(len(start) + 1, len(start)) * FIRST_SIMPLEX * (1 + abs(start))
        options = {"initial_simplex": simplex} | SHORT_SEARCH
        outputs = minimize(loss, start, method="Nelder-Mead", options=options).x[:count]
    adjustment = like.refitted(likelihood, held(outputs))

    def at(rows: slice) -> Predictive:
        f = outputs + offset[:, rows]
        return adjustment.held_out(Predictive(likelihood, f, weights[:, rows]))

    return Chunked(at, predictive.held, chunks_of(data, 1))


def _coverage(
    data: Data, predictive: Chunked, weights: np.ndarray
) -> tuple[float | None, list[str]]:
    """Of all targets together; and a warning if that of any one is too little."""
    target = data.encoder.target
    if not has_intervals(data.likelihood):
        return None, []
    y = np.nan_to_num(data.y)
    covered = predictive.map(lambda part, rows: part.covered(y[rows], NOMINAL))
    coverage = float(np.average(covered, weights=weights))
    shares = weights / np.maximum(weights.sum(axis=0), TINY)
    of_target = 1 - np.sum(shares * (1.0 - covered), axis=0)
    error = np.sqrt(NOMINAL * (1 - NOMINAL) * np.sum(shares**2, axis=0))
    if data.groups is not None:  # the rows of a group tend to miss together
        codes = np.unique(data.groups, return_inverse=True)[1]
        sums = [np.bincount(codes, misses) for misses in (shares * (covered - of_target)).T]
        error = np.maximum(error, np.linalg.norm(sums, axis=1))
    low = np.flatnonzero(of_target < np.minimum(NOMINAL - STANDARD_ERRORS * error, TOO_LITTLE))
    if not len(low):
        return coverage, []
    worst = low[np.argmin(of_target[low])]
    sets = "intervals" if target.classes is None else "sets of likeliest labels"
    if len(target.names) > 1:
        sets += f" of target {target.names[worst]!r}"
    return coverage, [
        f"The {NOMINAL:.0%} {sets} cover only {of_target[worst]:z.0%} of the rows out of fold: "
        f"the model is too sure of itself. {_advice_to_widen(plain_of(data.likelihood))}"
    ]


def _advice_to_widen(likelihood: Likelihood) -> str:
    if isinstance(link_of(likelihood), Classes):
        return "Stop early, or add a penalty."
    if isinstance(likelihood, Poisson):
        return 'For counts that vary more than Poisson\'s, pass likelihood="negative_binomial".'
    if isinstance(likelihood, Binomial):
        return "The trials of a row may not be independent. Try the shares as a measurement."
    if noise_of(likelihood) is not None:
        return f"Leave out the likelihood's {likelihood.noise_field}, to have it estimated."
    return "Try another likelihood."


def _outliers(data: Data, predictive: Chunked, log_prob: np.ndarray) -> list[str]:
    likelihood, target, advice = data.likelihood, data.encoder.target, ""
    if target.classes is not None or isinstance(likelihood, StudentT | Auxiliary):
        return []  # there a large error does little harm, or is to be expected
    suspect = log_prob < np.nanmedian(log_prob) - IMPROBABLE
    if isinstance(likelihood, Gaussian | Heteroscedastic):  # whose noise swells to fit any row
        suspect[:], advice = True, ' If such values are real, pass likelihood="studentt".'
    if not suspect.any():
        return []
    means = predictive.map(lambda part, _: part.mean())
    z = data.warped(data.y)
    for t, errors in enumerate((z - data.warped(means)).T):
        rows = _dominant_rows(errors**2, data.weights, z[:, t])
        is_warped = not np.array_equal(z[:, t], data.y[:, t], equal_nan=True)
        if is_warped and not len(rows):
            # Rows may sway the mean though their logs are modest. Being large is not enough.
            rows = _dominant_rows((data.y - means)[:, t] ** 2, data.weights, data.y[:, t])
            gaps = abs(errors - np.nanmedian(errors))
            rows = rows[gaps[rows] > UNUSUAL * np.nanmedian(gaps)]
        rows = rows[suspect[rows]]
        if not len(rows):
            continue
        if is_warped:
            advice = ' If it is real, keep it: likelihood="studentt" would lose it from the mean.'
        value = data.y[rows[0], t] * target.scale[t] + target.centre[t]
        numbers = np.unique(data.source.row_of_case[rows]).tolist()
        places = listing(numbers)
        noun, example = ("row", "of") if len(numbers) == 1 else ("rows", "such as")
        return [
            f"The loss is dominated by {noun} {places} (counting from 0), with a target {example} "
            f"{value:.7g}. If that is a slip, a code for a gap or a total, fix or drop it.{advice}"
        ]
    return []


def _dominant_rows(squares: np.ndarray, weights: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Those that each have more squared error than all the ordinary rows together, worst first."""
    losses = weights * squares
    order = np.argsort(-losses)[: np.sum(~np.isnan(losses))]
    if len(order) < FEWEST_ROWS:
        return order[:0]
    of_the_rest = np.cumsum(losses[order][::-1])[::-1][1:]
    dominates = losses[order[:-1]] > of_the_rest * max(1, ENOUGH_ROWS / (len(order) - 1))
    dominant = np.flatnonzero(dominates[: max(int(MOST_OUTLIERS * len(order)), 1)])
    if not len(dominant):
        return order[:0]
    rows, ordinary = np.split(order, [dominant[-1] + 1])
    return rows[squares[rows] > HARMFUL_SDS**2 * np.var(y[ordinary])]


def _no_better(data: Data, score: float, constant: float, choices: float) -> list[str]:
    effective_rows = data.effective_rows(~np.isnan(data.y).all(axis=1))
    by_chance = min((CHANCE_GAIN + GAIN_PER_CHOICE * choices) / effective_rows, MOST_CHANCE_GAIN)
    if score > constant + by_chance or len(np.unique(data.y[~np.isnan(data.y)])) < 2:
        return []
    return [
        "The model is no better than a constant, beyond chance: out of fold, its log probability "
        f"is {score:.4g}, and a constant's {constant:.4g}."
    ]


def _cause(data: Data, cut_short: bool) -> str:
    """Of a fit that is no better than a constant, if there is evidence of one."""
    if shift := shift_of_y(data):
        return (
            f" The rows of x and y seem out of step: y goes with the inputs {abs(shift)} row(s) "
            f"further {'up' if shift > 0 else 'down'}."
        )
    return " Training was cut short: give it more time." if cut_short else ""
