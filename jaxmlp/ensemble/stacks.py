"""The members, joined to further stacks of their shape, so that one pass serves them all."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel
from jaxmlp.ensemble.outputs import member_outputs


class Stacks(NamedTuple):
    parts: tuple[AnyModel, ...]
    joined: AnyModel

    @classmethod
    def of(cls, members: AnyModel, holders: object) -> "Stacks":
        """The further stacks are those that the pytree `holders` has."""
        nodes = jax.tree.leaves(holders, is_leaf=lambda node: isinstance(node, AnyModel))
        others = [
            node
            for node in nodes
            if isinstance(node, AnyModel) and _shape_of(node) == _shape_of(members)
        ]
        joined = trees.aligned(trees.concatenate([members, *others])) if others else members
        return cls((members, *others), joined)

    def at(self, x: Array) -> Callable[[AnyModel], Array]:
        """A function that gives any stack's `member_outputs`."""
        f = member_outputs(self.joined, x)

        def outputs_of(stack: AnyModel) -> Array:
            first = 0
            for part in self.parts:
                if part is stack:
                    return f[first : first + len(part)]
                first += len(part)
            return member_outputs(stack, x)

        return outputs_of


def _shape_of(stack: AnyModel) -> object:
    return jax.tree.flatten(stack.member_shapes())
