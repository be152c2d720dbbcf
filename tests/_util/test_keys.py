import jax
import numpy as np
import pytest
from support import assert_close, flat

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_keys_of_any_kind_work_and_do_not_collide():
    others = [jax.random.key(seed, impl=impl) for seed in (2, 3) for impl in ("rbg", "unsafe_rbg")]
    keys = [0, 1, 2**32, 2**32 + 1, 2**63, *others[::2], jax.random.fold_in(others[1], 7)]
    assert len({flat(jm.init(key, (1, 3, 1))).tobytes() for key in keys}) == len(keys)
    assert len({jm.folds(key, 100, 4).validation.tobytes() for key in keys}) == len(keys)
    assert_close(jm.init(np.int64(2**32), (1, 3, 1)), jm.init(2**32, (1, 3, 1)), 0)


@pytest.mark.parametrize("key", [-1, 2**64, 0.5, "0", jax.random.split(jax.random.key(0))])
def test_other_keys_are_refused(key):
    with pytest.raises((ValueError, TypeError), match="key must be"):
        jm.init(key, (1, 3, 1))
