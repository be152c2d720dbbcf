import os
import signal
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, output_of, python, train_sine

import jaxmlp as jm
from jaxmlp.landscape import optima
from jaxmlp.runtime import scheduler

pytestmark = pytest.mark.slow
X, Y = jm.noisy_sine(0)
SCRIPT = """
import sys
import jaxmlp as jm
from jaxmlp.runtime import checkpoint
from jaxmlp.runtime import scheduler

checkpoint.INTERVAL, checkpoint.SLOWDOWN, scheduler.LONGEST_ROUND = 0, 0, 0.02
run = jm.train(
    jm.init(0, (1, 3, 1), members=8), *jm.noisy_sine(0), "gaussian", jm.adam(), steps=15_000,
    splits=jm.folds(0, 100, 4), stopping=None, batch_size=32, checkpoint=sys.argv[1],
)
jm.save(run, sys.argv[2])
"""


def test_killed_again_and_again_it_ends_like_an_unbroken_run(tmp_path):
    path, result, stamp = tmp_path / "checkpoint", tmp_path / "result", None
    for delay in np.random.default_rng(0).uniform(0, 0.03, 2):
        process = python(SCRIPT, path, result)
        while process.poll() is None and (not path.exists() or path.stat().st_mtime_ns == stamp):
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()
        errors = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, errors
        stamp = path.stat().st_mtime_ns
    output_of(python(SCRIPT, path, result))
    options = {"steps": 15_000, "splits": jm.folds(0, 100, 4), "stopping": None, "batch_size": 32}
    assert_close(
        jm.load(result), train_sine(jm.init(0, (1, 3, 1), members=8), jm.adam(), **options), 0
    )


CALLS = {
    "plain": lambda **o: jm.interval(jm.fit(X, Y, hidden=(3,), steps=500, **o), X),
    "default": lambda **o: jm.interval(jm.fit(X, Y, effort=0.1, folds=2, **o), X),
    "search": lambda **o: jm.interval(jm.search(X, Y, hidden=(3,), penalty=[0.01, 1.0], **o), X),
    "optima": lambda **o: (
        jm.find_optima(X, Y, "gaussian", starts=8, penalty=1e-4, optimizer=jm.bfgs(), **o).networks
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_after_every_round_loses_nothing(name, tmp_path, monkeypatch):
    expected, play, rounds = CALLS[name](), scheduler.Rounds.advance, []

    def interrupted(self, stop, seconds):
        play(self, stop, seconds)
        rounds.append(self.position)
        os.kill(os.getpid(), signal.SIGINT)

    def three_rounds(self, waves, seconds):
        steps = max(self.position, 0) + min(int(self.problem.limits.steps) // 3, 400)
        return (steps // self.interval + 1) * self.interval * (seconds > 0)

    monkeypatch.setattr(scheduler.Rounds, "_end", three_rounds)
    monkeypatch.setattr(scheduler.Rounds, "advance", interrupted)
    for _ in range(100):
        try:
            result = CALLS[name](checkpoint=tmp_path / "checkpoint")
            break
        except jm.Interrupted:
            continue
    assert 2 <= len(rounds) < 99
    assert_close(result, expected, 0)


def test_other_calls_are_refused_and_change_nothing(tmp_path):
    path = tmp_path / "checkpoint"

    def schedule(size):
        return jm.gradient_descent(lambda step: size / (1 + step))

    first = train_sine(8, schedule(0.3), checkpoint=path)
    written = path.read_bytes()
    assert_close(train_sine(8, schedule(0.3), checkpoint=path), first, 0, nan=True)
    for change in (
        {"y": Y + 1e-3},
        {"penalty": 0.1},
        {"steps": 200},
        {"optimizer": schedule(0.2)},
        {"nets": first.last},
        {"likelihood": "studentt"},
    ):
        with pytest.raises(ValueError, match="other data or settings"):
            train_sine(**{"optimizer": schedule(0.3), "checkpoint": path} | change)
    with pytest.raises(ValueError, match="other data or settings"):
        jm.search(X, Y, hidden=(3,), checkpoint=path)
    with pytest.raises(ValueError, match="is a checkpoint"):
        jm.load(path)
    assert path.read_bytes() == written

    jm.save(first, path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        train_sine(checkpoint=path)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        train_sine(checkpoint=tmp_path / "no" / "folder")


def pinball(level, regrouped=False):
    class Pinball(jm.Likelihood):
        def loss(self, f, y):
            error = (y / 3 - f / 3) * 3 if regrouped else y - f
            return jnp.maximum(level * error, (level - 1) * error)

    return Pinball()


def test_it_resumes_after_a_change_of_rounding_but_not_of_code(tmp_path, unoptimised):
    def call(level=0.1, decay_steps=1000, activation=jax.nn.relu, power=2, rounded=False):
        nets = jm.init(0, (1, 3, 1), members=8, scale=1.0, activation=activation)
        return train_sine(
            jax.tree.map(lambda w: np.nextafter(w, np.float32(9)) if rounded else w, nets),
            optax.adam(optax.piecewise_constant_schedule(0.01, {decay_steps: 0.1})),
            steps=2000,
            likelihood=pinball(level, rounded),
            penalty=lambda net: jnp.sum(abs(net.weights[0]) ** power) / 10,
            checkpoint=tmp_path / "checkpoint",
        )

    first = call()
    same_relu = {"activation": lambda a: (a + abs(a)) / 2, "rounded": True}
    assert_close(call(**same_relu).last.weights, first.last.weights, 0)
    with pytest.raises(ValueError, match="likelihood and model and optimizer and penalty changed"):
        call(level=0.9, decay_steps=1100, activation=jax.nn.relu6, power=1)


def test_a_second_job_is_refused_and_an_empty_file_is_used(tmp_path, monkeypatch):
    path, advance, refusals = tmp_path / "checkpoint", scheduler.Rounds.advance, []
    path.touch()

    def with_a_second_job(self, stop, seconds):
        with pytest.raises(ValueError, match="in use by another job") as refusal:
            train_sine(checkpoint=path)
        refusals.append(refusal)
        advance(self, stop, seconds)

    monkeypatch.setattr(scheduler.Rounds, "advance", with_a_second_job)
    first = train_sine(checkpoint=path)
    assert refusals
    assert os.listdir(tmp_path) == ["checkpoint"]
    refusals.clear()
    assert_close(train_sine(checkpoint=path), first, 0, nan=True)
    assert not refusals  # it had nothing left to train


def test_ctrl_c_while_optima_are_tabulated_keeps_the_run(monkeypatch):
    def press(*arguments):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(optima, "_tabulate", press)
    with pytest.raises(jm.Interrupted) as interrupt:
        CALLS["optima"]()
    assert (interrupt.value.run.status == jm.Status.CONVERGED).all()
