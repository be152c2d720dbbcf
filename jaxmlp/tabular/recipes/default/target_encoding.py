"""Target encoding: what y says of each level of a category, and of each pair of levels.

A *cell* is a level of one category, or a pair of levels of two. Its encoding is the shrunken mean
of each response over its rows, and the log of their count.

Every split gets columns of its own, learned from its estimation rows, and a member reads only
those of its split. An estimation row gets the values that the other inner folds give it, so that
in training they are no more telling than they will be for a new row.

New rows get one encoding in all those columns, learned from all rows, since the differences
between the splits' encodings would give away single rows. It has only the cells of at least
`min_count` rows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse.linalg import lsqr

from jaxmlp._util import Array, trees
from jaxmlp.core import Splits
from jaxmlp.tabular.read import (
    COPIES,
    FEWEST_ROWS_PER_CODE,
    Expansion,
    Lookup,
    Part,
    TableData,
    cell_numbers,
    check_room,
    extended,
)

INNER_FOLDS = 8  # with more, a training row's encoding is more like a new row's
LARGEST_INNER_FOLD = 0.4  # as a fraction of the rows; a larger one leaves too few to learn from

MOST_PAIRED_CATEGORIES = 8  # the pairs grow as the square of this
MOST_PAIR_VALUES = 2**25  # that pairs may add to x; it bounds the memory
MOST_CELLS = 2**31  # a cell's number is an int32
NEARLY_ALL = 0.8  # of the cells

RIDGE_ITERATIONS = 10  # a rough fit serves, since the network learns the rest
LOG_COUNT_DIVISOR = 3  # brings log counts near the scale of the other inputs
SD_FLOOR = 0.1  # added to the sd that the means are divided by, so that weak ones stay small
# Limits on the fraction of the variance that lies between cells, so that there is always some
# shrinkage, and never a total one.
BETWEEN_CELLS_RANGE = (0.01, 0.9)

Grouping = dict[int, int]  # the columns of x to group rows by, each with its number of levels


def with_target_encoding(
    rng: np.random.Generator, data: TableData, splits: Splits, responses: np.ndarray
) -> tuple[TableData, np.ndarray]:
    """`data` with encodings in place of level numbers; and each split's columns, (splits, inputs).

    The level numbers are the last columns of `data.x`.
    """
    encoding = data.encoder.encoding
    kept = data.x.shape[1] - len(encoding.coded)
    level_counts = {
        kept + i: len(encoding.columns[column].levels) for i, column in enumerate(encoding.coded)
    }
    width = responses.shape[1] + 1  # of one encoding: the means and a count
    most_pairs = MOST_PAIR_VALUES // (len(data.x) * len(splits) * width)
    groupings = _groupings(level_counts, most_pairs)

    shape = (len(groupings), len(splits), width)
    # An offset may be a trend, which reads the level numbers to tell series apart. No member does.
    first = kept if data.offset is None else data.x.shape[1]
    new_columns = first + np.arange(math.prod(shape)).reshape(shape)
    # Where cells are many, their encodings cannot be packed.
    most_cells = len(data.x) / (INNER_FOLDS * FEWEST_ROWS_PER_CODE)
    unpackable = sum(math.prod(grouping.values()) > most_cells for grouping in groupings)
    check_room(len(data.x), unpackable * len(splits) * width, data.x.dtype, COPIES)

    lookups = []

    def encodings() -> Iterator[Part]:
        if not groupings:
            return
        for_new_rows = _NewRowEncoder(data, splits.estimation.any(axis=0), responses)
        encoders = [_SplitEncoder(data, own, responses, rng, splits) for own in splits.estimation]
        for grouping, columns in zip(groupings, new_columns):
            lookup, values = _encode_grouping(grouping, data.x, encoders, for_new_rows)
            lookups.append(lookup)
            yield Part(columns.ravel(), values)

    x = extended(data.x, first, encodings(), first + new_columns.size)
    encoding = replace(encoding, expansion=Expansion(first, tuple(lookups), x.shape[1]))
    data = replace(data, encoder=replace(data.encoder, encoding=encoding), x=x)
    own_columns = np.moveaxis(new_columns, 1, 0)
    return data, np.array([np.r_[np.arange(kept), own.ravel()] for own in own_columns])


def _groupings(level_counts: dict[int, int], most_pairs: int) -> list[Grouping]:
    """Each category, and pairs of those with the most levels.

    They are chosen without y, so the choice cannot flatter a score.
    """
    largest = sorted(level_counts.items(), key=lambda item: -item[1])[:MOST_PAIRED_CATEGORIES]
    pairs = [
        two for two in map(dict, combinations(largest, 2)) if math.prod(two.values()) < MOST_CELLS
    ]
    return [{column: count} for column, count in level_counts.items()] + pairs[:most_pairs]


def _encode_grouping(
    grouping: Grouping, x: Array, encoders: list["_SplitEncoder"], for_new_rows: "_NewRowEncoder"
) -> tuple[Lookup, np.ndarray]:
    """The lookup for new rows, and the values for the rows of `x`, with every split's columns."""
    sources = np.array(list(grouping))
    strides = np.array([1, *grouping.values()][:-1], np.int32)
    cells, cell_of_row = np.unique(cell_numbers(sources, strides, x), return_inverse=True)
    is_known = cells >= 0
    counts = np.bincount(cell_of_row[for_new_rows.rows], minlength=len(cells)) * is_known
    is_kept = counts >= for_new_rows.min_count
    # A row of the table is treated as a new one would be, so it does not count toward its cell.
    others = counts[cell_of_row]
    others[for_new_rows.rows] -= 1
    has_cell = others >= _fewest_others(counts, for_new_rows.min_count)

    by_cell, by_row, gains = zip(
        *(encoder.encode(cell_of_row, is_known, has_cell) for encoder in encoders)
    )
    shared = for_new_rows.encode(cell_of_row, is_known)[is_kept]
    values = np.hstack([gain * shared for gain in gains]).astype(np.float32)
    # Rows that a split held out are looked up only where `has_cell` let it see them.
    is_seen = np.bincount(cell_of_row, has_cell, len(cells)) > 0
    by_split = (np.hstack(by_cell) * is_seen[:, None])[is_kept]
    lookup = Lookup(sources, strides, cells[is_kept].astype(np.int32), values, by_split)
    return lookup, np.hstack(by_row)


