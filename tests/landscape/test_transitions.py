"""Paths and graphs, held to published points, and to NumPy's Hessians and SciPy's descents."""

import io
import signal

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import assert_close, flat, numpy_objective

import jaxmlp as jm
from jaxmlp import plot
from jaxmlp.core.model import as_stack
from jaxmlp.landscape import following
from jaxmlp.landscape.evaluator import Landscape
from jaxmlp.runtime.supervisor import Supervisor

pytestmark = pytest.mark.slow
X, SINE = (np.asarray(values, float) for values in jm.noisy_sine(0))
Y = np.sin(15 * X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=100)
WAVY = X, Y, "gaussian", 0.01
value = numpy_objective(jm.init(0, (1, 3, 1)), X, Y, 0.01)


def gradient(point):
    w, v, b, c = np.split(point, [3, 6, 9])
    z = np.tanh(X * w + b)
    error = z @ v + c - Y
    back = np.outer(error, v) * (1 - z * z)
    return np.r_[X[:, 0] @ back + 0.02 * w, error @ z + 0.02 * v, back.sum(axis=0), error.sum()]


def hessian(point):
    """By complex steps, which lose no digits."""
    return np.array([gradient(point + 1e-20j * way).imag * 1e20 for way in np.eye(10)])


def steepest_descent(point):
    flow, jacobian = (lambda _, at: -gradient(at)), (lambda _, at: -hessian(at))
    return solve_ivp(flow, (0, 1e8), point, "LSODA", jac=jacobian, rtol=1e-6, atol=1e-9).y[:, -1]


def assert_saddle(point):
    assert np.linalg.norm(gradient(point)) < 1e-6
    assert np.sum(np.linalg.eigvalsh(hessian(point)) < -1e-9) == 1


@pytest.fixture(scope="module")
def optima():
    return jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.01, scale=5.0)


@pytest.fixture(scope="module")
def graph(optima):
    return jm.transitions(optima, *WAVY, neighbours=2)


@pytest.fixture(scope="module")
def paths(optima):
    return jm.connect(optima.networks[:2], optima.networks[np.array([2, 4])], *WAVY)  # all minima


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.savefig(io.BytesIO(), dpi=30)
    plt.close("all")


def test_every_saddle_is_one_and_joins_the_minima_named(graph):
    assert len(graph.saddles) >= 5
    for saddle, height, edge in zip(graph.saddles, graph.saddle_objective, graph.edges):
        assert_saddle(point := flat(saddle))
        assert value(point) == pytest.approx(height, abs=1e-7)
        push = 1e-3 * np.linalg.eigh(hessian(point))[1][:, 0]
        ends = sorted(value(steepest_descent(point + side * push)) for side in (1, -1))
        assert_close(ends, graph.minimum_objective[edge], 1e-7)


def test_the_graph_is_connected_below_every_straight_line(optima, graph):
    assert graph.finished and not len(graph.unconnected)
    assert_close(graph.minimum_objective[graph.of_optimum], optima.objective, 1e-9)
    a, b = np.triu_indices(len(graph.minima), 1)
    lines = jm.straight_path(graph.minima[a], graph.minima[b], *WAVY).after
    assert np.all(graph.passes[a, b] <= lines.max(axis=1) + 1e-9)


def test_passes_and_routes_agree_with_a_search_of_all_routes(graph):
    steps = np.full(graph.passes.shape, np.inf)
    np.fill_diagonal(steps, graph.minimum_objective)
    levels = np.r_[graph.saddle_objective, graph.minimum_objective[graph.slides[:, 0]]]
    for (a, b), level in zip(np.r_[graph.edges, graph.slides], levels):
        steps[a, b] = steps[b, a] = min(steps[a, b], level)
    lowest = steps
    for via in range(len(steps)):
        lowest = np.minimum(lowest, np.maximum(lowest[:, [via]], lowest[[via]]))
    assert_close(graph.passes, lowest, 1e-12)
    for start in range(1, len(steps)):
        route = graph.route(start, 0)
        assert (route[0], route[-1]) == (start, 0)
        assert steps[route[:-1], route[1:]].max() == lowest[start, 0]


