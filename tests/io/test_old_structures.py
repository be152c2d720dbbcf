"""Each release pickled `jax.tree.flatten` of some of its files, so that every pytree is in one.

A pair's name is that of its file, and then its key if the file holds a dict. Other tests hold the
whole objects to their old answers. Never regenerate these files.
"""

import dataclasses
import functools
import io
import pickle

import chex
import equinox as eqx
import jax
import numpy as np
import pytest
from calls_3 import FEW, X, opened
from released import FILES
from support import assert_close
from transformed_3 import RUN, TRANSFORMED, TWO_TARGETS, UNRESUMABLE

import jaxmlp as jm
from jaxmlp._util import trees
from jaxmlp.core import with_member_axes
from jaxmlp.core.history import entries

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
    name = "validation.npz"
    leaves, structure = pairs("v3")[name]

    @jax.jit
    def predict(leaves):
        ensemble = jax.tree.unflatten(structure, leaves)
        assert ensemble.out_of_fold is None
        return jm.as_function(ensemble)(X)

    assert whole("v3", name).out_of_fold is not None
    assert_close(predict(leaves), jm.predict(whole("v3", name), X))


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transformed_tree_opens_as_if_it_were_transformed_today(name):
    file, transform = TRANSFORMED[name]
    expected = transform(opened(file))
    tree, (leaves, structure) = unpickled("v3", "more/transformed.pickle")[name]
    # No release could flatten half of a table's ensemble that had been pickled whole.
    for found in (jax.tree.unflatten(structure, leaves), *([] if file == TWO_TARGETS else [tree])):
        found = (
            with_member_axes(found) if isinstance(found, jm.Run) and "mask" not in name else found
        )
        chex.assert_trees_all_equal_structs(found, expected)
        for a, b in zip(*map(jax.tree.leaves, (found, expected))):
            np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", ["one member", "stacked runs"])
def test_a_transformed_run_opens_from_its_file(name):
    file, transform = TRANSFORMED[name]
    found = with_member_axes(jm.load(FILES / "v3" / "more" / f"{name.replace(' ', '_')}.npz"))
    for a, b in zip(*map(jax.tree.leaves, (found, transform(opened(file)))), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("name", UNRESUMABLE)
def test_a_run_that_could_not_go_on_opens_with_its_results(name):
    expected = UNRESUMABLE[name](opened(RUN))
    tree, (leaves, structure) = unpickled("v3", "more/unresumable.pickle")[name]
    for found in (tree, jax.tree.unflatten(structure, leaves)):
        for part in ("best", "last", "status", "steps_taken", "best_score"):
            assert_close(getattr(found, part), getattr(expected, part), 0, nan=True)
        assert_close(entries(found.history), entries(expected.history), 0, nan=True)
        assert found._resume is None


def test_the_halves_of_an_old_ensemble_of_two_targets_draw_as_the_whole_does():
    _, (leaves, structure) = unpickled("v3", "more/transformed.pickle")["halves of two targets"]
    halves = jax.tree.unflatten(structure, leaves)
    draws = (jm.sample(e, FEW[:3], 5, key=0) for e in (eqx.combine(*halves), opened(TWO_TARGETS)))
    np.testing.assert_array_equal(*draws)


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
