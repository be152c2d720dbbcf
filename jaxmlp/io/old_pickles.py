"""Opens the pickles of formats 1 to 3, which name modules in `jaxmlp._src`.

The name alone says what is meant, so all of those modules are alike. Format 3 names `restore`, and
public functions and classes. Formats 1 and 2 name the class of every object: pickle makes one with
`__new__`, and hands its attributes to `__setstate__`, or a named tuple's values to `__new__`. Those
are read as a record, and migrated as if they came from a file.

A tree structure, as from `jax.tree.flatten`, names the class of every node in any format, and has
the node's fields by position. Those are read as a record too, when the leaves are put in.
"""

import contextlib
import dataclasses
from collections.abc import Iterable
from functools import cache, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import jax

from jaxmlp._util import has_record, numpy_for, trees, varies_by_component
from jaxmlp.core import draw_by_inversion
from jaxmlp.ensemble import MIN_COUNT, Query
from jaxmlp.io import migrations
from jaxmlp.io.pickles import restore
from jaxmlp.io.records import class_of
from jaxmlp.io.tree import Fields, Record

# The named tuples of formats 1 and 2, with the order of their fields.
TUPLES = {
    "Backprop": "a z f dE_df dE_dz dE_da gradient",
    "Cursor": "epoch position",
    "Frozen": "data dtype shape",
    "Group": "layer role",
    "Path": "position before after",
    "Plane": "u v objective corners",  # in format 1 only
    "Progress": "status steps_taken best_step best_score last_score first_value blown_up_steps",
    "Symmetry": "orders factors shift",
    "Uncertainty": "noise disagreement",
}
_RESUME = {3: "digest optimizer likelihood optimizer_state cursor progress iterate inputs code"}
# The pytrees that are gone or have changed, with their fields by the format that began them, the
# static ones first. The number of fields tells a format from the others, and from today's. Every
# class that is gone is here or in `TUPLES`, which gives it a stand-in.
NODES = {
    "Calibration": {
        2: "temperature noise reach learned",
        3: "adjustment extrapolation leverage trend copula",
    },
    "Ensemble": {
        2: "schema origin out_of_fold run facts diagnostics relevance members weights calibration",
        3: "origin out_of_fold run facts diagnostics relevance folds errors "
        "schema members weights calibration",
    },
    "Extrapolation": {3: "boxes slopes allowance"},
    "HashedResumeState": _RESUME,
    "History": {2: "steps estimation validation networks"},
    "Lbfgs": {1: "tolerance memory"},
    "LearnedNoise": {3: "splits coefficients ranges supports size_networks skew_networks"},
    "Leverage": {3: "roots"},
    "Network": {1: "activation weights biases"},
    "Noise": {2: "slopes bounds df spread networks"},
    "Plane": {2: "u v objective corners origin axes"},
    "PositionalResumeState": _RESUME,
    "Reach": {2: "ends slopes slack"},
    "ResumeState": _RESUME,
    "Run": {
        2: "best last status steps_taken best_step best_score history sequel",
        3: "best last status steps_taken best_step best_score history last_score splits resume",
    },
    "Sequel": {
        2: "objective optimizer likelihood held_out optimizer_state cursor progress iterate inputs"
    },
}
# What `cached_property` left among the attributes.
CACHED = {
    "Column": ("codes", "_known", "_lookup"),
    "Ensemble": ("_in_numpy",),
    "Transitions": ("passes",),
}


class _OldQuery(Query):
    @property
    def schema(self) -> object:
        return self.target  # which is all that `in_user_units` needs of it


PRIVATE = {
    "restore": restore,
    "Levels": type("Levels", (), {}),  # only ever a cached value, so nothing reads it
    # cloudpickle names these when it stores a user's likelihood by value.
    "draw_by_inversion": draw_by_inversion,
    "numpy_for": numpy_for,
    "varies_by_component": varies_by_component,
    # And these when it stores the function that `as_function` returned.
    "Query": _OldQuery,
    "in_user_units": lambda target, values: target.in_units(values),
}


class OldModules(MetaPathFinder, Loader):
    """Gives the import system any module in `jaxmlp._src` that a pickle asks for."""

    def __init__(self, package: ModuleType) -> None:
        self.package = package  # jaxmlp, which has the public names

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith("jaxmlp._src.") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        has_plots = module.__name__.startswith("jaxmlp._src.plots")
        vars(module)["_public"] = self.package.plot if has_plots else self.package


