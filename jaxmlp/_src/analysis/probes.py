"""Predictions for rows in which one column is given other values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.packed import row_pieces
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.varied import Varied
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.predictive.ensemble import Ensemble, mixture_at
from jaxmlp._src.predictive.query import AT_A_TIME, FEWEST_AT_A_TIME
from jaxmlp._src.tables.encoding import Encoding, columns_of_inputs, for_held_out_rows, to_inputs
from jaxmlp._src.tables.lookups import learned_features

FEWEST_WIDE_INPUTS = 64  # with fewer, encoding them all again is quicker than compiling more
MOST_WIDE_ROWS = 1024  # at a time, since each keeps a number for every first unit of every member
# Columns are probed together until they make so many cases, which outweigh the cost of a call.
CASES_PER_CALL, MOST_TOGETHER = 4096, 8
NO_COLUMN = -1


def _is_wide(encoding: Encoding) -> bool:
    return len(encoding.centre) >= FEWEST_WIDE_INPUTS and not (encoding.shape or encoding.integers)


def probed_pieces(ensemble: Ensemble, rows: int, probes: int) -> list[slice]:
    """Runs of rows whose probes take little memory."""
    schema = ensemble._schema
    width = probes * max(len(ensemble) * schema.outputs, schema.encoding.width)
    size = max(AT_A_TIME // width, FEWEST_AT_A_TIME // probes, 1)
    return row_pieces(rows, 1, min(size, MOST_WIDE_ROWS) if _is_wide(schema.encoding) else size)


def held_out_parts(ensemble: Ensemble, held_out: np.ndarray) -> list[tuple[Ensemble, np.ndarray]]:
    """Ensembles of the members that held out the same rows, each with the numbers of those rows.

    `held_out` is (splits, rows). Training rows need no extrapolation variance.
    """
    assert ensemble._origin is not None
    schema = replace(ensemble._schema, encoding=for_held_out_rows(ensemble._schema.encoding))
    patterns, pattern_of_row = np.unique(held_out.T, axis=0, return_inverse=True)
    parts = []
    for number, splits in enumerate(patterns):
        own = np.flatnonzero(splits[ensemble._origin.split_of])
        if not len(own):
            continue
        adjustment = ensemble._calibration.adjustment.of_splits(np.flatnonzero(splits))
        part = replace(
            ensemble,
            _schema=schema,
            _members=trees.take(ensemble._members, own),
            weights=ensemble.weights[own] / ensemble.weights[own].sum(),
            _calibration=replace(ensemble._calibration, adjustment=adjustment, extrapolation=None),
        )
        parts.append((part, np.flatnonzero(pattern_of_row.ravel() == number)))
    return parts


class Probes:
    """Some rows, encoded once. In each probe, one of their columns takes the values of `donors`.

    `numbers` are (rows, columns), and `donors` (probes, rows or 1, columns).
    """

    def __init__(
        self, ensemble: Ensemble, numbers: np.ndarray, offset: Array | None, donors: np.ndarray
    ) -> None:
        self.ensemble, self.numbers, self.donors = ensemble, numbers, donors
        self.offset = offset
        self.encoding = encoding = ensemble._schema.encoding
        if _is_wide(encoding):
            # Before the expansion, every input comes from one column.
            unexpanded = replace(encoding, expansion=None)
            self.column_of_input = np.r_[columns_of_inputs(encoding), encoding.coded]
            self.own_inputs = to_inputs(unexpanded, numbers)
            donated = to_inputs(unexpanded, donors.reshape(-1, numbers.shape[1]))
            self.donated_inputs = donated.reshape(*donors.shape[:2], -1)
            self.base = to_inputs(encoding, numbers)
            self.memory: dict[object, object] = {}

    def answers(
        self,
        columns: Sequence[int],
        question: Callable[[Mixture], Array],
        *,
        means_only: bool = False,
    ) -> Iterator[np.ndarray]:
        """For each column, (probes, rows, ...). With `NO_COLUMN`, nothing changes.

        `question` gets a mixture of many copies of the rows, and answers with cases first.
        """
        probes, rows = len(self.donors), len(self.numbers)
        is_wide = _is_wide(self.encoding)
        most = min(max(CASES_PER_CALL // (probes * rows), 1), MOST_TOGETHER) if is_wide else 1
        size = min(most, len(columns))
        for first in range(0, len(columns), size):
            some = list(columns[first : first + size])
            padded = some + [NO_COLUMN] * (size - len(some))  # so that all share one program
            x = self._varied(padded) if is_wide else self._encoded(*padded)
            offset = None if self.offset is None else np.tile(self.offset, (size * probes, 1))
            found = np.asarray(
                question(mixture_at(self.ensemble, x, offset, means_only=means_only))
            )
            yield from found.reshape(size, probes, rows, *found.shape[1:])[: len(some)]

    def _encoded(self, column: int) -> Array:
        numbers = np.tile(self.numbers, (len(self.donors), 1, 1))
        if column != NO_COLUMN:
            numbers[..., column] = self.donors[..., column]
        return to_inputs(self.encoding, numbers.reshape(-1, numbers.shape[-1]))

    def _varied(self, columns: list[int]) -> Varied:
        changes = list(map(self._changes, columns))
        changed = np.unique(np.concatenate([inputs for inputs, _ in changes]))
        values = np.tile(self.base[:, changed], (len(columns), len(self.donors), 1, 1))
        for own, (inputs, new) in zip(values, changes):
            own[..., np.searchsorted(changed, inputs)] = new
        return Varied(self.base, changed, np.concatenate(values), self.memory)

    def _changes(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs that this column changes, and their values, (probes, rows, inputs)."""
        own = np.flatnonzero(self.column_of_input == column)
        changed = own[own < len(self.encoding.centre)]  # level numbers reach no member
        shape = (len(self.donors), len(self.numbers), len(changed))
        values = np.broadcast_to(self.donated_inputs[..., changed], shape)
        expansion = self.encoding.expansion
        if expansion is None or column not in self.encoding.learned_from:
            return changed, values
        learned = np.array([self._learned(column, own, i) for i in range(len(self.donors))])
        before = self.base[:, expansion.kept :][:, : learned.shape[-1]]
        differ = np.flatnonzero((learned != before).any(axis=(0, 1)))
        values = np.concatenate([values, learned[..., differ]], axis=-1)
        return np.r_[changed, expansion.kept + differ], values

    def _learned(self, column: int, own: np.ndarray, probe: int) -> Array:
        """The features that depend on several columns."""
        inputs, numbers = self.own_inputs.copy(), self.numbers.copy()
        inputs[:, own] = self.donated_inputs[probe][:, own]
        numbers[:, column] = self.donors[probe][:, column]
        assert self.encoding.expansion is not None
        measurements = numbers[:, self.encoding.measurement_columns]
        return learned_features(self.encoding.expansion, inputs, measurements)
