"""Estimating a trend over time, and how far off its continuation may be.

This is a structural time series model, on a grid of knots. The outputs are a regression on the
other inputs, plus four parts: a line, a slope that wanders, a level that wanders, and swings that
die away. The first three are the trend. The size of each part is unknown and may be zero, so a grid
of sizes is averaged over, by marginal likelihood. A stationary series then gets next to no trend.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from jaxmlp.likelihoods import trimmed
from jaxmlp.optimizers import output_derivatives
from jaxmlp.tabular.calibrate import Trend
from jaxmlp.tabular.read import TableData

MOST_KNOTS, ROWS_PER_KNOT = 48, 3  # more knots follow faster changes, at a cubic cost
# Knots beyond the rows, in spans of the training period. After the last, the trend stays level.
HORIZONS = np.geomspace(0.01, 20, 36)
MOST_ROWS = 20_000  # plenty for a few dozen knots
MOST_REGRESSORS = 256
POWERS = 4  # of each measurement: enough for a season's shape not to be taken for a trend
RIDGE = 1.0  # on the regressors, in rows
SCORING_STEPS, LONGEST_STEP = 8, 2.0  # of Fisher scoring; the second is in logits or log means
LINE_PRIOR = 0.1  # the precision of a series' own level and slope, in those units too
SIZES = 7  # that are tried for each wandering part; with more, the grid is finer and slower
SWING_SIZES, SWING_LENGTHS = 5, (0.01, 0.05)  # the lengths are in spans of the training period
LARGEST_SIZE = 30  # times the variance of the working response
NEGLIGIBLE = 1e-3  # of the likeliest sizes' probability
TINY = 1e-12


class Lines(NamedTuple):
    """A straight line over time for each of several series."""

    series: np.ndarray  # (rows,), numbered from 0
    time: np.ndarray
    prior: float = TINY

    def at(self, rows: np.ndarray) -> "Lines":
        return self._replace(series=self.series[rows], time=self.time[rows])

    def centred_time(self, precision: np.ndarray) -> np.ndarray:
        totals = np.bincount(self.series, precision) + TINY
        return self.time - (np.bincount(self.series, precision * self.time) / totals)[self.series]

    def fitted(self, columns: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """The least-squares lines through each of the `columns`, (rows, columns)."""
        fitted, places = np.zeros_like(columns), (self.series, np.arange(len(columns)))
        for term in (np.ones(len(columns)), self.centred_time(precision)):
            sums = sparse.csr_array((precision * term, places)) @ columns
            totals = np.bincount(self.series, precision * term**2) + self.prior
            fitted += term[:, None] * (sums / totals[:, None])[self.series]
        return fitted


@dataclass(frozen=True, eq=False)
class TrendModel:
    """Time runs from 0 to 1 over the training rows. Any likelihood is made a weighted Gaussian."""

    knots: np.ndarray  # with those before and after the rows
    sampled: np.ndarray  # the rows that the arrays below are for
    hats: np.ndarray  # (rows, knots): each row's weights in linear interpolation
    regressors: np.ndarray
    responses: np.ndarray  # (rows, outputs)
    precisions: np.ndarray  # (rows, outputs)

    @property
    def design(self) -> np.ndarray:
        return np.c_[self.regressors, self.hats[:, self.hats.any(axis=0)]]

    def trend(self, clocks: tuple[int, ...], knots: np.ndarray, rows: np.ndarray) -> Trend:
        """The `estimate` as a step, whose `knots` are in the units of its input."""
        return Trend(clocks, knots, *self.estimate(rows))

    def estimate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trend and its sd, (knots, outputs), from the table's rows that are True.

        The trend is 0 on average over those rows.
        """
        used = rows[self.sampled]
        fits = [
            self._posterior(used, response[used], precision[used])
            for response, precision in zip(self.responses.T, self.precisions.T)
        ]
        means, variances = np.transpose(fits, (1, 2, 0))
        return means, np.sqrt(np.maximum(variances, TINY))

    def _posterior(
        self, used: np.ndarray, response: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if not precision.any():
            return np.zeros(len(self.knots)), np.zeros(len(self.knots))
        hats = self.hats[used]
        views, seen = evidence(hats, self.regressors[used], response, precision)
        kernels = kernels_of(self.knots)
        mean = np.average(response, weights=precision)
        variance = np.average((response - mean) ** 2, weights=precision)
        smallest = 1 / precision.sum()  # what so many rows could just detect
        sizes, log_priors = _grid(smallest, max(LARGEST_SIZE * variance, smallest))

        covariances = np.tensordot(sizes, views @ kernels @ views.T, 1) + np.eye(len(seen))
        solved = np.linalg.solve(covariances, seen[None, :, None])[..., 0]
        shares = softmax(log_priors - (solved @ seen + np.linalg.slogdet(covariances)[1]) / 2)
        likely = np.flatnonzero(shares >= NEGLIGIBLE * shares.max())
        shares = shares[likely] / shares[likely].sum()

        centring = np.eye(len(self.knots)) - hats.mean(axis=0)
        lasting = centring @ kernels[:3]
        cross = np.tensordot(sizes[likely, :3], lasting @ views.T, 1)
        means = np.einsum("mkv,mv->mk", cross, solved[likely])
        explained = np.sum(cross * np.linalg.solve(covariances[likely], cross.mT).mT, axis=-1)
        variances = sizes[likely, :3] @ np.sum(lasting * centring, axis=-1) - explained
        return shares @ means, shares @ (variances + (means - shares @ means) ** 2)


def trend_model(
    data: TableData, time: np.ndarray, lines: Lines | None = None, most_rows: int = MOST_ROWS
) -> TrendModel:
    """`data` has no input that tells the `time`. The noise is what any `lines` leave."""
    knots, sampled = knots_for(len(time), time), np.arange(len(time))
    if len(time) > most_rows:  # at random, since even steps could keep pace with a cycle
        chances = 1 / np.bincount(lines.series)[lines.series] if lines else None  # each gets rows
        chances = None if chances is None else chances / chances.sum()
        sampled = np.sort(np.random.default_rng(0).choice(sampled, most_rows, False, chances))
    hats, regressors = hats_of(time[sampled], knots), _regressors(data, sampled)
    design, lines = np.c_[regressors, hats[:, hats.any(axis=0)]], lines and lines.at(sampled)
    working = _working_responses(data, sampled, design, lines)
    return TrendModel(knots, sampled, hats, regressors, *working)


def knots_for(rows: int, time: np.ndarray) -> np.ndarray:
    count = max(min(MOST_KNOTS, rows // ROWS_PER_KNOT, len(np.unique(time))), 2)
    return np.concatenate([-HORIZONS[::-1], np.linspace(0, 1, count), 1 + HORIZONS])


def hats_of(time: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.transpose([np.interp(time, knots, one) for one in np.eye(len(knots))])


def regression(
    design: np.ndarray, response: np.ndarray, precision: np.ndarray, lines: Lines | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A ridge regression's fitted values, those of any `lines` beside it, and its leverages."""
    within = design if lines is None else design - lines.fitted(design, precision)
    weighted = within.T * precision
    solved = np.linalg.inv(_ridge(weighted @ design, precision)) @ weighted
    shared = design @ (solved @ response)
    own = 0 * shared if lines is None else lines.fitted((response - shared)[:, None], precision)
    return shared, own.ravel(), np.einsum("cr,rc->r", solved, within)


def _regressors(data: TableData, rows: np.ndarray) -> np.ndarray:
    """A constant and the inputs; then, as far as the rows allow, powers of the measurements."""
    encoding = data.encoder.encoding
    x = data.x[rows, : len(encoding.centre)].astype(float)
    measured = x[:, : encoding.measured]
    measured = measured[:, np.ptp(measured, axis=0) > 0]
    measured = (measured - measured.mean(axis=0)) / measured.std(axis=0)
    # A date's sine and cosine are neighbours among its features, and their product is a harmonic.
    products = [measured[:, step:] * measured[:, :-step] for step in (1, 2, 3)]
    powers = [measured**power for power in range(2, POWERS + 1)]
    columns = np.hstack([x, powers[0], *products, *powers[1:]])
    columns = columns[:, np.ptp(columns, axis=0) > 0][:, : min(MOST_REGRESSORS, len(rows) // 4)]
    return np.c_[np.ones(len(rows)), (columns - columns.mean(axis=0)) / columns.std(axis=0)]


def _ridge(gram: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The first column, which is the constant, is all but free."""
    strengths = np.r_[TINY, np.full(len(gram) - 1, RIDGE)]
    return gram + np.diag(strengths * np.median(precision[precision > 0]))


def _working_responses(
    data: TableData, rows: np.ndarray, design: np.ndarray, lines: Lines | None
) -> tuple[np.ndarray, np.ndarray]:
    """Responses and their precisions, (rows, outputs), by iteratively reweighted least squares."""
    likelihood, y = data.likelihood, data.targets[rows]
    weights = (data.weights[rows] / data.weights[rows].mean())[:, None]
    f = np.tile(data.first_outputs(), (len(rows), 1)).astype(float)
    offset = np.zeros_like(f) if data.offset is None else data.offset[rows]

    def linearised() -> tuple[np.ndarray, np.ndarray]:
        if not likelihood.scale_target:
            slopes, curvatures = output_derivatives(
                likelihood, f + offset, data.y[rows], expected=True
            )
            curvatures = np.maximum(np.diagonal(curvatures, axis1=1, axis2=2), 0)
            if curvatures.any():
                return f - slopes / np.maximum(curvatures, TINY), weights * curvatures
        # The outputs are in y's units, so least squares serves, even for a loss with kinks.
        shifted = trimmed(data.likelihood, y - offset[:, : y.shape[1]])
        others = (0, 0), (0, f.shape[1] - y.shape[1])
        return np.pad(np.nan_to_num(shifted), others), np.pad(weights * ~np.isnan(y), others)

    if lines and not likelihood.scale_target:  # or a series without events would run away
        lines = lines._replace(prior=LINE_PRIOR)
    for _ in range(1 if likelihood.scale_target else SCORING_STEPS):
        responses, precisions = linearised()
        fitted, freedom = f.copy(), np.ones(f.shape[1])
        for k in np.flatnonzero(precisions.any(axis=0)):
            shared, own, leverages = regression(design, responses[:, k], precisions[:, k], lines)
            fitted[:, k] = shared + own
            used = leverages.sum() + (2 * lines.series.max() if lines else 0)
            freedom[k] = max(np.count_nonzero(precisions[:, k]) - used, 1)
        f = f + np.clip(fitted - f, -LONGEST_STEP, LONGEST_STEP)
    dispersion = np.sum(precisions * (responses - fitted) ** 2, axis=0) / freedom
    return responses, precisions / np.maximum(dispersion, TINY**0.5)


def evidence(
    hats: np.ndarray, regressors: np.ndarray, response: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the rows say of the knots' values u, as: seen = views @ u + standard normal noise."""
    both = np.c_[hats, response]
    weighted = regressors.T * precision
    cross = weighted @ both
    gram = (both.T * precision) @ both
    gram -= cross.T @ np.linalg.solve(_ridge(weighted @ regressors, precision), cross)
    values, vectors = np.linalg.eigh(gram[:-1, :-1])
    informative = values > TINY * precision.sum()
    roots, directions = np.sqrt(values[informative]), vectors[:, informative].T
    return roots[:, None] * directions, directions @ gram[:-1, -1] / roots


def kernels_of(knots: np.ndarray) -> np.ndarray:
    """(parts, knots, knots): the covariances of the line, the slope, the level and the swings."""
    s, t = knots[:, None], knots[None]
    near, far = np.minimum(abs(s), abs(t)) * (s * t > 0), np.maximum(abs(s), abs(t))
    swings = [np.exp(-abs(s - t) / length) for length in SWING_LENGTHS]
    return np.array([s * t, near**2 * (3 * far - near) / 6, near, *swings])


def _grid(smallest: float, largest: float) -> tuple[np.ndarray, np.ndarray]:
    """Variances, (models, parts), and their log priors. A part is as likely absent as present."""

    def choices(sizes: np.ndarray) -> list[tuple[np.ndarray, float]]:
        absent = np.zeros(sizes.shape[1]), 0.0
        return [absent, *((size, -np.log(len(sizes))) for size in sizes)]

    # A line or a slope must be larger than a level, to move a trend as much about its mean.
    wandering = np.geomspace(10 * smallest, largest, SIZES)[:, None]
    swing_sizes = np.geomspace(10 * smallest, largest / LARGEST_SIZE, SWING_SIZES)
    swings = np.kron(swing_sizes[:, None], np.eye(len(SWING_LENGTHS)))
    parts = map(choices, (np.array([[largest]]), 10 * wandering, wandering, swings))
    models = [tuple(zip(*model)) for model in product(*parts)]
    return np.array([np.concatenate(m[0]) for m in models]), np.array([sum(m[1]) for m in models])