def test_a_curved_path_is_low_all_along_and_peaks_at_a_saddle(optima, paths):
    assert paths.is_saddle.tolist() == [True, True]
    assert_close(paths.objective[:, -1], optima.objective[[2, 4]], 1e-9)
    for nets, heights, line, saddle in zip(
        paths.networks, paths.objective, paths.straight, paths.saddle
    ):
        points = np.array([flat(net) for net in nets])
        assert_close([value(point) for point in points], heights, 1e-9)
        assert_saddle(flat(saddle))
        assert value(flat(saddle)) == pytest.approx(heights.max())
        # No ridge hides between two images: the chords cut corners, but only a little.
        between = max(value(point) for point in (points[1:] + points[:-1]) / 2)
        assert max(between, heights.max()) < line.max()
        assert between - heights.max() < 0.1 * (heights.max() - heights[0])


def test_a_copy_needs_no_path(optima):
    a = optima.networks[0]
    copy = jm.Network(
        (-a.weights[0][:, ::-1], -a.weights[1][::-1]), (-a.biases[0][::-1], a.biases[1])
    )
    path = jm.connect(a, copy, *WAVY, points=5)
    assert_close(path.objective, np.full(5, optima.objective[0]), 1e-10)
    assert_close(path.position, np.linspace(0, 1, 5))
    assert not path.is_saddle


def test_a_flat_valley_drains_with_no_barrier():
    optima = jm.find_optima(X, SINE, "gaussian", starts=64, penalty=0.0001)
    graph = jm.transitions(optima, X, SINE, "gaussian", 0.0001)
    assert optima.way_down.tolist() == [False, True]
    assert graph.slides.tolist() == [[1, 0]]
    assert graph.passes[0, 1] == graph.minimum_objective[1]


def test_what_is_not_connected_in_time_is_said(optima, ax):
    graph = jm.transitions(optima, *WAVY, time_limit=1e-9)
    assert not graph.finished
    assert graph.unconnected.tolist() == list(range(1, len(optima)))
    assert "time ran out" in repr(graph)
    with pytest.raises(ValueError, match="No route from minimum 1 to minimum 0"):
        graph.route(1, 0)
    lines = plot.disconnectivity(graph, ax=ax).lines
    assert sum(line.get_linestyle() == ":" for line in lines) == len(optima)


def test_ctrl_c_keeps_the_graph_so_far(optima, monkeypatch):
    class Terminal(io.StringIO):
        def write(self, text):
            if not self.getvalue():
                signal.raise_signal(signal.SIGINT)
            return super().write(text)

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with pytest.raises(jm.Interrupted) as caught:
        jm.transitions(optima, *WAVY, progress=True)
    assert "connecting" in terminal.getvalue()
    assert (caught.value.run.finished, len(caught.value.run.minima)) == (False, len(optima))


def test_bad_input_is_refused(optima):
    a, b = optima.networks[:2]
    with pytest.raises(ValueError, match="of another objective"):
        jm.transitions(optima, X, Y, "gaussian")
    with pytest.raises(TypeError, match="what find_optima returns"):
        jm.transitions(optima.networks, *WAVY)
    with pytest.raises(ValueError, match="have 2 and 3"):
        jm.connect(optima.networks[:2], optima.networks[:3], *WAVY)
    with pytest.raises(ValueError, match="a or b"):
        jm.connect(a, jax.tree.map(lambda leaf: leaf * np.nan, b), *WAVY)
    with pytest.raises(ValueError, match="points"):
        jm.connect(a, b, *WAVY, points=2)
    with pytest.raises(TypeError, match="what transitions returns"):
        plot.disconnectivity(optima)


def test_paths_and_graphs_are_saved(graph, paths, tmp_path):
    for result in (graph, paths):
        jm.save(result, tmp_path / "result")
        loaded = jm.load(tmp_path / "result")
        assert repr(loaded) == repr(result)
        assert_close(vars(loaded), vars(result), 0)


def test_the_tree_meets_at_the_passes(graph, ax):
    plot.disconnectivity(graph, ax=ax)
    places = {int(text.get_text()): text.xy for text in ax.texts}
    assert_close([places[i][1] for i in sorted(places)], graph.minimum_objective)
    # Each joint stands between two neighbouring leaves.
    order = sorted(places, key=places.get)
    joints = [
        line.get_ydata()[1]
        for line in ax.lines
        if len(line.get_xdata()) == 4 and line.get_marker() != "o"
    ]
    assert_close(sorted(joints), sorted(graph.passes[order[:-1], order[1:]]), 1e-12)


