import jax
import numpy as np
import optax
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from support import assert_close, compilations, flat, numpy_forward, read, stops_short, train_sine

import jaxmlp as jm

X, Y = jm.noisy_sine(0)
FULL_BATCH = [jm.conjugate_gradient, jm.bfgs, jm.lbfgs, jm.newton, jm.levenberg_marquardt]


def in_float64(nets):
    return jax.tree.map(lambda w: np.asarray(w, float), nets)


@pytest.mark.parametrize("make", FULL_BATCH)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 1e-4)])
@pytest.mark.slow
def test_the_sines_minimum_is_reached_with_one_program(make, dtype, tolerance):
    x, y = read("tables/sine.csv")
    nets = jax.tree.map(
        lambda w: np.asarray(w, dtype), jm.init(0, (1, 3, 1), members=256, scale=1.0)
    )
    with compilations() as names:
        run = jm.train(nets, x, y, jm.Gaussian(sd=1), make(), penalty=0.001)
    values = [
        0.5 * np.sum((numpy_forward(net, x)[:, 0] - y) ** 2)
        + 0.001 * np.sum(flat(net.weights) ** 2)
        for net in run.last
    ]
    assert np.isfinite(values).all()
    assert np.mean(np.abs(np.array(values) - 0.456809) < tolerance) >= 0.9
    assert np.mean(run.status == jm.Status.CONVERGED) >= 0.9
    assert len(set(run.steps_taken)) > 1
    assert run.last.weights[0].dtype == dtype
    assert sum("advance_block" in name for name in names) <= 1


@pytest.mark.parametrize("make", FULL_BATCH)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.usefixtures("unoptimised")
def test_no_hidden_layer_is_scikit_learns_logistic_regression(make, classes):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(150, 3)), rng.uniform(size=150)
    y = np.argmax(x[:, :classes] + rng.gumbel(size=(150, classes)), axis=1)
    expected = LogisticRegression(tol=1e-10).fit(x, y, weights).predict_proba(x)
    net = in_float64(jm.init(0, (3, 1 if classes == 2 else 3)))
    run = jm.train(
        net,
        x,
        y,
        "bernoulli" if classes == 2 else "categorical",
        make(),
        penalty=0.5,  # 1 / (2 C), and C is 1
        sample_weight=weights,
    )
    f = numpy_forward(run.last[0], x)
    assert run.status == jm.Status.CONVERGED
    np.testing.assert_allclose(
        special.softmax(np.c_[0 * f, f] if classes == 2 else f, 1), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("likelihood", "outputs"), [("heteroscedastic", 2), ("studentt", 1), ("poisson", 1)]
)
@pytest.mark.usefixtures("unoptimised")
def test_levenberg_marquardt_ends_where_the_gradient_vanishes(likelihood, outputs):
    y = np.round(5 * X[:, 0] + Y + 1)
    run = jm.train(
        in_float64(jm.init(0, (1, outputs))),
        X,
        y,
        likelihood,
        jm.levenberg_marquardt(),
        offset=X[:, 0] ** 2,
    )
    assert run.steps_taken < 500
    with jax.enable_x64(True):
        assert_close(
            flat(jax.grad(jm.nll)(run.last[0], X, y, likelihood, offset=X[:, 0] ** 2)),
            np.zeros(2 * outputs),
        )


@pytest.mark.parametrize("make", [lambda: jm.gradient_descent(0.3), jm.adam, *FULL_BATCH])
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
@stops_short
def test_every_option_counts_or_is_refused(make):
    common = {"splits": jm.folds(0, 100, 4), "steps": 60, "offset": np.zeros(100), "stopping": None}

    def result(**options):
        run = train_sine(8, make(), **common | options)
        return flat((run.best, run.last, run.steps_taken))

    base = result()
    for option in (
        {"penalty": (0.0, 1.0)},
        {"penalty": (1.0, 0.0)},
        {"sample_weight": X[:, 0]},
        {"offset": X[:, 0]},
        {"splits": jm.folds(1, 100, 4)},
        {"steps": 7},
        {"check_every": 1, "stopping": jm.Stopping(margin=1e-9)},
    ):
        assert not np.allclose(result(**option), base), option
    if make in FULL_BATCH:
        with pytest.raises(ValueError, match="Leave out batch_size"):
            result(batch_size=10)
    else:
        assert not np.allclose(result(batch_size=10), result(batch_size=10, key=1))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_tolerance_and_memory_count():
    options = {"penalty": 0.01, "steps": 2000}
    usual, loose = (train_sine(8, jm.lbfgs(tolerance=t), **options) for t in (None, 1e-2))
    assert loose.steps_taken.max() < usual.steps_taken.min()
    assert (train_sine(8, jm.lbfgs(memory=2), **options).steps_taken != usual.steps_taken).any()


