"""The files that format 3 was released with, and what they answered then. Never regenerate them."""

import functools
import json
import pickle
import shutil
from pathlib import Path

import calls_3
import numpy as np
import pytest
from calls_3 import OWN_CODE, PICKLED, as_lists, opened, questions_for
from support import assert_close, stops_short

import jaxmlp as jm

pytestmark = [
    pytest.mark.usefixtures("unoptimised"),
    pytest.mark.filterwarnings("ignore:params..order.. will not be trained"),
]
FILES = calls_3.FILES / "v3"
EXPECTED = json.loads((FILES / "expected.json").read_text())
SAVED = sorted(path.name for path in FILES.glob("*.npz"))
PICKLES = sorted(p.name for p in FILES.glob("*.pickle") if p.stem not in ("everything", "names"))
# These take longest, and are not asked of every copy.
COMPILED = {"predict_one", "as_function", "importance", "further"}


def assert_same(answer, expected, question):
    found = as_lists(answer)
    assert len(found) == len(expected) > 0, question
    for new, old in zip(map(np.array, found), map(np.array, expected)):
        assert new.shape == old.shape, question
        if old.dtype.kind == "U":
            assert new.tolist() == old.tolist(), question
        else:
            np.testing.assert_allclose(new, old, 1e-3, 1e-4, err_msg=question)


def assert_old_answers(file, result, skipped=()):
    """A file without rows has some answers of its own, and None for those that it lacks."""
    name = file.split(".")[0]
    asked = questions_for(name, result)
    for question, expected in (EXPECTED[name] | EXPECTED.get(file, {})).items():
        if expected is None:
            with pytest.raises((ValueError, AttributeError), match="rows=True"):
                asked[question]()
        elif question not in skipped:
            assert_same(asked[question](), expected, question)


def test_every_result_has_a_file_and_answers():
    names = {*calls_3.ENSEMBLES, *calls_3.RUNS, *calls_3.RESULTS}
    assert {file.split(".")[0] for file in SAVED + PICKLES} == names
    assert all(EXPECTED[name] for name in names)


@pytest.mark.parametrize("file", SAVED)
@stops_short
def test_files_give_their_old_answers_and_can_be_saved_again(file, tmp_path):
    result = opened(file)
    rows = ".rows" in file
    assert_old_answers(file, result, {"predict_one", "as_function"} if rows else {"importance"})
    jm.save(result, tmp_path / "again", rows=rows)
    again = jm.load(tmp_path / "again", **OWN_CODE.get(file.split(".")[0], {}))
    assert_old_answers(file, again, COMPILED)


@pytest.mark.parametrize("file", PICKLES)
@stops_short
def test_pickles_give_their_old_answers_and_can_be_pickled_again(file):
    result = opened(file)
    assert_old_answers(file, result, COMPILED - {"further"})
    assert_old_answers(file, pickle.loads(pickle.dumps(result)), COMPILED)


@functools.cache
def everything():
    return opened("everything.pickle")


@pytest.mark.parametrize("name", PICKLED)
def test_types_that_only_pickles_hold_give_their_old_answers(name):
    old = everything()[name]
    for value in (old, pickle.loads(pickle.dumps(old))):
        assert_same(PICKLED[name](value), EXPECTED["everything"][name], name)


def test_pickled_public_functions_and_classes_are_found():
    found = opened("names.pickle")
    assert {"adam", "explain", "Network"} < found.keys()
    assert found == {name: getattr(jm, name) for name in found}


def test_the_code_that_cloudpickle_stored_of_as_function_finds_its_names():
    """Such a pickle holds the bytecode of one Python, so its two lines are written out here."""
    query_class = pickle.loads(b"cjaxmlp._src.predictive.query\nQuery\n.")
    in_user_units = pickle.loads(b"cjaxmlp._src.predictive.units\nin_user_units\n.")
    model, x = opened("arrays.pickle"), np.array([[0.2], [0.7]])
    query = query_class(model, x, None, None, encoded=True)
    assert_close(in_user_units(query.schema, query.predictions()), jm.predict(model, x))


def test_the_checkpoint_is_finished_or_else_refused_and_left_intact(tmp_path):
    """Only the versions of jaxmlp and JAX that began a checkpoint promise to finish it."""
    original = FILES / "minibatch.checkpoint"
    path = Path(shutil.copy(original, tmp_path))
    with pytest.raises(ValueError, match="is a checkpoint"):
        jm.load(path)
    try:
        run = calls_3.checkpointed(path)
    except ValueError as error:
        assert path.name in str(error)
        assert path.read_bytes() == original.read_bytes()
    else:
        assert_same(calls_3.of_run(run), EXPECTED["checkpoint"], "checkpoint")
