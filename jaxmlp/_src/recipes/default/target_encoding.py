"""Target encoding: what y says of each level of a category, and of each pair of levels.

A *cell* is a level of one category, or a pair of levels of two. Its encoding is the shrunken mean
of each response over its rows, and the log of their count.

Every split gets columns of its own, learned from its estimation rows, and a member reads only
those of its split. An estimation row gets the values that the other inner folds give it, so that
in training they are no more telling than they will be for a new row.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse.linalg import lsqr

from jaxmlp._src.core.splits import Splits
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.lookups import Expansion, Lookup, cell_numbers

INNER_FOLDS = 8  # with more, a training row's encoding is more like a new row's
LARGEST_INNER_FOLD = 0.4  # as a fraction of the rows; a larger one leaves too few to learn from

MOST_PAIRED_CATEGORIES = 8  # the pairs grow as the square of this
MOST_PAIR_VALUES = 2**25  # that pairs may add to x; it bounds the memory
MOST_CELLS = 2**31  # a cell's number is an int32
# The columns of x come in multiples of this, so that similar tables share a compiled program.
COLUMN_MULTIPLE = 32

RIDGE_ITERATIONS = 10  # a rough fit serves, since the network learns the rest
LOG_COUNT_DIVISOR = 3  # brings log counts near the scale of the other inputs
SD_FLOOR = 0.1  # added to the sd that the means are divided by, so that weak ones stay small
# Limits on the fraction of the variance that lies between cells, so that there is always some
# shrinkage, and never a total one.
BETWEEN_CELLS_RANGE = (0.01, 0.9)


def with_target_encoding(
    rng: np.random.Generator, data: Data, splits: Splits, responses: np.ndarray
) -> tuple[Data, np.ndarray]:
    """`data` with encodings in place of level numbers; and each split's columns, (splits, inputs).

    The level numbers are the last columns of `data.x`.
    """
    encoding = data.schema.encoding
    kept = data.x.shape[1] - len(encoding.coded)
    level_counts = {
        kept + i: len(encoding.columns[column].levels) for i, column in enumerate(encoding.coded)
    }
    width = responses.shape[1] + 1  # of one encoding: the means and a count
    most_pairs = MOST_PAIR_VALUES // (len(data.x) * len(splits) * width)
    groupings = _groupings(level_counts, most_pairs)

    shape = (len(groupings), len(splits), width)
    new_columns = kept + np.arange(math.prod(shape)).reshape(shape)
    padded_width = COLUMN_MULTIPLE * math.ceil((kept + new_columns.size) / COLUMN_MULTIPLE)
    x = np.zeros((len(data.x), padded_width), data.x.dtype)
    x[:, :kept] = data.x[:, :kept]

    lookups = []
    if groupings:
        encoders = [_Encoder(rng, data, splits, split, responses) for split in range(len(splits))]
        for grouping, columns in zip(groupings, new_columns):
            lookup, values = _encode_grouping(grouping, level_counts, data.x, encoders)
            lookups.append(lookup)
            x[:, columns.ravel()] = values

    encoding = replace(encoding, expansion=Expansion(kept, tuple(lookups), padded_width))
    data = replace(data, schema=replace(data.schema, encoding=encoding), x=x)
    columns_of_split = [
        np.concatenate([np.arange(kept), new_columns[:, split].ravel()])
        for split in range(len(splits))
    ]
    return data, np.array(columns_of_split)


def _groupings(level_counts: dict[int, int], most_pairs: int) -> list[tuple[int, ...]]:
    """Columns of x to group rows by: each category, and pairs of those with the most levels.

    They are chosen without y, so the choice cannot flatter a score.
    """
    singles: list[tuple[int, ...]] = [(column,) for column in level_counts]
    largest = sorted(level_counts, key=lambda column: -level_counts[column])
    pairs = [
        (a, b)
        for a, b in combinations(largest[:MOST_PAIRED_CATEGORIES], 2)
        if level_counts[a] * level_counts[b] < MOST_CELLS
    ]
    return [*singles, *pairs[:most_pairs]]


def _encode_grouping(
    grouping: tuple[int, ...],
    level_counts: dict[int, int],
    x: np.ndarray,
    encoders: list["_Encoder"],
) -> tuple[Lookup, np.ndarray]:
    """The lookup for new rows, and the values for the rows of `x`, with every split's columns."""
    sources = np.array(grouping)
    strides = np.array([1] if len(grouping) == 1 else [1, level_counts[grouping[0]]], np.int32)
    cells, cell_of_row = np.unique(cell_numbers(sources, strides, x), return_inverse=True)
    by_cell, by_row = zip(*(encoder.encode(cell_of_row, cells >= 0) for encoder in encoders))
    return Lookup(sources, strides, cells.astype(np.int32), np.hstack(by_cell)), np.hstack(by_row)


