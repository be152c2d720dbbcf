"""What `save` leaves out by default: all that is known of single training rows.

Nothing that a prediction needs can be left out here. That respects the minimum count when it is
fitted; and where it does not, `save` says so.
"""

import functools
from dataclasses import replace

import numpy as np

from jaxmlp.core import Run
from jaxmlp.ensemble import (
    SLOWEST_PREDICTION,
    Diagnostics,
    Encoder,
    Ensemble,
    Origin,
    OutOfFold,
    privacy,
)


@functools.singledispatch
def without_rows(result: object) -> object:
    return result


@without_rows.register
def _run_by_itself(run: Run) -> Run:
    """It keeps its splits and its digests, which it needs to go on."""
    return replace(run, _resume=run._resume and run._resume.without_rows())


@functools.singledispatch
def check_min_count(encoder: Encoder, ensemble: Ensemble) -> None:
    """Raises ValueError if what its predictions need would give away rows."""


@functools.singledispatch
def encoder_without_rows(encoder: Encoder) -> Encoder:
    """That of arrays knows nothing of their values."""
    return encoder


@without_rows.register
def _ensemble(ensemble: Ensemble) -> Ensemble:
    check_min_count(ensemble._encoder, ensemble)
    return for_predicting(ensemble)


def for_predicting(ensemble: Ensemble) -> Ensemble:
    """Without all that it knows of single rows and does not need, whatever may remain."""
    origin, scores, report = ensemble._origin, ensemble.out_of_fold, ensemble._report
    diagnostics = report.diagnostics and _diagnostics(report.diagnostics)
    return replace(
        ensemble,
        _encoder=encoder_without_rows(ensemble._encoder),
        # The summary would give the least and the largest weight.
        _report=replace(report, weights=report.weights and "given", diagnostics=diagnostics),
        _origin=None if origin is None else _origin(origin),
        out_of_fold=None if scores is None else _scores(scores),
        run=None if ensemble.run is None else _run(ensemble.run),
        _folds=None if ensemble._folds is None else for_predicting(ensemble._folds),
    )


def _origin(origin: Origin) -> Origin:
    if origin.held_out is None:
        return origin
    sizes = len(origin.rows), origin.held_out_shares
    return replace(origin, digest="", rows=None, held_out=None, sizes=sizes)


def _scores(scores: OutOfFold) -> OutOfFold:
    warnings = ("The loss is dominated by a few rows.",) if scores._quotes_rows else scores.warnings
    return replace(scores, predictions=None, log_prob=None, _sample=None, warnings=warnings)  # type: ignore[arg-type]


def _diagnostics(diagnostics: Diagnostics) -> Diagnostics:
    traces = {name: one for name, one in diagnostics.traces.items() if name != SLOWEST_PREDICTION}
    return replace(diagnostics, traces=traces)


def _run(run: Run) -> Run | None:
    """None if a split held out so few rows that its scores would be theirs."""
    lost = () if run.splits is None else ("splits",)
    if run.splits is not None:
        held_out = np.count_nonzero(run.splits.validation, axis=-1)
        if np.any((held_out > 0) & (held_out < privacy.MIN_COUNT)):
            return None
    held = run._resume and run._resume.without_rows(*lost).without_digests()
    return replace(run, _splits=None, _best_checked=None, _resume=held)
