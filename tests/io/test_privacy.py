"""What can be read of the training table from a file, and what still works without it."""

import json
import pickle
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import questions
from support import ROOT

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
RELEASED = ROOT / "tests" / "files" / "v2" / "more"

RNG = np.random.default_rng(0)
ROWS = 997
NAMES = {"surname": 150, "postcode": 120, "employer": 100}
PEOPLE = pd.DataFrame(
    {name: [f"{name} {i}." for i in RNG.integers(n, size=ROWS)] for name, n in NAMES.items()}
).assign(income=RNG.lognormal(10, 1, ROWS))
ILL = RNG.uniform(size=ROWS) < np.where(PEOPLE.income > PEOPLE.income.median(), 0.2, 0.8)


def contents(path):
    """A file's records as nested dicts, and its arrays, read with NumPy alone."""
    with np.load(path) as file:
        arrays = dict(file)

    def plain(node):
        if isinstance(node, list):
            return [plain(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        if "fields" in node:
            return {key: plain(item) for key, item in node["fields"].items()}
        return plain(node.get("tuple", node.get("float")))

    return plain(json.loads(arrays.pop("jaxmlp").tobytes())["content"]), list(arrays.values())


def recover(path, classes):
    """Rows of levels, joined from the tables of pairs; each with the class that those favour.

    `classes` are in the order of the tables' columns.
    """
    fields = contents(path)[0]
    encoding = (fields.get("encoder") or fields["schema"])["encoding"]  # as format 2 called it
    levels = [encoding["columns"][i]["levels"] for i in encoding["coded"]]
    width = 2 if len(classes) == 2 else len(classes) + 1
    pairs = defaultdict(dict)
    for lookup in encoding["expansion"]["lookups"]:
        if len(lookup["sources"]) == 2:
            a, b = lookup["sources"] - encoding["expansion"]["kept"]
            for cell, values in zip(lookup["cells"], lookup["values"]):
                j, i = divmod(cell, lookup["strides"][1])
                key = (levels[a][i], levels[b][j]) if a < b else (levels[b][j], levels[a][i])
                pairs[min(a, b), max(a, b)][key] = values.reshape(-1, width).sum(axis=0)[:-1]
    rows = pairs[0, 1]
    if len(levels) == 3:
        rows = {
            (a, b, c): means + pairs[0, 2][a, c] + pairs[1, 2][b, c]
            for (a, b), means in rows.items()
            for c in levels[2]
            if (a, c) in pairs[0, 2] and (b, c) in pairs[1, 2]
        }
    return {
        row: classes[int(means[0] > 0) if width == 2 else means.argmax()]
        for row, means in rows.items()
    }


def shares_recovered(path, table, labels):
    """Of the rows, and of the rows together with their labels."""
    classes = [False, True] if labels.dtype == bool else pd.Series(labels).value_counts().index
    found, rows = recover(path, classes), list(table.itertuples(index=False, name=None))
    right = [found.get(row) == label for row, label in zip(rows, labels)]
    return np.mean([row in found for row in rows]), np.mean(right)


def fit_people(**options):
    return jm.fit(PEOPLE, ILL, effort=0.02, folds=2, **options)


def reloaded(result, path, **options):
    jm.save(result, path, **options)
    return jm.load(path)


@pytest.fixture(scope="module")
def model():
    return fit_people()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def test_rows_and_labels_cannot_be_recovered(model, path):
    jm.save(model, path)
    assert shares_recovered(path, PEOPLE[list(NAMES)], ILL) == (0, 0)
    assert not [a.shape for a in contents(path)[1] if ROWS in a.shape]
    text = {level for a in contents(path)[1] if a.dtype.kind == "U" for level in a.tolist()}
    for name in NAMES:
        counts = PEOPLE[name].value_counts()
        assert text & set(counts.index) == set(counts.index[counts >= 5]) != set(counts.index)


def test_the_same_attempt_succeeds_without_a_minimum_count(path):
    sales = questions.SALES[["shop", "maker"]]
    rows, labels = shares_recovered(RELEASED / "encoded_classes.npz", sales, questions.GRADE)
    assert rows == 1 and labels > 0.85
    model = fit_people(min_count=1)
    with pytest.raises(ValueError, match=r"min_count=1.*rows=True"):
        jm.save(model, path)
    loaded = reloaded(model, path, rows=True)
    np.testing.assert_array_equal(jm.predict_proba(loaded, PEOPLE), jm.predict_proba(model, PEOPLE))
    rows, labels = shares_recovered(path, PEOPLE[list(NAMES)], ILL)
    assert rows == 1 and labels > 0.9


def test_no_statistic_of_a_column_is_the_value_of_a_row(model, path):
    jm.save(model, path)
    encoding = contents(path)[0]["encoder"]["encoding"]
    income = encoding["columns"][3]
    assert income["ends"][0] <= PEOPLE.income.min() < PEOPLE.income.max() <= income["ends"][1]
    kept = [*income["ends"], income["size"], encoding["centre"][0]]
    effect = jm.effect(model, PEOPLE[:41], "income", grid=3)
    assert np.isin(effect.rug, PEOPLE.income).all()
    effect = reloaded(effect, path)
    assert not np.isclose(np.c_[[*kept, *effect.grid, *effect.rug]], PEOPLE.income, 1e-7).any()


def test_a_loaded_model_predicts_and_prints_the_same(model, path):
    loaded = reloaded(model, path)
    assert repr(loaded) == repr(model) and "out-of-fold error rate" in repr(loaded)
    np.testing.assert_array_equal(jm.predict_proba(loaded, PEOPLE), jm.predict_proba(model, PEOPLE))
    ours, theirs = (jm.effect(one, PEOPLE[:41], "income", grid=3) for one in (loaded, model))
    np.testing.assert_array_equal([ours.lower, ours.upper], [theirs.lower, theirs.upper])
    assert repr(reloaded(loaded, path)) == repr(model)


def test_what_needs_the_rows_says_how_to_keep_them(model, path):
    loaded = reloaded(model, path)
    with pytest.raises(ValueError, match=r"but b was saved without its rows.*rows=True"):
        jm.compare(model, loaded)
    with pytest.raises(AttributeError, match="rows=True"):
        _ = loaded.out_of_fold.predictions
    with pytest.warns(match=r"not out of fold.*rows=True"):
        assert not jm.importance(loaded, PEOPLE, ILL, repeats=1).out_of_fold
    expected = jm.importance(model, PEOPLE, ILL, repeats=1)
    for whole in (reloaded(model, path, rows=True), pickle.loads(pickle.dumps(model))):
        assert jm.compare(whole, model).rows == ROWS
        found = jm.importance(whole, PEOPLE, ILL, repeats=1)
        assert found.out_of_fold and (found.values == expected.values).all()


def test_a_plain_fit_keeps_no_splits_digests_weights_or_outliers(path):
    x, y = jm.noisy_sine(0, 101)
    y, weights = np.where(np.arange(101) == 37, 4321.5, y), np.linspace(0.517, 1.873, 101)
    with pytest.warns(match=r"row 37 .* 4321.5"):
        model = jm.fit(x, y, hidden=(3,), steps=100, stopping=None, sample_weight=weights)
    loaded = reloaded(model, path)
    np.testing.assert_array_equal(jm.interval(loaded, 3 * x), jm.interval(model, 3 * x))
    assert not [a.shape for a in contents(path)[1] if 101 in a.shape]
    digests = model._origin.digest, model.run._splits.table.digest, model.out_of_fold._sample.digest
    assert model.run._resume.digests and not loaded.run._resume.digests
    for secret in (*digests, "4321.5", "row 37", "0.517", "1.873"):
        assert secret.encode() not in path.read_bytes()
    with pytest.raises(ValueError, match=r"without its splits.*rows=True"):
        jm.as_ensemble(reloaded(loaded, path).run, x, y)
    assert reloaded(model.run, path).splits.validation.shape == (5, 101)


@pytest.mark.parametrize(("rows", "hidden"), [(100, ()), (30, (3,))])
def test_linear_models_and_tiny_tables_keep_rare_levels_and_so_are_not_saved(rows, hidden, path):
    x, y = jm.noisy_sine(0, rows)
    table = pd.DataFrame({"x": x[:, 0], "town": ["Ås", *(["Oslo", "Bodø"] * rows)][:rows]})
    model = jm.fit(table, y, hidden=hidden, steps=300, stopping=None)
    assert list(model.codes["town"]) == ["Bodø", "Oslo", "Ås"]
    for result in (model, jm.effect(model, table, "town")):
        with pytest.raises(
            ValueError, match=r"'town' has values or gaps that fewer than 5.*rows=True"
        ):
            jm.save(result, path)
    assert not path.exists()
    assert reloaded(model, path, rows=True).codes == model.codes


def test_an_older_model_is_saved_without_rows_or_says_why_not(path):
    with pytest.raises(ValueError, match=r"earlier release.*Fit it again.*rows=True"):
        jm.save(jm.load(RELEASED / "encoded_numbers.npz"), path)
    old, x = jm.load(RELEASED / "given_sd.npz"), questions.NEAR_AND_FAR
    assert old.out_of_fold.predictions.shape == (100,)
    with pytest.warns(match=r"earlier release.*corners"):
        loaded = reloaded(old, path)
    assert not [a.shape for a in contents(path)[1] if 100 in a.shape]
    np.testing.assert_array_equal(jm.interval(loaded, x), jm.interval(old, x))
