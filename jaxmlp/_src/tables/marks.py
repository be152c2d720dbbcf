"""Reading `trials` and `censored`, which become the second column of y."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, TableLike
from jaxmlp._src.core.likelihood import Gaussian, Likelihood, as_likelihood
from jaxmlp._src.likelihoods.binomial import Binomial, BinomialShare
from jaxmlp._src.likelihoods.family import family_of
from jaxmlp._src.likelihoods.marked import Censored, Marked, WithTrials
from jaxmlp._src.likelihoods.weibull import Weibull
from jaxmlp._src.tables.offsets import per_case
from jaxmlp._src.tables.table import Table
from jaxmlp._src.tables.target import MEASUREMENT
from jaxmlp._src.tables.values import Values, as_numbers

NEUTRAL = {"trials": "1 for the chance in one trial", "censored": "False for none"}


def marked_likelihood(
    columns: list[Values], given: Likelihood | str | None, trials: TableLike, censored: TableLike
) -> Marked:
    """For a y with one kind of marks."""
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
    family = family_of(plain)
    if family.class_codes(2) is not None or not family.has_intervals:
        raise ValueError(
            f"censored needs a likelihood for numbers that has a cdf, not {family.name}. For "
            'times, pass likelihood="weibull".'
        )
    return Censored(plain)


def read_marks(schema: Any, table: Table, **given: TableLike) -> Array | None:
    """(cases, 1), of the kinds in `given`. If left out, from the column that `fit` was given."""
    own = schema.family.marks
    for argument, value in given.items():
        if value is not None and argument != own:
            raise ValueError(f"The model was fitted without {argument}, so leave it out here too.")
    if own not in given:
        return None
    value = given[own]
    if value is None and schema.marks not in table.columns:
        lacks = "" if schema.marks is True else f" from the column {schema.marks!r}, which x lacks"
        raise ValueError(
            f"The model was fitted with {own}{lacks}, so pass {own}= here too ({NEUTRAL[own]})."
        )
    if trees.is_traced(value):
        marks = jnp.asarray(value, float)
    else:
        marks = per_case(own, schema.marks if value is None else value, table)  # type: ignore[assignment]
    if marks.shape not in ((), (table.cases,), (table.cases, 1)):
        raise ValueError(f"{own} must have shape ({table.cases},), not {marks.shape}.")
    return numpy_for(marks).broadcast_to(marks.reshape(-1, 1), (table.cases, 1))
