"""The user's own model: any function of any pytree of parameters."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Arrays, Key, Numeric, as_record, as_result, jax_key, own_code, trees
from jaxmlp.core import AnyModel, Group
from jaxmlp.models.cases_last import with_cases_last
from jaxmlp.models.reach import fixed_positions
from jaxmlp.models.roles import groups_of

NUMBERS_PER_UNIT = 3  # a product, a sum, and the activation of that
COMPLEX = np.complex64, np.complex128


@as_record
class Frozen(NamedTuple):
    """An array of integers or booleans, which compares by value."""

    data: bytes
    dtype: np.dtype
    shape: tuple[int, ...]


@as_record
@dataclass(frozen=True)
class Layout:
    """What it takes to put the trained arrays back among the static leaves."""

    structure: jax.tree_util.PyTreeDef
    static: tuple[Hashable, ...]  # for every leaf; None where an array goes
    names: tuple[str, ...]  # for each array, as are the rest
    ranks: tuple[int, ...]
    groups: tuple[Group, ...]


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Model(AnyModel):
    """Your own model, for `train`, `fit(model=)`, `find_optima`, `nll` and their kin. A pytree.

    Args:
        apply: `apply(params, x)` gives (cases, outputs), or (cases,) for one output. For
            classes these are logits. `x` has cases first, and any further axes. A case's outputs
            must not depend on other cases.
        params: any pytree, such as a dict or an Equinox module. Its float arrays are trained,
            unless no gradient reaches them. All other leaves are static.
        stochastic: whether to call `apply(params, x, key)`. The key is None outside training.

    `jax.vmap` of a function that returns a `Model` gives a stack, with `len` and indexing.

    >>> def make(key):
    ...     return jm.Model(lambda p, x: x @ p["w"], {"w": jax.random.normal(key, (3, 1))})
    >>> nets = jax.vmap(make)(jax.random.split(jax.random.key(0), 4))
    >>> len(nets), nets[0].params["w"].shape
    (4, (3, 1))
    """

    arrays: tuple[Array, ...]
    apply: Callable[..., Array] = field(metadata=trees.STATIC)
    layout: Layout = field(metadata=trees.STATIC)
    stochastic: bool = field(metadata=trees.STATIC)
    takes_integers = True

    def __init__(
        self, apply: Callable[..., Array], params: object, *, stochastic: bool = False
    ) -> None:
        if not callable(apply):
            raise TypeError("Model(apply, params) takes the function first, and then its params.")
        paths, structure = jax.tree.flatten_with_path(params)
        for path, leaf in paths:
            if isinstance(leaf, jax.Array | np.ndarray) and leaf.dtype in COMPLEX:
                raise TypeError(
                    f"params{jax.tree_util.keystr(path)} is complex, and only real numbers are "
                    "trained. Hold its real and imaginary parts apart, and join them in apply."
                )
        arrays = {path: leaf for path, leaf in paths if _is_trained(leaf)}
        if not arrays:
            raise ValueError("params holds no float arrays to train. Use jnp.array for numbers.")
        steps = [[jax.tree_util.keystr((step,), simple=True) for step in path] for path in arrays]
        ranks = tuple(leaf.ndim for leaf in arrays.values())
        static = tuple(None if path in arrays else _static(path, leaf) for path, leaf in paths)
        groups = groups_of(params, {path: leaf.shape for path, leaf in arrays.items()})
        layout = Layout(structure, static, tuple(map(".".join, steps)), ranks, groups)
        self.__dict__.update(
            arrays=tuple(arrays.values()), apply=apply, layout=layout, stochastic=stochastic
        )

    @property
    def params(self) -> Any:
        """The pytree that you gave, with this model's arrays."""
        arrays = iter(self.arrays)
        leaves = (next(arrays) if leaf is None else _thawed(leaf) for leaf in self.layout.static)
        return jax.tree.unflatten(self.layout.structure, leaves)

    @property
    def trained_params(self) -> Any:
        """With None for each static leaf, as `equinox.filter` gives."""
        arrays = iter(self.arrays)
        leaves = (next(arrays) if leaf is None else None for leaf in self.layout.static)
        return jax.tree.unflatten(self.layout.structure, leaves)

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[: self.arrays[0].ndim - self.layout.ranks[0]]

    @property
    def is_random(self) -> bool:
        return self.stochastic

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        if x.ndim == 2 and trees.is_traced(x):  # it pays only in a compiled program
            return with_cases_last(lambda x: self._applied(x, key), x)
        return self.plain_outputs(x, key)

    def plain_outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        """`outputs`, by the user's own operations."""
        return self._applied(jnp.moveaxis(x, -1, 0), key).T

    def _applied(self, x: Array, key: Array | None) -> jax.Array:
        """(cases, outputs), from inputs with cases first."""
        params = jax.tree.map(jnp.asarray, self).params
        if key is not None and self.stochastic:
            key = jax_key(cast(Key, key))
        # Accelerators would round the factors of products, and then disagree with a CPU.
        chosen = jax.config.values["jax_default_matmul_precision"]
        with jax.default_matmul_precision(chosen or "highest"):
            f = self.apply(params, x, key) if self.stochastic else self.apply(params, x)
        if not isinstance(f, jax.Array | np.ndarray):
            raise TypeError(f"apply must return one array, not a {type(f).__name__}.")
        if f.ndim not in (1, 2) or f.shape[0] != x.shape[0]:
            raise ValueError(
                f"For x of shape {x.shape}, apply must return shape ({len(x)}, outputs), not "
                f"{f.shape}. If it is written for one case, wrap it in jax.vmap."
            )
        if f.dtype in COMPLEX:
            raise TypeError("apply returned complex numbers. Return their parts, or their size.")
        f = jnp.asarray(f, jax.dtypes.canonicalize_dtype(trees.float_type(self)))
        return f[:, None] if f.ndim == 1 else f

    def groups(self) -> tuple[Group, ...]:
        return self.layout.groups

    def shaped_inputs(self, x: Arrays) -> Arrays:
        if x.ndim == 0:
            raise ValueError("x must have an axis of cases.")
        return super().shaped_inputs(x)

    def output_count(self, x: Array) -> int:
        # With the true number of cases, so that an error quotes the user's own shapes.
        return own_code.eval_shape(Model.plain_outputs, *self.placeholders(x, len(x))).shape[0]

    def unit_count(self, x: Array) -> int:
        def numbers(cases: int) -> int:
            steps = jax.make_jaxpr(Model.plain_outputs)(*self.placeholders(x, cases)).eqns
            return sum(getattr(made.aval, "size", 0) for step in steps for made in step.outvars)

        per_case = numbers(3) - numbers(2)
        return max(per_case // NUMBERS_PER_UNIT, 1)

    def fixed_arrays(self, x: Array, penalty: Callable[[Any], Numeric] | None) -> tuple[int, ...]:
        with trees.precision_of(self):
            return fixed_positions(*self.placeholders(x, len(x)), penalty)

    def __repr__(self) -> str:
        if not hasattr(self.arrays[0], "shape"):
            return f"Model({self.arrays})"
        return f"Model({self.describe()}{f', members={len(self)}' if self.stack_shape else ''})"


def _is_trained(leaf: object) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _static(path: jax.tree_util.KeyPath, leaf: object) -> Hashable:
    if isinstance(leaf, jax.Array | np.ndarray):
        if not trees.is_traced(leaf) and jnp.isdtype(leaf.dtype, ("integral", "bool")):
            return Frozen(np.asarray(leaf).tobytes(), leaf.dtype, leaf.shape)
    elif isinstance(leaf, Hashable):
        return leaf
    raise TypeError(
        f"params{jax.tree_util.keystr(path)} is no float array, so it must be a constant that "
        "all members share. Close over it in apply; for random keys, pass stochastic=True."
    )


def _thawed(leaf: Hashable) -> object:
    if isinstance(leaf, Frozen):
        return jnp.asarray(np.frombuffer(leaf.data, leaf.dtype).reshape(leaf.shape))
    return leaf


Maker: TypeAlias = Callable[[jax.Array, int, int], Model]  # (key, inputs, outputs)


def draw_models(make: Maker, key: Key, members: int, x: Array, outputs: int) -> Model:
    """A stack in NumPy arrays, for inputs like `x`."""

    def one(key: jax.Array) -> Model:
        net = make(key, x.shape[1], outputs) if callable(make) else None
        if not isinstance(net, AnyModel):
            raise TypeError("model must be a function (key, inputs, outputs) that returns a Model.")
        return net

    nets = jax.vmap(one)(jax.random.split(jax_key(key), members))
    nets = jax.tree.map(lambda leaf: np.asarray(leaf, trees.default_float()), nets)
    if (count := nets.output_count(x)) != outputs:
        raise ValueError(
            f"For this y, apply must return shape {(len(x), outputs)}, not {(len(x), count)}. "
            "Use the number of outputs that the function model= is given."
        )
    return nets