class _OldModule(ModuleType):
    _public: ModuleType

    def __getattr__(self, name: str) -> object:
        if name in PRIVATE:
            return PRIVATE[name]
        if not name.startswith("__"):  # which only Python's own machinery asks for
            if name in self._public.__all__ and name not in TUPLES:
                return getattr(self._public, name)
            if cls := _class_called(name):
                return cls
        raise AttributeError(f"{self.__name__} is gone, and no pickle of jaxmlp names {name!r}.")

    def __setattr__(self, name: str, value: object) -> None:
        # A submodule must not hide a function: `storage.save` has been both.
        if not isinstance(value, ModuleType):
            super().__setattr__(name, value)


class _StandIn:
    """Takes the values of the old class of its name, and gives what they migrate to."""

    def __new__(cls, *values: object) -> Any:
        if not values:
            return super().__new__(cls)
        return _build(cls.__name__, dict(zip(TUPLES[cls.__name__].split(), values)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        _turn_into_record(self, state)


def _class_called(name: str) -> type | None:
    """Today's class where that can take an old object's values, and otherwise a stand-in.

    A pickle may also name a class for its own sake, such as the base of a user's class.
    """
    with contextlib.suppress(KeyError, ImportError):  # a name that is gone, or no table code
        cls = class_of(name)
        if name not in TUPLES or getattr(cls, "_fields", ()) == tuple(TUPLES[name].split()):
            return cls
    return _stand_in(name) if name in TUPLES | NODES else None


@cache
def _stand_in(name: str) -> type:
    # Its module is one of the old ones, so that a structure which holds it can be pickled again.
    stand_in = type(name, (_StandIn,), {"__module__": "jaxmlp._src.stand_ins"})
    jax.tree_util.register_pytree_node(stand_in, lambda _: ((), ()), partial(unflatten, stand_in))
    return stand_in


def unflatten(cls: type, fixed: object, children: Iterable[object]) -> object:
    """Today's object for a node of an older format's tree structure."""
    static = fixed if isinstance(fixed, tuple) else (fixed,)  # format 1's networks had just one
    values = (*static, *children)
    for version, fields in NODES.get(cls.__name__, {}).items():
        if len(fields.split()) == len(values):
            return _build(cls.__name__, dict(zip(fields.split(), values)), version)
    raise ValueError(
        f"This tree structure is from when {cls.__name__} had other fields. "
        "Open it with the code of that time, and pickle the whole object."
    )


def set_state(value: object, state: dict[str, Any]) -> None:
    """`__setstate__` of today's classes. Only an old pickle hands attributes to a record."""
    if has_record(value):
        _turn_into_record(value, state)
    else:
        vars(value).update(state)


@dataclasses.dataclass
class _Replaced:
    """An object that migrated to a value which it cannot turn into, such as a tuple or None."""

    value: object


def _turn_into_record(value: object, state: dict[str, Any]) -> None:
    """The rest of the pickle already refers to `value`, so that has to become the result."""
    name = type(value).__name__
    kept = state.keys() - CACHED.get(name, ())
    built = _build(name, {attribute.removeprefix("_"): state[attribute] for attribute in kept})
    if not dataclasses.is_dataclass(built):
        built = _Replaced(built)
    object.__setattr__(value, "__class__", type(built))
    vars(value).update(vars(built))


def _build(name: str, fields: Fields, version: int = 1) -> object:
    # These pickles hold no version, and release 2 pickled what it had read from release 1
    # without the newer fields. The step from format 1 adds only what is missing.
    fields = {field: _unwrapped(value) for field, value in fields.items()}
    return migrations.build(Record(name, fields), version, check=False)


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return value.value if isinstance(value, _Replaced | trees._Note) else value


def estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled scikit-learn estimator, with those that its release lacked."""
    lacking: dict[str, object] = {"exposure": None, "min_count": MIN_COUNT}
    if "classes_" in state and "ensemble_" in state:
        # Such a classifier trained its ensemble on the indices of the classes.
        lacking["_class_indices"] = state["ensemble_"].classes
    return lacking | state
