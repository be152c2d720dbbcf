"""Tries the user's model before training, for mistakes that would otherwise go unnoticed."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jaxmlp._util import Array, checks, holds_own_code, listing, trees
from jaxmlp.core import AnyModel, Likelihood, first_value, model_trace
from jaxmlp.likelihoods import LogOdds, link_of
from jaxmlp.runtime import probe

# Times the usual size of weights. With the larger ones, logits are far outside 0 to 1.
WEIGHT_FACTORS = (1, 3, 10, 30) * 4


def check_model(nets: AnyModel, x: object, likelihood: Likelihood) -> None:
    """Refuse outputs that depend on other cases; warn of squashed logits and untrained numbers."""
    if not holds_own_code(nets):
        return
    net = probe.first_member(nets)
    with trees.precision_of(net):
        cases = _trial_cases(net, first_value(x))
        if _depends_on_other_cases(net, cases):
            raise ValueError(
                "The model's outputs for one case depend on the other cases in the batch, as with "
                "batch normalisation. Batches are padded and split, so the results would be wrong. "
                "Use layer normalisation, and take no mean or other statistic over the cases."
            )
        # A likelihood of the user's may well be written for probabilities.
        takes_logits = isinstance(link_of(likelihood), LogOdds) and not holds_own_code(likelihood)
        if takes_logits and _gives_probabilities(net, cases):
            checks.warn(
                f"The model's outputs always lie between 0 and 1, but {type(likelihood).__name__} "
                "takes logits, and turns them into probabilities itself. Remove the final softmax "
                "or sigmoid from apply."
            )
        if names := list(_untrained_numbers(getattr(net, "params", None), "params")):
            checks.warn(
                f"{listing(names)} will not be trained, since only float arrays are. To train a "
                "number, write it as jnp.array(1.0). If it is a constant, move it into apply."
            )


def _trial_cases(net: AnyModel, x: np.ndarray) -> np.ndarray:
    """Cases last: twice `probe.CASES`, from all over `x`, and distinct even if `x` has few."""
    rng, dtype = probe.numbers(), net.input_type(x)
    rows = x[rng.randint(len(x), size=2 * probe.CASES)]
    if dtype.kind == "f":
        rows = np.nan_to_num(rows) * rng.uniform(0.5, 1, rows.shape)
    return np.moveaxis(rows, 0, -1).astype(dtype)


def _outputs(net: AnyModel, x: Array, key: Array | None) -> Array:
    return net.outputs(x, key)


def _evaluate(net: AnyModel, x: np.ndarray, key: Array | None) -> Array:
    code = partial(model_trace, net, np.moveaxis(x, -1, 0))
    return probe.evaluate(_outputs, net, x, key, code=code)


def _depends_on_other_cases(net: AnyModel, cases: np.ndarray) -> bool:
    """Whether half a batch gets other outputs when its other half is replaced.

    Cases keep their places, and so meet the same rounding, and the same masks of dropout.
    """
    batch, others = np.split(cases, 2, axis=-1)
    first_half = np.arange(probe.CASES) < probe.CASES // 2
    for key in (None, probe.ANY_KEY) if net.is_random else (None,):
        whole = _evaluate(net, batch, key)
        for kept in (first_half, ~first_half):
            mixed = _evaluate(net, np.where(kept, batch, others), key)
            before, after = (probe.with_slack(f[:, kept], f[:, kept]) for f in (whole, mixed))
            if probe.differences({"outputs": before}, {"outputs": after}):
                return True
    return False


def _gives_probabilities(net: AnyModel, cases: np.ndarray) -> bool:
    """Whether the outputs vary, but stay within 0 and 1 whatever the weights."""
    rng, batch = probe.numbers(), cases[..., : probe.CASES]
    seen: list[float] = []
    for factor in WEIGHT_FACTORS:
        f = _evaluate(probe.random_like(net, rng, factor), batch, None)
        if np.any((f < 0) | (f > 1 + probe.TOLERANCE)):
            return False
        seen.extend(f[np.isfinite(f)])
    return len(set(seen)) > 1


def _untrained_numbers(node: object, name: str) -> Iterator[str]:
    """Floats and integer arrays in plain containers. A library's module knows its own constants."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _untrained_numbers(value, f"{name}[{key!r}]")
    elif isinstance(node, tuple | list):
        places = [f".{field}" for field in getattr(node, "_fields", ())]
        for i, value in enumerate(node):
            yield from _untrained_numbers(value, name + (places[i] if places else f"[{i}]"))
    elif isinstance(node, float | np.floating) or (
        isinstance(node, jax.Array) and node.dtype.kind in "iu"
    ):
        yield name
