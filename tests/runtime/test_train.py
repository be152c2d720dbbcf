import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, compilations, flat, numpy_forward, read, stops_short, train_sine

import jaxmlp as jm
from jaxmlp.core.batches import Cursor, next_rows
from jaxmlp.runtime import blocks, scheduler, stores

X, Y = jm.noisy_sine(0)
FOLDS = jm.folds(0, 100, 4)
NETS = jm.init(0, (1, 3, 1), members=8, scale=1.0)


def test_steps_are_the_lectures_with_a_step_size_and_penalty_per_layer():
    net, etas, penalty = NETS[5], (0.3, 0.1), (0.5, 2.0)
    for _ in range(3):
        g = jax.grad(jm.objective)(net, X, Y, "gaussian", penalty)
        parts = (net.weights, g.weights), (net.biases, g.biases)
        net = jm.Network(
            *(tuple(w - e * d / 100 for w, d, e in zip(*part, etas)) for part in parts)
        )
    assert_close(train_sine(8, jm.gradient_descent(etas), penalty=penalty, steps=3).last[5], net)


def test_equal_units_stay_equal():
    last = train_sine(jax.tree.map(lambda w: np.full_like(w, 0.2), NETS), steps=1000).last[0]
    # The compiler may round each unit's arithmetic differently.
    assert max(map(np.ptp, (*last.weights, last.biases[0]))) < 1e-4
    assert abs(last.weights[0][0, 0] - 0.2) > 0.1


@pytest.mark.parametrize("batch_size", [None, 10])
def test_ridge_solution_at_any_batch_size(batch_size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(101, 3))
    y, design = x @ [1, -2, 0.5] + 3 + rng.normal(size=101), np.c_[x, np.ones(101)]
    ridge = np.linalg.solve(design.T @ design + np.diag([40, 40, 40, 0]), design.T @ y)
    optimizer = jm.gradient_descent(lambda step: 0.3 / (1 + step / 30))
    run = jm.train(
        jm.init(0, (3, 1)), x, y, "gaussian", optimizer, penalty=20, batch_size=batch_size
    )
    assert_close(flat(run.last), ridge, 1e-4 if batch_size is None else 3e-3)


def test_all_starts_fit_the_sine():
    x, y = read("tables/sine.csv")
    run = train_sine(jm.init(0, (1, 3, 1), members=64), x=x, y=y, steps=100_000)
    assert max(np.mean((numpy_forward(net, x)[:, 0] - y) ** 2) for net in run.last) < 0.0088


def test_neals_binary_example():
    (x, y), test = read("fbm/bdata_train.csv"), read("fbm/bdata_test.csv")
    options = {"optimizer": jm.gradient_descent(0.4), "steps": 200_000}
    run = jm.train(
        jm.init(0, (2, 15, 1), members=4), x, y, "bernoulli", splits=jm.folds(0, 300, 4), **options
    )
    for ensemble in (
        jm.as_ensemble(run, x, y),
        jm.fit(x, y, hidden=(15,), folds=4, **options),
        jm.fit(x, y, hidden=(15,), folds=4),
    ):
        assert jm.log_prob(ensemble, *test).mean() >= -0.28


def test_default_stopping_outlasts_the_plateau_and_short_runs_warn():
    nets = jm.init(0, (1, 3, 1), members=8, scale=0.01)
    run = train_sine(nets, splits=FOLDS, steps=200_000)
    assert (run.best_score > -0.919 - 0.012).all()
    with pytest.warns(UserWarning, match="still improving"):
        train_sine(8, jm.gradient_descent(0.01), splits=FOLDS, steps=20)


def test_best_is_kept_scored_and_stopped_after():
    rng = np.random.default_rng(0)
    x, y, splits = rng.normal(size=(30, 2)), rng.normal(size=30), jm.folds(0, 30, 4)
    arguments = jm.init(0, (2, 50, 1), members=4), x, y, "gaussian", jm.adam()
    stopped, endless = (
        jm.train(*arguments, steps=3000, splits=splits, stopping=s) for s in (jm.Stopping(), None)
    )
    assert (stopped.status == jm.Status.STOPPED).all()
    assert (endless.steps_taken == 3000).all()
    assert (np.nanmax(endless.history.validation, axis=1) <= endless.best_score).all()
    for run in (stopped, endless):
        for net, weights, score in zip(run.best, splits.validation, run.best_score):
            assert_close(
                -jm.nll(net, x, y, "gaussian", sample_weight=weights) / weights.sum(), score
            )
    patient = jm.train(*arguments, splits=splits, stopping=jm.Stopping(margin=np.inf, patience=200))
    assert (patient.steps_taken == 2 * patient.best_step + 210).all()


@stops_short
def test_stopping_follows_log_probability_when_accuracy_is_flat():
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(200, 1))
    y = rng.uniform(size=200) < 0.15 * x[:, 0] ** 2
    run = train_sine(
        x=x, y=y, likelihood="bernoulli", splits=jm.folds(0, 200, 4, stratify=y), steps=3000
    )
    assert (np.asarray(jm.apply(run.best, x)) < 0).all()
    assert np.median(run.best_step) > 100


