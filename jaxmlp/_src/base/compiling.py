"""From a lowered program to one that runs: compiled once on each machine, and then loaded."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import secrets
import sys
from typing import TypeAlias

import jax
import jaxlib
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from jaxmlp._src.base import disk_cache, machine

Value: TypeAlias = str | int | bool
Options: TypeAlias = tuple[tuple[str, Value], ...]
# A callback belongs to this process, and an array of constants may be the user's data. The
# exception is up to four integers, which is how JAX writes an index.
NOT_FOR_DISK = re.compile(r'callback|constant dense(_resource|<["\[]).*: tensor<(?![1-4]xu?i32>)')
DISABLED_PASSES = "xla_disable_hlo_passes"


def load_or_compile(
    lowered: jax.stages.Lowered, options: Options, device: jax.Device
) -> jax.stages.Compiled:
    folder, text = disk_cache.folder(), lowered.as_text()
    if folder is None or NOT_FOR_DISK.search(text):
        return lowered.compile(_known(options))

    key = hashlib.sha256(repr((text, options, _toolchain(device))).encode()).hexdigest()
    # JAX does not say what these two may raise, and no failure of theirs needs to stop a fit.
    if kept := disk_cache.read(folder, key):
        with contextlib.suppress(Exception):
            return deserialize_and_load(
                kept, lowered.in_tree, lowered.out_tree, device.client, [device]
            )
    program = lowered.compile(_never_seen(_known(options)))
    with contextlib.suppress(Exception):
        disk_cache.write(folder, key, serialize(program)[0])
    return program


def _toolchain(device: jax.Device) -> tuple[object, ...]:
    """All that decides the machine code, besides the program and its options."""
    versions = sys.version, jax.__version__, jaxlib.__version__, device.client.platform_version
    hardware = platform.machine(), machine.processor(), device.device_kind, device.id
    return versions, hardware, os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())


def _never_seen(options: dict[str, Value]) -> dict[str, Value]:
    """Options that JAX's own cache, if the user has it on, cannot answer.

    A program that came from there would be serialised without its kernels. So they also turn off
    a compiler pass of a random name, which changes nothing.
    """
    passes = f"{secrets.token_hex(8)},{options.get(DISABLED_PASSES, '')}"
    return options | {DISABLED_PASSES: passes.rstrip(",")}


def _known(options: Options) -> dict[str, Value]:
    return {name: value for name, value in options if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: Value) -> bool:
    """Whether this release of JAX takes a compiler option: an unknown one is an error."""
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
