"""The copy of a network that lies closest to another."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from optax.assignment import hungarian_algorithm

from jaxmlp._util import NO_CODE, Array, Numeric, numpy_for, programs
from jaxmlp.core import (
    AnyModel,
    Likelihood,
    Net,
    Network,
    Result,
    dot,
    is_stack,
    needs_network,
    over_stacks,
)
from jaxmlp.landscape.symmetry import (
    centre_outputs,
    incoming,
    input_norms,
    move_units,
    rescales,
    with_layer,
)
from jaxmlp.likelihoods import link_of

EXTRA_SWEEPS = 4  # over a deep network's layers; a fixed number, so that it works under jit


def pad_to_same_sizes(*nets: Network) -> list[Network]:
    """The networks, or stacks, with dead units added so that all have the same sizes."""
    needs_network("Matching units", *nets)
    if len({(len(n.sizes), n.sizes[0], n.sizes[-1], n.activation) for n in nets}) > 1:
        raise ValueError(
            "These must have the same inputs, outputs, number of layers and activation, "
            f"not {list(nets)}."
        )
    members = (net.member_shapes() for net in nets)
    largest = jax.tree.map(lambda *arrays: np.max([a.shape for a in arrays], axis=0), *members)

    def padded(values: Array, shape: np.ndarray) -> Array:
        added = [(0, size - had) for size, had in zip(shape, values.shape[-len(shape) :])]
        return numpy_for(values).pad(values, [(0, 0)] * (values.ndim - len(shape)) + added)

    return [jax.tree.map(padded, net, largest) for net in nets]


def check_pairs(a: AnyModel, b: AnyModel) -> None:
    if is_stack(a) and is_stack(b) and len(a) != len(b):
        raise ValueError(
            f"Two stacks make pairs member by member, but these have {len(a):,} and {len(b):,}."
        )


def over_pairs(function: Callable[..., Result], a: Net, b: Net, **arguments: object) -> Result:
    """`function` of two models; or of each pair, where one or both are stacks."""
    check_pairs(a, b)
    return over_stacks(function, a, b, **arguments)


def align(
    net: Network, reference: Network, *, rescale: bool = True, softmax: bool = False
) -> Network:
    """The copy of a network, or of each member of a stack, closest to `reference`. Pure.

    If `reference` is a stack too, they pair up. Widths may differ: spare units come last, and a
    narrower `net` gets dead ones.

    With one hidden layer, order and signs are found jointly and exactly, as an assignment
    problem. With more it is a heuristic, which recovers any exact copy: layers are matched from
    the inputs up, and then four times more, each given its neighbours (the weight matching of
    Ainsworth, Hayase and Srinivasa 2023).

    Distance is Euclidean. Logistic biases are measured as if units ranged over ±½, where a flip
    leaves them alone. With `rescale`, ReLU units are matched at input length 1, and then get the
    reference's lengths. With `softmax`, the outputs get the reference's mean.

    >>> net = jm.init(0, (1, 3, 1))
    >>> copy = jm.apply_symmetry(net, jm.random_symmetry(1, net))
    >>> np.allclose(jm.align(copy, net).weights[0], net.weights[0])
    True
    """
    needs_network("align", net, reference)
    return over_pairs(functools.partial(_align, rescale=rescale, softmax=softmax), net, reference)


@programs.jit(lambda *nets: NO_CODE)  # it never calls the activation
def _align(net: Network, reference: Network, *, rescale: bool, softmax: bool) -> Network:
    widths = list(zip(net.sizes[1:], reference.sizes[1:]))
    net, reference = pad_to_same_sizes(net, reference)
    hidden_layers = range(len(net.weights) - 1)

    # Take out the continuous symmetries, so that only orders and signs are left to match.
    target = reference
    if softmax:
        net, target = centre_outputs(net), centre_outputs(target)
    lengths = []
    if rescale and rescales(net):
        for layer in hidden_layers:
            lengths.append(input_norms(target, layer))
            target = move_units(target, layer, 1 / lengths[-1])
            net = move_units(net, layer, 1 / input_norms(net, layer))

    def sweep(number: Numeric, net: Network) -> Network:
        for layer in hidden_layers:
            # In the first sweep, outgoing weights say nothing unless they lead to the outputs.
            use_outgoing = (number > 0) | (layer == hidden_layers[-1])
            net = _match_layer(net, target, layer, use_outgoing, *widths[layer])
        return net

    if len(hidden_layers) > 1:
        net = jax.lax.fori_loop(0, 1 + EXTRA_SWEEPS, sweep, net)
    else:
        net = sweep(0, net)

    # Put the continuous symmetries back as the reference has them.
    for layer, length in enumerate(lengths):
        net = move_units(net, layer, length)
    if softmax:
        weights = net.weights[-1] + reference.weights[-1].mean(axis=1, keepdims=True)
        net = with_layer(net, -1, weights, net.biases[-1] + reference.biases[-1].mean())
    return net


def _match_layer(
    net: Network, target: Network, layer: int, use_outgoing: Numeric, width: int, target_width: int
) -> Network:
    """Order and flip one layer by the Hungarian algorithm. The widths are those before padding.

    Units u and t are |u - t|² / 2 = |u|² / 2 + |t|² / 2 - u·t apart. If every unit is matched,
    the lengths add up to a constant, and the cost is -u·t.
    """
    if net.sizes[layer + 1] == 0:
        return net
    units = _unit_vectors(net, layer, use_outgoing)
    target_units = _unit_vectors(target, layer, use_outgoing)
    overlap = dot(target_units.T, units)  # (target's units, net's units)
    cost = -jnp.abs(overlap) if net.flips else -overlap
    # Which units are left over is part of the choice, so then their lengths count too.
    if width > target_width:
        cost = cost.at[:target_width].add(jnp.sum(units**2, axis=0)[None] / 2)
    elif width < target_width:
        is_real = (incoming(net, layer) != 0).any(axis=0)
        cost += jnp.where(is_real[None], jnp.sum(target_units**2, axis=0)[:, None] / 2, 0)
    places, chosen = hungarian_algorithm(jnp.nan_to_num(cost))  # with a NaN it would never end
    order = jnp.zeros_like(chosen).at[places].set(chosen)
    matched = overlap[jnp.arange(len(order)), order]
    signs = jnp.where(net.flips & (matched < 0), -1, jnp.ones_like(matched))
    return move_units(net, layer, signs, order)


def _unit_vectors(net: Network, layer: int, use_outgoing: Numeric) -> jax.Array:
    """A column for each unit: its bias, its incoming weights and its outgoing weights."""
    inward = incoming(net, layer)
    if net.activation == "logistic" and layer > 0:
        # The bias that it would have if the units below ranged over ±½, which their flips keep.
        inward = inward.at[0].add(net.weights[layer].sum(axis=0) / 2)
    return jnp.concatenate([inward, jnp.where(use_outgoing, net.weights[layer + 1].T, 0)])


def with_same_parameters(*nets: AnyModel) -> list[AnyModel]:
    """The models in one pytree structure and with equal shapes, so that lines join them."""
    for net in nets:
        is_stack(net)  # refuses what is no model
    if all(isinstance(net, Network) for net in nets):
        return list(pad_to_same_sizes(*cast(tuple[Network, ...], nets)))
    shapes = {tuple(a.shape[len(n.stack_shape) :] for a in jax.tree.leaves(n)) for n in nets}
    layouts = {getattr(net, "layout", type(net)) for net in nets}
    if len(shapes) > 1 or len(layouts) > 1:
        raise ValueError(f"These must be models with the same parameters, not {list(nets)}.")
    return [jax.tree.unflatten(jax.tree.structure(nets[0]), jax.tree.leaves(net)) for net in nets]


def nearest_copy(net: Net, reference: Net, likelihood: Likelihood) -> Net:
    """`align`, by the symmetries that keep the objective. A `Model` has none that are known."""
    if not (isinstance(net, Network) and isinstance(reference, Network)):
        return net
    moved = align(net, reference, rescale=False)
    gap = reference.biases[-1] - moved.biases[-1]
    bias = moved.biases[-1] + (gap - link_of(likelihood).centred(gap))  # the shift that is free
    return cast(Net, with_layer(moved, -1, moved.weights[-1], bias))
