"""Inputs of which only a few change from one probe to the next.

Most of a prediction from a wide table is a sum over its inputs. That sum is found once, and then
corrected for the inputs that changed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxmlp._util import Array, power_of_two, programs, trees
from jaxmlp.core import AnyModel
from jaxmlp.ensemble import in_input_type, outputs_on_host, sum_over_inputs
from jaxmlp.tabular.explain.first_layer import first_sums, is_separable, outputs_after, reading_only

Result = TypeVar("Result")
FEWEST_VARIED_ROWS, FEW_INPUTS = 64, 8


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


@sum_over_inputs.register(Varied)
def _corrected_sum(x: Varied, asker: object, partial_sum: Callable[..., Any], inputs: int) -> Any:
    whole = x.remembered(asker, lambda: sum_over_inputs(x.base, asker, partial_sum, inputs))
    counted = x.changed < inputs
    some = x.changed[counted]
    rest = whole - partial_sum(x.base[:, some], some)
    changes = partial_sum(np.concatenate(x.values[..., counted]), some)
    return (changes.reshape(len(x.values), *rest.shape) + rest).reshape(changes.shape)


@outputs_on_host.register(Varied)
def _after_changes(x: Varied, members: AnyModel) -> Array:
    """Rows and changed inputs are padded to powers of two, so that few programs are compiled."""
    if not is_separable(members):
        return outputs_on_host(np.asarray(x), members)
    probes, rows, changed = x.values.shape
    padded_rows, width = power_of_two(rows, FEWEST_VARIED_ROWS), power_of_two(changed, FEW_INPUTS)

    def padded(values: np.ndarray, width: int) -> np.ndarray:
        """With cases last."""
        whole = np.zeros((*values.shape[:-2], width, padded_rows), members.input_type(values))
        whole[..., : values.shape[-1], :rows] = in_input_type(members, values).swapaxes(-1, -2)
        return whole

    def base_sums() -> Array:
        return trees.aligned(programs.call(_first_sums, members, padded(x.base, x.base.shape[1])))

    sums = x.remembered(members, base_sums)
    old, new = padded(x.base[:, x.changed], width), padded(x.values, width)
    f = programs.call(_corrected_outputs, reading_only(members, x.changed, width), sums, old, new)
    return f[:, :, :rows].reshape(len(members), probes * rows, -1).astype(float)


def _first_sums(members: AnyModel, x: Array) -> Array:
    return jax.lax.map(lambda member: first_sums(member, x), members)


def _corrected_outputs(members: AnyModel, sums: Array, old: Array, new: Array) -> Array:
    """(members, probes, rows, outputs). One member at a time stays in cache."""

    def of_member(member: AnyModel, sums: Array) -> Array:
        rest = sums - first_sums(member, old)
        return jax.lax.map(lambda x: outputs_after(member, rest + first_sums(member, x)).T, new)

    return jax.lax.map(lambda pair: of_member(*pair), (members, sums))
