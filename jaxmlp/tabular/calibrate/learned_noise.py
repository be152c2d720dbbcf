"""The noise of the default fit: its size and shape, and how they change from case to case.

Each target's noise has a few parameters. The first is its log size, and the rest are its shape.
Each is linear in a few terms of the case, with coefficients that are fitted out of fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap, zip_longest
from typing import Any, Self, cast

import numpy as np

from jaxmlp._util import Array, as_record, numpy_for, trees
from jaxmlp.core import AnyModel, Gaussian, Likelihood, Mixture
from jaxmlp.ensemble import (
    SMALLEST_NOISE,
    Adjustment,
    MeanOutputs,
    Predictive,
    Rescaled,
    Validation,
    in_effective_rows,
    privacy,
)
from jaxmlp.likelihoods import StudentT
from jaxmlp.tabular.calibrate.far import far_sides, with_right_mean
from jaxmlp.tabular.calibrate.logistics import SHAPE_PARAMETERS, SPACINGS, three_logistics
from jaxmlp.tabular.calibrate.pooled import Part, Pooled
from jaxmlp.tabular.calibrate.stages import fit_coefficients
from jaxmlp.tabular.calibrate.support import Support
from jaxmlp.tabular.calibrate.warped import Warped, warped_support
from jaxmlp.tabular.read import Warp, Warps, warped

TERMS, NETWORK_TERMS = 8, (5, 6, 7)  # how many there are, and which are networks' outputs
MARGIN = 0.2  # of the median residual: see `Support`
MOST_CASES = 4000  # plenty for a few dozen coefficients
FITTED_RANGE = 0.2, 99.8  # percentiles, outside which a term is not extrapolated
RANGE_STEPS = 16  # its ends are rounded to about one part in so many, to hide the extreme rows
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
    sparse_networks: AnyModel | None = None  # for the log size again: linear, in a few inputs
    splits: int = field(default=1, metadata=trees.STATIC)  # member i trained on split i % this
    warps: Warps = ()  # the members and the coefficients are then for z, and the supports for y

    @property
    def noise_moves_means(self) -> bool:
        return any(self.warps)

    @property
    def has_learned_shape(self) -> bool:
        return self.coefficients.shape[1] > 1

    @property
    def _networks(self) -> tuple[AnyModel | None, ...]:
        return self.size_networks, self.skew_networks, self.sparse_networks

    def with_networks(self, stacks: Sequence[AnyModel | None], splits: int) -> Self:
        """In the order of `NETWORK_TERMS`."""
        sizes, skews, sparse = stacks
        return replace(
            self, size_networks=sizes, skew_networks=skews, sparse_networks=sparse, splits=splits
        )

    def of_splits(self, splits: np.ndarray) -> Self:
        return self.with_networks(trees.take(self._networks, splits), len(splits))

    def held_out(
        self, predictive: Predictive, mean_outputs: MeanOutputs | None = None
    ) -> Predictive:
        return Adjustment.held_out(replace(self, splits=1), predictive, mean_outputs)

    def means(self, predictive: Predictive, x: Array) -> Predictive:
        return replace(predictive, f=_inside(_of_outputs(self.supports, self.warps), predictive.f))

    def parameters(self, members: Mixture, mean_outputs: MeanOutputs) -> list[Array]:
        """For each target, (parameters, cases)."""
        guesses = [None if stack is None else mean_outputs(stack) for stack in self._networks]
        found = _terms(members, self.splits, guesses, _of_outputs(self.supports, self.warps))
        return [
            (coefficients[..., None] * _clipped(terms, ranges)[None]).sum(axis=1)
            for terms, coefficients, ranges in zip(found, self.coefficients, self.ranges)
        ]

    def noise(self, predictive: Predictive, mean_outputs: MeanOutputs) -> Predictive:
        found, means = self.parameters(predictive, mean_outputs), predictive.mean().T
        units = (_unit_noise(predictive.likelihood, t) for t in range(len(found)))
        of_targets = zip_longest(found, means, self.supports, units, self.warps)
        return Pooled.of(predictive, tuple(starmap(_distribution, of_targets)))

    def refitted(self, likelihood: Likelihood, held: Validation) -> Adjustment:
        supports = self.supports if self.has_learned_shape else None
        return fit_noise(likelihood, held, (), supports, self.warps)

    def scaled(self, likelihood: Likelihood, factor: np.ndarray) -> Adjustment:
        coefficients = self.coefficients.copy()
        coefficients[:, 0, 0] += np.log(factor)
        warps, factors = list(self.warps), np.broadcast_to(factor, len(coefficients))
        for t, (warp, by) in enumerate(zip(self.warps, factors)):
            if warp:  # Knees and far components were placed for the mean's sake, and so stay.
                warps[t] = replace(warp, reaches=(warp.reaches[0] / by, warp.reaches[1] / by))
                coefficients[t, -SPACINGS:] /= by
        return replace(self, coefficients=coefficients, warps=tuple(warps))

    def summary_rows(self, likelihood: Likelihood, scale: np.ndarray) -> dict[str, str]:
        varies = self.coefficients[..., 1:].any()
        return {"noise": "varies with the input" if varies else "constant"}


def _of_outputs(supports: Sequence[Support], warps: Warps) -> list[Support]:
    return list(starmap(warped_support, zip_longest(supports, warps)))


def _clipped(terms: Array, ranges: Array) -> Array:
    return numpy_for(terms, ranges).clip(terms, *ranges[..., None])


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


def _terms(
    members: Mixture, splits: int, guesses: Sequence[Array | None], supports: Sequence[Support]
) -> list[Array]:
    """For each target, (TERMS, cases)."""
    xp, means = numpy_for(members.f), members.mean()
    outputs = [0 * means if one is None else one for one in guesses or [None] * len(NETWORK_TERMS)]
    # Out of fold, a case sees the members of one split. So only their disagreement was fitted.
    by_split = len(members.f) // splits, splits
    f, weights = (a.reshape(*by_split, *a.shape[1:]) for a in (members.f, members.weights))
    disagreement = Mixture(members.likelihood, f, weights * splits).disagreement().mean(axis=0)

    found = []
    for t, (mean, support) in enumerate(zip(means.T, supports)):
        rooms = (xp.log(abs(mean - end) + support.margin) for _, end in support.sides())
        log_disagreement = xp.log(disagreement[:, t] + support.margin**2)
        terms = mean, mean**2, sum(rooms, 0 * mean), log_disagreement
        found.append(xp.stack([xp.ones_like(mean), *terms, *(one[:, t] for one in outputs)]))
    return found


def _distribution(
    parameters: Array, mean: Array, support: Support, unit: Likelihood, warp: Warp | None
) -> Part:
    xp = numpy_for(parameters)
    size = xp.exp(xp.clip(parameters[0], -LARGEST_LOG_SIZE, LARGEST_LOG_SIZE))
    if len(parameters) > 1:
        of_z = warped_support(support, warp)
        found = three_logistics(mean, size, parameters[1:], of_z, far=warp is not None)
        return found if warp is None else Warped(found, warp, support)
    shift, scale = mean[None, :, None], size[None, :, None]
    return Predictive(Rescaled(unit, shift, scale, 1.0, 0.0), 0 * shift, np.ones((1, 1)))  # type: ignore[arg-type]


def _of_distinct_cases(parameters: np.ndarray, mean: np.ndarray, **rest: Any) -> Part:
    """A constant model's cases are all alike. One then stands for them, which is far quicker."""
    cases = slice(None if np.ptp(mean) or np.ptp(parameters, axis=1).any() else 1)
    return _distribution(parameters[:, cases], mean[cases], **rest)


