"""Calibrating the blend out of fold: a temperature for classes, or the noise of a real target."""

from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import Gaussian, Mixture, Network
from jaxmlp.ensemble import (
    Adjustment,
    Validation,
    estimate_noise,
    fit_temperature,
    held_out_mean,
    privacy,
)
from jaxmlp.likelihoods import StudentT, has_open_noise
from jaxmlp.tabular.calibrate import NETWORK_TERMS, Support, far_sides, find_support, fit_noise
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.bags import Trainer
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.halving import Blend
from jaxmlp.tabular.recipes.default.screening import sparse_slopes, thinned

# The noise networks start from trained ones and have a noisy target, so they learn gently, and
# gain nothing from the usual number of steps.
NOISE_STEP_SIZE, NOISE_LENGTH = 0.008, 0.5
# This fraction of the median size is added to every residual's size, or those that happen to be
# near 0 would dominate the logs.
RESIDUAL_FLOOR = 0.2
FEWEST_FOR_SKEW = 500  # cases, to show that it changes with the input
SKEW_FREQUENCY = 1.5  # in radians for each mean size of a residual


def fit_calibration(
    data: TableData,
    trainer: Trainer,
    blend: Blend,
    members: FeatureNetwork,
    weights: np.ndarray,
    learns_shape: bool,
) -> Adjustment:
    """`members` and `weights` are the blend's."""
    likelihood, rows = data.likelihood, blend.rows
    scored = trainer.held_out(members, data, rows)
    held = Validation(scored.f, scored.weights(weights), data.y[rows], data.weights[rows])
    if data.encoder.target.classes is not None:
        return fit_temperature(likelihood, held)
    if not (isinstance(likelihood, Gaussian | StudentT) and has_open_noise(likelihood)):
        return estimate_noise(likelihood, held)

    residuals, held_out = _residuals(data, trainer, members, weights), trainer.splits.validation > 0
    log_sizes = _log_sizes(residuals)
    sizes = _train_noise_networks(trainer, blend, log_sizes, "size")
    has_skew = learns_shape and len(rows) >= FEWEST_FOR_SKEW
    skews = _train_noise_networks(trainer, blend, _skews(residuals), "skew") if has_skew else None
    stacks = sizes, skews, _sparse_model(data, residuals, log_sizes, len(held_out))
    guesses = [
        None if stack is None else held_out_mean(stack, held_out[:, rows], data.x[rows])
        for stack in stacks
    ]
    supports = _supports(data, residuals) if learns_shape else None
    noise = fit_noise(likelihood, held, guesses, supports, data.warps)
    used = (noise.coefficients[..., term].any() for term in NETWORK_TERMS)
    kept = [stack if is_used else None for stack, is_used in zip(stacks, used)]
    return noise.with_networks(kept, len(held_out))


def _sparse_model(
    data: TableData, residuals: np.ndarray, log_sizes: np.ndarray, splits: int
) -> Network | None:
    """A regression on the few inputs that clearly matter, such as the indicator of a noisy site.

    Each fold's network makes its own guess at such a group, so out of fold it looks less sure
    than it is. A few slopes from all rows flatter too little to need folds.
    """
    inputs, dtype = np.arange(data.encoder.width), trees.default_float()
    slopes = np.zeros((data.x.shape[1], log_sizes.shape[1]), dtype)
    for t, (y, warp) in enumerate(zip_longest(log_sizes.T, data.warps)):
        known = ~np.isnan(y)
        far = known & False
        if warp:
            own = data.y[known, t], residuals[known, t], data.weights[known]
            far[known] = far_sides(warp, *own) != 0
        # Far rows make the mean, so whatever tells their size comes first.
        for weights in data.weights * far, data.weights * known:
            if np.count_nonzero(weights) >= privacy.MIN_COUNT and not slopes[:, t].any():
                slopes[inputs, t] = sparse_slopes(*thinned(data, weights, inputs, y))
    biases = np.zeros((splits, slopes.shape[1]), dtype)
    return Network((np.tile(slopes, (splits, 1, 1)),), (biases,)) if slopes.any() else None


def _residuals(
    data: TableData, trainer: Trainer, members: FeatureNetwork, weights: np.ndarray
) -> np.ndarray:
    """(rows, targets), on the outputs' scale. A row that no split holds out gets NaN."""
    outputs, y = trainer.held_out(members, data), data.warped(data.y)
    mixture = Mixture(data.likelihood, outputs.f, outputs.weights(weights))
    return np.where(mixture.weights.any(axis=0)[:, None], y - mixture.mean(), np.nan)


def _supports(data: TableData, residuals: np.ndarray) -> list[Support]:
    """With an offset, such as a trend, new rows may pass all earlier ones."""
    target, may_drift = data.encoder.target, data.offset is not None
    means = data.in_units(data.warped(data.y) - residuals)
    columns = zip(data.unscaled.T, target.centre, target.scale, means.T)
    return [find_support(y, centre, scale, may_drift, own) for y, centre, scale, own in columns]


def _train_noise_networks(
    trainer: Trainer, blend: Blend, targets: np.ndarray, aspect: str
) -> FeatureNetwork | None:
    """One network for each split, which predicts `targets` less their mean. None if time is up.

    They start from the first bag, whose features already suit the table, and which reads every
    input.
    """
    if not trainer.supervisor.seconds_left():
        return None
    data, bag = blend.data, blend.bags[0]
    configuration = bag.configuration._replace(step_size=NOISE_STEP_SIZE, length=NOISE_LENGTH)
    plan = [(configuration, range(len(bag.members)))]
    starts = bag.members.with_scaled_outputs(np.zeros(len(bag.members)))

    # A row without a residual gets the mean, 0. A missing target stays missing.
    centred = targets - np.ma.masked_invalid(targets).mean(axis=0).filled(0)
    y = np.where(np.isnan(data.y), np.nan, np.nan_to_num(centred))
    offset = None if data.offset is None else np.zeros_like(data.offset)
    run = trainer.train(
        replace(data, y=y, offset=offset), plan, f"learning the noise's {aspect}", starts
    )
    return cast(FeatureNetwork, run.best)


def _log_sizes(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    median = np.median(sizes[np.isfinite(sizes)])
    return np.log(sizes + RESIDUAL_FLOOR * median + 1e-12)


def _skews(residuals: np.ndarray) -> np.ndarray:
    """Like a cube, a sine has a mean of 0 unless the noise is skewed. But no outlier sways it."""
    sizes = np.ma.masked_invalid(abs(residuals)).mean(axis=0).filled(0) + 1e-12
    return np.sin(SKEW_FREQUENCY * residuals / sizes)
