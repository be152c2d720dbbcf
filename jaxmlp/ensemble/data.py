"""The cases that an ensemble is calibrated and scored on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import Likelihood
from jaxmlp.ensemble.encoder import Encoder
from jaxmlp.ensemble.weights import capped, effective_rows
from jaxmlp.likelihoods import link_of, plain_values


@dataclass(frozen=True, eq=False)
class Source:
    """The user's rows. Some may be left out, and one that is counted may stand for many cases."""

    used: np.ndarray  # (rows,) booleans
    row_of_case: np.ndarray  # rising
    weights: np.ndarray  # of the used rows, as the user gave them
    digest: str  # by which the same data are known again
    copied: bool = False  # whether each group is one observation, and its copies

    @property
    def first_cases(self) -> np.ndarray:
        """Booleans that pick one case for each used row."""
        return np.diff(self.row_of_case, prepend=-1) > 0

    def by_row(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From values for the used rows, to those for all."""
        if self.used.all():
            return values
        full = np.full((len(self.used), *values.shape[1:]), fill, values.dtype)
        full[self.used] = values
        return full


@dataclass(frozen=True, eq=False)
class Data:
    """Cases on the model's scale. Missing targets are NaN."""

    encoder: Encoder
    x: Any  # a NumPy array, or inputs that give rows on demand
    y: np.ndarray  # the targets, and then any auxiliary column
    unscaled: np.ndarray  # y in the user's units
    offset: np.ndarray | None
    weights: np.ndarray
    groups: np.ndarray | None  # codes that cases share if they are not independent
    source: Source

    @property
    def likelihood(self) -> Likelihood:
        return self.encoder.likelihood

    @property
    def targets(self) -> np.ndarray:
        return self.y[:, : len(self.encoder.target.names)]

    def for_scoring(self) -> Self:
        """With weights under which no case decides a score alone."""
        return replace(self, weights=capped(self.weights))

    def effective_rows(self, among: np.ndarray) -> float:
        """How many independent rows of equal weight those amount to where `among` is true."""
        return effective_rows(self.weights * among, self.groups if self.source.copied else None)

    def warped(self, y: np.ndarray) -> np.ndarray:
        """Values of y as the members learn them. A table's may have a scale that is not linear."""
        return y

    def first_outputs(self) -> np.ndarray:
        """Output biases at which a network with zero weights predicts the mean of y."""
        y = plain_values(self.likelihood, self.warped(self.y))
        offset = np.zeros_like(y) if self.offset is None else self.offset[:, : y.shape[1]]
        first = np.ravel(link_of(self.likelihood).first_outputs(y, self.weights, offset))
        return np.pad(first, (0, self.encoder.outputs - len(first)))

    def responses(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """See `Link.responses`."""
        return link_of(self.likelihood).responses(plain_values(self.likelihood, self.y), most)


def data_digest(numbers: np.ndarray, y: np.ndarray) -> str:
    return trees.fingerprint(numbers, y, cleaned=np.nan_to_num)
