"""The inputs of the members: those of the table, and those that each split learns for itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from jaxmlp._util import Key, generator, row_chunks
from jaxmlp.core import Splits
from jaxmlp.tabular.read import ALONE, Formula, Part, TableData, extended, generated_features
from jaxmlp.tabular.recipes.default.generation import as_generated, choose_formulas, visible
from jaxmlp.tabular.recipes.default.screening import responses_of, screened
from jaxmlp.tabular.recipes.default.settings import SMALL_TABLE_ROWS
from jaxmlp.tabular.recipes.default.target_encoding import with_target_encoding

MOST_GENERATED = 16  # features, for each split; few tables have a use for more
MOST_GENERATED_VALUES = 2**25  # rows × features; it bounds the memory
MOST_RANKED = 128  # measurements; ranking more would double the work of reading a wide table
IN_CACHE = 2**15  # numbers
SMALL_TABLE_COLUMNS, COLUMN_MULTIPLE = 256, 32  # widths are padded to multiples of one of these


class SplitInputs(NamedTuple):
    """Which columns of x the members of one split read."""

    columns: np.ndarray  # the measurements first, then indicators, then target encodings
    inclusion: np.ndarray  # for each of those, the chance that a sparse linear model needs it
    generated: np.ndarray  # the best first
    ranks: np.ndarray  # for each measurement input, its rank; or itself


def with_learned_inputs(
    key: Key, data: TableData, splits: Splits, too_late: Callable[[], bool]
) -> tuple[TableData, list[SplitInputs]]:
    """`data` with every split's columns. Once it is `too_late` to train, nothing is chosen."""
    responses, encoding = responses_of(data), data.encoder.encoding
    affordable = MOST_GENERATED_VALUES // len(data.x)
    most = 0 if too_late() else min(MOST_GENERATED, affordable // len(splits))
    chosen = choose_formulas(generator(key, "pairs"), data, splits, responses, most)
    ranked = visible(data).tolist() if encoding.measured <= min(MOST_RANKED, affordable) else []
    alone = [Formula(ALONE, i, i) for i in ranked]

    data, columns = with_target_encoding(generator(key, "inner folds"), data, splits, responses)
    inclusion = [
        np.zeros(len(own)) if too_late() else screened(data, estimation, own, responses)
        for estimation, own in zip(splits.estimation, columns)
    ]
    formulas = list(dict.fromkeys(chain(alone, *chosen)))
    column_of = {formula: data.x.shape[1] + i for i, formula in enumerate(formulas)}
    generated = [np.array([column_of[formula] for formula in own], int) for own in chosen]
    ranks = np.arange(encoding.measured)
    ranks[encoding.measurement_inputs[ranked]] = [column_of[formula] for formula in alone]
    inputs = [SplitInputs(*parts, ranks) for parts in zip(columns, inclusion, generated)]
    return _with_generated(data, formulas), inputs


def _with_generated(data: TableData, formulas: list[Formula]) -> TableData:
    """The features of these `formulas` follow those of x. Zeros then pad it to a common width."""
    encoding, first = data.encoder.encoding, data.x.shape[1]
    multiple = SMALL_TABLE_COLUMNS if len(data.x) <= SMALL_TABLE_ROWS else COLUMN_MULTIPLE
    width = multiple * math.ceil((first + len(formulas)) / multiple)
    generated, parts = None, []
    if formulas:
        generated = as_generated(data, formulas)
        values = np.empty((len(data.x), len(formulas)), data.x.dtype)
        for rows in row_chunks(len(values), len(formulas), IN_CACHE):
            values[rows] = generated_features(generated, data.measurements[rows])
        parts = [Part(first + np.arange(len(formulas)), values)]
    assert encoding.expansion is not None
    expansion = replace(encoding.expansion, generated=generated, width=width)
    schema = replace(data.encoder, encoding=replace(encoding, expansion=expansion))
    return replace(data, encoder=schema, x=extended(data.x, first, parts, width))
