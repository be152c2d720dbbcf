"""`save` and `load`. The format is described in docs/file-format.md."""

from typing import Any

import jax
import numpy as np

from jaxmlp._src.archive import file, tree
from jaxmlp._src.ensemble.calibration import Calibration, Noise
from jaxmlp._src.ensemble.columns import Column
from jaxmlp._src.ensemble.data import Schema
from jaxmlp._src.ensemble.encoding import Encoding
from jaxmlp._src.ensemble.ensemble import Ensemble, Origin, OutOfFold
from jaxmlp._src.ensemble.reach import Reach
from jaxmlp._src.ensemble.search import Search
from jaxmlp._src.ensemble.target import Target
from jaxmlp._src.landscape.optima import Optima
from jaxmlp._src.model.activations import Activation, activation_name, activation_probe
from jaxmlp._src.model.likelihoods import BUILT_IN, Likelihood
from jaxmlp._src.model.network import Network
from jaxmlp._src.model.wave_network import WaveNetwork
from jaxmlp._src.training.run import History, Run, Sequel

RESULTS = (Network, Run, Ensemble, Search, Optima)
# These classes' names and fields are the file format: changing one needs a new version.
PARTS = (
    History,
    Sequel,
    Schema,
    Encoding,
    Column,
    Target,
    Calibration,
    Noise,
    Reach,
    Origin,
    OutOfFold,
    WaveNetwork,
)
TYPES = {kind.__name__: kind for kind in (*RESULTS, *PARTS, *BUILT_IN)}


class NotHandedOver(ValueError):
    """The user's own function or likelihood is needed. The file itself is fine."""


def _describe(value: Any) -> dict[str, Any]:
    if isinstance(value, Likelihood):
        return {
            "argument": "likelihood",
            "name": type(value).__name__,
            "values": jax.tree.leaves(value),
        }
    if callable(value):
        return {
            "argument": "activation",
            "name": activation_name(value),
            "values": activation_probe(value),
        }
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def save(result: Network | Run | Ensemble | Search | Optima, path: file.FilePath) -> None:
    """Write a network or stack, a run, an ensemble, a search or optima to one file, atomically.

    The file is an npz of plain arrays and JSON. It holds no code and no training inputs. Of
    several processes, only the first writes.

    >>> jm.save(jm.init(0, (1, 3, 1)), "net.npz")
    """
    if not isinstance(result, RESULTS):
        raise TypeError(
            "save(result, path) takes a Network, Run, Ensemble, Search or Optima, "
            f"not a {type(result).__name__}."
        )
    if jax.process_index() == 0:
        file.write(path, *tree.encode(result, TYPES, _describe))


def load(
    path: file.FilePath,
    *,
    activation: Activation | None = None,
    likelihood: Likelihood | None = None,
) -> Any:
    """Read what `save` wrote, into NumPy arrays of the saved float type. Never runs code.

    If it used your own `activation` or `likelihood`, hand that over again.

    >>> jm.save(jm.init(0, (1, 3, 1)), "net.npz")
    >>> jm.load("net.npz")
    Network(sizes=(1, 3, 1), tanh)
    """
    given = {"activation": activation, "likelihood": likelihood}
    unused = {argument for argument, value in given.items() if value is not None}

    def own(saved: dict[str, Any]) -> Any:
        argument = saved["argument"]
        if (value := given[argument]) is None or not _matches(value, saved):
            raise NotHandedOver(
                f"{path} was saved with your own {argument}, {saved['name']}. "
                f"Pass that same one: load(path, {argument}=...)."
            )
        unused.discard(argument)
        return value

    content, arrays = file.read(path)
    if isinstance(content, dict) and "checkpoint" in content:
        raise ValueError(f"{path} is a checkpoint. To resume, repeat the call that wrote it.")
    try:
        result = tree.decode(content, arrays, TYPES, own)
    except NotHandedOver:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise file.damaged(path, repr(error)) from None
    if not isinstance(result, RESULTS):
        raise file.damaged(path, "it holds no result")
    if unused:
        raise ValueError(f"{path} needs no {unused.pop()} of your own. Leave that argument out.")
    return result


def _matches(value: Any, saved: dict[str, Any]) -> bool:
    """A likelihood is known by its name and numbers; a function by some of its values."""
    if isinstance(value, str):
        return False
    offered = _describe(value)
    if isinstance(value, Likelihood) and offered["name"] != saved["name"]:
        return False
    ours, theirs = (np.concatenate([[], *map(np.ravel, d["values"])]) for d in (offered, saved))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-4, 1e-6, equal_nan=True)
