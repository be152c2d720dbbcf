"""From a dataframe to a schema and arrays.

In reading order: `table` finds the columns, `values` reads one, `describe` decides what it is,
`columns` turns it into numbers, and `encoding` turns those into a network's inputs. `target` does
the same for y. `data.prepare` runs these steps for `fit`.
"""

from jaxmlp.tabular.read.columns import Column, column_numbers, column_values
from jaxmlp.tabular.read.copies import find_copies
from jaxmlp.tabular.read.counts import repeated_rows
from jaxmlp.tabular.read.data import TableData, prepare
from jaxmlp.tabular.read.distribution_shift import check_like_training
from jaxmlp.tabular.read.encoding import (
    Encoding,
    columns_of_inputs,
    for_held_out_rows,
    moments,
    robust_sd,
    to_inputs,
    to_numbers,
)
from jaxmlp.tabular.read.generated import (
    ALONE,
    DIFFERENCE,
    PRODUCT,
    RATIO,
    Formula,
    Generated,
    combined,
    formula_names,
    generated_features,
)
from jaxmlp.tabular.read.levels import commonest, index_in
from jaxmlp.tabular.read.lookups import Expansion, Lookup, cell_numbers, expanded
from jaxmlp.tabular.read.microaggregation import microaggregated
from jaxmlp.tabular.read.packed import COPIES, FEWEST_ROWS_PER_CODE, Part, check_room, extended
from jaxmlp.tabular.read.packing import table_inputs
from jaxmlp.tabular.read.schema import Schema, read_weights, read_weights_again, schema_of
from jaxmlp.tabular.read.table import Table, has_names, read_for_model, read_table
from jaxmlp.tabular.read.target import MEASUREMENT, for_scaled_target, learn_scale
from jaxmlp.tabular.read.terms import rare_gap_inputs, reference_levels
from jaxmlp.tabular.read.values import as_text
from jaxmlp.tabular.read.warp import Warp, Warps, unwarped, warped
