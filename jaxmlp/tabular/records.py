"""What `save` leaves out of a table's results by default. See docs/file-format.md."""

from dataclasses import replace
from typing import cast

import numpy as np

from jaxmlp._util import checks, listing
from jaxmlp.ensemble import Ensemble, Extrapolation, privacy, step_of
from jaxmlp.io import check_min_count, encoder_without_rows, without_rows
from jaxmlp.tabular.explain import Effect
from jaxmlp.tabular.read import Column, Encoding, Schema
from jaxmlp.tabular.recipes import Search

RANGE_STEPS = 4  # a column's range only has to tell values that are far outside it
SAVE_ANYWAY = "To save it with all that it knows of its rows, pass rows=True."


@without_rows.register
def _search(search: Search) -> Search:
    return replace(search, model=cast(Ensemble, without_rows(search.model)))


@without_rows.register
def _effect(effect: Effect) -> Effect:
    _refuse_rare([effect.column] if effect._has_rare_values else [])
    return replace(effect, rug=None if effect.rug is None else effect.rug[:0])


@encoder_without_rows.register
def _schema(schema: Schema) -> Schema:
    return replace(schema, encoding=_encoding(schema.encoding))


@check_min_count.register
def _check_schema(schema: Schema, ensemble: Ensemble) -> None:
    encoding = schema.encoding
    if encoding.min_count < privacy.MIN_COUNT:
        raise ValueError(
            f"This model was fitted with min_count={encoding.min_count}, so the file could give "
            f"away rows that have a rare level. Fit it again without min_count. {SAVE_ANYWAY}"
        )
    _refuse_rare([column.name for column in encoding.columns if column.has_rare_values])
    if encoding.predates_min_count:
        _check_older(encoding, has_boxes=step_of(ensemble, Extrapolation) is not None)


def _refuse_rare(names: list[str]) -> None:
    if names:
        raise ValueError(
            f"Column {listing(list(map(repr, names)))} has values or gaps that fewer than "
            f"{privacy.MIN_COUNT} rows share. A linear model, or one of a tiny table, learns from "
            "those too, so the file would give away their rows. Merge or fill in those values, and "
            f"fit again. {SAVE_ANYWAY}"
        )


def _check_older(encoding: Encoding, has_boxes: bool) -> None:
    """A model from a file or pickle of format 1 or 2 was fitted without a minimum count."""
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
        "corners of the boxes around its rows": has_boxes,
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
