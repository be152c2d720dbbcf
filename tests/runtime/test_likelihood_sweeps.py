import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
X, COUNTS = jm.noisy_sine(0, 16)[0], np.arange(16) % 4
NET = jm.init(0, (1, 2, 1), scale=1.0)


def test_each_member_trains_on_its_own_likelihood_and_targets():
    def train(trials, y):
        return jm.train(NET, X, y, jm.Binomial(trials), jm.adam(0.1), steps=10).last

    both = train(jm.per_member([3, 5]), jm.per_member([COUNTS, COUNTS + 2]))
    assert_close(both[1], train(5, COUNTS + 2)[0], 1e-4)
    with pytest.raises(ValueError, match="y holds 3"):
        train(jm.per_member([2, 5]), COUNTS)
