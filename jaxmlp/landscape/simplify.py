"""Removing the hidden units that do nothing of their own."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, ArrayLike, checks, entry_point, programs, trees
from jaxmlp.core import Network, affine, as_inputs, dot, is_stack, needs_network
from jaxmlp.landscape.symmetry import with_layer

# The least squared correlation at which merging two units is tried. The tolerance then decides.
DUPLICATE_R2 = 0.999


def summed_inputs(net: Network, x: Array) -> list[Array]:
    """The summed inputs of every layer, outputs included, with cases last."""
    layers = [affine(net.weights[0], net.biases[0], x)]
    for weights, bias in zip(net.weights[1:], net.biases[1:]):
        layers.append(affine(weights, bias, net.h(layers[-1])))
    return layers


def zero_redundant_units(net: Network, x: Array, tolerance: Array) -> Network:
    """Zero every unit whose work a constant can do, or another unit.

    The outputs on `x`, which has cases last, change by at most `tolerance`.
    """
    outputs = net.outputs(x)
    # From the top, since a unit that feeds only dead ones is dead.
    for layer in reversed(range(len(net.weights) - 1)):
        if net.sizes[layer + 1]:
            net = _zero_in_layer(net, layer, x, outputs, tolerance)
    return net


def _zero_in_layer(net: Network, layer: int, x: Array, outputs: Array, tolerance: Array) -> Network:
    """Try to replace each unit by its regression on a constant and, if it has one, a duplicate."""
    z = net.h(summed_inputs(net, x)[layer])
    means = z.mean(axis=1)
    centred = z - means[:, None]
    covariance = dot(centred, centred.T)
    variance = jnp.maximum(jnp.diag(covariance), jnp.finfo(z.dtype).tiny)

    def try_unit(j: Array, net: Network) -> Network:
        r2 = covariance[j] / variance * (covariance[j] / variance[j])
        r2 = jnp.where(is_live(net, layer), r2, 0).at[j].set(0)
        closest = jnp.argmax(r2)
        slope = jnp.where(r2[closest] > DUPLICATE_R2, covariance[j, closest] / variance[closest], 0)
        intercept = means[j] - slope * means[closest]
        # The next layer gets intercept + slope × the duplicate, in place of unit j's value.
        weights, bias = net.weights[layer + 1], net.biases[layer + 1]
        merged = weights.at[closest].add(slope * weights[j]).at[j].set(0)
        without = with_layer(net, layer + 1, merged, bias + intercept * weights[j])
        zeroed = (values[layer].at[..., j].set(0) for values in (net.weights, net.biases))
        without = with_layer(without, layer, *zeroed)
        error = jnp.max(jnp.abs(without.outputs(x) - outputs))
        return trees.select(error <= tolerance, without, net)

    return jax.lax.fori_loop(0, len(z), try_unit, net)


def is_live(net: Network, layer: int) -> Array:
    """Which units of a hidden layer have an outgoing weight that is not zero."""
    return (net.weights[layer + 1] != 0).any(axis=-1)


@entry_point
def simplify(net: Network, x: ArrayLike, *, tolerance: float = 1e-4) -> Network:
    """A smaller network, without dead and constant units, and with duplicates merged.

    On `x`, of shape (cases, inputs), no output changes by more than `tolerance`. Mirrored and
    rescaled units count as duplicates. Merging changes the penalty. The sizes of the result
    depend on the values, so this does not work under `jit`.

    >>> net = jm.Network(([[1.0, -1.0, 5.0]], [[2.0], [0.5], [0.0]]), ([0.3, -0.3, 1.0], [0.0]))
    >>> jm.simplify(net, np.linspace(0, 1, 20)).sizes
    (1, 1, 1)
    """
    needs_network("simplify", net)
    if is_stack(net):
        raise ValueError("simplify takes one network, since members may shrink to different sizes.")
    checks.positive("tolerance", tolerance, or_zero=True)
    inputs = as_inputs(checks.numbers("x", x), net.sizes[0])
    checks.finite("x", inputs)
    with trees.precision_of(net):
        dtype = trees.float_type(net)
        arguments = net, inputs.T.astype(dtype), np.asarray(tolerance, dtype)
        net = programs.call(zero_redundant_units, *arguments)
    live = [is_live(net, layer) for layer in range(len(net.weights) - 1)]
    keep = [np.ones(net.sizes[0], bool), *live, np.ones(net.sizes[-1], bool)]
    return Network(
        tuple(w[below][:, above] for w, below, above in zip(net.weights, keep, keep[1:])),
        tuple(b[above] for b, above in zip(net.biases, keep[1:])),
        net.activation,
    )