class _Encoder:
    """Learns encodings from the estimation rows of one split."""

    def __init__(
        self,
        rng: np.random.Generator,
        data: Data,
        splits: Splits,
        split: int,
        responses: np.ndarray,
    ) -> None:
        self.rows = np.flatnonzero(splits.estimation[split])
        weights = (data.weights * splits.estimation[split])[self.rows]
        self.weights = weights / weights.mean()
        self.inner_fold = _inner_folds(rng, splits, self.rows)
        measurements = data.x[self.rows, : data.schema.encoding.measured]
        self.residuals = _standardised_residuals(measurements, responses[self.rows], self.weights)

    def encode(
        self, cell_of_row: np.ndarray, is_known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The encoding of each cell, and that of each row of the table.

        `is_known`, of shape (cells,), is False for the cell of rows that have an unknown level.
        """
        cells = len(is_known)
        cell = cell_of_row[self.rows]
        weights = self.weights * is_known[cell]

        # Sums of the weighted residuals, and in a last column of the weights.
        fold_and_cell = self.inner_fold * cells + cell
        terms = [*(weights * self.residuals.T), weights]
        fold_sums = np.stack(
            [np.bincount(fold_and_cell, term, INNER_FOLDS * cells) for term in terms], axis=1
        )
        sums = fold_sums.reshape(INNER_FOLDS, cells, -1).sum(axis=0)
        prior_count = _prior_count(sums, np.bincount(cell, weights**2, cells))

        by_cell = _means_and_log_count(sums, prior_count)
        out_of_fold = _means_and_log_count(sums[cell] - fold_sums[fold_and_cell], prior_count)
        by_row = by_cell[cell_of_row]
        by_row[self.rows] = out_of_fold

        mean_gains = 1 / (out_of_fold[:, :-1].std(axis=0) + SD_FLOOR)
        gains = np.append(mean_gains, 1)
        return (gains * by_cell).astype(np.float32), (gains * by_row).astype(np.float32)


def _inner_folds(rng: np.random.Generator, splits: Splits, rows: np.ndarray) -> np.ndarray:
    """(rows,). The other splits' held-out sets serve best, since they keep groups together."""
    folds = splits.validation[:, rows].argmax(axis=0) % INNER_FOLDS
    if np.bincount(folds).max() > LARGEST_INNER_FOLD * len(rows):  # there are too few splits
        return rng.integers(INNER_FOLDS, size=len(rows))
    return folds


def _standardised_residuals(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What a ridge regression on `x` leaves of each column of `y`, with mean 0 and variance 1."""
    root_weights = np.sqrt(weights)[:, None]
    x = root_weights * np.c_[x, np.ones(len(x))]
    y = root_weights * y
    damping = x.shape[1] ** 0.5  # the ridge penalty is its square: the number of coefficients
    slopes = [lsqr(x, column, damp=damping, iter_lim=RIDGE_ITERATIONS)[0] for column in y.T]
    residuals = (y - x @ np.transpose(slopes)) / root_weights
    residuals -= np.average(residuals, axis=0, weights=weights)
    sds = np.sqrt(np.mean((root_weights * residuals) ** 2, axis=0))
    return residuals / (sds + 1e-9)


def _means_and_log_count(sums: np.ndarray, prior_count: np.ndarray) -> np.ndarray:
    """Each mean is shrunk as if its cell had `prior_count` more rows, all with residual 0."""
    counts = sums[:, -1:]
    return np.c_[sums[:, :-1] / (counts + prior_count), np.log1p(counts) / LOG_COUNT_DIVISOR]


def _prior_count(sums: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
    """(responses,): the variance within cells over that between them, by the method of moments."""
    counts = np.maximum(sums[:, -1:], 1e-9)
    # The sum of squares that the cells' means explain, and what they would explain of pure noise.
    explained = np.sum(sums[:, :-1] ** 2 / counts, axis=0)
    by_chance = np.sum(squared_weights[:, None] / counts)
    between = (explained - by_chance) / max(counts.sum() - by_chance, 1)
    between = np.clip(between, *BETWEEN_CELLS_RANGE)
    return (1 - between) / between
