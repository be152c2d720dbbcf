"""Every example in a docstring or a page runs, and the API page is complete."""

import doctest
import re

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import EXAMPLE, ROOT, has_nnx, stops_short

import jaxmlp as jm
import jaxmlp.plot
import jaxmlp.sklearn
import jaxmlp.tabular
from jaxmlp._util import RECORDS
from jaxmlp.io.records import attributes_of

PUBLIC = {
    prefix + name: getattr(module, name)
    for prefix, module in [("", jm), ("plot.", jaxmlp.plot), ("sklearn.", jaxmlp.sklearn)]
    for name in module.__all__
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = (
    "landscape",
    "own-model",
    "method",
    "optimisers",
    "posterior",
    "runs",
    "tables",
    "targets",
)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_example(name):
    names = {"jm": jm, "jax": jax, "jnp": jnp, "np": np}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


def marks_of(page):
    return [pytest.mark.slow] * (page in SLOW_PAGES) + [stops_short] * (page == "own-model")


# The script for several processes is run by test_devices, and one page by test_conclusions.
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.name, marks=marks_of(p.stem))
        for p in PAGES
        if EXAMPLE.search(p.read_text()) and p.stem != "conclusions"
    ],
)
def test_page_examples(page):
    """An example's own assertions, or any error or warning, fail the test."""
    examples = [code for code in EXAMPLE.findall(page.read_text()) if "jax.distributed" not in code]
    examples = [code for code in examples if "import nnx" not in code or has_nnx()]
    assert examples
    names = {"__name__": "__main__"}
    for code in examples:
        exec(compile(code, page.name, "exec"), names)


def test_the_api_page_lists_exactly_the_public_names():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"`([\w.]+)", " ".join(rows))) == sorted(PUBLIC)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    for page in [*PAGES[1:], *(ROOT / "notebooks").glob("*.ipynb")]:
        assert f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text()


def test_the_format_page_lists_every_record_and_field():
    """So no attribute of a record's class is added or renamed without a change to the format."""
    page = (ROOT / "docs" / "file-format.md").read_text().split("## Records")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `(\w+)`[^|]*\| (.*) \|$", page, re.MULTILINE))
    listed = {name: re.findall(r"`(\w+)`", fields) for name, fields in rows.items()}
    actual = {name: list(attributes_of(cls)) for name, cls in RECORDS.items()}
    actual["Splits"].append("type")
    assert listed == actual
