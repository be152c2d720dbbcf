"""The user's own code is never stored. A file holds enough to know it when it is handed over."""

import jax
import numpy as np

from jaxmlp._src.base.archive import FilePath
from jaxmlp._src.base.keys import jax_key
from jaxmlp._src.base.run import Run
from jaxmlp._src.base.settings import activation_name, activation_probe
from jaxmlp._src.base.summary import listing
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.models.model import Model
from jaxmlp._src.predictive.ensemble import Ensemble
from jaxmlp._src.storage.tree import Record
from jaxmlp._src.tables.encoding import to_inputs


class NotHandedOver(ValueError):
    """The user's own function, likelihood or model is needed. The file itself is fine."""


def inputs_of(result: object) -> np.ndarray | None:
    """An array of no cases that shows what the result's models take, where that is known."""
    if isinstance(result, Run):
        return None if result._resume is None else result._resume.inputs
    if not isinstance(result, Ensemble):
        return None
    encoding = result._schema.encoding
    return np.asarray(to_inputs(encoding, np.zeros((0, len(encoding.columns)))))


def describe(value: object, inputs: np.ndarray | None = None) -> Record:
    if isinstance(value, Model):
        fields = {
            "argument": "like",
            "name": "Model",
            "values": [] if inputs is None else value.probe(inputs),
            "inputs": inputs,
            "arrays": dict(zip(value.layout.names, value.arrays)),
            "ranks": value.layout.ranks,
        }
    elif isinstance(value, Likelihood):
        fields = {
            "argument": "likelihood",
            "name": type(value).__name__,
            "values": jax.tree.leaves(value),
        }
    elif callable(value):
        fields = {
            "argument": "activation",
            "name": activation_name(value),
            "values": activation_probe(value),
        }
    else:
        raise TypeError(f"A {type(value).__name__} cannot be saved.")
    return Record("own", fields)


class HandedOver:
    def __init__(self, path: FilePath, given: dict[str, object]) -> None:
        self.path, self.given = path, given
        self.unused = {argument for argument, value in given.items() if value is not None}

    def find(self, record: Record) -> object:
        """A likelihood is known by its name and numbers; a function by some of its values."""
        saved = record.fields
        argument = saved["argument"]
        value = self.given[argument]
        value = _refilled(value, record) if argument == "like" else value
        if value is None or isinstance(value, str) or not _matches(value, record):
            raise NotHandedOver(
                f"{self.path} was saved with your own {argument if argument != 'like' else 'model'}"
                f", {_sketch(record)}. Pass that same one: load(path, {argument}=...)."
            )
        self.unused.discard(argument)
        return value


def _sketch(record: Record) -> str:
    if record.fields["argument"] != "like":
        return record.fields["name"]
    return "with arrays " + listing([f"{name} {shape}" for name, shape in _shapes(record).items()])


def _shapes(record: Record) -> dict[str, tuple[int, ...]]:
    arrays = zip(record.fields["arrays"].items(), record.fields["ranks"])
    return {name: array.shape[array.ndim - rank :] for (name, array), rank in arrays}


def _refilled(like: object, record: Record) -> Model | None:
    """`like`, with the saved arrays in place of its own."""
    saved = record.fields
    if callable(like) and saved["inputs"] is not None:
        like = like(jax_key(0), saved["inputs"].shape[1], len(saved["values"][0]))
    if not isinstance(like, Model) or _shapes(describe(like)) != _shapes(record):
        return None
    arrays = [saved["arrays"][name] for name in like.layout.names]
    return jax.tree.unflatten(jax.tree.structure(like), arrays)


def _matches(value: object, record: Record) -> bool:
    offered, saved = describe(value, record.fields.get("inputs")).fields, record.fields
    if isinstance(value, Likelihood) and offered["name"] != saved["name"]:
        return False
    ours, theirs = (np.concatenate([[], *map(np.ravel, d["values"])]) for d in (offered, saved))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-6, equal_nan=True)
