"""From the loop's run of a stack to the one that the user gets, which holds its settings."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmlp._util import Array, trees
from jaxmlp.core import (
    NEVER,
    AnyModel,
    History,
    LazyInputs,
    PerMember,
    Problem,
    Run,
    Settings,
    Shared,
    SplitCases,
    digest_of,
    finish,
    for_members,
    is_per_member,
    precision,
    row_digests,
    settings_of,
    split_digest,
    state_kind,
)
from jaxmlp.optimizers import Optax
from jaxmlp.runtime.digests import objective_fingerprint
from jaxmlp.runtime.probe import Fingerprint
from jaxmlp.runtime.probe_optimizer import DIRECTIONS, of_optimizer


def settings_of_stack(
    problem: Problem,
    nets: AnyModel,
    data: SplitCases | None,
    options: dict[str, Any],
    has_weights: bool = False,
) -> Settings:
    """A stream has no `data`."""
    members, fingerprint = len(nets), objective_fingerprint(problem, nets)
    settings = for_members(settings_of(problem, nets, options), members)
    settings = replace(settings, fingerprint=fingerprint | optax_directions(problem, nets))
    if data is None or data.given is None:
        return settings

    def shared(values: Any) -> Shared | None:
        if values is None:
            return None
        own = values if is_per_member(values) else PerMember(values[None], np.zeros(members, int))
        return Shared.of(np.array(own.values, trees.float_type(nets)), own.index)

    def digest(values: Any) -> Array | PerMember:
        if is_per_member(values):
            return replace(values, values=np.asarray(digest_of(values.values, precision(nets), 1)))
        if isinstance(values, LazyInputs):
            values = np.array(jax.tree.leaves(jax.tree.map(digest, values)))
        return digest_of(values, precision(nets))

    cases, weights, split_of = data.given
    arrays = {"x": cases.x, "y": cases.y, "offset": cases.offset}
    arrays["sample_weight"] = weights if has_weights else None
    digests = for_members({name: digest(values) for name, values in arrays.items()}, members)
    digests["splits"] = np.ravel(split_digest(data.splits))[split_of]
    has_rows = has_weights or data.splits is not None or cases.offset is not None
    return replace(
        settings,
        sample_weight=shared(arrays["sample_weight"]),
        offset=shared(cases.offset),
        digests=digests,
        rows=row_digests(digests) if has_rows else (),
    )


def optax_directions(problem: Problem, nets: AnyModel) -> Fingerprint:
    """Two plain transformations with equal directions differ at most in their step size."""
    if not isinstance(problem.optimizer, Optax) or problem.optimizer.settings:
        return {}
    parts = of_optimizer(problem.optimizer, nets, int(problem.limits.steps))
    return {name: part for name, part in parts.items() if name == DIRECTIONS}


def history_of(problem: Problem, run: Run) -> History:
    """Without the slots that only pad it."""
    steps: Array = problem.record_steps[problem.record_steps < NEVER]
    return replace(jax.tree.map(lambda a: a[:, : len(steps)], run.history), _steps=steps)


def finished(
    problem: Problem,
    run: Run,
    settings: Settings | None = None,
    data: SplitCases | None = None,
    history: History | None = None,
) -> Run:
    splits = None
    if data is not None and data.splits is not None and data.given is not None:
        splits = Shared.of(jax.tree.map(np.array, data.splits), data.given.split_of)
    if settings is not None:
        settings = replace(settings, state_kind=state_kind(problem.optimizer, run._optimizer_state))
    run = finish(run, history or history_of(problem, run), splits is not None)
    return replace(run, _splits=splits, _resume=settings)
