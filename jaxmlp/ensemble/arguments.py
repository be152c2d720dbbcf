"""The arguments that have a value for each row of x: y, offsets, trials and censoring."""

from typing import cast

import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, TableLike, checks, numpy_for, trees
from jaxmlp.core import Likelihood, as_offset, as_targets
from jaxmlp.ensemble.encoder import Encoder, Rows
from jaxmlp.likelihoods import Auxiliary, Log, link_of, plain_of

# For each argument: what a model is said to be fitted with, and the value that stands for none.
NEUTRAL = {
    "sample_weight": ("weights", "1 for none"),
    "offset": ("an offset", "0 for none"),
    "exposure": ("an exposure", "1 for none"),
    "trials": ("trials", "1 for the chance in one trial"),
    "censored": ("censored", "False for none"),
}


def or_column(argument: str, value: TableLike, fitted: str | bool, rows: Rows) -> TableLike:
    """`value`; or if it is left out, the name of the column that the model was `fitted` with."""
    if value is not None or not fitted:
        return value
    if fitted not in rows.columns:
        what, neutral = NEUTRAL[argument]
        lacks = "" if fitted is True else f" from the column {fitted!r}, which x lacks"
        raise ValueError(
            f"The model was fitted with {what}{lacks}, so pass {argument}= here too ({neutral})."
        )
    return fitted


def _read(encoder: Encoder, rows: Rows, argument: str, value: TableLike) -> Array:
    if trees.is_traced(value):
        return jnp.asarray(value, float)
    return encoder.read_numbers(argument, value, rows)


def read_offset(
    encoder: Encoder,
    rows: Rows,
    offset: TableLike,
    exposure: TableLike,
    used: np.ndarray | slice = slice(None),
) -> Array | None:
    """The offset plus the log of the exposure, on the model's scale: (used rows, outputs)."""
    parts = []
    for argument, given in (("offset", offset), ("exposure", exposure)):
        if (given := or_column(argument, given, getattr(encoder, argument), rows)) is None:
            continue
        values, plain = _read(encoder, rows, argument, given), plain_of(encoder.likelihood)
        if argument == "exposure":
            values = _log_exposure(plain, values, rows.cases, used)
        # Under jax.export the number of rows is a symbol, to which NumPy cannot broadcast.
        cases = rows.cases if values.ndim or isinstance(rows.cases, int) else 1
        parts.append(as_offset(cast(np.ndarray, values), cases, encoder.outputs, plain)[used])
        if isinstance(values, np.ndarray):
            checks.finite(argument, parts[-1])
    if not parts:
        return None
    scale, _ = encoder.output_units
    scale = numpy_for(scale).pad(scale, (0, encoder.outputs - len(scale)), constant_values=1)
    return sum(parts) / scale[None]


def _log_exposure(
    likelihood: Likelihood, exposure: Array, cases: int, used: np.ndarray | slice
) -> Array:
    if not isinstance(link_of(likelihood), Log):
        raise ValueError(
            f"exposure is for counts and amounts, not for {type(likelihood).__name__}. Pass "
            'likelihood="poisson", "negative_binomial" or "gamma"; or use offset=.'
        )
    if exposure.shape not in ((), (cases,), (cases, 1)):
        raise ValueError(f"exposure must have shape ({cases},), not {exposure.shape}.")
    if isinstance(exposure, np.ndarray):
        values = exposure[used] if exposure.ndim else exposure
        if not (usable := (values > 0) & (values < np.inf)).all():
            raise ValueError(
                f"exposure holds {values[~usable][0]}, but must be above zero, in natural units "
                "such as years. Leave out such rows; or pass a logarithm as offset=."
            )
    with np.errstate(all="ignore"):  # in rows that are left out
        return numpy_for(exposure).log(exposure)


def read_auxiliary(encoder: Encoder, rows: Rows, **given: TableLike) -> Array | None:
    """(cases, 1) trials or censoring, if the model takes one of the kinds in `given`."""
    own = encoder.likelihood.argument if isinstance(encoder.likelihood, Auxiliary) else None
    for argument, value in given.items():
        if value is not None and argument != own:
            raise ValueError(f"The model was fitted without {argument}, so leave it out here too.")
    if own not in given:
        return None
    values = _read(encoder, rows, own, or_column(own, given[own], encoder.auxiliary, rows))
    if values.shape not in ((), (rows.cases,), (rows.cases, 1)):
        raise ValueError(f"{own} must have shape ({rows.cases},), not {values.shape}.")
    return numpy_for(values).broadcast_to(values.reshape(-1, 1), (rows.cases, 1))


def checked_targets(encoder: Encoder, y: np.ndarray, auxiliary: Array | None) -> np.ndarray:
    """What `read_targets` gave, followed by any `auxiliary` column. They are not yet scaled."""
    if encoder.target.classes is not None:
        return y
    known = ~np.isnan(y)
    checks.finite("y", np.where(known, y, 0), "Replace it with a number, or with NaN.")
    if auxiliary is not None:
        y, known = np.c_[y, np.where(known, auxiliary, np.nan)], known[:, 0]
    encoder.likelihood.check(y[known], encoder.outputs)
    return y


def read_y(
    encoder: Encoder, y: TableLike, rows: Rows, trials: TableLike = None, censored: TableLike = None
) -> Array:
    """(cases, targets) on the model's scale, and then any auxiliary column. NaN for the missing."""
    target = encoder.target
    auxiliary = read_auxiliary(encoder, rows, trials=trials, censored=censored)
    if not trees.is_traced(y, trials, censored):
        return target.scaled(checked_targets(encoder, encoder.read_targets(y, rows), auxiliary))
    values = as_targets(jnp.asarray(y), rows.cases, len(target.names))
    if target.classes is None:
        values = (values - target.centre[None]) / target.scale[None]
        return values if auxiliary is None else jnp.c_[values, auxiliary + 0 * values]
    if target.classes.dtype.kind not in "biuf":
        raise TypeError("This model's labels are text, which JAX cannot trace. Close over y.")
    matches = values[..., None] == target.classes[None, None]
    return jnp.where(matches.any(axis=-1), matches.argmax(axis=-1), np.nan)
