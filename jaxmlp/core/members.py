"""Settings that differ between members or layers, and how each member finds its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeGuard, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, ArrayLike, Tree, as_record, checks, power_of_two, trees

Given = TypeVar("Given")
FEWEST_VALUES = 256  # a setting's are padded, so that sweeps of other sizes share a program
PerLayer: TypeAlias = object  # a number or a `per_member`, or a tuple with one for each layer


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class PerMember:
    """Member i has `values[index[i]]`."""

    values: np.ndarray
    index: np.ndarray


def per_member(values: ArrayLike, index: ArrayLike | None = None) -> PerMember:
    """Give member i the value `values[i]`, or `values[index[i]]`.

    It serves for any number of an optimiser, a likelihood or a penalty, also inside a per-layer
    tuple; for hidden sizes, `scale` and `output_bias` in `init`; and for x, y, `offset` and
    `sample_weight`, whose values then have a leading axis of data sets. `train` takes it, and so
    do `objective`, `apply` and their kin, with a stack. A sweep compiles once, whatever its values.

    >>> x, y = jm.noisy_sine(0)
    >>> optimizer = jm.gradient_descent(jm.per_member([0.1, 300.0]))
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=2), x, y, "gaussian", optimizer, steps=100)
    >>> [jm.Status(code).name for code in run.status]
    ['OUT_OF_STEPS', 'DIVERGED']
    """
    values = _as_values(values)
    if values.ndim == 0 or len(values) == 0:
        raise ValueError("per_member needs a list or array of values, one per member.")
    index = np.arange(len(values)) if index is None else np.asarray(index)
    are_ints = index.ndim == 1 and index.dtype.kind in "iu"
    if not (are_ints and np.isin(index, range(len(values))).all()):
        raise ValueError(f"index must hold one int from 0 to {len(values) - 1} for each member.")
    return PerMember(values, index.astype(np.int32))


def _as_values(values: Any) -> np.ndarray:
    if trees.is_traced(values):
        return cast(np.ndarray, jnp.asarray(values))
    if isinstance(values, list | tuple) and len({np.shape(value) for value in values}) > 1:
        raise ValueError(
            "per_member needs values of one shape. Pad data sets to one length, and give the "
            "padding a sample_weight of 0."
        )
    numbers = checks.numbers("values", values)
    # Data sets of integers stay so, since a model may use them as indices.
    are_integers = numbers.ndim > 1 and np.asarray(values).dtype.kind in "iu"
    return np.asarray(values) if are_integers and not np.ma.is_masked(values) else numbers


def sweep(*settings: ArrayLike, starts: int = 1, folds: int = 1) -> tuple[PerMember, ...]:
    """Lay out a grid of settings × starts × folds, so that each setting meets every fold.

    Returns one `per_member` for each list of values. Folds vary fastest, then starts, then the
    last list. The number of members is the length of any result's `index`.

    >>> penalty, step_size = jm.sweep([0.1, 1.0], [0.01, 0.03], folds=2)
    >>> penalty.values[penalty.index].tolist()
    [0.1, 0.1, 0.1, 0.1, 1.0, 1.0, 1.0, 1.0]
    """
    lists = [per_member(values).values for values in settings]
    shape = (*map(len, lists), checks.count("starts", starts), checks.count("folds", folds))
    checks.fits_in_memory(16 * len(shape) * math.prod(shape), "This sweep", "Use fewer values.")
    return tuple(per_member(values, i.ravel()) for values, i in zip(lists, np.indices(shape)))


def is_per_member(node: object) -> TypeGuard[PerMember]:
    return isinstance(node, PerMember)


def varying(tree: object) -> list[PerMember]:
    return [node for node in jax.tree.leaves(tree, is_per_member) if is_per_member(node)]


def _varying_by_name(tree: object) -> dict[str, PerMember]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): node
        for path, node in jax.tree.leaves_with_path(tree, is_per_member)
        if is_per_member(node)
    }


def check_members(tree: object, members: int | None = None) -> None:
    """Each `PerMember` must be for so many members; by default, for as many as the first.

    The error names it by its path, so pass a dict of arguments.
    """
    lengths = {name: len(node.index) for name, node in _varying_by_name(tree).items()}
    for name, length in lengths.items():
        members = length if members is None else members
        if length != members:
            right = [other for other in lengths if lengths[other] == members]
            raise ValueError(
                f"The per_member in {name} gives values to {length:,} members, but there are "
                f"{members:,}{f', as in {right[0]}' if right else ''}. Give one value per member, "
                "or an index into the values. For every combination of values, use sweep."
            )


def refuse_varying(what: str, fix: str = "Give one value.", **arguments: object) -> None:
    """For a function in which `per_member` has no meaning."""
    for name in _varying_by_name(arguments):
        raise ValueError(f"{name} differs by member, but {what} takes no per_member. {fix}")


def distinct_members(tree: Tree) -> tuple[list[Tree], np.ndarray]:
    """The trees that members have, once each, and each member's index into that list."""
    if not varying(tree):
        return [tree], np.zeros(1, np.int32)
    shared, indices = separate(tree, len(varying(tree)[0].index))
    _, first, index = np.unique(indices[:, 1:], axis=0, return_index=True, return_inverse=True)
    return [one_member(shared, indices[i]) for i in first], index.ravel().astype(np.int32)


