"""Runs that are continued, and streams."""

import asyncio
import os
import signal
import threading

import numpy as np
import pytest
from support import assert_close, stops_short, train_sine

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
NETS = jm.init(0, (1, 3, 1), members=8, scale=1.0)


@stops_short
def test_a_continued_run_of_many_rows_keeps_its_best_steps_and_history():
    x, y = jm.noisy_sine(0, 1000)
    options = {"x": x, "y": y, "splits": jm.folds(0, 1000, 4), "steps": 10}
    twice = train_sine(train_sine(**options), **options)
    assert_close(twice, train_sine(**options | {"steps": 20}), 0)


@pytest.mark.parametrize(
    "shift", [lambda key: 50.0 * (key == 250), lambda key: key / 30], ids=["outlier", "drift"]
)
def test_a_changing_stream_is_no_divergence(shift):
    batches = ((x, y + shift(key)) for key in range(300) for x, y in [jm.noisy_sine(key, 8)])
    run = jm.train_stream(NETS, batches, "gaussian", jm.adam())
    assert (run.status == jm.Status.OUT_OF_STEPS).all()


def test_a_stream_with_too_large_a_step_still_diverges():
    batches = (jm.noisy_sine(key, 8) for key in range(700))
    run = jm.train_stream(NETS, batches, "gaussian", jm.gradient_descent(3.0))
    assert (run.status == jm.Status.DIVERGED).all()


@pytest.mark.parametrize("under_asyncio", [False, True])
def test_ctrl_c_ends_the_wait_for_a_batch(under_asyncio):
    caught = []

    def batches():
        yield from (jm.noisy_sine(key, 8) for key in range(7))
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        threading.Event().wait(60)
        raise AssertionError("The wait was not cut short.")

    def learn():
        try:
            jm.train_stream(NETS, batches(), "gaussian", jm.adam())
        except jm.Interrupted as interrupt:
            caught.append(interrupt.run)

    async def main():
        learn()

    if under_asyncio:
        with pytest.raises(KeyboardInterrupt):  # asyncio hears of it too
            asyncio.run(main())
    else:
        learn()
    assert np.array_equal(caught[0].steps_taken, [7] * 8)
