"""The noise of the default fit: its size and shape, and how they change from case to case.

Each target's noise has a few parameters. The first is its log size, and the rest are its shape.
Each is linear in a few terms of the case, with coefficients that are fitted out of fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import AnyModel, Gaussian, Likelihood, Mixture
from jaxmlp.ensemble import (
    SMALLEST_NOISE,
    TINY,
    Adjustment,
    MeanOutputs,
    Predictive,
    Rescaled,
    Validation,
    in_effective_rows,
    privacy,
)
from jaxmlp.likelihoods import StudentT
from jaxmlp.tabular.calibrate.logistics import SHAPE_PARAMETERS, three_logistics
from jaxmlp.tabular.calibrate.pooled import Part, Pooled
from jaxmlp.tabular.calibrate.scoring import Regression
from jaxmlp.tabular.calibrate.support import Support

TERMS, NETWORK_TERMS = 7, (5, 6)  # how many there are, and which are the noise networks' outputs
# The precisions of the coefficients' priors, for terms with an sd of 1: of the constant, and of
# the others. The shape changes only on far more evidence than the size does.
SIZE_PRIOR, SHAPE_PRIOR = (0.01, 4), (2, 30)
MARGIN = 0.2  # of the median residual: see `Support`
MOST_CASES = 4000  # plenty for a few dozen coefficients
FITTED_RANGE = 0.2, 99.8  # percentiles, outside which a term is not extrapolated
RANGE_STEPS = 16  # its ends are rounded to about one part in so many, to hide the extreme rows
SMALLEST_TERM_SD = 1e-3  # so that a constant term can be standardised
LARGEST_LOG_SIZE = 20  # and the smallest is minus that, so that its square fits in float32


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class LearnedNoise(Adjustment):
    """With one parameter it has the likelihood's own shape, and else that of `three_logistics`."""

    coefficients: np.ndarray  # (targets, parameters, TERMS)
    ranges: np.ndarray  # (targets, 2, TERMS)
    supports: tuple[Support, ...]
    size_networks: AnyModel | None = None  # one for each split, for the log size of a residual
    skew_networks: AnyModel | None = None  # likewise for its skew
    splits: int = field(default=1, metadata=trees.STATIC)  # member i trained on split i % this

    def of_splits(self, splits: np.ndarray) -> Self:
        sizes, skews = trees.take((self.size_networks, self.skew_networks), splits)
        return replace(self, size_networks=sizes, skew_networks=skews, splits=len(splits))

    def held_out(
        self, predictive: Predictive, mean_outputs: MeanOutputs | None = None
    ) -> Predictive:
        return Adjustment.held_out(replace(self, splits=1), predictive, mean_outputs)

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        return replace(predictive, f=_inside(self.supports, predictive.f))

    def noise(self, predictive: Predictive, mean_outputs: MeanOutputs) -> Predictive:
        stacks, xp = (self.size_networks, self.skew_networks), numpy_for(predictive.f)
        guesses = [None if stack is None else mean_outputs(stack) for stack in stacks]
        parts, found = [], _means_and_terms(predictive, self.splits, guesses, self.supports)
        for t, (mean, terms) in enumerate(found):
            terms = xp.clip(terms, *self.ranges[t][..., None])
            parameters = (self.coefficients[t][..., None] * terms[None]).sum(axis=1)
            unit = _unit_noise(predictive.likelihood, t)
            parts.append(_distribution(parameters, mean, self.supports[t], unit))
        return Pooled(predictive.likelihood, predictive.f, predictive.weights, tuple(parts))

    def refitted(self, likelihood: Likelihood, held: Validation) -> Adjustment:
        has_shape = self.coefficients.shape[1] > 1
        return fit_noise(likelihood, held, (), self.supports if has_shape else None)

    def scaled(self, likelihood: Likelihood, factor: np.ndarray) -> Adjustment:
        coefficients = self.coefficients.copy()
        coefficients[:, 0, 0] += np.log(factor)
        return replace(self, coefficients=coefficients)

    def summary_rows(self, likelihood: Likelihood, scale: np.ndarray) -> dict[str, str]:
        varies = self.coefficients[..., 1:].any()
        return {"noise": "varies with the input" if varies else "constant"}


def _unit_noise(likelihood: Likelihood, target: int) -> Likelihood:
    """The shape of one target's noise, around 0 and with a scale of 1."""
    if not isinstance(likelihood, StudentT):
        return Gaussian()
    df = cast(Array, likelihood.df)
    return trees.with_field(StudentT(), "df", df[target % len(df)] if np.ndim(df) else df)


def _inside(supports: Sequence[Support], f: Array) -> Array:
    if not any(support.sides() for support in supports):
        return f
    return numpy_for(f).stack([one.inside(f[..., t]) for t, one in enumerate(supports)], axis=-1)