@pytest.mark.parametrize("make", [jm.bfgs, jm.newton, jm.levenberg_marquardt])
def test_large_networks_are_sent_to_lbfgs(make):
    with pytest.raises(ValueError, match="L-BFGS"):
        train_sine(jm.init(0, (1, 1000, 1)), make())


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_optax_line_searches_get_their_arguments():
    run = train_sine(8, optax.lbfgs(), penalty=0.01)
    ends = [
        jm.objective(r.last, X, Y, "gaussian", 0.01)
        for r in (run, train_sine(8, jm.newton(), penalty=0.01))
    ]
    assert float(ends[0].min()) == pytest.approx(float(ends[1].min()), rel=0.01)


@pytest.mark.slow
def test_on_line_learning_on_redundant_cases():
    x, y = (np.tile(part.T, 100).T for part in jm.noisy_sine(0, 50))

    def objective(run):
        return np.median(jm.objective(run.last, x, y, "gaussian", 5.0)) / 5000

    def train(nets, optimizer, steps, batch_size=None):
        return train_sine(
            nets, optimizer, x=x, y=y, penalty=5.0, steps=steps, batch_size=batch_size
        )

    two_passes = train(8, jm.gradient_descent(0.05), 10_000, 1)
    assert objective(two_passes) < objective(train(8, jm.gradient_descent(0.3), 200))

    top = train(8, jm.bfgs(), 2000)
    constant = train(top.last, jm.gradient_descent(0.05), 100_000, 1)
    falling = train(constant.last, jm.gradient_descent(lambda t: 0.05 / (1 + t / 300)), 100_000, 1)
    switched = train(constant, jm.gradient_descent(0.1), 500)
    off = objective(constant) - objective(top)
    assert off > 1e-4
    assert max(objective(falling), objective(switched)) - objective(top) < off / 20


@pytest.mark.usefixtures("unoptimised")
def test_a_stream_takes_one_step_per_batch():
    batches = [jm.noisy_sine(key, 1 + key % 5) for key in range(25)]
    nets = jm.init(0, (1, 3, 1), members=2, scale=1.0)
    net, gradient = (
        nets[1],
        jax.jit(
            jax.grad(lambda n, x, y: jm.objective(n, x, y, "gaussian", 0.01 * len(x)) / len(x))
        ),
    )
    for x, y in batches:
        net = jax.tree.map(lambda w, g: w - 0.1 * g, net, gradient(net, x, y))
    run = jm.train_stream(
        nets, iter(batches), "gaussian", jm.gradient_descent(0.1), penalty=0.01, check_every=10
    )
    assert_close(run.last[1], net)
    assert run.history.steps.tolist() == [0, 10, 20, 25]
    assert (run.status == jm.Status.OUT_OF_STEPS).all()


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_a_stream_may_lack_classes_go_on_and_fail():
    def batches(start=0):
        for i in range(start, 10**9):
            yield np.full((4, 1), i % 3 - 1.0), np.full(4, i % 3)

    nets, rest = jm.init(0, (1, 5, 3), members=2), ("categorical", jm.adam(0.05))
    whole = jm.train_stream(nets, batches(), *rest, steps=300)
    assert np.argmax(jm.apply(whole.last[0], [-1.0, 0, 1]), axis=1).tolist() == [0, 1, 2]
    stream = batches()
    first = jm.train_stream(nets, stream, *rest, steps=130)
    assert_close(jm.train_stream(first, stream, *rest, steps=170).last, whole.last)

    bad = (batch if i < 130 else (batch[0], batch[1] + 5) for i, batch in enumerate(batches()))
    with pytest.raises(ValueError, match="y holds") as caught:
        jm.train_stream(nets, bad, *rest)
    assert_close(caught.value.run.last, first.last)

    stopped = jm.train_stream(nets, batches(), *rest, validation=([[0.0]], [2]))
    assert (stopped.status == jm.Status.STOPPED).all()
    timed_out = jm.train_stream(nets, batches(), *rest, time_limit=0.2)
    assert (timed_out.status == jm.Status.UNFINISHED).all()
    with pytest.raises(ValueError, match="streams"):
        jm.train_stream(nets, batches(), "categorical", jm.lbfgs())


def test_no_cache_can_take_one_optimiser_or_likelihood_for_another():
    optimizers = [jm.adam(0.1), jm.gradient_descent(0.1), *(make() for make in FULL_BATCH)]
    likelihoods = [jm.Gaussian(), jm.Bernoulli(), jm.Categorical(), jm.Poisson()]
    structures = [jax.tree.structure(part) for part in optimizers + likelihoods]
    assert [structures.count(structure) for structure in structures] == [1] * len(structures)
