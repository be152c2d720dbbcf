"""The initial features and weights of the default ensemble's members.

Each input gets one feature that is a line. Each measurement, which is an input from a number or a
date, also gets a few curves: steps and waves. So does a generated feature.
"""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from jaxmlp._util import trees
from jaxmlp.tabular.read import TableData, columns_of_inputs
from jaxmlp.tabular.recipes.default.configurations import Configuration, Plan
from jaxmlp.tabular.recipes.default.feature_network import (
    CUBIC_PEAK,
    LINE,
    STEP,
    WAVE,
    FeatureNetwork,
)
from jaxmlp.tabular.recipes.default.generation import spread_quantiles
from jaxmlp.tabular.recipes.default.inputs import SplitInputs
from jaxmlp.tabular.recipes.default.settings import UNITS, widening

# Features come in multiples of this, so that similar tables share a compiled program.
FEATURE_MULTIPLE = 32
FEWEST_FEATURES = 64
# More curves fit finer detail, and make the first layer cost more.
FEWEST_CURVES = 32  # in all, before the limit for each measurement
MOST_CURVES_EACH = 12  # on average, for a measurement
MOST_MEASUREMENTS_WITH_CURVES = 128  # a table with more does not get a curve for each
# Beyond this many curves, a measurement's curves shrink, so that their total variance stays put.
FULL_AMPLITUDE_CURVES = 6

QUANTILE_LEVELS = np.linspace(0, 1, 257)  # the grid on which the ends of a step lie
STEP_HALF_WIDTHS = (0.3, 1.2)  # their range, in spacings of a measurement's curves
NARROWEST_STEP = 0.01  # in units of the scaled input; it bounds the slope where values are tied

OUTPUT_GAIN = 0.1  # of the last layer's weights, so that a member starts near a constant
MOST_WHITENED_INPUTS = 256  # the cost is cubic in their number; a wider table is not whitened
WHITENING_RIDGE = 0.01  # added to each variance, so that no direction is stretched over tenfold
MOST_SAMPLED_ROWS = 20_000  # plenty for quantiles and covariances


class Features(NamedTuple):
    """Each array is (features,). A feature is gain × shape(slope × x[source] + shift)."""

    slopes: np.ndarray
    shifts: np.ndarray
    sources: np.ndarray
    scale_indices: np.ndarray  # which of the member's learned scales multiplies it
    shapes: np.ndarray
    gains: np.ndarray


