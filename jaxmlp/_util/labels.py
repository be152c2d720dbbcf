"""Labels: those of classes, and those that pandas gives rows."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from jaxmlp._util import checks
from jaxmlp._util.summary import listing
from jaxmlp._util.types import ArrayLike


def check_order(**arguments: Any) -> None:
    """Warn of each pandas argument that has the labels of the first one, in another order.

    Its users may expect rows to be paired by them.
    """
    pandas = sys.modules.get("pandas")  # unless it has been imported, no argument can be its
    kinds = getattr(pandas, "DataFrame", ()), getattr(pandas, "Series", ())
    indexes = [(name, data.index) for name, data in arguments.items() if isinstance(data, kinds)]
    for name, index in indexes[1:]:
        first, labels = indexes[0]
        if not labels.equals(index) and Counter(labels) == Counter(index):
            checks.warn(
                f"The indexes of {first} and {name} differ: they hold the same labels in different "
                f"orders. Rows are paired by position. To pair them by label, pass "
                f"{name}.loc[{first}.index]; to keep them as they are, {name}.to_numpy()."
            )


def is_text(y: ArrayLike) -> bool:
    values = np.asarray(y)
    return values.dtype.kind in "OUT" and all(isinstance(value, str) for value in values.flat)


def class_codes(classes: np.ndarray | None, y: ArrayLike) -> ArrayLike:
    """y as it is, unless it holds labels that are text."""
    if classes is None or not is_text(y):
        return y
    matches = np.asarray(y, str)[..., None] == classes.astype(str)
    if not matches.any(axis=-1).all():
        raise ValueError(
            f"y must hold the labels that were trained on, {listing(classes.tolist())}."
        )
    return matches.argmax(axis=-1)
