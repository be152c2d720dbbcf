"""Predictions for rows in which one column is given other values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from jaxmlp._util import Array
from jaxmlp.ensemble import AT_A_TIME, FEWEST_AT_A_TIME, Predictive, predictive_at, step_of
from jaxmlp.tabular.calibrate import Trend
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.explain.varied import Varied
from jaxmlp.tabular.read import Encoding, columns_of_inputs, expanded, to_inputs

FEWEST_WIDE_INPUTS = 64  # with fewer, encoding them all again is quicker than compiling more
MOST_WIDE_ROWS = 1024  # at a time, since each keeps a number for every first unit of every member
# Columns are probed together until they make so many cases, which outweigh the cost of a call.
CASES_PER_CALL, MOST_TOGETHER = 4096, 8
NO_COLUMN = -1

Item = TypeVar("Item")
Report: TypeAlias = Callable[[float], None]  # is told what share of the work is done


def in_turn(items: Sequence[Item], report: Report) -> Iterator[tuple[Item, Report]]:
    """Each item, with a `Report` for its part of the work."""

    def report_part(done: int, share: float) -> None:
        report((done + share) / len(items))

    return ((item, partial(report_part, done)) for done, item in enumerate(items))


def probe(
    query: TableQuery,
    rows: np.ndarray,
    columns: Sequence[int],
    donors_of: Callable[[np.ndarray], np.ndarray],
    question: Callable[[Predictive, np.ndarray], Array],
    report: Report,
    means_only: bool = False,
) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
    """Yields a chunk of the `rows`, one of the `columns`, and the answers: (probes, chunk, ...).

    In each probe, that column takes its values from `donors_of(chunk)`, which is (probes, chunk or
    1, columns). With `NO_COLUMN`, nothing changes. `question` gets the mixture at many cases, and
    the row that each case came from. It answers with cases first.
    """
    encoding, probes = query.encoder.encoding, len(donors_of(rows[:1]))
    wide = len(encoding.centre) >= FEWEST_WIDE_INPUTS and not (encoding.shape or encoding.integers)
    width = probes * max(len(query.ensemble) * query.encoder.outputs, encoding.width)
    size = max(AT_A_TIME // width, FEWEST_AT_A_TIME // probes, 1)
    size = min(size, MOST_WIDE_ROWS) if wide else size
    chunks = np.split(rows, range(size, len(rows), size))
    for chunk, report_chunk in in_turn(chunks, report):
        numbers, donors = query.numbers[chunk], donors_of(chunk)
        encoded = _EncodedOnce(encoding, numbers, donors) if wide else None
        most = min(CASES_PER_CALL // (probes * len(chunk)), MOST_TOGETHER, len(columns))
        together = max(most, 1) if wide else 1
        cases = np.tile(chunk, together * probes)
        offset = None if query.offset is None else query.offset[cases]
        for first in range(0, len(columns), together):
            some = list(columns[first : first + together])
            if encoded is None:
                x = to_inputs(encoding, _swapped(numbers, donors, some[0]))
            else:  # padded, so that all calls share one program
                x = encoded.varied(some + [NO_COLUMN] * (together - len(some)))
            if step_of(query.ensemble, Trend):  # which reads whole rows
                x = np.asarray(x)
            found = question(predictive_at(query.ensemble, x, offset, means_only=means_only), cases)
            by_column = np.asarray(found).reshape(together, probes, len(chunk), *found.shape[1:])
            for column, answers in zip(some, by_column):
                yield chunk, column, answers
            report_chunk((first + len(some)) / len(columns))


def _swapped(own: Array, donors: Array, column: int, column_of: Array | None = None) -> np.ndarray:
    """(probes × rows, width): the `own` rows for each probe, with what `column` gives donated."""
    column_of = np.arange(own.shape[1]) if column_of is None else column_of
    return np.where(column_of == column, donors, own).reshape(-1, own.shape[1])


class _EncodedOnce:
    """The inputs of a wide table's rows and their donors, from which each probe picks a few."""

    def __init__(self, encoding: Encoding, numbers: Array, donors: np.ndarray) -> None:
        self.encoding, self.numbers, self.donors = encoding, numbers, donors
        # Before the expansion, every input comes from one column.
        unexpanded = replace(encoding, expansion=None)
        self.column_of_input = np.r_[columns_of_inputs(encoding), encoding.coded]
        self.own = to_inputs(unexpanded, numbers)
        donated = to_inputs(unexpanded, donors.reshape(-1, numbers.shape[1]))
        self.donated = donated.reshape(*donors.shape[:2], -1)
        self.base = np.asarray(to_inputs(encoding, numbers))
        self.memory: dict[object, object] = {}

    def varied(self, columns: list[int]) -> Varied:
        changes = list(map(self._changes, columns))
        changed = np.unique(np.concatenate([inputs for inputs, _ in changes]))
        values = np.tile(self.base[:, changed], (len(columns), len(self.donors), 1, 1))
        for own, (inputs, new) in zip(values, changes):
            own[..., np.searchsorted(changed, inputs)] = new
        return Varied(self.base, changed, np.concatenate(values), self.memory)

    def _changes(self, column: int) -> tuple[np.ndarray, Array]:
        """The inputs that this column changes, and their values, (probes, rows or 1, inputs)."""
        encoding = self.encoding
        if encoding.expansion is None or column not in encoding.learned_from:
            # The level numbers, which follow the features, reach no member.
            changed = np.flatnonzero(self.column_of_input[: len(encoding.centre)] == column)
            return changed, self.donated[..., changed]
        # Features that are looked up or generated depend on several columns.
        inputs = _swapped(self.own, self.donated, column, self.column_of_input)
        measurements = _swapped(self.numbers, self.donors, column)[:, encoding.measurement_columns]
        x = expanded(encoding.expansion, inputs, measurements).reshape(-1, *self.base.shape)
        changed = np.flatnonzero((x != self.base).any(axis=(0, 1)))
        return changed, x[..., changed]
