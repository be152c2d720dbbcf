"""Metrics, settings that differ by member, the table and the curves, and what a status says."""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import assert_close, compilations, numpy_forward, stops_short, train_sine

import jaxmlp as jm

pytestmark = [pytest.mark.usefixtures("unoptimised"), stops_short]
X, Y = jm.noisy_sine(0)
FOLDS = jm.folds(0, 100, 4)
NETS = jm.init(0, (1, 3, 1), members=8, scale=1.0)
METRICS = {
    "net": lambda net: net,
    "fit": lambda net: {"f": jm.apply(net, X[:3]), "above": jnp.sum(jm.apply(net, X) > 0.5)},
}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def test_metrics_are_those_of_the_networks_at_the_recorded_steps_and_change_nothing():
    options = {"record": [0, 3, 37, 100], "penalty": 0.5}
    plain, watched = train_sine(**options), train_sine(metrics=METRICS, **options)
    assert watched.history.networks is None
    assert_close(
        (watched.last, watched.history.metrics["net"]), (plain.last, plain.history.networks)
    )
    for member, slot in itertools.product(range(8), range(4)):
        net, found = plain.history.networks[member][slot], watched.history
        f = numpy_forward(net, X)
        assert_close(found.metrics["fit"]["f"][member, slot], f[:3])
        assert found.metrics["fit"]["above"][member, slot] == np.sum(f > 0.5)
        squares = sum(np.sum(w**2) for w in net.weights)
        assert_close(found.objective[member, slot], (np.sum((f[:, 0] - Y) ** 2) + squares) / 200)


def test_under_vmap_too_a_metric_runs_at_the_recorded_steps_only():
    calls = []

    def counted(net):
        jax.debug.callback(lambda: calls.append(1))
        return net.biases[1][0]

    def member(net):
        options = {"steps": 200, "record": [5, 200], "metrics": {"bias": counted}}
        return jm.train_one(net, X, Y, "gaussian", jm.gradient_descent(0.3), **options)

    run = jax.block_until_ready(jax.vmap(member)(NETS))
    jax.effects_barrier()
    assert len(calls) == 2
    assert_close(run.history.metrics["bias"][:, -1], run.last.biases[1][:, 0], 0)


@pytest.mark.parametrize("batches", [200, 230])
def test_a_stream_has_metrics_up_to_its_last_step_and_keeps_its_settings(batches):
    def stream(first, last):
        return (jm.noisy_sine(key, 8) for key in range(first, last))

    options = {"record": [0, 50, 1000], "metrics": {"net": lambda net: net}}
    run = jm.train_stream(NETS, stream(0, batches), "gaussian", jm.adam(), **options)
    half = jm.train_stream(NETS, stream(0, 50), "gaussian", jm.adam(), **options)
    assert run.history.steps.tolist() == [0, 50, batches]
    for slot, expected in enumerate([NETS, half.last, run.last]):
        assert_close(jax.tree.map(lambda a, i=slot: a[:, i], run.history.metrics["net"]), expected)
    assert_close(jm.train_stream(half, stream(50, batches)).last, run.last)


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda net: np.abs(net.weights[0]).max(), "pure JAX function"),
        (lambda net: float(net.biases[1][0]), "pure JAX function"),
        (lambda net: next(COUNTER) + net.biases[1], "changes from call to call"),
        (lambda net: None, "returns nothing"),
    ],
)
def test_a_metric_that_is_not_pure_is_refused_by_name(metric, message):
    with compilations() as names, pytest.raises(ValueError, match=rf"metrics\['mine'\].*{message}"):
        train_sine(NETS, metrics={"mine": metric})
    assert not names
    with pytest.raises(TypeError, match="metrics must be a dict"):
        train_sine(NETS, metrics=metric)


def test_a_history_too_large_for_memory_is_refused_before_training():
    metrics = {"huge": lambda net: jnp.zeros((10**6, 10**5))}
    with compilations() as names:
        for train, nets in ((jm.train, NETS), (jm.train_one, jax.device_get(NETS)[0])):
            with pytest.raises(MemoryError, match="metrics"):
                train(nets, X, Y, "gaussian", jm.adam(), metrics=metrics)
    assert not [name for name in names if "start" in name or "advance" in name]


def test_the_objective_resolves_a_tiny_loss():
    run = train_sine(jm.init(0, (1, 3, 1), members=8, scale=0.0), y=1e-4 * X[:, 0], steps=10)
    expected = np.mean((numpy_forward(run.last[0], X)[:, 0] - 1e-4 * X[:, 0]) ** 2) / 2
    assert run.history.objective[0, -1] == pytest.approx(expected, rel=1e-3)


def sweep(order):
    steps, sd, margin, patience = (
        jm.per_member(np.array(values * 2)[order])
        for values in ([37, 200, 0, 95], [1, 0.5, 2, 1], [0.2, 0, 1, np.inf], [500, 0, 20, 500])
    )
    margin = jm.per_member(margin.values + 1e-3)
    options = {"steps": steps, "stopping": jm.Stopping(margin=margin, patience=patience)}
    return train_sine(8, jm.adam(0.1), likelihood=jm.Gaussian(sd), splits=FOLDS, **options)


