"""Neal's Bayesian networks: an ensemble whose members are draws from the posterior."""

import math
from dataclasses import replace

import jax
import numpy as np

from jaxmlp._util import FilePath, Key, TableLike, checks, entry_point, trees
from jaxmlp.bayes import (
    OwnPrior,
    Prior,
    SamplingSupervisor,
    Stack,
    columns_of_parameters,
    networks_of,
    run_chains,
)
from jaxmlp.core import SMALL_SCALE, Activation, AnyModel, Likelihood, as_stack, needs_one_width
from jaxmlp.ensemble import MIN_COUNT, Ensemble
from jaxmlp.models import Maker
from jaxmlp.runtime import Interrupted, check_model
from jaxmlp.tabular.read import TableData, columns_of_inputs, read_table
from jaxmlp.tabular.recipes.options import Method, TableOptions
from jaxmlp.tabular.recipes.plain import starting_networks
from jaxmlp.tabular.recipes.posterior_report import ensemble_of_draws

DEFAULT_CHAINS = 8  # several, so that chains that sit in different modes show up in R-hat
DEFAULT_HIDDEN = (8,)  # small, since every leapfrog step reads every row
# Standardised data seldom need a larger scale. Without a limit, tiny hidden weights can be paired
# with huge output weights, and chains wander along that ridge for a very long time.
STANDARDISED_REACH = 3.0


@entry_point
def posterior(
    x: TableLike,
    y: TableLike,
    *,
    hidden: tuple[int, ...] | None = None,
    likelihood: Likelihood | str | None = None,
    relevance: bool = False,
    activation: Activation | None = None,
    model: Maker | None = None,
    starts: Stack | None = None,
    prior: Prior | OwnPrior | None = None,
    chains: int | None = None,
    replicas: int | None = None,
    draws: int = 1000,
    steps: int | None = None,
    acceptance: float = 0.9,
    standardize: bool | None = None,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
    categorical: TableLike = None,
    min_count: int = MIN_COUNT,
    key: Key = 0,
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Ensemble:
    """Draw networks from their posterior, by Hamiltonian Monte Carlo (Neal 1996).

    The result is an `Ensemble` of the draws, with `diagnostics`; it warns if those are poor. Its
    `out_of_fold` has leave-one-out scores. The scales of the weights and any noise level that the
    likelihood leaves open are drawn too.

    Args:
        hidden, activation: (8,) and "tanh" by default. () is linear or logistic regression.
        relevance: whether each column's weights have their own scale. See `Ensemble.relevance`.
        model: in place of those two, a function (key, inputs, outputs) that returns a `Model`.
        starts: in place of all three, `Optima` or a stack, whose members the chains take in turn.
        prior: a `Prior`; or a function of one model that gives minus its log density.
        chains: 8 by default, or one for each of more `starts`.
        replicas: the temperatures in each chain, whose swaps carry it between modes. By default
            2 to 8, the more the smaller the model. A posterior with one mode needs only 1.
        draws: the members of the result, in all. Memory follows this, and not `steps`.
        steps: about how many leapfrog steps each replica takes, a quarter of them to warm up. By
            default a chain's replicas share 320,000, and up to a million where they are cheap.
        acceptance: the share of trajectories that the step sizes are tuned to have accepted.
        standardize: as in `fit`. By default True; but False with `starts`, as in `train`.
        sample_weight: how many rows each one counts as.

    The other arguments are those of `fit`.

    Raises:
        Interrupted: on Ctrl-C, with the draws so far as its `ensemble`.

    >>> x, y = jm.noisy_sine(0)
    >>> post = jm.posterior(x, y, hidden=(3,))
    >>> len(post), post.diagnostics.r_hat < 1.01
    (1000, True)
    """
    if starts is not None and (hidden, activation, model) != (None, None, None):
        raise ValueError("Your own starts fix hidden, activation and model. Leave those out.")
    if model is not None and (hidden, activation) != (None, None):
        raise ValueError("Your own model fixes hidden and activation. Leave those out.")
    given = None if starts is None else as_stack(networks_of(starts))
    if chains is None:
        chains = DEFAULT_CHAINS if given is None else max(DEFAULT_CHAINS, len(given))
    chains = checks.count("chains", chains)
    draws = checks.count("draws", draws)
    replicas = None if replicas is None else checks.count("replicas", replicas)
    steps = None if steps is None else checks.count("steps", steps)
    acceptance = checks.fraction("acceptance", acceptance)
    if standardize is None:
        standardize = starts is None
    if prior is None:
        prior = Prior(reach=STANDARDISED_REACH) if standardize else Prior()
    if not (isinstance(prior, Prior) or callable(prior)):
        raise TypeError(f"prior must be a Prior(...) or a function of the model, not {prior!r}.")
    if relevance and (callable(prior) or prior.shape == math.inf):
        raise ValueError("relevance learns the scales, so it needs a Prior with a finite shape.")

    hidden, activation = DEFAULT_HIDDEN if hidden is None else hidden, activation or "tanh"
    method = Method(
        hidden, chains, activation, SMALL_SCALE, standardize=standardize, key=key, model=model
    )
    options = TableOptions(
        likelihood, sample_weight, offset, exposure, trials, censored, categorical, min_count
    )
    with SamplingSupervisor(time_limit, progress, checkpoint) as supervisor:
        data = options.read(read_table("x", x), y, method, divide_counts=False)
        data = replace(data, x=np.asarray(data.x))  # every step reads all rows
        if given is None:
            nets = starting_networks(data, method, splits=1)
        else:
            nets = _user_starts(data, given, chains)
        if nets.is_random:
            raise ValueError("A posterior needs a fixed function. Leave out stochastic=True.")
        check_model(nets, data.x, data.likelihood)

        column_of = None
        if relevance:
            column_of = columns_of_parameters(nets[0], columns_of_inputs(data.encoder.encoding))
        arguments = data.cases(), data.weights, data.likelihood, prior, column_of
        sampled = run_chains(nets, *arguments, replicas, draws, steps, acceptance, key, supervisor)
        ensemble = ensemble_of_draws(data, sampled, draws, column_of)
    if supervisor.interrupted:
        raise Interrupted(None, ensemble)
    return ensemble


def _user_starts(data: TableData, nets: AnyModel, chains: int) -> AnyModel:
    """The user's stack, checked, and repeated or cut to one member for each chain."""
    needs_one_width("posterior", nets)
    # The float64 of `find_optima` would only slow the chains.
    nets = as_stack(nets, dtype=trees.default_float())
    for leaf in jax.tree.leaves(nets):
        checks.finite("starts", leaf, "Leave out that member.")
    outputs = nets.output_count(nets.shaped_inputs(data.x))
    if outputs != data.encoder.outputs:
        raise ValueError(
            f"For this y, starts need {data.encoder.outputs} output(s), not {outputs}."
        )
    return nets[np.arange(chains) % len(nets)]
