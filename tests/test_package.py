"""The package as a whole. Its layers are checked by `lint-imports`: see pyproject.toml."""

import ast
import os
import re
import shutil

import pytest
from support import ROOT, output_of, python

from jaxmlp.core.formulas import BUILT_IN

SOURCE = ROOT / "jaxmlp"


def imported_names(path):
    """(module, name) for each name that a file imports from a module."""
    nodes = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
    return [(node.module, alias.name) for node in nodes for alias in node.names]


def folder_of(parts):
    """Each part of the table code counts as a folder."""
    return parts[: 3 if parts[1:2] == ("tabular",) else 2]


def offered_by(folder):
    text = ROOT.joinpath(*folder.split("."), "__init__.py").read_text()
    return {n.asname or n.name for n in ast.walk(ast.parse(text)) if isinstance(n, ast.alias)}


def test_a_folder_uses_only_what_the_others_offer():
    """import-linter sees which modules are imported, but not which names."""
    for path in SOURCE.rglob("*.py"):
        own = folder_of(path.relative_to(ROOT).with_suffix("").parts)
        for module, name in imported_names(path):
            parts = tuple(module.split("."))
            if module.startswith("jaxmlp.") and folder_of(parts) != own:
                assert parts == folder_of(parts), (path, module)
                assert name in offered_by(module), (path, name)


def test_training_never_asks_which_likelihood_or_model_it_has():
    """So one that is added in a file of its own trains, and is sampled and mapped, as ours are."""
    names = "|".join(kind.__name__ for kind in BUILT_IN.values())
    for path in SOURCE.rglob("*.py"):
        layer, text = path.relative_to(SOURCE).parts[0], path.read_text()
        if layer in ("core", "models", "optimizers", "runtime", "landscape", "bayes"):
            assert not re.search(rf"isinstance\([^()]*\b({names})\b", text), path
        if layer in ("likelihoods", "optimizers", "runtime"):
            classes = {name for _, name in imported_names(path)}
            assert not classes & {"Network", "FeatureNetwork", "Model"}, path


def test_importing_has_no_effects():
    code = """
import copyreg, os, sys, warnings
import chex, jax, optax, scipy.optimize, scipy.special

def surroundings():
    hooks = copyreg.dispatch_table, sys.meta_path, sys.path_hooks, warnings.filters
    return [part.copy() for part in (jax.config.values, os.environ, *hooks)]

def note(frame, event, _):
    # What each of a module's classes holds when that module has been run.
    name = frame.f_globals.get("__name__", "")
    if event == "return" and frame.f_code.co_name == "<module>" and name.startswith("jaxmlp."):
        for value in frame.f_globals.values():
            if isinstance(value, type) and value.__module__ == name:
                defined[value] = dict(vars(value))

before, defined = surroundings(), {}
sys.setprofile(note)
import jaxmlp
sys.setprofile(None)
assert set(jaxmlp.__all__) <= set(dir(jaxmlp))
assert before == surroundings()
assert jaxmlp.Network in defined
assert not [cls for cls in defined if vars(cls) != defined[cls]]
assert all(m.__file__ for name, m in sys.modules.items() if name.startswith("jaxmlp"))
unwanted = {"jaxmlp._src", "jaxmlp.tabular", "narwhals", "dateutil", "pandas"}
assert not (unwanted | {"matplotlib", "sklearn"}) & set(sys.modules)

assert jaxmlp.plot.curves and "matplotlib" in sys.modules and "jaxmlp.tabular" not in sys.modules
assert jaxmlp.fit and "jaxmlp.tabular" in sys.modules
assert "scipy.stats" not in sys.modules  # it would add much to the time of a first fit
jax.config.update("jax_num_cpu_devices", 3)  # an error once a backend has started
print(jax.device_count("cpu"))
"""
    assert output_of(python(code)) == "3\n"


@pytest.mark.slow
def test_the_library_stands_without_the_table_code(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "jaxmlp", ignore=shutil.ignore_patterns("tabular"))
    code = """
import os, pickle, sys
sys.path.insert(0, os.getcwd())
sys.modules.update(narwhals=None, pandas=None)  # importing either is now an error
import jaxmlp as jm
import numpy as np
assert os.path.samefile(jm.__path__[0], "jaxmlp")

(x, y), (x_test, y_test) = jm.noisy_sine(0), jm.noisy_sine(1, 1000)
nets, splits = jm.init(0, (1, 2, 1), members=8, scale=1.0), jm.folds(0, len(x), 4)
run = jm.train(nets, x, y, "gaussian", jm.adam(0.03), splits=splits, steps=3000)
ensemble = jm.as_ensemble(run, x, y)
predicted = jm.predict(ensemble, x_test)
assert np.sqrt(np.mean((predicted - y_test) ** 2)) < 0.115  # the noise has sd 0.1
lower, upper = jm.interval(ensemble, x_test, 0.9)
assert 0.85 < np.mean((lower < y_test) & (y_test < upper)) < 0.95

optima = jm.find_optima(x, y, jm.Gaussian(0.1), starts=run.best, penalty=1.0)
assert optima.kind[0] == "minimum"
assert optima.objective[0] < jm.objective(run.best, x, y, jm.Gaussian(0.1), penalty=1.0).min()
laplace = jm.laplace(optima.networks[0], x, y, jm.Gaussian(0.1), penalty=1.0)
assert np.isfinite(laplace.log_evidence).all()

results = {"run": run, "ensemble": ensemble, "optima": optima, "laplace": laplace}
for name, result in results.items():
    jm.save(result, name)
np.testing.assert_array_equal(jm.load("run").best.weights[0], run.best.weights[0])
np.testing.assert_array_equal(jm.load("optima").objective, optima.objective)
np.testing.assert_array_equal(jm.load("laplace").log_evidence, laplace.log_evidence)
for again in (jm.load("ensemble"), pickle.loads(pickle.dumps(ensemble))):
    np.testing.assert_allclose(jm.predict(again, x_test), predicted, 1e-6)
    np.testing.assert_allclose(jm.interval(again, x_test, 0.9), (lower, upper), 1e-6)
assert jm.plot.curves(run).lines
print("jaxmlp.tabular" in sys.modules)
"""
    assert output_of(python(code, cwd=tmp_path)) == "False\n"


@pytest.mark.parametrize("matplotlib", [True, False])
def test_the_demo(matplotlib, tmp_path, monkeypatch, capsys):
    from jaxmlp import __main__ as demo

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["jaxmlp"])
    if not matplotlib:
        monkeypatch.setattr(demo, "find_spec", lambda name: None)
    demo.main()
    output = capsys.readouterr().out
    assert 0.09 < float(output.split("cases: RMSE ")[1].split(";")[0]) < 0.115
    assert ("pip install matplotlib" in output) != matplotlib
    assert os.listdir(tmp_path) == [demo.PICTURE] * matplotlib
