"""benchmarks/convergence.py measures the same on many more curves."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares
from support import assert_close, compilations, slow, train_sine

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
T = np.linspace(0, 2e4, 64)
TRUTH = np.array([4e4, 3e-4, 900])
CONVERGED, STALLED = jm.Status.CONVERGED, jm.Status.STALLED


def decay(p, t, xp=jnp):
    return p[0] * xp.exp(-p[1] * t) + p[2]


def fit_decay(starts, y, optimizer):
    with jax.enable_x64(starts.dtype == np.float64):
        nets = jax.vmap(lambda p: jm.Model(decay, p))(starts)
        return jm.train(nets, T[:, None], y, "gaussian", optimizer)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (jm.levenberg_marquardt, np.float32),
        (jm.lbfgs, np.float32),
        slow(jm.levenberg_marquardt, np.float64),
        slow(jm.newton, np.float32),
        slow(jm.bfgs, np.float64),
        slow(jm.conjugate_gradient, np.float32),
    ],
)
def test_curves_converge_to_scipys_optimum_in_any_units(make, dtype):
    rng = np.random.default_rng(1)
    for unit, noise in ((1, 200), (1e-8, 1000), (1e6, 50), (1, 0)):
        truth = TRUTH * [unit, 1, unit]
        y = decay(truth, T, np) + unit * noise * rng.normal(size=len(T))
        starts = truth * 10 ** rng.uniform(-1, 1, (16, 3))
        run = fit_decay(starts.astype(dtype), y, make())

        def errors(shares, truth=truth, y=y):
            return (decay(shares * truth, T, np) - y) / y.max()

        least = least_squares(errors, np.ones(3), jac="cs", ftol=1e-14, xtol=1e-14, gtol=None).cost
        ends = np.float64(run.last.params[run.status == CONVERGED]) / truth
        costs = [np.sum(errors(end) ** 2) / 2 for end in ends]
        share = 1e-4 if dtype == np.float32 else 1e-10
        assert len(ends) >= 15, (unit, noise)
        assert max(costs) <= least * (1 + share) + len(T) * (8 * np.finfo(dtype).eps) ** 2


@pytest.mark.parametrize("make", [jm.levenberg_marquardt, jm.lbfgs])
def test_a_plateau_is_no_optimum(make):
    """At these rates the exponential underflows, and so does the gradient by the rate."""
    starts = np.float32(np.c_[np.full(16, 1e4), np.linspace(1, 9, 16), np.full(16, 100)])
    run = fit_decay(starts, decay(TRUTH, T, np), make())
    assert (run.status == STALLED).all()
    assert run.steps_taken.max() <= 400


def test_parameters_that_run_off_along_a_valley_have_not_converged():
    """The data bend the other way, so a decay gains for ever by growing larger and slower."""
    rng = np.random.default_rng(0)
    starts = np.float32(TRUTH * 2 ** rng.uniform(-1, 1, (16, 3)))
    run = fit_decay(starts, 5e4 - T - 2e-5 * T**2, jm.levenberg_marquardt())
    assert not np.any((run.status == CONVERGED) & (run.last.params[:, 1] > 0))


@pytest.mark.slow
def test_frozen_unused_and_redundant_parameters_are_no_obstacle():
    def line(p, x):
        return jax.lax.stop_gradient(p[0]) * x + p[1] * x + p[2] + p[3]

    run = jm.train(jm.Model(line, jnp.arange(1.0, 6.0)), X, Y, "gaussian", jm.lbfgs())
    assert run.status == CONVERGED


def squared_errors(run, x, y):
    """Of each member of a linear model, over the least that is possible."""
    errors = np.float64(jm.apply(run.last, x))[..., 0] - y
    design = np.c_[x, np.ones(len(x))]
    least = design @ np.linalg.lstsq(design, y, rcond=1e-9)[0] - y
    return np.sum(errors**2, axis=1) / np.sum(least**2)


@pytest.mark.parametrize("make", [jm.levenberg_marquardt, slow(jm.newton), slow(jm.lbfgs)])
@pytest.mark.parametrize("penalty", [0, 1e-14])
def test_a_gain_that_rounding_hides_from_the_curvature_still_counts(make, penalty):
    """In float32, the powers of t are nearly redundant."""
    t = np.linspace(0, 1, 150)
    x = t[:, None] ** np.arange(1, 9)
    y = np.cos(14 * t) + 0.1 * np.random.default_rng(2).normal(size=len(t))
    run = jm.train(jm.init(0, (8, 1), members=4), x, y, "gaussian", make(), penalty=penalty)
    errors = squared_errors(run, x, y)
    assert (errors > 1.01).any()  # or the problem would be too easy to prove anything
    assert np.isin(run.status, [CONVERGED, STALLED]).all()
    assert (errors[run.status == CONVERGED] < 1.01).all()


@pytest.mark.parametrize("make", [jm.levenberg_marquardt, slow(jm.lbfgs)])
def test_redundant_columns_of_many_cases_are_no_obstacle(make):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=4000), np.eye(4)[rng.integers(4, size=4000)]]  # sums to the bias's 1
    y = x @ np.arange(1, 6) + rng.normal(size=len(x))
    run = jm.train(jm.init(0, (5, 1), members=2), x, y, "gaussian", make())
    assert (run.status == CONVERGED).all()
    np.testing.assert_allclose(squared_errors(run, x, y), 1, 1e-5)


@pytest.mark.slow
def test_a_kink_is_no_stationary_point():
    kinked = jm.Model(lambda p, x: 2 + jnp.abs(p - 0.3) + p / 2 + 0 * x, jnp.ones(1))
    run = jm.train(kinked, X, Y, "gaussian", jm.bfgs())
    assert run.status == STALLED
    assert_close(run.last.params, [[0.3]], 1e-3)


@jax.custom_vjp
def square(error):
    return error**2


square.defvjp(lambda error: (square(error), error), lambda error, slope: (2 * error * slope,))


class OnceDifferentiable(jm.Likelihood):
    def loss(self, f, y):
        return square(y - f) / 2


class Absolute(jm.Likelihood):
    def loss(self, f, y):
        return jnp.abs(y - f)


@pytest.mark.parametrize("inputs", [2, 40])
@pytest.mark.parametrize(("own", "status"), [(OnceDifferentiable, CONVERGED), (Absolute, STALLED)])
@pytest.mark.slow
def test_a_loss_without_a_second_derivative_gets_its_true_status(inputs, own, status):
    x = np.random.default_rng(0).normal(size=(100, inputs))
    assert jm.train(jm.init(0, (inputs, 1)), x, Y, own(), jm.lbfgs()).status == status


@pytest.mark.slow
def test_many_parameters_are_rescaled_too():
    rng = np.random.default_rng(0)
    units = np.geomspace(1e-4, 1e4, 40)
    x = rng.normal(size=(200, 40))
    y = x.sum(axis=1) + rng.normal(size=200)
    run = jm.train(jm.init(0, (40, 1), members=2), x * units, y, "gaussian", jm.lbfgs())
    assert (run.status == CONVERGED).all()
    least = np.linalg.lstsq(np.c_[x, np.ones(200)], y)[1][0] / 2
    np.testing.assert_allclose(jm.objective(run.last, x * units, y, "gaussian"), least, rtol=1e-4)


@pytest.mark.parametrize("make", [jm.newton, jm.bfgs])
@pytest.mark.slow
def test_networks_with_units_to_spare_converge(make):
    run = jm.train(
        jm.init(0, (1, 8, 1), members=8, scale=1.0), X, Y, "gaussian", make(), penalty=0.01
    )
    assert (run.status == CONVERGED).all()


@pytest.mark.slow
def test_a_large_bias_does_not_hide_a_small_penalty():
    nets = jm.init(0, (1, 8, 1), members=8, scale=1.0)
    run = jm.train(nets, X, Y + 30, "gaussian", jm.levenberg_marquardt(), penalty=1e-4)
    assert (run.status == CONVERGED).all()


def test_tolerance_and_memory_may_differ_by_member():
    with jax.enable_x64(True):
        nets = jm.init(0, (1, 3, 1), members=4, scale=1.0)[np.zeros(4, int)]
    options = {"penalty": 0.01, "steps": 30, "check_every": 1}
    settings = {"memory": [2, 6, 2, 6], "tolerance": [0, 0, 0.05, 0.05]}
    swept = jm.lbfgs(**{name: jm.per_member(values) for name, values in settings.items()})
    with compilations() as names:
        run = train_sine(nets, swept, **options)
    assert sum("advance_block" in name for name in names) <= 1
    assert run.status.tolist() == 2 * [jm.Status.OUT_OF_STEPS] + 2 * [CONVERGED]
    alone = train_sine(nets, jm.lbfgs(memory=2, tolerance=0), **options)
    assert_close(run.last[0], alone.last[0])
    assert not np.allclose(run.last[1].weights[0], alone.last[1].weights[0], atol=1e-3)


@pytest.mark.slow
def test_tolerance_may_be_traced():
    def largest_gradient(tolerance):
        start, optimizer = jm.init(0, (1, 3, 1), scale=1.0), jm.bfgs(tolerance=tolerance)
        run = jm.train_one(start, X, Y, "gaussian", optimizer, penalty=0.01, check_every=1)
        slopes = jax.tree.leaves(jax.grad(jm.objective)(run.last, X, Y, "gaussian", 0.01))
        return jnp.stack([abs(slope).max() for slope in slopes]).max() / len(X)

    loose, tight = jax.jit(jax.vmap(largest_gradient))(jnp.array([1e-2, 1e-4]))
    assert tight <= 1e-4 < loose <= 1e-2


def test_an_optimiser_survives_its_leaves_being_sliced():
    net = jm.init(0, (1, 3, 1))
    stacked = jax.tree.map(lambda leaf: np.full(3, leaf, "f4"), jm.lbfgs(memory=4, tolerance=0.5))
    one = jax.tree.map(lambda leaf: leaf[0], pickle.loads(pickle.dumps(stacked)))
    assert one.prepared(net, None).prepared(net, None) == jm.lbfgs(memory=4, tolerance=0.5)


@pytest.mark.parametrize(
    "bad",
    [
        {"tolerance": -1.0},
        {"tolerance": [0.1, 0.2]},
        {"tolerance": jm.per_member([0.1, -1])},
        {"memory": 0},
        {"memory": jm.per_member([3, 2.5])},
    ],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        train_sine(2, jm.lbfgs(**bad))
