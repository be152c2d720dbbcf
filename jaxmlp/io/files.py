"""`save` and `load`. The format is described in docs/file-format.md."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxmlp._util import RESULTS, Array, archive, has_record, trees
from jaxmlp.core import Activation, History, Likelihood, Run, Settings
from jaxmlp.io import migrations, own, tree
from jaxmlp.io.records import to_record
from jaxmlp.io.tree import Record
from jaxmlp.io.without_rows import without_rows
from jaxmlp.models import Maker, Model


def save(result: object, path: archive.FilePath, *, rows: bool = False) -> None:
    """Write a model or stack, a run, an ensemble, or another result to one file, atomically.

    The file is an npz of plain arrays and JSON. It holds no code, and by default a model and not
    its table: docs/file-format.md says what it reveals. Of several processes, only the first
    writes.

    Args:
        rows: also keep what is known of each training row, from which its target can be worked
            out. `compare`, `out_of_fold.predictions` and out-of-fold `importance` need that.
            A run then keeps its `sample_weight` and `offset` too.

    >>> jm.save(jm.init(0, (1, 3, 1)), "net.npz")
    """
    if not isinstance(result, tuple(RESULTS)):
        raise TypeError(
            "save(result, path) takes a Network, Model, Run, Ensemble, Search or other result, "
            f"not a {type(result).__name__}."
        )
    kept = result if rows else without_rows(result)
    if isinstance(kept, Run):  # or the scalars of one member would come back as Python's numbers
        kept = jax.tree.map(lambda a: np.asarray(a) if isinstance(a, np.generic) else a, kept)
    if jax.process_index() > 0:
        return
    shapes = own.shapes_of(result)

    def describe(part: object) -> Record:
        if isinstance(part, Settings):
            part = replace(part, likelihood=_apart(part))  # type: ignore[arg-type]
        if isinstance(part, History):
            part = replace(part, metrics={n: _plain(v) for n, v in part.metrics.items()})
        is_own = isinstance(part, Model) or not has_record(part)
        return own.describe(part, shapes) if is_own else to_record(part)

    archive.write(path, *tree.encode(kept, describe))


def _plain(results: object) -> object:
    """A metric's results, in which a container of the user's has become a dict."""

    def is_other(node: object) -> bool:
        return has_record(node) or type(node) not in (dict, list, tuple)

    def plain(node: Any) -> object:
        is_array = isinstance(node, np.ndarray | jax.Array)
        return node if is_array or node is None or has_record(node) else trees.named(node)

    return jax.tree.map(plain, results, is_leaf=is_other)


def _apart(settings: Settings) -> tuple[Likelihood, list[Array]]:
    """The first member's likelihood, which can be checked and tried; and the numbers of all."""
    first = (0,) * np.ndim(settings.seed)
    return trees.take(settings.likelihood, first), jax.tree.leaves(settings.likelihood)  # type: ignore[arg-type]


def load(
    path: archive.FilePath,
    *,
    activation: Activation | None = None,
    likelihood: Likelihood | None = None,
    like: Model | Maker | None = None,
) -> Any:
    """Read what `save` wrote, into NumPy arrays of the saved float type. Never runs code.

    If it used your own `activation` or `likelihood`, hand that over again. If it holds a
    `Model`, `like` supplies the code: any one member, or the function that `fit(model=)` took.

    >>> jm.save(jm.init(0, (1, 3, 1)), "net.npz")
    >>> jm.load("net.npz")
    Network(sizes=(1, 3, 1), tanh)
    """
    handed = own.HandedOver(
        path, {"activation": activation, "likelihood": likelihood, "like": like}
    )
    version, content, arrays = archive.read(path)
    if isinstance(content, dict) and "checkpoint" in content:
        raise ValueError(f"{path} is a checkpoint. To resume, repeat the call that wrote it.")

    def build(record: Record) -> object:
        if record.name == "own":
            return handed.find(record)
        if record.name == "Model":
            raise ValueError("only a pickle holds a Model's code")
        if record.name == "Settings":
            first, numbers = record.fields["likelihood"]
            record.fields["likelihood"] = jax.tree.unflatten(jax.tree.structure(first), numbers)
        return migrations.build(record, version)

    try:
        result = tree.decode(content, migrations.typed_arrays(arrays, version), build)
    except own.NotHandedOver:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise archive.damaged(path, repr(error)) from None
    if not isinstance(result, tuple(RESULTS)):
        raise archive.damaged(path, "it holds no result")
    if handed.unused:
        raise ValueError(
            f"{path} needs no {handed.unused.pop()}= of your own. Leave that argument out."
        )
    return result
