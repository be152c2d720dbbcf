"""A mixture for all training rows, where there are so many outputs that it is never held whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxmlp._src.base.packed import joined, row_pieces
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture

# With so few outputs, a mixture takes about as much memory as the table, and one piece is quicker.
FEW_OUTPUTS = 8
AT_A_TIME = 2**22  # members × rows × outputs


@dataclass(frozen=True, eq=False)
class InPieces:
    at: Callable[[slice], Mixture]  # computes the mixture of some rows
    pieces: list[slice]
    weights: Array  # (1, rows): 1 where a row has any member, and else 0

    def mean(self) -> Array:
        return for_all_rows(self, lambda mixture, _: mixture.mean())


AllRows: TypeAlias = Mixture | InPieces


def pieces_for(rows: int, members: int, outputs: int) -> list[slice]:
    """`members` is how many each row has."""
    if outputs <= FEW_OUTPUTS:
        return [slice(None)]
    return row_pieces(rows, members * outputs, AT_A_TIME)


def in_pieces(at: Callable[[slice], Mixture], pieces: list[slice], held: np.ndarray) -> AllRows:
    """`held` has a boolean for each row: whether it has any member."""
    return at(slice(None)) if len(pieces) == 1 else InPieces(at, pieces, 1.0 * held[None])


def for_all_rows(mixture: AllRows, question: Callable[[Mixture, slice], Array]) -> np.ndarray:
    """The answers to a question of the mixture at some rows, joined along their first axis."""
    if not isinstance(mixture, InPieces):
        return np.asarray(question(mixture, slice(None)))
    answers = (question(mixture.at(rows), rows) for rows in mixture.pieces)
    return joined(answers, mixture.weights.shape[1])
