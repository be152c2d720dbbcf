"""What `from_optax` is given: a factory, numbers that are traced, and options that are not."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import jax
import numpy as np
import optax

from jaxmlp._util import trees
from jaxmlp.core import first_value, is_per_member, varying

Factory: TypeAlias = Callable[..., optax.GradientTransformation | optax.MultiSteps]
Options: TypeAlias = tuple[tuple[str, Hashable], ...]  # pairs of a keyword and its value

EXACT_WHOLE_NUMBERS = 2**24  # float32 holds all up to here
# The only functions that a file can name.
FACTORIES: dict[str, Factory] = {
    f"{module.__name__}.{name}": value
    for module in (optax.contrib, optax)
    for name, value in vars(module).items()
    if callable(value) and not name.startswith("_")
}


def name_of(factory: Factory) -> str | None:
    """Such as "optax.adamw". None for a function of the user's."""
    return next((name for name, known in FACTORIES.items() if known is factory), None)


def check_settings(factory: Factory, settings: Mapping[str, Any]) -> None:
    if not callable(factory):
        raise TypeError(
            "from_optax takes the function that makes the optimiser, and then its settings: "
            "from_optax(optax.adam, learning_rate=0.01), not from_optax(optax.adam(0.01))."
        )
    name, signature = name_of(factory), inspect.signature(factory)
    try:
        signature.bind_partial(**settings)  # a misspelt keyword would count as a missing one
        signature.bind(**settings)
    except TypeError as error:
        raise TypeError(
            f"{name or 'The factory'} takes {', '.join(signature.parameters)}: {error}."
        ) from None
    for keyword, value in settings.items():
        _check_value(keyword, value, takes_arrays=name is None)
    lengths = {key: len(node.index) for key, value in settings.items() for node in varying(value)}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{keyword} has {length:,}" for keyword, length in lengths.items())
        raise ValueError(
            f"Each per_member must have one value for each member, but {counts}. "
            "For every combination, use sweep."
        )


def _check_value(keyword: str, value: Any, takes_arrays: bool) -> None:
    is_array = isinstance(value, list) or getattr(value, "shape", ()) != ()
    is_key = getattr(value, "dtype", None) == np.uint32
    holds_numbers = is_array and all(_is_real(leaf) for leaf in jax.tree.leaves(value))
    if holds_numbers and not (takes_arrays or is_key):
        raise ValueError(f"{keyword} got a list or array. For one per member, use per_member.")
    if any(node.values.ndim != 1 for node in varying(value)):
        raise ValueError(f"{keyword} takes one number for each member, not an array for each.")
    if are_numbers(value):
        if not trees.is_traced(value) and any(np.isnan(a).any() for a in jax.tree.leaves(value)):
            raise ValueError(f"{keyword} must be a number, not NaN.")
    elif varies(value):
        raise ValueError(
            f"{keyword} holds a traced or per_member value among others that are no numbers. "
            "Write a factory that takes that number by a keyword of its own."
        )


def _is_real(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | jax.Array):
        return jax.dtypes.issubdtype(leaf.dtype, np.number)
    return isinstance(leaf, Real) and not isinstance(leaf, bool)


def are_numbers(value: object) -> bool:
    """Whether it is a number, or a tree of them such as `betas`. The rest are options."""

    def is_number(leaf: Any) -> bool:
        if isinstance(leaf, Integral) and abs(int(leaf)) > EXACT_WHOLE_NUMBERS:
            return False
        return is_per_member(leaf) or (_is_real(leaf) and (np.ndim(leaf) == 0 or varies(leaf)))

    leaves = jax.tree.leaves(value, is_per_member)
    return bool(leaves) and all(map(is_number, leaves))


def varies(value: object) -> bool:
    return trees.is_traced(value) or bool(varying(value))


def are_whole(value: object) -> bool:
    return all(
        np.issubdtype(leaf.dtype, np.integer) if trees.is_traced(leaf) else np.all(leaf % 1 == 0)
        for leaf in jax.tree.leaves(value)
    )


def example_of(value: object) -> object:
    """With Python's numbers, as one member might have them."""

    def example(leaf: Any) -> float:
        if trees.is_traced(leaf):
            return 2 if are_whole(leaf) else 0.5
        number = float(first_value(leaf))
        return int(number) if number.is_integer() else number

    return jax.tree.map(example, value, is_leaf=is_per_member)


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    value: object


@dataclass(frozen=True)
class _Tree:
    """An option such as a schedule or a mask, in a form that can be hashed."""

    structure: jax.tree_util.PyTreeDef
    leaves: tuple[Hashable, ...]


def is_plain(value: object) -> bool:
    """Whether a file can hold it."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def as_option(value: Any) -> Hashable:
    def hashable(leaf: Any) -> Hashable:
        if isinstance(leaf, np.generic) or (_is_real(leaf) and np.ndim(leaf) == 0):
            return np.asarray(leaf).item()
        try:
            hash(leaf)
        except TypeError:
            return _ByIdentity(leaf)
        return leaf

    leaves, structure = jax.tree.flatten(value)
    option = _Tree(structure, tuple(map(hashable, leaves)))
    value = from_option(option)
    return value if is_plain(value) else option


def from_option(option: Hashable) -> object:
    if not isinstance(option, _Tree):
        return option
    leaves = (leaf.value if isinstance(leaf, _ByIdentity) else leaf for leaf in option.leaves)
    return jax.tree.unflatten(option.structure, leaves)
