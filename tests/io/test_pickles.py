import copy
import dataclasses
import pickle
import pickletools
import sys
from types import ModuleType
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pytest
from questions import Named, fixed_network, make_wave, wave
from released import FILES, NEW, X
from support import output_of, python

import jaxmlp as jm
import jaxmlp.tabular.records
from jaxmlp._util import RECORDS, archive, as_record
from jaxmlp.io import migrations, old_pickles, records
from jaxmlp.io.tree import Record


def everything():
    values = pickle.loads((FILES / "v2" / "more" / "everything.pickle").read_bytes())
    del values["names"]
    return values


def cloudpickled(value):
    return pickle.dumps(joblib.wrap_non_picklable_objects(value, keep_wrapper=False))


def test_a_pickle_names_only_one_function_of_the_library():
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(everything()))}
    modules = {word for word in words if isinstance(word, str) and word.startswith("jaxmlp")}
    assert modules == {"jaxmlp.io.pickles"}
    assert "restore" in words


def test_two_classes_cannot_share_a_record():
    with pytest.raises(TypeError, match="has a record called Laplace"):
        as_record(type("Laplace", (), {}))
    assert RECORDS["Laplace"] is jm.Laplace


def test_a_pickle_from_a_newer_release_is_refused(monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(archive, "VERSION", archive.VERSION + 1)
        data = pickle.dumps(jm.Stopping())
    with pytest.raises(ValueError, match="newer jaxmlp"):
        pickle.loads(data)


def test_every_way_to_copy_keeps_the_predictions(tmp_path):
    ensemble = everything()["ensemble"]
    joblib.dump(ensemble, tmp_path / "model")
    for other in (
        copy.copy(ensemble),
        copy.deepcopy(ensemble),
        joblib.load(tmp_path / "model"),
        joblib.load(tmp_path / "model", mmap_mode="r"),
        pickle.loads(cloudpickled(ensemble)),
        pickle.loads(pickle.dumps(ensemble, protocol=0)),
    ):
        assert other is not ensemble
        np.testing.assert_allclose(jm.predict(other, NEW), jm.predict(ensemble, NEW), 1e-6)
    assert copy.copy(ensemble).weights is ensemble.weights
    assert not np.shares_memory(copy.deepcopy(ensemble).weights, ensemble.weights)


@pytest.mark.parametrize("leaf", [jnp.asarray, np.signbit, np.size])
def test_leaves_come_back_as_they_were(leaf):
    for tree in (fixed_network(), make_wave(), jm.Gaussian(np.ones(2))):
        tree = jax.tree.map(leaf, tree)
        again = pickle.loads(pickle.dumps(tree))
        chex.assert_trees_all_equal(again, tree)
        assert list(map(type, jax.tree.leaves(again))) == list(map(type, jax.tree.leaves(tree)))


def test_user_code_is_left_to_the_pickler():
    class Local(jm.StudentT):
        extra: float = 2.0

    net = fixed_network()
    values = jm.Network(net.weights, net.biases, lambda a: a**3), Local(3.0, extra=5.0)
    cubic, local = pickle.loads(cloudpickled(values))
    np.testing.assert_array_equal(jm.apply(cubic, X), jm.apply(values[0], X))
    assert (local.df, local.extra) == (3.0, 5.0)
    assert pickle.loads(pickle.dumps(Named(0.3, 7.0))) == Named(0.3, 7.0)
    assert pickle.loads(pickle.dumps(make_wave())).apply is wave


MODULE = "jaxmlp._src.shapes"


def old_pickle(monkeypatch):
    """From a made-up release, whose `Box` holds an object, a named tuple and a cached value."""
    module = ModuleType(MODULE)

    class Box:
        def __init__(self, lids, corner):
            self._lids, self.corner, self.volume = lids, corner, "cached"

    class Lid:
        def __init__(self, size):
            self.size = size

    class Corner(NamedTuple):
        x: int
        y: int

    for cls in (Box, Lid, Corner):
        cls.__module__, cls.__qualname__ = MODULE, cls.__name__
        setattr(module, cls.__name__, cls)
    box = Box((Lid(1), Lid(2)), Corner(3, 4))
    with monkeypatch.context() as then:
        then.setitem(sys.modules, MODULE, module)
        return pickle.dumps([box, box])


@pytest.mark.parametrize("name", ["Box", "Crate"])
def test_old_pickles_open_after_their_classes_have_changed(name, monkeypatch):
    data = old_pickle(monkeypatch)
    monkeypatch.setattr("jaxmlp._util.records.RECORDS", registry := {})
    monkeypatch.setattr(records, "RECORDS", registry)
    today = as_record(dataclasses.make_dataclass(name, ["sizes", "_place", "colour"], frozen=True))

    def from_2(record):
        kind, fields = record
        if kind == "Lid":
            return fields["size"]
        if kind == "Corner":
            return complex(fields["x"], fields["y"])
        assert fields.keys() == {"lids", "corner"}
        return Record(name, {"sizes": fields["lids"], "place": fields["corner"], "colour": "red"})

    monkeypatch.setitem(migrations.MIGRATIONS, 2, from_2)
    monkeypatch.setattr(old_pickles, "NODES", {"Box": {}, "Lid": {}})
    monkeypatch.setitem(old_pickles.TUPLES, "Corner", "x y")
    monkeypatch.setitem(old_pickles.CACHED, "Box", ("volume",))

    first, second = pickle.loads(data)
    assert first is second
    assert first == today((1, 2), 3 + 4j, "red")


def named(module, name):
    return pickle.loads(f"cjaxmlp._src.{module}\n{name}\n.".encode())


def test_old_pickles_name_functions_and_classes_for_their_own_sake():
    assert named("core.likelihood", "Likelihood") is jm.Likelihood
    assert named("optimizers.adam", "Adam") is type(jm.adam())
    assert named("landscape.symmetry", "Symmetry") is jm.Symmetry
    assert named("storage.save", "save") is named("storage", "save") is jm.save
    assert named("recipes.fit", "fit") is jm.fit
    assert named("plots.models", "fit") is jm.plot.fit
    with pytest.raises(AttributeError, match="no_such_name"):
        named("core.network", "no_such_name")


@pytest.mark.slow
def test_a_table_fit_pickles_as_records_in_a_process_that_only_fitted():
    code = """
import pickle, re, jaxmlp as jm
data = pickle.dumps(jm.fit(*jm.noisy_sine(0), hidden=()))
print(*{name.decode() for name in re.findall(rb"jaxmlp[a-z_.]*", data)})
"""
    assert output_of(python(code)) == "jaxmlp.io.pickles\n"


@pytest.mark.slow
@pytest.mark.parametrize("path", ["v1/more/regressor", "v2/more/classifier", "v3/table"])
def test_an_old_pickle_opens_where_nothing_was_imported(path):
    code = """
import pickle, sys
value = pickle.load(open(sys.argv[1], "rb"))
print(type(getattr(value, "ensemble_", value)).__name__)
"""
    assert output_of(python(code, FILES / f"{path}.pickle")) == "Ensemble\n"
