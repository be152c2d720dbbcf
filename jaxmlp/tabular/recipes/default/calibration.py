"""Calibrating the blend out of fold: a temperature for classes, or the noise of a real target."""

import functools
from dataclasses import replace
from typing import cast

import numpy as np

from jaxmlp.core import Gaussian, Mixture
from jaxmlp.ensemble import Adjustment, Validation, estimate_noise, fit_temperature, held_out_mean
from jaxmlp.likelihoods import StudentT, has_open_noise
from jaxmlp.tabular.calibrate import NETWORK_TERMS, Support, find_support, fit_noise
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.bags import Trainer
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.halving import Blend

# The noise networks start from trained ones and have a noisy target, so they learn gently.
NOISE_STEP_SIZE = 0.005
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

    stacks: list[FeatureNetwork | None] = [None, None]
    guesses: list[np.ndarray | None] = [None, None]
    aspects = [("size", _log_sizes), ("skew", _skews)]
    residuals = functools.cache(lambda: _residuals(data, trainer, members, weights))
    for i, (name, of) in enumerate(aspects[: 1 + (learns_shape and len(rows) >= FEWEST_FOR_SKEW)]):
        if trainer.supervisor.seconds_left():
            stage = f"learning the noise's {name}"
            stacks[i] = nets = _train_noise_networks(trainer, blend, of(residuals()), stage)
            guesses[i] = held_out_mean(nets, trainer.splits.validation[:, rows] > 0, data.x[rows])
    supports = _supports(data, residuals()) if learns_shape else None
    noise = fit_noise(likelihood, held, guesses, supports)
    sizes, skews = (
        stack if noise.coefficients[..., term].any() else None
        for stack, term in zip(stacks, NETWORK_TERMS)
    )
    return replace(noise, size_networks=sizes, skew_networks=skews, splits=len(trainer.splits))


def _residuals(
    data: TableData, trainer: Trainer, members: FeatureNetwork, weights: np.ndarray
) -> np.ndarray:
    """(rows, targets), out of fold. A row that no split holds out gets NaN."""
    outputs = trainer.held_out(members, data)
    mixture = Mixture(data.likelihood, outputs.f, outputs.weights(weights))
    return np.where(mixture.weights.any(axis=0)[:, None], data.y - mixture.mean(), np.nan)


def _supports(data: TableData, residuals: np.ndarray) -> list[Support]:
    """With an offset, such as a trend, new rows may pass all earlier ones."""
    target, may_drift = data.encoder.target, data.offset is not None
    means = data.unscaled - residuals * target.scale
    columns = zip(data.unscaled.T, target.centre, target.scale, means.T)
    return [find_support(y, centre, scale, may_drift, own) for y, centre, scale, own in columns]


def _train_noise_networks(
    trainer: Trainer, blend: Blend, targets: np.ndarray, stage: str
) -> FeatureNetwork:
    """One network for each split, which predicts `targets` less their mean.

    They start from the first bag, whose features already suit the table, and which reads every
    input.
    """
    data, bag = blend.data, blend.bags[0]
    plan = [(bag.configuration._replace(step_size=NOISE_STEP_SIZE), range(len(bag.members)))]
    starts = bag.members.with_scaled_outputs(np.zeros(len(bag.members)))

    # A row without a residual gets the mean, 0. A missing target stays missing.
    centred = targets - np.ma.masked_invalid(targets).mean(axis=0).filled(0)
    y = np.where(np.isnan(data.y), np.nan, np.nan_to_num(centred))
    offset = None if data.offset is None else np.zeros_like(data.offset)
    run = trainer.train(replace(data, y=y, offset=offset), plan, stage, starts)
    return cast(FeatureNetwork, run.best)


def _log_sizes(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    median = np.median(sizes[np.isfinite(sizes)])
    return np.log(sizes + RESIDUAL_FLOOR * median + 1e-12)


def _skews(residuals: np.ndarray) -> np.ndarray:
    """Like a cube, a sine has a mean of 0 unless the noise is skewed. But no outlier sways it."""
    sizes = np.ma.masked_invalid(abs(residuals)).mean(axis=0).filled(0) + 1e-12
    return np.sin(SKEW_FREQUENCY * residuals / sizes)
