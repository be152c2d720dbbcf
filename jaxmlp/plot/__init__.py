"""Plots, with matplotlib. Each function takes an optional `ax`, and returns it."""

from jaxmlp._src.plots.effects import effect
from jaxmlp._src.plots.explanations import explanation
from jaxmlp._src.plots.landscapes import barrier, disconnectivity, optima, plane
from jaxmlp._src.plots.models import calibration, fit, importance, probabilities, search
from jaxmlp._src.plots.networks import activations, basis_functions, network
from jaxmlp._src.plots.runs import curves, fits_at_steps, parameter_paths, traces

__all__ = [
    "activations",
    "barrier",
    "basis_functions",
    "calibration",
    "curves",
    "disconnectivity",
    "effect",
    "explanation",
    "fit",
    "fits_at_steps",
    "importance",
    "network",
    "optima",
    "parameter_paths",
    "plane",
    "probabilities",
    "search",
    "traces",
]
