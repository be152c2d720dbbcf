"""Several series in one table: finding the categories that tell them apart, and their own trends.

Each series gets the shared trend, plus a level and a trend of its own with the same four parts.
The sizes of those parts are chosen for all series together, by marginal likelihood, so a short
series borrows from the others. They are in units of each series' noise, since large series
usually stray further than small ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, softmax

from jaxmlp.ensemble import privacy
from jaxmlp.tabular.calibrate import PanelTrend, Trend, series_numbers
from jaxmlp.tabular.read import Encoding, TableData, columns_of_inputs, index_in
from jaxmlp.tabular.recipes.trend import (
    MOST_ROWS,
    TINY,
    Lines,
    TrendModel,
    evidence,
    hats_of,
    kernels_of,
    knots_for,
    regression,
    trend_model,
)

# Series run side by side, so the table keeps coming back to each. Most rows must be in such series.
FEWEST_VISITS, SHARE_IN_SERIES = 8, 0.9
EVIDENCE = 20  # by which a line for each series must lower Akaike's criterion
# In a full panel, these shares of the rows have a series and time of their own, and of all such
# pairs have a row. Categories that are crossed by chance cannot reach both.
TOLD_APART, FULL = 0.95, 0.25
MOST_KEYS = 3  # categories that are crossed
MOST_SERIES = 2**31  # combinations of levels; a series' number is an int32
ROWS_PER_SERIES, MOST_PANEL_ROWS = 50, 100_000  # that are sampled from a large table
NOISE_PRIOR = 4  # rows' worth, with which a series' noise is drawn to the typical one
LEAST_NOISE = 1e-10  # of the mean variance; a constant series has none
UNEXPLAINED = 1e-6  # of a series' own variance, at least; or an exact line makes matrices singular
REWEIGHTINGS = 4  # each lets series that are about ten times smaller be heard
FREE_HATS = 1e3  # a factor on the shared trend's columns, which leaves them all but unpenalised
SIZES = np.r_[0, np.geomspace(1e-2, 1e7, 19)]  # of each part, over the variance of the noise
SWEEPS = 2  # of the search, through each part's sizes in turn
MOST_SEARCHED = 64  # series, from which the sizes are chosen
# One series may be steadier or far wilder than the rest: factors on its sizes, and their priors.
FACTORS, FACTOR_PRIORS = np.array([0.1, 1, 10, 1000]), np.array([0.1, 0.8, 0.099, 0.001])

Keys = tuple[tuple[int, ...], ...]  # as in `PanelTrend`


class _Series(NamedTuple):
    """One way to divide the rows."""

    keys: Keys
    strides: np.ndarray
    of_row: np.ndarray


@dataclass(frozen=True, eq=False)
class PanelModel(TrendModel):
    keys: Keys
    strides: np.ndarray
    numbers: np.ndarray  # of the series, rising
    lines: Lines  # its last series is the rows that are in none
    own_knots: np.ndarray  # fewer than the shared trend's, since a series has fewer rows
    own_noise: bool  # whether each series has its own; counts and classes say what theirs is
    sizes: np.ndarray  # (outputs, parts)

    def trend(self, clocks: tuple[int, ...], knots: np.ndarray, rows: np.ndarray) -> Trend:
        return PanelTrend(
            clocks, knots, *self.estimate(rows), self.keys, self.strides, self.numbers
        )

    def estimate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(knots, series + 1, outputs). The last series is any that these rows do not have."""
        used = rows[self.sampled]
        means, variances = np.zeros((2, len(self.knots), len(self.numbers) + 1, len(self.sizes)))
        for k in np.flatnonzero(self.precisions[used].any(axis=0)).tolist():
            shared, departures = self._parts(used, k)
            mean, variance = self._posterior(used, shared, self.precisions[used, k])
            own, own_variances = self._departures(used, k, departures).trends(self.sizes[k])
            between = hats_of(self.knots, self.own_knots)
            means[..., k] = mean[:, None] + between @ own.T
            variances[..., k] = variance[:, None] + (between @ np.sqrt(own_variances.T)) ** 2
        return means, np.sqrt(np.maximum(variances, TINY))

    def with_sizes(self) -> Self:
        sizes, used = self.sizes.copy(), np.ones(len(self.sampled), bool)
        for k in np.flatnonzero(self.precisions.any(axis=0)).tolist():
            sizes[k] = self._departures(used, k, self._parts(used, k)[1]).likeliest_sizes()
        return replace(self, sizes=sizes)

    def _parts(self, used: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Output k's responses without the series' own lines; and without all that they share."""
        response, precision = self.responses[used, k], self.precisions[used, k]
        lines, hats = self.lines.at(used), self.hats[used]
        design = np.c_[self.regressors[used], FREE_HATS * hats[:, hats.any(axis=0)]]
        shared, own, _ = regression(design, response, precision, lines)
        # The mean level and the mean slope are shared too.
        time = lines.centred_time(precision)
        common = lines.time * (precision @ (time * own)) / (precision @ time**2 + TINY)
        common += np.average(own - common, weights=precision)
        return response - own + common, response - shared - common

    def _departures(self, used: np.ndarray, k: int, values: np.ndarray) -> "_Departures":
        lines, precision = self.lines.at(used), self.precisions[used, k]
        count, knots = len(self.numbers), self.own_knots
        within = (knots >= 0) & (knots <= 1)
        hats, width = hats_of(lines.time, knots[within]), np.count_nonzero(within)
        views, seen = np.zeros((count, width, width)), np.zeros((count, width))
        centres, (levels, totals, squares, freedom) = seen.copy(), np.zeros((4, count))
        for s in range(count):
            rows = np.flatnonzero((lines.series == s) & (precision > 0))
            if len(rows) < privacy.MIN_COUNT:
                continue
            y, weights = values[rows], precision[rows]
            totals[s], levels[s] = weights.sum(), np.average(y, weights=weights)
            centres[s], y = weights @ hats[rows] / totals[s], y - levels[s]
            own_views, own_seen = evidence(hats[rows], np.ones((len(y), 1)), y, weights)
            views[s, : len(own_seen)], seen[s, : len(own_seen)] = own_views, own_seen
            squares[s] = (1 + UNEXPLAINED) * (weights @ y**2) - own_seen @ own_seen
            freedom[s] = len(y) - 1 - len(own_seen)
        noise = _noise(squares, freedom, self.own_noise)
        # The sizes are relative to a typical row's noise in each series.
        units = np.bincount(lines.series, precision > 0, count + 1)[:-1] / (totals + TINY)
        units = units if self.own_noise else np.full(count, 1 / precision[precision > 0].mean())
        return _Departures(
            kernels_of(knots), within, views * np.sqrt(units)[:, None, None],
            seen / np.sqrt(noise)[:, None], units * noise, centres, levels, totals / noise,
        )  # fmt: skip


@dataclass(frozen=True, eq=False)
class _Departures:
    """What each series' rows say of its departure from the shared trend. Series come first."""

    kernels: np.ndarray  # (parts, knots, knots)
    within: np.ndarray  # which knots are among the rows
    views: np.ndarray  # these two are as in `evidence`, for knots' values in the series' units
    seen: np.ndarray
    units: np.ndarray  # of variance
    centres: np.ndarray  # the weights of the knots in the series' mean
    levels: np.ndarray  # that mean
    precisions: np.ndarray  # of the level; 0 for a series with too few rows

    def _fit(self, sizes: np.ndarray, some: np.ndarray) -> tuple[np.ndarray, ...]:
        """Views and what they saw, made independent; their precisions and logs for each factor."""
        kernel = np.tensordot(sizes, self.kernels[:, self.within][..., self.within], 1)
        values, vectors = np.linalg.eigh(self.views[some] @ kernel @ self.views[some].mT)
        seen = np.einsum("sv,svw->sw", self.seen[some], vectors)
        precisions = 1 / (1 + FACTORS[:, None, None] * np.maximum(values, 0))
        logs = np.sum(np.log(precisions) - precisions * seen**2, axis=-1) / 2
        return (
            vectors.mT @ self.views[some],
            seen,
            precisions,
            logs + np.log(FACTOR_PRIORS)[:, None],
        )

    def likeliest_sizes(self) -> np.ndarray:
        some = np.flatnonzero(self.precisions)
        some = some[:: len(some) // MOST_SEARCHED + 1]
        sizes = np.zeros(len(self.kernels))
        for part in np.tile(np.arange(len(sizes)), SWEEPS):
            tried = np.where(np.arange(len(sizes)) == part, SIZES[:, None], sizes)
            sizes = max(tried, key=lambda one: logsumexp(self._fit(one, some)[-1], axis=0).sum())
        return sizes

    def trends(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, (series + 1, knots). A series without rows may be like any other."""
        known = np.flatnonzero(self.precisions)
        means, variances = np.zeros((2, len(self.levels) + 1, len(self.within)))
        if not len(known):
            return means, variances
        views, seen, precisions, logs = self._fit(sizes, known)
        shares, factors = softmax(logs, axis=0)[..., None], FACTORS[:, None, None]
        # The parts that last are centred on each series' rows, where its level takes their place.
        kernel, centres = np.tensordot(sizes[:3], self.kernels[:3], 1), self.centres[known]
        with_mean = centres @ kernel[self.within]
        of_mean = np.sum(with_mean[:, self.within] * centres, axis=1, keepdims=True)
        cross = (kernel[:, self.within] - with_mean[:, None, self.within]) @ views.mT
        by_factor = factors * np.einsum("skv,fsv->fsk", cross, precisions * seen)
        explained = factors**2 * np.einsum("skv,fsv->fsk", cross**2, precisions)
        left = np.maximum(factors * (np.diag(kernel) - 2 * with_mean + of_mean) - explained, 0)
        mean = np.sum(shares * by_factor, axis=0)
        variance = np.sum(shares * (left + (by_factor - mean) ** 2), axis=0)

        levels, errors = self.levels[known, None], 1 / self.precisions[known, None]
        between = max(levels.var() - errors.mean(), TINY)
        kept, units = between / (between + errors), self.units[known, None]
        mean = np.sqrt(units) * mean + levels.mean() + kept * (levels - levels.mean())
        variance = units * variance + kept * errors
        means[:], variances[:] = mean.mean(axis=0), mean.var(axis=0) + variance.mean(axis=0)
        means[known], variances[known] = mean, variance
        return means, variances


def with_series(model: TrendModel, data: TableData, time: np.ndarray) -> TrendModel:
    """A model with a trend for each series; or `model`, if the rows show none that differ."""
    found, own_noise = _candidates(data, time), data.likelihood.scale_target
    if not found:
        return model
    residuals = _residuals(model)
    fewest = max(data.encoder.encoding.min_count, privacy.MIN_COUNT)
    divisions = [_lines(one.of_row, time, fewest) for one in found]
    gains = [
        _gain(lines.at(model.sampled), residuals, model.precisions, own_noise)
        for _, lines in divisions
    ]
    if max(gains) < EVIDENCE:
        return model
    best, (numbers, lines) = found[np.argmax(gains)], divisions[np.argmax(gains)]
    most_rows = int(np.clip(ROWS_PER_SERIES * len(numbers), MOST_ROWS, MOST_PANEL_ROWS))
    model = trend_model(data, time, lines, most_rows)
    lines = lines.at(model.sampled)
    model = _reweighted(model, lines) if own_noise else model
    own_knots = knots_for(int(np.median(np.bincount(lines.series)[: len(numbers)])), time)
    sizes = np.zeros((model.responses.shape[1], len(kernels_of(own_knots))))
    return PanelModel(
        **vars(model), keys=best.keys, strides=best.strides, numbers=numbers, lines=lines,
        own_knots=own_knots, own_noise=own_noise, sizes=sizes,
    ).with_sizes()  # fmt: skip


def key_columns(encoding: Encoding, keys: Keys) -> list[str]:
    column_of = np.r_[columns_of_inputs(encoding), encoding.coded].astype(int)
    return [encoding.columns[column_of[key[0]]].name for key in keys]


def _categories(encoding: Encoding) -> Iterator[tuple[tuple[int, ...], int]]:
    """For each category, the inputs that tell its level, and how many levels it has."""
    column_of = columns_of_inputs(encoding)
    for i, column in enumerate(encoding.columns):
        levels = len(column.levels)
        if i in encoding.coded:
            yield (len(encoding.centre) + encoding.coded.index(i),), levels
        elif column.kind == "category" and levels > 1:
            yield tuple(np.flatnonzero(column_of == i)[:levels].tolist()), levels


def _candidates(data: TableData, time: np.ndarray) -> list[_Series]:
    """Single categories; and several, such as a shop and a product, if they make a full panel."""
    levels = dict(_categories(data.encoder.encoding))

    def by(*keys: tuple[int, ...]) -> _Series:
        strides = np.cumprod([1, *(levels[key] for key in keys[:-1])], dtype=np.int32)
        return _Series(keys, strides, series_numbers(keys, strides, data.x))

    def pairs(series: _Series) -> int:
        """How many different ones there are of a series and a time."""
        return len(np.unique(time + 1j * series.of_row))

    found = [one for one in map(by, levels) if _are_series(one.of_row)]
    finer, singles = found, [one.keys[0] for one in found]
    while finer:
        best = max(finer, key=pairs)
        if pairs(best) >= TOLD_APART * len(time):
            is_full = len(time) >= FULL * len(np.unique(best.of_row)) * len(np.unique(time))
            return [*found, best] if len(best.keys) > 1 and is_full else found
        most = MOST_SERIES / math.prod(levels[key] for key in best.keys)
        crossed = (by(*best.keys, k) for k in singles if k not in best.keys and levels[k] < most)
        finer = [one for one in crossed if _are_series(one.of_row)]
        finer = finer if len(best.keys) < MOST_KEYS else []
    return found


def _are_series(numbers: np.ndarray) -> bool:
    """Not so a category that names a stretch of time, or one whose levels are mostly rare."""
    series = np.unique(numbers, return_inverse=True)[1]
    visits = np.bincount(series, np.diff(series, prepend=-1) != 0)
    known = numbers >= 0
    is_long = visits[series[known]] >= FEWEST_VISITS
    return bool(is_long.any() and is_long.mean() >= SHARE_IN_SERIES)


def _lines(numbers: np.ndarray, time: np.ndarray, fewest: int) -> tuple[np.ndarray, Lines]:
    """The numbers of the series with at least `fewest` rows, and each row's place in them."""
    known, counts = np.unique(numbers, return_counts=True)
    known = known[(known >= 0) & (counts >= fewest)]
    return known, Lines(index_in(known, numbers) % (len(known) + 1), time)


def _residuals(model: TrendModel) -> np.ndarray:
    residuals = np.zeros_like(model.responses)
    for k in np.flatnonzero(model.precisions.any(axis=0)):
        response, precision = model.responses[:, k], model.precisions[:, k]
        residuals[:, k] = response - regression(model.design, response, precision, None)[0]
    return residuals


def _gain(lines: Lines, residuals: np.ndarray, precisions: np.ndarray, own_noise: bool) -> float:
    """How far the `lines` lower Akaike's criterion, in the output where they do most."""
    chi_squares = []
    for residual, precision in zip(residuals.T, precisions.T):
        fitted = lines.fitted(residual[:, None], precision)[:, 0]
        freedom = np.bincount(lines.series, precision > 0) - 2
        squares = np.bincount(lines.series, precision * (residual - fitted) ** 2)
        noise = _noise(squares, freedom, own_noise)[lines.series]
        chi_squares.append(precision @ (fitted**2 / noise))
    parameters = 2 * (len(np.unique(lines.series)) - 1)
    return float(max(chi_squares) - 2 * parameters)


def _noise(squares: np.ndarray, freedom: np.ndarray, own: bool) -> np.ndarray:
    """Each series' variance, from its sum of squares. Without `own`, they all have the same."""
    freedom = np.maximum(freedom, 0)
    pooled = max(squares.sum() / max(freedom.sum(), 1), TINY)
    if not (own and freedom.any()):
        return np.full(len(squares), pooled)
    logs = np.log(np.maximum(squares / np.maximum(freedom, 1), LEAST_NOISE * pooled))
    typical = np.median(logs[freedom > 0])
    return np.exp((freedom * logs + NOISE_PRIOR * typical) / (freedom + NOISE_PRIOR))


def _reweighted(model: TrendModel, lines: Lines) -> TrendModel:
    """With each series' own noise, or that of the largest would drown the others."""
    precisions, design = model.precisions.copy(), model.design
    for k in np.flatnonzero(precisions.any(axis=0)):
        response, given = model.responses[:, k], model.precisions[:, k]
        means = np.bincount(lines.series, given * response) / (
            np.bincount(lines.series, given) + TINY
        )
        least = UNEXPLAINED * (response - means[lines.series]) ** 2
        for _ in range(REWEIGHTINGS):
            shared, own, leverages = regression(design, response, precisions[:, k], lines)
            squares = np.bincount(lines.series, given * ((response - shared - own) ** 2 + least))
            freedom = np.bincount(lines.series, (given > 0) - leverages) - 2
            precisions[:, k] = given / _noise(squares, freedom, own=True)[lines.series]
    return replace(model, precisions=precisions)
