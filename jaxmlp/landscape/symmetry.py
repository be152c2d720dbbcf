"""The changes of parameters that leave a network's function exactly as it is."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import NO_CODE, Array, Key, as_record, jax_key, programs, trees
from jaxmlp.core import Network, activation_name, needs_network, over_members

LOG_FACTOR_SD = 0.5  # of a random rescaling, so that most factors lie between 1/e and e
IN_PLACE = slice(None)  # the order that moves no unit


@as_record
class Symmetry(NamedTuple):
    """New hidden unit j is old unit `orders[layer][j]`, with its summed input times a factor.

    Attributes:
        orders: a permutation, (units,), for each hidden layer.
        factors: (units,) for each hidden layer: ±1 for tanh and logistic, any positive number
            for ReLU, and 1 for other activations.
        shift: added to every output, which a softmax does not notice.

    >>> swap_and_flip = jm.Symmetry(orders=([1, 0],), factors=([1.0, -1.0],))
    """

    orders: tuple[Array, ...]
    factors: tuple[Array, ...]
    shift: Array = 0.0


def rescales(net: Network) -> bool:
    """Whether scaling a unit's summed input by c > 0 scales its value by c."""
    return net.activation == "relu"


def incoming(net: Network, layer: int) -> Array:
    """(1 + fan_in, units): each unit's bias and weights."""
    return jnp.concatenate([net.biases[layer][None], net.weights[layer]])


def with_layer(net: Network, layer: int, weights: Array, bias: Array) -> Network:
    all_weights, biases = list(net.weights), list(net.biases)
    all_weights[layer], biases[layer] = weights, bias
    return Network(tuple(all_weights), tuple(biases), net.activation)


def move_units(net: Network, layer: int, factor: Array, order: Array | slice = IN_PLACE) -> Network:
    """Apply a symmetry to one hidden layer."""
    net = jax.tree.map(jnp.asarray, net)
    weights, bias = net.weights[layer][:, order], net.biases[layer][order]
    outgoing, next_bias = net.weights[layer + 1][order], net.biases[layer + 1]
    if net.activation == "logistic":  # σ(a) = 1 - σ(-a)
        next_bias += jnp.sum(jnp.where(factor[:, None] < 0, outgoing, 0), axis=0)
    net = with_layer(net, layer, weights * factor[None], bias * factor)
    return with_layer(net, layer + 1, outgoing / factor[:, None], next_bias)


def centre_outputs(net: Network) -> Network:
    """Of all networks with the same softmax, the one whose outputs sum to zero."""
    weights, bias = net.weights[-1], net.biases[-1]
    return with_layer(net, -1, weights - weights.mean(axis=1, keepdims=True), bias - bias.mean())


def input_norms(net: Network, layer: int) -> Array:
    """The length of each unit's incoming parameters; 1 in place of 0, to be safe to divide by."""
    norms = jnp.linalg.norm(incoming(net, layer), axis=0)
    return jnp.where(norms > 0, norms, 1)


@over_members
def apply_symmetry(net: Network, symmetry: Symmetry) -> Network:
    """The copy of a network, or of each member of a stack, under `symmetry`. Pure.

    >>> net = jm.init(0, (1, 2, 1))
    >>> copy = jm.apply_symmetry(net, jm.Symmetry(([1, 0],), ([1.0, -1.0],)))
    >>> np.allclose(jm.apply(copy, [[0.5]]), jm.apply(net, [[0.5]]))
    True
    """
    needs_network("apply_symmetry", net)
    hidden = net.sizes[1:-1]
    for part in (symmetry.orders, symmetry.factors):
        if [np.shape(values) for values in part] != [(units,) for units in hidden]:
            raise ValueError(
                f"orders and factors need one array per hidden layer, of sizes {hidden}."
            )
    for layer, (order, factor) in enumerate(zip(symmetry.orders, symmetry.factors)):
        _check_layer(net, order, factor)
        dtype = jnp.result_type(net.weights[0])
        net = move_units(net, layer, jnp.asarray(factor, dtype), jnp.asarray(order))
    return with_layer(net, -1, net.weights[-1], net.biases[-1] + symmetry.shift)


