"""Plots, with matplotlib. Each function takes an optional `ax`, and returns it."""

from jaxmlp.plot.effects import effect
from jaxmlp.plot.explanations import explanation
from jaxmlp.plot.landscapes import barrier, disconnectivity, optima, plane
from jaxmlp.plot.models import calibration, fit, importance, probabilities, search
from jaxmlp.plot.networks import activations, basis_functions, network
from jaxmlp.plot.runs import curves, fits_at_steps, parameter_paths, traces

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
