"""What the out-of-fold predictions show to be wrong with a fit."""

from dataclasses import replace

import numpy as np

from jaxmlp._src.base.summary import listing
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.adjustment import Adjustment, Validation
from jaxmlp._src.likelihoods.family import TINY
from jaxmlp._src.predictive.balance import STANDARD_ERRORS, check_balance
from jaxmlp._src.predictive.calibration import MOST_CALIBRATION_CASES
from jaxmlp._src.predictive.out_of_fold import OutOfFold, score_out_of_fold
from jaxmlp._src.predictive.pieces import AllRows, for_all_rows, in_pieces, pieces_for
from jaxmlp._src.predictive.shifts import shift_of_y
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.sample import sample_of

NOMINAL = 0.9  # the coverage of the intervals that are checked
TOO_LITTLE = 0.85  # for those intervals, if it is also more than chance

MOST_OUTLIERS = 0.05  # of the rows; any more are simply the shape of the noise
FEWEST_ROWS = 8  # among which to look for an outlier
ENOUGH_ROWS = 40  # among fewer, one may outweigh the rest by chance, so it must do so by more
HARMFUL_SDS = 2  # of the other targets: where the fit is nearly exact, a smaller error does no harm
DOMINATED = "The loss is dominated by"  # opens the one warning that quotes a row

# Nats that a fit to pure noise seldom gains: in all, for each number that it chose, and per row.
LUCK, LUCK_PER_CHOICE, MOST_LUCK = 5.0, 0.2, 0.1


def audit(
    data: Data,
    mixture: AllRows,
    adjustment: Adjustment,
    choices: float,
    folds: np.ndarray | None,
    cut_short: bool = False,
    constants: np.ndarray | None = None,
) -> OutOfFold:
    """Score the out-of-fold `mixture`, set a constant beside it, and say what is amiss.

    The constant gets an `adjustment` of the same kind as the model's. `choices` is how many numbers
    were in effect fitted to the held-out rows, and `folds` which split held out each. `cut_short`
    is whether training was. Where rows differ in the constant that could have been known, as in
    forecasts, `constants` has its outputs.
    """
    scores = score_out_of_fold(data, mixture)
    constant_model = _constant_model(data, mixture, adjustment, constants)
    constant, whole = score_out_of_fold(data, constant_model, keep=False), data
    held_out = mixture.weights.any(axis=0)
    data = replace(data, y=np.where(held_out[:, None], data.y, np.nan))
    weights = data.weights[:, None] * ~np.isnan(data.targets)
    coverage, too_little = _coverage(data, mixture, weights)
    no_better = _no_better(data, scores.score, constant.score, choices)
    no_better = [finding + _cause(whole, cut_short) for finding in no_better]
    outliers = _outliers(data, mixture, scores.log_prob[data.user_rows()])
    balance = check_balance(data, mixture, folds)
    return replace(
        scores,
        _sample=replace(sample_of(whole), with_mass=_share_with_mass(whole, adjustment)),
        coverage=coverage,
        below=balance.below,
        total=balance.total,
        constant_score=constant.score,
        constant_error=constant.error,
        # Each fault causes those that follow it, so only the first is reported.
        warnings=tuple(outliers or too_little + no_better or balance.warnings),
    )


def _share_with_mass(data: Data, adjustment: Adjustment) -> float:
    supports = adjustment.supports_of(data.schema.family, data.targets.shape[1])
    found = [support.has_mass(y[~np.isnan(y)]) for support, y in zip(supports, data.y.T)]
    return float(np.mean(np.concatenate(found)))


def _constant_model(
    data: Data, mixture: AllRows, like: Adjustment, constants: np.ndarray | None
) -> AllRows:
    """The predictions of a model that sees the offset, but no input."""
    family, weights = data.schema.family, 1.0 * mixture.weights.any(axis=0)[None]
    first = data.first_outputs()
    offset = 0.0 if data.offset is None else data.offset
    offset = offset if constants is None else offset + constants - first
    offset = np.broadcast_to(offset, (1, len(data.y), data.schema.outputs))
    rows = np.flatnonzero(weights[0])
    rows = rows[:: -(-len(rows) // MOST_CALIBRATION_CASES)]

    def held(outputs: np.ndarray) -> Validation:
        return Validation(
            outputs + offset[:, rows], weights[:, rows], data.y[rows], data.weights[rows]
        )

    def loss(outputs: np.ndarray) -> float:
        f, weights, y, case_weights = held(outputs)
        return float(-Mixture(family.likelihood, f, weights).log_prob(y) @ case_weights)

    def typical() -> np.ndarray:
        averages = for_all_rows(mixture, lambda part, _: part.average(part.f))
        return np.median(averages[rows] - offset[0, rows], axis=0)

    outputs = family.best_constant(loss, first, typical)
    adjustment = like.refitted(family, held(outputs))

    def at(rows: slice) -> Mixture:
        return adjustment.mixture(family, outputs + offset[:, rows], weights[:, rows])

    return in_pieces(at, pieces_for(len(data.y), 1, data.schema.outputs), weights[0])


def _coverage(data: Data, mixture: AllRows, weights: np.ndarray) -> tuple[float | None, list[str]]:
    """Of all targets together; and a warning if that of any one is too little."""
    family, target = data.schema.family, data.schema.target
    if not family.has_intervals:
        return None, []
    y = np.nan_to_num(data.y)
    covered = for_all_rows(mixture, lambda part, rows: family.covered(part, y[rows], NOMINAL))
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
        f"The {NOMINAL:.0%} {sets} cover only {of_target[worst]:.0%} of the rows out of fold: "
        f"the model is too sure of itself. {family.advice_to_widen()}"
    ]


def _outliers(data: Data, mixture: AllRows, log_prob: np.ndarray) -> list[str]:
    family, target = data.schema.family, data.schema.target
    suspect = family.may_be_outliers(log_prob)
    if not suspect.any():
        return []
    for t, squares in enumerate(((data.y - mixture.mean()) ** 2).T):
        rows = _dominant_rows(squares, data.weights, data.y[:, t])
        rows = rows[suspect[rows]]
        if not len(rows):
            continue
        value = data.y[rows[0], t] * target.scale[t] + target.centre[t]
        numbers = np.unique(data.user_rows()[rows]).tolist()
        places = listing(numbers)
        noun, example = ("row", "of") if len(numbers) == 1 else ("rows", "such as")
        return [
            f"{DOMINATED} {noun} {places} (counting from 0), with a target {example} "
            f"{value:.7g}. If that is a slip, a code for a gap or a total, fix or drop it."
            + family.outlier_advice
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
    luck = min((LUCK + LUCK_PER_CHOICE * choices) / effective_rows, MOST_LUCK)
    if score > constant + luck or len(np.unique(data.y[~np.isnan(data.y)])) < 2:
        return []
    return [
        "The model is no better than a constant, beyond luck: out of fold, its log probability "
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
