"""Helpers for pytrees, whose leaves often share a leading member axis."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util.namespace import numpy_for
from jaxmlp._util.records import OLD_PICKLES, as_record
from jaxmlp._util.types import Array, Numeric, Tree

Class = TypeVar("Class", bound=type)
STATIC = {"static": True}  # the metadata of a field that is no part of the leaves
DIGESTED_AT_A_TIME = 2**20  # values
ALIGNMENT = 64  # bytes, as XLA wants of a buffer


def note(blank: object = None) -> dict[str, object]:
    """The metadata of a static field that changes no result of a pure function.

    Trees that differ only in their notes share a traced program. There the field is `blank`, so
    that no tree is shown the notes of another.
    """
    return STATIC | {"blank": blank}


@as_record
@dataclasses.dataclass(frozen=True)
class _Note:
    value: object = dataclasses.field(compare=False, repr=False)


def register(cls: Class) -> Class:
    """Make a pytree of a dataclass. Leaves are named by their fields.

    JAX rebuilds trees around placeholders, so rebuilding runs no `__post_init__`.
    `register_dataclass` does; and in jax 0.10 it lets the structures of two classes with like
    fields compare equal, so a cache can hand out the program that was traced for the other.
    """
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in static]
    blanks = {field.name: field.metadata["blank"] for field in fields if "blank" in field.metadata}
    keys = [jax.tree_util.GetAttrKey(name) for name in traced]

    def flatten(node: object) -> tuple[list[object], tuple[Hashable, ...]]:
        fixed = (_Note(getattr(node, n)) if n in blanks else getattr(node, n) for n in static)
        return [getattr(node, n) for n in traced], tuple(fixed)

    def with_keys(node: object) -> tuple[list[tuple[Hashable, object]], tuple[Hashable, ...]]:
        children, fixed = flatten(node)
        return list(zip(keys, children)), fixed

    def unflatten(fixed: tuple[Hashable, ...], children: Iterable[object]) -> object:
        node: object = object.__new__(cls)
        try:
            node.__dict__.update(zip(static + traced, (*fixed, *children), strict=True))
        except (TypeError, ValueError):
            # The structure was pickled with other fields, or with a `fixed` that is no tuple.
            children, fixed = flatten(import_module(OLD_PICKLES).unflatten(cls, fixed, children))
            return unflatten(fixed, children)
        if blanks:
            notes = {name: node.__dict__[name].value for name in blanks}
            node.__dict__.update(blanks if is_traced([getattr(node, n) for n in traced]) else notes)
        return node

    jax.tree_util.register_pytree_with_keys(cls, with_keys, unflatten, flatten)
    return cls


def with_field(node: Tree, name: str, value: object) -> Tree:
    """A copy of a frozen dataclass with one field changed. Unlike `replace`, it checks nothing."""
    other = object.__new__(type(node))
    other.__dict__.update({f.name: getattr(node, f.name) for f in dataclasses.fields(node)})  # type: ignore[arg-type]
    other.__dict__[name] = value
    return other


def named(tree: object) -> dict[str, Array]:
    """The leaves, by their paths, such as "weights.0"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def refill(like: Tree, saved: dict[str, Array]) -> Tree | None:
    """`like` with the leaves that `named` gave; None if they do not fit it."""
    own = named(like)
    if own.keys() != saved.keys():
        return None
    if any((a.shape, a.dtype) != (saved[name].shape, saved[name].dtype) for name, a in own.items()):
        return None
    return jax.tree.unflatten(jax.tree.structure(like), [saved[name] for name in own])


def patterned(tree: Tree) -> Tree:
    """Fixed numbers in the shapes of `tree`, small and positive, to try a function on."""

    def pattern(leaf: Array) -> np.ndarray:
        values = np.cos(np.arange(leaf.size) + 1.0).reshape(leaf.shape) ** 2
        return (values / np.sqrt(max(leaf.shape, default=1))).astype(leaf.dtype)

    return jax.tree.map(pattern, tree)


def take(tree: Tree, index: Numeric | slice | None) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Tree, rows: np.ndarray, values: Tree) -> None:
    """The inverse of `take`, in place in NumPy leaves. Any further rows of `values` are ignored."""
    for leaf, new in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[rows] = np.asarray(new)[: len(rows)]


def concatenate(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: numpy_for(*leaves).concatenate(leaves), *trees)


def aligned(tree: Tree) -> Tree:
    """With NumPy leaves at addresses from which JAX on a CPU reads them without a copy."""

    def align(leaf: Array) -> Array:
        if not isinstance(leaf, np.ndarray):
            return leaf
        if leaf.flags.c_contiguous and leaf.ctypes.data % ALIGNMENT == 0:
            return leaf
        room = np.empty(leaf.nbytes + ALIGNMENT, np.uint8)
        start = -room.ctypes.data % ALIGNMENT
        moved = room[start : start + leaf.nbytes].view(leaf.dtype).reshape(leaf.shape)
        moved[...] = leaf
        return moved

    return jax.tree.map(align, tree)


def select(condition: Numeric, yes: Tree, no: Tree) -> Tree:
    # Without the barrier, XLA works the condition out again in the kernel of each leaf.
    condition = jax.lax.optimization_barrier(condition)
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def where(condition: Array, yes: Tree, no: Tree) -> Tree:
    """`select` along leading axes, in NumPy or JAX. The result has the types of `no`."""

    def choose(a: Array, b: Array) -> Array:
        xp = numpy_for(condition, a, b)
        mask = xp.reshape(condition, np.shape(condition) + (1,) * (b.ndim - np.ndim(condition)))
        return xp.where(mask, xp.asarray(a, b.dtype), b)

    return jax.tree.map(choose, yes, no)


def branch(condition: Numeric, yes: Tree, no: Tree) -> Tree:
    """The same as `select`. Outside `vmap` it compiles sooner, with no kernel for each leaf."""
    return jax.lax.cond(condition, lambda: yes, lambda: no)


def with_leaves_of(source: Tree, positions: tuple[int, ...], tree: Tree) -> Tree:
    """`tree`, with the leaves of `source` at these positions."""
    leaves, structure = jax.tree.flatten(tree)
    for position in positions:
        leaves[position] = jax.tree.leaves(source)[position]
    return jax.tree.unflatten(structure, leaves)


def length(tree: object) -> int:
    return len(jax.tree.leaves(tree)[0])


def size(tree: object) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def nbytes(tree: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def float_type(tree: object) -> np.dtype:
    return jax.tree.leaves(tree)[0].dtype


def default_float() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def precision_of(tree: object) -> AbstractContextManager[None]:
    """A context in which JAX keeps the float64 of `tree`. Global settings stay as they are."""
    return jax.enable_x64(np.float64 in (float_type(tree), default_float()))


def fingerprint(*parts: object, cleaned: Callable[[np.ndarray], np.ndarray] = np.asarray) -> str:
    """A digest of the shapes, types and `cleaned` values of all leaves. None is copied whole."""
    digest = hashlib.sha256()
    for leaf in (np.atleast_1d(np.asarray(leaf)) for leaf in jax.tree.leaves(parts)):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        for chunk in np.array_split(leaf, leaf.size // DIGESTED_AT_A_TIME + 1):
            digest.update(np.ravel(cleaned(chunk)).view(np.uint8).data)
    return digest.hexdigest()
