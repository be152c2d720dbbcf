"""The configurations that the default fit tries, in the order in which they were chosen."""

from jaxmlp._src.recipes.default.configurations import Configuration

PORTFOLIO = (
    Configuration(
        0.025,
        1.5,
        3,
        0.2,
        0.1,
        curve_amplitude=0.5,
        wave_frequency=0.4,
        step_fraction=0.6,
        generated_gain=1,
    ),
    Configuration(0.03, 0.05, 1, length=4, curve_amplitude=1, wave_frequency=0.4, generated_gain=1),
    Configuration(0.01, 0.1, 0, length=0.25, unselected_gain=0),
    Configuration(0.015, 0.1, 1, length=2, curve_amplitude=0.5, wave_frequency=0.2),
    Configuration(0.015, 0.05, 3, curve_amplitude=0.4, wave_frequency=2.5, step_fraction=0.25),
    Configuration(0.012, 0.2, 1, 0.05, whiten=True, weight_gain=1.5, generated_gain=1),
    Configuration(
        0.015,
        2,
        0,
        0.1,
        0,
        4,
        3,
        1,
        0,
        0,
        0.25,
        curve_amplitude=0.5,
        wave_frequency=0.4,
        step_fraction=0.6,
    ),
)