def _means_and_terms(
    members: Mixture, splits: int, guesses: Sequence[Array | None], supports: Sequence[Support]
) -> list[tuple[Array, Array]]:
    """For each target, (cases,) and (TERMS, cases)."""
    xp, means = numpy_for(members.f), members.mean()
    log_size, skew = (0 * means if one is None else one for one in guesses or (None, None))
    # Out of fold, a case sees the members of one split. So only their disagreement was fitted.
    disagreement = 0 * means
    for split in range(splits):
        f, weights = members.f[split::splits], members.weights[split::splits] * splits
        disagreement += Mixture(members.likelihood, f, weights).disagreement() / splits

    found = []
    for t, (mean, support) in enumerate(zip(means.T, supports)):
        rooms = (xp.log(abs(mean - end) + support.margin) for _, end in support.sides())
        log_disagreement = xp.log(disagreement[:, t] + support.margin**2)
        terms = mean, mean**2, sum(rooms, 0 * mean), log_disagreement, log_size[:, t], skew[:, t]
        found.append((mean, xp.stack([xp.ones_like(mean), *terms])))
    return found


def _distribution(parameters: Array, mean: Array, support: Support, unit: Likelihood) -> Part:
    xp = numpy_for(parameters)
    size = xp.exp(xp.clip(parameters[0], -LARGEST_LOG_SIZE, LARGEST_LOG_SIZE))
    if len(parameters) > 1:
        return three_logistics(mean, size, parameters[1:], support)
    shift, scale = mean[None, :, None], size[None, :, None]
    return Predictive(Rescaled(unit, shift, scale, 1.0, 0.0), 0 * shift, np.ones((1, 1)))  # type: ignore[arg-type]


def fit_noise(
    likelihood: Likelihood,
    held: Validation,
    guesses: Sequence[Array | None],
    supports: Sequence[Support] | None,
) -> LearnedNoise:
    """Maximise the held-out log probability. Without `supports`, only the size is fitted."""
    members = Mixture(likelihood, held.f, held.weights)
    sizes, parameters = abs(held.y - members.mean()).T, 1 + SHAPE_PARAMETERS * bool(supports)
    supports = tuple(map(_with_margin, supports or [Support()] * len(sizes), sizes))
    members = replace(members, f=_inside(supports, held.f))
    coefficients = np.zeros((len(supports), parameters, TERMS))
    ranges = np.zeros((len(supports), 2, TERMS))
    for t, (mean, terms) in enumerate(_means_and_terms(members, 1, guesses, supports)):
        rows = np.flatnonzero(~np.isnan(held.y[:, t]))
        if not len(rows):
            continue
        rows = rows[:: -(-len(rows) // MOST_CASES)]
        ends = np.percentile(terms[:, rows], FITTED_RANGE, axis=1)
        ranges[t] = privacy.rounded_outward(ends, RANGE_STEPS)
        terms = np.clip(terms[:, rows], *ranges[t][..., None])
        weights = in_effective_rows(held.case_weights[rows])  # the priors are in units of cases
        y, unit = held.y[rows, t], _unit_noise(likelihood, t)
        coefficients[t] = _fit_target(y, mean[rows], supports[t], unit, terms, weights, parameters)
    return LearnedNoise(coefficients, ranges, supports)


def _with_margin(support: Support, sizes: np.ndarray) -> Support:
    """It is rounded, since a median is one row's residual."""
    median = np.median(sizes[~np.isnan(sizes)]) if not np.isnan(sizes).all() else 1
    return replace(support, margin=2.0 ** round(np.log2(max(MARGIN * median, SMALLEST_NOISE))))


def _fit_target(
    y: np.ndarray,
    mean: np.ndarray,
    support: Support,
    unit: Likelihood,
    terms: np.ndarray,
    weights: np.ndarray,
    parameters: int,
) -> np.ndarray:
    """(parameters, TERMS): first one size, then one shape, and then how each of them varies."""
    centre, sd = terms.mean(axis=1), terms.std(axis=1) + SMALLEST_TERM_SD
    centre[0], sd[0] = 0, 1
    is_size = np.arange(parameters)[:, None] == np.zeros(TERMS)
    is_constant = np.broadcast_to(np.arange(TERMS) == 0, is_size.shape)
    size_prior = np.where(is_constant, *SIZE_PRIOR)
    prior = np.where(is_size, size_prior, np.where(is_constant, *SHAPE_PRIOR))
    root_mean_square = np.sqrt(weights @ (y - mean) ** 2 / (weights.sum() + TINY))
    start = np.log(max(root_mean_square, SMALLEST_NOISE)) * is_size[:, :1]

    def log_probs(found: np.ndarray) -> np.ndarray:
        return np.asarray(_distribution(start + found, mean, support, unit).log_prob(y[:, None]))

    standardised = (terms - centre[:, None]) / sd[:, None]
    regression = Regression(log_probs, standardised, weights, prior)
    stages = is_size & is_constant, is_constant, is_size, np.ones_like(is_size)
    coefficients = regression.fit_in_stages(stages if parameters > 1 else stages[::2]) / sd
    coefficients[:, 0] += start[:, 0] - coefficients @ centre
    return coefficients
