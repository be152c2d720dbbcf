"""What `save` leaves out by default: all that is known of single training rows.

Nothing that a prediction needs can be left out here. That respects the minimum count when it is
fitted; and where it does not, `save` says so.
"""

from dataclasses import replace

import numpy as np

from jaxmlp._src.analysis.effect import Effect
from jaxmlp._src.base import checks, privacy
from jaxmlp._src.base.run import Run
from jaxmlp._src.base.summary import listing
from jaxmlp._src.predictive.audit import DOMINATED
from jaxmlp._src.predictive.diagnostics import SLOWEST_PREDICTION, Diagnostics
from jaxmlp._src.predictive.ensemble import Ensemble, Origin
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.recipes.search import Search
from jaxmlp._src.tables.columns import Column
from jaxmlp._src.tables.encoding import Encoding
from jaxmlp._src.training.resume import SPLITS_NOT_SAVED

RANGE_STEPS = 4  # a column's range only has to tell values that are far outside it
SAVE_ANYWAY = "To save it with all that it knows of its rows, pass rows=True."


def without_rows(result: object) -> object:
    """A run that is saved by itself keeps its splits and its digest, which it needs to go on."""
    match result:
        case Ensemble():
            return _ensemble(result)
        case Search():
            return replace(result, model=_ensemble(result.model))
        case Effect():
            _refuse_rare([result.column] if result._has_rare_values else [])
            return replace(result, rug=None if result.rug is None else result.rug[:0])
    return result


def _ensemble(ensemble: Ensemble) -> Ensemble:
    schema, origin, scores = ensemble._schema, ensemble._origin, ensemble.out_of_fold
    _refuse_rare([column.name for column in schema.encoding.columns if column.has_rare_values])
    if schema.encoding.predates_min_count:
        _check_older(ensemble)
    # The summary gives the least and the largest weight.
    facts = tuple((name, "given" if name == "weights" else fact) for name, fact in ensemble._facts)
    return replace(
        ensemble,
        _schema=replace(schema, encoding=_encoding(schema.encoding)),
        _origin=None if origin is None else _origin(origin),
        out_of_fold=None if scores is None else _scores(scores),
        run=None if ensemble.run is None else _run(ensemble.run),
        _facts=facts,
        diagnostics=None if ensemble.diagnostics is None else _diagnostics(ensemble.diagnostics),
        _folds=None if ensemble._folds is None else _ensemble(ensemble._folds),
    )


def _refuse_rare(names: list[str]) -> None:
    if names:
        raise ValueError(
            f"Column {listing(list(map(repr, names)))} has values or gaps that fewer than "
            f"{privacy.MIN_COUNT} rows share. A linear model, or one of a tiny table, learns from "
            "those too, so the file would give away their rows. Merge or fill in those values, and "
            f"fit again. {SAVE_ANYWAY}"
        )


def _check_older(ensemble: Ensemble) -> None:
    """A model from a file or pickle of format 1 or 2 was fitted without a minimum count."""
    encoding = ensemble._schema.encoding
    has_lookups = encoding.expansion is not None and bool(encoding.expansion.lookups)
    if has_lookups or any(column.novelty > 0 for column in encoding.columns):
        raise ValueError(
            "This model is from an earlier release, which kept levels that a single row may have, "
            "and what the target was there. It cannot predict without them, so the file would "
            f"give away rows. Fit it again. {SAVE_ANYWAY}"
        )
    needs = {
        "levels": any(column.kind == "category" for column in encoding.columns),
        "medians": encoding.tails is not None,
        "corners of the boxes around its rows": ensemble._calibration.extrapolation is not None,
    }
    if kept := [name for name, is_needed in needs.items() if is_needed]:
        checks.warn(
            f"This model is from an earlier release, and its {listing(kept)} may be values of "
            "single rows. It needs them to predict, so they are saved. For a file without them, "
            "fit it again."
        )


def _encoding(encoding: Encoding) -> Encoding:
    expansion = encoding.expansion
    if expansion is not None:
        lookups = tuple(replace(lookup, by_split=None) for lookup in expansion.lookups)
        expansion = replace(expansion, lookups=lookups)
    return replace(encoding, columns=tuple(map(_column, encoding.columns)), expansion=expansion)


def _column(column: Column) -> Column:
    """Its range and size serve only the checks of later tables, for which rough ones do."""
    low, high = privacy.rounded_outward(np.array(column.ends), RANGE_STEPS).tolist()
    return replace(column, ends=(low, high), size=float(f"{column.size:.1g}"))


def _origin(origin: Origin) -> Origin:
    if origin.held_out is None:
        return origin
    sizes = len(origin.rows), origin.held_out_shares
    return replace(origin, digest="", rows=None, held_out=None, sizes=sizes)


def _scores(scores: OutOfFold) -> OutOfFold:
    warnings = tuple(
        f"{DOMINATED} a few rows." if warning.startswith(DOMINATED) else warning
        for warning in scores.warnings
    )
    return replace(scores, predictions=None, log_prob=None, _sample=None, warnings=warnings)  # type: ignore[arg-type]


def _diagnostics(diagnostics: Diagnostics) -> Diagnostics:
    traces = {name: one for name, one in diagnostics.traces.items() if name != SLOWEST_PREDICTION}
    return replace(diagnostics, traces=traces)


def _run(run: Run) -> Run | None:
    """None if a split held out so few rows that its scores would be theirs."""
    digest = ""
    if run.splits is not None:
        held_out = np.count_nonzero(run.splits.validation, axis=-1)
        if np.any((held_out > 0) & (held_out < privacy.MIN_COUNT)):
            return None
        digest = SPLITS_NOT_SAVED
    if run._resume is None or run._resume.digest == SPLITS_NOT_SAVED:
        return replace(run, splits=None)
    return replace(run, splits=None, _resume=replace(run._resume, digest=digest))
