"""What commit 47de415 made of its files for `files/v3/more/transformed.pickle`.

That holds each tree by its name here, beside `jax.tree.flatten` of it. Two are also files there.
`files/v3/more/unresumable.pickle` holds those of `UNRESUMABLE` in the same way.
"""

import equinox as eqx
import jax
import numpy as np

RUN, TWO_TARGETS = "run_lbfgs.pickle", "two_targets.pickle"


def stacked(*trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def halves(tree):
    return eqx.partition(tree, eqx.is_inexact_array)


TRANSFORMED = {
    "one member": (RUN, lambda run: run[1]),
    "a grid of members": (RUN, lambda run: run[np.array([[3, 0, 1], [2, 2, 0]])]),
    "stacked runs": (RUN, lambda run: stacked(run[:3], run[1:])),
    "stacked members": (RUN, lambda run: stacked(run[2], run[0])),
    "halves of a run": (RUN, halves),
    "halves of a member": (RUN, lambda run: halves(run[1])),
    "a mask of a member": (RUN, lambda run: jax.tree.map(eqx.is_inexact_array, run[1])),
    "halves of two targets": (TWO_TARGETS, halves),
}
# The release lost track of these members' optimiser states.
UNRESUMABLE = {
    "one of stacked runs": lambda run: stacked(run[:2], run[2:])[0],
    "a member of stacked runs": lambda run: stacked(run[:2], run[2:])[0, 1],
    "a ravelled member": lambda run: jax.tree.map(np.ravel, run[1]),
}
