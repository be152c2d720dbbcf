"""The training rows at which a fitted function's slopes are measured, by finite differences."""

from typing import NamedTuple

import numpy as np

from jaxmlp._util import Array, spaced_rows
from jaxmlp.ensemble import privacy
from jaxmlp.ensemble.outputs import FEW_ROWS

FARTHEST = 1e15  # an input whose square still fits in float32
STRIDE = 0.5  # of a finite difference, in sds of an input: long enough to step over wiggles
END_SHARE = 0.1  # of the rows, at each end of an input, whose slope is the one there
END_STEPS = 64  # an end is rounded to about one part in so many of the range, to hide its row
# These bound the time and memory that measuring takes. A larger table is thinned.
MOST_VALUES = 2**23
MOST_PROBED_VALUES = 2**16
FEWEST_PROBED_ROWS = 16


class Probed(NamedTuple):
    rows: np.ndarray  # (a few cases, columns), to be moved
    inputs: np.ndarray  # (cases, inputs): the first columns, along which they are moved
    sds: np.ndarray  # (inputs,)
    ends: np.ndarray  # (2, inputs): the lower and the upper


def rows_to_probe(x: Array, inputs: int) -> Probed:
    x = np.asarray(x[spaced_rows(len(x), x.shape[1], MOST_VALUES, FEW_ROWS)])
    most_rows = int(np.clip(MOST_PROBED_VALUES // x.shape[1], FEWEST_PROBED_ROWS, FEW_ROWS))
    rows, x = x[:: -(-len(x) // most_rows)], x[:, :inputs]
    ends = privacy.rounded_outward(np.array([x.min(axis=0), x.max(axis=0)]), END_STEPS)
    return Probed(rows, x, x.std(axis=0), ends)


def at_each_end(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the lowest values, and of as many of the highest."""
    order, count = np.argsort(values, kind="stable"), int(np.ceil(END_SHARE * len(values)))
    return order[:count], order[-count:]


def has_middle_values(x: np.ndarray) -> np.ndarray:
    """For each column; an indicator has none."""
    return ((x.min(axis=0) < x) & (x < x.max(axis=0))).any(axis=0)
