"""The user's own code is never stored. A file holds enough to know it when it is handed over."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jaxmlp._util import FilePath, jax_key, listing
from jaxmlp.core import (
    FOR_ONE_CASE,
    AnyModel,
    Likelihood,
    Run,
    activation_name,
    first_value,
    is_per_member,
    varying,
)
from jaxmlp.ensemble import Ensemble
from jaxmlp.io.format_2 import old_values
from jaxmlp.io.tree import Fields, Record
from jaxmlp.models import Model
from jaxmlp.runtime import probe

SIDE = 8  # the length of a sequence or the side of an image, where the true one is not known


class NotHandedOver(ValueError):
    """The user's own function, likelihood or model is needed. The file itself is fine."""


class Shapes(NamedTuple):
    """What a result's models take and give, where that is known."""

    inputs: np.ndarray | None = None  # an array of no cases
    outputs: int = 0


def shapes_of(result: object) -> Shapes:
    result = getattr(result, "model", result)  # a search holds an ensemble
    if isinstance(result, Run) and result._resume is not None:
        inputs = result._resume.inputs
        inputs = np.zeros((0, *inputs[0]), inputs[1]) if isinstance(inputs, tuple) else inputs
        return Shapes(inputs, _output_count(result.last, inputs))
    if not isinstance(result, Ensemble):
        return Shapes()
    encoder = result._encoder
    return Shapes(np.asarray(encoder.inputs(np.zeros((0, len(encoder.columns))))), encoder.outputs)


def _output_count(net: AnyModel, inputs: Any) -> int:
    """With some cases, since the user's code need not work for none."""
    some = None if inputs is None else np.resize(inputs, (probe.CASES, *inputs.shape[1:]))
    return net.output_count(cast(Any, some))


def describe(value: object, shapes: Shapes) -> Record:
    fields: Fields
    if isinstance(value, Model):
        shapes = _guessed_shapes(value) if shapes.inputs is None else shapes
        fields = {
            "argument": "like",
            "name": "Model",
            "inputs": shapes.inputs,
            "outputs": shapes.outputs,
            "arrays": dict(zip(value.layout.names, value.arrays)),
            "ranks": value.layout.ranks,
        }
    elif isinstance(value, Likelihood):
        fields = {
            "argument": "likelihood",
            "name": type(value).__name__,
            "outputs": shapes.outputs,
            "values": jax.tree.leaves(value),
        }
    elif callable(value):
        fields = {"argument": "activation", "name": activation_name(value)}
    else:
        raise TypeError(f"A {type(value).__name__} cannot be saved.")
    return Record("own", fields | {"fingerprint": _fingerprint(value, fields)})


def _guessed_shapes(net: Model) -> Shapes:
    """A bare model does not know its inputs, but their width is usually that of some array."""
    member = net.member_shapes()
    widths = dict.fromkeys([*(n for leaf in jax.tree.leaves(member) for n in leaf.shape), 1])
    for dtype in (np.float32, np.int32):
        for width in widths:
            for shape in ((width,), (SIDE, width), (SIDE, SIDE, width), (width, SIDE, SIDE)):
                inputs = np.zeros((0, *shape), dtype)
                with contextlib.suppress(Exception):  # the user's code may refuse in any way
                    return Shapes(inputs, _output_count(net, inputs))
    return Shapes()


def _fingerprint(value: Any, fields: Fields) -> probe.Fingerprint:
    if fields["argument"] == "activation":
        return probe.of_activation(value)
    if fields["argument"] == "like":
        return {} if fields["inputs"] is None else probe.of_model(value, fields["inputs"])
    parts: probe.Fingerprint = {}
    for method in FOR_ONE_CASE:
        if getattr(type(value), method) is not getattr(Likelihood, method):
            # A method that training never called may be unfinished, and must not stop `save`.
            with contextlib.suppress(Exception):
                parts |= probe.of_likelihood(value, fields["outputs"], [method])
    return parts


class HandedOver:
    def __init__(self, path: FilePath, given: dict[str, object]) -> None:
        self.path, self.given = path, given
        self.unused = {argument for argument, value in given.items() if value is not None}

    def find(self, record: Record) -> object:
        """Code is known by its fingerprint; a likelihood also by its name and numbers."""
        saved = record.fields
        argument = saved["argument"]
        value = self.given[argument]
        value = _refilled(value, saved) if argument == "like" else value
        if argument == "likelihood" and varying(value):  # the file has each member's numbers
            value = jax.tree.map(first_value, value, is_leaf=is_per_member)
            if len(jax.tree.leaves(value)) == len(saved["values"]):
                value = jax.tree.unflatten(jax.tree.structure(value), saved["values"])
        if value is None or isinstance(value, str) or not _matches(value, saved):
            raise NotHandedOver(
                f"{self.path} was saved with your own {argument if argument != 'like' else 'model'}"
                f", {_sketch(saved)}. Pass that same one: load(path, {argument}=...)."
            )
        self.unused.discard(argument)
        return value


def _sketch(saved: Fields) -> str:
    if saved["argument"] != "like":
        return saved["name"]
    shapes = _member_shapes(saved["arrays"].items(), saved["ranks"])
    return "with arrays " + listing([f"{name} {shape}" for name, shape in shapes.items()])


def _member_shapes(
    arrays: Iterable[tuple[str, Any]], ranks: Iterable[int]
) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[array.ndim - rank :] for (name, array), rank in zip(arrays, ranks)}


def _refilled(like: object, saved: Fields) -> Model | None:
    """`like`, with the saved arrays in place of its own."""
    if callable(like) and saved["inputs"] is not None:
        outputs = saved["outputs"] if "fingerprint" in saved else len(saved["values"][0])
        like = like(jax_key(0), saved["inputs"].shape[1], outputs)
    if not isinstance(like, Model):
        return None
    offered = _member_shapes(zip(like.layout.names, like.arrays), like.layout.ranks)
    if offered != _member_shapes(saved["arrays"].items(), saved["ranks"]):
        return None
    arrays = [saved["arrays"][name] for name in like.layout.names]
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _matches(value: object, saved: Fields) -> bool:
    if saved["argument"] == "likelihood":
        numbers = jax.tree.leaves(value)
        if type(value).__name__ != saved["name"] or not _close(numbers, saved["values"]):
            return False
    if "fingerprint" not in saved:
        return _close(old_values(value, saved), saved["values"])
    return not probe.differences(saved["fingerprint"], _fingerprint(value, saved))


def _close(offered: Iterable[Any], saved: Iterable[Any]) -> bool:
    ours, theirs = (np.concatenate([[], *map(np.ravel, values)]) for values in (offered, saved))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-6, equal_nan=True)
