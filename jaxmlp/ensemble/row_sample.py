"""What `compare` must know of the rows that a model was scored on."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._util import pickled_as_record, trees
from jaxmlp.ensemble.data import Data


@pickled_as_record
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


def sample_of(data: Data, with_mass: float) -> Sample:
    source, first = data.source, data.source.first_cases
    weights = source.weights if data.encoder.counted else source.weights / source.weights.mean()
    return Sample(
        trees.fingerprint(source.used, np.nan_to_num(data.unscaled[first]).astype(np.float32)),
        len(source.used),
        source.by_row(weights.astype(np.float32), 1) if np.ptp(weights) else None,
        None if data.groups is None else source.by_row(data.groups[first].astype(np.int32), 1),
        with_mass,
    )
