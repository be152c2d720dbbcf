"""Questions about all training cases, whose outputs may be too many to hold at once."""

from collections.abc import Callable

import numpy as np

from jaxmlp._util import Array, join_chunks, row_chunks
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.distribution import Predictive

# With so few outputs, a mixture takes about as much memory as the data, and one chunk is quicker.
FEW_OUTPUTS = 8
AT_A_TIME = 2**22  # members × cases × outputs


class Chunked:
    """`at` gives the distribution of some cases, and `held` says which cases have any member."""

    def __init__(
        self, at: Callable[[slice], Predictive], held: np.ndarray, chunks: list[slice]
    ) -> None:
        self.held, self._at, self._chunks = held, at, chunks
        if len(chunks) == 1:
            whole = at(chunks[0])
            self._at = lambda _: whole

    def map(self, question: Callable[[Predictive, slice], Array]) -> np.ndarray:
        """The answers for each chunk, joined along their first axis."""
        return join_chunks(
            (question(self._at(rows), rows) for rows in self._chunks), len(self.held)
        )


def chunks_of(data: Data, members: int) -> list[slice]:
    """`members` is the most that a case has."""
    if data.encoder.outputs <= FEW_OUTPUTS:
        return [slice(None)]
    return row_chunks(len(data.y), members * data.encoder.outputs, AT_A_TIME)
