"""Members' outputs on many cases, in pieces of a few fixed shapes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.packed import Inputs, Packed
from jaxmlp._src.base.programs import power_of_two
from jaxmlp._src.base.surroundings import host_settings
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.varied import Varied
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.likelihoods.family import TINY
from jaxmlp._src.models.first_layer import first_sums, is_separable, outputs_after, reading_only

# Rows are padded to pieces of 1, or of one of these sizes, so that few programs are compiled.
ONE_CALL, FEW_ROWS, MANY_ROWS = 4, 256, 4096
MOST_INPUTS_FOR_MANY_ROWS = 1024  # it bounds the memory of a piece
MOST_IN_ONE_CALL = 2**24  # parameters of all members
MANY_MEMBERS = 64  # in a block, where they are so many that a call for each would be slow
FEWEST_VARIED_ROWS, FEW_INPUTS = 64, 8
LARGEST_INPUT = 1e30  # times a weight, it still fits in float32


def stack_outputs(members: AnyModel, x: Array) -> Array:
    """(members, cases, outputs) from inputs with cases first. Pure."""
    x = jnp.moveaxis(x, 0, -1)
    return jax.vmap(lambda member: member.outputs(x).T)(members)


def in_input_type(members: AnyModel, x: Array) -> Array:
    finite = x if x.dtype.kind in "iu" else x.clip(-LARGEST_INPUT, LARGEST_INPUT)
    return finite.astype(members.input_type(x))


def member_outputs(members: AnyModel, x: Array, offset: Array | None = None) -> Array:
    """(members, cases, outputs): in JAX if `x` is; and otherwise in NumPy, in float64."""
    if isinstance(x, Varied) and not is_separable(members):
        x = np.asarray(x)
    if isinstance(x, np.ndarray | Packed | Varied):
        with host_settings(), trees.precision_of(members):
            f = _after_changes(members, x) if isinstance(x, Varied) else _in_pieces(members, x)
    else:
        dtype = x.dtype if x.dtype.kind == "f" else trees.default_float()
        with jax.enable_x64(dtype == np.float64):
            f = stack_outputs(jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), members), x)
        f = f.astype(float)
    return f if offset is None else f + offset


def compile_outputs_ahead(members: AnyModel, x: Inputs) -> None:
    """For `member_outputs` of such a stack, on a few hundred rows like those of `x`."""
    piece, block = _piece_and_block(members, (FEW_ROWS, *x.shape[1:]))
    padded = np.ones((piece, *x.shape[1:]), members.input_type(x))
    programs.compile_ahead(stack_outputs, members[np.zeros(block, int)], padded)


def _piece_and_block(members: AnyModel, shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and the members of one call, for inputs of this shape."""
    count, (cases, *of_case) = len(members), shape
    if cases <= ONE_CALL and trees.size(members) < MOST_IN_ONE_CALL:
        return 1 if cases == 1 else ONE_CALL, count
    is_wide = math.prod(of_case) > MOST_INPUTS_FOR_MANY_ROWS
    piece = FEW_ROWS if cases <= MANY_ROWS or is_wide else MANY_ROWS
    # On a CPU one member at a time stays in cache, and its program serves any number.
    return piece, 1 if count <= MANY_MEMBERS and jax.default_backend() == "cpu" else MANY_MEMBERS


def _in_pieces(members: AnyModel, x: Inputs) -> Array:
    count, cases = len(members), len(x)
    piece, block = _piece_and_block(members, x.shape)
    firsts = range(0, count, block)
    blocks = [
        members if block == count else trees.take(members, np.arange(i, i + block) % count)
        for i in firsts
    ]
    f = np.empty((count, cases, members.output_count(x)))
    for row in range(0, cases, piece):
        padded = np.ones((piece, *x.shape[1:]), members.input_type(x))
        padded[: cases - row] = in_input_type(members, np.asarray(x[row : row + piece]))
        padded = trees.aligned(padded) if len(blocks) > 1 else padded
        for first, some in zip(firsts, blocks):
            part = programs.call(stack_outputs, some, padded)
            f[first : first + block, row : row + piece] = part[: count - first, : cases - row]
    return f


def _after_changes(members: AnyModel, x: Varied) -> Array:
    """Rows and changed inputs are padded to powers of two, so that few programs are compiled."""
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


class HeldOut(NamedTuple):
    """For each case, the outputs of the members that never trained on it."""

    f: np.ndarray  # (depth, cases, outputs)
    member: np.ndarray  # (depth, cases); -1 where a case has fewer such members than others

    def weights(self, of_member: np.ndarray) -> np.ndarray:
        """(depth, cases), summing to 1 for each case that has a member, and else to 0."""
        weights = np.where(self.member >= 0, of_member[self.member], 0)
        return weights / np.maximum(weights.sum(axis=0), TINY)

    def mean(self, of_member: np.ndarray) -> np.ndarray:
        """(cases, outputs)."""
        return np.sum(self.weights(of_member)[..., None] * self.f, axis=0)


def held_out_outputs(
    members: AnyModel,
    split_of: np.ndarray,
    held_out: np.ndarray,
    x: np.ndarray,
    offset: np.ndarray | None,
) -> HeldOut:
    """`split_of` gives each member's row in the (splits, cases) booleans `held_out`."""
    sizes = np.bincount(split_of, minlength=len(held_out))
    depth = max(int((sizes @ held_out).max()), 1)
    f = np.zeros((depth, len(x), members.output_count(x)))
    member, filled = np.full((depth, len(x)), -1, np.int32), np.zeros(len(x), int)
    for split in np.flatnonzero(sizes):
        rows, mine = np.flatnonzero(held_out[split]), np.flatnonzero(split_of == split)
        if not len(rows):
            continue
        places = filled[rows] + np.arange(len(mine))[:, None], rows
        f[places] = member_outputs(
            trees.take(members, mine), x[rows], None if offset is None else offset[rows]
        )
        member[places] = mine[:, None]
        filled[rows] += len(mine)
    return HeldOut(f, member)


def held_out_mean(networks: AnyModel, held_out: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(cases, outputs), for one network on each split."""
    outputs = held_out_outputs(networks, np.arange(len(held_out)), held_out, x, None)
    return outputs.mean(np.ones(len(held_out)))
