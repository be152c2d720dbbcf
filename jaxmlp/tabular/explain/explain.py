"""Why a model predicts what it does for single rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxmlp._util import (
    Key,
    Summarized,
    Summary,
    TableLike,
    as_record,
    checks,
    entry_point,
    generator,
)
from jaxmlp.ensemble import Fitted
from jaxmlp.runtime import progress_bar
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.explain.shapley import draw_orders, exact_values, sampled_values
from jaxmlp.tabular.read import Table, as_text, read_weights_again

MOST_EXACT_COLUMNS, MOST_EXACT_BACKGROUND = 8, 1024  # a quarter of a million predictions a row
SAMPLES = 256
BYTES_PER_VALUE = 24


@as_record
@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Summarized):
    """What `explain` returns. For each row, `base + values.sum(axis=1)` is its prediction.

    Attributes:
        columns: the names, in the order of the model's.
        values: (rows, columns), in y's units. Classes, or several targets, add a last axis.
        standard_error: of each value, from sampling; 0 where they are exact.
        base: the mean prediction for the background. With an offset, exposure or trials there is
            one for each row, since the background is given the row's own.
        labels: what the prediction is of: the target's name, or one for each class or target.
        cells: for each column, the rows' entries as text.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.explain(jm.fit(x, y, hidden=(3,)), x[:5], x).values.shape
    (5, 1)
    """

    columns: tuple[str, ...]
    values: np.ndarray
    standard_error: np.ndarray
    base: np.ndarray
    labels: tuple[str, ...]
    cells: tuple[tuple[str, ...], ...]

    def _of_output(self, output: int | None) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
        """Its number, and its values, errors and bases. By default, the one that moves most."""
        values, errors = (np.atleast_3d(part) for part in (self.values, self.standard_error))
        if output is None:  # of two classes, the second
            sizes = abs(values).sum(axis=(0, 1))
            output = int(np.flatnonzero(np.isclose(sizes, sizes.max()))[-1])
        bases = np.broadcast_to(np.reshape(self.base, (-1, len(self.labels))), values[:, 0].shape)
        return output, values[..., output], errors[..., output], bases[:, output]

    def _summary(self) -> Summary:
        output, values, errors, bases = self._of_output(None)
        order = np.argsort(-abs(values).mean(axis=0), kind="stable")
        rows = {"rows": f"{len(values):,}", "base": f"{bases.mean():.4g}"}
        rows["standard error"] = f"up to {errors.max():.2g}" if errors.any() else "none, exact"
        table: dict[str, list] = {"column": [self.columns[i] for i in order]}
        if len(values) == 1:
            rows["prediction"] = f"{bases[0] + values.sum():.4g}"
            table |= {"entry": [self.cells[i][0] for i in order], "adds": list(values[0, order])}
        else:
            table["mean size"] = list(abs(values).mean(axis=0)[order])
        return Summary(f"Shapley values for {self.labels[output]}", rows, table)


@entry_point
def explain(
    model: Fitted,
    x: TableLike,
    background: TableLike,
    *,
    samples: int | None = None,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    key: Key = 0,
    progress: bool | None = None,
) -> Explanation:
    """Shapley values: what each column adds to the prediction for each row of `x`.

    They share out the difference between that prediction and the mean one for `background`. For
    classes they explain `predict_proba`. Columns are swapped whole, so where they are correlated,
    this asks about rows that never occur.

    Args:
        background: rows to compare with, such as a hundred of the training table.
        samples: random orders of the columns, each with a background row. Left out, the values
            are exact for up to 8 columns and 1,024 background rows, and else take 256 samples.
        sample_weight: of the background; by default, the column that `fit` was given.
        offset, exposure, trials: of `x`, as in `predict`.
        key, progress: as in `train`.

    >>> x, y = jm.noisy_sine(0)
    >>> model = jm.fit(x, y, hidden=(3,))
    >>> found = jm.explain(model, x[:5], x)
    >>> bool(np.allclose(found.base + found.values.sum(axis=1), jm.predict(model, x[:5])))
    True
    """
    query = TableQuery(model, x, offset, exposure).with_trials(trials, means_only=True)
    schema, rows = query.on_host("explain").encoder, query.rows.cases
    table, others = schema.read(background)
    if not (rows and table.cases):
        raise ValueError("explain needs at least one row in x, and one in background.")
    weights = read_weights_again(schema, table, sample_weight)
    others, shares = others[weights > 0], weights[weights > 0] / weights.sum()
    used = np.array(schema.encoding.used_columns, int)
    if samples is None and (len(used) > MOST_EXACT_COLUMNS or len(others) > MOST_EXACT_BACKGROUND):
        samples = SAMPLES
    own = np.asarray(query.predictions())
    size = BYTES_PER_VALUE * others.shape[1] * own.shape[1] * max(rows, samples or 0)
    checks.fits_in_memory(size, "These values", "Pass fewer rows at a time, or fewer samples.")
    orders = None
    if samples is not None:
        count = checks.count("samples", samples, 2)
        orders = draw_orders(generator(key, "explain"), len(used), shares, count)

    def game(row: int, from_row: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Every case has the offset and the trials of that row."""
        cases = query.take(np.full(len(other), row))
        cases.numbers = numbers = others[other]
        numbers[:, used] = np.where(from_row, query.numbers[row, used], numbers[:, used])
        return np.asarray(cases.predictions())

    values, errors = np.zeros((2, rows, others.shape[1], own.shape[1]))
    one_base = query.offset is None and query.trials is None
    nothing, every = np.zeros(len(used), bool), np.arange(len(others))
    bases = np.array([shares @ game(row, nothing, every) for row in range(1 if one_base else rows)])
    with progress_bar(progress, "explaining") as report:
        for row, total in enumerate(own - bases):
            if orders is None:
                values[row, used] = exact_values(partial(game, row), len(used), shares)
            else:
                found = sampled_values(partial(game, row), *orders, total)
                values[row, used], errors[row, used] = found
            report((row + 1) / rows)

    if schema.target.classes is None:
        values, errors = (schema.target.shaped(a * schema.target.scale) for a in (values, errors))
    base = np.asarray(schema.target.in_units(bases))[0 if one_base else slice(None)]
    cells = tuple(_cells(query.rows, name) for name in schema.columns)
    return Explanation(schema.columns, values, errors, base, query.labels, cells)


def _cells(table: Table, name: str) -> tuple[str, ...]:
    """A column that the model dropped need not be in the table."""
    if name not in table.columns:
        return ("",) * table.cases
    values = table.column(name)
    present = iter(values.present)
    return tuple("missing" if gap else as_text(next(present)) for gap in values.missing)
