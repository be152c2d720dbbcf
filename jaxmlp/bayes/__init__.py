"""Posterior distributions of the weights: by Markov chains, and by Laplace's method.

`chains` runs the sampler in the training loop. A chain is a ladder of `tempering`, whose replicas
move a `draw` by `hamiltonian` Monte Carlo. `diagnostics` and `leave_one_out` judge the draws.
`laplace`, with its `evidence`, needs only an optimum.
"""

from jaxmlp.bayes.chains import Chains, SamplingSupervisor, run_chains
from jaxmlp.bayes.diagnostics import effective_size, r_hat, tail_effective_size
from jaxmlp.bayes.draw import Draw, OwnPrior
from jaxmlp.bayes.laplace import Laplace, Stack, laplace, networks_of
from jaxmlp.bayes.leave_one_out import GRID_POINTS, MAX_PARETO_SHAPE, smoothed_weights
from jaxmlp.bayes.prior import Prior, by_parameter, columns_of_parameters
