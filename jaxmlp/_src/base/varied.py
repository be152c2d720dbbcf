"""Inputs of which only a few change from one probe to the next.

Most of a prediction from a wide table is a sum over its inputs. That sum is found once, and then
corrected for the inputs that changed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Varied:
    """Stands for a (probes × rows, inputs) array: all the rows of `base`, once for each probe."""

    base: np.ndarray  # (rows, inputs)
    changed: np.ndarray  # the numbers of the inputs that differ from those
    values: np.ndarray  # (probes, rows, changed)
    memory: dict[object, Any]  # what was found of `base`, shared by all that vary it

    def __len__(self) -> int:
        return len(self.values) * len(self.base)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        x = np.tile(self.base, (len(self.values), 1))
        x[:, self.changed] = self.values.reshape(len(x), len(self.changed))
        return np.asarray(x, dtype)

    def remembered(self, asker: object, find: Callable[[], Result]) -> Result:
        if asker not in self.memory:
            self.memory[asker] = find()
        return self.memory[asker]


def sum_over_inputs(
    asker: object, partial_sum: Callable[[Any, Any], Any], x: Any, inputs: int
) -> Any:
    """`partial_sum(x[:, some], some)` for all of the first `inputs`. Its result has rows first."""
    every = slice(inputs)
    if not isinstance(x, Varied):
        return partial_sum(x[:, every], every)
    whole = x.remembered(asker, lambda: partial_sum(x.base[:, every], every))
    counted = x.changed < inputs
    some = x.changed[counted]
    rest = whole - partial_sum(x.base[:, some], some)
    changes = partial_sum(np.concatenate(x.values[..., counted]), some)
    return (changes.reshape(len(x.values), *rest.shape) + rest).reshape(changes.shape)
