"""Loops that serve NumPy and JAX alike give the closed forms in both."""

import jax
import numpy as np
import pytest
from support import assert_close

from jaxmlp._util import IN_CACHE, loops


@pytest.mark.parametrize("cases", [0, 3, IN_CACHE])
@pytest.mark.parametrize("transformed", [lambda function: function, jax.jit], ids=["numpy", "jit"])
def test_a_sum_of_terms_is_the_product_of_the_sums(transformed, cases):
    x = np.linspace(1, 2, 2 * cases).reshape(cases, 2)
    factors, shifts = np.array([1.0, 2.0, 4.0]), np.arange(6.0).reshape(3, 1, 2)

    def total(x):
        return loops.summed(lambda factor, shift: factor * x + shift, x, factors, shifts)

    np.testing.assert_allclose(transformed(total)(x), 7 * x + [6, 9], rtol=1e-6, strict=False)


def root(squares):
    return loops.fixed_point(lambda x: (x + squares / x) / 2, 1 + 0 * squares, 8)


def test_newtons_method_goes_on_until_every_case_has_settled():
    squares = np.array([1.0, 2.0, 400.0])
    np.testing.assert_allclose(root(squares), squares**0.5, rtol=1e-9)
    assert_close(jax.jit(jax.vmap(jax.grad(root)))(squares), 0.5 / squares**0.5)


def test_newtons_method_stays_a_loop_without_jit():
    assert str(jax.make_jaxpr(jax.disable_jit()(root))(2.0)).count("div") == 2
