"""What the loop asks of an optimiser, and what it offers one."""

from typing import Any, ClassVar, Protocol

import jax.numpy as jnp

from jaxmlp._src.base.types import Array, Tree


class Surface(Protocol):
    """One member's objective per unit of case weight, on this step's batch."""

    def value(self, params: Tree) -> Array: ...

    def value_and_gradient(self, params: Tree) -> tuple[Array, Tree]: ...

    def gradient(self, params: Tree) -> Tree: ...

    def hessian(self, params: Tree) -> Array:
        """(parameters, parameters), in the order of `ravel_pytree`."""

    def fisher(self, params: Tree) -> Array:
        """The same, with the Fisher information in place of the likelihood's Hessian."""


class Optimizer:
    """An update rule. Subclasses are dataclass pytrees, so that their numbers are traced."""

    name: ClassVar[str]
    patience: ClassVar[int] = 10_000  # steps that its plateaus can last; see Stopping
    converges: ClassVar[bool] = False  # if so, it needs the same objective at every step
    dense: ClassVar[bool] = False  # whether it builds a parameters × parameters matrix

    def prepared(self, layers: int) -> "Optimizer":
        """This optimiser, checked against a network with that many layers of weights."""
        return self

    def init(self, params: Tree) -> Any:
        raise NotImplementedError

    def step(self, params: Tree, state: Any, surface: Surface, count: Array) -> tuple[Tree, Any]:
        """One update. `count` is the loop's step, which all members of a block share."""
        raise NotImplementedError

    def converged(self, state: Any) -> Array:
        return jnp.array(False)