@pytest.mark.parametrize("splits", [None, FOLDS])
@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
@pytest.mark.parametrize(("make", "size"), [(jm.gradient_descent, 0.3), (jm.adam, 0.03)])
@pytest.mark.usefixtures("unoptimised")
@stops_short
def test_one_member_diverges_alone(make, size, likelihood, splits):
    options = {"y": Y > 0.7, "likelihood": likelihood, "splits": splits, "steps": 100}
    sound, mixed = (
        train_sine(8, make(jm.per_member([size, 10**6 * size], index)), **options)
        for index in ([0] * 8, [0, 1] * 4)
    )
    assert (mixed.status[1::2] == jm.Status.DIVERGED).all()
    assert (sound.status != jm.Status.DIVERGED).all()
    assert np.isfinite(flat((mixed.best, mixed.last))).all()
    assert_close(mixed.best[::2], sound.best[::2], 0)


@stops_short
def test_weights_are_repeats_also_in_validation_and_nan_hides_behind_zero():
    rows = np.r_[1, 1, 50, 1:100]
    x = np.r_[[[np.nan]], X[1:]]
    weighted = train_sine(x=x, splits=FOLDS, sample_weight=np.bincount(rows), penalty=0.1)
    splits = jm.Splits(FOLDS.estimation[:, rows], FOLDS.validation[:, rows])
    repeated = train_sine(x=X[rows], y=Y[rows, None], splits=splits, penalty=0.1)
    assert_close((weighted.last, weighted.best_score), (repeated.last, repeated.best_score))


def test_offset_shifts_the_target():
    assert_close(train_sine(offset=X[:, 0]).last, train_sine(y=Y - X[:, 0]).last)


@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_a_member_does_not_depend_on_its_company(batch_size):
    x, y = jm.noisy_sine(0, 1001)
    options = {"x": x, "y": y, "steps": 30, "batch_size": batch_size}
    alone, among = train_sine(1, **options), train_sine(1001, **options)
    pure = jm.train_one(
        NETS[0], x, y, "gaussian", jm.gradient_descent(0.3), steps=30, batch_size=batch_size
    )
    assert_close(alone.last[0], among.last[0])
    assert_close(alone.last[0], pure.last)


@pytest.mark.parametrize("count", [1, 7, 64, 1001])
@pytest.mark.usefixtures("unoptimised")
def test_each_pass_is_a_fresh_permutation(count):
    start = Cursor(jnp.int32(0), jnp.int32(0))
    rows, cursor = next_rows(start, 2 * count, jnp.int32(count), jnp.uint32(5))
    first, second = np.reshape(rows, (2, count))
    assert sorted(first) == sorted(second) == list(range(count))
    assert cursor == (2, 0)
    assert count < 64 or abs(np.corrcoef(first, second)[0, 1]) < 0.3


@pytest.mark.usefixtures("unoptimised")
def test_minibatches_never_touch_validation_cases():
    options = {"splits": FOLDS[:1], "batch_size": 8, "stopping": None}
    assert_close(
        train_sine(**options).last, train_sine(y=Y + FOLDS.validation[0], **options).last, 0
    )


def test_many_cases_are_summed_in_chunks():
    x, y = jm.noisy_sine(0, 32_769)
    run = train_sine(NETS[0], x=x, y=y, steps=1)
    gradient = jm.backprop(NETS[0], x, y, "gaussian").gradient
    assert_close(flat(run.last), flat(NETS[0]) - 0.3 * flat(gradient) / len(x))
    error = np.mean((numpy_forward(run.last[0], x)[:, 0] - y) ** 2)
    assert_close(run.history.estimation[0, -1], -error / 2 - np.log(2 * np.pi) / 2)


