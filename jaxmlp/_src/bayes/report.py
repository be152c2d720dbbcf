"""From the states of the chains to an ensemble that says how far to trust it."""

import math
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.summary import listing
from jaxmlp._src.bayes.chains import Chains
from jaxmlp._src.bayes.draw import Draw
from jaxmlp._src.likelihoods.adjustments import NoiseParameter
from jaxmlp._src.likelihoods.family import Adjustment
from jaxmlp._src.predictive.calibration import Calibration
from jaxmlp._src.predictive.diagnostics import Diagnostics, effective_size, r_hat
from jaxmlp._src.predictive.ensemble import Ensemble, mixture_at
from jaxmlp._src.predictive.summary import table_facts
from jaxmlp._src.tables.data import Data

# The traditional bound. A stricter one would often be crossed by the worst of many predictions.
MAX_R_HAT = 1.1
# With this effective size, a mean's Monte Carlo error is a tenth of the posterior's sd.
MIN_EFFECTIVE_SIZE = 100
# Few states cannot reach that size however well they mix. Then this share of them is enough.
MIN_EFFECTIVE_SHARE = 0.25
# Of the trajectories. A few divergences only waste time, but many mean a region is being missed.
MAX_DIVERGENT_SHARE = 0.05
# Predictions that are diagnosed, at evenly spaced training rows. The limit only saves time.
DIAGNOSED_PREDICTIONS = 256
# R-hat splits each chain in two, and each half needs two states to have a variance.
MIN_DIAGNOSED_STATES = 4


def ensemble_of_draws(
    data: Data, chains: Chains, draws: int, column_of: np.ndarray | None
) -> Ensemble:
    """The latest `draws` states, diagnosed. Member i is from chain i % the number of chains."""
    chain_count, length = chains.states.stack_shape
    states = jax.tree.map(_interleave, chains.states)
    diagnostics = _diagnose(data, states, chains)
    noun = "chain" if chain_count == 1 else "chains"
    facts = table_facts(data) | {
        "networks": states.net.describe(),
        "posterior draws": f"from {chain_count:,} {noun}",
        "R-hat of predictions": f"{diagnostics.r_hat:.3f} at worst",
        "effective size": f"{diagnostics.effective_size:,.0f} at least",
        "divergences": f"{chains.divergences:,} of {chains.trajectories:,} trajectories",
    }
    relevance = () if column_of is None else _relevance(data, states, column_of)
    if relevance:
        facts["relevance"] = listing([f"{name} {scale:.2g}" for name, scale in relevance])
    advice = _advice(diagnostics, chains.finished, len(states))
    if advice:
        facts["advice"] = advice
        checks.warn(f"Do not rely on this posterior yet. {advice}")
    surplus_per_chain = max(length - math.ceil(draws / chain_count), 0)
    first = surplus_per_chain * chain_count
    return replace(
        _as_ensemble(data, states[first : first + draws]),
        _facts=tuple(facts.items()),
        diagnostics=diagnostics,
        _relevance=relevance,
    )


def _interleave(leaf: np.ndarray) -> np.ndarray:
    """From (chains, states, ...) to one axis, on which the chains take turns."""
    return leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:])


def _as_ensemble(data: Data, states: Draw) -> Ensemble:
    adjustment = Adjustment()
    if states.learned is not None:
        adjustment = NoiseParameter(np.asarray(states.learned, float))
    weights = np.full(len(states), 1 / len(states))
    return Ensemble(data.schema, states.net, weights, Calibration(adjustment), None, None, None, ())


def _diagnose(data: Data, states: Draw, chains: Chains) -> Diagnostics:
    """Symmetries make R-hat of the weights meaningless, so this looks at the predictions."""
    chain_count, length = chains.states.stack_shape
    if length < MIN_DIAGNOSED_STATES:
        return Diagnostics(math.nan, math.nan, chains.divergences, chains.trajectories)
    stride = math.ceil(len(data.x) * data.schema.outputs / DIAGNOSED_PREDICTIONS)
    offset = None if data.offset is None else data.offset[::stride]
    means = mixture_at(_as_ensemble(data, states), data.x[::stride], offset).member_means()
    by_chain = np.reshape(means, (length, chain_count, -1)).swapaxes(0, 1)
    worst_r_hat = float(r_hat(by_chain).max())
    worst_size = float(effective_size(by_chain).min())
    return Diagnostics(worst_r_hat, worst_size, chains.divergences, chains.trajectories)


def _relevance(data: Data, states: Draw, column_of: np.ndarray) -> tuple[tuple[str, float], ...]:
    """Each column's name and the scale of its weights, largest first. A dropped column has 0."""
    medians = np.median(states.scales, axis=0)  # not means, since the posterior has a long tail
    scales = [
        (column.name, float(medians[column_of == i].max(initial=0)))
        for i, column in enumerate(data.schema.encoding.columns)
    ]
    return tuple(sorted(scales, key=lambda pair: -pair[1]))


def _advice(diagnostics: Diagnostics, finished: float, state_count: int) -> str:
    """What is wrong and how to fix it; or nothing."""
    worst_r_hat = diagnostics.r_hat
    size = diagnostics.effective_size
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
            f"The chains have not mixed: R-hat is {worst_r_hat:.2f}, and the effective size "
            f"{size:.0f}. Pass several times as many steps. If that does not help, they sit in "
            "different modes: pass more chains, and score their average on new rows, like any "
            "ensemble."
        )
    if diagnostics.divergences > MAX_DIVERGENT_SHARE * diagnostics.trajectories:
        advice.append(
            f"{diagnostics.divergences / diagnostics.trajectories:.0%} of the trajectories "
            "diverged. Pass a higher acceptance, such as 0.97, for smaller steps."
        )
    return " ".join(advice)
