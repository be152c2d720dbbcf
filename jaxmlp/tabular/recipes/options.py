"""The arguments of `fit`, `search` and `posterior`: what to train, and how to read the table."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmlp._util import Key, TableLike
from jaxmlp.core import (
    Activation,
    Likelihood,
    PenaltyLike,
    PerLayer,
    PerMember,
    Splits,
    Stopping,
    is_linear,
    is_per_member,
    refuse_varying,
)
from jaxmlp.ensemble import MIN_COUNT
from jaxmlp.models import Maker
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.tabular.read import Table, TableData, prepare


@dataclass(frozen=True)
class Method:
    """Every recipe is a function of the `Data`, one of these, the `Splits` and a `Supervisor`."""

    hidden: tuple[int | PerMember, ...] | None
    starts: int = 1
    activation: Activation = "tanh"
    scale: PerLayer = None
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

    def learns_shape(self, data: TableData) -> bool:
        """Whether the default fit is free to choose the distribution of a number."""
        encoder = data.encoder
        return not (self.keeps_shape or encoder.auxiliary) and encoder.target.classes is None

    def of_members(self, members: np.ndarray, among: int) -> "Method":
        """For a run whose members have the settings that these had, `among` so many."""

        def taken(node: object) -> object:
            if is_per_member(node) and len(node.index) == among:
                return replace(node, index=node.index[members])
            return node

        given = self.optimizer, self.penalty
        optimizer, penalty = jax.tree.map(taken, given, is_leaf=is_per_member)
        return replace(self, optimizer=optimizer, penalty=penalty)


class TableOptions(NamedTuple):
    """As in `fit`. The last four say how to split the rows."""

    likelihood: Likelihood | str | None = None
    sample_weight: TableLike = None
    offset: TableLike = None
    exposure: TableLike = None
    trials: TableLike = None
    censored: TableLike = None
    categorical: TableLike = None
    min_count: int = MIN_COUNT
    groups: TableLike = None
    folds: int | None = None
    splits: Splits | None = None
    validation: TableLike = None

    def read(self, table: Table, y: TableLike, method: Method, **flags: bool) -> TableData:
        """The `flags` are those of `prepare`."""
        refuse_varying(
            "a fit to a table", "Give one value, or use train.", likelihood=self.likelihood
        )
        scaling = "robust" if method.is_default else "standard" if method.standardize else "none"
        arguments: dict[str, Any] = self._asdict() | flags
        del arguments["folds"], arguments["splits"], arguments["validation"]
        return prepare(table, y, scaling=scaling, linear=method.is_linear, **arguments)
