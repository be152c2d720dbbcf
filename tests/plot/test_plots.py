"""What is drawn is what the results hold. The docstrings' examples cover the simplest calls."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import (
    LECTURE_FITS,
    assert_close,
    may_learn_nothing,
    numpy_forward,
    stops_short,
    train_sine,
)

import jaxmlp as jm
from jaxmlp import plot

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
TEX = r"$\nonsense{ and $"  # an error, if matplotlib reads it as mathematics


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    try:
        plt.savefig(io.BytesIO(), dpi=30)
    finally:
        plt.close("all")


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


@stops_short
def test_a_fit_of_a_thousand_members(ax):
    table = pd.DataFrame({TEX: X[:, 0], "y": Y})
    ensemble = jm.fit(table, "y", hidden=(3,), starts=200, steps=50)
    assert plot.fit(ensemble, table, "y", ax=ax) is ax
    grid, average = line(ax, "average")
    assert_close(average, jm.predict(ensemble, grid))
    assert_close(ax.collections[-1].get_offsets(), np.c_[X, Y])
    assert len(ax.get_legend().get_texts()) == 3
    ax.clear()
    assert plot.curves(ensemble.run, ax=ax) is ax
    assert_close(ax.collections[-1].get_offsets()[:, 1], ensemble.run.best_score)


@may_learn_nothing
def test_a_fit_of_arrays_and_the_models_that_it_refuses(ax):
    ensemble = jm.as_ensemble(train_sine(), X, Y)
    grid, average = line(plot.fit(ensemble, X, Y, ax=ax), "average")
    assert_close(average, jm.predict(ensemble, grid))
    assert ax.get_xlabel() == "x"
    with pytest.raises(ValueError, match="from 2 numeric input"):
        plot.probabilities(ensemble, X, Y, ax=ax)
    table = pd.DataFrame({"level": np.arange(len(Y)) % 2, "y": Y})
    with pytest.raises(ValueError, match="from 1 numeric input"):
        plot.fit(jm.fit(table, "y", hidden=(), categorical=["level"]), table, "y", ax=ax)


@pytest.mark.filterwarnings("ignore:.*gives y away")
@stops_short
def test_labels_stay_text(ax):
    table = pd.DataFrame({TEX: X[:, 0], "_b": Y})
    labels = np.array([TEX, "_low", "high"])[np.digitize(Y, [0, 0.7])]
    ensemble = jm.fit(table, labels, hidden=(3,), steps=300)
    assert plot.probabilities(ensemble, table, labels, ax=ax) is ax
    assert len(ax.get_legend().get_texts()) == 3
    result = jm.importance(ensemble, table, labels)
    bars = plot.importance(result, ax=ax.inset_axes((0, 0, 1, 1))).patches
    assert_close([bar.get_width() for bar in bars], result.values)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.slow
def test_calibration_of_a_sound_model_is_near_the_diagonal(classes, ax):
    def data(key, cases):
        x, y = jm.noisy_sine(key, cases)
        return x, np.random.default_rng(key).uniform(size=cases) < x[:, 0] if classes else y

    ensemble = jm.fit(*data(0, 1000), hidden=(8,), steps=3000)
    promised, observed = plot.calibration(ensemble, *data(1, 5000), ax=ax).lines[1].get_data()
    assert np.ptp(promised) > 0.7
    assert_close(observed, promised, 0.08)


def test_runs(ax):
    run = train_sine(record=[0, 10, 100])
    assert plot.fits_at_steps(run, X, Y, steps=[100], member=2, ax=ax) is ax
    grid, f = line(ax, "step 100")
    assert_close(f, numpy_forward(run.last[2], grid[:, None])[:, 0])
    ax.clear()
    plot.parameter_paths(run, ax=ax)
    drawn = [one for one in ax.lines if len(one.get_xdata())]
    ends = [one.get_ydata()[-1] for one in drawn if one.get_color() == drawn[3].get_color()]
    (into, out), (biases, _) = run.last[0].weights, run.last[0].biases
    assert_close(np.array(ends), np.array([into[0, 1], biases[1], out[1, 0]]))
    assert len(drawn) == run.last.parameter_count
    with pytest.raises(ValueError, match="Step 50 was not recorded"):
        plot.fits_at_steps(run, X, Y, steps=[50], ax=ax)
    with pytest.raises(ValueError, match="record="):
        plot.parameter_paths(train_sine(), ax=ax)


def test_the_curves_of_a_diverged_run_keep_the_scale_of_the_others(ax):
    run = train_sine(8, jm.gradient_descent(jm.per_member([0.3, 3.0], [0, 1] * 4)))
    assert np.nanmin(run.history.estimation) < -1e6
    low, high = plot.curves(run, ax=ax).get_ylim()
    assert -10 < low < np.nanmin(run.history.estimation[::2]) < high < 0
    assert "diverged (4 of 8)" in ax.get_legend_handles_labels()[1]


def test_networks(ax):
    net = LECTURE_FITS[0]
    grid, z = line(plot.basis_functions(net, X, ax=ax), "unit 3")
    assert_close(z, np.tanh(-2.923 * grid + 2.052))
    ax.clear()
    plot.network(jm.init(0, (2, 500, 3)), ax=ax)
    assert [len(lines.get_segments()) for lines in ax.collections[:2]] == [2 * 24, 24 * 3]
    with pytest.raises(ValueError, match="Pick a member"):
        plot.network(jm.init(0, (1, 3, 1), members=2), ax=ax)


def test_a_search_grid_has_the_first_setting_across(ax):
    found = jm.search(X, Y, hidden=(3,), penalty=([0.01, 1.0, 9.0], [0.1, 5.0]), steps=50)
    image = plot.search(found, ax=ax).images[0].get_array()
    assert_close(image.T.ravel(), found.table["score"])
    assert ax.get_xlabel() == "penalty_1"
