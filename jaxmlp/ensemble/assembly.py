"""The last steps to an ensemble: check it out of fold, and adapt it to new cases."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from jaxmlp._util import Array, checks, trees
from jaxmlp.core import AnyModel, Gaussian, Mixture
from jaxmlp.ensemble.chunked import Chunked, chunks_of
from jaxmlp.ensemble.continuation import measure_continuation
from jaxmlp.ensemble.copula import fit_copula
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.distribution import Predictive, can_widen
from jaxmlp.ensemble.ensemble import Ensemble, Origin, adjustment_of, held_out_predictive
from jaxmlp.ensemble.extrapolation import measure_extrapolation
from jaxmlp.ensemble.findings import audit
from jaxmlp.ensemble.noise import Adjustment
from jaxmlp.ensemble.optimism import FLATTERING, HIDDEN_SIZE, choice_count, selection_bias
from jaxmlp.ensemble.outputs import HeldOut, member_outputs
from jaxmlp.ensemble.probing import rows_to_probe
from jaxmlp.ensemble.report import effective_size_row, report_of
from jaxmlp.ensemble.shrinkage import Shrinkage
from jaxmlp.ensemble.steps import Step
from jaxmlp.likelihoods import Classes, Identity, link_of

# The members' disagreement is measured on so many rows: fewer, where members are many.
DISAGREEMENT_ROWS, DISAGREEMENT_OUTPUTS = (32, 2048), 2**22


def assemble(
    data: Data,
    members: AnyModel,
    weights: np.ndarray,
    origin: Origin | None,
    adjustment: Adjustment,
    summary_rows: Mapping[str, str],
) -> Ensemble:
    report = report_of(data).with_rows(summary_rows)
    return Ensemble(data.encoder, members, weights / weights.sum(), (adjustment,), report, origin)


def finish(
    ensemble: Ensemble,
    data: Data,
    outputs: HeldOut | None = None,
    *,
    blended: bool = False,
    cut_short: bool = False,
) -> Ensemble:
    """`outputs` are the members' on the cases that they held out, if those are at hand.

    `blended` members were also chosen and weighted on those cases. Others form a plain average.
    """
    data, origin = data.for_scoring(), cast(Origin, ensemble._origin)
    adjustment, held_out = adjustment_of(ensemble), origin.held_out
    between_folds = None
    if not blended and len(held_out) > 1:
        between_folds = disagreement(ensemble._members, ensemble.weights, data)

    def at(rows: slice) -> Predictive:
        known = None if outputs is None else HeldOut(outputs.f[:, rows], outputs.member[:, rows])
        x, offset = trees.take((data.x, data.offset), rows)
        found = held_out_predictive(ensemble, held_out[:, rows], x, offset, known)
        return (
            found if between_folds is None else adjustment.with_disagreement(found, between_folds)
        )

    members_of_case = np.bincount(origin.split_of, minlength=len(held_out)) @ held_out
    predictive = Chunked(at, members_of_case > 0, chunks_of(data, members_of_case.max()))
    choices = choice_count(held_out, blended)
    bias = selection_bias(data, held_out.any(axis=0), choices)
    scores = audit(data, predictive, adjustment, choices, held_out.argmax(axis=0), cut_short)
    steps = (
        adjustment.scaled(data.likelihood, 1 + HIDDEN_SIZE * bias),
        *extrapolation_of(ensemble, data, blended),
        fit_copula(data, predictive),
    )
    return replace(
        ensemble,
        _steps=tuple(filter(None, steps)),
        _report=ensemble._report.with_rows(effective_size_row(data)),
        # One case of a counted row stands for it, since the origin describes the user's rows.
        _origin=replace(origin, held_out=held_out[:, data.source.first_cases]),
        out_of_fold=replace(scores, flatters=bool(bias.max() > FLATTERING)),
    )


def warn_of_scores(ensemble: Ensemble) -> None:
    """A public function calls this once, for the scores that its user gets."""
    for warning in ensemble.out_of_fold.warnings if ensemble.out_of_fold else ():
        checks.warn(warning)


def disagreement(members: AnyModel, weights: np.ndarray, data: Data) -> np.ndarray:
    """(targets,): the variance between members' means, averaged over some training cases."""
    rows = np.clip(
        DISAGREEMENT_OUTPUTS // (len(members) * data.encoder.outputs), *DISAGREEMENT_ROWS
    )
    f = member_outputs(members, data.x[:: -(-len(data.x) // rows)])
    mixture = Mixture(data.likelihood, f, weights[:, None] / weights.sum())
    return np.asarray(mixture.disagreement()).mean(axis=0)


def extrapolation_of(ensemble: Ensemble, data: Data, blended: bool = False) -> tuple[Step, ...]:
    """By slopes on the scale that is widened.

    Only for `blended` members does it move the predictions. A plain average's are its members' own.
    """
    encoder, link, widens = data.encoder, link_of(data.likelihood), can_widen(data.likelihood)
    if not (encoder.has_distances and (widens or (blended and isinstance(link, Classes)))):
        return ()

    def function(members: AnyModel, weights: np.ndarray, x: np.ndarray) -> Array:
        f = member_outputs(members, encoder.regenerated(x))
        if isinstance(link, Classes):
            return np.average(link.centred(f), 0, weights)
        means = data.likelihood.mean(f) if isinstance(link, Identity) else f
        return np.average(means[..., : data.targets.shape[1]], 0, weights)

    # One member tells how steep the function is, but it takes all to tell which way it goes on.
    members, probed = ensemble._members, rows_to_probe(data.x, encoder.width)
    heaviest = trees.take(members, np.argsort(ensemble.weights, kind="stable")[-1:])
    found = measure_extrapolation(partial(function, heaviest, np.ones(1)), probed, holes=widens)
    if not (blended and found.slopes.shape[1] == encoder.outputs):
        return (found,)
    of_all = partial(function, members, ensemble.weights)
    steps = found, measure_continuation(of_all, probed, found.slopes)
    is_standardised = isinstance(data.likelihood, Gaussian)  # a Student t's scale omits outliers
    return (*steps, Shrinkage(data.first_outputs())) if is_standardised else steps