def _fewest_others(counts: np.ndarray, min_count: int) -> int:
    """The other rows that a row's cell needs, for members to train on its encoding.

    Where nearly all kept cells have just `min_count` rows, as in a design with so many replicates,
    members must train on those. Otherwise new rows would get an encoding that none had seen.
    """
    are_the_rule = np.sum(counts == min_count) > NEARLY_ALL * np.sum(counts >= min_count)
    return max(min_count - int(are_the_rule), 1)


class _Encoder:
    """Learns encodings from the rows that have a weight in `estimation`."""

    def __init__(self, data: TableData, estimation: np.ndarray, responses: np.ndarray) -> None:
        self.rows = np.flatnonzero(estimation)
        weights = (data.weights * estimation)[self.rows]
        self.weights = weights / weights.mean()
        measurements = data.x[self.rows, : data.encoder.encoding.measured]
        self.residuals = _standardised_residuals(measurements, responses[self.rows], self.weights)

    def sums(self, bin_of_row: np.ndarray, bins: int, weights: np.ndarray) -> np.ndarray:
        """(bins, responses + 1): of the weighted residuals, and in a last column of the weights."""
        terms = [*(weights * self.residuals.T), weights]
        return np.stack([np.bincount(bin_of_row, term, bins) for term in terms], axis=1)


