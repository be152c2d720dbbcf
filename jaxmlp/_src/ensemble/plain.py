"""The lecture's ensemble: networks of one shape, early-stopped, in a plain average."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array, Key
from jaxmlp._src.ensemble.calibration import constant_scale, plain_calibration
from jaxmlp._src.ensemble.data import Data, Schema, table_digest
from jaxmlp._src.ensemble.encoding import identity_encoding
from jaxmlp._src.ensemble.ensemble import Ensemble, Origin, assemble, disagreement
from jaxmlp._src.ensemble.outputs import held_out_outputs
from jaxmlp._src.ensemble.target import CLASSES, Target
from jaxmlp._src.model.activations import Activation, activation_name
from jaxmlp._src.model.likelihoods import Likelihood, StudentT, as_likelihood
from jaxmlp._src.model.network import Network, layer_sizes
from jaxmlp._src.optimizers.first_order import adam, as_optimizer
from jaxmlp._src.training import setup
from jaxmlp._src.training.run import Run
from jaxmlp._src.training.sequel import sequel_of
from jaxmlp._src.training.splits import Splits
from jaxmlp._src.training.stopping import Status, Stopping
from jaxmlp._src.training.supervisor import Supervisor
from jaxmlp._src.training.train import train_problem

MINIBATCH_ABOVE, MINIBATCH = 4096, 256


@dataclass(frozen=True)
class Method:
    """The options of `fit` that need `hidden`, with their defaults."""

    hidden: tuple[int, ...]
    starts: int = 1
    activation: Activation = "tanh"
    scale: float | str = 0.1
    optimizer: Any = None
    steps: int = 10_000
    penalty: Any = 0.0
    stopping: Stopping | None = field(default_factory=Stopping)
    batch_size: int | None = None


def train_method(
    data: Data,
    method: Method,
    splits: Splits,
    key: Key,
    supervisor: Supervisor,
    stage: str,
    repeats: int = 1,
) -> Run:
    """Train starts × splits members; `repeats` times over, from the same starts."""
    schema, dtype = data.schema, trees.default_float()
    sizes = (data.x.shape[1], *layer_sizes("hidden", method.hidden), schema.outputs)
    members = checks.count("starts", method.starts) * len(splits)
    setup.check_stack_fits(sizes, members * repeats)
    nets = setup.draw_starts(key, sizes, members, method.scale, method.activation, dtype)
    nets.biases[-1][:] = data.neutral_outputs()
    nets = nets[np.tile(np.arange(members), repeats)]

    optimizer = as_optimizer(adam() if method.optimizer is None else method.optimizer)
    batch_size = method.batch_size
    if batch_size is None and len(data.x) > MINIBATCH_ABOVE and not optimizer.converges:
        batch_size = MINIBATCH
    problem = setup.network_problem(
        nets,
        data.cases(),
        schema.likelihood,
        optimizer,
        steps=method.steps,
        penalty=method.penalty,
        splits=splits,
        stopping=method.stopping,
        weights=data.weights,
        batch_size=batch_size,
        key=key,
    )
    return train_problem(problem, nets, supervisor, stage)


def with_likelihood(data: Data, likelihood: Likelihood) -> Data:
    return replace(data, schema=replace(data.schema, likelihood=likelihood))


def fit_plain(
    data: Data, method: Method, splits: Splits, key: Key, supervisor: Supervisor
) -> Ensemble:
    likelihood = data.schema.likelihood
    if not (isinstance(likelihood, StudentT) and likelihood.scale is None):
        return from_run(data, train_method(data, method, splits, key, supervisor, "training"))
    # What counts as an outlier depends on the scale, so a first fit estimates it.
    rough = with_likelihood(data, StudentT(likelihood.df, np.ones(data.y.shape[1])))
    first = from_run(
        data, train_method(rough, method, splits, key, supervisor, "finding the scale")
    )
    if not supervisor.seconds_left():
        return first
    scaled = with_likelihood(data, StudentT(likelihood.df, constant_scale(first._calibration)))
    run = train_method(scaled, method, splits, key, supervisor, "training")
    return first if np.any(run.status == Status.UNFINISHED) else from_run(data, run)


def sound_members(run: Run) -> np.ndarray:
    sound = np.flatnonzero(run.status != Status.DIVERGED)
    if not len(sound):
        raise FloatingPointError(
            f"All {len(run.status):,} members diverged, so the step size is too large. "
            "Give the optimizer a step size ten times smaller."
        )
    return sound


def from_run(
    data: Data, run: Run, nets: Network | None = None, chosen: Array | None = None
) -> Ensemble:
    """The average of the `chosen` members of `nets`; by default, the sound ones of `run.best`."""
    facts = {"networks": f"sizes {run.best.sizes}, {activation_name(run.best.activation)}"}
    if chosen is None:
        chosen = sound_members(run)
        if diverged := len(run.status) - len(chosen):
            facts["diverged"] = f"{diverged:,}, left out"
            checks.warn(f"{diverged:,} member(s) diverged and are left out. Lower the step size.")
    if unfinished := np.sum(run.status == Status.UNFINISHED):
        facts["unfinished"] = f"{unfinished:,}"
    members, weights = (run.best if nets is None else nets)[chosen], np.ones(len(chosen))

    held_out, in_sample = sequel_of(run).held_out, False
    if held_out is None or not held_out.any():
        held_out, in_sample = np.ones((1, len(data.x)), bool), True
    origin = Origin(data.digest, data.rows, held_out, chosen % len(held_out))
    outputs = held_out_outputs(members, origin.split_of, held_out, data.x, data.offset)
    spread = disagreement(members, weights, data)
    calibration = plain_calibration(
        data.schema.likelihood, outputs.f, outputs.weights(weights), data.y, data.weights, spread
    )
    if in_sample and calibration.noise is not None:
        facts["noise"] = "from training residuals, so intervals may be too narrow"
    ensemble = assemble(data, members, weights, origin, outputs, calibration, facts, run)
    return replace(ensemble, _origin=None, out_of_fold=None) if in_sample else ensemble


def as_ensemble(
    run: Run,
    x: Array,
    y: Array,
    *,
    likelihood: Likelihood | str | None = None,
    sample_weight: Array | None = None,
    offset: Array | None = None,
) -> Ensemble:
    """The plain average of a run's best networks, for `predict` and its kin.

    Pass the arrays that the run was trained on: they give the out-of-fold scores and the noise
    level. Diverged members are left out. `likelihood` replaces the run's, which helps after
    training with `Gaussian(sd=1)`: "gaussian" has the sd estimated.

    >>> x, y = jm.noisy_sine(0)
    >>> nets, splits = jm.init(0, (1, 3, 1), members=8), jm.folds(0, 100, 4)
    >>> run = jm.train(nets, x, y, "gaussian", jm.adam(), steps=20_000, splits=splits)
    >>> jm.predict(jm.as_ensemble(run, x, y), [[0.5]]).shape
    (1,)
    """
    sequel, sizes = sequel_of(run), run.best.sizes
    likelihood = sequel.likelihood if likelihood is None else as_likelihood(likelihood)
    cases = setup.host_cases(sizes, x, y, likelihood, offset)
    count, targets = cases.y.shape
    if sequel.held_out is not None and count != (trained := sequel.held_out.shape[1]):
        raise ValueError(f"The run was trained on {trained:,} cases, not {count:,}. Pass those.")
    weights = checks.case_weights("sample_weight", sample_weight, count)
    cases = setup.clean_cases(cases, weights > 0, count, likelihood, sizes[-1], float)

    classes = np.arange(max(sizes[-1] // targets, 2)) if isinstance(likelihood, CLASSES) else None
    names = tuple(map(str, range(targets)))
    target = Target(classes, names, np.ndim(y) == 1, np.zeros(targets), np.ones(targets))
    schema = Schema(identity_encoding(sizes[0]), target, likelihood, offset is not None)
    digest = table_digest(cases.x, cases.y)
    return from_run(
        Data(schema, cases.x, cases.y, cases.offset, weights, np.ones(count, bool), digest), run
    )
