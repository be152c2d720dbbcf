"""A y that comes with `trials` or `censored`: its likelihood, and a check of the censoring."""

import numpy as np

from jaxmlp._util import TableLike, checks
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
from jaxmlp.tabular.read.leakage import words_of
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.target import MEASUREMENT
from jaxmlp.tabular.read.values import Values, as_numbers

# Words in the name of a column that is true where the event happened, and words that turn it round.
EVENT_WORDS = frozenset(
    {"event", "status", "observed", "occurred", "died", "dead", "death", "deceased", "failed"}
    | {"failure", "relapse", "relapsed", "recurrence", "churn", "churned", "uncensored"}
)
OPPOSITE_WORDS = frozenset({"no", "not", "non", "without", "free", "alive", "censor", "censored"})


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


def check_censoring(table: Table, censored: TableLike, flags: np.ndarray) -> None:
    """`flags` are what `censored` was read as. Most survival software takes their opposite."""
    if not np.any(flags == 0):
        raise ValueError(
            "censored is true in every row, so there is no event to learn from. It must be false "
            "where the event happened."
        )
    name = censored if isinstance(censored, str) else str(getattr(censored, "name", ""))
    if not words_of(name) & EVENT_WORDS or words_of(name) & OPPOSITE_WORDS:
        return
    # `~table.event` keeps the name. Unless x has the column to compare, booleans are taken for it.
    own = table.beside("censored", censored).column(name)
    if name in table.columns:
        is_as_named = np.array_equal(table.column(name).filled(), own.filled())
    else:
        is_as_named = own.present.dtype != bool
    if is_as_named:
        checks.warn(
            f"censored is {name!r}, which sounds as if it marks events. But censored must be true "
            "where the event has not happened. If it does mark events, pass its opposite; if not, "
            "rename it."
        )
