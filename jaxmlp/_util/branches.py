"""Branches that still save work under `vmap`, which would otherwise take both sides of each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util.loops import as_one_call, without_closure
from jaxmlp._util.types import Array, Tree


@jax.custom_batching.custom_vmap
def for_any_member(flags: Array) -> Array:
    """One flag for all that any `vmap` maps over. So a branch on it stays a branch."""
    return jnp.any(flags)


for_any_member.def_vmap(lambda size, is_mapped, flags: (for_any_member(flags), False))


def when_due(is_due: Array, function: Callable[[], Tree]) -> Tree:
    """`function()`, for work that few members need at a time. Others must ignore their results.

    A CPU takes the members that are due one by one. An accelerator takes all, if any is due.
    """
    opened, closure = without_closure(as_one_call(function))
    shapes = jax.eval_shape(opened, closure)

    def blank(*members: int) -> Tree:
        return jax.tree.map(lambda a: lax.full((*members, *a.shape), 0, a.dtype), shapes)

    def branch(is_due: Array, closure: list) -> Tree:
        return lax.cond(is_due, functools.partial(opened, closure), blank)

    def in_turn(members: int, are_mapped: list, is_due: Array, closure: list) -> tuple[Tree, Tree]:
        def next_due(after: Array | int) -> Array:
            places = jnp.arange(members, dtype=jnp.int32)
            return jnp.min(jnp.where(is_due & (places > after), places, members))

        def fill_in(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            member, results = carry
            place = {"index": member, "axis": 0, "allow_negative_indices": False}
            take = functools.partial(lax.dynamic_index_in_dim, keepdims=False, **place)
            put = functools.partial(lax.dynamic_update_index_in_dim, **place)
            own = [
                take(array) if mapped else array for array, mapped in zip(closure, are_mapped[1])
            ]
            return next_due(member), jax.tree.map(put, results, opened(own))

        first = next_due(-1), blank(members)
        results = lax.while_loop(lambda carry: carry[0] < members, fill_in, first)[1]
        return results, jax.tree.map(lambda _: True, results)

    if jax.default_backend() != "cpu":
        return branch(for_any_member(is_due), closure)
    one_by_one = jax.custom_batching.custom_vmap(branch)
    one_by_one.def_vmap(in_turn)
    return one_by_one(is_due, closure)
