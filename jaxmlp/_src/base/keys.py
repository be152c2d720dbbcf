"""Random numbers. Each `jax.random` call site costs up to a second of compiling, so the host
draws with NumPy, and the training loop hashes counters."""

import zlib
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base.checks import count
from jaxmlp._src.base.types import Array, Key


def key_words(key: Key) -> Array:
    """The two uint32 words of a key. An int gives those of `jax.random.key(int)`."""
    if isinstance(key, Integral):
        return np.array(divmod(count("key", key, 0, 2**63), 2**32), np.uint32)
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and jnp.ndim(key) == 0:
        return jax.random.key_data(key)[-2:]  # type: ignore[arg-type]
    if dtype == np.uint32 and jnp.shape(key) == (2,):
        return key
    if dtype is not None and jnp.issubdtype(dtype, jnp.integer) and jnp.ndim(key) == 0:
        return jnp.array([0, key], jnp.uint32)
    raise TypeError(f"key must be an int or one JAX key, not {key!r}.")


def generator(key: Key, purpose: str) -> np.random.Generator:
    """A NumPy generator; different purposes get independent streams."""
    return np.random.default_rng([*np.asarray(key_words(key)), zlib.crc32(purpose.encode())])


def scramble(seed: Array, counter: Array) -> Array:
    """Pseudo-random uint32s, one per counter (the constants of Wellons's lowbias32 hash)."""
    bits = seed + jnp.asarray(counter).astype(jnp.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)
    return bits ^ (bits >> 16)
