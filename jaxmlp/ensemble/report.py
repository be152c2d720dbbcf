"""What an ensemble tells of its fit. No prediction reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from jaxmlp._util import pickled_as_record
from jaxmlp.ensemble.data import Data

SLOWEST_PREDICTION = "slowest_prediction"  # the one trace that is of a single training row


@pickled_as_record
@dataclass(frozen=True)
class Diagnostics:
    """How well the chains of `posterior` mixed. NaN means that they were too short to tell.

    Attributes:
        r_hat: the worst R-hat of the predictions. Near 1, the chains agree.
        effective_size: how many independent draws the worst prediction is worth, in the bulk of
            its distribution or in the tails, whichever is fewer.
        divergences: the trajectories after the warm-up that blew up, and so were rejected.
        trajectories: all those after the warm-up.
        traces: a few quantities by name, each as (chains, states), which is how ArviZ takes them.
    """

    r_hat: float
    effective_size: float
    divergences: int
    trajectories: int
    traces: dict[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)


@pickled_as_record
@dataclass(frozen=True, eq=False)
class Report:
    """The first three are text for the summary, and nothing else reads them."""

    cases: str = ""
    weights: str = ""
    rows: tuple[tuple[str, str], ...] = ()
    diagnostics: Diagnostics | None = None
    relevance: tuple[tuple[str, float], ...] = ()  # of each column
    errors: tuple[tuple[float, ...], ...] = ()  # (terms, outputs), of a linear model

    def with_rows(self, rows: Mapping[str, str]) -> "Report":
        return replace(self, rows=(*self.rows, *rows.items()))


def report_of(data: Data) -> Report:
    """What the summary says of the training data, which an ensemble does not keep."""
    source, used = data.source, data.source.used
    cases, weights, rows = f"{used.sum():,}", "", {}
    if not used.all():
        cases += f" of {len(used):,}"
        rows["left out"] = f"{np.sum(~used):,} row(s) with no target, or a weight of 0"
    if source.copied and data.groups is not None:
        cases += f", which are {len(np.unique(data.groups)):,} and their copies"
    if (source.weights != 1).any():
        weights = f"from {source.weights.min():.4g} to {source.weights.max():.4g}"
    if data.encoder.counted:
        weights += f", read as counts of {source.weights.sum():,.0f} rows"
    return Report(cases, weights).with_rows(rows)
