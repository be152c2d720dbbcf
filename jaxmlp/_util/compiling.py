"""From a lowered program to one that runs: compiled once on each machine, and then loaded."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import secrets
import sys
from typing import Any, TypeAlias

import jax
import jaxlib

from jaxmlp._util import disk_cache, executables, machine

Value: TypeAlias = str | int | bool
Options: TypeAlias = tuple[tuple[str, Value], ...]
# A callback belongs to this process, and an array of constants may be the user's data. The
# exception is up to four integers, which is how JAX writes an index.
NOT_FOR_DISK = re.compile(
    r'callback|jax\.const|constant dense(_resource|<["\[]).*: tensor<(?![1-4]xu?i32>)'
)
IDLE_OPTION = "xla_cpu_collective_timeout_seconds"  # no program has a collective
# The settings that say where a program runs, and not what it is.
PLACEMENT = re.compile(r"jax_(default_device|num_cpu_devices|\w+_visible_devices)")


def load_or_compile(
    lowered: jax.stages.Lowered, options: Options, device: jax.Device
) -> jax.stages.Compiled:
    """The `options` are tuned for a CPU, and an accelerator gets none of them."""
    options = options if device.platform == "cpu" else ()
    folder, text = disk_cache.folder(), lowered.as_text()
    if folder is None or NOT_FOR_DISK.search(text):
        return compile_with(lowered, options)

    arrays = jax.tree.leaves((lowered.in_avals, lowered.out_info))
    types = [(a.shape, a.dtype, a.weak_type) for a in arrays]  # the text omits weak types
    key = hashlib.sha256(repr((text, types, options, _toolchain(device))).encode()).hexdigest()
    # JAX does not say what these two may raise, and no failure of theirs needs to stop a fit.
    if kept := disk_cache.read(folder, key):
        with contextlib.suppress(Exception):
            return executables.from_bytes(kept, lowered, device)
    if not _is_known(IDLE_OPTION, 1):
        return compile_with(lowered, options)
    # A program from JAX's own cache would be serialised without its kernels. With a random value
    # among the options, that cache has no answer.
    program = compile_with(lowered, (*options, (IDLE_OPTION, 1 + secrets.randbelow(2**30))))
    with contextlib.suppress(Exception):
        disk_cache.write(folder, key, executables.to_bytes(program, device))
    return program


def _toolchain(device: jax.Device) -> tuple[object, ...]:
    """All that decides the machine code, besides the program and its options."""
    versions = sys.version, jax.__version__, jaxlib.__version__, device.client.platform_version
    hardware = platform.machine(), machine.processor(), device.device_kind
    settings = sorted(item for item in jax.config.values.items() if not PLACEMENT.match(item[0]))
    bound_to = None if device.platform in executables.MOVABLE else device.id
    return versions, hardware, os.environ.get("XLA_FLAGS"), settings, bound_to


def compile_with(lowered: jax.stages.Lowered, options: Options) -> jax.stages.Compiled:
    """With those `options` that this release of JAX knows. Usually that is all of them."""
    given: dict[str, Any] = dict(options)
    try:
        return lowered.compile(given)
    except jax.errors.JaxRuntimeError:
        return lowered.compile(
            {name: given[name] for name, value in options if _is_known(name, value)}
        )


@functools.cache
def _is_known(name: str, value: Value) -> bool:
    """Whether this release of JAX takes this compiler option: an unknown one is an error."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
