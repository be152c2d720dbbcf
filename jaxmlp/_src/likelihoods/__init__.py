"""The other built-in likelihoods, one in each file; and the families that all of them belong to.

A likelihood is a set of formulas. Its `Family` (start at family.py) knows what a whole fit needs
besides: how to read and scale the target, and how to estimate the noise. The families are
measurements, classes, amounts and successes. An `Adjustment` is what they estimate out of fold.
"""

# Each of these modules registers its families on import.
from jaxmlp._src.likelihoods import (  # noqa: F401
    amounts,
    binomial,
    classes,
    marked_families,
    measurements,
    ordinal,
)
