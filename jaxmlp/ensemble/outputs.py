"""Members' outputs on many cases, in chunks of a few fixed shapes."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import IN_CACHE, Array, host_settings, join_chunks, programs, row_chunks, trees
from jaxmlp.core import AnyModel, Network, model_trace
from jaxmlp.ensemble.distribution import TINY

# Rows are padded to chunks of 1, or of one of these sizes, so that few programs are compiled.
ONE_CALL, FEW_ROWS, MANY_ROWS = 4, 256, 4096
MOST_INPUTS_FOR_MANY_ROWS = 1024  # it bounds the memory of a chunk
MOST_IN_ONE_CALL = 2**24  # parameters of all members
FEW_MEMBERS = 4  # in a block on many rows
MANY_MEMBERS = 64  # in a block, where they are so many that a call for each would be slow
FEW_LINEAR = 16  # members without a hidden layer, that need no program
WIDE_VECTORS = (("xla_cpu_prefer_vector_width", 512),)  # bits; by default, XLA uses half as many
LARGEST_INPUT = 1e30  # times a weight, it still fits in float32


def stack_outputs(members: AnyModel, x: Array) -> Array:
    """(members, cases, outputs) from inputs with cases first. Pure."""
    return _of_cases_last(members, jnp.moveaxis(x, 0, -1))


def _of_cases_last(members: AnyModel, x: Array) -> Array:
    return jax.vmap(lambda member: member.outputs(x).T)(members)


def _program_and_buffer(
    members: AnyModel, x: Array, chunk: int
) -> tuple[Callable[..., Array], np.ndarray]:
    """The buffer is for a chunk of rows. It has cases last for members that pick from them."""
    shape, dtype = (chunk, *x.shape[1:]), members.input_type(x)
    if members.picks_inputs:
        return _of_cases_last, trees.aligned(np.ones(shape[::-1], dtype))
    return stack_outputs, trees.aligned(np.ones(shape, dtype))


def in_input_type(members: AnyModel, x: Array) -> Array:
    finite = x if x.dtype.kind in "iu" else x.clip(-LARGEST_INPUT, LARGEST_INPUT)
    return finite.astype(members.input_type(x))


def member_outputs(members: AnyModel, x: Array, offset: Array | None = None) -> Array:
    """(members, cases, outputs): in JAX if `x` is; and otherwise in NumPy, in float64."""
    if not isinstance(x, jax.Array):
        with host_settings(), trees.precision_of(members):
            f = outputs_on_host(x, members)
    else:
        dtype = x.dtype if x.dtype.kind == "f" else trees.default_float()
        with jax.enable_x64(dtype == np.float64):
            f = stack_outputs(jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), members), x)
        f = f.astype(float)
    return f if offset is None else f + offset[None]


def compile_outputs_ahead(members: AnyModel, x: Array) -> None:
    """For `member_outputs` of such a stack, on a few hundred rows like those of `x`."""
    chunk, block = _chunk_and_block(members, (FEW_ROWS, *x.shape[1:]))
    program, buffer = _program_and_buffer(members, x, chunk)
    programs.compile_ahead(program, members[np.zeros(block, int)], buffer, options=WIDE_VECTORS)


def _chunk_and_block(members: AnyModel, shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and the members of one call, for inputs of this shape."""
    count, (cases, *of_case) = len(members), shape
    if cases <= ONE_CALL and trees.size(members) < MOST_IN_ONE_CALL:
        return 1 if cases == 1 else ONE_CALL, count
    is_wide = math.prod(of_case) > MOST_INPUTS_FOR_MANY_ROWS
    chunk = FEW_ROWS if cases <= MANY_ROWS or is_wide else MANY_ROWS
    # Members that pick their inputs are large enough to outweigh a call.
    if (count > MANY_MEMBERS and not members.picks_inputs) or jax.default_backend() != "cpu":
        return chunk, MANY_MEMBERS
    # On a CPU one member at a time stays in cache, and its program serves any number. On many
    # rows a few at a time use the cores better, unless the last block would have to be padded.
    return chunk, FEW_MEMBERS if chunk == MANY_ROWS and count % FEW_MEMBERS == 0 else 1


@functools.singledispatch
def sum_over_inputs(x: Any, asker: object, partial_sum: Callable[..., Any], inputs: int) -> Any:
    """`partial_sum(x[:, some], some)` for all of the first `inputs`. Its result has rows first.

    Inputs that know a quicker way register it here, and with `outputs_on_host`.
    """
    return partial_sum(x[:, :inputs], slice(inputs))


@functools.singledispatch
def outputs_on_host(x: Any, members: AnyModel) -> Array:
    """`x` is a NumPy array, or gives rows on demand."""
    count, cases = len(members), len(x)
    if type(members) is Network and len(members.weights) == 1 and count <= FEW_LINEAR:
        return _linear_outputs(members, x)
    chunk, block = _chunk_and_block(members, x.shape)
    program, buffer = _program_and_buffer(members, x, chunk)
    rows, firsts = buffer.T if members.picks_inputs else buffer, range(0, count, block)
    calls = [(_block(members, first, block), buffer) for first in firsts]
    f = np.empty((count, cases, members.output_count(x)))
    for row in range(0, cases, chunk):
        rows[: cases - row] = in_input_type(members, np.asarray(x[row : row + chunk]))
        parts = programs.call_each(
            program, calls, options=WIDE_VECTORS, code=lambda: model_trace(members, x)
        )
        for first, part in zip(firsts, parts):
            f[first : first + block, row : row + chunk] = part[: count - first, : cases - row]
    return f


def _block(members: AnyModel, first: int, size: int) -> AnyModel:
    """One that passes the last member is filled up with the first ones."""
    if first + size > len(members):
        return trees.take(members, np.arange(first, first + size) % len(members))
    return members if size == len(members) else trees.take(members, slice(first, first + size))


def _linear_outputs(members: Network, x: Any) -> np.ndarray:
    """One product in NumPy is quicker than calling a program."""
    weights, biases = np.asarray(members.weights[0]), np.asarray(members.biases[0])[:, None]
    used = np.flatnonzero(weights.any(axis=(0, 2)))
    weights = weights[:, used].astype(float)
    chunks = (
        x[rows, used].astype(float).clip(-LARGEST_INPUT, LARGEST_INPUT) @ weights + biases
        for rows in row_chunks(len(x), len(used), IN_CACHE)
    )
    with np.errstate(all="ignore"):  # a member may have diverged
        return join_chunks(chunks, len(x), axis=1)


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
