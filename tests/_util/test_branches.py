import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmlp._util import branches

VALUES = np.arange(24, dtype="f4").reshape(2, 4, 3)


@pytest.fixture(params=["cpu", "gpu"])
def platform(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


@pytest.mark.parametrize("due", [[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1]])
def test_members_that_are_due_get_their_own_results_under_any_map(platform, due):
    def member(is_due, own, shared):
        return branches.when_due(is_due, lambda: (own * shared, jnp.sum(own) > 10, shared + 1))

    due, shared = np.array([due, due[::-1]], bool), np.float32(2)
    due[1, 1] ^= True
    inner = jax.vmap(member, (0, 0, None))
    expected = VALUES * shared, VALUES.sum(-1) > 10, np.full((2, 4), 3)
    nested = jax.jit(jax.vmap(inner, (0, 0, None)))(due, VALUES, shared)
    for found, once, right in zip(nested, inner(due[0], VALUES[0], shared), expected):
        np.testing.assert_array_equal(found[due], right[due])
        np.testing.assert_array_equal(once[due[0]], right[0][due[0]])
    all_at_once = jax.vmap(member, (None, 0, None))(True, VALUES[0], shared)
    np.testing.assert_array_equal(all_at_once[0], expected[0][0])
    np.testing.assert_array_equal(member(True, VALUES[0, 1], shared)[0], expected[0][0, 1])


def test_on_a_cpu_no_other_member_pays(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    seen = []

    def work(number):
        jax.debug.callback(lambda number: seen.append(int(number)), number)
        return number

    due = np.isin(np.arange(9), [2, 3, 8])
    jax.vmap(lambda due, number: branches.when_due(due, lambda: work(number)))(due, jnp.arange(9))
    jax.effects_barrier()
    assert sorted(seen) == [2, 3, 8]
