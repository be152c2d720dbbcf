"""Choosing the likelihood for a y that comes with `trials` or `censored`."""

import numpy as np

from jaxmlp._util import TableLike
from jaxmlp.core import Gaussian, Likelihood, as_likelihood
from jaxmlp.ensemble import has_intervals
from jaxmlp.likelihoods import (
    Auxiliary,
    Binomial,
    BinomialShare,
    Censored,
    Classes,
    Weibull,
    WithTrials,
    link_of,
)
from jaxmlp.tabular.read.target import MEASUREMENT
from jaxmlp.tabular.read.values import Values, as_numbers


def auxiliary_likelihood(
    columns: list[Values], given: Likelihood | str | None, trials: TableLike, censored: TableLike
) -> Auxiliary:
    if trials is not None and censored is not None:
        raise ValueError("Pass trials or censored, not both.")
    if len(columns) > 1:
        raise ValueError("With trials or censored, y must have one column. Fit each apart.")
    y = as_numbers("y", columns[0])
    plain = Gaussian() if given == MEASUREMENT else given and as_likelihood(given)
    if trials is not None:
        if plain and not (type(plain) is Binomial and np.all(plain.trials == 1)):
            raise ValueError('trials is for likelihood="binomial". Pass that, or leave it out.')
        are_shares = np.nanmax(y) <= 1 and np.any(y % 1 > 0)
        return WithTrials(BinomialShare() if are_shares else Binomial())
    plain = plain or (Weibull() if np.nanmin(y) >= 0 else Gaussian())
    if isinstance(link_of(plain), Classes) or not has_intervals(plain):
        raise ValueError(
            f"censored needs a likelihood for numbers that has a cdf, not {type(plain).__name__}. "
            'For times, pass likelihood="weibull".'
        )
    return Censored(plain)
