"""Everything that training needs but the parameters: the data, the settings and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks, settings, trees
from jaxmlp._src.base.cases import Batch, Cases, SplitCases, cases_last
from jaxmlp._src.base.keys import seed_of
from jaxmlp._src.base.members import first_value
from jaxmlp._src.base.minibatches import Cursor, shuffled_batches, weighted_rows
from jaxmlp._src.base.recording import steps_to_record
from jaxmlp._src.base.types import Array, ArrayLike, Key, Numeric
from jaxmlp._src.core.descent import Optimizer, as_optimizer
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Objective, Penalty, PenaltyLike, as_penalty

# Where steps are quick and only divergence can stop them, checks would be much of the work.
QUICK_STEP = 2**20  # cases × parameters
EARLY_CHECKS, THINNING = 16, 8  # after so many checks, only one in so many is made
# With fewer validation cases the default patience grows. Steps are then cheap, so it costs little.
ENOUGH_CASES = 40


@dataclass(frozen=True, kw_only=True)
class Stopping:
    """Early stopping on the score: the mean log probability of the validation cases.

    Attributes:
        margin: stop when the score is this many nats per case below its best, and 10 / n more
            with n validation cases.
        patience: stop when `step > 2 * best_step + patience`. None suits it to the optimiser:
            10,000 for plain descent and optax, 1,000 for Adam and conjugate gradient, and 200 for
            the others; times 40 / n, where n is below 40.

    >>> jm.Stopping(margin=0.1)
    Stopping(margin=0.1, patience=None)
    """

    margin: float = 0.2
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.margin != math.inf:
            checks.positive("margin", self.margin)
        if self.patience is not None:
            checks.count("patience", self.patience, 0)


class Turns(NamedTuple):
    """Bounds on the two loops of training."""

    checks: int
    steps: int  # from one check to the next


@trees.register
@dataclass(frozen=True, eq=False)
class Problem:
    """One member's; or a stack's, where any array may be a `PerMember`."""

    likelihood: Likelihood
    optimizer: Optimizer
    penalty: Penalty
    cases: Cases
    estimation: Array  # (cases,) weights
    validation: Array
    limits: settings.Limits
    record_steps: Array
    seed: Array
    unpadded: Numeric | None  # the number of cases, where all that follow them are padding
    batch_size: int | None = field(metadata=trees.STATIC)
    record_params: bool = field(metadata=trees.STATIC)
    thins_checks: bool = field(metadata=trees.STATIC)

    def objective(self) -> Objective:
        """On all estimation cases, divided by their total weight."""
        total = jnp.sum(self.estimation)
        batch = Batch(cases_last(self.cases), self.estimation / total)
        return Objective(self.likelihood, self.penalty, batch, 1 / total)

    def batches(self, seed: Array) -> Callable[[Array, Cursor], tuple[Objective, Cursor]]:
        """A function that gives each step its objective: on all cases, or on the next minibatch."""
        whole = self.objective()
        if self.batch_size is None:
            return lambda step, cursor: (whole, cursor)
        rows = self.estimation_rows()
        next_batch = shuffled_batches(self.cases, whole.batch.weights, rows, self.batch_size, seed)

        def next_objective(step: Array, cursor: Cursor) -> tuple[Objective, Cursor]:
            batch, cursor = next_batch(cursor)
            return replace(whole, batch=batch), cursor

        return next_objective

    def estimation_rows(self) -> Array:
        return weighted_rows(self.estimation)

    @property
    def last_step(self) -> Numeric:
        return self.limits.steps

    @property
    def gathered_cases(self) -> int:
        """How many a member holds a copy of."""
        return self.batch_size or 0

    def checked(self) -> "Problem":
        """The problem with only the cases that a check reads."""
        return self

    def baseline_loss(self, net: AnyModel) -> Numeric | None:
        """For the test of divergence: how high the objective may go, if above its first value."""
        return None if self.optimizer.descends else jnp.inf

    def check_interval(self, step: Numeric) -> Numeric:
        every = self.limits.check_every
        late = self.thins_checks and step >= EARLY_CHECKS * every
        return every * (1 + (THINNING - 1) * late)

    def most_turns(self) -> Turns:
        steps = int(self.limits.steps)
        interval = max(min(int(self.check_interval(steps)), steps), 1)
        pauses = np.count_nonzero((self.record_steps < steps) & (self.record_steps % interval > 0))
        early = EARLY_CHECKS if self.thins_checks else 0
        return Turns(1 + math.ceil(steps / interval) + int(pauses) + early, interval)


def build_problem(
    net: AnyModel,
    data: SplitCases,
    likelihood: Likelihood,
    optimizer: object,
    *,
    steps: int,
    penalty: PenaltyLike = 0.0,
    stopping: Stopping | None = None,
    batch_size: int | None = None,
    check_every: int | None = None,
    record: ArrayLike | None = None,
    key: Key = 0,
) -> Problem:
    """Check the options of `train`. `net` is a NumPy stack; or one model, which may be traced."""
    optimizer = as_optimizer(optimizer).prepared(net, batch_size)
    batch_size = settings.checked_batch_size(batch_size, data.unpadded)
    validated = data.splits is not None
    if stopping is not None and not isinstance(stopping, Stopping):
        raise TypeError(f"stopping must be a Stopping(...) or None, not {stopping!r}.")
    if not validated and stopping not in (None, Stopping()):
        raise ValueError("stopping needs validation cases. Pass some, or leave stopping out.")
    if stopping is None or not validated:
        rule = math.inf, math.inf, 0
    elif stopping.patience is None:
        rule = stopping.margin, optimizer.patience, ENOUGH_CASES
    else:
        rule = stopping.margin, stopping.patience, 0
    pass_steps = 1 if batch_size is None else math.ceil(data.unpadded / batch_size)
    limits = settings.limits(steps, check_every, pass_steps, *rule)

    only_diverges = optimizer.descends and not (validated or optimizer.converges)
    quick = data.unpadded * net.parameter_count <= QUICK_STEP
    penalty = as_penalty(penalty, net)
    if data.cases.x is not None:  # a stream has no cases yet
        penalty = penalty.sparing_fixed(net, first_value(data.cases.x))
    return Problem(
        *settings.in_float_type((likelihood, optimizer, penalty), net),
        cases=data.cases,
        estimation=data.estimation,
        validation=data.validation,
        limits=limits,
        record_steps=steps_to_record(record, 0, int(limits.steps), int(limits.check_every)),
        seed=seed_of(key),
        unpadded=np.int32(data.unpadded),
        batch_size=batch_size,
        record_params=record is not None,
        thins_checks=check_every is None and only_diverges and quick,
    )
