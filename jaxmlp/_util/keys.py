"""Random numbers.

Each call of `jax.random` costs up to a second of compiling. So pure code hashes counters, which
gives the same numbers in NumPy and under `jit`, and code on the host draws with NumPy.
"""

import zlib
from numbers import Integral
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util.checks import count
from jaxmlp._util.namespace import numpy_for
from jaxmlp._util.surroundings import check_not_forked
from jaxmlp._util.types import Array, Key, Numeric

GOLDEN = np.uint32(0x9E3779B9)  # 2³² over the golden ratio, which spreads counters evenly
MULTIPLIERS = np.uint32(0x7FEB352D), np.uint32(0x846CA68B)  # of Wellons's lowbias32 hash
SECOND_WORD = 0x5BD1E995  # any constant that sets a key's second word apart from its first
MANTISSA = 23  # bits of a float32


def key_words(key: Key) -> Array:
    """The two uint32 words of a key, in NumPy unless it is traced.

    An int gives those of `jax.random.key(int)`.
    """
    check_not_forked()
    if isinstance(key, Integral):
        return np.array(divmod(count("key", key, 0, 2**63), 2**32), np.uint32)
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and jnp.ndim(key) == 0:
        words = _in_numpy_unless_traced(jax.random.key_data(cast(jax.Array, key)))
        if len(words) <= 2:
            return numpy_for(words).pad(words, (2 - len(words), 0))
        # Other implementations have four words, and every one must count.
        return words[-2:] ^ scramble(words[:2] ^ words[-2:], np.uint32(0))
    if dtype == np.uint32 and jnp.shape(key) == (2,):
        return _in_numpy_unless_traced(cast(jax.Array, key))
    if dtype is not None and jnp.issubdtype(dtype, jnp.integer) and jnp.ndim(key) == 0:
        if not isinstance(key, jax.core.Tracer):
            return key_words(int(key))
        return jnp.stack([key >> 16 >> 16, key]).astype(jnp.uint32)
    raise TypeError(f"key must be an int or one JAX key, not {key!r}.")


def _in_numpy_unless_traced(words: jax.Array) -> Array:
    return words if isinstance(words, jax.core.Tracer) else np.asarray(words)


def jax_key(key: Key) -> jax.Array:
    return jax.random.wrap_key_data(jnp.asarray(key_words(key)), impl="threefry2x32")


def generator(key: Key, purpose: str) -> np.random.Generator:
    """A NumPy generator; different purposes get independent streams."""
    return np.random.default_rng([*np.asarray(key_words(key)), zlib.crc32(purpose.encode())])


def scramble(seed: Numeric, counter: Numeric) -> Array:
    """Pseudo-random uint32s. For one seed, different counters give different ones."""
    xp = numpy_for(seed, counter)
    with np.errstate(over="ignore"):
        bits = xp.asarray(seed) + xp.asarray(counter).astype(np.uint32) * GOLDEN
        bits = (bits ^ (bits >> 16)) * MULTIPLIERS[0]
        bits = (bits ^ (bits >> 15)) * MULTIPLIERS[1]
    return bits ^ (bits >> 16)


def seed_of(key: Key) -> Array:
    """One uint32 that depends on the whole key."""
    words = key_words(key)
    return (words[1:] ^ (words[:1] * GOLDEN))[0]


def step_key(seed: Array, step: Numeric) -> Array:
    """A key of two words for one step of one member."""
    return jnp.stack([scramble(~seed, step), scramble(seed ^ SECOND_WORD, step)])


def random_bits(key: Key | Array, purpose: str, size: int) -> Array:
    """(size,) different uint32s. More of them begin with the same ones."""
    words = key_words(cast(Key, key))
    seed = scramble(words[0], np.uint32(zlib.crc32(purpose.encode())))
    return scramble(words[1], scramble(seed, numpy_for(words).arange(size, dtype=np.uint32)))


def uniforms(key: Key | Array, purpose: str, like: Array | jax.ShapeDtypeStruct) -> Array:
    """Inside (0, 1), in the shape and type of `like`."""
    bits = random_bits(key, purpose, like.size).reshape(like.shape)
    return ((bits >> (32 - MANTISSA)).astype(like.dtype) + 0.5) / 2**MANTISSA


def normals(key: Array, purpose: str, like: Array) -> jax.Array:
    return 2**0.5 * jax.lax.erf_inv(2 * uniforms(key, purpose, like) - 1)
