"""Going on from a run: what stays as it was, and which members take more steps.

All of this is pure. It serves one member under `train_one`, and a NumPy stack under `train`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmlp._util import Array, numpy_for, own_code, trees
from jaxmlp.core.descent import Optimizer
from jaxmlp.core.members import first_value
from jaxmlp.core.model import AnyModel
from jaxmlp.core.problem import Problem, as_rule
from jaxmlp.core.run import Best, Run, Status, flag
from jaxmlp.core.settings import Code, Default, OwnSetting, Settings, kept
from jaxmlp.core.traces import likelihood_trace, model_trace, optimizer_trace, penalty_trace

CANNOT_GO_ON = "This run does not hold what it takes to go on. Pass run.last instead."


def with_kept(
    given: dict[str, Any],
    earlier: Run | None,
    convert: Callable[[Any], Any] = lambda values: values,
    is_stream: bool = False,
) -> dict[str, Any]:
    """The `given` arguments, where each that was left out is the earlier run's, or its default."""
    held = None if earlier is None else earlier._resume

    def kept_or_default(name: str, value: object) -> object:
        if name in getattr(held, "withheld", ()):
            raise ValueError(
                f"Pass {name}= again, or {name}=None to do without. The run was saved without "
                "what it knew of single cases, which save(run, path, rows=True) keeps."
            )
        if earlier is not None and name == "splits":
            return earlier._splits
        if name == "batch_size" and getattr(given["optimizer"], "converges", False):
            return None  # a full-batch optimiser can mean nothing else
        if isinstance(held, Settings):
            if name == "penalty" and held.is_stream != is_stream and not _is_zero(held.penalty):
                raise ValueError("Pass penalty= again, since only that of a stream is per case.")
            return held.argument(name, convert)
        value = getattr(held, name) if held is not None and name == "likelihood" else value
        if value is None and name in ("likelihood", "optimizer"):
            older = "" if held is None else ", since a run from an older file does not hold it"
            raise TypeError(f"Pass {name}= too{older}.")
        return value

    return {
        name: kept_or_default(name, value.value) if isinstance(value, Default) else value
        for name, value in given.items()
    }


def _is_zero(penalty: object) -> bool:
    return isinstance(penalty, tuple) and not trees.is_traced(penalty) and not np.any(penalty)


def settings_of(problem: Problem, net: AnyModel, options: dict[str, Any]) -> Settings:
    """With the numbers as the problem has them. `options` gives what that has since changed.

    What the data and the optimiser's state decide is left to be filled in.
    """
    likelihood, metrics, x = problem.likelihood, problem.metrics, first_value(problem.cases.x)
    penalty = kept(replace(problem.penalty, fixed=()), lambda: penalty_trace(problem.penalty, net))
    formulas = likelihood_trace(likelihood, net, problem.cases).digest
    return Settings(
        likelihood=likelihood,
        optimizer=kept(problem.optimizer, lambda: optimizer_trace(problem, net)),
        penalty=penalty if isinstance(penalty, OwnSetting) else penalty.strengths,
        metrics=kept(metrics, lambda: metrics.trace(net), always=True) if metrics.named else None,
        stopping=as_rule(options["stopping"]),
        steps=problem.last_step,  # type: ignore[arg-type]
        seed=problem.seed,
        sample_weight=None,
        offset=None,
        digests={},
        batch_size=options.get("batch_size") and int(options["batch_size"]),
        check_every=options.get("check_every") and int(options["check_every"]),
        is_stream=problem.is_stream,
        inputs=(tuple(x.shape[1:]), x.dtype.name),
        likelihood_code=f"{type(likelihood).__name__} {formulas}".strip(),
        model_code=Code(model_trace(net, x).digest, structure=True),
        state_kind="",
    )


def state_kind(optimizer: Optimizer, state: object) -> str:
    """The classes of a state tell momentum from RMSProp, where its shapes do not."""
    structure = jax.tree.structure(state, is_leaf=lambda node: isinstance(node, AnyModel))
    classes = [part for part in own_code.static_parts(structure) if isinstance(part, type)]
    return " ".join([optimizer.name, *(c.__name__ for c in classes if c is not tuple)])


def is_same_kind(old: Settings, new: Settings) -> bool:
    """Whether the new optimiser can take up the state of the old. Optax's may have names too."""
    names = {getattr(settings.optimizer, "factory", None) for settings in (old, new)} - {None}
    return old.state_kind == new.state_kind and len(names) <= 1


