"""From trained members to their plain average, with its noise estimated out of fold."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxmlp._util import checks
from jaxmlp.core import AnyModel, Run, Splits, Status
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.ensemble import Ensemble, Origin
from jaxmlp.ensemble.finish import assemble, disagreement, finish
from jaxmlp.ensemble.noise import Adjustment, Validation, estimate_noise
from jaxmlp.ensemble.outputs import HeldOut, held_out_outputs
from jaxmlp.likelihoods import has_open_noise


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
