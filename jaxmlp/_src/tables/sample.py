"""What `compare` must know of the rows that a model was scored on."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.tables.data import Data


@dataclass(frozen=True, eq=False)
class Sample:
    digest: str  # of the rows that were used, and their targets
    cases: int
    weights: np.ndarray | None  # (cases,), unless they are equal; with a mean of 1, unless counts
    groups: np.ndarray | None  # (cases,) codes
    # The share of the targets whose score is a probability, and not a density. If it is None, the
    # likelihood says whether that is all or none.
    with_mass: float | None = None

    def shares(self) -> np.ndarray:
        return np.ones(self.cases) if self.weights is None else self.weights

    def codes(self) -> np.ndarray:
        return np.arange(self.cases) if self.groups is None else self.groups


def sample_of(data: Data) -> Sample:
    def all_rows(values: np.ndarray, dtype: type) -> np.ndarray:
        full: np.ndarray = np.ones(len(data.rows), dtype)
        full[data.rows] = values
        return full

    y, first = data.y if data.unscaled is None else data.unscaled, data.first_pieces()
    weights = data.user_weights()
    if not data.schema.counted:
        weights = weights / weights.mean()
    return Sample(
        trees.fingerprint(data.rows, np.nan_to_num(y[first]).astype(np.float32)),
        len(data.rows),
        all_rows(weights, np.float32) if np.ptp(weights) else None,
        None if data.groups is None else all_rows(data.groups[first], np.int32),
    )
