"""Opens the pickles of formats 1 to 3, which name modules in `jaxmlp._src`.

The name alone says what is meant, so all of those modules are alike. Format 3 names `restore`, and
public functions and classes. Formats 1 and 2 name the class of every object: pickle makes one with
`__new__`, and hands its attributes to `__setstate__`, or a named tuple's values to `__new__`. Those
are read as a record, and migrated as if they came from a file.
"""

import contextlib
import dataclasses
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from jaxmlp._util import has_record, numpy_for, varies_by_component
from jaxmlp.core import draw_by_inversion
from jaxmlp.ensemble import Query
from jaxmlp.io import migrations
from jaxmlp.io.pickles import restore
from jaxmlp.io.records import class_of
from jaxmlp.io.tree import Fields, Record

# The classes of formats 1 and 2 whose objects are read as the record of the same name.
CLASSES = """
    Adam Bernoulli Bfgs Calibration Categorical Column Comparison ConjugateGradient CurvedPath
    Diagnostics Effect Encoding Ensemble Expansion FeatureNetwork Gamma Gaussian GradientDescent
    Heteroscedastic History Importance Laplace Layout Lbfgs LevenbergMarquardt Lookup Model
    NegativeBinomial Network Newton Noise Optima Origin OutOfFold PerMember Poisson Prior Reach Run
    Sample Schema Search Sequel Splits Stopping StudentT Target Transitions WaveNetwork
"""
# Those that were named tuples, with the order of their fields.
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
        if name in TUPLES or name in CLASSES.split():
            return _class_called(name)
        if name in PRIVATE:
            return PRIVATE[name]
        if not name.startswith("_") and name in self._public.__all__:
            return getattr(self._public, name)
        raise AttributeError(f"{self.__name__} is gone, and no pickle of jaxmlp names {name!r}.")

    def __setattr__(self, name: str, value: object) -> None:
        # A submodule must not hide a function: `storage.save` has been both.
        if not isinstance(value, ModuleType):
            super().__setattr__(name, value)


def _class_called(name: str) -> type:
    """Today's class where that can take an old object's values, and otherwise a stand-in.

    A pickle may also name a class for its own sake: as the base of a user's class, or as a node
    of a tree's structure.
    """
    fields = tuple(TUPLES.get(name, "").split())
    with contextlib.suppress(KeyError, ImportError):  # a name that is gone, or no table code
        cls = class_of(name)
        if getattr(cls, "_fields", ()) == fields and (fields or hasattr(cls, "__setstate__")):
            return cls

    class StandIn:
        def __new__(cls, *values: object) -> Any:
            return _build(name, dict(zip(fields, values))) if values else super().__new__(cls)

        def __setstate__(self, state: dict[str, Any]) -> None:
            _turn_into_record(self, name, state)

    return StandIn


def set_state(value: object, state: dict[str, Any]) -> None:
    """`__setstate__` of today's classes. Only an old pickle hands attributes to a record."""
    if has_record(value):
        _turn_into_record(value, type(value).__name__, state)
    else:
        vars(value).update(state)


@dataclasses.dataclass
class _Replaced:
    """An object that migrated to a value which it cannot turn into, such as a tuple or None."""

    value: object


def _turn_into_record(value: object, name: str, state: dict[str, Any]) -> None:
    """The rest of the pickle already refers to `value`, so that has to become the result."""
    kept = state.keys() - CACHED.get(name, ())
    built = _build(name, {attribute.removeprefix("_"): state[attribute] for attribute in kept})
    if not dataclasses.is_dataclass(built):
        built = _Replaced(built)
    object.__setattr__(value, "__class__", type(built))
    vars(value).update(vars(built))


def _build(name: str, fields: Fields) -> object:
    # These pickles hold no version, and release 2 pickled what it had read from release 1
    # without the newer fields. The step from format 1 adds only what is missing.
    fields = {field: _unwrapped(value) for field, value in fields.items()}
    return migrations.build(Record(name, fields), 1, check=False)


def _unwrapped(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrapped, value))
    return value.value if isinstance(value, _Replaced) else value


def estimator_state(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled scikit-learn estimator, with those that its release lacked."""
    lacking: dict[str, object] = {"exposure": None}
    if "classes_" in state and "ensemble_" in state:
        # Such a classifier trained its ensemble on the indices of the classes.
        lacking["_class_indices"] = state["ensemble_"].classes
    return lacking | state
