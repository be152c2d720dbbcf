"""What a model leans on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxmlp._util import (
    Array,
    Key,
    Summarized,
    Summary,
    TableLike,
    as_record,
    checks,
    entry_point,
    generator,
    trees,
)
from jaxmlp.ensemble import (
    WITHOUT_ROWS,
    Continuation,
    Ensemble,
    Extrapolation,
    Fitted,
    Origin,
    Predictive,
    capped,
    data_digest,
    fold_ensemble,
    mean_and_error,
)
from jaxmlp.runtime import progress_bar
from jaxmlp.tabular.explain.probes import NO_COLUMN, in_turn, probe
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.read import (
    find_copies,
    for_held_out_rows,
    read_weights_again,
    repeated_rows,
    schema_of,
)

FEWEST_ROWS = 10  # a shuffle leaves one value in place, so 1 / rows of the importance goes unseen


@as_record
@dataclass(frozen=True, eq=False, repr=False)
class Importance(Summarized):
    """What `importance` returns, with the most important column first. It prints as a table.

    Attributes:
        columns: the names.
        values: (columns,), the mean log probability per case that shuffling each one loses.
        standard_error: (columns,), over cases; or over groups, or a row and its copies.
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
        table = {"column": self.columns, "loss": self.values, "standard error": self.standard_error}
        return Summary("Log probability lost by shuffling each column", {"scored on": rows}, table)


@entry_point
def importance(
    model: Fitted,
    x: TableLike,
    y: TableLike,
    *,
    repeats: int = 3,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
    key: Key = 0,
    progress: bool | None = None,
) -> Importance:
    """Permutation importance of each column of `x`, averaged over `repeats` shuffles.

    Given the training table again, it scores out of fold. A loaded model can do so only if it was
    saved with `rows=True`. Correlated columns can stand in for each other, and shuffling one makes
    rows unlike any real one: read their values with care. Without `sample_weight`, it reads the
    column of weights that `fit` was given. `progress` is as in `train`.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.importance(jm.fit(x, y, hidden=(3,)), x, y).columns
    ('0',)
    """
    query = TableQuery(model, x, offset, exposure).on_host("importance")
    repeats = checks.count("repeats", repeats)
    y = np.asarray(query.targets(y, trials, censored))
    origin = _origin_if_training(query, y)
    rows, weights, groups = _scored_rows(query, y, sample_weight, origin)
    query, y = query.take(rows), y[rows]
    parts = [(query.ensemble, np.arange(len(y)))]
    if origin is not None:
        parts = list(_held_out_parts(fold_ensemble(query.ensemble), origin, rows))

    # A shuffled column takes its values from these rows, each as often as its weight says.
    rng = generator(key, "importance")
    if np.ptp(weights):
        donors = rng.choice(len(y), (repeats, len(y)), p=weights / weights.sum())
    else:
        donors = np.array([rng.permutation(len(y)) for _ in range(repeats)])

    def log_probs(predictive: Predictive, cases: np.ndarray) -> Array:
        return query.target.log_prob(predictive, y[cases])

    def donors_of(chunk: np.ndarray) -> np.ndarray:
        return np.asarray(query.numbers[donors[:, chunk]])

    losses = np.full(query.numbers.shape, np.nan)
    probed = [NO_COLUMN, *query.encoder.encoding.used_columns]
    with progress_bar(progress, "shuffling columns") as report:
        for (part, own), report_part in in_turn(parts, report):
            answers = probe(part, query, own, probed, donors_of, log_probs, report_part)
            for chunk, column, found in answers:
                if column == NO_COLUMN:  # it comes first, and stands for dropped columns too
                    baseline = found
                filled = slice(None) if column == NO_COLUMN else slice(column, column + 1)
                losses[chunk, filled] = np.mean(baseline - found, axis=0)[:, None]

    scored = ~np.isnan(losses).all(axis=1)
    results = [mean_and_error(lost, weights[scored], groups[scored]) for lost in losses[scored].T]
    values, errors = np.transpose(results)
    order = np.argsort(-values, kind="stable")
    columns = tuple(np.array(query.ensemble.columns, object)[order])
    return Importance(columns, values[order], errors[order], origin is not None)


def _origin_if_training(query: TableQuery, y: np.ndarray) -> Origin | None:
    """Which members held out which of these rows, if they are the training table."""
    origin = fold_ensemble(query.ensemble)._origin
    if origin is not None and origin.sizes is not None and origin.sizes[0] == len(y):
        checks.warn(
            "x has as many rows as the training table. If it is that table, these values flatter: "
            f"they are not out of fold, since the model {WITHOUT_ROWS}"
        )
    if origin is None or origin.rows is None or len(origin.rows) != len(y):
        return None
    same = origin.digest == data_digest(query.numbers[origin.rows], y[origin.rows])
    return origin if same else None


def _scored_rows(
    query: TableQuery, y: np.ndarray, sample_weight: TableLike, origin: Origin | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of the rows, their weights and their groups, read as `fit` reads them."""
    schema, scores = query.encoder, fold_ensemble(query.ensemble).out_of_fold
    sample = None if origin is None or scores is None else scores._sample
    as_fitted = sample_weight is None and schema.sample_weight not in query.rows.columns
    if sample is not None and as_fitted:
        weights = sample.shares().astype(float)
    else:
        weights = read_weights_again(schema, query.rows, sample_weight)
    usable = ~np.isnan(y).all(axis=1) if origin is None else origin.rows
    rows = np.flatnonzero(usable & (weights > 0))

    counted = schema.counted and len(rows) > 0 and not (weights % 1).any()
    weights = weights[rows]
    if counted:
        row_of_case, weights = repeated_rows(weights)
        rows = rows[row_of_case]
    if len(rows) < FEWEST_ROWS:
        raise ValueError(
            f"x has {len(rows)} row(s) with a target and a weight, too few to shuffle. Pass at "
            f"least {FEWEST_ROWS}."
        )

    groups = None
    if sample is not None and sample.groups is not None:
        groups = sample.groups[rows]
    elif not counted:
        classes = schema.target.classes is not None
        groups = find_copies(np.asarray(query.numbers[rows]), y[rows], classes)
    return rows, capped(weights), np.arange(len(rows)) if groups is None else groups


def _held_out_parts(
    ensemble: Ensemble, origin: Origin, rows: np.ndarray
) -> Iterator[tuple[Ensemble, np.ndarray]]:
    """The members that held out the same ones of these training `rows`, with their places there."""
    schema = schema_of(ensemble)
    schema = replace(schema, encoding=for_held_out_rows(schema.encoding))
    # Training rows need no extrapolation variance.
    steps = [step for step in ensemble._steps if not isinstance(step, Extrapolation | Continuation)]
    held_out = origin.held_out[:, np.cumsum(origin.rows)[rows] - 1]
    patterns, pattern_of_row = np.unique(held_out.T, axis=0, return_inverse=True)
    for number, splits in enumerate(patterns):
        if len(own := np.flatnonzero(splits[origin.split_of])):
            part = replace(
                ensemble,
                _encoder=schema,
                _members=trees.take(ensemble._members, own),
                weights=ensemble.weights[own] / ensemble.weights[own].sum(),
                _steps=tuple(step.of_splits(np.flatnonzero(splits)) for step in steps),
            )
            yield part, np.flatnonzero(pattern_of_row.ravel() == number)
