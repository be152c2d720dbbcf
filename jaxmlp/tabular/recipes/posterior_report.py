"""From the states of the chains to an ensemble that says how far to trust it."""

import math
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import Array, checks, listing, row_chunks, trees
from jaxmlp.bayes import (
    GRID_POINTS,
    MAX_PARETO_SHAPE,
    Chains,
    Draw,
    by_parameter,
    effective_size,
    r_hat,
    smoothed_weights,
    tail_effective_size,
)
from jaxmlp.ensemble import (
    AT_A_TIME,
    SLOWEST_PREDICTION,
    Adjustment,
    Chunked,
    Diagnostics,
    Ensemble,
    NoiseParameter,
    OutOfFold,
    Predictive,
    adjustment_of,
    assemble,
    audit,
    predictive_at,
)
from jaxmlp.likelihoods import plain_of
from jaxmlp.tabular.read import TableData

MAX_R_HAT, MIN_EFFECTIVE_SIZE = 1.01, 400  # as Vehtari and others (2021) advise
# Few states cannot reach that size however well they mix. Then this share of them is enough.
MIN_EFFECTIVE_SHARE = 0.25
# Of the trajectories. A few divergences only waste time, but many mean a region is being missed.
MAX_DIVERGENT_SHARE = 0.05
# Predictions that are diagnosed, at evenly spaced training rows. The limit only saves time.
DIAGNOSED_PREDICTIONS = 128
# R-hat splits each chain in two, and each half needs two states to have a variance.
MIN_DIAGNOSED_STATES = 4


def ensemble_of_draws(
    data: TableData, chains: Chains, draws: int, column_of: np.ndarray | None
) -> Ensemble:
    """`draws` evenly spaced states, diagnosed. Member i is from chain i % the number of chains."""
    chain_count, length = chains.states.stack_shape
    states = jax.tree.map(lambda a: a.swapaxes(0, 1).reshape(-1, *a.shape[2:]), chains.states)
    diagnostics = _diagnose(data, states, chains)
    noun = "chain" if chain_count == 1 else "chains"
    rows = {
        "networks": states.net.describe(),
        "posterior draws": f"from {chain_count:,} {noun}",
        "R-hat of predictions": f"{diagnostics.r_hat:.3f} at worst",
        "effective size": f"{diagnostics.effective_size:,.0f} at least",
        "divergences": f"{chains.divergences:,} of {chains.trajectories:,} trajectories",
    }
    relevance = () if column_of is None else _relevance(data, states, column_of)
    if relevance:
        rows["relevance"] = listing([f"{name} {scale:.2g}" for name, scale in relevance])
    advice = _advice(diagnostics, chains.finished, len(states))
    if advice:
        rows["advice"] = advice
        checks.warn(f"Do not rely on this posterior yet. {advice}")
    times = np.linspace(length - 1, 0, min(math.ceil(draws / chain_count), length))[::-1]
    kept = times.round().astype(int)[:, None] * chain_count + np.arange(chain_count)
    ensemble = _as_ensemble(data, states[kept.ravel()[:draws]])
    scores, unreliable = _leave_one_out(ensemble, data)
    rows["folds"] = "each row left out in turn, by weighting the draws"
    if unreliable:
        rows["folds"] += f"; this flatters {unreliable:,} row(s) that sway the posterior"
    report = replace(ensemble._report.with_rows(rows), diagnostics=diagnostics, relevance=relevance)
    return replace(ensemble, out_of_fold=scores, _report=report)


def _as_ensemble(data: TableData, states: Draw) -> Ensemble:
    adjustment = Adjustment()
    if states.learned is not None:
        adjustment = NoiseParameter(np.asarray(states.learned, float))
    return assemble(data, states.net, np.ones(len(states)), None, adjustment, {})


def _diagnose(data: TableData, states: Draw, chains: Chains) -> Diagnostics:
    """Symmetries make R-hat of the weights meaningless, so this looks at the predictions."""
    chain_count, length = chains.states.stack_shape
    if length < MIN_DIAGNOSED_STATES:
        return Diagnostics(math.nan, math.nan, chains.divergences, chains.trajectories)
    stride = math.ceil(len(data.x) * data.encoder.outputs / DIAGNOSED_PREDICTIONS)
    x, y, offset = trees.take((data.x, data.y, data.offset), slice(None, None, stride))
    predictive, target = predictive_at(_as_ensemble(data, states), x, offset), data.encoder.target

    def by_chain(values: Array) -> np.ndarray:
        return np.reshape(values, (length, chain_count, -1)).swapaxes(0, 1)

    means = by_chain(predictive.member_means() * target.scale + target.centre)
    sizes = np.minimum(effective_size(means), tail_effective_size(means))
    log_probs = predictive.member_log_probs(y) - target.log_units(predictive, y)
    traces = {"log_prob": log_probs.mean(axis=1), **_hyperparameters(data, states)}
    traces = {name: by_chain(values)[..., 0] for name, values in traces.items()}
    traces[SLOWEST_PREDICTION] = means[..., sizes.argmin()].copy()
    counts = chains.divergences, chains.trajectories
    return Diagnostics(float(r_hat(means).max()), float(sizes.min()), *counts, traces)


