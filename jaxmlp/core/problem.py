"""Everything that training needs but the parameters: the data, the settings and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import (
    Array,
    ArrayLike,
    Key,
    Numeric,
    Tree,
    as_record,
    checks,
    seed_of,
    trees,
)
from jaxmlp.core.batches import Cursor, gather, next_rows
from jaxmlp.core.cases import Batch, Cases, SplitCases, cases_last
from jaxmlp.core.descent import Optimizer, as_optimizer
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import (
    PerMember,
    check_members,
    each_value,
    first_value,
    is_per_member,
    varying,
)
from jaxmlp.core.model import AnyModel
from jaxmlp.core.objective import Objective, Penalty, PenaltyLike, as_penalty
from jaxmlp.core.run import steps_to_record

CHECK_EVERY = 10  # steps, unless the user says: a check costs about as much as a step
# Where steps are quick and only divergence can stop them, checks would be much of the work.
QUICK_STEP = 2**20  # cases × parameters
EARLY_CHECKS, THINNING = 16, 8  # after so many checks, only one in so many is made
# With fewer validation cases the default patience grows. Steps are then cheap, so it costs little.
ENOUGH_CASES = 40


@as_record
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


class Limits(NamedTuple):
    """When to check and when to end, as traced numbers."""

    steps: Array
    check_every: Array
    margin: Array
    patience: Array
    enough_cases: Array  # for validation; with fewer, patience grows in proportion


class LoopBounds(NamedTuple):
    """Reverse mode needs a static bound on each of the two loops of training."""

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
    limits: Limits
    record_steps: Array
    seed: Array
    unpadded: Numeric | None  # the number of cases, where all that follow them are padding
    batch_size: int | None = field(metadata=trees.STATIC)
    record_params: bool = field(metadata=trees.STATIC)
    thins_checks: bool = field(metadata=trees.STATIC)
    # The cases are the batches of the steps up to the next check, in their order.
    is_stream: bool = field(default=False, metadata=trees.STATIC)
    member_steps: Numeric | None = None  # where this member ends, if before `limits.steps`
    # The numbers of each side's rows, followed by rows of weight 0. See `build_problem`.
    estimation_rows: Array | None = None
    validation_rows: Array | None = None

    def objective(self) -> Objective:
        """On all estimation cases, divided by their total weight."""
        chex.assert_shape([self.estimation, self.validation], (len(self.cases.y),))
        total = jnp.sum(self.estimation)
        batch = Batch(cases_last(self.cases), self.estimation / total)
        return Objective(self.likelihood, self.penalty, batch, 1 / total)

    def batches(self, seed: Array) -> Callable[[Array, Cursor], tuple[Objective, Cursor]]:
        """A function that gives each step its objective: on all cases, or on the next minibatch."""
        whole, size = self.objective(), self.batch_size
        if size is None:
            return lambda step, cursor: (whole, cursor)

        def in_order(step: Array, cursor: Cursor) -> tuple[Objective, Cursor]:
            rows = step % self.limits.check_every * size + jnp.arange(size, dtype=jnp.int32)
            batch = gather(self.cases, self.estimation, rows)
            return replace(whole, batch=batch, penalty_share=1.0), cursor

        if self.is_stream:
            return in_order

        usable, weights = self.estimation_rows, whole.batch.weights
        if usable is None:
            usable = jnp.nonzero(self.estimation, size=len(weights))[0].astype(jnp.int32)
        count = jnp.sum(weights != 0, dtype=jnp.int32)
        weights = weights * count.astype(weights.dtype) / size  # a minibatch's sum to 1 on average

        def shuffled(step: Array, cursor: Cursor) -> tuple[Objective, Cursor]:
            places, cursor = next_rows(cursor, size, count, seed)
            rows = jnp.asarray(usable).at[places].get(mode="promise_in_bounds")
            return replace(whole, batch=gather(self.cases, weights, rows)), cursor

        return shuffled

    def check_interval(self, step: Numeric) -> Numeric:
        every = self.limits.check_every
        late = self.thins_checks and step >= EARLY_CHECKS * every
        return every * (1 + (THINNING - 1) * late)

    def loop_bounds(self) -> LoopBounds:
        steps = int(self.limits.steps)
        interval = max(min(int(self.check_interval(steps)), steps), 1)
        pauses = np.count_nonzero((self.record_steps < steps) & (self.record_steps % interval > 0))
        early = EARLY_CHECKS if self.thins_checks else 0
        return LoopBounds(1 + math.ceil(steps / interval) + int(pauses) + early, interval)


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
    member_steps: Numeric | None = None,
    checked_rows: int | None = None,
) -> Problem:
    """Check the options of `train`. `net` is a NumPy stack; or one model, which may be traced.

    A member may end before `steps`, at its `member_steps`. With `checked_rows`, which is at least
    the number of validation cases, a check of a stack reads no others, and so scores only those.
    """
    optimizer = as_optimizer(optimizer).prepared(net, batch_size)
    # Finding the rows that minibatches draw from is quick here, and slow to compile.
    lists_rows = batch_size is not None and is_per_member(data.estimation)
    batch_size = checked_batch_size(batch_size, data.unpadded)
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
    only_diverges = optimizer.descends and not (validated or optimizer.converges)
    quick = data.unpadded * net.parameter_count <= QUICK_STEP
    thins_checks = check_every is None and only_diverges and quick
    if check_every is None:  # a check reads all cases, so it waits until the steps have too
        check_every = max(CHECK_EVERY, math.ceil(data.unpadded / batch_size) if batch_size else 1)
    counts = checks.count("steps", steps, 0), checks.count("check_every", check_every)

    penalty = as_penalty(penalty, net)
    if data.cases.x is not None:  # a stream has no cases yet
        penalty = penalty.sparing_fixed(net, first_value(data.cases.x))
    return Problem(
        *_in_float_type((likelihood, optimizer, penalty), net),
        cases=data.cases,
        estimation=data.estimation,
        validation=data.validation,
        limits=Limits(*np.array(counts, np.int32), *np.array(rule, np.float32)),
        record_steps=steps_to_record(record, 0, *counts),
        seed=seed_of(key),
        unpadded=np.int32(data.unpadded),
        batch_size=batch_size,
        record_params=record is not None,
        thins_checks=thins_checks,
        member_steps=member_steps,
        estimation_rows=_listed(data.estimation) if lists_rows else None,
        validation_rows=_listed(data.validation, checked_rows) if checked_rows else None,
    )


def _listed(weights: Array, most: int | None = None) -> Array:
    """For each split, the numbers of its rows, with those that have a weight first."""
    return each_value(lambda w: np.argsort(w == 0, kind="stable")[:most].astype(np.int32), weights)


def checked_batch_size(batch_size: int | None, cases: int) -> int | None:
    """None for all cases."""
    if batch_size is None or checks.count("batch_size", batch_size) >= cases:
        return None
    return int(batch_size)


def _in_float_type(settings: Tree, net: AnyModel) -> Tree:
    """The numbers of a likelihood, an optimiser and a penalty, as arrays of the model's type."""
    for node in varying(settings):
        if node.values.ndim != 1:
            raise ValueError(
                "A per_member step size or penalty takes one number per member. "
                "For one per layer too, use a tuple of them."
            )
        checks.positive("Each per_member step size or penalty", node.values, or_zero=True)
    check_members(settings, math.prod(net.stack_shape))
    # A stack is trained from the host, and one model under the user's transformations.
    xp, dtype = np if net.stack_shape else jnp, trees.float_type(net)

    def cast(node: Array | PerMember) -> Array | PerMember:
        if is_per_member(node):
            return replace(node, values=xp.asarray(node.values, dtype))
        return xp.asarray(node, dtype)

    return jax.tree.map(cast, settings, is_leaf=is_per_member)
