"""Predictions for rows in which one column is given other values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from jaxmlp._util import Array
from jaxmlp.ensemble import (
    AT_A_TIME,
    FEWEST_AT_A_TIME,
    Ensemble,
    Predictive,
    predictive_at,
    step_of,
)
from jaxmlp.tabular.calibrate import Trend
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.explain.wide import encoded_once, swapped
from jaxmlp.tabular.read import schema_of, to_inputs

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
    ensemble: Ensemble,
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
    encoding, probes = schema_of(ensemble).encoding, len(donors_of(rows[:1]))
    wide = len(encoding.centre) >= FEWEST_WIDE_INPUTS and not (encoding.shape or encoding.integers)
    width = probes * max(len(ensemble) * query.encoder.outputs, encoding.width)
    size = max(AT_A_TIME // width, FEWEST_AT_A_TIME // probes, 1)
    size = min(size, MOST_WIDE_ROWS) if wide else size
    places = np.arange(len(encoding.columns))
    for chunk, report_chunk in in_turn(np.split(rows, range(size, len(rows), size)), report):
        numbers, donors = query.numbers[chunk], donors_of(chunk)
        varied = encoded_once(encoding, numbers, donors) if wide else None
        most = min(CASES_PER_CALL // (probes * len(chunk)), MOST_TOGETHER, len(columns))
        together = max(most, 1) if wide else 1
        cases = np.tile(chunk, together * probes)
        offset = None if query.offset is None else query.offset[cases]
        for first in range(0, len(columns), together):
            some = list(columns[first : first + together])
            if varied is None:
                x = to_inputs(encoding, swapped(numbers, donors, places == some[0]))
            else:  # padded, so that all calls share one program
                x = varied(some + [NO_COLUMN] * (together - len(some)))
            if step_of(ensemble, Trend):  # which reads whole rows
                x = np.asarray(x)
            found = question(predictive_at(ensemble, x, offset, means_only=means_only), cases)
            by_column = np.asarray(found).reshape(together, probes, len(chunk), *found.shape[1:])
            for column, answers in zip(some, by_column):
                yield chunk, column, answers
            report_chunk((first + len(some)) / len(columns))
