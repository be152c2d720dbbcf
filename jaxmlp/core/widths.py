"""Networks of several widths in one stack.

Every member has the arrays of the widest, padded with zeros. The weights out of a spare unit are
held at 0, so nothing that enters it has any gradient, and the member trains as it would alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from jaxmlp._util import Array, Arrays, Numeric, as_result, numpy_for, trees
from jaxmlp.core.model import AnyModel, Group, as_inputs
from jaxmlp.core.network import Activation, Network, activation_name


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class PaddedNetwork(AnyModel):
    """Indexing a stack takes off the padding, if the members that are left have equal sizes."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    present: tuple[Array, ...]  # for each hidden layer, (units,): 1, or 0 for a spare one
    activation: Activation = field(metadata=trees.STATIC)

    def outputs(self, x: Array, key: Array | None = None) -> jax.Array:
        present = jax.lax.stop_gradient(self.present)
        later = (w * units[:, None] for w, units in zip(self.weights[1:], present))
        return Network((self.weights[0], *later), self.biases, self.activation).outputs(x)

    def groups(self) -> list[Group]:
        fixed = [Group(layer, "fixed") for layer in range(len(self.present))]
        return [*Network.groups(self), *fixed]  # type: ignore[arg-type]

    def fixed_arrays(self, x: Array, penalty: Callable[[Any], Numeric] | None) -> tuple[int, ...]:
        return tuple(i for i, group in enumerate(self.groups()) if group.role == "fixed")

    @property
    def widths(self) -> np.ndarray:
        """(*stack_shape, hidden layers)."""
        widths = [np.asarray(units).sum(axis=-1) for units in self.present]
        return np.stack(widths, axis=-1).astype(int)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Units per layer; in a stack, the most that any member has."""
        hidden = self.widths.reshape(-1, len(self.present)).max(axis=0, initial=0).tolist()
        return (self.weights[0].shape[-2], *hidden, self.weights[-1].shape[-1])

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self.weights[0].shape[:-2]

    def shaped_inputs(self, x: Arrays) -> Arrays:
        return as_inputs(x, self.weights[0].shape[-2])

    def output_count(self, x: Array) -> int:
        return self.weights[-1].shape[-1]

    def __getitem__(self, index: Numeric | slice | list[int]) -> Any:
        some = super().__getitem__(index)
        if trees.is_traced(some.present) or np.any(some.widths != some.sizes[1:-1]):
            return some
        sizes = some.sizes
        weights = [
            w[..., :rows, :columns] for w, rows, columns in zip(some.weights, sizes, sizes[1:])
        ]
        biases = [b[..., :units] for b, units in zip(some.biases, sizes[1:])]
        return Network(tuple(weights), tuple(biases), self.activation)

    def with_weights_of(self, other: Any) -> Any:
        """`other`, padded as this is; or as it is, if it does not fit.

        Arithmetic on all arrays, such as shrinking or noise, spoils the masks and the padding. A
        member whose masks are spoilt gets those that it has here.
        """
        shapes = [weights.shape[-2:] for weights in self.weights]
        if not isinstance(other, Network | PaddedNetwork) or other.stack_shape != self.stack_shape:
            return other
        own = [weights.shape[-2:] for weights in other.weights]
        if len(own) != len(shapes) or np.any(np.greater(own, shapes)):
            return other
        other = padded_to(other, shapes)
        xp = numpy_for(*jax.tree.leaves((self, other)))
        masks = [((m == 0) | (m == 1)).all(axis=-1) & (m[..., 0] == 1) for m in other.present]
        present = trees.where(xp.stack(masks).all(axis=0), other.present, self.present)
        every = xp.ones((*self.stack_shape, 1), present[0].dtype)
        layers = list(zip(other.weights, other.biases, (every, *present), (*present, every)))
        weights = tuple(w * into[..., None] * out[..., None, :] for w, _, into, out in layers)
        biases = tuple(b * out for _, b, _, out in layers)
        return PaddedNetwork(weights, biases, present, other.activation)

    def describe(self) -> str:
        return f"sizes up to {self.sizes}, {activation_name(self.activation)}"

    def __repr__(self) -> str:
        are_arrays = all(isinstance(units, np.ndarray | jax.Array) for units in self.present)
        if not are_arrays or trees.is_traced(self.present):  # JAX also builds trees of placeholders
            return f"PaddedNetwork({self.weights}, {self.biases})"
        members = f", members={len(self)}" if self.stack_shape else ""
        return f"PaddedNetwork({self.describe()}{members})"


def padded_to(net: Any, shapes: Sequence[Sequence[int]]) -> PaddedNetwork:
    """A `Network` or a `PaddedNetwork`, with these shapes for a member's weights."""

    def padded(values: Array, shape: Sequence[int]) -> Array:
        wanted = (*values.shape[: -len(shape)], *shape)
        return numpy_for(values).pad(values, [(0, a - b) for a, b in zip(wanted, values.shape)])

    present = getattr(net, "present", [numpy_for(b).ones_like(b) for b in net.biases[:-1]])
    return PaddedNetwork(
        tuple(map(padded, net.weights, shapes)),
        tuple(padded(b, shape[1:]) for b, shape in zip(net.biases, shapes)),
        tuple(padded(units, shape[1:]) for units, shape in zip(present, shapes)),
        net.activation,
    )


def stack_of_widths(draw: Callable[[Sequence[int]], Network], sizes: np.ndarray) -> PaddedNetwork:
    """`sizes` is (members, layers). Each member starts as it would in a stack of its own sizes."""
    distinct, kind_of_member = np.unique(sizes, axis=0, return_inverse=True)
    shapes, kind_of_member = list(pairwise(sizes.max(axis=0).tolist())), kind_of_member.ravel()
    parts = [
        padded_to(draw(own.tolist())[np.flatnonzero(kind_of_member == kind)], shapes)
        for kind, own in enumerate(distinct)
    ]
    order = np.argsort(np.argsort(kind_of_member, kind="stable"))
    return trees.take(trees.concatenate(parts), order)