class Starts:
    """Draws initial members for one table, whose splits read these `inputs`."""

    def __init__(self, data: TableData, inputs: Sequence[SplitInputs]) -> None:
        self.inputs, self.measurements = inputs, data.encoder.encoding.measured
        columns, units = inputs[0].columns, UNITS * widening(len(data.x))
        features = _feature_count(len(columns), self.measurements)
        self.sizes = (features, units, units, data.encoder.outputs)
        self.output_bias = data.first_outputs()
        self.scale_of_input = _scale_of_input(data, len(columns))

        sample = data.x[:: len(data.x) // MOST_SAMPLED_ROWS + 1]
        # On demand, since few measurements of a wide table get a curve.
        self.quantiles = functools.cache(
            lambda source: spread_quantiles(sample[:, [source]][:, 0], QUANTILE_LEVELS)
        )
        is_shared = columns == inputs[-1].columns  # target encodings are not
        self.whitening = functools.cache(lambda: _whitening_matrix(sample, columns[is_shared]))

    def draw(self, rng: np.random.Generator, plan: Plan) -> FeatureNetwork:
        members = [self._member(rng, one, self.inputs[i]) for one, splits in plan for i in splits]
        return jax.tree.map(lambda *leaves: np.array(leaves, trees.default_float()), *members)

    def _member(
        self, rng: np.random.Generator, configuration: Configuration, inputs: SplitInputs
    ) -> FeatureNetwork:
        lines = self._lines(configuration, inputs)
        is_curved = np.arange(len(lines.gains)) < self.measurements
        is_curved[len(inputs.columns) :] = True
        room = self.sizes[0] - len(lines.gains)
        count = min(room, MOST_CURVES_EACH * is_curved.sum())
        curves = self._curves(rng, configuration, trees.take(lines, is_curved), count)
        padding = np.zeros(room - count)
        features = Features(*(np.concatenate([*parts, padding]) for parts in zip(lines, curves)))

        hyperparameters = configuration.hyperparameters
        # An input counts in the fan-in by its squared gain.
        fan_in = max(np.sum(lines.gains**2), 1) + count
        return FeatureNetwork(
            weights=self._weights(rng, configuration, fan_in),
            biases=(*map(np.zeros, self.sizes[1:-1]), self.output_bias),
            scales=np.full(self.sizes[0], 1 / hyperparameters.scale_multiplier),
            lines=np.array([features.slopes, features.shifts]),
            layout=np.array(
                [features.sources, features.scale_indices, features.shapes, features.gains]
            ),
            hyperparameters=np.array(hyperparameters),
        )

    def _weights(
        self, rng: np.random.Generator, configuration: Configuration, first_fan_in: float
    ) -> tuple[np.ndarray, ...]:
        """Normal, with variance 1 / fan-in."""
        fan_ins = (first_fan_in, *self.sizes[1:-1])
        weights = [
            rng.standard_normal(shape, np.float32) * configuration.weight_gain / fan_in**0.5
            for shape, fan_in in zip(pairwise(self.sizes), fan_ins)
        ]
        weights[-1] *= OUTPUT_GAIN
        if configuration.whiten:
            whitened = len(self.whitening())
            weights[0][:whitened] = self.whitening() @ weights[0][:whitened]
        return tuple(weights)

    def _lines(self, configuration: Configuration, inputs: SplitInputs) -> Features:
        """One for each input; and for generated features, in up to half of the other room."""
        plain, lowest = len(inputs.columns), configuration.unselected_gain
        room = (self.sizes[0] - plain) // 2 if configuration.generated_gain else 0
        generated = inputs.generated[:room]
        count = plain + len(generated)
        gains = lowest + (1 - lowest) * inputs.inclusion
        columns = inputs.columns.copy()
        if configuration.ranked:
            columns[: self.measurements] = inputs.ranks
        return Features(
            slopes=np.ones(count),
            shifts=np.zeros(count),
            sources=np.r_[columns, generated],
            scale_indices=np.r_[self.scale_of_input, np.arange(plain, count)],
            shapes=np.full(count, LINE),
            gains=np.r_[gains, np.full(len(generated), configuration.generated_gain)],
        )

    def _curves(
        self, rng: np.random.Generator, configuration: Configuration, lines: Features, count: int
    ) -> Features:
        """Steps and waves of the sources of `lines`. One with a larger gain gets more of them."""
        if count == 0:
            return Features(*np.zeros((len(Features._fields), 0)))
        owners, centres = _place_curves(rng, count, lines.gains)
        lines, curves_of_source = trees.take(lines, owners), np.bincount(owners)[owners]
        # A step rises between two quantiles around its centre. A lone one is as wide as in a pair.
        half_widths = rng.uniform(*STEP_HALF_WIDTHS, count) / np.maximum(curves_of_source, 2)
        levels = np.clip([centres - half_widths, centres + half_widths], 0, 1)
        indices = np.round(levels * (len(QUANTILE_LEVELS) - 1)).astype(int)
        quantiles = np.array([self.quantiles(source) for source in lines.sources.tolist()])
        low, high = quantiles[np.arange(count), indices]
        step_slopes = 2 * CUBIC_PEAK / np.maximum(high - low, NARROWEST_STEP)

        is_step = rng.uniform(size=count) < configuration.step_fraction
        frequencies = configuration.wave_frequency * rng.normal(size=count)
        phases = rng.uniform(size=count)
        shrinkage = np.sqrt(np.minimum(FULL_AMPLITUDE_CURVES / curves_of_source, 1))
        return lines._replace(
            slopes=np.where(is_step, step_slopes, frequencies),
            shifts=np.where(is_step, -step_slopes * (low + high) / 2, phases),
            shapes=np.where(is_step, STEP, WAVE),
            gains=configuration.curve_amplitude * lines.gains * shrinkage,
        )


def _place_curves(
    rng: np.random.Generator, count: int, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each curve's measurement, and its centre there as a quantile level from 0 to 1.

    This is stratified sampling. The measurements are laid end to end, each as long as its gain,
    and one point is drawn in each of `count` equal parts of the whole.
    """
    lengths = gains + 1e-9
    ends = np.cumsum(lengths)
    points = (np.arange(count) + rng.uniform(size=count)) / count * ends[-1]
    sources = np.searchsorted(ends, points)
    return sources, (ends[sources] - points) / lengths[sources]


def _feature_count(inputs: int, measurements: int) -> int:
    """Room for a line for each input, and for the curves."""
    each = measurements if measurements <= MOST_MEASUREMENTS_WITH_CURVES else 0
    curves = max(each, FEWEST_CURVES) if measurements else 0
    rounded_up = FEATURE_MULTIPLE * math.ceil((inputs + curves) / FEATURE_MULTIPLE)
    return max(rounded_up, FEWEST_FEATURES)


def _scale_of_input(data: TableData, inputs: int) -> np.ndarray:
    """(inputs,): indices of learned scales.

    The inputs from one column of the table share the scale of the first of them. The target
    encodings, which follow, have one each.
    """
    columns = columns_of_inputs(data.encoder.encoding)
    _, first_inputs, column_of_input = np.unique(columns, return_index=True, return_inverse=True)
    return np.concatenate([first_inputs[column_of_input], np.arange(len(columns), inputs)])


def _whitening_matrix(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The inverse square root of the covariance; or an empty matrix, for too many `columns`."""
    if len(columns) > MOST_WHITENED_INPUTS:
        return np.eye(0)
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(x[:, columns].T)))
    return directions / np.sqrt(np.maximum(variances, 0) + WHITENING_RIDGE) @ directions.T