def taken_up(saved: dict[str, Array], fresh: object) -> object | None:
    """The optimiser's `saved` state in the form of the `fresh` one; None if it does not fit."""
    # `optax.inject_hyperparams` keeps settings in the state, where the new ones must win.
    settings = {n: a for n, a in trees.named(fresh).items() if "hyperparams" in n.split(".")}
    return trees.refill(fresh, saved | settings)


class Same(NamedTuple):
    """For each member, what has not changed since it was last trained."""

    objective: Array  # the data, splits, likelihood and penalty. If not, its scores start afresh
    search: Array  # that and the optimiser, for sure. A full-batch method's memory holds only then
    stopping: Array


def compared(old: Settings, new: Settings, same_code: bool | None = None) -> Same:
    """`same_code` overrules what the user's likelihood and penalty trace to."""

    def equal(*names: str) -> Array:
        before, after = ([getattr(settings, name) for name in names] for settings in (old, new))
        return _is_equal(before, after, old.seed.shape)

    if same_code is None:
        same_code = _code_of(old) == _code_of(new)
    same_code &= old.model_code == new.model_code or old.model_code.structure is None
    objective = equal("likelihood", "penalty", "digests") & same_code & (not new.is_stream)
    # Values that a penalty closes over may have changed unseen, if they are traced.
    is_sure = not (isinstance(new.penalty, OwnSetting) and new.penalty.code.structure is None)
    return Same(objective, objective & equal("optimizer") & is_sure, equal("stopping"))


def _code_of(settings: Settings) -> object:
    return settings.likelihood_code, getattr(settings.penalty, "code", None)


def _is_equal(old: object, new: object, members: tuple[int, ...]) -> Array:
    """For each member, whether two trees have the same numbers under the same names."""
    before, after = trees.named(old), trees.named(new)
    if {n: a.shape for n, a in before.items()} != {n: a.shape for n, a in after.items()}:
        return np.zeros(members, bool)
    each = [(a == after[name]).reshape(*members, -1).all(axis=-1) for name, a in before.items()]
    return numpy_for(*each).stack([np.ones(members, bool), *each]).all(axis=0)


def reopened(
    earlier: Run, fresh: Run, optimizer: Optimizer, state: object | None, same: Same, steps: Array
) -> Run:
    """The loop's run for so many more `steps`, from its `fresh` start at the earlier weights.

    `state` is the earlier one of the optimiser, or None if that was of another kind.
    """
    xp, watch = numpy_for(earlier.status, same.objective), earlier._watch
    ran_out, replaced = flag(watch.ran_out), flag(watch.replaced)

    def ended(*statuses: Status) -> Array:
        return xp.stack([earlier.status == status.value for status in statuses]).any(axis=0)

    overflowed = ended(Status.DIVERGED) & ~ran_out
    remembers = ~(overflowed & replaced) & (state is not None)
    if optimizer.converges:
        remembers &= same.search
    if optimizer.converges or fresh._iterate is not None:  # these states describe the weights
        remembers &= ~replaced
    goes_on = ran_out | replaced | ended(Status.UNFINISHED, Status.OUT_OF_STEPS)
    goes_on |= ended(Status.CONVERGED, Status.STALLED) & ~remembers
    goes_on |= (ended(Status.STOPPED) & ~same.stopping) | (~same.objective & ~overflowed)
    has_steps = (steps > 0) | ~same.objective
    status = xp.where(goes_on & ~(ran_out & ~replaced), Status.OUT_OF_STEPS.value, earlier.status)
    status = xp.where(goes_on & has_steps, Status.UNFINISHED.value, status)

    best = earlier._best_checked or Best(earlier.best, earlier.best_step, earlier.best_score)
    progress = {
        "best": best.net,
        "best_step": best.step,
        "best_score": best.score,
        "last_score": earlier.last_score,
        "steps_taken": earlier.steps_taken,
        "_cursor": earlier._cursor,
        "_watch": watch._replace(ran_out=ran_out & ~replaced, replaced=None),
    }
    memory = {
        "_optimizer_state": fresh._optimizer_state if state is None else state,
        "_iterate": fresh._iterate and (earlier._iterate or fresh._iterate),
    }
    run = replace(fresh, status=status.astype("i4"))
    run = run if earlier._member is None else replace(run, _member=earlier._member)
    for holds, fields in ((same.objective, progress), (remembers, memory)):
        afresh = {name: getattr(fresh, name) for name in fields}
        run = replace(run, **trees.where(holds, fields, afresh))
    return run
