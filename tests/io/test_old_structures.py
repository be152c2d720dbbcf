"""Each release pickled `jax.tree.flatten` of some of its files, so that every pytree is in one.

A pair's name is that of its file, and then its key if the file holds a dict. Other tests hold the
whole objects to their old answers. Never regenerate these files.
"""

import dataclasses
import functools
import io
import pickle

import jax
import numpy as np
import pytest
from calls_3 import X, opened
from released import FILES
from support import assert_close

import jaxmlp as jm
from jaxmlp._util import trees

RELEASES = "v1", "v2", "v3"


@functools.cache
def unpickled(release, file):
    return pickle.loads((FILES / release / file).read_bytes())


def pairs(release):
    return unpickled(release, "more/flattened.pickle")


def whole(release, name):
    file, _, key = name.partition(":")
    if file.endswith(".npz"):
        return jm.load(FILES / release / file)
    return unpickled(release, file)[key] if key else unpickled(release, file)


def contents(value):
    """Its pickle, without the memo that tells equal parts from identical ones."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()


@pytest.mark.parametrize("release", RELEASES)
def test_an_old_pair_gives_the_whole_object_and_can_be_pickled_again(release):
    assert len(pairs(release)) > 10
    for name, pair in pairs(release).items():
        for leaves, structure in (pair, pickle.loads(pickle.dumps(pair))):
            found = jax.tree.unflatten(structure, leaves)
            assert contents(found) == contents(whole(release, name)), name


@pytest.mark.parametrize("release", RELEASES)
def test_a_pair_of_today_gives_the_whole_object(release):
    for name in pairs(release):
        value = whole(release, name)
        leaves, structure = pickle.loads(pickle.dumps(jax.tree.flatten(value)))
        assert contents(jax.tree.unflatten(structure, leaves)) == contents(value), name


def test_a_structure_is_pickled_without_its_hash_which_holds_in_one_process_only():
    structure = jax.tree.structure(opened("linear.pickle")._encoder)
    before = pickle.dumps(structure)
    hash(structure.node_data()[1])
    assert pickle.dumps(structure) == before


@pytest.mark.usefixtures("unoptimised")
def test_an_old_structure_takes_traced_leaves():
    name = "average_stack.npz"
    leaves, structure = pairs("v3")[name]
    predict = jax.jit(lambda leaves: jm.as_function(jax.tree.unflatten(structure, leaves))(X))
    assert_close(predict(leaves), jm.predict(whole("v3", name), X))


def test_a_structure_with_unknown_fields_is_refused():
    before, after = (
        trees.register(dataclasses.make_dataclass("Box", fields)) for fields in ("a", "ab")
    )
    old = jax.tree.structure(before(np.zeros(1)))
    structure = type(old).from_node_data_and_children(
        jax.tree_util.default_registry, (after, ()), old.children()
    )
    with pytest.raises(ValueError, match="Box had other fields"):
        jax.tree.unflatten(structure, [np.zeros(1)])
