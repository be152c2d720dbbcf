"""Choosing generated features: those that explain what the columns one by one leave unexplained.

Each split chooses its own, from its estimation rows, by boosting on histograms. First every
column gets a step function of its own. Then the candidate whose step function would gain most is
added, for as long as that gain is more than chance gives the best of so many.
"""

from itertools import combinations

import numpy as np
from scipy import special

from jaxmlp._util import spaced_rows
from jaxmlp.core import Splits
from jaxmlp.ensemble import privacy
from jaxmlp.tabular.read import (
    DIFFERENCE,
    PRODUCT,
    RATIO,
    Formula,
    Generated,
    TableData,
    combined,
    microaggregated,
)
from jaxmlp.tabular.recipes.default.boosting import AT_A_TIME, EDGES, Booster, binned

SWEEPS = 3  # over the columns, which by then explain about all that they can
SHORTLIST = 64  # candidates that a split scores again after each choice
# These bound the time that choosing takes. Past them, rows, columns and candidates are sampled.
MOST_ROWS = 8192
MOST_INPUT_VALUES = 2**19  # rows × inputs
MOST_VALUES = 2**25  # rows × responses × candidates
MOST_COLUMNS = 256
MOST_INPUTS = 1024  # a wider table gets no generated features

KNOTS = 17
NARROWEST_GAP = 0.002  # between two, in interquartile ranges, so that rounding hardly moves a rank


def choose_formulas(
    rng: np.random.Generator, data: TableData, splits: Splits, responses: np.ndarray, most: int
) -> list[list[Formula]]:
    """For each split, up to `most`, best first."""
    encoding = data.encoder.encoding
    if not most or encoding.measured < 2 or len(encoding.centre) > MOST_INPUTS:
        return [[]] * len(splits)
    rows = np.arange(len(data.x))[spaced_rows(len(data.x), len(encoding.centre), MOST_INPUT_VALUES)]
    rows = rows[spaced_rows(len(rows), 1, MOST_ROWS)]
    inputs = data.x[rows, : len(encoding.centre)]
    candidates = _candidates(rng, visible(data), MOST_VALUES // responses[rows].size)
    if not len(candidates):
        return [[]] * len(splits)

    numbers = np.ascontiguousarray(data.measurements[rows].T)
    chunks = np.array_split(candidates, len(candidates) // AT_A_TIME + 1)
    bins = np.vstack([binned(_values(chunk, numbers)) for chunk in chunks])
    is_classes = data.encoder.target.classes is not None
    weights = (splits.estimation * data.weights)[:, rows].T
    booster = Booster.starting(responses[rows], weights, is_classes)
    for column in np.tile(binned(inputs.T), (SWEEPS, 1)):
        booster = booster.with_step_function(column)

    shortlists = np.argsort(-booster.gains(bins), axis=0, kind="stable")[:SHORTLIST].T
    # A useless candidate's gain is about χ². One of them can be expected to exceed this.
    threshold = special.chdtri(len(EDGES) * responses.shape[1], 1 / (len(candidates) + 1))
    chosen = []
    for split, shortlist in enumerate(shortlists):
        best = shortlist[_greedy(booster.of_split(split), bins[shortlist], threshold, most)]
        chosen.append([Formula(*fields) for fields in candidates[best].tolist()])
    return chosen


def _greedy(booster: Booster, bins: np.ndarray, threshold: float, most: int) -> list[int]:
    chosen: list[int] = []
    while len(chosen) < most:
        gains = booster.gains(bins)[:, 0]
        gains[chosen] = 0
        if gains.max() <= threshold:
            break
        chosen.append(int(np.argmax(gains)))
        booster = booster.with_step_function(bins[chosen[-1]])
    return chosen


def visible(data: TableData) -> np.ndarray:
    """The measurements that members see vary. A column that tells the time is hidden from them."""
    rows = spaced_rows(len(data.x), 1, MOST_ROWS)
    inputs = data.x[rows, data.encoder.encoding.measurement_inputs]
    return np.flatnonzero(np.ptp(inputs, axis=0))


def as_generated(data: TableData, formulas: list[Formula]) -> Generated:
    """The knots need no targets, so they come from the rows of all splits."""
    sample = data.measurements[spaced_rows(len(data.x), 1, MOST_ROWS)].T
    fields = np.array(formulas, np.int32)
    return Generated(fields.T, np.transpose(list(map(_knots, _values(fields, sample)))))


def spread_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where a feature bends: between the quantiles of the rows and those of the distinct values.

    By rows alone, a value that most rows share would attract most of them.
    """
    distinct, counts = np.unique(microaggregated(values), return_counts=True)
    rank_among_rows = (np.cumsum(counts) - counts / 2) / len(values)
    ranks = rank_among_rows + np.linspace(0, 1, len(distinct))
    return np.interp(levels * np.ptp(ranks) + ranks[0], ranks, distinct)


def _knots(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values)]
    if len(values) < privacy.MIN_COUNT:
        return np.zeros(KNOTS)
    quantiles = spread_quantiles(values, np.linspace(0, 1, KNOTS))
    gap = NARROWEST_GAP * np.ptp(np.quantile(quantiles, [0.25, 0.75]))
    return quantiles + gap * (np.arange(KNOTS) - KNOTS // 2)


def _candidates(rng: np.random.Generator, operands: np.ndarray, most: int) -> np.ndarray:
    """(candidates, 3)."""
    pairs = combinations(np.sort(rng.permutation(operands)[:MOST_COLUMNS]).tolist(), 2)
    every = [(operation, *pair) for pair in pairs for operation in (DIFFERENCE, RATIO, PRODUCT)]
    return rng.permutation(np.array(every, int).reshape(-1, 3))[:most]


def _values(formulas: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """(formulas, rows), from (measurements, rows)."""
    operation, left, right = formulas.T
    return combined(operation[:, None], numbers[left], numbers[right])
