"""Values that differ between members."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.tree_util import register_dataclass

from jaxmlp._src.base import checks
from jaxmlp._src.base.types import Array, Tree


@register_dataclass
@dataclass(frozen=True, eq=False)
class PerMember:
    values: Array
    index: Array


def per_member(values: Array, index: Array | None = None) -> PerMember:
    """Give member i the value `values[i]`, or `values[index[i]]`.

    It serves for step sizes and penalties, also inside a per-layer tuple, and for x and y, whose
    values then have a leading axis of data sets. Values are traced, so a sweep compiles once.

    >>> x, y = jm.noisy_sine(0)
    >>> optimizer = jm.gradient_descent(jm.per_member([0.1, 300.0]))
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=2), x, y, "gaussian", optimizer, steps=100)
    >>> [jm.Status(code).name for code in run.status]
    ['OUT_OF_STEPS', 'DIVERGED']
    """
    values = checks.numbers("values", values)
    if values.ndim == 0 or len(values) == 0:
        raise ValueError("per_member needs a list or array of values, one per member.")
    index = np.arange(len(values)) if index is None else np.asarray(index)
    if (
        index.ndim != 1
        or index.dtype.kind not in "iu"
        or not np.isin(index, range(len(values))).all()
    ):
        raise ValueError(f"index must hold one int from 0 to {len(values) - 1} for each member.")
    return PerMember(values, index.astype(np.int32))


def sweep(*settings: Array, starts: int = 1, folds: int = 1) -> tuple[PerMember, ...]:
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


def is_per_member(node: Any) -> bool:
    return isinstance(node, PerMember)


def varying(tree: Tree) -> list[PerMember]:
    return [node for node in jax.tree.leaves(tree, is_per_member) if is_per_member(node)]


def separate(tree: Tree, members: int) -> tuple[Tree, np.ndarray]:
    """What all members share; and each one's own number, then its index into each `per_member`."""
    picks = np.stack([np.arange(members), *(node.index for node in varying(tree))], axis=1)
    shared = jax.tree.map(
        lambda node: PerMember(node.values, None) if is_per_member(node) else node,
        tree,
        is_leaf=is_per_member,
    )
    return shared, picks.astype(np.int32)


def pick(shared: Tree, picks: Array) -> Tree:
    """One member's tree, from its row of picks."""
    indices = iter(picks[1:])
    return jax.tree.map(
        lambda node: node.values[next(indices)] if is_per_member(node) else node,
        shared,
        is_leaf=is_per_member,
    )
