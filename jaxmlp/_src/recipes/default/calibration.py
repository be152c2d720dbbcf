"""Calibrating the blend out of fold: a temperature for classes, or the noise of a real target."""

import functools
from dataclasses import replace
from typing import cast

import numpy as np

from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.adjustment import Adjustment, Validation
from jaxmlp._src.likelihoods.learned_noise import LearnedNoise
from jaxmlp._src.likelihoods.support import Support, find_support
from jaxmlp._src.models.feature_network import FeatureNetwork
from jaxmlp._src.predictive.outputs import held_out_mean
from jaxmlp._src.recipes.default.bags import Trainer
from jaxmlp._src.recipes.default.configurations import Entry
from jaxmlp._src.recipes.default.halving import Blend
from jaxmlp._src.tables.data import Data

# The noise networks start from trained ones and have a noisy target, so they learn gently.
NOISE_STEP_SIZE = 0.005
# This fraction of the median size is added to every residual's size, or those that happen to be
# near 0 would dominate the logs.
RESIDUAL_FLOOR = 0.2
SKEW_FREQUENCY = 1.5  # in radians for each mean size of a residual


def fit_calibration(
    data: Data,
    trainer: Trainer,
    blend: Blend,
    members: FeatureNetwork,
    weights: np.ndarray,
    learns_shape: bool,
) -> Adjustment:
    """`members` and `weights` are the blend's."""
    rows = blend.rows

    @functools.cache
    def residuals() -> np.ndarray:
        """(rows, targets), out of fold. A row that no split holds out gets NaN."""
        outputs = trainer.held_out(members, data)
        mixture = Mixture(data.schema.likelihood, outputs.f, outputs.weights(weights))
        return np.where(mixture.weights.any(axis=0)[:, None], data.y - mixture.mean(), np.nan)

    def learn_noise(aspect: str) -> tuple[FeatureNetwork | None, np.ndarray | None]:
        if not trainer.supervisor.seconds_left():
            return None, None
        targets = {"size": _log_sizes, "skew": _skews}[aspect](residuals())
        networks = _train_noise_networks(trainer, blend, targets, f"learning the noise's {aspect}")
        held_out = trainer.splits.validation[:, rows] > 0
        return networks, held_out_mean(networks, held_out, data.x[rows])

    scored = trainer.held_out(members, data, rows)
    held = Validation(scored.f, scored.weights(weights), data.y[rows], data.weights[rows])
    supports = _supports(data) if learns_shape else None
    adjustment = data.schema.family.calibrate(held, learn_noise, supports)
    if isinstance(adjustment, LearnedNoise):
        return replace(adjustment, splits=len(trainer.splits))
    return adjustment


def _supports(data: Data) -> list[Support]:
    """With an offset, such as a trend, new rows may pass all earlier ones."""
    assert data.unscaled is not None
    target, may_drift = data.schema.target, data.offset is not None
    columns = zip(data.unscaled.T, target.centre, target.scale)
    return [find_support(y, centre, scale, may_drift) for y, centre, scale in columns]


def _train_noise_networks(
    trainer: Trainer, blend: Blend, targets: np.ndarray, stage: str
) -> FeatureNetwork:
    """One network for each split, which predicts `targets` less their mean.

    They start from the first bag, whose features already suit the table, and which reads every
    input.
    """
    data, bag = blend.data, blend.bags[0]
    gentle = bag.configuration._replace(step_size=NOISE_STEP_SIZE)
    starts = bag.members.with_scaled_outputs(np.zeros(len(bag.members)))

    # A row without a residual gets the mean, 0. A missing target stays missing.
    centred = targets - np.ma.masked_invalid(targets).mean(axis=0).filled(0)
    y = np.where(np.isnan(data.y), np.nan, np.nan_to_num(centred))
    offset = None if data.offset is None else np.zeros_like(data.offset)
    entries = [Entry(gentle, split) for split in range(len(starts))]
    state = trainer.train(replace(data, y=y, offset=offset), entries, stage, starts)
    return cast(FeatureNetwork, state.best)


def _log_sizes(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    median = np.median(sizes[np.isfinite(sizes)])
    return np.log(sizes + RESIDUAL_FLOOR * median + 1e-12)


def _skews(residuals: np.ndarray) -> np.ndarray:
    """Like a cube, a sine has a mean of 0 unless the noise is skewed. But no outlier sways it."""
    sizes = np.ma.masked_invalid(abs(residuals)).mean(axis=0).filled(0) + 1e-12
    return np.sin(SKEW_FREQUENCY * residuals / sizes)
