"""A default fit predicts the same under any of the caller's JAX settings."""

import contextlib
import copy

import jax
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp.ensemble.one_row import predict_one_row

rng = np.random.default_rng(0)
X, NOISE = rng.normal(size=(300, 3)), rng.normal(size=300)
FITS = {
    "log-like": (np.exp(2 * X[:, 0] + 0.5 * NOISE), {}),
    "classes": (X[:, 0] + NOISE > 0, {}),
    "forecast": (np.arange(300) / 50 + X[:, 0] + NOISE, {"splits": jm.time_folds(300, 3)}),
}


@contextlib.contextmanager
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("kind", FITS)
def test_one_row_and_traced_rows(kind):
    (y, options), x = FITS[kind], np.c_[X, np.arange(300)]
    model = jm.fit(x, y, effort=0.3, **options)
    predict = jm.predict if model.classes is None else jm.predict_proba
    expected = predict(model, x[:8])
    assert predict_one_row(model, x[:1], None) is not None
    for setting in jax.disable_jit, strict:
        with setting():
            assert_close(
                predict(copy.copy(model), x[:1]) / expected[:1], 1 + 0 * expected[:1], 1e-4
            )
    with strict():
        assert_close(jax.jit(jm.as_function(model))(x[:8]) / expected, 1 + 0 * expected, 1e-3)
