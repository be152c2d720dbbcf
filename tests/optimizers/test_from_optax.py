import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp.runtime.probe import differences
from jaxmlp.runtime.probe_optimizer import of_optimizer

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
NETS = jm.init(0, (1, 3, 1), members=2, scale=1.0)
TWO = jm.per_member([2, 5])


def train(nets, optimizer, steps=10):
    return jm.train(nets, X, Y, "gaussian", optimizer, steps=steps)


def by_hand(optimizer, net, steps=10):
    def step(_, carry):
        net, state = carry
        gradient = jax.grad(lambda net: jm.objective(net, X, Y, "gaussian") / len(Y))(net)
        updates, state = optimizer.update(gradient, state, net)
        return optax.apply_updates(net, updates), state

    return jax.lax.fori_loop(0, steps, step, (net, optimizer.init(net)))[0]


def clipped(rate, limit, steps):
    schedule = optax.cosine_decay_schedule(rate, steps)  # which branches on `steps`
    return optax.chain(optax.clip_by_global_norm(limit), optax.sgd(schedule, momentum=0.9))


def matrices(net):
    return jax.tree.map(lambda leaf: leaf.ndim > 1, net)


@pytest.mark.parametrize(
    ("factory", "shared", "keyword", "values"),
    [
        (optax.adamw, {"learning_rate": 0.1, "mask": matrices}, "weight_decay", [0, 1]),
        (clipped, {"rate": 1, "steps": 8}, "limit", [0.01, 0.1]),
        pytest.param(
            optax.contrib.muon, {"learning_rate": 0.1}, "ns_steps", [1, 5], marks=pytest.mark.slow
        ),
    ],
)
def test_each_member_gets_what_optax_gives_for_its_number(factory, shared, keyword, values):
    run = train(NETS, jm.from_optax(factory, **shared, **{keyword: jm.per_member(values)}))
    for member, value in enumerate(values):
        expected = by_hand(factory(**shared, **{keyword: value}), NETS[member])
        assert_close(run.last[member], expected, 1e-4)


def test_numbers_are_leaves_and_the_rest_is_shared():
    def prepared(factory, **settings):
        return jm.from_optax(factory, **settings).prepared(NETS, None)

    first = prepared(optax.adamw, learning_rate=1, weight_decay=0, nesterov=True)
    other = prepared(optax.adamw, nesterov=True, weight_decay=0.1, learning_rate=0.01)
    assert first.settings == {"learning_rate": 1, "weight_decay": 0}
    assert jax.tree.structure(first) == jax.tree.structure(other)
    assert prepared(optax.lbfgs, memory_size=3).options == (("memory_size", 3),)
    assert len(jax.tree.leaves(prepared(optax.contrib.prodigy, betas=(0.9, 0.99)))) == 2
    masks = [prepared(optax.adamw, learning_rate=1, mask=matrices(NETS[i])) for i in range(2)]
    assert len(set(map(jax.tree.structure, masks))) == 1


def test_a_traced_number_has_a_derivative():
    def final(rate):
        optimizer = jm.from_optax(optax.sgd, learning_rate=rate, momentum=0.5)
        return jm.train_one(NETS[0], X, Y, "gaussian", optimizer, steps=3).last.biases[1][0]

    expected = jax.grad(lambda rate: by_hand(optax.sgd(rate, 0.5), NETS[0], 3).biases[1][0])(0.1)
    np.testing.assert_allclose(jax.jit(jax.grad(final))(0.1), expected, 1e-4)


def test_an_own_factory_has_a_fingerprint_that_shows_its_numbers():
    def code(factory, limit):
        optimizer = jm.from_optax(factory, rate=0.1, limit=limit, steps=100)
        return of_optimizer(optimizer.prepared(NETS, None), NETS, 10)

    assert differences(code(clipped, 0.1), code(clipped, TWO))
    assert not differences(code(clipped, TWO), code(clipped, TWO))


def test_a_run_keeps_its_state_under_other_numbers_of_an_own_factory():
    def train(start, rate, steps):
        optimizer = jm.from_optax(lambda rate: optax.sgd(rate, momentum=0.5), rate=rate)
        return jm.train(start, X, Y, "gaussian", optimizer, steps=steps)

    # The momentum that the first two steps gather at a rate of 0 lengthens the third by 3/4.
    further, single = train(train(NETS, 0.0, 2), 0.1, 1), train(NETS, 0.175, 1)
    np.testing.assert_allclose(further.last.weights[0], single.last.weights[0], 1e-5)


def test_a_record_names_only_what_optax_offers():
    optimizer = jm.from_optax(optax.nadam, learning_rate=0.1, nesterov=False)
    assert optimizer.factory == "optax.nadam"
    assert pickle.loads(pickle.dumps(optimizer)) == optimizer
    for name in ("math.sqrt", "optax._src", "optax.contrib"):
        with pytest.raises(ValueError, match="no public name"):
            dataclasses.replace(optimizer, factory=name)


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (optax.adam(0.1), {}, "takes the function"),
        (optax.adam, {"learning_rat": 0.1}, "learning_rat'"),
        (optax.adam, {}, "missing.*learning_rate"),
        (optax.adam, {"learning_rate": [0.1, 0.2]}, "learning_rate got a list"),
        (optax.adam, {"learning_rate": jnp.nan}, "learning_rate must be a number"),
        (optax.adam, {"learning_rate": TWO, "b1": jm.per_member([0.9])}, "has 2, b1 has 1"),
        (optax.lbfgs, {"learning_rate": TWO, "memory_size": TWO}, "^memory_size cannot be"),
        (clipped, {"rate": TWO, "limit": 1, "steps": TWO}, "^steps cannot be"),
        (clipped, {"rate": 1, "limit": 1, "steps": -1}, "positive decay_steps"),
        (lambda rate: rate, {"rate": 1}, "must return an optax transformation"),
    ],
)
def test_bad_settings_are_named(factory, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jm.from_optax(factory, **settings).prepared(NETS, None)