def test_each_member_of_a_sweep_is_what_it_would_be_alone():
    run = sweep(np.arange(8))
    table = run.table
    assert list(table)[:5] == ["sd", "margin", "patience", "steps", "split"]
    assert table["margin"][:2].tolist() == [0.201, 0.001]

    def alone(net, split, steps, sd, margin, patience):
        options = {"steps": steps, "stopping": jm.Stopping(margin=margin, patience=patience)}
        return jm.train_one(net, X, Y, jm.Gaussian(sd), jm.adam(0.1), splits=split, **options)

    columns = (table[name] for name in ("steps", "sd", "margin", "patience"))
    pure = jax.vmap(alone)(NETS, FOLDS[np.arange(8) % 4], *columns)
    assert {"STOPPED", "OUT_OF_STEPS"} == set(table["status"])
    assert table["steps_taken"][[0, 2, 3]].tolist() == [37, 0, 95]
    for name in ("last", "best", "status", "steps_taken"):
        assert_close(getattr(pure, name), getattr(run, name), 2e-3)
    assert_close(pure.table["objective"][[0, 2, 3]], table["objective"][[0, 2, 3]], 1e-3)
    with compilations() as names:
        sweep(np.arange(8)[::-1])
    assert not names


@pytest.mark.parametrize("name", ["steps", "stopping", "likelihood"])
def test_settings_of_unequal_lengths_are_refused_by_name(name):
    three = jm.per_member([1, 2, 3])
    given = {
        "steps": three,
        "stopping": jm.Stopping(margin=three),
        "likelihood": jm.Gaussian(three),
    }
    with pytest.raises(ValueError, match=name):
        train_sine(NETS, splits=FOLDS, **{name: given[name]})


def test_the_table_names_layers_and_holds_the_last_metrics():
    penalty = (0.0, jm.per_member(np.arange(8) // 4))
    run = train_sine(penalty=penalty, metrics=METRICS)
    assert list(run.table) == ["penalty[1]", "status", "steps_taken", "objective", "fit.above"]
    assert_close(run.table["fit.above"], np.sum(jm.apply(run.last, X) > 0.5, axis=(1, 2)))
    assert len(run[2].table["status"]) == 1


def test_curves_show_the_median_and_the_spread_for_each_setting():
    (sizes,) = jm.sweep([0.1, 0.3], starts=4)
    run = train_sine(8, jm.gradient_descent(sizes))
    ax = jm.plot.curves(run, metric="objective", by="step_size")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0.1", "0.3"]
    for line, band, values in zip(ax.lines, ax.collections, np.split(run.history.objective, 2)):
        assert_close(line.get_ydata(), np.median(values, axis=0)[1:])
        heights = band.get_paths()[0].vertices[:, 1]
        assert_close(heights.max(), np.percentile(values[:, 1:], 90, axis=0).max())
    assert len(jm.plot.curves(run, by=np.arange(8)).figure.axes) == 2  # too many for a legend
    for wrong in ("metric", "by"):
        with pytest.raises(ValueError, match=f"{wrong} must be .*objective"):
            jm.plot.curves(run, **{wrong: "test"})


def test_whatever_takes_a_run_takes_one_from_any_vmap():
    def member(net, split):
        options = {"splits": split, "steps": 20, "record": [0, 10, 20]}
        return jm.train_one(net, X, Y, "gaussian", jm.adam(), **options)

    nets = jax.tree.map(lambda a: a.reshape(2, 4, *a.shape[1:]), NETS)
    grid = jax.vmap(jax.vmap(member), (0, None))(nets, FOLDS)
    for run in (grid, grid[0], grid[0, 0]):
        members = np.size(run.status)
        assert len(jm.plot.curves(run).collections[0].get_segments()) == members
        assert jm.plot.parameter_paths(run).lines and jm.plot.fits_at_steps(run, X, Y).lines
        assert len(run.table["status"]) == len(jm.stack([run])) == members
    assert grid.table["split"].tolist() == [0, 1, 2, 3] * 2
    assert (jm.train(grid, X, Y, steps=10).steps_taken == [30] * 8).all()


def test_a_loss_that_spikes_and_recovers_is_no_divergence():
    # Two weights in a product, at a step size beyond 2 over the sharpness: the catapult.
    def product(p, x):
        return p["u"] * p["v"] * x

    def by_hand(steps, u=3.0, v=1e-3):
        for _ in range(steps):
            u, v = u - 0.226 * u * v * v, v - 0.226 * u * v * u
        return (u * v) ** 2 / 2

    net = jm.Model(product, {"u": jnp.array(3.0), "v": jnp.array(1e-3)})
    arguments = np.ones(4), np.zeros(4), jm.Gaussian(0.01), jm.gradient_descent(0.226e-4)
    steps = max(range(0, 1000, 10), key=by_hand)
    assert 1e4 * by_hand(steps - 40) > 2 and by_hand(1000) < by_hand(0)
    run = jm.train(net, *arguments, steps=jm.per_member([steps, 1000]), check_every=10)
    assert run.status.tolist() == [jm.Status.DIVERGED, jm.Status.OUT_OF_STEPS]
    further = jm.train(run, *arguments[:2], steps=jm.per_member([1000 - steps, 0]))
    assert further.status.tolist() == [jm.Status.OUT_OF_STEPS] * 2
    assert_close(further.last[0], run.last[1], 1e-4)


def test_a_sweep_of_another_size_compiles_nothing():
    train_sine(8, jm.adam(jm.per_member(np.arange(1, 9) / 100)))
    with compilations() as names:
        run = train_sine(8, jm.adam(jm.per_member([0.01, 0.02, 0.03], np.arange(8) % 3)))
        jm.train(run[[0, 1] * 4], X, Y, steps=10)
    assert not names


def test_medians_are_of_all_members_where_those_recorded_different_steps():
    flat = [train_sine(record=steps, metrics={"a": lambda _: 1.0}) for steps in ([1, 9], [1, 3, 9])]
    flat[1].history.metrics["a"][:] = 3
    assert_close(jm.plot.curves(jm.stack(flat), metric="a").lines[0].get_ydata(), [2, 2, 2])
