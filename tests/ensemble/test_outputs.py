"""Whichever way the members are run on the host, they give the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp._util import trees
from jaxmlp.ensemble import member_outputs


@pytest.mark.parametrize("cases", [1, 3, 600])
@pytest.mark.parametrize(("sizes", "members"), [((4, 2), 3), ((4, 2), 20), ((4, 3, 2), 70)])
def test_members_give_their_plain_outputs(sizes, members, cases):
    nets = jax.tree.map(np.array, jm.init(0, sizes, members=members, scale=1.0))
    nets.weights[0][:, 1] = nets.weights[0][0, 2] = 0  # an input that none reads, or one does not
    x = np.random.default_rng(0).normal(size=(cases, 4))
    z = x @ nets.weights[0] + nets.biases[0][:, None]
    if len(sizes) > 2:
        z = np.tanh(z) @ nets.weights[1] + nets.biases[1][:, None]
    assert_close(member_outputs(nets, x), z)


@trees.register
class Squashed(jm.Network):
    def outputs(self, x, key=None):
        return jnp.tanh(super().outputs(x))


def test_a_subclass_of_a_linear_network_keeps_its_own_outputs():
    nets, x = jm.init(0, (4, 1), members=3, scale=1.0), np.ones((5, 4))
    found = member_outputs(Squashed(nets.weights, nets.biases), x)
    assert_close(found, np.tanh(member_outputs(nets, x)))
