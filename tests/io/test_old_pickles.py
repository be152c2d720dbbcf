"""Each release pickled one dict with every public type in it. Never regenerate these files."""

import functools
import json
import pickle

import numpy as np
import pytest
from questions import PICKLED
from released import FILES, numbers
from support import may_learn_nothing, stops_short

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
EXPECTED = {
    release: json.loads((FILES / release / "more" / "everything.json").read_text())
    for release in ("v1", "v2")
}


@functools.cache
def everything(release):
    return pickle.loads((FILES / release / "more" / "everything.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "release"),
    sorted((name, release) for release in EXPECTED for name in EXPECTED[release]),
)
@may_learn_nothing
@stops_short
def test_each_type_gives_its_old_answers_and_can_be_pickled_again(name, release):
    old = everything(release)[name]
    for value in (old, pickle.loads(pickle.dumps(old))):
        found = numbers(PICKLED[name](value))
        np.testing.assert_allclose(found, EXPECTED[release][name], 1e-3, 1e-4)


@pytest.mark.parametrize("release", EXPECTED)
def test_public_functions_and_classes_are_found(release):
    found = everything(release)["names"]
    assert {"adam", "predict", "Network"} < found.keys()
    assert found == {name: getattr(jm, name) for name in found}
