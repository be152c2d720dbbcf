"""What a check finds, and whether that ends a member's training."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, Numeric, trees
from jaxmlp.core.batches import summed
from jaxmlp.core.cases import Batch
from jaxmlp.core.model import AnyModel
from jaxmlp.core.objective import case_constants, case_losses, outputs_with_offset, total_loss
from jaxmlp.core.problem import Limits, Problem
from jaxmlp.core.run import Run, Status, Watch

# Nats, in all, that the validation cases must lose beyond the margin. By chance alone, the first
# steps often cost eight such cases five or six, which later steps win back.
DEFINITELY_WORSE = 10

# With Adam, or a bounded loss, the objective can blow up and stay finite. But healthy runs spike
# too, and at large steps they may take long to recover. So only where a member ends counts.
FAR = 2  # times the size of the first value
SMALLEST_SIZE = 0.5  # that a first value counts as: the Gaussian loss of a standardised target
LASTING_CHECKS = 4  # in a stream, where one odd batch spoils a whole check


class Evaluation(NamedTuple):
    objective: Array  # per case
    is_finite: Array  # whether that is
    estimation: Array  # the mean log probability of those cases
    validation: Array  # likewise: the score
    validation_cases: Numeric  # their effective number, given their weights


def evaluator(problem: Problem) -> Callable[[AnyModel], Evaluation]:
    """A function that scores a network in one pass over the cases. Without any, a score is NaN."""
    if problem.validation_rows is not None:
        cases, held = trees.take((problem.cases, problem.validation), problem.validation_rows)
        problem = replace(problem, cases=cases, estimation=held, validation=held, unpadded=None)
    whole, likelihood = problem.objective(), problem.likelihood
    sides = [whole.batch.weights]
    validation_cases: Numeric = jnp.nan
    has_score: Numeric = False
    if problem.validated:
        total = jnp.sum(problem.validation)
        has_score = total > 0
        sides.append(problem.validation / jnp.where(has_score, total, 1))
        validation_cases = 1 / jnp.sum(sides[1] ** 2)
    both = Batch(whole.batch.cases, jnp.stack(sides))

    def means(terms: Array, part: Batch) -> Array:
        return jnp.sum(jnp.where(part.weights != 0, part.weights * terms[None], 0), axis=1)

    constants = summed(lambda part: means(case_constants(likelihood, part.cases), part), both)

    def evaluate(net: AnyModel) -> Evaluation:
        def mean_losses(part: Batch) -> Array:
            f = outputs_with_offset(net, part.cases)
            return means(case_losses(likelihood, f, part.cases), part)

        losses = summed(mean_losses, both, problem.unpadded if problem.batch_size else None)
        objective = losses[0] + whole.penalty_share * problem.penalty(net)
        scores = -losses - constants
        score = jnp.where(has_score, scores[-1], jnp.nan)
        return Evaluation(objective, jnp.isfinite(objective), scores[0], score, validation_cases)

    return evaluate


def baseline_loss(problem: Problem, net: AnyModel) -> Numeric | None:
    """How high the objective may rise for good reasons, where its first value does not tell."""
    if problem.is_stream:  # the batches change, and zero outputs say more of them
        batch = problem.objective().batch
        f = jnp.zeros_like(jax.eval_shape(lambda: outputs_with_offset(net, batch.cases)))
        return total_loss(problem.likelihood, f, batch)
    # A sampler's objective may rise without limit, and so may a loss on validation cases.
    return None if problem.optimizer.descends and problem.validation_rows is None else jnp.inf


def decide(
    problem: Problem,
    run: Run,
    count: Array,
    found: Evaluation,
    baseline: Numeric | None,
    is_due: Array,
) -> tuple[Array, Watch]:
    """The status after `count` steps, by the table under "Early stopping" in docs/method.md.

    A check that is not due is made only because the steps have run out.
    """
    limits, value, state = problem.limits, found.objective, run._optimizer_state
    first = jnp.where(count == 0, value, run._watch.first_value)
    first = first if baseline is None else jnp.fmax(first, baseline)
    blown_up = value > first + FAR * jnp.maximum(jnp.abs(first), SMALLEST_SIZE)
    blown_up_steps = run._watch.blown_up_steps
    if problem.is_stream:
        since = jnp.where(blown_up, count - run.steps_taken, 0)
        blown_up_steps = jnp.where(value <= first, 0, blown_up_steps + since)
        lasting = blown_up_steps > LASTING_CHECKS * limits.check_every
        blown_up &= lasting | (blown_up_steps == count)

    converged, stalled = problem.optimizer.converged(state), problem.optimizer.stalled(state)
    stopped = is_due & (problem.validated and _stops_early(limits, run, count, found, first))
    out_of_steps = count >= problem.last_step
    endings = {
        Status.DIVERGED: ~found.is_finite | (blown_up & (stopped | out_of_steps)),
        Status.CONVERGED: converged,
        Status.STALLED: stalled,
        Status.STOPPED: stopped,
        Status.OUT_OF_STEPS: out_of_steps,
    }
    status = jnp.int32(Status.UNFINISHED)
    for ending, applies in reversed(endings.items()):  # so the first that applies wins
        status = jnp.where(applies, jnp.int32(ending), status)
    ends_anyway = ~found.is_finite | stopped | (is_due & (converged | stalled))
    return status, Watch(first, blown_up_steps, ran_out=out_of_steps & ~ends_anyway)


def _stops_early(limits: Limits, run: Run, count: Array, found: Evaluation, first: Array) -> Array:
    # With few validation cases, an early best step may be chance, so patience is stretched.
    stretch = jnp.maximum(limits.enough_cases / found.validation_cases, 1)
    waited = count - run.best_step - run.best_step  # since 2 × best_step may overflow
    out_of_patience = waited.astype(stretch.dtype) > stretch * limits.patience
    fall = run.best_score - found.validation
    definitely_worse = fall > limits.margin + DEFINITELY_WORSE / found.validation_cases
    # A score that falls while the fit is worse than at the start is overshooting, not overfitting.
    return out_of_patience | (definitely_worse & (found.objective <= first))
