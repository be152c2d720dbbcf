"""Pytree, key, argument and archive helpers that know nothing of networks, training or tables."""

from jaxmlp._util import archive, checks, loops, machine, own_code, programs, trees
from jaxmlp._util.archive import FilePath, Json
from jaxmlp._util.chunks import IN_CACHE, join_chunks, row_chunks, spaced_rows
from jaxmlp._util.compiling import compile_with
from jaxmlp._util.keys import (
    generator,
    jax_key,
    normals,
    random_bits,
    scramble,
    seed_of,
    step_key,
    uniforms,
)
from jaxmlp._util.labels import check_order, class_codes, is_text
from jaxmlp._util.loops import with_derivative_of, without_closure
from jaxmlp._util.namespace import numpy_for, special_for, take_components, varies_by_component
from jaxmlp._util.own_code import NO_CODE, Trace, holds_own_code
from jaxmlp._util.programs import power_of_two
from jaxmlp._util.records import RECORDS, RESULTS, as_record, as_result, has_record
from jaxmlp._util.summary import MAX_ROWS, Summarized, Summary, listing
from jaxmlp._util.surroundings import check_not_forked, entry_point, host_settings, one_blas_thread
from jaxmlp._util.types import ABSENT, Array, ArrayLike, Arrays, Key, Numeric, TableLike, Tree
