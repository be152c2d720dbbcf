"""From trained members to their plain average, with its noise estimated out of fold."""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import ArrayLike, checks, entry_point
from jaxmlp.core import (
    AnyModel,
    Likelihood,
    Run,
    Settings,
    Splits,
    Status,
    as_argument,
    as_likelihood,
    as_stack,
    changed_arrays,
    checked_splits,
    digest_of,
    in_one_row,
    is_stack,
    models_in_one_row,
    precision,
    refuse_varying,
)
from jaxmlp.ensemble.assembly import assemble, disagreement, finish, warn_of_scores
from jaxmlp.ensemble.data import Data, Source, data_digest
from jaxmlp.ensemble.encoder import ArrayEncoder
from jaxmlp.ensemble.ensemble import Ensemble, Origin
from jaxmlp.ensemble.noise import Adjustment, Validation, estimate_noise
from jaxmlp.ensemble.outputs import HeldOut, held_out_outputs
from jaxmlp.likelihoods import Classes, has_open_noise, link_of
from jaxmlp.runtime import checked_cases


@entry_point
def as_ensemble(
    run: Run | AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str | None = None,
    *,
    splits: Splits | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Ensemble:
    """The plain average of a run's best networks, or of any stack, for `predict` and its kin.

    Pass the arrays that they were trained on: those give the out-of-fold scores and the noise
    level. Diverged members are left out.

    Args:
        run: from `train`, or from `train_one` under any number of `vmap`s; or a stack.
        likelihood: a run knows its own, unless its members differ in that. After training with
            `Gaussian(sd=1)`, "gaussian" has the sd estimated.
        splits: those that the members were trained on, along their last axis. A run knows its
            own. A stack without them has no held-out cases, so give the sd if you know it.

    >>> x, y = jm.noisy_sine(0)
    >>> nets, splits = jm.init(0, (1, 3, 1), members=8), jm.folds(0, 100, 4)
    >>> run = jm.train(nets, x, y, "gaussian", jm.adam(), steps=20_000, splits=splits)
    >>> jm.predict(jm.as_ensemble(run, x, y), [[0.5]]).shape
    (1,)
    """
    given = run.best if isinstance(run, Run) else run
    nets = as_stack(models_in_one_row(given) if is_stack(given) else given)
    run = in_one_row(jax.device_get(run)) if isinstance(run, Run) else run
    likelihood = _own_likelihood(run) if likelihood is None else likelihood
    arguments = {"x": x, "y": y, "sample_weight": sample_weight, "offset": offset}
    refuse_varying(
        "one ensemble", "Pass the one to predict with.", likelihood=likelihood, **arguments
    )
    data = _as_data(nets, x, y, as_likelihood(likelihood), sample_weight, offset)
    if splits is not None:
        splits = checked_splits(splits, len(data.x))

    if isinstance(run, Run):
        run = _with_splits(run, splits, len(data.x))
        if run._splits is not None:
            _check_same_rows(run, {"x": x, "y": y})
        ensemble = average_of_run(data, run, nets)
    else:
        ensemble = _average_of_stack(data, nets, (given.stack_shape or (1,)), splits)
    warn_of_scores(ensemble)
    return ensemble


def _average_of_stack(
    data: Data, nets: AnyModel, shape: tuple[int, ...], splits: Splits | None
) -> Ensemble:
    if splits is not None and shape[-1] % len(splits):
        raise ValueError(
            f"A stack of shape {shape} cannot have {len(splits)} splits along its "
            "last axis. Put them there: member i has split i % S."
        )
    for leaf in jax.tree.leaves(nets):
        checks.finite("The stack", leaf, "Leave out that member.")
    return plain_average(data, nets, origin_of(data, splits, np.arange(len(nets))), {})


def _own_likelihood(run: Run | AnyModel) -> Likelihood:
    if not isinstance(run, Run) or run._resume is None:
        raise ValueError('A stack needs a likelihood: as_ensemble(nets, x, y, "gaussian").')
    if not isinstance(run._resume, Settings):
        return run._resume.likelihood
    return run._resume.argument("likelihood", as_argument)


def _check_same_rows(run: Run, given: dict[str, ArrayLike]) -> None:
    """In another order, rows that a member has trained on would count as held out."""
    held, dtype = getattr(run._resume, "digests", {}), precision(run.best)
    digests = {name: digest_of(checks.numbers(name, a), dtype) for name, a in given.items()}
    if other := changed_arrays(held, digests):
        raise ValueError(
            f"The run's splits are for other data: {' and '.join(other)} changed, or the order of "
            "the rows. Pass the arrays that it was trained on. If these are the same cases in the "
            "same order, pass run.best, its likelihood and splits=run.splits."
        )


def _with_splits(run: Run, splits: Splits | None, cases: int) -> Run:
    """Other splits than the run's own would score members on cases that they trained on."""
    if run.splits is None:
        if splits is None and "splits" in getattr(run._resume, "withheld", ()):
            raise ValueError(
                "This run's ensemble was saved without its splits. Pass them as splits=, or keep "
                "them with save(model, path, rows=True)."
            )
        return replace(run, _splits=splits)  # it may have been given them as sample_weight
    if (trained := run.splits.validation.shape[-1]) != cases:
        raise ValueError(f"The run was trained on {trained:,} cases, not {cases:,}. Pass those.")
    if splits is not None:
        own = run.splits.validation.reshape(-1, cases)
        pairs = {(i % len(own), i % len(splits)) for i in range(run.status.size)}
        if not all(np.array_equal(own[i] > 0, splits.validation[j] > 0) for i, j in pairs):
            raise ValueError(
                "The members were trained on other splits, or had these along another axis than "
                "the last. Leave out splits=, since the run knows its own."
            )
    return run


def _as_data(
    nets: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
) -> Data:
    """Arrays that a model takes as they are, with nothing to encode or to scale."""
    in_float64 = as_stack(nets[:1], dtype=np.float64)
    checked = checked_cases(in_float64, x, y, likelihood, sample_weight, offset, padded=False)
    (inputs, ys, shift, _), weights = jax.device_get((checked.cases, checked.estimation))
    link, count = link_of(likelihood), len(ys)
    encoder = ArrayEncoder(
        likelihood,
        offset=offset is not None,
        x_shape=inputs.shape[1:],
        y_shape=np.shape(y)[1:],  # type: ignore[arg-type]
        integers=inputs.dtype.kind in "iu",
        classes=link.class_count(nets.output_count(inputs)) if isinstance(link, Classes) else 0,
    )
    known_by = data_digest(inputs.reshape(count, -1).astype(float), ys)
    source = Source(np.ones(count, bool), np.arange(count), weights, known_by)
    return Data(encoder, inputs, ys, ys, shift, weights, None, source)


def average_of_run(
    data: Data, run: Run, nets: AnyModel, chosen: np.ndarray | None = None
) -> Ensemble:
    """Of the `chosen` members of `nets`, which has one for each of the run's; by default, of all
    that did not diverge."""
    rows = {}
    if chosen is None:
        chosen = undiverged_members(run)
        if diverged := len(nets) - len(chosen):
            rows["diverged"] = f"{diverged:,}, left out"
            warn_of_diverged(diverged)
    if unfinished := np.sum(run.status == Status.UNFINISHED):
        rows["unfinished"] = f"{unfinished:,}"
    origin = origin_of(data, run.splits, chosen)
    ensemble = plain_average(data, nets[chosen], origin, rows, cut_short=bool(unfinished))
    return replace(ensemble, run=run)


def warn_of_diverged(count: int) -> None:
    checks.warn(f"{count:,} member(s) diverged and are left out. Lower the step size.")


def undiverged_members(run: Run) -> np.ndarray:
    members = np.flatnonzero(run.status != Status.DIVERGED)
    if not len(members):
        raise FloatingPointError(
            f"All {run.status.size:,} members diverged, so the step size is too large. "
            "Give the optimizer a step size ten times smaller."
        )
    return members


def origin_of(data: Data, splits: Splits | None, members: np.ndarray) -> Origin | None:
    """Which rows these members held out, if any did. Member i had split i % S."""
    if splits is None:
        return None
    held_out = (splits.validation > 0) & (splits.estimation == 0) & (data.weights > 0)
    held_out = np.reshape(held_out, (-1, len(data.x)))
    if not held_out.any():
        return None
    # Under vmap, each member has its own copy of its split.
    first_like: dict[bytes, int] = {}
    firsts = [first_like.setdefault(rows.tobytes(), i) for i, rows in enumerate(held_out)]
    distinct, split_of = np.unique(firsts, return_inverse=True)
    return Origin(
        data.source.digest, data.source.used, held_out[distinct], split_of[members % len(held_out)]
    )


def plain_average(
    data: Data,
    members: AnyModel,
    origin: Origin | None,
    summary_rows: Mapping[str, str],
    cut_short: bool = False,
) -> Ensemble:
    weights, rows = np.ones(len(members)), {"networks": members.describe(), **summary_rows}
    outputs, adjustment = None, Adjustment()
    # Classes have no noise, so their outputs, which may be many, are not computed.
    is_scored = origin is not None and data.encoder.target.classes is None
    if is_scored or has_open_noise(data.likelihood):
        outputs, held = validation_of(data, members, origin)
        adjustment = estimate_noise(data.likelihood, held, disagreement(members, weights, data))
        if origin is None:
            rows["noise"] = "from training residuals, so intervals may be too narrow"
    ensemble = assemble(data, members, weights, origin, adjustment, rows)
    return ensemble if origin is None else finish(ensemble, data, outputs, cut_short=cut_short)


def validation_of(
    data: Data, members: AnyModel, origin: Origin | None
) -> tuple[HeldOut, Validation]:
    """Without an `origin` no row was held out, and the training rows have to serve."""
    split_of = np.zeros(len(members), int) if origin is None else origin.split_of
    held_out = np.ones((1, len(data.x)), bool) if origin is None else origin.held_out
    outputs = held_out_outputs(members, split_of, held_out, data.x, data.offset)
    weights = outputs.weights(np.ones(len(members)))
    return outputs, Validation(outputs.f, weights, data.y, data.for_scoring().weights)
