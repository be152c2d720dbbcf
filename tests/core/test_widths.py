"""Members that differ in width, in scale and in their case weights."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from support import assert_close

import jaxmlp as jm

X, Y = jm.noisy_sine(0)
WIDTHS = [3, 1, 5, 3]


def test_each_member_starts_as_it_would_in_a_stack_of_its_own_kind():
    scales, second = [0.1, 1.0, 2.0, 0.5], [2, 2, 1, 4]
    sizes = (1, jm.per_member(WIDTHS), jm.per_member(second), 1)
    nets = jm.init(0, sizes, scale=jm.per_member(scales))
    assert (len(nets), nets.sizes) == (4, (1, 5, 4, 1))
    for i, net in enumerate(nets):
        alone = jm.init(0, (1, WIDTHS[i], second[i], 1), members=4, scale=scales[i])[i]
        assert_close(net, alone, 1e-7)
        assert_close(jm.apply(nets, X)[i], jm.apply(alone, X))
    assert_close(jax.jit(lambda key: jm.init(key, sizes, scale=jm.per_member(scales)))(0), nets)


@pytest.mark.parametrize(
    ("activation", "optimizer"),
    [
        ("logistic", jm.adam()),
        ("softplus", jm.lbfgs()),
        ("tanh", jm.newton()),
        (jax.numpy.cos, optax.adamw(0.01, weight_decay=1.0)),
    ],
)
@pytest.mark.slow
def test_each_member_trains_as_it_would_alone(activation, optimizer):
    with jax.enable_x64(True):
        nets = jm.init(0, (1, jm.per_member(WIDTHS), 1), activation=activation, scale=1.0)
    nets = jax.device_get(nets)
    arguments, options = (X, Y, "gaussian", optimizer), {"steps": 20, "penalty": 0.01}
    run = jm.train(nets, *arguments, **options)
    assert_close(run.last[[0, 3]], jm.train(nets[[0, 3]], *arguments, **options).last, 1e-8)


def test_a_run_of_several_widths_goes_on_predicts_and_is_saved(tmp_path):
    nets = jm.init(0, (1, jm.per_member(WIDTHS), 1), scale=1.0)
    arguments = X, Y, "gaussian", jm.adam()
    jm.save(jm.train(nets, *arguments, steps=50, record=[20]), tmp_path / "run.npz")
    run = jm.train(jm.load(tmp_path / "run.npz"), *arguments, steps=50)
    assert_close(run.last, jm.train(nets, *arguments, steps=100).last)
    assert run[2].last.sizes == run.last[2].sizes == (1, 5, 1)
    model = jm.as_ensemble(run, X, Y, "gaussian")
    assert_close(jm.predict(model, X), jm.apply(run.last, X).mean(axis=0)[:, 0])
    with pytest.raises(TypeError, match="one width"):
        jm.canonicalize(run.last)
    with pytest.raises(TypeError, match="one width"):
        jm.hessian(run.last, X, Y, "gaussian")
    with pytest.raises(TypeError, match="one width"):
        jm.posterior(X, Y, starts=run.last)


@pytest.mark.slow
def test_search_chooses_a_width(tmp_path):
    found = jm.search(X, Y, hidden=[(1,), (4,)], penalty=[0.01, 100.0], starts=1)
    assert found.best == {"hidden": (4,), "penalty": 0.01}
    assert found.model.networks.sizes == (1, 4, 1)
    assert pd.DataFrame(found.table).hidden.tolist() == [(1,), (1,), (4,), (4,)]
    assert found.table["score"][2] > found.table["score"][0] + 0.5  # one unit cannot bend back
    jm.save(found, tmp_path / "search.npz")
    assert repr(jm.load(tmp_path / "search.npz")) == repr(found)
    assert [t.get_text() for t in jm.plot.search(found).get_xticklabels()] == ["(1,)", "(4,)"]


@pytest.mark.parametrize("splits", [None, jm.folds(0, 100, 2)])
def test_each_member_has_its_own_case_weights(splits):
    weights = np.random.default_rng(0).poisson(1.0, (3, 100))
    nets, options = (
        jm.init(0, (1, 3, 1), members=6),
        {"steps": 30, "splits": splits, "stopping": None},
    )
    given = jm.per_member(weights, [0, 0, 1, 1, 2, 2])
    run = jm.train(nets, X, Y, "gaussian", jm.adam(), sample_weight=given, **options)
    alone = jm.train(nets[2:4], X, Y, "gaussian", jm.adam(), sample_weight=weights[1], **options)
    assert_close(run.last[2:4], alone.last)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jm.init(0, (jm.per_member([1, 2]), 3, 1)), "Only hidden sizes"),
        (lambda: jm.init(0, (1, jm.per_member([1.5, 2]), 1)), "whole number"),
        (lambda: jm.init(0, (1, jm.per_member([1, 2]), 1), members=3), "to 2 members"),
        (lambda: jm.search(X, Y, hidden=[(2,), (2, 2)]), "one length"),
    ],
)
def test_bad_widths_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
