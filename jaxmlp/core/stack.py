"""`stack`: models, or runs, joined along the member axis."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

import jax
import numpy as np

from jaxmlp._util import Array, numpy_for, trees
from jaxmlp.core.history import History, alike, on_steps
from jaxmlp.core.joining import joined_models, on_one_footing, weight_shapes
from jaxmlp.core.model import AnyModel, to_vectors
from jaxmlp.core.run import Run, in_one_row
from jaxmlp.core.settings import Code, OwnSetting, Settings, Shared, distinct, written_out
from jaxmlp.core.widths import PaddedNetwork, padded_to

Item = TypeVar("Item", AnyModel, Run)
# What a user calls the fields that are no arguments of `train`.
CALLED = {
    "digests": "data",
    "inputs": "shape of x, or float type",
    "model_code": "model",
    "is_stream": "source of cases",
    "likelihood_code": "likelihood",
    "state_kind": "optimizer",
    "withheld": "sample_weight or offset",
}


def stack(items: Iterable[Item]) -> Item:
    """Join models, stacks or runs along the member axis. The widths of `Network`s may differ.

    Each member of a run keeps all that it needs to go on. So runs may differ in their numbers,
    splits, data and steps, but not in the kind of their likelihood or optimiser, in your own code,
    or in `batch_size` and `check_every`. The history has the steps of all, with NaN where a member
    recorded nothing. It is pure for equal widths, and traced histories of equal length.

    >>> jm.stack([jm.init(0, (1, 3, 1)), jm.init(1, (1, 5, 1), members=2)])
    PaddedNetwork(sizes up to (1, 5, 1), tanh, members=3)
    """
    given: list[Any] = list(items) if isinstance(items, Iterable) else []
    if given and all(isinstance(item, Run) for item in given):
        some = [in_one_row(run) for run in given if np.size(run.status)]
        return _joined_runs(some) if some else given[0]  # type: ignore[return-value]
    if given and all(isinstance(item, AnyModel) for item in given):
        return joined_models(given)  # type: ignore[return-value]
    raise TypeError("stack takes a list of one or more models, or a list of runs.")


def _differ(what: str) -> ValueError:
    for_optax = ": for those of optax, use from_optax" if what == "optimizer" else ""
    return ValueError(
        f"These runs cannot be stacked, since they differ in their {what}. Only numbers may"
        f"{for_optax}. To join the networks alone, stack each run.last."
    )


def _joined_runs(runs: list[Run]) -> Run:
    if not all(isinstance(run._resume, Settings) for run in runs):
        raise ValueError(
            "A run from an older file cannot be stacked, since it does not hold its settings. "
            "Go on from it with train first, or stack each run.last."
        )
    lasts = on_one_footing([run.last for run in runs])
    were_padded = any(run.last.parameter_count != lasts[0].parameter_count for run in runs)
    runs = [_with_models_like(run, last) for run, last in zip(runs, lasts)]
    parts: dict[str, Any] = {
        "_resume": _joined_settings([run._resume for run in runs], were_padded),
        "_splits": _joined("splits", [run._splits for run in runs]),
        "history": _joined_histories([run.history for run in runs]),
    }
    for name in {field.name for field in fields(Run)} - set(parts):
        parts[name] = _joined("optimizer", [getattr(run, name) for run in runs])
    return Run(**parts)


def _joined(name: str, values: list[Any]) -> Any:
    if any(isinstance(value, Shared) for value in values) and all(map(_is_given, values)):
        if not trees.is_traced([value for value in values if not isinstance(value, Shared)]):
            return _joined_tables(name, values)
        values = written_out(values)
    forms = [jax.tree.map(lambda a: (a.shape[1:], a.dtype.kind), value) for value in values]
    for form in forms[1:]:
        if jax.tree.flatten(form) != jax.tree.flatten(forms[0]):
            raise _differ(name)
    # The code of equal settings is the same, but a run that was saved no longer holds it.
    holds_code = [v for v in values if isinstance(v, OwnSetting) and v.code.structure is not None]
    joined = trees.concatenate(values)
    return replace(joined, code=holds_code[0].code) if holds_code else joined


def _is_given(value: object) -> bool:
    return value is not None


def _joined_tables(name: str, values: list[Any]) -> Shared:
    pairs = [(v.table.rows, v.index) if isinstance(v, Shared) else distinct(v) for v in values]
    tables, indices = zip(*pairs)
    rows, row_of = distinct(_joined(f"number of cases, for {name}", list(tables)))
    firsts = np.cumsum([0, *map(trees.length, tables)])
    index = trees.concatenate([first + index for first, index in zip(firsts, indices)])
    return Shared.of(rows, numpy_for(index).asarray(row_of)[index])


def _joined_settings(settings: list[Settings], were_padded: bool) -> Settings:
    parts: dict[str, Any] = {}
    for field in fields(Settings):
        name, values = field.name, [getattr(one, field.name) for one in settings]
        if name == "fingerprint":
            parts[name] = next(filter(_is_given, values), None)
        elif name == "rows":
            parts[name] = tuple(sorted(set().union(*values))) if all(values) else ()
        elif name == "model_code" and were_padded:  # which changes what the same code traces to
            parts[name] = Code("")
        elif name == "likelihood" and len({one.likelihood_code for one in settings}) == 1:
            parts[name] = _joined(name, [_of_class(values[0], value) for value in values])
        elif not field.metadata.get("static"):
            parts[name] = _joined(name, values)
        elif len(set(values)) == 1:
            parts[name] = values[0]
        else:
            raise _differ(CALLED.get(name, name))
    return Settings(**parts)


def _of_class(model: Any, likelihood: Any) -> Any:
    """The same code, which the user may have defined twice."""
    if trees.named(model).keys() != trees.named(likelihood).keys():
        raise _differ("likelihood")
    return jax.tree.unflatten(jax.tree.structure(model), jax.tree.leaves(likelihood))


def _joined_histories(histories: list[History]) -> History:
    all_steps = [history._steps for history in histories]
    if not trees.is_traced(all_steps):
        steps = np.unique(np.concatenate([np.ravel(steps) for steps in all_steps]))
        histories = [on_steps(history, steps) for history in histories]
    return _joined("recorded steps or metrics", alike(histories))


def _with_models_like(run: Run, last: AnyModel) -> Run:
    """With the class, the code and any padding of `last` in every model that it holds."""

    def like_last(node: Any) -> Any:
        if not isinstance(node, AnyModel) or type(node) is not type(run.last):
            return node
        node = padded_to(node, weight_shapes(last)) if isinstance(last, PaddedNetwork) else node
        return jax.tree.unflatten(jax.tree.structure(last), jax.tree.leaves(node))

    parts = {n: getattr(run, n) for n in ("best", "last", "history", "_iterate", "_best_checked")}
    parts = jax.tree.map(like_last, parts, is_leaf=lambda node: isinstance(node, AnyModel))
    if isinstance(last, PaddedNetwork) and last.parameter_count != run.last.parameter_count:
        parts["_optimizer_state"] = _widened_state(run, last)
    return replace(run, **parts)


def _widened_state(run: Run, last: PaddedNetwork) -> dict[str, Array]:
    """A state's arrays have the shapes of the parameters, or axes that run through them all."""
    settings = run._resume
    if any(
        isinstance(s, OwnSetting) for s in (settings.optimizer, settings.penalty, settings.metrics)
    ):
        raise ValueError(
            "Runs of different widths cannot be stacked if they hold code of your own, which may "
            "depend on the width. Train one stack, as from init with per_member sizes."
        )
    with trees.precision_of(last):
        keys = np.zeros((len(last), 2), np.uint32)
        fresh = jax.vmap(type(settings.optimizer).init)(settings.optimizer, keys, last)
    # Where the parameters now lie among all of them. Padding is 0, and marks units by 1.
    marked = jax.tree.map(lambda a: np.full(a.shape, 2.0), run.last.member_shapes())
    places = np.flatnonzero(to_vectors(padded_to(marked, weight_shapes(last))) == 2)
    count = len(places)

    state = {name: np.array(leaf) for name, leaf in trees.named(fresh).items()}
    for name, old in run._optimizer_state.items():
        sizes = zip(old.shape, state[name].shape)
        axes = [
            places if (a, b) == (count, last.parameter_count) else np.arange(a) for a, b in sizes
        ]
        state[name][np.ix_(*axes)] = old
    return state
