"""Loops that `jax.grad` can pass through, and whose bodies are compiled only once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxmlp._util.chunks import IN_CACHE
from jaxmlp._util.types import Array, Numeric, Tree

LAST_STEP = 1e-10  # relative; Newton's next one would be lost in rounding


def without_closure(function: Callable[..., Any], *example: Any) -> tuple[Callable[..., Any], list]:
    """`function`, taking the arrays that it closes over as its first argument; and those arrays.

    A custom derivative sees only arguments. `jax.closure_convert` would leave the integers behind.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    jaxpr, structure = traced.jaxpr, jax.tree.structure(shapes)

    def opened(closure: list, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(jaxpr, closure, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, results)

    return opened, list(traced.consts)


def as_one_call(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`vmap` goes over the body of a loop or a branch several times, but over a call only once.

    The wrapper is new each time, so that JAX recalls no earlier trace of `function`.
    """
    return jax.jit(lambda *arguments: function(*arguments))


def while_loop(
    goes_on: Callable[[Tree], Array], body: Callable[[Tree], Tree], first: Tree, bound: int | None
) -> Tree:
    """`lax.while_loop`. With a static `bound` on its iterations, it has a reverse derivative too.

    That keeps the state before each iteration, and computes the iteration again on its way back.
    Without a derivative, this costs nothing.
    """
    if bound is None:
        return lax.while_loop(goes_on, as_one_call(body), first)
    (test, of_test), (iterate, of_body) = (without_closure(f, first) for f in (goes_on, body))

    @jax.custom_jvp
    def loop(of_test: list, of_body: list, first: Tree) -> Tree:
        return lax.while_loop(
            functools.partial(test, of_test),
            as_one_call(functools.partial(iterate, of_body)),
            first,
        )

    def unrolled(of_test: list, of_body: list, first: Tree) -> Tree:
        @functools.partial(jax.checkpoint, prevent_cse=False)  # which a scan makes needless
        def iterate_or_rest(state: Tree, _: None) -> tuple[Tree, None]:
            go_on = functools.partial(iterate, of_body)
            return lax.cond(test(of_test, state), go_on, lambda state: state, state), None

        return lax.scan(iterate_or_rest, first, length=bound)[0]

    loop.defjvp(lambda values, changes: jax.jvp(unrolled, values, changes))
    return loop(of_test, of_body, first)


def fori_loop(
    begin: Numeric,
    end: Numeric,
    body: Callable[[Array, Tree], Tree],
    first: Tree,
    bound: int | None,
) -> Tree:
    """`lax.fori_loop`, likewise."""
    if bound is None:
        return lax.fori_loop(begin, end, as_one_call(body), first)

    def iterate(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        return carry[0] + 1, body(*carry)

    return while_loop(lambda carry: carry[0] < end, iterate, (jnp.asarray(begin), first), bound)[1]


def fixed_point(function: Callable[[Array], Array], value: Array, steps: int) -> Array:
    """Up to so many `steps` of Newton's method. It stops early if the value settles.

    A traced value takes all of them, in a loop that stays one even under `disable_jit`.
    """
    if isinstance(value, jax.core.Tracer):
        with jax.disable_jit(False):
            return lax.fori_loop(0, steps, lambda _, value: function(value), value)
    for _ in range(steps):
        before, value = value, function(value)
        if (abs(value - before) <= LAST_STEP * abs(value)).all():
            break
    return value


def summed(term: Callable[..., Array], like: Array, *lists: np.ndarray) -> Array:
    """`sum(map(term, *lists))`, for an elementwise `term` whose result is an array `like` this."""
    if isinstance(like, jax.Array):
        return jax.vmap(term)(*(jnp.asarray(one, like.dtype) for one in lists)).sum(axis=0)
    if like.size * len(lists[0]) > IN_CACHE:  # one term at a time takes little memory
        return sum(map(term, *lists))
    stacked = (
        one.reshape(len(one), *[1] * (like.ndim + 1 - one.ndim), *one.shape[1:]) for one in lists
    )
    return term(*stacked).sum(axis=0)


@jax.custom_batching.custom_vmap
def for_any_member(flags: Array) -> Array:
    """One flag for all that any `vmap` maps over. So a branch on it stays a branch."""
    return jnp.any(flags)


for_any_member.def_vmap(lambda size, is_mapped, flags: (for_any_member(flags), False))


def mapped_with(causes: object, tree: Tree) -> Tree:
    """`tree`, all of which a `vmap` maps over if it maps over any of the `causes`.

    Otherwise `vmap` finds out which parts of a loop's state to map by tracing it again and again.
    """
    each = _true_for_each(lax.stop_gradient(jax.tree.leaves(causes)))
    return jax.tree.map(lambda leaf: lax.select(each, leaf, leaf), tree)


@jax.custom_batching.custom_vmap
def _true_for_each(causes: list[Array]) -> Array:
    return jnp.array(True)


_true_for_each.def_vmap(lambda size, _, causes: (jnp.full(size, _true_for_each(causes)), True))


@jax.custom_jvp
def with_derivative_of(source: Array, value: Array) -> Array:
    """`value`, whose derivative is that of `source`."""
    return value


with_derivative_of.defjvps(lambda change, value, *_: jnp.broadcast_to(change, value.shape), None)
