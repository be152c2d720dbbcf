"""What the host side needs of the process around it, whatever the caller has set."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import jax
from threadpoolctl import threadpool_limits

from jaxmlp._util.own_code import one_call

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Training runs compiled programs, in which NaN stands for "no score" and infinity for "no limit".
SWITCHED_OFF: dict[str, Callable[[bool], contextlib.AbstractContextManager[object]]] = {
    "jax_disable_jit": jax.disable_jit,
    "jax_debug_nans": jax.debug_nans,
    "jax_debug_infs": jax.debug_infs,
}

_forked_from_running_jax = False


@contextlib.contextmanager
def host_settings() -> Iterator[None]:
    """JAX's settings for work that places and compiles its own programs, in this thread only."""
    check_not_forked()
    with contextlib.ExitStack() as stack:
        stack.enter_context(one_call())
        for name, setting in SWITCHED_OFF.items():
            if getattr(jax.config, name):
                stack.enter_context(setting(False))
        if not jax.sharding.get_abstract_mesh().empty:
            with contextlib.suppress(ValueError):  # under jit, the mesh is the caller's to keep
                stack.enter_context(jax.set_mesh(None))
        yield


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a public function under `host_settings`, with the user's code as it is now."""

    # As a decorator, contextlib would add a frame of its own, which warnings would then point at.
    @functools.wraps(function)
    def entered(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with one_call(afresh=True), host_settings():
            return function(*arguments, **options)

    return entered


def check_not_forked() -> None:
    if _forked_from_running_jax:
        raise RuntimeError(
            "This process was forked from one in which JAX had started. JAX's threads do not "
            "survive a fork, so this call would hang. Spawn the process instead, as with "
            'multiprocessing.get_context("spawn").'
        )


def _jax_has_started() -> bool:
    """JAX's only public sign of it is that the number of devices can no longer be changed."""
    devices = jax.config.values["jax_num_cpu_devices"]
    try:
        jax.config.update("jax_num_cpu_devices", abs(devices) + 1)
    except RuntimeError:
        return True
    jax.config.update("jax_num_cpu_devices", devices)
    return False


def _note_fork() -> None:
    global _forked_from_running_jax
    _forked_from_running_jax = _jax_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class _OneBlasThread:
    """BLAS has one setting for the whole process, so only the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.close()


one_blas_thread = _OneBlasThread()
