"""Probing a wide table, in which each probe changes only a few of the inputs.

Most of a prediction is then a sum over inputs that stay. That sum is found once, and corrected for
those that changed. A `Network` begins with such a sum. Another model says that it does by having
the methods `first_sums`, `outputs_after` and `reading_only`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxmlp._util import Array, power_of_two, programs, trees
from jaxmlp.core import AnyModel, Network, affine, dot
from jaxmlp.ensemble import held_at, in_input_type, outputs_on_host, sum_over_inputs
from jaxmlp.tabular.read import Encoding, columns_of_inputs, expanded, to_inputs

FEWEST_VARIED_ROWS, FEW_INPUTS = 64, 8


@dataclass(frozen=True, eq=False)
class Varied:
    """Stands for a (probes × rows, inputs) array: all the rows of `base`, once for each probe."""

    base: np.ndarray  # (rows, inputs)
    changed: np.ndarray  # the numbers of the inputs that differ from those
    values: np.ndarray  # (probes, rows, changed)
    sums: dict[object, Array]  # over the inputs of `base`, by who asked. All that vary it share it

    def __len__(self) -> int:
        return len(self.values) * len(self.base)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        x = np.tile(self.base, (len(self.values), 1))
        x[:, self.changed] = self.values.reshape(len(x), len(self.changed))
        return np.asarray(x, dtype)


def swapped(own: Array, donors: Array, where: np.ndarray) -> np.ndarray:
    """(probes × rows, width): the `own` rows for each probe, with the donors' values `where`."""
    return np.where(where, donors, own).reshape(-1, own.shape[1])


def encoded_once(
    encoding: Encoding, numbers: Array, donors: np.ndarray
) -> Callable[[Sequence[int]], Varied]:
    """A function that gives the inputs of these rows, with each of some columns donated in turn."""
    # Before the expansion, every input comes from one column.
    unexpanded = replace(encoding, expansion=None)
    column_of = np.r_[columns_of_inputs(encoding), encoding.coded]
    own, base = to_inputs(unexpanded, numbers), np.asarray(to_inputs(encoding, numbers))
    donated = to_inputs(unexpanded, np.concatenate(donors)).reshape(*donors.shape[:2], -1)
    sums: dict[object, Array] = {}

    def changes(column: int) -> tuple[np.ndarray, Array]:
        """The inputs that this column changes, and their values, (probes, rows or 1, inputs)."""
        if encoding.expansion is None or column not in encoding.learned_from:
            # The level numbers, which follow the features, reach no member.
            changed = np.flatnonzero(column_of[: len(encoding.centre)] == column)
            return changed, donated[..., changed]
        # Features that are looked up or generated depend on several columns.
        measured = encoding.measurement_columns
        measurements = swapped(numbers[:, measured], donors[..., measured], measured == column)
        x = expanded(encoding.expansion, swapped(own, donated, column_of == column), measurements)
        x = x.reshape(-1, *base.shape)
        changed = np.flatnonzero((x != base).any(axis=(0, 1)))
        return changed, x[..., changed]

    def varied(columns: Sequence[int]) -> Varied:
        by_column = list(map(changes, columns))
        changed = np.unique(np.concatenate([inputs for inputs, _ in by_column]))
        values = np.tile(base[:, changed], (len(columns), len(donors), 1, 1))
        for of_column, (inputs, new) in zip(values, by_column):
            of_column[..., np.searchsorted(changed, inputs)] = new
        return Varied(base, changed, np.concatenate(values), sums)

    return varied


@sum_over_inputs.register(Varied)
def _corrected_sum(x: Varied, asker: object, partial_sum: Callable[..., Any], inputs: int) -> Any:
    if asker not in x.sums:
        x.sums[asker] = sum_over_inputs(x.base, asker, partial_sum, inputs)
    counted = x.changed < inputs
    some = x.changed[counted]
    rest = x.sums[asker] - partial_sum(x.base[:, some], some)
    changes = partial_sum(np.concatenate(x.values[..., counted]), some)
    return (changes.reshape(len(x.values), *rest.shape) + rest).reshape(changes.shape)


@held_at.register(Varied)
def _held(x: Varied, ends: np.ndarray) -> Varied:
    if held_at not in x.sums:
        x.sums[held_at] = held_at(x.base, ends)
    values, own = x.values.copy(), x.changed < ends.shape[1]
    values[..., own] = values[..., own].clip(*ends[:, x.changed[own]])
    return replace(x, base=x.sums[held_at], values=values)


@outputs_on_host.register(Varied)
def _after_changes(x: Varied, members: Any) -> Array:
    """Rows and changed inputs are padded to powers of two, so that few programs are compiled."""
    probes, rows, changed = x.values.shape
    padded_rows, width = power_of_two(rows, FEWEST_VARIED_ROWS), power_of_two(changed, FEW_INPUTS)
    if isinstance(members, Network):
        first = np.pad(members.weights[0][:, x.changed], ((0, 0), (0, width - changed), (0, 0)))
        narrow = replace(members, weights=(first, *members.weights[1:]))
    elif hasattr(members, "reading_only"):
        narrow = members.reading_only(x.changed)
    else:
        return outputs_on_host(np.asarray(x), members)

    def padded(values: np.ndarray, width: int) -> np.ndarray:
        """With cases last."""
        whole = np.zeros((*values.shape[:-2], width, padded_rows), members.input_type(values))
        whole[..., : values.shape[-1], :rows] = in_input_type(members, values).swapaxes(-1, -2)
        return whole

    if members not in x.sums:
        base = padded(x.base, x.base.shape[1])
        x.sums[members] = trees.aligned(programs.call(_stack_sums, members, base))
    old, new = padded(x.base[:, x.changed], width), padded(x.values, width)
    f = programs.call(_corrected_outputs, narrow, x.sums[members], old, new)
    return f[:, :, :rows].reshape(len(members), probes * rows, -1).astype(float)


def _stack_sums(members: AnyModel, x: Array) -> Array:
    return jax.lax.map(lambda member: _first_sums(member, x), members)


def _corrected_outputs(members: AnyModel, sums: Array, old: Array, new: Array) -> Array:
    """(members, probes, rows, outputs). One member at a time stays in cache."""

    def of_member(member: AnyModel, sums: Array) -> Array:
        rest = sums - _first_sums(member, old)
        return jax.lax.map(lambda x: _outputs_after(member, rest + _first_sums(member, x)).T, new)

    return jax.lax.map(lambda pair: of_member(*pair), (members, sums))


def _first_sums(net: Any, x: Array) -> Array:
    """(units, cases): the first layer's summed inputs, without its biases."""
    return dot(net.weights[0].T, x) if isinstance(net, Network) else net.first_sums(x)


def _outputs_after(net: Any, sums: Array) -> Array:
    """(outputs, cases), from `_first_sums`."""
    if not isinstance(net, Network):
        return net.outputs_after(sums)
    a = sums + net.biases[0][:, None]
    for weights, bias in zip(net.weights[1:], net.biases[1:]):
        a = affine(weights, bias, net.h(a))
    return a
