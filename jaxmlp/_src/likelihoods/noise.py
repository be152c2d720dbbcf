"""The noise of measurements, as held-out residuals show it: its size, tails and changes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from jaxmlp._src.base import privacy, trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.weights import in_effective_rows
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.family import TINY, Adjustment, Validation
from jaxmlp._src.likelihoods.rescaled import Rescaled
from jaxmlp._src.likelihoods.student_t import StudentT

TERMS = 4  # of the log scale
SMALLEST_NOISE = 1e-7  # of the target's sd: about float32's rounding
LEAST_SPREAD = 0.7  # of the members about their mean: folds cannot tell less from noise
WORTH_VARYING = 5.0  # nats in all: what three useless coefficients gain one time in fifty
DEGREES_OF_FREEDOM = 2.5, 100  # from tails that just have a variance, to nearly Gaussian ones
LOG_SCALE_RANGE, SLOPE_RANGE = 2, 3  # searched on each side of the typical residual, and of 0
FITTED_RANGE = 0.2, 99.8  # percentiles, outside which a term is not extrapolated
RANGE_STEPS = 16  # its ends are rounded to about one part in so many, to hide the extreme rows
SMALLEST_TERM_SD = 1e-3  # so that a constant term can be standardised


@trees.register
@dataclass(frozen=True, eq=False)
class Noise(Adjustment):
    """log scale = slopes · (1, mean, mean², the noise networks' output), for each target.

    Members are also drawn toward their mean, since the residuals include their disagreement.
    """

    slopes: np.ndarray  # (TERMS, targets)
    bounds: np.ndarray  # (2, TERMS, targets), of the terms
    df: np.ndarray | None  # (targets,) of a Student's t; None for the likelihood's own shape
    spread: np.ndarray  # (targets,): 1 leaves the members where they are
    size_networks: Any = None  # one per split

    @property
    def networks(self) -> Any:
        return self.size_networks

    def of_splits(self, splits: np.ndarray) -> Adjustment:
        return replace(self, size_networks=trees.take(self.size_networks, splits))

    @property
    def varies(self) -> bool:
        return bool(self.slopes[1:].any())

    def mixture(
        self, family: Any, f: Array, weights: Array, log_size: Array | None = None
    ) -> Mixture:
        xp, unit = numpy_for(f), Mixture(family.with_parameter(None), f, weights)
        means, mean = unit.member_means(), unit.mean()
        terms = xp.clip(_terms(mean, log_size), *self.bounds[:, :, None])
        scale = xp.exp((self.slopes[:, None] * terms).sum(axis=0))[None]
        shift, base_scale = (self.spread - 1) * (means - mean), family.unit_scale(f)
        if self.df is None:
            return Mixture(Rescaled(unit.likelihood, shift, scale, base_scale, 0.0), f, weights)  # type: ignore[arg-type]
        noise = Rescaled(StudentT(self.df), shift, scale * base_scale, 1.0, 0.0)  # type: ignore[arg-type]
        return Mixture(noise, means, weights)

    def parameter(self) -> np.ndarray:
        return np.exp(self.slopes[0])

    def widened(self, factor: np.ndarray) -> Adjustment:
        slopes = np.vstack([self.slopes[0] + np.log(factor), self.slopes[1:]])
        return replace(self, slopes=slopes, spread=self.spread * factor)


def _terms(mean: Array, log_size: Array | None) -> Array:
    """(TERMS, cases, targets)."""
    xp = numpy_for(mean)
    log_size = xp.zeros_like(mean) if log_size is None else log_size
    return xp.stack([xp.ones_like(mean), mean, mean**2, log_size])


def constant_noise(scale: np.ndarray, spread: np.ndarray) -> Noise:
    slopes = np.vstack([np.log(scale), np.zeros((TERMS - 1, len(scale)))])
    return Noise(slopes, np.ones((2, *slopes.shape)), None, spread)


def fit_noise(
    held: Validation, df: np.ndarray | None, log_size: np.ndarray | None, always_vary: bool
) -> Noise:
    """Maximise the held-out log probability over the scale, the spread and, unless given, `df`.

    `held.f` are the members' means.
    """
    mean = np.sum(held.weights[..., None] * held.f, axis=0)
    terms, fits = _terms(mean, log_size), []
    case_weights = in_effective_rows(held.case_weights)  # the priors are in units of cases
    for t, y in enumerate(held.y.T):
        seen = ~np.isnan(y)
        residuals = _Residuals(
            (y - mean[:, t])[seen],
            (held.f[..., t] - mean[:, t])[:, seen],
            held.weights[:, seen],
            case_weights[seen],
            terms[:, seen, t],
        )
        tails = DEGREES_OF_FREEDOM if df is None else (df[t], df[t])
        constant, varying = residuals.fit(tails, 0), residuals.fit(tails, SLOPE_RANGE)
        clearly_better = varying.log_prob > constant.log_prob + WORTH_VARYING
        fits.append(varying if always_vary or clearly_better else constant)
    _, slopes, fitted_df, spread = map(np.array, zip(*fits))
    bounds = privacy.rounded_outward(np.percentile(terms, FITTED_RANGE, axis=1), RANGE_STEPS)
    return Noise(slopes.T, bounds, fitted_df if df is None else None, spread)


class _Fit(NamedTuple):
    log_prob: float
    slopes: np.ndarray
    df: float
    spread: float


@dataclass(frozen=True)
class _Residuals:
    """Of one target."""

    residuals: np.ndarray  # (cases,)
    deviations: np.ndarray  # (members, cases), from their mean
    weights: np.ndarray
    case_weights: np.ndarray
    terms: np.ndarray  # (TERMS, cases)

    def fit(self, df_range: tuple[float, float], slope_range: float) -> _Fit:
        cases = len(self.residuals)
        if cases == 0:
            return _Fit(0.0, np.zeros(TERMS), df_range[1], 1.0)
        centre, sd = self.terms.mean(axis=1), self.terms.std(axis=1) + SMALLEST_TERM_SD
        centre[0], sd[0] = 0, 1
        standardised = (self.terms - centre[:, None]) / sd[:, None]

        def loss(point: np.ndarray) -> float:
            slopes, (inverse_df, spread) = point[:TERMS], point[TERMS:]
            noise = StudentT(1 / inverse_df, np.exp(np.sum(slopes[:, None] * standardised, axis=0)))
            y = self.residuals
            densities = np.exp(-noise.loss(spread * self.deviations, y) - noise.constant(y))
            log_probs = np.log(np.sum(self.weights * densities, axis=0) + TINY)
            prior = np.sum(slopes[1:] ** 2)  # for small tables
            return (prior - np.sum(self.case_weights * log_probs)) / cases

        # A few wild residuals must not set the range that is searched.
        sizes = np.minimum(abs(self.residuals), 10 * np.quantile(abs(self.residuals), 0.9))
        typical = np.log(max(np.mean(sizes), SMALLEST_NOISE))
        inverse_df = 1 / df_range[1], 1 / df_range[0]
        bounds = [
            (typical - LOG_SCALE_RANGE, typical + LOG_SCALE_RANGE),
            *[(-slope_range, slope_range)] * (TERMS - 1),
            inverse_df,
            (LEAST_SPREAD, 1),
        ]
        start = np.array([typical, *np.zeros(TERMS - 1), np.mean(inverse_df), LEAST_SPREAD])
        found = minimize(loss, start, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7})
        slopes = found.x[:TERMS] / sd
        slopes[0] -= slopes @ centre
        return _Fit(-found.fun * cases, slopes, 1 / found.x[TERMS], found.x[TERMS + 1])