def test_curved_paths_are_drawn(paths, ax):
    _, _, first, _, saddles = plot.barrier(paths, ax=ax).lines
    assert_close(first.get_xydata(), np.c_[paths.position[0], paths.objective[0]])
    assert_close(saddles.get_ydata(), paths.objective.max(axis=1))
    ax.clear()
    plane = jm.plane(paths.networks[0][0], paths.networks[0][-1], paths.saddle[0], *WAVY)
    shadow = plot.plane(plane, path=paths, ax=ax).lines[0].get_xydata()
    assert_close(shadow[[0, -1, paths.objective[0].argmax()]], plane.corners)
    labels = [label.get_text() for label in ax.figure.axes[-1].get_yticklabels()]
    assert float(labels[-1]) == pytest.approx(plane.objective.max(), 0.01)


def test_the_muller_brown_surface(tmp_path, ax):
    """Its well-known stationary points. The surface is a penalty, with no data to fit."""

    def surface(net):
        u, v = (
            net.params[0] - np.array([1, 0, -0.5, -1]),
            net.params[1] - np.array([0, 0.5, 1.5, 1]),
        )
        a, b, c = np.array([[-1, -1, -6.5, 0.7], [0, 0, 11, 0.6], [-10, -10, -6.5, 0.7]])
        return np.array([-200.0, -100, -170, 15]) @ jnp.exp(a * u * u + b * u * v + c * v * v)

    def apply(params, x):
        return x @ params

    # Two opposite corners: the third minimum has to be found on the way.
    nets = jax.vmap(lambda point: jm.Model(apply, point))(jnp.array([[-0.6, 1.5], [0.6, 0.0]]))
    x, y = np.zeros((1, 2)), np.zeros(1)
    optima = jm.find_optima(x, y, "gaussian", starts=nets, penalty=surface)
    graph = jm.transitions(optima, x, y, "gaussian", surface)
    minima = [[-0.5582, 1.4417, -146.6995], [0.6235, 0.0280, -108.1667], [-0.05, 0.4667, -80.7678]]
    saddles = [[0.2125, 0.2930, -72.2489], [-0.8220, 0.6243, -40.6648]]
    assert np.c_[graph.minima.params, graph.minimum_objective].round(4).tolist() == minima
    assert np.c_[graph.saddles.params, graph.saddle_objective].round(4).tolist() == saddles
    assert (len(optima), graph.edges.tolist(), graph.route(1, 0)) == (
        2,
        [[1, 2], [0, 2]],
        [1, 2, 0],
    )

    path = jm.connect(*optima.networks, x, y, "gaussian", surface, points=41)
    assert path.is_saddle
    assert path.saddle.params.round(4).tolist() == saddles[1][:2]
    jm.save(graph, tmp_path / "graph")
    assert_close(jm.load(tmp_path / "graph", like=nets[0]).saddles.params, graph.saddles.params, 0)
    title = plot.optima(optima, x, y, ax=ax).child_axes[0].get_title()
    assert title == "objective -146.6995\n50.0% of starts\nminimum"


def test_each_point_follows_its_own_settings_across_groups(monkeypatch):
    """On u² - v², a point descends unless it is told to climb, and keeps to its longest step."""
    monkeypatch.setattr(following, "GROUP_SIZE", 4)
    nets = jax.vmap(lambda point: jm.Model(lambda p, x: x @ p, point))(jnp.zeros((1, 2)))
    problem = np.zeros((1, 2)), np.zeros(1), "gaussian", lambda net: -jnp.diff(net.params**2)[0]
    points = np.tile([0.0, 1.0], (6, 1))
    max_step = np.linspace(0.01, 0.06, 6)
    climbs = np.array([True, False, False, True, True, False])
    with jax.enable_x64(True):
        supervisor = Supervisor(None, False, None)
        landscape = Landscape(as_stack(nets, dtype=np.float64), *problem, None, None, supervisor)
        ends = following.follow(landscape, points, max_step, 1, uphill=points * climbs[:, None])
    moves = ends[:, 1] - 1
    assert (moves < 0).tolist() == climbs.tolist()
    # The times that are tried halve, so a step uses at least about half of what it may.
    assert np.all((0.45 * max_step < abs(moves)) & (abs(moves) <= max_step + 1e-12))
