"""The quadratic model at one point, on the host: its flat directions, and Newton's step."""

import numpy as np


def scaled_eigh(hessian: np.ndarray, floor: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues at a unit diagonal, which no choice of units changes, and their directions.

    No diagonal entry counts as less than `floor` times the largest.
    """
    diagonal = abs(np.diag(hessian))
    diagonal = np.maximum(diagonal, floor * diagonal.max(initial=0))
    scale = np.where(diagonal == 0, 1, diagonal) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(hessian * np.outer(scale, scale))
    return eigenvalues, scale[:, None] * eigenvectors


def newton_step(
    eigenvalues: np.ndarray, directions: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """-H⁻¹g, within these directions from `scaled_eigh`."""
    return -directions @ (gradient @ directions / eigenvalues)
