"""What can differ between the members of the default ensemble."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from jaxmlp.tabular.recipes.default.feature_network import Hyperparameters


class Configuration(NamedTuple):
    """How a member starts, and how it trains. A curve is a feature that is a step or a wave."""

    # These are the member's `Hyperparameters`, and are described there.
    step_size: float
    weight_decay: float
    sharpness: float
    dropout: float = 0
    input_noise: float = 0
    scale_multiplier: float = 1
    scale_decay: float = 0
    damping: float = 0
    input_dropout: float = 0
    bypass: float = 0

    length: float = 1  # of its training, as a multiple of the table's usual steps
    stops_early: bool = True  # or else it keeps its last state
    steepest: float = math.inf  # the most that one case's loss can pull on an output, as in Huber's

    curve_amplitude: float = 0
    wave_frequency: float = 0  # the sd of the frequencies, in cycles per sd of the input
    step_fraction: float = 0  # of the curves; the others are waves
    generated_gain: float = 0  # multiplies the generated features; with 0 it has none
    unselected_gain: float = 1  # multiplies an input that screening finds no use for
    ranked: bool = False  # whether it reads the ranks of numbers and dates, in place of them
    whiten: bool = False  # whether it starts as if the inputs were uncorrelated
    weight_gain: float = 1  # multiplies the initial weights

    @property
    def description(self) -> str:
        """For the summary."""
        if self.sharpness == 0:
            return "additive models" if self.curve_amplitude else "linear models"
        return (
            "networks of one hidden layer" if self.bypass == 1 else "networks of two hidden layers"
        )

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(*(getattr(self, name) for name in Hyperparameters._fields))


# The members to train: each configuration on each of its splits, in this order.
Plan: TypeAlias = Sequence[tuple[Configuration, range]]
