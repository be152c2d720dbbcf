"""What every model offers; and stacks, whose arrays share a leading axis of members."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, ClassVar, Concatenate, Literal, NamedTuple, ParamSpec, Self, TypeVar, cast

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmlp._util import (
    Array,
    Arrays,
    Numeric,
    as_record,
    check_not_forked,
    numpy_for,
    own_code,
    trees,
)
from jaxmlp.core.members import (
    check_members,
    is_per_member,
    member_values,
    per_layer,
    refuse_varying,
    varying,
)


@as_record
class Group(NamedTuple):
    """What one array of the parameters is. Fixed ones are carried along, and never trained."""

    layer: int
    role: Literal["weight", "bias", "gain", "other", "fixed"]


class AnyModel:
    """A pytree of parameters that computes outputs.

    A model writes the first three methods, and overrides any default that does not suit it.
    """

    takes_integers: ClassVar[bool] = False  # otherwise inputs become floats
    picks_inputs: ClassVar[bool] = False  # by index, and not through a product with them all

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        """(outputs, cases) from (inputs, cases). In training, a random model gets a key."""
        raise NotImplementedError

    def groups(self) -> Sequence[Group]:
        """One for each leaf, in their order. Penalties and step sizes follow them."""
        raise NotImplementedError

    @property
    def stack_shape(self) -> tuple[int, ...]:
        """() for one member, and (members,) for a stack."""
        raise NotImplementedError

    @property
    def layer_count(self) -> int:
        return max(group.layer for group in self.groups()) + 1

    @property
    def parameter_count(self) -> int:
        """The parameters of one member."""
        return trees.size(self.member_shapes())

    def member_shapes(self) -> Self:
        """One member, with shapes and types in place of its arrays."""
        axes = len(self.stack_shape)
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[axes:], a.dtype), self)

    @property
    def trained_params(self) -> Any:
        """The same leaves in the same order, in the tree by which the user knows them."""
        return self

    @property
    def is_random(self) -> bool:
        """Whether `outputs` uses its key."""
        return False

    def shaped_inputs(self, x: Arrays) -> Arrays:
        """`x`, with cases first, in the shape that this model takes; or a ValueError."""
        return x[:, None] if x.ndim == 1 else x

    def input_type(self, x: Array) -> np.dtype:
        if self.takes_integers and x.dtype.kind in "iu":
            return jax.dtypes.canonicalize_dtype(x.dtype)
        return trees.float_type(self)

    def placeholders(self, x: Array, cases: int) -> tuple[Self, jax.ShapeDtypeStruct]:
        """The shapes of one member, and of so many cases like those of `x`, with cases last."""
        return self.member_shapes(), jax.ShapeDtypeStruct((*x.shape[1:], cases), self.input_type(x))

    def output_count(self, x: Array) -> int:
        """How many outputs there are for inputs like `x`, which has cases first."""
        return own_code.eval_shape(type(self).outputs, *self.placeholders(x, 2)).shape[0]

    def unit_count(self, x: Array) -> int:
        """About how many numbers one case makes on its way through. It sizes the blocks."""
        return sum(a.size for a in jax.tree.leaves(self.member_shapes()) if a.ndim == 1)

    def fixed_arrays(self, x: Array, penalty: Callable[[Any], Numeric] | None) -> tuple[int, ...]:
        """The positions of the leaves that no gradient reaches, for inputs like `x`."""
        return ()

    def describe(self) -> str:
        return f"{self.parameter_count:,} parameters"

    def __len__(self) -> int:
        if not self.stack_shape:
            raise TypeError("This is one network, not a stack. Make one with members= or vmap.")
        return self.stack_shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Numeric | slice | list[int]) -> Self:
        members = len(self)
        if isinstance(index, Integral) and not -members <= int(index) < members:
            raise IndexError(f"There is no member {index} in a stack of {members}.")
        return trees.take(self, np.asarray(index) if isinstance(index, list) else index)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))


Net = TypeVar("Net", bound=AnyModel)
Rest = ParamSpec("Rest")
Result = TypeVar("Result")


def as_inputs(x: Arrays, inputs: int) -> Arrays:
    """`x` as (cases, inputs). With one input, (cases,) will do."""
    x = x[:, None] if x.ndim == 1 and inputs == 1 else x
    if x.ndim != 2 or x.shape[1] != inputs:
        raise ValueError(f"x must have shape (cases, {inputs}) for this network, not {x.shape}.")
    return x


def is_stack(net: AnyModel) -> bool:
    check_not_forked()  # every pure function asks this first
    if not isinstance(net, AnyModel):
        raise TypeError(
            f"Expected a Network, such as init returns, or a Model; not {type(net).__name__}. "
            "Wrap your own parameters as Model(apply, params)."
        )
    return bool(net.stack_shape)


def over_members(
    function: Callable[Concatenate[Net, Rest], Result],
) -> Callable[Concatenate[Net, Rest], Result]:
    """Let a function of one model take a stack too, through `vmap`.

    Any `per_member` among its arguments runs along the stack's first axis.
    """

    @functools.wraps(function)
    def mapped(net: Net, *args: Rest.args, **options: Rest.kwargs) -> Result:
        if not varying((args, options)):
            return over_stacks(lambda member: function(member, *args, **options), net)
        _, *named = inspect.signature(function).bind(net, *args, **options).arguments.items()
        return over_stacks(function, net, **dict(named))

    return cast("Callable[Concatenate[Net, Rest], Result]", mapped)


def over_stacks(function: Callable[..., Result], /, *nets: AnyModel, **arguments: Any) -> Result:
    """`function(*nets, **arguments)` for each member of the stacks, with its own values."""
    axes = tuple(0 if is_stack(net) else None for net in nets)
    if 0 not in axes:
        fix = "Pass the whole stack, or this member's own value."
        refuse_varying("a single network", fix, **arguments)
        return function(*nets, **arguments)
    check_members(arguments, len(nets[axes.index(0)]))
    if varying(penalty := arguments.get("penalty")) and not callable(penalty):
        per_layer("penalty", penalty, nets[0].layer_count)  # under vmap its values are unknown

    def of_member(members: tuple[AnyModel, ...], values: list[Array]) -> Result:
        return over_stacks(function, *members, **_with_values(arguments, iter(values), members[0]))

    return jax.vmap(of_member, (axes, 0))(nets, list(map(member_values, varying(arguments))))


def _with_values(arguments: Any, values: Iterator[Array], net: AnyModel) -> Any:
    """With the next of the `values` for each `PerMember`. Parts that hold none stay untouched."""

    def filled(node: object) -> object:
        if not is_per_member(node):
            return node
        value, dtype = next(values), jax.dtypes.canonicalize_dtype(trees.float_type(net))
        return value.astype(dtype) if value.dtype.kind == "f" else value

    return jax.tree.map(filled, arguments, is_leaf=lambda n: is_per_member(n) or not varying(n))


def as_stack(nets: Net, copies: int = 1, dtype: DTypeLike | None = None) -> Net:
    """A stack in NumPy arrays of one float type, by default its own. One model becomes copies."""
    stacked = is_stack(nets)
    if trees.is_traced(nets):
        raise TypeError("This runs on the host. Under jit, grad or vmap, train with train_one.")
    if len(nets.stack_shape) > 1 or (stacked and len(nets) == 0):
        raise ValueError("nets must be one network, or a stack with one or more members.")
    if dtype is None:
        wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(nets))
        dtype = np.float64 if wide else np.float32
    nets = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), nets)
    return nets if stacked else jax.tree.map(lambda leaf: np.repeat(leaf[None], copies, 0), nets)


def to_vectors(nets: AnyModel) -> np.ndarray:
    """(*stack_shape, parameters), in the order of `ravel_pytree`."""
    shape = nets.stack_shape
    leaves = jax.tree.leaves(nets)
    vectors = [np.reshape(a, (*shape, math.prod(a.shape[len(shape) :]))) for a in leaves]
    return np.concatenate(vectors, axis=-1)


def in_arrays(nets: AnyModel, positions: tuple[int, ...]) -> np.ndarray:
    """(parameters,), in the same order: whether each is in one of the leaves at `positions`."""
    sizes = [leaf.size for leaf in jax.tree.leaves(nets.member_shapes())]
    return np.repeat(np.isin(range(len(sizes)), positions), sizes)


class VectorLayout(NamedTuple):
    """The way back from `to_vectors`. Unlike `ravel_pytree`'s function, it compares by value."""

    structure: jax.tree_util.PyTreeDef
    shapes: tuple[tuple[int, ...], ...]  # of one member's leaves

    @classmethod
    def of(cls, nets: AnyModel) -> "VectorLayout":
        leaves, structure = jax.tree.flatten(nets.member_shapes())
        return cls(structure, tuple(leaf.shape for leaf in leaves))

    def unravel(self, vectors: Array) -> Any:
        """One model from (parameters,), or a stack from more axes."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes[:-1]], dtype=int)
        parts = zip(numpy_for(vectors).split(vectors, ends, axis=-1), self.shapes)
        leaves = (part.reshape((*vectors.shape[:-1], *shape)) for part, shape in parts)
        return jax.tree.unflatten(self.structure, leaves)
