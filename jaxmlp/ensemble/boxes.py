"""Boxes that hold a table's rows, and little of the space between them.

The rows are cut in two again and again along one column, as in a k-d tree, and each part gets a
box. The constants were chosen by hand.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxmlp.ensemble import privacy

# More boxes fit the rows more closely, but every prediction measures its distance to each.
MOST_BOXES = 64
MOST_INTERVALS = 4096  # boxes × columns, so a wide table gets fewer boxes
# A box around very few rows would leave out most new ones, and would nearly reveal its own.
FEWEST_ROWS = 16
FEWEST_ROWS_OF_TINY_TABLE = 5
TINY_TABLE_PARTS = 4  # a box may have fewer than FEWEST_ROWS if that allows this many parts
MARGIN = 2  # around a box, in mean spacings of its rows
CORNER_STEPS = 16  # a corner is rounded to about one part in so many of its side, to hide its rows

# These bound the time that looking for a cut takes.
MOST_TRIED_ROWS = 512
MOST_TRIED_COLUMNS = 16
GAP_WEIGHT = 10.0  # how much more an empty stretch counts than the distance between two halves
# A row moves to another part if it is this many times as far from its own part's median as the
# typical row is, and also this many times as far as it is from the other part's box.
STRAY_RATIO = 4.0


class Cut(NamedTuple):
    score: float  # first, so that cuts compare by it; 0 means that there is no cut to make
    column: int
    threshold: float


def _fewest_rows(rows: int) -> int:
    return int(np.clip(rows // TINY_TABLE_PARTS, FEWEST_ROWS_OF_TINY_TABLE, FEWEST_ROWS))


def most_boxes(rows: int, columns: int) -> int:
    return max(min(MOST_BOXES, MOST_INTERVALS // max(columns, 1), rows // _fewest_rows(rows)), 1)


def partition(x: np.ndarray, units: np.ndarray) -> list[np.ndarray]:
    """The rows of `x` in parts. Distances are measured in `x * units`."""
    most_parts, fewest_rows = most_boxes(*x.shape), _fewest_rows(len(x))
    parts = [x]
    cuts = [_best_cut(x, units, fewest_rows)]  # one for each part
    while len(parts) < most_parts and max(cuts).score > 0:
        index = cuts.index(max(cuts))
        part = parts.pop(index)
        cut = cuts.pop(index)
        is_below = part[:, cut.column] <= cut.threshold
        for half in (part[is_below], part[~is_below]):
            parts.append(half)
            cuts.append(_best_cut(half, units, fewest_rows))
    return _without_strays(parts, units)


def box_around(rows: np.ndarray) -> np.ndarray:
    """(2, columns): lower and upper ends, with room for most new rows from the same place."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = (high - low) * MARGIN / max(len(rows) - 1, FEWEST_ROWS)
    return privacy.rounded_outward(np.array([low - margin, high + margin]), CORNER_STEPS)


def _thinned(x: np.ndarray) -> np.ndarray:
    return x[:: math.ceil(len(x) / MOST_TRIED_ROWS)]


def _best_cut(part: np.ndarray, units: np.ndarray, fewest_rows: int) -> Cut:
    x = _thinned(part)
    if len(x) < 2 * fewest_rows or not x.size:
        return Cut(0.0, 0, 0.0)
    widest = np.argsort(-units * x.std(axis=0))[:MOST_TRIED_COLUMNS]
    ordered = np.sort(x[:, widest], axis=0)
    scores = _cut_scores(ordered * units[widest], fewest_rows)
    row, column = divmod(int(scores.argmax()), len(widest))
    # Of two parts with equally good cuts, the one with more rows is cut first.
    return Cut(scores[row, column] * len(part) ** 0.5, widest[column], ordered[row, column])


def _cut_scores(z: np.ndarray, fewest_rows: int) -> np.ndarray:
    """(rows - 1, columns): the score of a cut after each row. Each column of `z` is sorted.

    It is the variance between the two sides, plus a reward for the gap that the cut falls in.
    """
    count = len(z)
    below = np.arange(1, count)[:, None]
    above = count - below
    pairs = below * above
    between = np.cumsum(z - z.mean(axis=0), axis=0)[:-1] ** 2 / pairs
    gaps = np.diff(z, axis=0)
    # 4 × pairs / count² is 1 for equal sides, and falls to 0 at the ends.
    gap_reward = GAP_WEIGHT * gaps**2 * 4 * pairs / count**2
    is_allowed = (gaps > 0) & (np.minimum(below, above) >= fewest_rows)
    return np.where(is_allowed, between + gap_reward, 0)


def _without_strays(parts: list[np.ndarray], units: np.ndarray) -> list[np.ndarray]:
    """A cut may leave a few rows across a hole from their part, whose box would then cover it."""
    boxes = np.stack([box_around(part) for part in parts], axis=1)
    part_of_row = np.concatenate(
        [_reassign(part, index, boxes, units) for index, part in enumerate(parts)]
    )
    x = np.concatenate(parts)
    return [x[part_of_row == index] for index in range(len(parts))]


def _reassign(part: np.ndarray, index: int, boxes: np.ndarray, units: np.ndarray) -> np.ndarray:
    """(rows,): the part that each row of part `index` belongs in."""
    median = np.median(_thinned(part), axis=0)
    to_median = np.linalg.norm((part - median) * units, axis=1)
    stray_count = np.sum(to_median > STRAY_RATIO * np.median(to_median))
    strays = np.argsort(-to_median)[: min(stray_count, MOST_TRIED_ROWS)]

    x = part[strays, None]
    low, high = boxes
    to_box = np.linalg.norm((x - np.clip(x, low, high)) * units, axis=2)  # (strays, boxes)
    to_box[:, index] = to_median[strays] / STRAY_RATIO
    part_of_row = np.full(len(part), index)
    part_of_row[strays] = to_box.argmin(axis=1)
    return part_of_row
