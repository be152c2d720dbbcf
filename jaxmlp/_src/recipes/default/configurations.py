"""The configurations that the default ensemble tries.

They were chosen for how well they complement each other, not for how well each does alone.
"""

from typing import NamedTuple

from jaxmlp._src.models.feature_network import Hyperparameters


class Configuration(NamedTuple):
    """How a member trains, and how it starts. A curve is a feature that is a step or a wave."""

    name: str
    hyperparameters: Hyperparameters
    curve_amplitude: float = 0.0
    wave_frequency: float = 0.0  # the sd of the initial frequencies, in cycles per sd of the input
    step_fraction: float = 0.0  # of the curves; the others are waves
    whiten: bool = False  # start as if the inputs were uncorrelated
    weight_gain: float = 1.0  # multiplies the initial weights
    unselected_gain: float = 1.0  # multiplies an input that screening finds no use for


NONLINEAR = (
    Configuration(
        "cautious",
        Hyperparameters(
            step_size=0.025, weight_decay=1.5, sharpness=3, dropout=0.2, input_noise=0.1
        ),
        curve_amplitude=0.4,
        wave_frequency=0.3,
        step_fraction=0.5,
    ),
    Configuration(
        "bold",
        Hyperparameters(step_size=0.03, weight_decay=0.05, sharpness=1),
        curve_amplitude=1.0,
        wave_frequency=0.4,
    ),
    Configuration(
        "damped",
        Hyperparameters(
            step_size=0.02,
            weight_decay=3,
            sharpness=3,
            dropout=0.2,
            input_noise=0.1,
            scale_multiplier=2,
            scale_decay=0.5,
            damping=3,
        ),
        curve_amplitude=0.5,
        wave_frequency=0.5,
        step_fraction=0.5,
    ),
    Configuration(
        "whitened",
        Hyperparameters(step_size=0.012, weight_decay=0.2, sharpness=1, dropout=0.05),
        whiten=True,
        weight_gain=1.5,
    ),
    Configuration(
        "pruned",
        Hyperparameters(
            step_size=0.02,
            weight_decay=0.3,
            sharpness=3,
            dropout=0.15,
            scale_multiplier=4,
            scale_decay=1,
        ),
        curve_amplitude=0.6,
        wave_frequency=0.5,
        step_fraction=0.7,
    ),
    Configuration(
        "fine",
        Hyperparameters(step_size=0.015, weight_decay=0.05, sharpness=3),
        curve_amplitude=0.4,
        wave_frequency=2.5,
        step_fraction=0.25,
    ),
    Configuration(
        "smooth",
        Hyperparameters(step_size=0.015, weight_decay=0.1, sharpness=1),
        curve_amplitude=0.5,
        wave_frequency=0.2,
    ),
)

# With sharpness 0 a member is linear in its features. It then needs few steps, and a second bag
# would add nothing, so these train in the trial only.
LINEAR = (
    Configuration(
        "sparse",
        Hyperparameters(step_size=0.01, weight_decay=0.1, sharpness=0),
        unselected_gain=0,
    ),
    Configuration(
        "additive",
        Hyperparameters(
            step_size=0.015,
            weight_decay=2,
            sharpness=0,
            dropout=0.1,
            scale_multiplier=4,
            scale_decay=3,
            damping=1,
        ),
        curve_amplitude=0.3,
        wave_frequency=0.3,
        step_fraction=0.7,
    ),
)
