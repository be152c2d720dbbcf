"""A compiled program as bytes, which load on any device of the same kind."""

import io
import pickle
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.backend import get_compile_options

MOVABLE = ("cpu", "gpu")  # JAX's own cache, too, leaves a TPU's program with its device
ID_BYTES = 8


def to_bytes(program: jax.stages.Compiled, device: jax.Device) -> bytes:
    return device.id.to_bytes(ID_BYTES) + serialize(program)[0]


def from_bytes(
    content: bytes, lowered: jax.stages.Lowered, device: jax.Device
) -> jax.stages.Compiled:
    """What compiling `lowered` for `device` would give. It may raise anything."""
    compiled_for, pickled = int.from_bytes(content[:ID_BYTES]), content[ID_BYTES:]
    if compiled_for == device.id:
        return deserialize_and_load(
            pickled, lowered.in_tree, lowered.out_tree, device.client, [device]
        )
    # JAX has no function that loads on another device, so this depends on how it pickles. If that
    # changes, this raises, and the program is compiled again.
    (unloaded,) = (part for part in _Mover(pickled, device).load() if hasattr(part, "load"))
    return jax.stages.Compiled(unloaded.load(), [], lowered.args_info, lowered.out_tree)


class _Mover(pickle.Unpickler):
    """Puts `device` wherever a serialised program names the one that it was compiled for."""

    def __init__(self, pickled: bytes, device: jax.Device) -> None:
        super().__init__(io.BytesIO(pickled))
        self.device = device

    def persistent_load(self, reference: tuple[Any, ...]) -> object:
        kind, *content = reference
        client = self.device.client
        if kind != "exec":
            return {"device": self.device, "client": client}[kind]
        options = get_compile_options(1, 1, np.array([[self.device.id]]), backend=client)
        return client.deserialize_executable(*content, [self.device], options)
