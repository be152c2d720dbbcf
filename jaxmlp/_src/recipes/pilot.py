"""A pilot fit, for a likelihood whose best outputs depend on a noise parameter that is unknown.

With heavy tails, for example, the scale of the noise decides what counts as an outlier.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxmlp._src.likelihoods.adjustment import Validation
from jaxmlp._src.tables.data import Data

Fitted = TypeVar("Fitted")


def pilot_fit(
    data: Data,
    train: Callable[[Data], Fitted],
    outputs: Callable[[Fitted], Validation],
    noise: float = 1.0,
) -> tuple[Fitted, Data]:
    """What `train` makes of a guess at the `noise`, and the data with the estimate from that.

    Where no estimate is needed, this is the only fit, and `data` comes back as it is.
    """
    family = data.schema.family
    if not family.needs_pilot:
        return train(data), data
    guess = family.parameter_for(np.full(data.targets.shape[1], noise))
    pilot = train(data.with_noise_parameter(guess))
    return pilot, data.with_noise_parameter(family.parameter_after_pilot(outputs(pilot)))
