"""Every special case that is there for speed, against NumPy, with the code generator of users."""

import os
import pickle

import jax
import numpy as np
import pytest
from support import ROOT, assert_close, output_of, python, train_sine

import jaxmlp as jm
from jaxmlp._src.core.xla import tanh

# Cases, sizes and members: few inputs and units; matrix products; one tiny net in many pieces.
SHAPES = [(100, (2, 3, 1), 64), (300, (5, 12, 7, 1), 8), (32_769, (1, 3, 1), 1)]
STEPS, STEP_SIZE = 20, 0.1


def problem(cases, sizes, members):
    x = np.random.default_rng(0).normal(size=(cases, sizes[0]))
    return jm.init(0, sizes, members=members, scale=1.0), x, np.sin(x).sum(axis=1)


def train_all(path):
    optimizer = jm.gradient_descent(STEP_SIZE)
    runs = [jm.train(*problem(*shape), "gaussian", optimizer, steps=STEPS) for shape in SHAPES]
    nets, x, y = problem(*SHAPES[-1])
    whole = jax.jit(jax.grad(lambda net: (jm.apply(net, x)[:, 0] - y) @ y / len(y)))(nets[0])
    with open(path, "wb") as file:
        pickle.dump(jax.device_get(([run.last[-1] for run in runs], whole)), file)


def numpy_gradient(weights, biases, x, slope):
    values = [x]
    for w, b in zip(weights[:-1], biases[:-1]):
        values.append(np.tanh(values[-1] @ w + b))
    errors = [slope(values[-1] @ weights[-1] + biases[-1]) / len(x)]
    for w, z in zip(weights[:0:-1], values[:0:-1]):
        errors.insert(0, errors[0] @ w.T * (1 - z**2))
    return [z.T @ e for z, e in zip(values, errors)], [e.sum(axis=0) for e in errors]


def numpy_descent(nets, x, y):
    parts = jax.tree.map(lambda a: np.asarray(a[-1], float), ([*nets.weights], [*nets.biases]))
    for _ in range(STEPS):
        gradient = numpy_gradient(*parts, x, lambda f: f - y[:, None])
        parts = jax.tree.map(lambda w, g: w - STEP_SIZE * g, parts, gradient)
    return jm.Network(*parts)


def test_steps_are_numpys(tmp_path):
    code = "import sys, test_speed_path; test_speed_path.train_all(sys.argv[1])"
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "tests", ROOT / "tests" / "runtime"]))
    output_of(
        python(code, tmp_path / "nets", env=os.environ | {"XLA_FLAGS": "", "PYTHONPATH": paths})
    )
    trained, whole = pickle.loads((tmp_path / "nets").read_bytes())
    for net, shape in zip(trained, SHAPES, strict=True):
        assert_close(net, numpy_descent(*problem(*shape)), 2e-5)
    nets, x, y = problem(*SHAPES[-1])
    expected = numpy_gradient(nets[0].weights, nets[0].biases, x, lambda f: y[:, None])
    assert_close(whole, jm.Network(*expected), 1e-4)


def test_tanh_is_exact_bounded_and_passes_nan():
    a = np.concatenate([np.linspace(0, 10, 100_001), np.geomspace(1e-30, 1e38, 1000), [np.inf]])
    a = np.concatenate([a, -a]).astype(np.float32)
    z = np.asarray(tanh(a))
    np.testing.assert_allclose(z, np.tanh(a.astype(float)), rtol=6e-7)
    assert abs(z).max() == abs(z[abs(a) > 8.1]).min() == 1
    assert np.isnan(tanh(np.float32(np.nan)))


@pytest.mark.parametrize("blows_up", [False, True])
def test_rarer_checks_change_no_step_and_still_see_divergence(blows_up):
    optimizer = jm.gradient_descent(lambda step: 0.3 + blows_up * 100.0 * (step > 500))
    rare, often = (train_sine(8, optimizer, steps=1003, check_every=n) for n in (None, 10))
    if blows_up:
        assert (rare.status == jm.Status.DIVERGED).all()
        assert (often.steps_taken <= rare.steps_taken).all()
    else:
        assert_close(rare, often, 1e-6, nan=True)