def test_data_and_penalties_per_member_compile_once():
    sets = [jm.noisy_sine(key) for key in range(2)]
    x, y = (jm.per_member(part, np.arange(8) // 4) for part in zip(*sets))
    train_sine(x=x, y=y, penalty=(jm.per_member(np.ones(8)), 0.0))
    with compilations() as names:
        run = train_sine(
            8,
            jm.gradient_descent(0.2),
            x=x,
            y=y,
            penalty=(jm.per_member(np.arange(8)), 0.5),
            steps=70,
        )
    assert names == []
    alone = train_sine(
        8, jm.gradient_descent(0.2), x=sets[1][0], y=sets[1][1], penalty=(6, 0.5), steps=70
    )
    assert_close(run.last[6], alone.last[6])


def test_sweep_gives_every_setting_every_fold():
    a, b = jm.sweep([1, 2], [3, 4, 5, 6], starts=3, folds=4)
    _, counts = np.unique(np.c_[a.index, b.index, np.arange(96) % 4], axis=0, return_counts=True)
    assert counts.tolist() == [3] * 32


@stops_short
def test_record_keeps_chosen_steps_and_changes_nothing():
    plain, recorded = (
        train_sine(splits=FOLDS, record=record) for record in (None, [0, 3, 37, 100])
    )
    assert_close((plain.best, plain.best_step), (recorded.best, recorded.best_step), 1e-6)
    assert_close(recorded.history.networks[2][0], NETS[2], 0)
    short = train_sine(splits=FOLDS, steps=37)
    assert_close(recorded.history.networks[2][2], short.last[2])
    assert_close(recorded.history.validation[:, 2], short.history.validation[:, -1])


def test_time_limit_returns_a_run_of_bounded_history_that_goes_on():
    train_sine()
    run = train_sine(steps=10**8, time_limit=0.2)
    taken = run.steps_taken[0]
    assert (run.status == jm.Status.UNFINISHED).all()
    assert run.history.estimation.shape[1] <= 64
    assert_close(train_sine(run, steps=50).last, train_sine(steps=taken + 50).last, 0)


def test_ctrl_c_keeps_the_run(monkeypatch):
    play = scheduler.Rounds.advance
    monkeypatch.setattr(
        scheduler.Rounds, "advance", lambda *a: (os.kill(os.getpid(), signal.SIGINT), play(*a))
    )
    with pytest.raises(KeyboardInterrupt) as caught:
        train_sine(steps=10**8)
    with pytest.raises(jm.Interrupted) as from_fit:
        jm.fit(X, Y, hidden=(3,))
    monkeypatch.undo()
    assert_close(caught.value.run.last, train_sine(steps=10).last, 0)
    assert np.isfinite(jm.interval(from_fit.value.ensemble, X)).all()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_work_follows_the_members_still_running(monkeypatch):
    advance, work = stores.HostStore.advance, []

    def counted(self, rows, block, span):
        work.append(block * -(-len(rows) // block) * (span[1] - span[0]))
        return advance(self, rows, block, span)

    monkeypatch.setattr(stores.HostStore, "advance", counted)
    monkeypatch.setattr(blocks, "worker_devices", lambda: jax.local_devices()[:1] * 2)
    run = train_sine(512, jm.gradient_descent(jm.per_member([0.3] + [1e6] * 511)), steps=100_000)
    assert run.steps_taken[0] == 100_000
    assert sum(work) < 0.01 * 512 * 100_000


def test_an_unknown_compiler_option_is_left_out(monkeypatch):
    expected = train_sine()
    monkeypatch.setattr(blocks, "cpu_options", lambda *_: (("xla_cpu_no_such_option", 1),))
    assert_close(train_sine().last, expected.last)


def test_progress_bar(capsys):
    train_sine(progress=False)
    assert capsys.readouterr().err == ""
    train_sine(progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.usefixtures("unoptimised")
@stops_short
def test_train_one_under_jit_and_vmap_is_train():
    def one(net, split, step_size):
        return jm.train_one(
            net, X, Y, "gaussian", jm.gradient_descent(step_size), steps=100, splits=split
        )

    pure = jax.jit(jax.vmap(one, (0, 0, None)))(NETS[:4], FOLDS, 0.3)
    run = train_sine(splits=FOLDS)
    assert_close(
        (pure.best, pure.best_score, pure.status),
        (run.best[:4], run.best_score[:4], run.status[:4]),
    )


def test_optax_and_own_likelihoods():
    class Squares(jm.Likelihood):
        factor: float

        def loss(self, f, y):
            return self.factor * (f - y) ** 2

    assert_close(
        train_sine(8, optax.adam(0.01), likelihood=Squares(0.5)).last,
        train_sine(8, jm.adam(0.01)).last,
    )


def test_float64_networks_train_in_float64_without_a_global_setting():
    run = train_sine(jax.tree.map(lambda w: np.asarray(w, float), NETS))
    assert run.last.weights[0].dtype == run.best_score.dtype == np.float64
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": np.zeros(100)}, "sample_weight is zero"),
        ({"sample_weight": -np.ones(100)}, "sample_weight holds -1"),
        ({"x": np.r_[X[1:], [[np.inf]]]}, r"x holds inf at \[99, 0\]"),
        ({"y": np.arange(100) % 3, "likelihood": "bernoulli"}, "y holds 2"),
        ({"y": -np.ones(100), "likelihood": "poisson"}, "y holds -1"),
        ({"y": ["a"] * 100}, "y must hold numbers"),
        ({"stopping": jm.Stopping(patience=5)}, "stopping needs validation"),
        ({"splits": jm.folds(0, 99, 4)}, "100 cases"),
        ({"splits": jm.folds(0, 100, 10)}, "members"),
        ({"penalty": np.ones(8)}, "layers or members"),
        ({"penalty": jm.per_member([1, 2])}, "gives values to 2 members"),
        ({"record": [200]}, "record"),
        ({"steps": -1}, "steps"),
        ({"batch_size": 0}, "batch_size"),
        ({"time_limit": -1}, "time_limit"),
        ({"optimizer": jm.adam}, "optimizer must be made by a call"),
        (
            {
                "nets": jm.init(0, (1, 3, 1), members=200_000),
                "steps": 10**6,
                "record": np.arange(10**6),
            },
            "GB",
        ),
    ],
)
def test_bad_arguments_are_refused_before_compiling(options, message):
    with (
        compilations() as names,
        pytest.raises((ValueError, TypeError, MemoryError), match=message),
    ):
        train_sine(**{"nets": NETS} | options)
    assert names == []