def _map_varying(function: Callable[[PerMember], Any], tree: Tree) -> Tree:
    return jax.tree.map(
        lambda node: function(node) if is_per_member(node) else node, tree, is_leaf=is_per_member
    )


def separate(tree: Tree, members: int) -> tuple[Tree, np.ndarray]:
    """What all members share, and a row of indices for each member.

    A row holds the member's own number, and then its index into each `PerMember` of the tree.
    """
    indices = np.stack([np.arange(members), *(node.index for node in varying(tree))], axis=1)

    def without_index(node: PerMember) -> PerMember:
        values = node.values
        if isinstance(values, np.ndarray) and values.ndim == 1:
            values = np.resize(values, power_of_two(len(values), FEWEST_VALUES))
        return PerMember(values, cast(np.ndarray, None))

    return _map_varying(without_index, tree), indices.astype(np.int32)


def one_member(shared: Tree, indices: Array) -> Tree:
    """One member's tree, from what `separate` returned."""
    remaining = iter(indices[1:])
    return _map_varying(lambda node: node.values[next(remaining)], shared)


def each_value(function: Callable[[np.ndarray], np.ndarray], data: Given) -> Given:
    """Apply a function to an array, or to each value of a `PerMember`. None stays None."""
    if is_per_member(data):
        return cast(Given, replace(data, values=np.stack([function(v) for v in data.values])))
    return data if data is None else cast(Given, function(cast(np.ndarray, data)))


def first_value(data: object) -> np.ndarray:
    return cast(np.ndarray, data.values[0] if is_per_member(data) else data)


def member_values(node: PerMember) -> np.ndarray:
    return node.values[node.index]


def per_layer(name: str, value: PerLayer, layers: int) -> tuple[Any, ...]:
    """One number, or a tuple with one per layer, as that tuple."""
    values = value if isinstance(value, tuple) else (value,) * layers
    for item in values:
        if isinstance(item, list | tuple) or getattr(item, "shape", ()) != ():
            raise ValueError(
                f"{name} got a list or array, which could mean layers or members. "
                "Use a tuple for one per layer, or per_member(values) for one per member."
            )
        if is_per_member(item) and item.values.ndim != 1:
            raise ValueError(
                f"A per_member {name} takes one number per member. "
                "For one per layer too, use a tuple of them."
            )
        checks.positive(name, item.values if is_per_member(item) else item, or_zero=True)
    if len(values) != layers:
        raise ValueError(
            f"{name} has {len(values)} values, but the network has {layers} layers of weights."
        )
    return values


def checked_step_size(step_size: PerLayer) -> PerLayer:
    """A step size of 0 may freeze one layer, but not all."""
    per_layer("step_size", step_size, len(step_size) if isinstance(step_size, tuple) else 1)
    if not isinstance(step_size, tuple):
        checks.positive("step_size", step_size)
    return step_size
