"""Independent answers and small tools that the tests share."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jaxmlp as jm

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

# For tests that train for a few steps only, and for those whose x says little of y.
stops_short = pytest.mark.filterwarnings("ignore:.*still improving:UserWarning")
may_learn_nothing = pytest.mark.filterwarnings("ignore:.*no better than a constant:UserWarning")

# The three fits that the lecture prints: input weights, hidden biases, output weights and bias.
LECTURE_FITS = [
    jm.Network((row[None, :3], row[6:9, None]), (row[3:6], row[9:]))
    for row in np.array(
        [
            [-1.807, 1.422, -2.923, -0.159, -0.224, 2.052, -1.565, 1.162, 1.894, -1.829],
            [-1.906, 3.018, -0.218, 0.005, -2.132, 0.436, -2.140, -1.690, -0.530, -1.418],
            [2.924, 0.621, 1.906, -2.078, -0.435, 0.004, -1.867, 0.885, 1.987, -1.459],
        ]
    )
]


def data_file(name):
    """A public data set from beside the checkout, where there is one."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not here")
    return path


def read(name):
    values = np.loadtxt(data_file(name), delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1]


def numpy_forward(net, x, activation=np.tanh):
    for w, b in zip(net.weights[:-1], net.biases[:-1]):
        x = activation(x @ np.asarray(w, float) + np.asarray(b, float))
    return x @ np.asarray(net.weights[-1], float) + np.asarray(net.biases[-1], float)


def numpy_objective(net, x, y, penalty, activation=np.tanh):
    """½Σ(y - f)² + penalty of one hidden layer, as a function of the flat parameters."""
    inputs, units, _ = net.sizes

    def value(point):
        w, v, b, c = np.split(point, np.cumsum([inputs * units, units, units]))
        f = activation(x @ w.reshape(inputs, units) + b) @ v + c
        return np.sum((f - y) ** 2) / 2 + penalty * (w @ w + v @ v)

    return value


def numpy_hessian(value, point, step=1e-4):
    def slopes(function, at):
        steps = step * np.eye(len(at))
        return np.array([function(at + h) - function(at - h) for h in steps]) / (2 * step)

    return slopes(lambda at: slopes(value, at), point)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def assert_close(a, b, tolerance=1e-5, *, nan=False):
    """The same structure, shapes and values. NaN matches nothing, or with `nan` itself."""
    a, b = (
        jax.tree.map(lambda v: np.asarray(v, float), tree, is_leaf=lambda v: isinstance(v, list))
        for tree in (a, b)
    )
    chex.assert_trees_all_equal_structs(a, b)
    chex.assert_trees_all_equal_shapes(a, b)
    assert flat(a).size
    assert nan or not np.isnan(flat(a)).any()
    chex.assert_trees_all_close(a, b, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def compilations():
    """Yields a list that gets the name of every program compiled."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def train_sine(nets=8, optimizer=None, **options):
    """Eight 1-3-1 networks on the noisy sine: one shape, so that tests share programs."""
    nets = jm.init(0, (1, 3, 1), members=nets, scale=1.0) if isinstance(nets, int) else nets
    x, y = jm.noisy_sine(0)
    arguments = options.pop("x", x), options.pop("y", y), options.pop("likelihood", "gaussian")
    optimizer = jm.gradient_descent(0.3) if optimizer is None else optimizer
    return jm.train(nets, *arguments, optimizer, **{"steps": 100} | options)


def has_nnx():
    """Flax NNX uses JAX's private names, so it may not import with the newest JAX."""
    try:
        import flax.nnx  # noqa: F401
    except ImportError:
        return False
    return True


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_keeps_all_digits(lowered):
    """Unless a matrix product says so, a GPU rounds its factors to about three digits."""
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert len(products) >= 3
    assert all("[HIGHEST, HIGHEST]" in line for line in products)
