"""Update rules: state in, state out."""

from jaxmlp.optimizers.adam import adam
from jaxmlp.optimizers.curvature import (
    fisher_matrix,
    hessian_matrix,
    output_derivatives,
    output_jacobian,
    penalty_hessian,
)
from jaxmlp.optimizers.directions import (
    Bfgs,
    bfgs,
    conjugate_gradient,
    lbfgs,
)
from jaxmlp.optimizers.eigenvector_following import TINY, EigenvectorFollowing
from jaxmlp.optimizers.from_optax import Optax, OptimizerLike, from_optax
from jaxmlp.optimizers.lapack import eigh
from jaxmlp.optimizers.line_search import LineSearch
from jaxmlp.optimizers.newton import levenberg_marquardt, newton
from jaxmlp.optimizers.quadratic import newton_step, scaled_eigh
from jaxmlp.optimizers.solver import Expansion, Minimum, inverse_root, minimize
