"""A pilot fit, for a likelihood whose best outputs depend on a noise parameter that is unknown.

With heavy tails, for example, the scale of the noise decides what counts as an outlier.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
import scipy.optimize

from jaxmlp.core import Likelihood, Mixture
from jaxmlp.ensemble import Validation, estimate_noise
from jaxmlp.likelihoods import Censored, first_noise, has_open_noise, with_noise
from jaxmlp.tabular.read import TableData

Fitted = TypeVar("Fitted")
FURTHEST_MOVE = 3.0  # from a pilot fit; it keeps the search finite where nearly all is censored


def pilot_fit(
    data: TableData,
    train: Callable[[TableData], Fitted],
    outputs: Callable[[Fitted], Validation],
    noise: float = 1.0,
) -> tuple[Fitted, TableData]:
    """What `train` makes of a guess at the `noise`, and the data with the estimate from that.

    Where no estimate is needed, this is the only fit, and `data` comes back as it is.
    """
    if not needs_pilot(data.likelihood):
        return train(data), data
    guess = first_noise(data.likelihood, np.full(data.targets.shape[1], noise))
    pilot = train(data.with_noise(guess))
    held = outputs(pilot)
    found = cast(np.ndarray, estimate_noise(data.likelihood, held).parameter())
    if isinstance(data.likelihood, Censored):
        found = _with_moved_outputs(data.likelihood, held, found)
    return pilot, data.with_noise(found)


def is_joint(likelihood: Likelihood) -> bool:
    """Whether the best outputs and the best noise parameter each depend on the other."""
    # The default, which a censored likelihood keeps whatever its plain one says.
    return has_open_noise(likelihood) and likelihood.noise_decides == "outputs"


def needs_pilot(likelihood: Likelihood) -> bool:
    return has_open_noise(likelihood) and likelihood.noise_decides != "nothing"


def _with_moved_outputs(likelihood: Censored, held: Validation, first: np.ndarray) -> np.ndarray:
    """A wrong guess shifted and stretched the outputs, so both are fitted along with the noise."""
    scored = held.weights.any(axis=0)
    f, weights, y = held.f[:, scored], held.weights[:, scored], held.y[scored]
    shares, centre = held.case_weights[scored] / held.case_weights[scored].sum(), f.mean()

    def loss(point: np.ndarray) -> float:
        log_parameter, shift, log_stretch = point
        moved = centre + shift + np.exp(log_stretch) * (f - centre)
        mixture = Mixture(with_noise(likelihood, np.exp(log_parameter)), moved, weights)
        return -float(shares @ mixture.log_prob(y))

    start = np.r_[np.log(first), 0, 0]
    bounds = [(value - FURTHEST_MOVE, value + FURTHEST_MOVE) for value in start]
    # Forward differences leave noise that float32 can see, and training would magnify it.
    return np.exp(scipy.optimize.minimize(loss, start, jac="3-point", bounds=bounds).x[:1])