def fit_noise(
    likelihood: Likelihood,
    held: Validation,
    guesses: Sequence[Array | None],
    supports: Sequence[Support] | None,
    warps: Warps = (),
) -> LearnedNoise:
    """Maximise the held-out log probability. Without `supports`, only the size is fitted.

    With `warps`, the outputs are for z, but `held.y` is not.
    """
    members, z = Mixture(likelihood, held.f, held.weights), warped(warps, held.y)
    sizes, parameters = abs(z - members.mean()).T, 1 + SHAPE_PARAMETERS * bool(supports)
    supports = tuple(map(_with_margin, supports or [Support()] * len(sizes), sizes))
    of_outputs = _of_outputs(supports, warps)
    members = replace(members, f=_inside(of_outputs, held.f))
    coefficients = np.zeros((len(supports), parameters, TERMS))
    ranges, reaching = np.zeros((len(supports), 2, TERMS)), list(warps)
    found = zip_longest(members.mean().T, _terms(members, 1, guesses, of_outputs), warps)
    for t, (mean, terms, warp) in enumerate(found):
        rows = np.flatnonzero(~np.isnan(held.y[:, t]))
        if not len(rows):
            continue
        sides = np.zeros(len(z), int)
        y, residuals = held.y[:, t], z[:, t] - mean
        if warp:
            sides[rows] = far_sides(warp, y[rows], residuals[rows], held.case_weights[rows])
        rows, strides = _thinned(rows, sides[rows])
        ends = np.percentile(terms[:, rows], FITTED_RANGE, axis=1)
        ranges[t] = privacy.rounded_outward(ends, RANGE_STEPS)
        # The priors are in units of cases.
        weights = in_effective_rows(held.case_weights[rows] * strides)
        y, terms, sides = y[rows], _clipped(terms[:, rows], ranges[t]), sides[rows]
        unit = _unit_noise(likelihood, t)
        at = partial(_of_distinct_cases, mean=mean[rows], support=supports[t], unit=unit, warp=warp)
        fitted, sides = fit_coefficients(at, y, residuals[rows], terms, weights, parameters, sides)
        if warp:
            fitted, reaching[t] = with_right_mean(at, fitted, terms, y[:, None], weights, sides)
        coefficients[t] = fitted
    return LearnedNoise(coefficients, ranges, supports, warps=tuple(reaching))


def _thinned(rows: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, and how many each stands for. Far rows are too few to be thinned with the rest."""
    is_far = sides != 0
    strides, places = np.ones(len(rows), int), np.zeros(len(rows), int)
    for kind in is_far, ~is_far:
        strides[kind], places[kind] = -(-kind.sum() // MOST_CASES), np.arange(kind.sum())
    kept = places % strides == 0
    return rows[kept], strides[kept]


def _with_margin(support: Support, sizes: np.ndarray) -> Support:
    """It is rounded, since a median is one row's residual."""
    median = np.median(sizes[~np.isnan(sizes)]) if not np.isnan(sizes).all() else 1
    return replace(support, margin=2.0 ** round(np.log2(max(MARGIN * median, SMALLEST_NOISE))))
