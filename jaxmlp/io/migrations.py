"""From each older format's records to the next one's.

A step takes a record and returns the next format's, whose name and fields may differ. Inner
records are built first, so the fields hold today's objects. For a record that the next format
drops, a step returns any other value, such as its fields: the outer record's step receives that.
"""

from collections.abc import Callable
from math import inf, nan, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import archive
from jaxmlp.core import Splits
from jaxmlp.ensemble import MIN_COUNT, Adjustment, Copula, NoiseParameter, Report, Temperature
from jaxmlp.io import format_1, format_2, format_3  # noqa: F401 (their classes are records)
from jaxmlp.io.records import from_record
from jaxmlp.io.tree import Fields, Record
from jaxmlp.likelihoods import NegativeBinomial, Poisson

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
ADDED_IN_3: dict[str, Fields] = {
    "Calibration": {"leverage": None, "trend": None, "copula": None},
    "Ensemble": {"folds": None, "errors": ()},
    "Column": {"day_first": None, "has_rare_values": False},
    "Diagnostics": {"traces": {}},
    "Effect": {"has_rare_values": False},
    "Encoding": {"predates_min_count": True},
    "Expansion": {"generated": None},
    "Lookup": {"by_split": None},
    "Optima": {"classes": None},
    "Origin": {"sizes": None},
    "OutOfFold": {"optimism": 0.0} | dict.fromkeys(["below", "total", "auc", "average_precision"]),
    "Prior": {"reach": inf},
    "Sample": {"with_mass": None},
    "Schema": {"sample_weight": False, "counted": False, "marks": False},
    "Splits": {"type": None},
}
QUOTES_ROWS = "The loss is dominated by"  # how the one warning that does so began in format 3
OWN_CLOCK = "own clock"  # the zone of a column whose times are each read by their own
GAUSSIAN_DF = 1e6  # format 2 gave Gaussian noise so many degrees of freedom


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
    name, fields = record.name, ADDED_IN_3.get(record.name, {}) | record.fields
    match name:
        case "Sequel":
            return fields  # which its `Run` takes apart
        case "Run":
            fields |= _resume_fields(fields["sequel"], fields["best_score"])
        case "Column" if fields["zone"] is None:
            fields["zone"] = OWN_CLOCK
        case "Noise" if np.min(fields["df"]) >= GAUSSIAN_DF:
            fields["df"] = None
        case "Reach":
            ends = fields["ends"]  # format 1 had one box, and no axis for it
            boxes = ends[:, None] if ends.ndim == 2 else ends
            name, fields = "Extrapolation", fields | {"boxes": boxes, "allowance": fields["slack"]}
        case "Calibration":
            fields |= {"adjustment": _adjustment(fields), "extrapolation": fields["reach"]}
    return Record(name, fields)


def _adjustment(calibration: Fields) -> object:
    """At most one of its three was in use."""
    if calibration["noise"] is not None:
        return calibration["noise"]
    if calibration["learned"] is not None:
        return NoiseParameter(calibration["learned"])
    return (
        Adjustment() if calibration["temperature"] == 1 else Temperature(calibration["temperature"])
    )


def _resume_fields(sequel: Fields | None, best_score: np.ndarray) -> Fields:
    """What a `Run` now holds in place of its `Sequel`. A run from `train_one` had none."""
    if sequel is None:
        return {"last_score": np.nan * best_score, "splits": None, "resume": None}
    fields: Fields = sequel | {"digest": sequel["objective"], "code": {}}
    if isinstance(sequel["likelihood"], Poisson | NegativeBinomial):
        # Their `loss` has changed by a constant, so saved values of the objective no longer hold.
        first = sequel["progress"]["first_value"]
        never_exceeded = np.where(np.isnan(first), first, np.inf)
        fields["progress"] = sequel["progress"] | {"first_value": never_exceeded}
        if sequel["optimizer"].endswith("]"):  # a full-batch optimiser, which remembers some
            fields["optimizer"] = ""
    return {
        "last_score": sequel["progress"]["last_score"],
        "splits": None if sequel["held_out"] is None else _splits(sequel["held_out"]),
        "resume": _from_3(Record("HashedResumeState", fields)),
    }


def _splits(held_out: np.ndarray) -> Splits:
    """Only the held-out cases were saved. The others count as estimation cases, each once.

    Time folds are known by their pattern, and estimate from the earlier cases alone.
    """
    _, case = np.nonzero(held_out)
    in_time_order = len(held_out) > 1 and len(case) and case[0] > 0 and (np.diff(case) > 0).all()
    estimation = ~held_out
    if in_time_order:
        estimation = np.arange(held_out.shape[1]) < held_out.argmax(axis=1)[:, None]
    return Splits(estimation.astype(np.float32), held_out.astype(np.float32))


