import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, flat, stops_short, train_sine

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
FOLDS = jm.folds(0, 100, 4)
EARLY = jm.Stopping(patience=100)
KEYS = jax.random.split(jax.random.key(0), 8)


def layers(params, x):
    return jnp.tanh(x @ params["w1"] + params["b1"]) @ params["w2"] + params["b2"]


def as_model(net):
    (w1, w2), (b1, b2) = net.weights, net.biases
    return jm.Model(layers, {"w1": w1, "b1": b1, "w2": w2, "b2": b2})


NETS = jm.init(0, (1, 3, 1), members=8, scale=1.0)
MODELS = jax.vmap(as_model)(NETS)


def with_dropout(module, x, key):
    mlp, dropout, last = module
    hidden = dropout(jax.vmap(mlp)(x), key=key, inference=key is None)
    return jax.vmap(last)(hidden)


def equinox_model(key, rate=0.2):
    first, second = jax.random.split(key)
    mlp = eqx.nn.MLP(1, 16, 16, 0, final_activation=jnp.tanh, key=first)
    module = mlp, eqx.nn.Dropout(rate), eqx.nn.Linear(16, 1, key=second)
    return jm.Model(with_dropout, module, stochastic=True)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(1)(nn.relu(nn.Conv(2, (2, 2))(images)).mean(axis=(1, 2)))


def by_hand(apply, params, x, y, steps):
    optimizer = optax.adam(0.01)

    def step(_, carry):
        params, state = carry
        gradient = jax.grad(lambda p: jnp.mean((apply(p, x)[:, 0] - y) ** 2) / 2)(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))[0]


def test_a_dict_trains_like_a_hand_written_loop_and_like_a_network():
    run = train_sine(MODELS, jm.adam(), splits=FOLDS, stopping=None)
    used = FOLDS.estimation[1] > 0
    assert_close(run.last[5].params, by_hand(layers, MODELS[5].params, X[used], Y[used], 100), 1e-4)

    options = {"optimizer": jm.adam((0.03, 0.01)), "splits": FOLDS, "penalty": (0.5, 0.1)}
    options["y"] = Y + np.random.default_rng(0).normal(size=Y.shape)  # noise to overfit
    ours, theirs = (
        train_sine(nets, steps=400, stopping=EARLY, **options) for nets in (MODELS, NETS)
    )
    assert jm.Status.STOPPED in ours.status
    assert_close(ours.best_score, theirs.best_score, 1e-3)


def test_dropout_acts_in_training_only_and_differs_between_members():
    nets = jax.vmap(equinox_model)(KEYS[np.zeros(8, int)])
    options = {"optimizer": jm.adam(0.03), "splits": FOLDS, "steps": 2000, "stopping": EARLY}
    run = train_sine(nets, **options)
    assert jm.Status.STOPPED in run.status
    # Members 0 and 4 share a start and a fold, so only their masks tell them apart.
    assert abs(flat(run.best[0]) - flat(run.best[4])).max() > 0.01
    f = with_dropout(run.best[0].params, X, None)[:, 0]
    error = np.average((f - Y) ** 2, weights=FOLDS.validation[0])
    assert (
        error < np.average((jm.apply(nets[0], X)[:, 0] - Y) ** 2, weights=FOLDS.validation[0]) / 2
    )
    assert_close(run.best_score[0], -error / 2 - np.log(2 * np.pi) / 2)
    assert_close(train_sine(nets, **options).best, run.best, 0)
    with pytest.raises(ValueError, match="stochastic=True"):
        train_sine(nets, jm.lbfgs())


def test_a_convolutional_net_takes_images():
    images = np.random.default_rng(0).normal(size=(24, 4, 4, 1)).astype(np.float32)
    y, module = images.mean(axis=(1, 2, 3)) + np.arange(24) % 2, Convolutional()
    make = jax.jit(jax.vmap(lambda key: jm.Model(module.apply, module.init(key, images))))
    nets, splits = make(KEYS[:4]), jm.folds(0, 24, 2)
    arguments, used = (nets, images, y, "gaussian", jm.adam()), splits.estimation[1] > 0
    run = jm.train(*arguments, steps=20, splits=splits, stopping=None)
    expected = by_hand(module.apply, nets[3].params, images[used], y[used], 20)
    assert_close(run.last[3].params, expected, 1e-4)
    run = jm.train(*arguments, steps=1000, splits=splits, stopping=EARLY)
    assert jm.Status.STOPPED in run.status


def test_the_pure_functions_agree_with_a_network():
    def everything(net):
        run = jm.train_one(net, X, Y, "gaussian", jm.levenberg_marquardt(), steps=3, penalty=0.1)
        objective = jm.objective(net, X, Y, "gaussian", (0.1, 2.0))
        return jm.nll(net, X, Y, "studentt"), objective, jm.apply(run.last, X)

    assert_close(*(jax.jit(everything)(nets[0]) for nets in (MODELS, NETS)), 1e-3)
    batches = [jm.noisy_sine(key, 8) for key in range(5)]
    runs = [jm.train_stream(nets, batches, "gaussian", jm.adam()) for nets in (MODELS, NETS)]
    assert_close(runs[0].last, jax.vmap(as_model)(runs[1].last))


def test_a_penalty_may_be_a_function():
    def squares(net):
        return 0.5 * jnp.sum(net.weights[0] ** 2) + 2 * jnp.sum(net.weights[1] ** 2)

    assert_close(train_sine(penalty=squares).last, train_sine(penalty=(0.5, 2.0)).last)
    with pytest.raises(ValueError, match=r"one number, not shape \(1, 3\)"):
        train_sine(penalty=lambda net: net.weights[0])


def test_a_stack_is_known_under_any_vmap():
    assert (len(MODELS), MODELS[2].stack_shape, MODELS[1:3].stack_shape) == (8, (), (2,))
    assert_close(jax.vmap(lambda net: jm.apply(net, X))(MODELS), jm.apply(NETS, X))
    ours, theirs = (jax.grad(jm.nll)(nets[0], X, Y, "gaussian") for nets in (MODELS, NETS))
    assert_close(ours, as_model(theirs), 1e-4)


@stops_short
def test_save_needs_like_to_load_and_a_run_goes_on(tmp_path):
    path, options = tmp_path / "run", {"optimizer": jm.adam(), "splits": FOLDS}
    jm.save(train_sine(MODELS, steps=50, **options), path)
    further = train_sine(jm.load(path, like=MODELS[0]), steps=50, **options)
    assert_close(further, train_sine(MODELS, **options), 0, nan=True)
    other_function = jm.Model(lambda p, x: 2 * layers(p, x), MODELS[0].params)
    for like in (None, other_function, as_model(jm.init(0, (1, 4, 1)))):
        with pytest.raises(ValueError, match="like="):
            jm.load(path, like=like)


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda p, x: layers(p, x).T, r"\(100, outputs\), not \(1, 100\)"),
        (lambda p, x: layers(p, x).sum(), r"\(100, outputs\), not \(\)"),
        (lambda p, x: jnp.tile(layers(p, x), 2), r"\(100, 2\).*\(100,\)"),
    ],
)
def test_a_wrong_output_shape_gives_both_shapes(apply, message):
    with pytest.raises(ValueError, match=message):
        train_sine(jm.Model(apply, MODELS[0].params))


def test_what_needs_a_network_says_so():
    with pytest.raises(TypeError, match="backprop needs a Network"):
        jm.backprop(MODELS[0], X, Y, "gaussian")
    with pytest.raises(TypeError, match=r"Model\(apply, params\)"):
        jm.nll(MODELS[0].params, X, Y, "gaussian")
