"""A tuple is per layer, and `per_member` is per member, in every function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0, 16)
COUNTS = np.arange(16) % 3 + 1
NETS = jm.init(0, (1, 2, 1), members=3, scale=1.0)
VALUES, INDEX = np.array([3.0, 5.0]), [1, 0, 1]
SWEPT = jm.per_member(VALUES, INDEX)


class Laplace(jm.Likelihood):
    scale: float = 1.0

    def __post_init__(self):
        if self.scale <= 0:
            raise ValueError("scale must be above 0.")

    def loss(self, f, y):
        return abs(y - f) / self.scale


LIKELIHOODS = [jm.Gaussian, jm.StudentT, jm.Binomial, jm.Gamma, jm.Weibull, jm.NegativeBinomial]


@pytest.mark.parametrize("likelihood", [*LIKELIHOODS, Laplace])
def test_a_likelihood_checks_and_uses_each_members_number(likelihood):
    def with_value(net, value):
        return jm.nll(net, X, COUNTS, jax.tree.map(lambda _: value, likelihood(1.0)))

    together = jax.jit(jm.nll)(NETS, X, COUNTS, likelihood(SWEPT))
    assert_close(together, jax.jit(jax.vmap(with_value))(NETS, VALUES[INDEX]), 1e-4)
    with pytest.raises(ValueError, match=r"(sd|df|trials|dispersion|shape|scale) must be"):
        likelihood(jm.per_member([1, -1]))


@pytest.mark.parametrize("function", [jm.objective, jm.backprop])
def test_every_argument_may_differ_by_member(function):
    def call(nets, each):
        options = {"sample_weight": each(lambda v: COUNTS + v), "offset": each(lambda v: v)}
        options |= {"penalty": (0.1, each(lambda v: v))} if function is jm.objective else {}
        x, y, sd = each(lambda v: X / v), each(lambda v: Y * v), each(lambda v: v)
        return jax.jit(function)(nets, x, y, jm.Gaussian(sd), **options)

    together = call(NETS, lambda of: jm.per_member([of(v) for v in VALUES], INDEX))
    for member, value in enumerate(VALUES[INDEX]):
        alone = call(NETS[member], lambda of, value=value: of(value))
        assert_close(jax.tree.map(lambda a, i=member: a[i], together), alone, 1e-4)


def test_values_may_be_traced():
    slopes = jax.grad(lambda values: jm.l2_penalty(NETS, jm.per_member(values)).sum())(jnp.ones(3))
    assert_close(slopes, jm.l2_penalty(NETS, 1.0))


def test_data_sets_of_integers_stay_integers():
    nets = jax.vmap(lambda table: jm.Model(lambda p, x: p[x], table))(jnp.arange(4.0).reshape(2, 2))
    assert jm.apply(nets, jm.per_member([[1, 0], [0, 1]])).ravel().tolist() == [1, 0, 2, 3]


def test_a_scale_for_each_layer():
    nets = jm.init(0, (1, 2, 2, 1), scale=(0.5, SWEPT, "fan_in"), output_bias=SWEPT)
    unit = jm.init(0, (1, 2, 2, 1), members=3, scale=1.0)
    scales = 0.5, VALUES[INDEX, None, None], np.sqrt(3 / 2)
    assert_close(nets.weights, tuple(w * scale for w, scale in zip(unit.weights, scales)))
    assert nets.biases[-1].ravel().tolist() == [5, 3, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.init(0, (1, 2, 1), scale=[1.0, 0.1]), "scale got a list"),
        (lambda: jm.init(0, (1, 2, 1), scale=(1.0,)), "scale has 1 values"),
        (lambda: jm.init(0, (1, SWEPT, 1), scale=jm.per_member([1])), "in sizes.1 .* as in scale"),
        (lambda: jm.StudentT(SWEPT, jm.per_member([1])), "in scale .* as in df"),
        (lambda: jm.l2_penalty(NETS[:2], SWEPT), "in penalty gives values to 3"),
        (lambda: jm.l2_penalty(NETS, jm.per_member([1, 1, -1])), "penalty must be"),
        (lambda: jm.adam(jm.per_member([[0.1, 0.1]])), "step_size takes one number per member"),
        (lambda: jm.nll(NETS[0], X, Y, jm.Gaussian(SWEPT)), "likelihood.sd differs by member"),
        (lambda: jm.fit(X, Y, likelihood=jm.Gaussian(SWEPT)), "likelihood.sd differs by member"),
        (lambda: jm.per_member([X, X[:5]]), "values of one shape"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
