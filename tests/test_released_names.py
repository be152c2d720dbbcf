"""Every documented name, argument and attribute of each release is still there."""

import functools
import inspect
import json

import pytest
from support import ROOT

import jaxmlp.plot
import jaxmlp.sklearn

RELEASED = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted((ROOT / "tests" / "files").glob("v*/names.json"))
}


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RELEASED for name in RELEASED[release]]
)
def test_released_calls_still_bind(release, name):
    found = functools.reduce(getattr, name.split("."), jaxmlp)
    positional, keyword, required, attributes = (
        RELEASED[release][name].get(part, "").split()
        for part in ("positional", "keyword", "required", "attributes")
    )
    if positional or keyword:
        signature = inspect.signature(found)
        bound = signature.bind(*positional, **{argument: argument for argument in keyword})
        assert all(bound.arguments[argument] == argument for argument in positional)
        signature.bind(**dict.fromkeys(required))
    declared = {a for kind in getattr(found, "__mro__", ()) for a in inspect.get_annotations(kind)}
    assert set(attributes) <= declared | set(dir(found))
