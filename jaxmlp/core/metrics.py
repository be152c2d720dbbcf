"""The user's own measurements of a model, which the loop takes at the recorded steps."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, own_code, programs, trees
from jaxmlp.core.model import AnyModel

MetricsLike: TypeAlias = Mapping[str, Callable[[Any], Any]] | None
# What JAX raises when Python asks for the value of a traced array.
NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@trees.register
@dataclass(frozen=True, eq=False)
class Metrics:
    named: tuple[tuple[str, Callable[[Any], Any]], ...] = field(default=(), metadata=trees.STATIC)

    def __call__(self, net: AnyModel) -> dict[str, Any]:
        """As floats, so that NaN can stand for no value."""
        dtype = jnp.promote_types(trees.float_type(net), jnp.float32)

        def as_float(value: Any) -> Array:
            value = jnp.asarray(value)
            return value.astype(value.dtype if jnp.issubdtype(value.dtype, jnp.inexact) else dtype)

        return {name: jax.tree.map(as_float, function(net)) for name, function in self.named}

    def shapes(self, net: AnyModel) -> dict[str, Any]:
        return jax.eval_shape(lambda net: self(net), net.member_shapes()) if self.named else {}

    def blank(self, net: AnyModel) -> dict[str, Any]:
        """Results of the right shapes, all NaN."""
        return jax.tree.map(lambda a: jnp.full(a.shape, jnp.nan, a.dtype), self.shapes(net))

    def trace(self, net: AnyModel) -> own_code.Trace:
        shapes = net.member_shapes()
        with trees.precision_of(net):
            each = [
                own_code.trace_once(Metrics.__call__, Metrics((p,)), shapes) for p in self.named
            ]
        return own_code.joined(*each) if each else own_code.NO_CODE


def as_metrics(metrics: MetricsLike | Metrics, net: AnyModel) -> Metrics:
    if isinstance(metrics, Metrics):
        return metrics
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in metrics.items()
    ):
        raise TypeError(
            "metrics must be a dict of names and functions of one model, such as "
            f'{{"test": lambda net: jm.nll(net, x, y, "gaussian")}}; not {metrics!r}.'
        )
    checked = Metrics(tuple(sorted(metrics.items())))
    for name, function in checked.named:
        _check_pure(name, Metrics(((name, function),)), net)
    return checked


def _check_pure(name: str, metric: Metrics, net: AnyModel) -> None:
    """Its Python runs only while JAX traces it, so anything but its result would be lost."""
    refusal = f"metrics[{name!r}] must be a pure JAX function of one model, but it "
    try:
        digest = metric.trace(net).digest
        if seen := _seen(digest):
            return
        with own_code.one_call(afresh=True), trees.precision_of(net):
            again = metric.trace(net).digest
            results = metric.shapes(net)
    except NEEDS_VALUES as error:
        raise ValueError(
            refusal + "asks for the values of traced arrays. Use jax.numpy in place of NumPy, "
            "jnp.where in place of if, and no float() or .item()."
        ) from error
    except Exception as error:
        error.add_note(f"This came from metrics[{name!r}], which gets one model.")
        raise
    if not jax.tree.leaves(results):
        raise ValueError(refusal + "returns nothing. Return what you want recorded.")
    if again != digest:
        raise ValueError(
            refusal + "changes from call to call. Draw random numbers outside it, and read no "
            "counter or clock."
        )
    seen.append(True)


@functools.lru_cache(programs.MOST_PROGRAMS)
def _seen(digest: str) -> list[bool]:
    """Not empty once code with this digest has passed, which spares later calls two traces."""
    return []
