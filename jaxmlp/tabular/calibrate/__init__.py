"""The calibration steps that `fit` adds: learned noise, bounds, trends and leverage."""

from jaxmlp.tabular.calibrate.blended import for_new_cases, less_optimism
from jaxmlp.tabular.calibrate.learned_noise import NETWORK_TERMS, LearnedNoise, fit_noise
from jaxmlp.tabular.calibrate.leverage import Leverage
from jaxmlp.tabular.calibrate.support import Support, find_support
from jaxmlp.tabular.calibrate.trend import Trend
