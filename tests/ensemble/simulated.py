"""One table and a few fits of it. Other fits here keep its shape, and so share its programs."""

import functools
import warnings

import numpy as np

import jaxmlp as jm


def inputs(key, rows):
    """Two inputs that nearly agree, with nothing between -0.4 and 0.4."""
    rng = np.random.default_rng(key)
    first = rng.choice([-1, 1], rows) * rng.uniform(0.4, 1.5, rows)
    x, noise = np.c_[first, first + 0.15 * rng.normal(size=rows)], rng.normal(size=rows)
    return x, noise / noise.std()  # or coverage would measure the luck of the sample


def truth(x):
    return np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1]


(X, NOISE), (X_TEST, NOISE_TEST) = inputs(0, 300), inputs(1, 3000)
Y, Y_TEST = truth(X) + 0.1 * NOISE, truth(X_TEST) + 0.1 * NOISE_TEST
METHODS = {"default": {"effort": 0.2}, "hidden": {"hidden": (8,), "steps": 3000}}


def fit(y=Y, x=X, method="hidden", **options):
    """The ensemble, whose warnings must be just those that it keeps."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ensemble = jm.fit(x, y, **METHODS[method] | options)
    said = [str(w.message) for w in caught if "still improving" not in str(w.message)]
    assert said == list(ensemble.out_of_fold.warnings)
    return ensemble


@functools.cache
def clean(method):
    return fit(method=method)


def covered(ensemble, x, y, **options):
    lower, upper = jm.interval(ensemble, x, **options)
    return np.mean((lower <= y) & (y <= upper))


def width(ensemble, x):
    lower, upper = jm.interval(ensemble, x)
    return upper - lower
