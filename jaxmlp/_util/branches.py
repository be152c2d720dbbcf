"""Branches that still save work under `vmap`, which would otherwise take both sides of each."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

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
    The results are floats and flags. They travel as one vector, which compiles sooner.
    """
    opened, closure = without_closure(as_one_call(function))
    shapes = jax.eval_shape(opened, closure)
    blank, unravel = ravel_pytree(jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes))
    size, dtype = len(blank), blank.dtype

    def work(closure: list) -> Array:
        return ravel_pytree(opened(closure))[0]

    def branch(is_due: Array, closure: list) -> Array:
        return lax.cond(is_due, work, lambda _: jnp.zeros(size, dtype), closure)

    def in_turn(members: int, are_mapped: list, is_due: Array, closure: list) -> tuple[Array, bool]:
        def next_due(start: Array | int) -> Array:
            places = jnp.arange(members, dtype=jnp.uint32)
            return jnp.min(jnp.where(is_due & (places >= start), places, members))

        def fill_in(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            member, results = carry
            take = partial(lax.dynamic_index_in_dim, index=member, keepdims=False)
            own = [take(a) if is_mapped else a for a, is_mapped in zip(closure, are_mapped[1])]
            results = lax.dynamic_update_index_in_dim(results, work(own), member, 0)
            return next_due(member + 1), results

        first = next_due(0), jnp.zeros((members, size), dtype)
        return lax.while_loop(lambda carry: carry[0] < members, fill_in, first)[1], True

    if jax.default_backend() != "cpu":
        return unravel(branch(for_any_member(is_due), closure))
    one_by_one = jax.custom_batching.custom_vmap(branch)
    one_by_one.def_vmap(in_turn)
    return unravel(one_by_one(is_due, closure))
