"""Backpropagation by hand, as the lecture derives it. Training uses `jax.grad`, which agrees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, ArrayLike, as_record
from jaxmlp.core.cases import as_batch
from jaxmlp.core.likelihood import Likelihood, as_likelihood
from jaxmlp.core.model import over_members
from jaxmlp.core.network import Network, needs_network
from jaxmlp.core.objective import total_loss
from jaxmlp.core.xla import dot


@as_record
class Backprop(NamedTuple):
    """The lecture's quantities. Tuples hold one (cases, units) array per hidden layer."""

    a: tuple[Array, ...]
    z: tuple[Array, ...]
    f: Array
    dE_df: Array
    dE_dz: tuple[Array, ...]
    dE_da: tuple[Array, ...]
    gradient: Network


@over_members
def backprop(
    net: Network,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Backprop:
    """The gradient of E = `nll` by the chain rule, with every quantity on the way.

    The arguments are those of `nll`. The result has `a` (summed inputs), `z` (unit values),
    `dE_dz` and `dE_da`, each a tuple of one (cases, units) array per hidden layer; `f` and
    `dE_df`, of shape (cases, outputs); and `gradient`, a `Network` equal to `jax.grad(nll)`.

    >>> x, y = jm.noisy_sine(0)
    >>> steps = jm.backprop(jm.init(0, (1, 3, 1)), x, y, jm.Gaussian())
    >>> np.allclose(steps.dE_df[:, 0], steps.f[:, 0] - y, atol=1e-6)
    True
    """
    needs_network("backprop", net)
    likelihood = as_likelihood(likelihood)
    batch = as_batch(net, x, y, likelihood, sample_weight, offset)
    shift = 0 if batch.cases.offset is None else batch.cases.offset

    # Forward: the inputs count as the values of layer 0.
    a, z = [], [batch.cases.x.T]
    for w, b in zip(net.weights[:-1], net.biases[:-1]):
        a.append(dot(z[-1], w) + b[None])
        z.append(net.h(a[-1]))
    f = dot(z[-1], net.weights[-1]) + net.biases[-1][None]

    # Only this first derivative depends on the likelihood: (f - y) / σ² for a Gaussian.
    dE_df = jax.grad(lambda f: total_loss(likelihood, f.T + shift, batch))(f)

    # Backward: the outputs are linear, so dE/df is their dE/da.
    dE_dz: list[Array] = []
    dE_da = [dE_df]
    for layer in reversed(range(len(a))):
        _, slope = jax.jvp(net.h, (a[layer],), (jnp.ones_like(a[layer]),))  # h'(a): 1 - z² for tanh
        dE_dz.insert(0, dot(dE_da[0], net.weights[layer + 1].T))
        dE_da.insert(0, slope * dE_dz[0])

    # A weight's derivative: the value of the unit it leaves times dE/da of the unit it enters.
    gradient = Network(
        tuple(dot(below.T, above) for below, above in zip(z, dE_da)),
        tuple(above.sum(axis=0) for above in dE_da),
        net.activation,
    )
    return Backprop(tuple(a), tuple(z[1:]), f, dE_df, tuple(dE_dz), tuple(dE_da[:-1]), gradient)