def _check_layer(net: Network, order: Array, factor: Array) -> None:
    if trees.is_traced(order, factor):
        return
    order, factor = np.asarray(order), np.asarray(factor)
    if not np.array_equal(np.sort(order), np.arange(len(order))):
        raise ValueError(f"Each of orders must be a permutation, not {order}.")
    if rescales(net):
        allowed = factor > 0
    elif net.flips:
        allowed = abs(factor) == 1
    else:
        allowed = factor == 1
    if not np.all(allowed):
        raise ValueError(
            f"factors {factor} are no symmetry of {activation_name(net.activation)}. "
            "Use ±1 for tanh and logistic, positive numbers for relu, and 1 for the others."
        )


def random_symmetry(
    key: Key, net: Network, *, rescale: bool = True, softmax: bool = False
) -> Symmetry:
    """Draw a `Symmetry` that suits the network's sizes and activation. Pure.

    `rescale` lets ReLU units be rescaled, which changes the penalty. `softmax` adds a shift.

    >>> net = jm.init(0, (1, 3, 1))
    >>> copy = jm.apply_symmetry(net, jm.random_symmetry(1, net))
    """
    needs_network("random_symmetry", net)
    hidden = net.sizes[1:-1]
    # One draw serves all. Its first row orders the units and its second gives their factors, and
    # its last column gives the shift.
    draws = jax.random.normal(jax_key(key), (2, sum(hidden) + 1), jnp.result_type(net.weights[0]))
    *layers, last = jnp.split(draws, np.cumsum(hidden, dtype=int), axis=1)

    def factors(normal: Array) -> Array:
        if rescale and rescales(net):
            return jnp.exp(LOG_FACTOR_SD * normal)
        return jnp.where(net.flips & (normal < 0), -1, jnp.ones_like(normal))

    return Symmetry(
        tuple(jnp.argsort(layer[0]) for layer in layers),
        tuple(factors(layer[1]) for layer in layers),
        last[0, 0] if softmax else 0.0,
    )


def count_symmetries(net: Network) -> int:
    """The number of copies by permutation and sign: m! × 2^m for each layer of m units.

    The 2^m holds for tanh and logistic only. Rescalings and shifts are continuous, and not counted.

    >>> jm.count_symmetries(jm.init(0, (1, 3, 1)))
    48
    """
    needs_network("count_symmetries", net)
    return math.prod(math.factorial(m) * (2**m if net.flips else 1) for m in net.sizes[1:-1])


@over_members
@programs.jit(lambda *nets: NO_CODE)  # it never calls the activation
def canonicalize(net: Network, *, rescale: bool = True, softmax: bool = False) -> Network:
    """One representative of all copies of a network, or of each member of a stack. Pure.

    Each unit's largest incoming parameter is made positive, where signs can flip, and units are
    sorted by bias. With `rescale`, a ReLU unit's incoming parameters get length 1. With
    `softmax`, the outputs sum to zero. The form jumps at ties: to compare networks, use `align`.

    >>> net = jm.init(0, (1, 3, 1))
    >>> copy = jm.apply_symmetry(net, jm.random_symmetry(1, net))
    >>> np.allclose(jm.canonicalize(copy).weights[0], jm.canonicalize(net).weights[0])
    True
    """
    needs_network("canonicalize", net)
    for layer in range(len(net.weights) - 1):
        units = incoming(net, layer)
        factor = jnp.ones_like(units[0])
        if net.flips:
            largest_is_negative = units.max(axis=0) < -units.min(axis=0)
            factor = jnp.where(largest_is_negative, -factor, factor)
        elif rescale and rescales(net):
            factor = 1 / input_norms(net, layer)
        units *= factor[None]
        # Equal biases, such as zeros, are told apart by a fixed projection of the weights.
        direction = jnp.cos(jnp.arange(len(units), dtype=units.dtype))
        tie_breaker = jnp.sum(direction[:, None] * units, axis=0)
        order = jnp.lexsort((tie_breaker, units[0]))
        net = move_units(net, layer, factor[order], order)
    return centre_outputs(net) if softmax else net
