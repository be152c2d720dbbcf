"""What makes a class of formulas, such as a likelihood, into a pytree that any layer can call."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, as_record, checks, numpy_for, trees, varies_by_component
from jaxmlp.core.members import PerMember, check_members, distinct_members, varying
from jaxmlp.core.quantiles import draw_by_inversion

BUILT_IN: dict[str, Any] = {}  # the likelihoods' classes, by name
FOR_ONE_CASE = ("loss", "constant", "mean", "variance", "cdf")  # as users write them


@dataclass_transform(frozen_default=True)
class Formulas:
    """A subclass becomes a frozen dataclass and a pytree. `built_in=` names and records it.

    jaxmlp's own formulas take any leading axes. The user's see one case, and are wrapped here so
    that they take them too. So callers need not know who wrote the method that they call.
    """

    def __init_subclass__(cls, built_in: str | None = None) -> None:
        if built_in:
            BUILT_IN[built_in] = as_record(cls) if cls.__module__.startswith("jaxmlp.") else cls
        if "cdf" in vars(cls) and "draw" not in vars(cls):  # its parent's draws follow another cdf
            cls.draw = draw_by_inversion  # type: ignore[attr-defined]
        for name in FOR_ONE_CASE:
            method = inspect.getattr_static(cls, name)
            if not str(getattr(method, "__module__", "")).startswith("jaxmlp."):
                setattr(cls, name, for_each_component(method))
        if post_init := vars(cls).get("__post_init__"):
            cls.__post_init__ = _for_each_member(post_init)  # type: ignore[attr-defined]
        if Formulas not in cls.__bases__:
            trees.register(dataclasses.dataclass(frozen=True)(cls))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # What a user's __post_init__ derived from the fields is lost when JAX rebuilds this.
            derives = hasattr(type(self), "__post_init__") and not name.startswith("__")
            return object.__getattribute__(dataclasses.replace(self) if derives else self, name)


def _for_each_member(post_init: Callable[..., None]) -> Callable[..., None]:
    """Let a `__post_init__` that is written for plain numbers check each member's own."""

    @functools.wraps(post_init)
    def each(self: Any, *arguments: object) -> None:
        given = dict(vars(self))
        if not varying(given):
            return post_init(self, *arguments)
        check_members(given)
        if trees.is_traced(given):
            return None
        distinct, index = distinct_members(given)
        members = [object.__new__(type(self)) for _ in distinct]
        for member, fields in zip(members, distinct):
            vars(member).update(fields)
            post_init(member, *arguments)

        def joined(name: str, *values: Any) -> object:
            same = not varying(given.get(name)) and all(
                np.array_equal(values[0], v) for v in values
            )
            return values[0] if same else PerMember(np.stack(values), index)

        for field in dataclasses.fields(self):  # which it may have set
            values = (getattr(member, field.name) for member in members)
            vars(self)[field.name] = jax.tree.map(functools.partial(joined, field.name), *values)
        return None

    return each


def for_each_component(method: Any) -> Callable[..., Array]:
    """Let a JAX method that is written for one case take (members, cases, ...) arrays too.

    Fields of its object that have that shape are mapped along. NumPy arrays give a NumPy result,
    computed in float64.
    """

    @functools.wraps(method)
    def mapped(self: object, *arrays: Array, **named: Array) -> Array:
        if not any(map(varies_by_component, arrays)):
            return method.__get__(self, type(self))(*arrays, **named)
        leaves, structure = jax.tree.flatten((self, arrays))
        wide = {i: leaf for i, leaf in enumerate(leaves) if varies_by_component(leaf)}
        shape = jnp.broadcast_shapes(*(leaf.shape[:2] for leaf in wide.values()))
        xp = numpy_for(*wide.values())
        wide = {i: xp.broadcast_to(a, (*shape, a.shape[2])) for i, a in wide.items()}

        def one(component: dict[int, Array]) -> Array:
            filled = [component.get(i, leaf) for i, leaf in enumerate(leaves)]
            owner, arguments = jax.tree.unflatten(structure, filled)
            return jnp.ravel(method.__get__(owner, type(owner))(*arguments))

        if xp is jnp:
            return jax.vmap(jax.vmap(one))(wide)
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return np.asarray(jax.vmap(jax.vmap(one))(wide), float)

    return mapped


def check_positive_field(likelihood: object, name: str) -> None:
    value = getattr(likelihood, name)
    if isinstance(value, tuple | list):
        likelihood.__dict__[name] = value = np.asarray(value, float)
    checks.positive(name, value)


def check_targets(y: np.ndarray, impossible: np.ndarray, rule: str) -> None:
    if impossible.any():
        raise ValueError(f"y holds {y[impossible][0]:g}, but {rule}.")
