"""Everything that training needs but the parameters: the data, the settings and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxmlp._util import (
    Array,
    ArrayLike,
    Key,
    Numeric,
    Tree,
    as_record,
    checks,
    numpy_for,
    seed_of,
    trees,
)
from jaxmlp.core.batches import Cursor, gather, next_rows
from jaxmlp.core.cases import Batch, Cases, SplitCases, cases_last
from jaxmlp.core.descent import Optimizer, as_optimizer
from jaxmlp.core.history import NEVER, checked_steps, default_steps, padded_steps
from jaxmlp.core.likelihood import Likelihood
from jaxmlp.core.members import (
    PerMember,
    check_members,
    each_value,
    first_value,
    is_per_member,
    member_values,
)
from jaxmlp.core.metrics import Metrics, MetricsLike, as_metrics
from jaxmlp.core.model import AnyModel
from jaxmlp.core.objective import Objective, Penalty, PenaltyLike, as_penalty

CHECK_EVERY = 10  # steps, unless the user says: a check costs about as much as a step
# Where steps are quick and only divergence can stop them, checks would be much of the work.
QUICK_STEP = 2**20  # cases × parameters
EARLY_CHECKS, THINNING = 16, 8  # after so many checks, only one in so many is made
# With fewer validation cases the default patience grows. Steps are then cheap, so it costs little.
ENOUGH_CASES = 40
SUITED = -1  # in place of a patience that is left to the optimiser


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

    Each may be a `per_member`, or be traced.

    >>> jm.Stopping(margin=0.1)
    Stopping(margin=0.1, patience=None)
    """

    margin: float | PerMember = 0.2
    patience: int | PerMember | None = None

    def __post_init__(self) -> None:
        for margin in _each_number("margin", self.margin):
            if margin != math.inf:
                checks.positive("margin", margin)
        for patience in _each_number("patience", 0 if self.patience is None else self.patience):
            checks.count("patience", patience, 0)


@as_record
class Rule(NamedTuple):
    """A `Stopping`, or None, as numbers."""

    margin: Array
    patience: Array


def as_rule(stopping: Stopping | Rule | None) -> Rule:
    if isinstance(stopping, Rule):
        return stopping
    numbers: tuple[object, object] = math.inf, math.inf
    if isinstance(stopping, Stopping):
        numbers = stopping.margin, SUITED if stopping.patience is None else stopping.patience
    elif stopping is not None:
        raise TypeError(f"stopping must be a Stopping(...) or None, not {stopping!r}.")
    return Rule(*(_cast(number, np.float32) for number in numbers))


def _each_number(name: str, setting: object) -> list[object]:
    """Those that can be checked: of one number, of a `per_member`, and none of a tracer."""
    values = setting.values if is_per_member(setting) else setting
    if np.ndim(values) != is_per_member(setting):  # type: ignore[arg-type]
        raise ValueError(
            f"{name} takes one number, or per_member(values) with one for each member."
        )
    return [] if trees.is_traced(values) else np.ravel(values).tolist()  # type: ignore[call-overload]


def _cast(setting: Any, dtype: DTypeLike) -> Any:
    if is_per_member(setting):
        return replace(setting, values=setting.values.astype(dtype))
    return (jnp if trees.is_traced(setting) else np).asarray(setting, dtype)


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
    validated: bool = field(metadata=trees.STATIC)  # if not, no score is worked out or compared
    batch_size: int | None = field(metadata=trees.STATIC)
    record_params: bool = field(metadata=trees.STATIC)
    thins_checks: bool = field(metadata=trees.STATIC)
    # The cases are the batches of the steps up to the next check, in their order.
    is_stream: bool = field(default=False, metadata=trees.STATIC)
    metrics: Metrics = Metrics()  # noqa: RUF009 (it is frozen)
    # Where this member ends, if members begin or end at different steps.
    member_steps: Numeric | None = None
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

    @property
    def last_step(self) -> Numeric:
        return self.limits.steps if self.member_steps is None else self.member_steps

    def loop_bounds(self, goes_on: bool) -> LoopBounds:
        """For a run that `goes_on`, neither its first step nor those that it records are known."""
        steps, recorded = int(self.limits.steps), self.record_steps
        interval = max(min(int(self.check_interval(NEVER if goes_on else steps)), steps), 1)
        pauses = np.count_nonzero(goes_on | (recorded < steps) & (recorded % interval > 0))
        early = EARLY_CHECKS if self.thins_checks else 0
        most = 1 + math.ceil(steps / interval) + int(pauses) + early
        return LoopBounds(min(most, 1 + steps), interval)