def _hyperparameters(data: TableData, states: Draw) -> dict[str, Array]:
    """Those that vary, each as (states,). Scales are averaged over a layer's weights, or biases."""
    found = {}
    if states.learned is not None:
        name = plain_of(data.likelihood).noise_field
        in_units = states.learned * data.encoder.output_units[0]
        for target, values in zip(data.encoder.target.names, in_units.T):
            found[f"{name}_{target}" if in_units.shape[1] > 1 else str(name)] = values
    net = states.net[0]
    names = [f"{group.role}_scale_{group.layer + 1}" for group in net.groups()]
    of_parameter = by_parameter(net, names)
    for name in sorted(set(of_parameter.tolist())):
        found[name] = states.scales[:, of_parameter == name].mean(axis=1)
    return {name: values for name, values in found.items() if np.ptp(values)}


def _relevance(
    data: TableData, states: Draw, column_of: np.ndarray
) -> tuple[tuple[str, float], ...]:
    """Each column's name and the scale of its weights, largest first. A dropped column has 0."""
    medians = np.median(states.scales, axis=0)  # not means, since the posterior has a long tail
    scales = [
        (column.name, float(medians[column_of == i].max(initial=0)))
        for i, column in enumerate(data.encoder.encoding.columns)
    ]
    return tuple(sorted(scales, key=lambda pair: -pair[1]))


def _leave_one_out(ensemble: Ensemble, data: TableData) -> tuple[OutOfFold, int]:
    """The scores, and how many rows have unreliable ones. A row goes out with its group."""
    chunks = row_chunks(len(data.y), len(ensemble) * data.encoder.outputs, AT_A_TIME)

    def predictive_of(rows: slice) -> Predictive:
        return predictive_at(ensemble, *trees.take((data.x, data.offset), rows))

    # A counted row loses one of its occurrences. Any other row loses all its weight.
    powers = np.ones(len(data.y)) if data.encoder.counted else data.weights
    units = np.arange(len(data.y))
    if data.groups is not None:
        units = np.unique(data.groups, return_inverse=True)[1]
    log_ratios = np.zeros((units.max() + 1, len(ensemble)), np.float32)
    for rows in chunks:
        log_probs = predictive_of(rows).member_log_probs(data.y[rows])
        np.subtract.at(log_ratios, units[rows], (log_probs * powers[rows]).T)

    weights, shapes = log_ratios, np.zeros(len(log_ratios))  # in place, since it may be large
    for some in row_chunks(len(weights), len(ensemble) * GRID_POINTS, AT_A_TIME):
        weights[some], shapes[some] = smoothed_weights(log_ratios[some].astype(float))

    def left_out(rows: slice) -> Predictive:
        return replace(predictive_of(rows), weights=weights[units[rows]].T.astype(float))

    predictive = Chunked(left_out, np.ones(len(data.y), bool), chunks)
    adjustment = adjustment_of(ensemble)
    scores = audit(data.for_scoring(), predictive, adjustment, choices=0, folds=None)
    return scores, int(np.sum(shapes[units] > MAX_PARETO_SHAPE))


def _advice(diagnostics: Diagnostics, finished: float, state_count: int) -> str:
    """What is wrong and how to fix it; or nothing."""
    worst_r_hat, size = diagnostics.r_hat, diagnostics.effective_size
    past_warm_up = diagnostics.trajectories > 0
    mixed = worst_r_hat <= MAX_R_HAT and size >= MIN_EFFECTIVE_SIZE
    if finished < 1 and not (past_warm_up and mixed):
        return (
            f"The chains were stopped after {finished:.1%} of their steps, too soon to agree. "
            "Give them more time, pass fewer chains or rows, or use fit."
        )
    advice = []
    needed_size = min(MIN_EFFECTIVE_SIZE, MIN_EFFECTIVE_SHARE * state_count)
    if worst_r_hat > MAX_R_HAT or size < needed_size:
        advice.append(
            f"The chains have not mixed: R-hat is {worst_r_hat:.3f}, and the effective size "
            f"{size:.0f}. Pass several times as many steps. If that does not help, they sit in "
            "different modes: pass more replicas."
        )
    if diagnostics.divergences > MAX_DIVERGENT_SHARE * diagnostics.trajectories:
        advice.append(
            f"{diagnostics.divergences / diagnostics.trajectories:.0%} of the trajectories "
            "diverged. Pass a higher acceptance, such as 0.97, for smaller steps."
        )
    return " ".join(advice)
