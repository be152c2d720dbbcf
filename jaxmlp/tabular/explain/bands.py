"""Confidence bands for average predictions, on the model's scale."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import cast

import numpy as np
from scipy import special

from jaxmlp._util import checks, trees
from jaxmlp.core import Network
from jaxmlp.ensemble import Ensemble, fold_ensemble, predictive_at, step_of
from jaxmlp.likelihoods import link_of
from jaxmlp.tabular.calibrate import LearnedNoise, Leverage
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.read import Warps, unwarped, warped

# The variance that the randomness of training adds to one fold's curve, over the variance that
# the sampling of the rows gives. Few folds tell the two apart too roughly, so these were measured
# over fresh tables: see docs/benchmarks.md.
NOISE_OF_BLEND, NOISE_OF_NETWORK = 0.55, 0.15
MOST_FREEDOM = 1e9  # with so many degrees, a t distribution is normal
NUDGE = 1e-5  # of a standard error, for the slope of the link


def band_of_members(
    ensemble: Ensemble,
    curves: np.ndarray,
    curves_of: Callable[[Ensemble], np.ndarray],
    coverage: float,
) -> np.ndarray:
    """The two ends: by a jackknife over the folds; or, if there are none, the members' quantiles.

    `curves` are the ensemble's own, with members first.
    """
    mean, tails = average(ensemble, curves), np.array([1 - coverage, 1 + coverage]) / 2
    if ensemble._origin is None and fold_ensemble(ensemble) is not ensemble:
        ensemble = fold_ensemble(ensemble)  # whose members differ in their rows
        curves = curves_of(ensemble)
    origin, weights = ensemble._origin, np.asarray(ensemble.weights, float)
    if origin is None or len(splits := np.unique(origin.split_of)) < 2:
        if origin is not None or ensemble.run is not None:
            checks.warn(
                "All members of this model trained on the same rows, so the band shows only how "
                "they differ, and is too narrow. For one that covers, use fit with folds."
            )
        return np.quantile(curves, tails, axis=0, weights=weights, method="inverted_cdf")
    link, folds = link_of(ensemble._encoder.likelihood), len(splits)
    shares = weights * (origin.split_of == splits[:, None])
    by_split = np.tensordot(shares / shares.sum(axis=1, keepdims=True), curves, 1)
    by_split = link(warped(_warps(ensemble), by_split))
    # Folds share most of their rows, so they differ less than new samples would, by this factor.
    factor = 1 / origin.held_out_shares[splits].mean() - 1
    # They do not share the noise of training, which that factor magnifies and their mean lessens.
    noise = _training_noise(ensemble, folds)
    factor *= (1 + noise / folds) / (1 + noise * factor * (folds - 1) / folds)
    return _around(ensemble, mean, np.sqrt(factor * by_split.var(axis=0)), folds - 1, coverage)


def average(ensemble: Ensemble, curves: np.ndarray) -> np.ndarray:
    return np.tensordot(ensemble.weights / np.sum(ensemble.weights), curves, 1)


def _training_noise(ensemble: Ensemble, folds: int) -> float:
    if not hasattr(ensemble, "networks"):  # so it is the default fit
        return NOISE_OF_BLEND
    is_linear = isinstance(ensemble.networks, Network) and len(ensemble.networks.sizes) == 2
    return 0.0 if is_linear else NOISE_OF_NETWORK * folds / len(ensemble)


def band_of_linear_model(
    query: TableQuery,
    shares: np.ndarray,
    points: dict[int, np.ndarray],
    mean: np.ndarray,
    coverage: float,
) -> np.ndarray:
    """The two ends, by the delta method. `points` has the values of each column that is set."""
    ensemble, places, grid = query.ensemble, list(points), list(product(*points.values()))
    leverage = cast(Leverage, step_of(ensemble, Leverage))
    weights = cast(Network, ensemble.networks).weights[0][0]

    def inputs(numbers: np.ndarray, values: object) -> np.ndarray:
        numbers = np.array(numbers)
        numbers[:, places] = values
        return np.c_[query.encoder.inputs(numbers), np.ones(len(numbers))]

    # Each point moves the inputs of all rows alike, so the rows are encoded only once.
    moves = inputs(np.repeat(query.numbers[:1], len(grid), axis=0), grid)
    moves = moves - moves[0]
    gradients = np.zeros((len(grid), mean.shape[-1], *leverage.roots.shape[:2]))
    for rows in query.chunks():
        x, offset = inputs(query.numbers[rows], grid[0]), trees.take(query.offset, rows)
        first = predictive_at(ensemble, x[:, :-1], offset, means_only=True)
        for gradient, move in zip(gradients, moves):
            slopes = leverage.slopes(replace(first, f=first.f + move[:-1] @ weights))
            slopes = shares[rows, None, None] * slopes
            gradient += np.tensordot(slopes, x, (0, 0)) + slopes.sum(axis=0)[..., None] * move
    errors = np.linalg.norm(np.tensordot(gradients, leverage.roots), axis=-1).reshape(mean.shape)
    link = link_of(ensemble._encoder.likelihood)
    errors = (link(mean + NUDGE * errors) - link(mean)) / NUDGE
    return _around(ensemble, mean, errors, leverage.freedom, coverage)


def _around(
    ensemble: Ensemble, mean: np.ndarray, errors: np.ndarray, freedom: float, coverage: float
) -> np.ndarray:
    """`errors` are on the scale of the link or warp, where a symmetric band suits the values.

    Bounds that `fit` found are not in the link, so there the band is cut off.
    """
    link = link_of(ensemble._encoder.likelihood)
    half = special.stdtrit(min(freedom, MOST_FREEDOM), (1 + coverage) / 2) * errors
    warps = _warps(ensemble)
    ends = unwarped(warps, link.inverse(link(warped(warps, mean)) + np.stack([-half, half])))
    noise = step_of(ensemble, LearnedNoise)
    for target, support in enumerate(noise.supports if noise else ()):
        ends[..., target] = support.clipped(ends[..., target])
    return ends


def _warps(ensemble: Ensemble) -> Warps:
    noise = step_of(ensemble, LearnedNoise)
    return noise.warps if noise else ()