class _SplitEncoder(_Encoder):
    """For the rows of the table, as one split's members see them."""

    def __init__(
        self,
        data: TableData,
        estimation: np.ndarray,
        responses: np.ndarray,
        rng: np.random.Generator,
        splits: Splits,
    ) -> None:
        super().__init__(data, estimation, responses)
        self.inner_fold = _inner_folds(rng, splits, self.rows)
        # Counts are scaled to what they would be among all the rows that new ones are encoded by.
        all_rows = np.count_nonzero(splits.estimation.any(axis=0))
        outside_fold = len(self.rows) - np.bincount(self.inner_fold)[self.inner_fold]
        self.count_scale = all_rows / len(self.rows)
        self.inner_count_scales = all_rows / np.maximum(outside_fold, 1)[:, None]

    def encode(
        self, cell_of_row: np.ndarray, is_known: np.ndarray, has_cell: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The encoding of each cell, that of each row of the table, and the gains in both.

        `is_known`, of shape (cells,), is False for the cell of rows that have an unknown level.
        Rows for which `has_cell` is False get zeros.
        """
        cells = len(is_known)
        cell = cell_of_row[self.rows]
        weights = self.weights * is_known[cell]

        fold_and_cell = self.inner_fold * cells + cell
        fold_sums = self.sums(fold_and_cell, INNER_FOLDS * cells, weights)
        sums = fold_sums.reshape(INNER_FOLDS, cells, -1).sum(axis=0)
        prior_count = _prior_count(sums, np.bincount(cell, weights**2, cells))

        by_cell = _means_and_log_count(sums, prior_count, self.count_scale * sums[:, -1:])
        others = sums[cell] - fold_sums[fold_and_cell]
        by_row = by_cell[cell_of_row]
        by_row[self.rows] = _means_and_log_count(
            others, prior_count, self.inner_count_scales * others[:, -1:]
        )
        by_row *= has_cell[:, None]

        mean_gains = 1 / (by_row[self.rows, :-1].std(axis=0) + SD_FLOOR)
        gains = np.append(mean_gains, 1)
        return (gains * by_cell).astype(np.float32), (gains * by_row).astype(np.float32), gains


class _NewRowEncoder(_Encoder):
    """For new rows, and so for files: from all the rows that any split estimates from."""

    def __init__(self, data: TableData, estimation: np.ndarray, responses: np.ndarray) -> None:
        super().__init__(data, estimation, responses)
        self.min_count = data.encoder.encoding.min_count
        # Noise from the fit's key could be drawn again and subtracted. This takes every target.
        is_high = responses[self.rows] > np.median(responses[self.rows], axis=0)
        levels = data.x[:, -len(data.encoder.encoding.coded) :].astype(np.int32)
        self.rng = np.random.default_rng(int(trees.fingerprint(is_high, levels), 16))

    def encode(self, cell_of_row: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        """The encoding of each cell, with noise.

        Cells overlap, as a level does with its pairs, so two of them may differ by one row. Each
        sum gets half the variance of `min_count` - 1 more rows of its cell. A difference then says
        no more of that row than a sum of `min_count` rows would.
        """
        cells = len(is_known)
        cell = cell_of_row[self.rows]
        weights = self.weights * is_known[cell]
        sums = self.sums(cell, cells, weights)
        squared_weights = np.bincount(cell, weights**2, cells)
        prior_count = _prior_count(sums, squared_weights)

        rows = np.maximum(np.bincount(cell, minlength=cells), 1)
        means = sums[:, :-1] / np.maximum(sums[:, -1:], 1e-9)
        squares = weights @ (self.residuals - means[cell]) ** 2
        within = squares / max(weights @ (1 - 1 / rows[cell]), 1e-9)
        row_variances = (squared_weights / rows)[:, None] * np.append(within, 1)
        noise = self.rng.normal(0, np.sqrt(row_variances * (self.min_count - 1) / 2))

        counts = np.maximum(sums[:, -1:] + noise[:, -1:], 0)
        sums[:, :-1] += noise[:, :-1]
        return _means_and_log_count(sums, prior_count, counts)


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


def _means_and_log_count(
    sums: np.ndarray, prior_count: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Each mean is shrunk as if its cell had `prior_count` more rows, all with residual 0."""
    return np.c_[sums[:, :-1] / (sums[:, -1:] + prior_count), np.log1p(counts) / LOG_COUNT_DIVISOR]


def _prior_count(sums: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
    """(responses,): the variance within cells over that between them, by the method of moments."""
    counts = np.maximum(sums[:, -1:], 1e-9)
    # The sum of squares that the cells' means explain, and what they would explain of pure noise.
    explained = np.sum(sums[:, :-1] ** 2 / counts, axis=0)
    by_chance = np.sum(squared_weights[:, None] / counts)
    between = (explained - by_chance) / max(counts.sum() - by_chance, 1)
    between = np.clip(between, *BETWEEN_CELLS_RANGE)
    return (1 - between) / between
