import re

import jax
import numpy as np
import pytest
import scipy.linalg
from support import assert_close, output_of, python

from jaxmlp.core import dot
from jaxmlp.optimizers import lapack

pytestmark = pytest.mark.usefixtures("unoptimised")


def positive_matrices(members, size):
    factors = np.random.default_rng(0).normal(size=(members, size, 2 * size))
    return np.float32(factors @ factors.mT / size)


# One batch; several; and a prime number of members, which go one by one.
@pytest.mark.parametrize(("members", "size"), [(4, 3), (24, 40), (13, 40)])
def test_each_member_gets_scipys_answer(members, size):
    matrices, sides = positive_matrices(members, size), np.eye(size, 2, dtype="f4") + 1

    def answers(matrix):
        values, vectors = lapack.eigh(matrix)
        solved, whitened = lapack.solve(matrix, sides[:, 0]), lapack.whitened(matrix, sides)
        return solved, whitened, values, dot(vectors * values[None], vectors.T)

    expected = [
        (
            np.linalg.solve(matrix, sides[:, 0]),
            scipy.linalg.solve_triangular(np.linalg.cholesky(matrix), sides, lower=True),
            np.linalg.eigvalsh(matrix),
            matrix,
        )
        for matrix in matrices
    ]
    assert_close(jax.jit(jax.vmap(answers))(matrices), tuple(map(np.stack, zip(*expected))), 1e-4)


@pytest.mark.parametrize("size", [6, 40])
def test_an_indefinite_matrix_spoils_only_its_own_member(size):
    matrices = positive_matrices(24, size)
    matrices[5, -1, -1] *= -1
    solved = jax.vmap(lapack.solve)(matrices, matrices[:, 0])
    whitened = jax.vmap(lapack.whitened)(matrices, matrices[:, :, :1])[..., 0]
    for found in (solved, whitened):
        assert np.isnan(found).any(axis=1).tolist() == [member == 5 for member in range(24)]


def test_nested_maps_factorise_in_batches_that_are_not_split():
    matrices, side = positive_matrices(24, 40), np.ones(40, "f4")
    nested = jax.jit(jax.vmap(jax.vmap(lambda matrix: lapack.solve(matrix, side))))
    grid = matrices.reshape(4, 6, 40, 40)
    assert_close(nested(grid), np.linalg.solve(grid, side), 1e-4)
    text = nested.trace(grid).lower(lowering_platforms=("cpu",)).as_text()
    (batch,) = re.findall(r"potrf.*\(tensor<([\dx]+)x40x40xf32>\)", text)
    assert int(batch) * 40**3 // 3 < lapack.SPLIT_FROM


def test_workers_that_all_factorise_large_matrices_finish():
    """With few cases, many such members share a block. A hang would outlast the timeout."""
    code = """
import jaxmlp as jm
x, y = jm.noisy_sine(0, 12)
nets = jm.init(0, (1, 30, 1), members=64, scale=1.0)
run = jm.train(nets, x, y, "gaussian", jm.levenberg_marquardt(), penalty=0.01, steps=100)
print((run.history.objective[:, 1] < run.history.objective[:, 0]).all())
"""
    assert output_of(python(code)).strip() == "True"
