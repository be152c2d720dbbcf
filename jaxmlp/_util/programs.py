"""Compiled programs, in a cache of bounded size.

`jax.jit` keeps a program for every shape for ever, and each holds hundreds of the 65,530 memory
maps that Linux allows. Compiling ahead also binds a program to the caller's JAX settings, which
a worker thread would not see.

JAX finds a program by the identity of the functions in it. But a function of the user's may read a
variable that has since changed, and equal code may be made anew. So a program that holds such code
is found by what that code traces to now.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from jaxmlp._util.compiling import Options, load_or_compile
from jaxmlp._util.loops import without_closure
from jaxmlp._util.outlines import FlatResult, Outline, call_flat
from jaxmlp._util.own_code import Trace, has_own_code, one_call, remembered, trace

MOST_PROGRAMS = 64
# For a program that runs so little that optimising it would take longer than it saves.
UNOPTIMISED: Options = (("xla_backend_optimization_level", 0),)
# XLA's older emitter compiles kernels sooner, but large ones run slower. jax 0.12 no longer has it.
QUICK_KERNELS: Options = (("xla_cpu_use_fusion_emitters", False),) * (
    jax.__version_info__ < (0, 12)
)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# Traces all of the user's code that a program runs. None traces the whole program, which is slower.
Code: TypeAlias = Callable[[], Trace] | None


def compiled(
    function: Callable[..., Result],
    *arguments: object,
    options: Options = (),
    donate: tuple[int, ...] = (),
    code: Code = None,
) -> Callable[..., Result]:
    """`function`, compiled for arguments of these shapes, types and devices."""
    structure, types = _signature(arguments)
    key = function, options, donate, types
    if not has_own_code(structure):
        slot = _slot((key, structure))
        if not slot:
            slot.append(_compiler(function, arguments, options, donate)())
        return slot[0].result() if isinstance(slot[0], Future) else slot[0]

    def build(outline: Outline) -> Callable[..., FlatResult]:
        flat = functools.partial(call_flat, function, outline)
        flat.__name__ = function.__name__  # type: ignore[attr-defined]
        return _compiler(flat, _flat(arguments), options, donate)()

    program, outline = _shared(key, structure, code or (lambda: trace(function, *arguments)), build)
    return lambda *arguments: program(*_flat(arguments)).with_code_of(outline)


def compile_ahead(
    function: Callable[..., Result], *arguments: object, options: Options = ()
) -> None:
    """Begin to compile it in another thread, for a later `call`. Tracing leaves a core idle."""
    structure, types = _signature(arguments)
    key = function, options, (), types
    if not has_own_code(structure) and not (slot := _slot((key, structure))):
        pool = ThreadPoolExecutor(1)
        slot.append(pool.submit(_compiler(function, arguments, options, ())))
        pool.shutdown(wait=False)


def _shared(
    key: Hashable,
    structure: PyTreeDef,
    code: Callable[[], Trace],
    build: Callable[[Outline], Result],
) -> tuple[Result, Outline]:
    """What `build` made for code that traces alike. A public call looks for it only once."""
    known = remembered()
    if (key, structure) not in known:
        outline, traced = Outline(structure), code()
        slot = [] if traced.holds_tracers else _slot((key, outline, traced))
        made = slot[0] if slot else build(outline)
        # The code may have changed since this call first traced it, as in a stream's generator.
        with one_call(afresh=True):
            if not slot and code() == traced:
                slot.append(made)
        known[key, structure] = made, outline
    return known[key, structure]


def _flat(arguments: tuple[object, ...]) -> tuple[list[Any], ...]:
    return tuple(map(jax.tree.leaves, arguments))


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


def call(
    function: Callable[..., Result], *arguments: object, options: Options = (), code: Code = None
) -> Result:
    """`function` of arrays, compiled, with its result in NumPy."""
    return call_each(function, [arguments], options=options, code=code)[0]


def call_each(
    function: Callable[..., Result],
    calls: Sequence[tuple[object, ...]],
    *,
    options: Options = (),
    code: Code = None,
) -> list[Result]:
    """`call` for several sets of arguments of the same shapes. All start before any is fetched."""
    if is_guarded := jax.config.jax_transfer_guard:  # type: ignore[attr-defined]
        calls = jax.device_put(calls)
    program = compiled(function, *calls[0], options=options, code=code)
    results = [program(*arguments) for arguments in calls]
    if is_guarded or jax.default_backend() != "cpu":
        return jax.device_get(results)
    return jax.tree.map(np.asarray, results)  # which is quicker where there is nothing to copy


def result_shapes(function: Callable[..., Result], *arguments: object, code: Code = None) -> Result:
    """`jax.eval_shape`, which is remembered."""
    structure, types = _signature(arguments)
    if not has_own_code(structure):
        slot = _slot((function, types, structure))
        if not slot:
            slot.append(jax.eval_shape(function, *arguments))
        return slot[0]

    def build(outline: Outline) -> FlatResult:
        return jax.eval_shape(functools.partial(call_flat, function, outline), *_flat(arguments))

    shapes, outline = _shared(
        (function, types), structure, code or (lambda: trace(function, *arguments)), build
    )
    return shapes.with_code_of(outline)


def remember(
    function: Callable[..., Result], *arguments: object, code: Callable[[], Trace]
) -> Result:
    """`function` of the shapes in `arguments`, whose result holds no code and is not changed."""
    structure, types = _signature(arguments)
    return _shared((function, types), structure, code, lambda _: function(*arguments))[0]


def jit(
    code: Callable[..., Trace],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """`jax.jit` for a pure function that may be given the user's code. Keywords are static.

    `code` takes the positional arguments, and traces all of the user's code that the function runs.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        parameters = inspect.signature(function).parameters.values()
        keywords = [given.name for given in parameters if given.kind is given.KEYWORD_ONLY]
        plain = jax.jit(function, static_argnames=keywords)

        @functools.wraps(function)
        def jitted(*arguments: Arguments.args, **static: Arguments.kwargs) -> Result:
            structure = jax.tree.structure(arguments)
            if not has_own_code(structure):
                return plain(*arguments, **static)
            program, outline = _shared(
                (function, *static.items()),
                structure,
                lambda: code(*arguments),
                lambda _: _flat_jit(functools.partial(function, **static)),
            )
            return program(outline, *_flat(arguments)).with_code_of(outline)

        return jitted

    return decorate


