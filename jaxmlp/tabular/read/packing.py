"""The inputs of a whole table, in memory that follows the table and not its indicators."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxmlp._util import row_chunks, trees
from jaxmlp.tabular.read.encoding import Encoding, columns_of_inputs, shown_codes, to_inputs
from jaxmlp.tabular.read.levels import UNKNOWN, index_in
from jaxmlp.tabular.read.packed import COPIES, Inputs, Packed, Part, check_room, is_large, pack

CHUNK_VALUES = 2**22  # more take memory, and fewer take time for each column of each chunk


def table_inputs(encoding: Encoding, numbers: np.ndarray, like: Inputs = None) -> Inputs:
    """`to_inputs` in JAX's float type: packed if that pays, or if `like` is."""
    dtype, width = trees.default_float(), len(encoding.centre) + len(encoding.coded)
    if like is None:
        mostly_indicators = width > 2 * encoding.measured
        is_packed = mostly_indicators and is_large(len(numbers), width, dtype)
    else:
        is_packed = isinstance(like, Packed)
    if is_packed:
        return pack(_parts(encoding, numbers), len(numbers), width, dtype)
    return _written_out(encoding, numbers, slice(None))


def _written_out(encoding: Encoding, numbers: np.ndarray, columns: list[int] | slice) -> np.ndarray:
    """A chunk at a time, since `to_inputs` makes several copies in float64."""
    dtype, width = trees.default_float(), len(encoding.centre) + len(encoding.coded)
    check_room(len(numbers), width, dtype, COPIES)
    x = np.empty((len(numbers), *(encoding.shape or (width,))), dtype)
    for rows in row_chunks(len(numbers), width, CHUNK_VALUES):
        x[rows] = to_inputs(encoding, numbers[rows, columns])
    return x


def _parts(encoding: Encoding, numbers: np.ndarray) -> Iterator[Part]:
    column_of_feature = columns_of_inputs(encoding)

    def alone(indices: list[int]) -> tuple[np.ndarray, Encoding]:
        """The features of some columns, and the encoding of a table of only those."""
        features = np.flatnonzero(np.isin(column_of_feature, indices))
        columns = tuple(encoding.columns[i] for i in indices)
        tails = encoding.tails if any(column.is_measurement for column in columns) else None
        centre, gain = encoding.centre[features], encoding.gain[features]
        return features, replace(
            encoding, columns=columns, centre=centre, gain=gain, tails=tails, coded=()
        )

    if measurements := encoding.measurement_columns.tolist():
        features, own = alone(measurements)
        yield Part(features, _written_out(own, numbers, measurements))
    for i, column in enumerate(encoding.columns):
        if column.kind == "category":
            features, own = alone([i])
            # The levels that have an indicator, then any other value, and then a gap.
            kinds = np.r_[shown_codes(column), np.inf, np.nan]
            codes = index_in(kinds, numbers[:, i])
            codes = np.where(codes == UNKNOWN, len(kinds) - 2 + np.isnan(numbers[:, i]), codes)
            yield Part(features, to_inputs(own, kinds[:, None]), codes)
    for feature, i in enumerate(encoding.coded, len(encoding.centre)):
        known = encoding.columns[i].codes
        levels = np.arange(UNKNOWN, len(known))[:, None]
        yield Part(np.array([feature]), levels, index_in(known, numbers[:, i]) - UNKNOWN)
