"""The multilayer perceptron: its parameters, and what they compute.

Inside, cases lie on the last axis, since that is the long one, which the processor vectorises.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from jaxmlp._util import Array, ArrayLike, Arrays, as_result, trees
from jaxmlp.core import xla
from jaxmlp.core.model import AnyModel, Group, as_inputs, over_members

Activation: TypeAlias = str | Callable[[Array], Array]
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": xla.tanh,
    "logistic": jax.nn.sigmoid,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "gelu": lambda a: a * norm.cdf(a),
    "softplus": xla.softplus,
}


def activation_function(activation: Activation) -> Callable[[Array], Array]:
    if callable(activation):
        return activation
    if isinstance(activation, str) and activation in ACTIVATIONS:
        return ACTIVATIONS[activation]
    raise ValueError(
        f"activation must be one of {', '.join(ACTIVATIONS)} or an elementwise JAX function, "
        f"not {activation!r}."
    )


def activation_name(activation: object) -> str:
    return activation if isinstance(activation, str) else getattr(activation, "__name__", "own")


def _floats(values: ArrayLike) -> Array:
    if isinstance(values, jax.Array | np.ndarray) and jnp.issubdtype(values.dtype, jnp.floating):
        return values
    return _real("A Network's weights and biases", values).astype(float)


def _real(name: str, values: ArrayLike) -> jax.Array:
    array = jnp.asarray(values)
    if jnp.iscomplexobj(array):
        raise ValueError(f"{name} cannot hold complex numbers. Pass their two parts apart.")
    return array


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Network(AnyModel):
    """The parameters of one perceptron, or of a stack of them. A pytree.

    Attributes:
        weights: one (fan_in, fan_out) array per layer.
        biases: one (fan_out,) array per layer.
        activation: "tanh", "logistic", "relu", "silu", "gelu", "softplus" or an elementwise
            function. The output layer is linear.

    In a stack every array has a leading member axis, and `len(nets)` and `nets[i]` work.

    >>> net = jm.Network(([[1.0, -1.0]], [[2.0], [0.5]]), ([0.0, 0.0], [0.1]))
    >>> net.sizes, net.parameter_count
    ((1, 2, 1), 7)
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: Activation = field(default="tanh", metadata=trees.STATIC)

    def __post_init__(self) -> None:
        activation_function(self.activation)
        weights, biases = tuple(map(_floats, self.weights)), tuple(map(_floats, self.biases))
        if not (
            len(weights) == len(biases) > 0
            and all(w.ndim >= 2 for w in weights)
            and all(b.shape == (*w.shape[:-2], w.shape[-1]) for w, b in zip(weights, biases))
            and all(b.shape == w.shape[:-1] for b, w in zip(biases, weights[1:]))
        ):
            raise ValueError(
                "Each layer needs weights of shape (fan_in, fan_out) and biases of shape "
                "(fan_out,), and its fan_out is the next layer's fan_in. Got weights "
                f"{[w.shape for w in weights]} and biases {[b.shape for b in biases]}."
            )
        self.__dict__.update(weights=weights, biases=biases)

    def h(self, a: Array) -> Array:
        return activation_function(self.activation)(a)

    def last_hidden(self, x: Array) -> Array:
        chex.assert_shape(x, (self.sizes[0], None))
        z = x
        for layer, (w, b) in enumerate(zip(self.weights[:-1], self.biases[:-1])):
            z = self.h(xla.affine(w, b, z, reads_inputs=layer == 0))  # h(wᵀz + b)
        return z

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        return xla.affine(self.weights[-1], self.biases[-1], self.last_hidden(x))

    def groups(self) -> list[Group]:
        layers = range(len(self.weights))
        return [Group(i, "weight") for i in layers] + [Group(i, "bias") for i in layers]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Units per layer, from the inputs to the outputs."""
        return (self.weights[0].shape[-2], *(w.shape[-1] for w in self.weights))

    @property
    def flips(self) -> bool:
        """Whether a hidden unit's signs can be flipped with no change to the function."""
        return self.activation in ("tanh", "logistic")

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.weights[0].shape[:-2]

    def shaped_inputs(self, x: Arrays) -> Arrays:
        return as_inputs(x, self.sizes[0])

    def output_count(self, x: Array) -> int:
        return self.sizes[-1]

    def describe(self) -> str:
        shape = activation_name(self.activation) if len(self.sizes) > 2 else "linear"
        return f"sizes {self.sizes}, {shape}"

    def __repr__(self) -> str:
        if not hasattr(self.weights[0], "shape"):  # JAX also builds trees of placeholders
            return f"Network({self.weights}, {self.biases})"
        members = f", members={len(self)}" if self.stack_shape else ""
        return f"Network(sizes={self.sizes}, {activation_name(self.activation)}{members})"


@over_members
def apply(net: AnyModel, x: ArrayLike) -> jax.Array:
    """The outputs, (cases, outputs), from inputs with cases first. A stack adds a member axis.

    >>> jm.apply(jm.init(0, (2, 3, 1)), np.zeros((5, 2))).shape
    (5, 1)
    """
    return net.outputs(jnp.moveaxis(net.shaped_inputs(_real("x", x)), 0, -1)).T


@over_members
def features(net: Network, x: ArrayLike) -> Array:
    """The last hidden layer, or learned basis functions: (cases, inputs) to (cases, units).

    >>> jm.features(jm.init(0, (2, 3, 1)), np.zeros((5, 2))).shape
    (5, 3)
    """
    needs_network("features", net)
    return net.last_hidden(net.shaped_inputs(_real("x", x)).T).T


def needs_one_width(what: str, *nets: object) -> None:
    if any(hasattr(type(net), "widths") for net in nets):
        raise TypeError(f"{what} needs networks of one width. Index the stack, as in nets[2].")


def needs_network(what: str, *nets: object) -> None:
    needs_one_width(what, *nets)
    for net in nets:
        if not isinstance(net, Network):
            raise TypeError(
                f"{what} needs a Network, such as init returns, whose layers and units it knows; "
                f"not a {type(net).__name__}."
            )
