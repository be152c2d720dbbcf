"""Calibrating the blend out of fold: a temperature for classes, or the noise of a real target."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jaxmlp._src.models.feature_network import FeatureNetwork, Hyperparameters
from jaxmlp._src.objective.likelihood import Likelihood
from jaxmlp._src.predictive import calibration as calibrate
from jaxmlp._src.predictive.ensemble import held_out_guess
from jaxmlp._src.predictive.outputs import HeldOut
from jaxmlp._src.recipes.default.bags import Trainer
from jaxmlp._src.recipes.default.stages import Blend
from jaxmlp._src.tables.data import Data

# The noise networks start from trained ones and have a noisy target, so they learn gently.
NOISE_STEP_SIZE = 0.005
NOISE_DROPOUT = 0.2
# This fraction of the median size is added to every residual's size, or those that happen to be
# near 0 would dominate the logs.
RESIDUAL_FLOOR = 0.2
NETWORK_TERM = 3  # the row of `Noise.slopes` that multiplies the noise networks' output


class OutOfFoldOutputs(NamedTuple):
    """The leading arguments of every function that fits a calibration."""

    likelihood: Likelihood
    f: np.ndarray  # (members that held the row out, rows, outputs)
    weights: np.ndarray  # (those members, rows)
    y: np.ndarray
    case_weights: np.ndarray


def fit_calibration(
    data: Data,
    trainer: Trainer,
    blend: Blend,
    outputs: HeldOut,
    weights: np.ndarray,
    steps: int,
    always_vary: bool,
) -> calibrate.Calibration:
    """`outputs` and `weights` are those of the blend's members. `steps` is for noise networks."""
    likelihood = data.schema.likelihood
    rows = trainer.scoring_rows
    out_of_fold = OutOfFoldOutputs(
        likelihood,
        outputs.f[:, rows],
        outputs.weights(weights)[:, rows],
        data.y[rows],
        data.weights[rows],
    )
    if likelihood.most_classes:
        return calibrate.fit_temperature(*out_of_fold)
    if not _has_unknown_noise(likelihood):
        return calibrate.plain_calibration(*out_of_fold)
    if not trainer.supervisor.seconds_left():
        return _fit_noise(out_of_fold, None, None, always_vary)

    networks = _train_noise_networks(trainer, blend, _residuals(data, outputs, weights), steps)
    log_sizes = held_out_guess(networks, trainer.splits.validation[:, rows] > 0, data.x[rows])
    return _fit_noise(out_of_fold, networks, log_sizes, always_vary)


def noise_varies(noise: calibrate.Noise) -> bool:
    """Whether its scale has any term but the constant."""
    return bool(noise.slopes[1:].any())


def _has_unknown_noise(likelihood: Likelihood) -> bool:
    return likelihood.has_noise and likelihood.learned_value() is None


def _fit_noise(
    out_of_fold: OutOfFoldOutputs,
    networks: FeatureNetwork | None,
    log_sizes: np.ndarray | None,
    always_vary: bool,
) -> calibrate.Calibration:
    """`log_sizes` are the networks' out-of-fold outputs. Networks that go unused are dropped."""
    noise = calibrate.fit_noise(*out_of_fold, log_sizes, always_vary)
    is_used = noise.slopes[NETWORK_TERM].any()
    return calibrate.Calibration(noise=replace(noise, networks=networks if is_used else None))


def _residuals(data: Data, outputs: HeldOut, weights: np.ndarray) -> np.ndarray:
    """(rows, targets), out of fold. A row that no split holds out gets NaN."""
    is_held_out = outputs.weights(weights).sum(axis=0) > 0
    return np.where(is_held_out[:, None], data.y - outputs.mean(weights), np.nan)


def _train_noise_networks(
    trainer: Trainer, blend: Blend, residuals: np.ndarray, steps: int
) -> FeatureNetwork:
    """One network for each split, which predicts the log size of the residuals."""
    data = blend.training_data
    # A row without a residual gets the mean, 0. A missing target stays missing.
    y = np.where(np.isnan(data.y), np.nan, np.nan_to_num(_centred_log_sizes(residuals)))
    offset = None if data.offset is None else np.zeros_like(data.offset)
    state = trainer.train_members(
        replace(data, y=y, offset=offset), _noise_starts(blend), steps, "learning the noise"
    )
    return cast(FeatureNetwork, state.best)


def _centred_log_sizes(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    median = np.median(sizes[np.isfinite(sizes)])
    logs = np.log(sizes + RESIDUAL_FLOOR * median + 1e-12)
    return logs - np.ma.masked_invalid(logs).mean(axis=0).filled(0)


def _noise_starts(blend: Blend) -> FeatureNetwork:
    """The bag with the largest share, whose features already suit the table, with outputs of 0."""
    members = blend.bags.take(np.argmax(blend.shares, keepdims=True)).members
    hyperparameters = Hyperparameters(*members.hyperparameters[0])._replace(
        step_size=NOISE_STEP_SIZE, dropout=NOISE_DROPOUT, scale_decay=0
    )
    members = replace(
        members, hyperparameters=np.full_like(members.hyperparameters, hyperparameters)
    )
    return members.with_scaled_outputs(np.zeros(len(members)))
