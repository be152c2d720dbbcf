"""What each member of a run was trained with, so that it can go on with the same.

Every number has the run's member axes. So slicing, stacking and `vmap` treat the settings as they
treat the weights, and a sweep needs no bookkeeping.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

import jax
import numpy as np

from jaxmlp._util import Array, Trace, Tree, as_record, holds_own_code, numpy_for, trees
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import PerMember, is_per_member, member_values
from jaxmlp.core.objective import Penalty
from jaxmlp.core.problem import Rule

Value = TypeVar("Value")


@dataclass(frozen=True)
class Default:
    """An argument that was left out. A run keeps its own, and otherwise it is `value`."""

    value: object

    def __repr__(self) -> str:
        return repr(self.value)


def default(value: Value) -> Value:
    return cast(Value, Default(value))


@as_record
@dataclass(frozen=True)
class Table:
    """Arrays with a row for each distinct value. They compare by their digest."""

    rows: Any = field(compare=False, repr=False)
    digest: str


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Shared:
    """A value with an entry for each case, such as a split, which is too large to repeat."""

    index: Array  # each member's row of the table
    table: Table = field(metadata=trees.STATIC)

    @classmethod
    def of(cls, rows: Any, index: Array) -> Self:
        return cls(index.astype("i4"), Table(rows, trees.fingerprint(rows)))

    def written_out(self) -> Any:
        xp = numpy_for(self.index)
        return jax.tree.map(lambda rows: xp.asarray(rows)[self.index], self.table.rows)


def is_shared(node: object) -> bool:
    return isinstance(node, Shared)


def written_out(tree: Tree) -> Tree:
    """With a row for each member in place of every `Shared`."""
    return jax.tree.map(lambda n: n.written_out() if is_shared(n) else n, tree, is_leaf=is_shared)


def distinct(tree: Any) -> tuple[Any, np.ndarray]:
    """The distinct members of a tree of NumPy arrays, in their order; and which one each is."""
    if isinstance(tree, Shared):
        return tree.table.rows, np.asarray(tree.index)
    leaves = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(tree)]
    rows = np.hstack([leaf.reshape(len(leaf), -1).view(np.uint8) for leaf in leaves])
    _, firsts, kinds = np.unique(
        rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return trees.take(tree, np.sort(firsts)), np.argsort(np.argsort(firsts))[kinds].astype("i4")


@as_record
@dataclass(frozen=True)
class Code:
    """The structure of a setting that holds the user's code. It compares by what that traces to.

    Files and pickles keep only the digest. So does a run whose code closed over traced values,
    since those do not outlast the call.
    """

    digest: str
    structure: Any = field(default=None, compare=False, repr=False)

    def __deepcopy__(self, memo: object) -> Self:
        return self


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class OwnSetting:
    """An optimiser, a penalty or metrics of the user's: the numbers apart from the code."""

    numbers: tuple[Array, ...]
    names: tuple[str, ...] = field(metadata=trees.STATIC)
    code: Code = field(metadata=trees.STATIC)


def kept(setting: object, trace: Callable[[], Trace], always: bool = False) -> Any:
    """In the form in which a run holds it."""
    if not (always or holds_own_code(setting)):
        return setting
    numbers, structure = jax.tree.flatten(setting, is_per_member)
    paths = jax.tree.leaves_with_path(setting, is_per_member)
    names = tuple(jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths)
    found = trace()
    code = Code(found.digest, None if found.holds_tracers else structure)
    return OwnSetting(tuple(numbers), names, code)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Settings:
    likelihood: Likelihood
    optimizer: Any  # or an `OwnSetting`, as the next two may be
    penalty: Any  # a λ for each layer
    metrics: OwnSetting | None
    stopping: Rule
    steps: Array  # that it has been allowed in all
    seed: Array
    sample_weight: Any  # None, an array or a `Shared`
    offset: Any
    digests: dict[str, Array]  # of the data, by the names of the arguments: see digests.py
    batch_size: int | None = field(metadata=trees.STATIC)
    check_every: int | None = field(metadata=trees.STATIC)
    is_stream: bool = field(metadata=trees.STATIC)
    inputs: tuple[tuple[int, ...], str] = field(metadata=trees.STATIC)  # a case's shape and type
    likelihood_code: str = field(metadata=trees.STATIC)  # its name, and what the user's traces to
    model_code: Code = field(metadata=trees.STATIC)  # `load` has other means to know it
    state_kind: str = field(metadata=trees.STATIC)  # optimisers of one kind can share a state
    # The digests of x and y once more, where splits or weights belong to their rows. `vmap` and
    # `jit` would trace those above, and other rows could then not be refused.
    rows: tuple[int, ...] = field(default=(), metadata=trees.STATIC)
    withheld: tuple[str, ...] = field(default=(), metadata=trees.STATIC)  # from a file, as rows
    # By which `train` knows the user's code again in another form: see runtime/probe.py.
    fingerprint: dict[str, np.ndarray] | None = field(default=None, metadata=trees.note())

    def argument(self, name: str, convert: Callable[[Any], Any]) -> Any:
        """As `train_one` takes it; or as `train` does, once each of its arrays is converted."""
        value = getattr(self, "seed" if name == "key" else name)
        if isinstance(value, OwnSetting) and value.code.structure is None:
            raise ValueError(
                f"Pass {name}= again. The run does not hold your code, since it was saved or "
                "pickled, or since that code closed over traced values."
            )
        if name in ("batch_size", "check_every"):
            return value
        value = jax.tree.map(convert, value, is_leaf=is_shared)
        if isinstance(value, OwnSetting):
            return jax.tree.unflatten(value.code.structure, value.numbers)
        return Penalty(value) if name == "penalty" else value

    def without_rows(self, *names: str) -> Self:
        """Without what it knows of single cases. `names` are of what else a file leaves out."""
        given = [name for name in ("sample_weight", "offset") if getattr(self, name) is not None]
        withheld = tuple(sorted({*self.withheld, *given, *names}))
        return replace(self, sample_weight=None, offset=None, withheld=withheld)

    def without_digests(self) -> Self:
        return replace(self, digests={}, rows=())


def as_argument(values: Array | Shared) -> Array | PerMember:
    """One value where all members have it, so that a run goes on with the program that it had."""
    rows, index = distinct(values)
    return rows[index[0]] if (index == index[0]).all() else PerMember(rows, index)


def for_members(tree: Tree, members: int) -> Tree:
    """The inverse of `as_argument`, for each number in `tree`."""

    def repeated(node: Array | PerMember) -> np.ndarray:
        if is_per_member(node):
            return member_values(node)
        return np.broadcast_to(cast(Array, node), (members, *np.shape(cast(Array, node))))

    return jax.tree.map(repeated, tree, is_leaf=is_per_member)
