"""The options of `fit` that choose a recipe and tune it."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxmlp._util import Key
from jaxmlp.core import Activation, PenaltyLike, PerMember, Stopping, is_linear, is_per_member
from jaxmlp.models import Maker
from jaxmlp.optimizers import OptimizerLike


@dataclass(frozen=True)
class Method:
    """Every recipe is a function of the `Data`, one of these, the `Splits` and a `Supervisor`."""

    hidden: tuple[int | PerMember, ...] | None
    starts: int = 1
    activation: Activation = "tanh"
    scale: float | str | None = None
    optimizer: OptimizerLike | None = None
    steps: int = 10_000
    stopping: Stopping | None = Stopping()
    batch_size: int | None = None
    standardize: bool = True
    key: Key = 0
    penalty: PenaltyLike = 0.0
    model: Maker | None = None
    effort: float = 1.0
    keeps_shape: bool = False  # of the noise, since the user named a likelihood

    @property
    def is_default(self) -> bool:
        return self.hidden is None and self.model is None

    @property
    def is_linear(self) -> bool:
        return is_linear(self.hidden)

    def of_members(self, members: np.ndarray, among: int) -> "Method":
        """For a run whose members have the settings that these had, `among` so many."""

        def taken(node: object) -> object:
            if is_per_member(node) and len(node.index) == among:
                return replace(node, index=node.index[members])
            return node

        given = self.optimizer, self.penalty
        optimizer, penalty = jax.tree.map(taken, given, is_leaf=is_per_member)
        return replace(self, optimizer=optimizer, penalty=penalty)
