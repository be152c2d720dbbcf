"""The lecture's running example."""

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key


def noisy_sine(key: Key, cases: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """The lecture's example: y = sin(4x) + Gaussian noise of sd 0.1, with x uniform on (0, 1).

    Returns x, of shape (cases, 1), and y, of shape (cases,).

    >>> x, y = jm.noisy_sine(0)
    >>> x.shape, y.shape
    ((100, 1), (100,))
    """
    rng = generator(key, "sine")
    x = rng.uniform(size=(checks.count("cases", cases), 1))
    return x, np.sin(4 * x[:, 0]) + 0.1 * rng.normal(size=len(x))
