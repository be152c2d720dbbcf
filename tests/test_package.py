import ast
import graphlib
import os
import re

import pytest
from support import ROOT, output_of, python

from jaxmlp.core.formulas import BUILT_IN

# A layer may import from those in earlier rows, and not from its own row.
LAYERS = [
    {"base"},
    {"core"},
    {"models", "likelihoods", "optimizers"},
    {"runtime"},
    {"tables", "training"},
    {"predictive"},
    {"analysis"},
    {"recipes", "bayes", "landscape"},
    {"storage", "plots"},
]
RANK = {layer: rank for rank, row in enumerate(LAYERS) for layer in row}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    source = ROOT / "jaxmlp"
    for path in set(source.rglob("*.py")) - {source / "__init__.py"}:
        layer = path.relative_to(source).parts[0].removesuffix(".py")
        for name in imports_of(path):
            assert not name.startswith("jax._src"), path
            if name.startswith("jaxmlp"):
                assert name.startswith("jaxmlp._src."), path
                other = name.split(".")[2]
                assert other == layer or RANK[other] < RANK[layer], (path, name)


def test_no_modules_import_each_other():
    source = ROOT / "jaxmlp"
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in source.rglob("*.py")
        if path.stem != "__init__"
    }
    needs = {
        module: {part for name in imports_of(path) for part in (name, name.rpartition(".")[0])}
        for module, path in modules.items()
    }
    order = graphlib.TopologicalSorter(needs).static_order()  # which raises on a cycle
    assert set(modules) <= set(order)


def test_the_protocols_hide_the_classes_behind_them():
    source = ROOT / "jaxmlp"
    names = "|".join([*(kind.__name__ for kind in BUILT_IN.values()), "Mixture", "Family"])
    for path in source.rglob("*.py"):
        layer, text = path.relative_to(source).parts[0], path.read_text()
        if layer != "storage":  # where an old format may differ by likelihood
            assert not re.search(rf"isinstance\([^()]*\b({names})\b", text), path
        if layer in ("likelihoods", "optimizers", "runtime", "training"):
            classes = {name.split(".")[-1] for name in imports_of(path)}
            assert not classes & {"Network", "FeatureNetwork", "Model"}, path


def test_importing_changes_no_setting_and_starts_no_backend():
    code = """
import os, sys, jax, optax
before = dict(jax.config.values), dict(os.environ)
import jaxmlp
assert before == (dict(jax.config.values), dict(os.environ))
assert not {"matplotlib", "sklearn", "pandas"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # an error once a backend has started
assert jaxmlp.plot.fit and "matplotlib" in sys.modules
print(jax.device_count("cpu"))
"""
    assert output_of(python(code)) == "3\n"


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