def _flat_jit(function: functools.partial[Any]) -> Callable[..., FlatResult]:
    """It takes the outline at each call, so that new shapes are traced with the caller's code."""

    def flat(outline: Outline, *leaves: list[Any]) -> FlatResult:
        opened, closure = without_closure(lambda: call_flat(function, outline, *leaves))
        # JAX may compile this trace again, after the user has changed an array in place.
        return opened([np.copy(a) if isinstance(a, np.ndarray) else a for a in closure])

    flat.__name__ = function.func.__name__
    return jax.jit(flat, static_argnums=0)


def power_of_two(count: int, least: int) -> int:
    """The size to pad `count` to, so that similar sizes share a program."""
    return max(1 << max(count - 1, 0).bit_length(), least)


def _device_of(arguments: object) -> jax.Device:
    """Where JAX runs a program: with the arguments that were put somewhere, or else by default."""
    leaves = jax.tree.leaves(arguments)
    placed = [leaf for leaf in leaves if isinstance(leaf, jax.Array) and leaf.committed]
    return next(iter((placed[0] if placed else jax.device_put(0)).devices()))


def _signature(arguments: object) -> tuple[PyTreeDef, Hashable]:
    leaves, structure = jax.tree.flatten(arguments)
    types = tuple((a.shape, a.dtype, getattr(a, "sharding", None)) for a in leaves)
    return structure, (types, _settings())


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
