"""Classes that have an order, such as grades."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, numpy_for
from jaxmlp.core import Categorical, Likelihood, check_targets, softplus


class Ordinal(Likelihood, built_in="ordinal"):
    """P(y ≤ k) = 1 / (1 + exp(f₀ - cₖ)), for y in 0, 1, ..., with one output fewer than classes.

    The cutpoints c have a mean of 0, and the gaps between them are the softplus of the other
    outputs. `fit(hidden=())` keeps those the same for all cases, which is proportional odds.

    >>> jm.Ordinal().mean(np.array([0.0, np.log(8)])).round(2).tolist()
    [0.25, 0.5, 0.25]
    """

    link_function = "cumulative logit"

    def cutpoints(self, f: Array) -> Array:
        xp = numpy_for(f)
        sums = xp.concatenate([0 * f[..., :1], xp.cumsum(softplus(f[..., 1:]), axis=-1)], axis=-1)
        return sums - sums.mean(axis=-1, keepdims=True)

    def losses(self, f: Array) -> Array:
        """Of every class. σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), in which nothing cancels."""
        xp, z, zero = numpy_for(f), self.cutpoints(f) - f[..., :1], 0 * f[..., :1]
        factors = [softplus(-z), zero], [zero, softplus(z)], [zero, softplus(-f[..., 1:]), zero]
        return sum(xp.concatenate(parts, axis=-1) for parts in factors)

    def loss(self, f: Array, y: Array) -> Array:
        xp = numpy_for(f, y)
        codes = xp.arange(f.shape[-1] + 1, dtype=f.dtype).reshape(*[1] * (f.ndim - 1), -1)
        return xp.sum(xp.where(codes == y, self.losses(f), 0), axis=-1, keepdims=True)

    def mean(self, f: Array) -> Array:
        return numpy_for(f).exp(-self.losses(f))

    draw = Categorical.draw

    def fisher(self, f: Array, y: Array) -> Array:
        slopes = jax.jacfwd(self.losses)(f)
        return jnp.einsum("k,ki,kj->ij", self.mean(f), slopes, slopes, precision="highest")

    def check(self, y: np.ndarray, outputs: int) -> None:
        rule = f"Ordinal with {outputs} output(s) takes the codes 0 to {outputs}"
        check_targets(y, (y < 0) | (y > outputs) | (y % 1 != 0), rule)

    def target_count(self, outputs: int) -> int:
        return 1
