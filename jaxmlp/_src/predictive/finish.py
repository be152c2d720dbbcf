"""The last step of every recipe: check the fit out of fold, and adapt it to new cases."""

from dataclasses import replace

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.adjustment import Adjustment
from jaxmlp._src.likelihoods.learned_noise import LearnedNoise
from jaxmlp._src.predictive import new_cases
from jaxmlp._src.predictive.audit import audit
from jaxmlp._src.predictive.calibration import Calibration
from jaxmlp._src.predictive.copula import fit_copula
from jaxmlp._src.predictive.ensemble import (
    Ensemble,
    Origin,
    disagreement,
    held_out_mixture,
    held_out_pieces,
)
from jaxmlp._src.predictive.extrapolation import Extrapolation, measure_extrapolation
from jaxmlp._src.predictive.out_of_fold import less_optimism
from jaxmlp._src.predictive.outputs import HeldOut, member_outputs
from jaxmlp._src.predictive.pieces import in_pieces
from jaxmlp._src.predictive.summary import scoring_facts, table_facts
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.encoding import regenerated

FLATTERING = 0.3  # the luck from which the summary mentions it


def assemble(
    data: Data,
    members: AnyModel,
    weights: np.ndarray,
    origin: Origin | None,
    adjustment: Adjustment,
    facts: dict[str, str],
) -> Ensemble:
    pairs = tuple((table_facts(data) | facts).items())
    calibration, shares = Calibration(adjustment), weights / weights.sum()
    return Ensemble(data.schema, members, shares, calibration, origin, None, None, pairs)


def finish(
    ensemble: Ensemble, data: Data, outputs: HeldOut | None, blended: Splits | None = None
) -> Ensemble:
    """`outputs` are the members' on the rows that they held out, if those are at hand.

    `blended` gives the splits of members that were also chosen, weighted and calibrated on those
    rows. Without it, they form a plain average.
    """
    assert ensemble._origin is not None
    data = data.for_scoring()
    family, adjustment = data.schema.family, ensemble._calibration.adjustment
    held_out = ensemble._origin.held_out
    choices = new_cases.choices(held_out, blended is not None)
    luck = new_cases.luck(data, held_out.any(axis=0), choices)

    between_members = None
    if blended is None and len(held_out) > 1:
        between_members = disagreement(ensemble._members, ensemble.weights, data)

    def mixture_of(rows: slice) -> Mixture:
        known = None if outputs is None else HeldOut(outputs.f[:, rows], outputs.member[:, rows])
        x, offset = trees.take((data.x, data.offset), rows)
        mixture = held_out_mixture(ensemble, x, offset, known, rows)
        if between_members is None:
            return mixture
        return family.with_disagreement(mixture, adjustment, between_members)

    pieces = held_out_pieces(ensemble._origin, data.schema.outputs)
    mixture = in_pieces(mixture_of, pieces, held_out.any(axis=0))
    cut_short = "unfinished" in dict(ensemble._facts)
    scores = audit(data, mixture, adjustment, choices, held_out.argmax(axis=0), cut_short)
    scores = replace(scores, flatters=bool(luck.max() > FLATTERING))
    for warning in scores.warnings if data.warns else ():
        checks.warn(warning)

    factor = 1 + new_cases.HIDDEN_SIZE * luck
    if blended is not None:  # a plain average gains about as much as its few choices flatter
        scores = less_optimism(scores, new_cases.optimism(data, luck))
        if isinstance(adjustment, LearnedNoise):
            factor /= new_cases.gain_from_averaging(ensemble, data, blended)
    calibration = Calibration(
        adjustment.widened(family, factor),
        extrapolation_of(ensemble, data),
        copula=fit_copula(data, mixture),
    )
    # One piece of a counted row stands for it, since the origin describes the user's rows.
    origin = replace(ensemble._origin, held_out=held_out[:, data.first_pieces()])
    facts = (*ensemble._facts, *scoring_facts(data).items())
    ensemble = replace(ensemble, _origin=origin, _facts=facts)
    return replace(ensemble, _calibration=calibration, out_of_fold=scores)


def extrapolation_of(ensemble: Ensemble, data: Data) -> Extrapolation | None:
    """By the slopes of the member with most weight. Images and integers have no distances."""
    to_scale, encoding = data.schema.family.widening_scale(), data.schema.encoding
    if to_scale is None or encoding.shape or encoding.integers:
        return None
    member = trees.take(ensemble._members, np.argsort(ensemble.weights, kind="stable")[-1:])

    def function(x: np.ndarray) -> Array:
        return to_scale(member_outputs(member, regenerated(encoding, x)))[0]

    return measure_extrapolation(function, data.x, len(encoding.centre))
