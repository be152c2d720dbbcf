"""The calibration steps that `fit` adds to those of the library.

`LearnedNoise` is the default fit's. It is fitted in `stages` by `scoring`, and gives a `Pooled`
distribution, whose shape is that of `logistics` on the target's `Support`, perhaps `warped`.
There, `far` rows get a component of their own. `blended` allows for the optimism of a blend.
A forecast has a `Trend`, and a linear model has `Leverage`.
"""

from jaxmlp.tabular.calibrate.blended import for_new_cases, less_optimism
from jaxmlp.tabular.calibrate.far import far_sides
from jaxmlp.tabular.calibrate.learned_noise import NETWORK_TERMS, LearnedNoise, fit_noise
from jaxmlp.tabular.calibrate.leverage import Leverage
from jaxmlp.tabular.calibrate.support import Support, find_support
from jaxmlp.tabular.calibrate.trend import PanelTrend, Trend, series_numbers
