"""Members' outputs on many cases, in pieces of a few fixed shapes."""

from typing import NamedTuple

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.network import Network, forward
from jaxmlp._src.model.wave_network import wave_outputs

FEW_ROWS, MANY_ROWS, MANY_MEMBERS = 256, 4096, 64


def stack_outputs(members: Tree, x: Array) -> Array:
    """(members, cases, outputs) from (cases, inputs). Pure."""

    def outputs(member: Tree) -> Array:
        return (
            forward(member, x.T) if isinstance(member, Network) else wave_outputs(member, x.T, None)
        ).T

    return jax.lax.map(outputs, members)


_compiled = jax.jit(stack_outputs)


def member_outputs(members: Tree, x: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """(members, cases, outputs), in float64."""
    count, cases = trees.length(members), len(x)
    piece = FEW_ROWS if cases <= MANY_ROWS else MANY_ROWS
    block = 1 if count <= MANY_MEMBERS else MANY_MEMBERS
    padded = np.zeros((piece * -(-cases // piece), x.shape[1]), trees.float_type(members))
    padded[:cases] = np.clip(x, -1e30, 1e30)
    f = np.empty((count, cases, members.biases[-1].shape[-1]))
    with trees.precision_of(members):
        for first in range(0, count, block):
            some = trees.take(members, np.arange(first, first + block) % count)
            for row in range(0, cases, piece):
                part = np.asarray(_compiled(some, padded[row : row + piece]))
                f[first : first + block, row : row + piece] = part[: count - first, : cases - row]
    return f if offset is None else f + offset


class HeldOut(NamedTuple):
    """For each case, the outputs of the members that never trained on it."""

    f: np.ndarray  # (depth, cases, outputs)
    member: np.ndarray  # (depth, cases); -1 where a case has fewer such members than others

    def weights(self, of_member: np.ndarray) -> np.ndarray:
        """(depth, cases), summing to 1 for each case that has a member, and else to 0."""
        weights = np.where(self.member >= 0, of_member[self.member], 0)
        return weights / np.maximum(weights.sum(axis=0), 1e-300)

    def mean(self, of_member: np.ndarray) -> np.ndarray:
        """(cases, outputs)."""
        return np.sum(self.weights(of_member)[..., None] * self.f, axis=0)


def held_out_outputs(
    members: Tree,
    split_of: np.ndarray,
    held_out: np.ndarray,
    x: np.ndarray,
    offset: np.ndarray | None,
) -> HeldOut:
    """`split_of` gives each member's row in the (splits, cases) booleans `held_out`."""
    sizes = np.bincount(split_of, minlength=len(held_out))
    depth = max(int((sizes @ held_out).max()), 1)
    f = np.zeros((depth, len(x), members.biases[-1].shape[-1]))
    member, filled = np.full((depth, len(x)), -1, np.int32), np.zeros(len(x), int)
    for split in np.flatnonzero(sizes):
        rows, mine = np.flatnonzero(held_out[split]), np.flatnonzero(split_of == split)
        places = filled[rows] + np.arange(len(mine))[:, None], rows
        f[places] = member_outputs(
            trees.take(members, mine), x[rows], None if offset is None else offset[rows]
        )
        member[places] = mine[:, None]
        filled[rows] += len(mine)
    return HeldOut(f, member)
