"""The inputs of the members: those of the table, and those that each split learns for itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxmlp._src.base import packed
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.recipes.default.generation import as_generated, choose_formulas, visible
from jaxmlp._src.recipes.default.screening import inclusion_by_split, responses_of
from jaxmlp._src.recipes.default.settings import SETTINGS
from jaxmlp._src.recipes.default.target_encoding import with_target_encoding
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.generated import ALONE, generated_features


class SplitInputs(NamedTuple):
    """Which columns of x the members of one split read."""

    columns: np.ndarray  # the measurements first, then indicators, then target encodings
    inclusion: np.ndarray  # for each of those, the chance that a sparse linear model needs it
    generated: np.ndarray  # the best first
    ranks: np.ndarray  # for each measurement input, its rank; or itself


def with_learned_inputs(
    key: Key, data: Data, splits: Splits, too_late: Callable[[], bool]
) -> tuple[Data, list[SplitInputs]]:
    """`data` with every split's columns. Once it is `too_late` to train, nothing is chosen."""
    responses, encoding = responses_of(data), data.schema.encoding
    affordable = SETTINGS.most_learned_values // len(data.x)
    slots = min(SETTINGS.generated_features, affordable // len(splits)) * (encoding.measured > 1)
    chosen = choose_formulas(
        generator(key, "pairs"), data, splits, responses, slots * (not too_late())
    )
    ranked = visible(data) if encoding.measured <= min(SETTINGS.most_ranked, affordable) else []
    data, columns = with_target_encoding(generator(key, "inner folds"), data, splits, responses)
    inclusion = inclusion_by_split(data, splits, columns, responses, too_late)

    # Every split has as many slots, so that fits of one shape share programs. Nothing reads those
    # that stay empty.
    formulas = np.tile([ALONE, 0, 0], (len(splits) * slots + len(ranked), 1))
    first, generated = data.x.shape[1], []
    for split, own in enumerate(chosen):
        places = split * slots + np.arange(len(own))
        formulas[places] = own
        generated.append(first + places)
    places = np.arange(len(splits) * slots, len(formulas))
    formulas[places, 1] = formulas[places, 2] = ranked
    ranks = np.arange(encoding.measured)
    ranks[encoding.measurement_inputs[ranked]] = first + places
    inputs = [SplitInputs(*parts, ranks) for parts in zip(columns, inclusion, generated)]
    return _with_generated(data, formulas), inputs


def _with_generated(data: Data, formulas: np.ndarray) -> Data:
    """The features of these `formulas` follow those of x. Zeros then pad it to a common width."""
    encoding, first = data.schema.encoding, data.x.shape[1]
    width = SETTINGS.padded_width(len(data.x), first + len(formulas))
    generated, parts = None, []
    if len(formulas):
        generated = as_generated(data, formulas)
        pieces = packed.row_pieces(len(data.x), len(formulas), 2**15)
        values = (generated_features(generated, data.measurements[rows]) for rows in pieces)
        values = packed.joined((piece.astype(data.x.dtype) for piece in values), len(data.x))
        parts = [packed.Part(first + np.arange(len(formulas)), values)]
    assert encoding.expansion is not None
    expansion = replace(encoding.expansion, generated=generated, width=width)
    schema = replace(data.schema, encoding=replace(encoding, expansion=expansion))
    return replace(data, schema=schema, x=packed.extended(data.x, first, parts, width))
