"""Replica exchange (Geyer 1991), by which a chain passes between modes in the right proportions.

A chain is a ladder of replicas. One at inverse temperature β counts each case β times, so hotter
ones move faster, and cross barriers. Between trajectories, neighbours offer to swap their states.
The coldest has β = 1, and only its states are kept. Ladders share nothing, so R-hat stays honest.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxmlp._src.base import trees
from jaxmlp._src.base.keys import scramble, uniforms
from jaxmlp._src.base.types import Array
from jaxmlp._src.bayes.draw import Draw
from jaxmlp._src.bayes.hamiltonian import ChainState, Hamiltonian, leapfrog
from jaxmlp._src.bayes.potential import likelihood_change
from jaxmlp._src.bayes.step_sizes import adaptation_gain
from jaxmlp._src.core.descent import Optimizer
from jaxmlp._src.core.objective import Objective, Penalty

SWAP_RATE = 0.3  # that the gaps between temperatures are tuned to
FIRST_GAP, WIDEST_GAP = 0.3, 4.0  # in log β
# Each gap narrows as the root of the number of parameters grows. So a ladder reaches far only in a
# small model, and a large one does better to spend its steps on few replicas.
REPLICAS_OF_ONE_PARAMETER, DEFAULT_REPLICAS = 20, (2, 8)


def default_replicas(parameters: int) -> int:
    fewest, most = DEFAULT_REPLICAS
    return min(max(round(REPLICAS_OF_ONE_PARAMETER / math.sqrt(parameters)), fewest), most)


class Ladder(NamedTuple):
    """Coldest first."""

    draws: Draw  # (replicas, ...)
    chains: ChainState  # (replicas, ...)
    log_gaps: Array  # (replicas - 1,)

    @property
    def betas(self) -> Array:
        return jnp.exp(-jnp.cumulative_sum(jnp.exp(self.log_gaps), include_initial=True))


@trees.register
@dataclass(frozen=True, eq=False)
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

        def go_on(draw: Draw, chain: ChainState, beta: Array) -> ChainState:
            heated = self._heated(objective, beta)
            return chain._replace(trajectory=leapfrog(chain.trajectory, draw, heated))

        chains = jax.vmap(go_on)(ladder.draws, ladder.chains, ladder.betas)
        return trees.take(ladder.draws, 0), ladder._replace(chains=chains)

    def _keys(self, key: Array) -> Array:
        return scramble(key[None], jnp.arange(self.replicas)[:, None])

    def _heated(self, objective: Objective, beta: Array) -> Objective:
        """`penalty_share` is 1 / the number of cases, so this counts each of them β times."""
        prior = objective.penalty
        if self.tempers_prior:
            prior = Penalty(function=lambda draw: beta * objective.penalty(draw))
        return replace(objective, penalty=prior, penalty_share=objective.penalty_share / beta)

    def _between_trajectories(
        self, key: Array, ladder: Ladder, objective: Objective, iteration: Array
    ) -> Ladder:
        sampler, keys = self.sampler, self._keys(key)
        progress = iteration.astype(ladder.log_gaps.dtype) / sampler.warm_up

        def end(key: Array, draw: Draw, chain: ChainState, beta: Array) -> tuple:
            return sampler.end(key, draw, chain, self._heated(objective, beta), progress)

        def begin(
            key: Array, draw: Draw, momentum: Array, chain: ChainState, beta: Array
        ) -> ChainState:
            heated = self._heated(objective, beta)
            return sampler.begin(key, draw, momentum, chain, heated, progress)

        draws, momenta, chains = jax.vmap(end)(keys, ladder.draws, ladder.chains, ladder.betas)
        chances = self._swap_chances(draws, ladder.betas, objective)
        draws, momenta = trees.take((draws, momenta), _swapped_order(key, chances, iteration))

        log_gaps = ladder.log_gaps + adaptation_gain(progress, sampler.warm_up) * (
            chances - SWAP_RATE
        )
        ladder = Ladder(draws, chains, jnp.minimum(log_gaps, math.log(WIDEST_GAP)))
        return ladder._replace(chains=jax.vmap(begin)(keys, draws, momenta, chains, ladder.betas))

    def _swap_chances(self, draws: Draw, betas: Array, objective: Objective) -> Array:
        """For each pair of neighbours, min(1, exp(-Δβ ΔE)), where E is the energy that β scales."""

        def energy_change(colder: Draw, hotter: Draw) -> Array:
            change = likelihood_change(objective, colder, hotter)
            if self.tempers_prior:
                change += objective.penalty(hotter) - objective.penalty(colder)
            return change

        pairs = trees.take(draws, slice(None, -1)), trees.take(draws, slice(1, None))
        log_chances = jnp.diff(betas) * jax.vmap(energy_change)(*pairs)
        return jnp.nan_to_num(jnp.exp(jnp.minimum(log_chances, 0)))


def _swapped_order(key: Array, chances: Array, iteration: Array) -> Array:
    """For each replica, whose state it takes.

    Even and odd pairs take turns. A state then keeps its direction along the ladder until a swap
    fails, which is quicker than a random walk (Syed and others 2022).
    """
    has_turn = jnp.arange(len(chances)) % 2 == iteration % 2
    swaps = (has_turn & (uniforms(key, "swap", chances) < chances)).astype(int)
    return jnp.arange(len(chances) + 1) + jnp.pad(swaps, (0, 1)) - jnp.pad(swaps, (1, 0))
