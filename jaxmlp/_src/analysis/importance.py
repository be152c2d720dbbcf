"""What a model leans on."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.summary import Summarized, Summary
from jaxmlp._src.base.types import Array, Key, TableLike
from jaxmlp._src.predictive.ensemble import held_out_mixture
from jaxmlp._src.predictive.query import Fitted, Query
from jaxmlp._src.predictive.units import user_log_prob
from jaxmlp._src.tables.data import read_weights, read_y, table_digest
from jaxmlp._src.tables.encoding import to_inputs


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Summarized):
    """What `importance` returns, with the most important column first. It prints as a table.

    Attributes:
        columns: the names.
        values: (columns,), the mean log probability per case that shuffling each one loses.
        standard_error: (columns,), over cases.
        out_of_fold: whether each row was judged by the members that held it out.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.importance(jm.fit(x, y, hidden=(3,)), x, y).out_of_fold
    True
    """

    columns: tuple[str, ...]
    values: Array
    standard_error: Array
    out_of_fold: bool

    def _summary(self) -> Summary:
        rows = "the training rows, out of fold" if self.out_of_fold else "the rows given"
        columns = {
            "column": self.columns,
            "loss": self.values,
            "standard error": self.standard_error,
        }
        return Summary(
            "Log probability lost by shuffling each column", {"scored on": rows}, columns
        )


def importance(
    model: Fitted,
    x: TableLike,
    y: TableLike,
    *,
    repeats: int = 3,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    key: Key = 0,
) -> Importance:
    """Permutation importance of each column of `x`, averaged over `repeats` shuffles.

    Given the training table again, it scores out of fold. Correlated columns can stand in for
    each other, and shuffling one makes rows unlike any real one: read their values with care.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.importance(jm.fit(x, y, hidden=(3,)), x, y).columns
    ('0',)
    """
    query = Query(model, x, offset, exposure).on_host("importance")
    repeats = checks.count("repeats", repeats)
    ensemble, origin = query.ensemble, query.ensemble._origin
    y = read_y(query.schema, y, query.table)
    weights = read_weights("sample_weight", sample_weight, query.table)
    out_of_fold = (
        origin is not None
        and len(origin.rows) == len(y)
        and origin.digest == table_digest(query.numbers[origin.rows], y[origin.rows])
    )
    if origin is not None and out_of_fold:
        rows = np.asarray(origin.rows)
        query, y, weights = query.take(rows), y[rows], weights[rows]

    def log_probs() -> np.ndarray:
        if not out_of_fold:
            return query.log_prob(y)
        inputs = to_inputs(query.schema.encoding, query.numbers)
        return user_log_prob(query.schema, held_out_mixture(ensemble, inputs, query.offset), y)

    baseline, rng = log_probs(), generator(key, "importance")
    scored = ~np.isnan(baseline)
    results = np.zeros((2, len(ensemble.columns)))
    for i, column in enumerate(query.schema.encoding.columns):
        if column.kind == "dropped":
            continue
        original, losses = query.numbers[:, i].copy(), np.zeros(len(y))
        for _ in range(repeats):
            query.numbers[:, i] = rng.permutation(original)
            losses += (baseline - log_probs()) / repeats
        query.numbers[:, i] = original
        results[:, i] = mean_and_error(losses[scored], weights[scored])
    order = np.argsort(-results[0], kind="stable")
    return Importance(tuple(ensemble.columns[i] for i in order), *results[:, order], out_of_fold)  # type: ignore[call-arg]


def mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """A weighted mean over cases, and its standard error."""
    shares = weights / weights.sum()
    mean = np.sum(shares * values)
    unbiased = len(values) / max(len(values) - 1, 1)
    return mean, np.sqrt(unbiased * np.sum((shares * (values - mean)) ** 2))
