"""Plots, with matplotlib. Each function takes an optional `ax`, and returns it.

There is a module for each kind of result, and `style` holds what they share.
"""

from typing import TYPE_CHECKING

import lazy_loader

from jaxmlp.plot.landscapes import barrier, disconnectivity, optima, plane
from jaxmlp.plot.models import calibration, fit, probabilities
from jaxmlp.plot.networks import activations, basis_functions, network
from jaxmlp.plot.runs import curves, fits_at_steps, parameter_paths, traces

# These need the table code, which loads on first use.
if TYPE_CHECKING:
    from jaxmlp.plot.effects import effect
    from jaxmlp.plot.explanations import explanation
    from jaxmlp.plot.tables import importance, search
else:
    _LAZY = {
        "effects": ["effect"],
        "explanations": ["explanation"],
        "tables": ["importance", "search"],
    }
    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs=_LAZY)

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


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
