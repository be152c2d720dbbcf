"""A likelihood that is written as docs/architecture.md says gets all that a built-in one does."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from support import assert_close, may_learn_nothing, stops_short

import jaxmlp as jm

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(size=(600, 1)), RNG.gumbel(0, 0.2, 600)


class Gumbel(jm.Likelihood):
    """It is skewed, so the best outputs depend on the scale."""

    scale: float | None = None
    scale_target = True
    link_function = "identity"
    noise_field = "scale"

    @property
    def size(self):
        return 1.0 if self.scale is None else self.scale

    def loss(self, f, y):
        return (y - f) / self.size + jnp.exp((f - y) / self.size)

    def constant(self, y):
        return jnp.log(self.size)

    def mean(self, f):
        return f + np.euler_gamma * self.size

    def cdf(self, f, y):
        return jnp.exp(-jnp.exp((f - y) / self.size))


@pytest.mark.slow
def test_a_linear_model_has_scipys_maximum():
    y = 1 + 2 * X[:, 0] + NOISE

    def loss(point):
        return -stats.gumbel_r.logpdf(y, point[0] + point[1] * X[:, 0], np.exp(point[2])).sum()

    best = optimize.minimize(loss, [1, 2, -1.5])
    model = jm.fit(X, y, likelihood=Gumbel(), hidden=())
    assert_close(list(model.coefficients.values()), best.x[:2], 1e-3)


def test_networks_train_again_with_the_estimated_noise():
    y = np.sin(4 * X[:, 0]) + NOISE
    model = jm.fit(X, y, likelihood=Gumbel(), hidden=(4,))
    assert abs(np.mean(jm.predict(model, X) - y)) < 0.1 * NOISE.std()


@stops_short
@may_learn_nothing
def test_a_fit_starts_near_the_mean_of_a_target_that_is_not_scaled():
    class Unscaled(jm.Likelihood):
        link_function = "identity"

        def loss(self, f, y):
            return abs(y - f)

    model = jm.fit(X, 5000 + NOISE, likelihood=Unscaled(), hidden=(4,), steps=1)
    assert np.mean(jm.predict(model, X)) == pytest.approx(5000, abs=2)


def test_a_link_function_needs_a_mean():
    class Counts(jm.Likelihood):
        link_function = "log"

        def loss(self, f, y):
            return jnp.exp(f) - y * f

    with pytest.raises(ValueError, match=r"Counts has the link function 'log'.*Define mean"):
        jm.fit(X, np.arange(600) % 5, likelihood=Counts())