def build_problem(
    net: AnyModel,
    data: SplitCases,
    likelihood: Likelihood,
    optimizer: object,
    *,
    steps: Numeric | PerMember,
    penalty: PenaltyLike = 0.0,
    stopping: Stopping | Rule | None = None,
    batch_size: int | None = None,
    check_every: int | None = None,
    record: ArrayLike | None = None,
    metrics: MetricsLike | Metrics = None,
    key: Key = 0,
    checked_rows: int | None = None,
) -> Problem:
    """Check the options of `train`. `net` is a NumPy stack; or one model, which may be traced.

    With `checked_rows`, which is at least the number of validation cases, a check of a stack
    reads no others, and so scores only those.
    """
    optimizer, rule = as_optimizer(optimizer).prepared(net, batch_size), as_rule(stopping)
    penalty = as_penalty(penalty, net)
    settings = {"likelihood": likelihood, "optimizer": optimizer, "penalty": penalty}
    check_members(settings | {"stopping": rule, "steps": steps}, math.prod(net.stack_shape))
    # Finding the rows that minibatches draw from is quick here, and slow to compile.
    lists_rows = batch_size is not None and is_per_member(data.estimation)
    batch_size = checked_batch_size(batch_size, data.unpadded)
    validated = data.splits is not None
    is_given = isinstance(stopping, Stopping) and (trees.is_traced(rule) or stopping != Stopping())
    if is_given and not validated:
        raise ValueError("stopping needs validation cases. Pass some, or leave stopping out.")
    only_diverges = optimizer.descends and not (validated or optimizer.converges)
    quick = data.unpadded * net.parameter_count <= QUICK_STEP
    thins_checks = check_every is None and only_diverges and quick
    if check_every is None:  # a check reads all cases, so it waits until the steps have too
        check_every = max(CHECK_EVERY, math.ceil(data.unpadded / batch_size) if batch_size else 1)
    for count in _each_number("steps", steps):
        checks.count("steps", count, 0)
    own_steps = _cast(steps, np.int32)
    ends = member_values(own_steps) if is_per_member(own_steps) else own_steps
    most = ends.max()
    every = np.int32(checks.count("check_every", check_every))
    limits = _limits(most, every, rule if validated else as_rule(None), optimizer)

    if record is not None:  # `train_one` may leave room for the steps of a later call
        record_steps = checked_steps(record, 0, int(most) if net.stack_shape else checks.MAX_COUNT)
    elif trees.is_traced(most):
        record_steps = default_steps(most, every)
    else:
        record_steps = padded_steps(np.r_[default_steps(most, every), ends])
    if data.cases.x is not None:  # a stream has no cases yet
        penalty = penalty.sparing_fixed(net, first_value(data.cases.x))
    metrics = as_metrics(metrics, net)
    return Problem(
        *_in_float_type((likelihood, optimizer, penalty), net),
        cases=data.cases,
        estimation=data.estimation,
        validation=data.validation,
        limits=limits,
        record_steps=record_steps,
        seed=each_value(cast(Callable, seed_of), cast(Array, key)),
        unpadded=np.int32(data.unpadded),
        validated=validated,
        batch_size=batch_size,
        record_params=record is not None and not metrics.named,
        thins_checks=thins_checks,
        metrics=metrics,
        member_steps=own_steps if is_per_member(own_steps) else None,
        estimation_rows=_listed(data.estimation) if lists_rows else None,
        validation_rows=_listed(data.validation, checked_rows) if checked_rows else None,
    )


def _limits(steps: Array, check_every: Numeric, rule: Rule, optimizer: Optimizer) -> Limits:
    def where_suited(value: float, otherwise: Callable[[Array], Numeric]) -> Array:
        def choose(given: Array) -> Array:
            return numpy_for(given).where(given == SUITED, np.float32(value), otherwise(given))

        return each_value(choose, rule.patience)

    patience = where_suited(optimizer.patience, lambda given: given)
    enough_cases = where_suited(ENOUGH_CASES, lambda given: np.float32(0))
    return Limits(steps, cast(Array, check_every), rule.margin, patience, enough_cases)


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
    dtype = trees.float_type(net)
    return jax.tree.map(lambda number: _cast(number, dtype), settings, is_leaf=is_per_member)
