"""Replica exchange (Geyer 1991), by which a chain passes between modes in the right proportions.

A chain is a ladder of replicas. One at inverse temperature β counts each case β times, so hotter
ones move faster, and cross barriers. Between trajectories, neighbours offer to swap their states.
The coldest has β = 1, and only its states are kept. Ladders share nothing, so R-hat stays honest.
"""

import math
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, scramble, trees, uniforms
from jaxmlp.bayes.draw import Draw, likelihood_change, potential_change
from jaxmlp.bayes.hamiltonian import ChainState, Hamiltonian, leapfrog
from jaxmlp.bayes.step_sizes import adaptation_gain
from jaxmlp.core import Objective, Optimizer, Penalty, Result

SWAP_RATE = 0.3  # that the gaps between temperatures are tuned to
FIRST_GAP, WIDEST_GAP = 0.3, 4.0  # in log β


class Ladder(NamedTuple):
    """Coldest first."""

    draws: Draw  # (replicas, ...)
    chains: ChainState  # (replicas, ...)
    log_gaps: Array  # (replicas - 1,)

    @property
    def inverse_temperatures(self) -> Array:
        return jnp.exp(-jnp.cumulative_sum(jnp.exp(self.log_gaps), include_initial=True))


class Tempering(Optimizer[Ladder]):
    """The sampler, as the training loop sees it. A step is one segment of every trajectory."""

    sampler: Hamiltonian
    replicas: int = field(metadata=trees.STATIC)
    tempers_prior: bool = field(metadata=trees.STATIC)  # the user's own may have barriers too

    name = "tempering"
    descends = False

    def init(self, key: Array, net: Draw) -> Ladder:  # type: ignore[override]
        keys = self._keys(key)
        draws, chains = jax.vmap(lambda key: (net, self.sampler.init(key, net)))(keys)
        log_gaps = jnp.full(self.replicas - 1, math.log(FIRST_GAP), net.flat.dtype)
        return Ladder(draws, chains, log_gaps)

    def step(  # type: ignore[override]
        self, key: Array, net: Draw, state: Ladder, objective: Objective
    ) -> tuple[Draw, Ladder]:
        iteration, segment = jnp.divmod(objective.step, jnp.int32(self.sampler.segments))
        ladder = lax.cond(
            segment == 0,
            lambda: self._between_trajectories(key, state, objective, iteration),
            lambda: state,
        )
        moved = self._map(leapfrog, objective, ladder, ladder.draws, ladder.chains.trajectory)
        chains = ladder.chains._replace(trajectory=moved)
        return trees.take(ladder.draws, 0), ladder._replace(chains=chains)

    def _keys(self, key: Array) -> Array:
        return scramble(key[None], jnp.arange(self.replicas)[:, None])

    def _map(
        self,
        function: Callable[..., Result],
        objective: Objective,
        ladder: Ladder,
        *arguments: object,
    ) -> Result:
        """`function(objective, *arguments)` for each replica, at its own inverse temperature."""

        def tempered(beta: Array, *own: object) -> Result:
            prior = objective.penalty
            if self.tempers_prior:
                prior = Penalty(function=lambda draw: beta * objective.penalty(draw))
            # `penalty_share` is 1 / the number of cases, so this counts each of them β times.
            share = objective.penalty_share / beta
            return function(replace(objective, penalty=prior, penalty_share=share), *own)

        return jax.vmap(tempered)(ladder.inverse_temperatures, *arguments)

    def _between_trajectories(
        self, key: Array, ladder: Ladder, objective: Objective, iteration: Array
    ) -> Ladder:
        sampler, keys = self.sampler, self._keys(key)
        progress = iteration.astype(ladder.log_gaps.dtype) / sampler.warm_up
        end, begin = partial(sampler.end, progress), partial(sampler.begin, progress)
        draws, momenta, chains = self._map(
            end, objective, ladder, keys, ladder.draws, ladder.chains
        )
        chances = self._swap_chances(draws, ladder.inverse_temperatures, objective)
        draws, momenta = trees.take((draws, momenta), _swapped_order(key, chances, iteration))

        change = adaptation_gain(progress, sampler.warm_up) * (chances - SWAP_RATE)
        ladder = Ladder(draws, chains, jnp.minimum(ladder.log_gaps + change, math.log(WIDEST_GAP)))
        chains = self._map(begin, objective, ladder, keys, draws, momenta, chains)
        return ladder._replace(chains=chains)

    def _swap_chances(self, draws: Draw, betas: Array, objective: Objective) -> Array:
        """For each pair of neighbours, min(1, exp(-Δβ ΔE)), where E is the energy that β scales."""
        energy_change = potential_change if self.tempers_prior else likelihood_change
        pairs = trees.take(draws, slice(None, -1)), trees.take(draws, slice(1, None))
        log_chances = jnp.diff(betas) * jax.vmap(partial(energy_change, objective))(*pairs)
        return jnp.nan_to_num(jnp.exp(jnp.minimum(log_chances, 0)))


def _swapped_order(key: Array, chances: Array, iteration: Array) -> Array:
    """For each replica, whose state it takes.

    Even and odd pairs take turns. A state then keeps its direction along the ladder until a swap
    fails, which is quicker than a random walk (Syed and others 2022).
    """
    has_turn = jnp.arange(len(chances)) % 2 == iteration % 2
    swaps = (has_turn & (uniforms(key, "swap", chances) < chances)).astype(int)
    return jnp.arange(len(chances) + 1) + jnp.pad(swaps, (0, 1)) - jnp.pad(swaps, (1, 0))
