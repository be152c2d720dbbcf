"""From each older format's records to the next one's.

A step takes a record and returns the next format's, whose name and fields may differ. Inner
records are built first, so the fields hold today's objects. For a record that the next format
drops, a step returns any other value, such as its fields: the outer record's step receives that.
"""

from collections.abc import Callable
from math import inf, nan

import jax.numpy as jnp
import numpy as np

from jaxmlp._src.archive import file
from jaxmlp._src.archive.tree import Record
from jaxmlp._src.storage.record_type import Fields
from jaxmlp._src.storage.records import RECORDS

# What the fields that format 2 added are in a record of format 1.
ADDED_IN_2: dict[str, Fields] = {
    "Sequel": {"iterate": None, "inputs": None},
    "Ensemble": {"diagnostics": None, "relevance": ()},
    "Schema": {"exposure": False},
    "Encoding": {"coded": (), "shape": (), "integers": False, "expansion": None},
    "Column": dict.fromkeys(("shown", "zone", "numerals"))
    | {"ends": (-inf, inf), "size": nan, "novelty": 0.0},
    "Reach": {"slack": 0.0},
    "OutOfFold": dict.fromkeys(["constant_score", "constant_error", "coverage", "sample"])
    | {"flatters": False, "warnings": ()},
    "Optima": {"lowest_unlisted": inf},
    "Calibration": {"learned": None},
    "Plane": {"origin": None, "axes": None},
}
# Format 1 held these two fields of a `Sequel` as lists.
LISTS_IN_1 = {
    "cursor": ("Cursor", "epoch position"),
    "progress": (
        "Progress",
        "status steps_taken best_step best_score last_score first_value blown_up_steps",
    ),
}
ZERO_EIGENVALUE = 1e-9  # a smaller magnitude is taken to be rounding error

# What the fields that format 3 added are in a record of format 2.
ADDED_IN_3: dict[str, Fields] = {}


def _from_1(record: Record) -> Record:
    """Leaves a record of format 2 as it is, since an old pickle does not say which it holds."""
    fields = ADDED_IN_2.get(record.name, {}) | record.fields
    if record.name == "Sequel":
        for field, (name, order) in LISTS_IN_1.items():
            if isinstance(fields[field], list):
                inner = dict(zip(order.split(), fields[field], strict=True))
                fields[field] = build(Record(name, inner), 2)
    if record.name == "Ensemble" and isinstance(fields["facts"], dict):
        fields["facts"] = tuple(fields["facts"].items())
    if record.name == "Optima" and "index" not in fields:
        negative = np.sum(fields["eigenvalues"] < -ZERO_EIGENVALUE, axis=1)
        fields["index"] = np.where(fields["kind"] == "saddle", np.maximum(negative, 1), 0)
        fields["way_down"] = np.zeros(len(negative), bool)
    return Record(record.name, fields)


def _from_2(record: Record) -> object:
    return Record(record.name, ADDED_IN_3.get(record.name, {}) | record.fields)


MIGRATIONS: dict[int, Callable[[Record], object]] = {1: _from_1, 2: _from_2}


def build(record: Record, version: int, *, check: bool = True) -> object:
    """Today's object for a record of that format. For `check`, see `RecordType.build`."""
    for older in range(version, file.VERSION):
        migrated = MIGRATIONS[older](record)
        if not isinstance(migrated, Record):
            return migrated
        record = migrated
    return RECORDS[record.name].build(record.fields, check=check)


def typed_arrays(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Format 1 left bfloat16 as two bytes without a name."""
    if version > 1:
        return arrays
    return {name: a.view(jnp.bfloat16) if a.dtype == "V2" else a for name, a in arrays.items()}
