"""Quick errors that name the argument and the fix."""

import math
import os
import sys
import warnings
from numbers import Integral, Real
from pathlib import Path
from typing import cast

import jax
import numpy as np

from jaxmlp._util import machine
from jaxmlp._util.types import Array

MAX_COUNT = 2**31 - 2  # steps and rows are counted in int32
SURELY_FITS = 2**24  # bytes; not worth asking the machine about
PACKAGE = str(Path(__file__).parents[1]) + os.sep


def count(name: str, value: object, least: int = 1, most: float = MAX_COUNT) -> int:
    """`value` as an int. Whole floats such as 1e5 pass."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    number = int(cast(int, value)) if whole and not isinstance(value, bool) else None
    if number is None or not least <= number <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}.")
    return number


def positive(name: str, value: object, *, or_zero: bool = False) -> None:
    """Refuse a concrete number or array that is not finite and positive. Tracers pass."""
    if isinstance(value, jax.core.Tracer):
        return
    if isinstance(value, str | Real | np.ndarray | jax.Array):
        array = np.asarray(np.nan if isinstance(value, str) else value)
        if not np.all(np.isfinite(array) & ((array >= 0) if or_zero else (array > 0))):
            bound = "zero or more" if or_zero else "above zero"
            raise ValueError(f"{name} must be a finite number, {bound}, not {value!r}.")


def fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.2 or 0.9, not {value!r}.")
    return float(value)


def numbers(name: str, values: object) -> np.ndarray:
    """`values` as a NumPy array of real numbers, not copied if it is one. Masked is NaN."""
    if np.ma.is_masked(values):
        masked = cast(np.ma.MaskedArray, values)
        return np.where(masked.mask, np.nan, numbers(name, masked.filled(0)))
    for method, kind in (("toarray", "sparse"), ("collect", "a lazy frame")):
        if hasattr(type(values), method):
            raise TypeError(f"{name} is {kind}. Pass {name}.{method}().")
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers. Pass real and imaginary parts apart.")
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only ({error}).") from None


def finite(name: str, values: Array, fix: str = "Remove or replace it.") -> None:
    bad = ~np.isfinite(values)
    if bad.any():
        where = tuple(int(i) for i in np.argwhere(bad)[0])
        raise ValueError(f"{name} holds {values[where]} at {list(where)}. {fix}")


def case_weights(name: str, values: object, cases: int) -> np.ndarray:
    """One checked weight per case; ones for None."""
    if values is None:
        return np.ones(cases)
    weights = numbers(name, values)
    if weights.shape != (cases,):
        raise ValueError(f"{name} must have shape ({cases},), one per case, not {weights.shape}.")
    finite(name, weights)
    if (weights < 0).any():
        raise ValueError(f"{name} holds {weights.min()}. Weights must be zero or more.")
    if not weights.any():
        raise ValueError(f"{name} is zero for all cases. At least one weight must be above zero.")
    return weights


def fits_in_memory(size: float, what: str, fix: str) -> None:
    """Refuse `size` bytes if the machine does not have them."""
    if size > SURELY_FITS and size > (memory := machine.memory()):
        raise MemoryError(
            f"{what} would need about {size / 1e9:,.1f} GB, "
            f"and this machine has {memory / 1e9:,.1f} GB. {fix}"
        )


def warn(message: str) -> None:
    """Warn at the user's line, however deep in the package the call is."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)
