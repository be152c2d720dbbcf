"""Compiled programs, in a cache of bounded size.

`jax.jit` keeps a program for every shape for ever, and each holds hundreds of the 65,530 memory
maps that Linux allows. Compiling ahead also binds a program to the caller's JAX settings, which
a worker thread would not see.
"""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jaxmlp._util.compiling import Options, load_or_compile

MOST_PROGRAMS = 64
# For a program that runs so little that optimising it would take longer than it saves.
UNOPTIMISED: Options = (("xla_backend_optimization_level", 0),)
Result = TypeVar("Result")


def compiled(
    function: Callable[..., Result],
    *arguments: object,
    options: Options = (),
    donate: tuple[int, ...] = (),
) -> Callable[..., Result]:
    """`function`, compiled for arguments of these shapes, types and devices."""
    slot = _slot((function, options, donate, _signature(arguments)))
    if not slot:
        slot.append(_compiler(function, arguments, options, donate)())
    return slot[0].result() if isinstance(slot[0], Future) else slot[0]


def compile_ahead(function: Callable[..., Result], *arguments: object) -> None:
    """Begin to compile it in another thread, for a later `call`. Tracing leaves a core idle."""
    slot = _slot((function, (), (), _signature(arguments)))
    if not slot:
        pool = ThreadPoolExecutor(1)
        slot.append(pool.submit(_compiler(function, arguments, (), ())))
        pool.shutdown(wait=False)


def _compiler(
    function: Callable[..., Result],
    arguments: tuple[object, ...],
    options: Options,
    donate: tuple[int, ...],
) -> Callable[[], jax.stages.Compiled]:
    """Trace `function` now, under this thread's settings. What is left to do may be done in any."""
    # JAX's own caches hold a function weakly, so a fresh wrapper lets them forget it.
    fresh = functools.wraps(function)(lambda *arguments: function(*arguments))
    # With its unused arguments, the program's text says which of them it reads.
    lowered = jax.jit(fresh, donate_argnums=donate, keep_unused=True).lower(*arguments)
    return functools.partial(load_or_compile, lowered, options, _device_of(arguments))


def call(function: Callable[..., Result], *arguments: object, options: Options = ()) -> Result:
    """`function` of arrays, compiled, with its result in NumPy."""
    if jax.config.values["jax_transfer_guard"]:
        arguments = jax.device_put(arguments)
    return jax.device_get(compiled(function, *arguments, options=options)(*arguments))


def result_shapes(function: Callable[..., Result], *arguments: object) -> Result:
    """`jax.eval_shape`, which is remembered."""
    slot = _slot((function, _signature(arguments)))
    if not slot:
        slot.append(jax.eval_shape(function, *arguments))
    return slot[0]


def power_of_two(count: int, least: int) -> int:
    """The size to pad `count` to, so that similar sizes share a program."""
    return max(1 << max(count - 1, 0).bit_length(), least)


def _device_of(arguments: object) -> jax.Device:
    """Where JAX runs a program: with the arguments that were put somewhere, or else by default."""
    leaves = jax.tree.leaves(arguments)
    placed = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed]
    return next(iter((placed[0] if placed else jax.device_put(0)).devices()))


def _signature(arguments: object) -> Hashable:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple((a.shape, a.dtype, getattr(a, "sharding", None)) for a in leaves)
    return structure, types, _settings()


def _settings() -> tuple[Hashable, ...]:
    """JAX's settings as part of a key. Any that cannot be hashed, such as a dict, go by text."""
    values = tuple(jax.config.values.values())
    try:
        hash(values)
    except TypeError:
        return tuple(map(repr, values))
    return values


@functools.lru_cache(MOST_PROGRAMS)
def _slot(key: Hashable) -> list[Any]:
    return []