def _from_3(record: Record) -> object:
    name, fields = record
    match name:
        case "Progress":
            return fields  # most of which its `Run` holds too
        case "ResumeState" | "HashedResumeState" | "PositionalResumeState":
            kind = "Provenance" if name == "ResumeState" else "HashedProvenance"
            watch = fields["progress"] | {"ran_out": None, "replaced": None}
            inner = {"watch": Record("Watch", watch), "resume": Record(kind, fields)}
            return fields | {part: from_record(one, check=False) for part, one in inner.items()}
        case "Run":
            fields = fields | _loop_state(fields) | {"member": None, "best_checked": None}
        case "History":
            fields |= {"objective": None, "metrics": {}}
        case "Calibration":
            return fields  # which its `Ensemble` takes apart
        case "Ensemble":
            rows = dict(fields["facts"])
            about_cases = rows.pop("rows", ""), rows.pop("weights", "")
            of_fit = fields["diagnostics"], fields["relevance"], fields["errors"]
            report = Report(*about_cases, tuple(rows.items()), *of_fit)
            steps = _steps(fields["calibration"], len(fields["schema"].target.names))
            fields |= {"encoder": fields["schema"], "steps": steps, "report": report}
        case "OutOfFold":
            fields["quotes_rows"] = any(w.startswith(QUOTES_ROWS) for w in fields["warnings"])
        case "Schema":
            fields["auxiliary"] = fields["marks"]
        case "Encoding":
            fields["min_count"] = MIN_COUNT
        case "Leverage":
            fields |= {"freedom": inf, "widens": True}
        case "Lbfgs":
            fields["slots"] = fields["memory"]
        case "FeatureNetwork":
            fields["hyperparameters"] = fields["traits"]
        case "Extrapolation":
            fields |= {"ends": None, "steepening": None}
        case "LearnedNoise":
            fields |= {name: _with_term(fields[name]) for name in ("coefficients", "ranges")}
            fields |= {"sparse_networks": None, "warps": ()}
        case "Noise":
            name, fields["size_networks"] = "StudentNoise", fields["networks"]
    return Record(name, fields)


def _with_term(values: Any) -> object:
    """With zeros for one more term of a `LearnedNoise`."""
    if not (_is_array(values) and values.ndim > 1):
        return values  # a mask or a shape
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, 1)])


def _steps(calibration: Fields, targets: int) -> tuple[object, ...]:
    steps = (calibration[step] for step in ("trend", "adjustment", "extrapolation", "leverage"))
    # The root does not decide, since a pytree that was split in two has None for it in one half.
    copula = Copula(calibration["copula"]) if targets > 1 else None
    return tuple(filter(None, (*steps, copula)))


def _loop_state(run: Fields) -> Fields:
    """What a `Run` holds in place of its `ResumeState`, which kept a member axis for `run[0]`."""
    resume = run["resume"] or {}
    own = {name: resume.get(name) for name in ("iterate", "optimizer_state", "cursor", "watch")}
    # The run and its `ResumeState` both held these figures, so their shapes are the member axes.
    # A pickled pytree may hold masks or shapes in place of arrays, or only its integers or floats.
    twins = [(resume["progress"][name], run[name]) for name in ("status", "best_score") if resume]
    old, new = next(((a.shape, np.shape(b)) for a, b in twins if _is_array(a)), ((), ()))
    leading = {leaf.shape[: len(old)] for leaf in jax.tree.leaves(own) if _is_array(leaf)}
    if prod(old) != prod(new) or leading - {old}:
        # The state lost track of the members, as in `stacked[0]`, so the run could not go on.
        return _loop_state({"resume": None})

    def reshaped(leaf: Any) -> object:
        return leaf.reshape((*new, *leaf.shape[len(old) :])) if _is_array(leaf) else leaf

    return jax.tree.map(reshaped, own) | {"resume": resume.get("resume")}


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | jax.Array)


MIGRATIONS: dict[int, Callable[[Record], object]] = {1: _from_1, 2: _from_2, 3: _from_3}


def build(record: Record, version: int, *, check: bool = True) -> object:
    """Today's object for a record of that format. For `check`, see `from_record`."""
    for older in range(version, archive.VERSION):
        migrated = MIGRATIONS[older](record)
        if not isinstance(migrated, Record):
            return migrated
        record = migrated
    return from_record(record, check=check)


def typed_arrays(arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """Format 1 left bfloat16 as two bytes without a name."""
    if version > 1:
        return arrays
    return {name: a.view(jnp.bfloat16) if a.dtype == "V2" else a for name, a in arrays.items()}
