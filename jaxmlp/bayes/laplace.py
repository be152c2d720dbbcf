"""Laplace's method: the Gaussian that has the posterior's curvature at an optimum."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

import jax
import numpy as np
from scipy.special import softmax

from jaxmlp._util import (
    Array,
    ArrayLike,
    Key,
    Summarized,
    Summary,
    as_result,
    checks,
    class_codes,
    entry_point,
    generator,
    programs,
    trees,
)
from jaxmlp.bayes import evidence
from jaxmlp.core import (
    CHUNK_CASES,
    DENSE_LIMIT,
    AnyModel,
    Batch,
    Likelihood,
    Objective,
    PenaltyLike,
    VectorLayout,
    as_likelihood,
    as_penalty,
    as_stack,
    cases_last,
    in_arrays,
    model_trace,
    needs_one_width,
    refuse_varying,
    to_vectors,
)
from jaxmlp.likelihoods import ignores_shift
from jaxmlp.optimizers import output_jacobian
from jaxmlp.runtime import checked_cases

# A Newton step that would gain more nats than this is longer than one posterior sd.
MAX_NEWTON_DECREASE = 0.5
MAX_LOG_COPIES = 700  # its exponential is near the largest float64
JACOBIAN_CASES = 4  # cases whose Jacobians are held at a time


class HasNetworks(Protocol):
    """A result that holds a stack of models, such as `Optima`."""

    @property
    def networks(self) -> AnyModel: ...


Stack: TypeAlias = AnyModel | HasNetworks


def networks_of(stack: Stack) -> AnyModel:
    return getattr(stack, "networks", stack)  # type: ignore[arg-type]


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class Laplace(Summarized):
    """What `laplace` returns. For a stack, each array has a leading member axis.

    Attributes:
        networks: the centre, or the stack of centres.
        log_evidence: log p(y | x), if this optimum and its copies held all the mass. It is NaN
            at a point that is no minimum.
        copies: how many distinct optima, made by permuting and flipping units, that counts.
        share: for `Optima`, each one's share of the starts; otherwise None.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(3,), starts=64, penalty=0.01)
    >>> round(float(jm.laplace(optima, x, y, "gaussian", 0.01).mass.sum()), 6)
    1.0
    """

    networks: AnyModel
    log_evidence: Array
    copies: Array
    share: Array | None
    _root: Array  # (parameters, parameters): times its transpose, the covariance
    _softmax: bool  # whether a shift of all the outputs together has no effect

    @property
    def mass(self) -> Array:
        """Each member's part of the posterior mass of them all; 0 for one that is no minimum."""
        return softmax(np.where(np.isnan(self.log_evidence), -np.inf, self.log_evidence))

    @property
    def covariance(self) -> Array:
        """(parameters, parameters), in the order of `jax.flatten_util.ravel_pytree`."""
        return self._root @ self._root.mT

    @entry_point
    def variance(self, x: ArrayLike) -> Array:
        """Of the linearised outputs, without noise: (cases, outputs). A softmax's are centred."""
        nets, roots = self._stacked()
        x = nets.shaped_inputs(np.asarray(x) if nets.takes_integers else checks.numbers("x", x))
        checks.finite("x", x)
        code = partial(model_trace, nets, x)
        with jax.enable_x64(True):
            variances = np.empty((len(nets), len(x), nets.output_count(x)))
            for first in range(0, len(x), JACOBIAN_CASES):
                # The last chunk wraps around, so that all have one shape and share a program.
                rows = np.arange(first, first + JACOBIAN_CASES) % len(x)
                chunk = np.moveaxis(x[rows], 0, -1).astype(nets.input_type(x))
                for i, (net, root) in enumerate(zip(nets, roots)):
                    # Jᵀ covariance J, for the Jacobian J: (outputs, parameters, cases)
                    jacobian = programs.call(output_jacobian, net, chunk, code=code)
                    if self._softmax:
                        jacobian = jacobian - jacobian.mean(axis=0)
                    variances[i, rows] = np.sum((root.T @ jacobian) ** 2, axis=1).T
        return variances if self.networks.stack_shape else variances[0]

    def draws(self, key: Key, count: int) -> AnyModel:
        """A stack of `count` from the Gaussian; or from the mixture of several, by their `mass`."""
        nets, roots = self._stacked()
        rng = generator(key, "laplace")
        components = rng.choice(len(nets), checks.count("count", count), p=np.ravel(self.mass))
        deviations = rng.standard_normal((len(components), nets.parameter_count))
        for i in np.unique(components):
            deviations[components == i] @= roots[i].T
        centres, layout = to_vectors(nets), VectorLayout.of(nets)
        flat = centres[components] + deviations
        return layout.unravel(flat.astype(trees.float_type(self.networks)))

    def _stacked(self) -> tuple[AnyModel, np.ndarray]:
        """The centres in float64 and the covariance roots, with a member axis even for one."""
        roots = np.reshape(self._root, (-1, *self._root.shape[-2:]))
        return as_stack(self.networks, dtype=np.float64), roots

    def _summary(self) -> Summary:
        rows: dict[str, object] = {"networks": self.networks.describe()}
        if not self.networks.stack_shape:
            rows["log evidence"] = f"{self.log_evidence:.3f}"
            rows["symmetric copies"] = f"{self.copies:,.6g}"
            return Summary("Laplace approximation", rows)
        order = np.argsort(-self.log_evidence, kind="stable")
        columns: dict[str, list[str] | np.ndarray] = {
            "member": order,
            "log evidence": [f"{value:.3f}" for value in self.log_evidence[order]],
            "copies": [f"{value:,.6g}" for value in self.copies[order]],
            "mass": [f"{value:.1%}" for value in self.mass[order]],
        }
        if self.share is not None:
            columns["share of starts"] = [f"{value:.1%}" for value in self.share[order]]
        return Summary("Laplace approximations, by posterior mass", rows, columns)


@entry_point
def laplace(
    net: Stack,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    fisher: bool = False,
    bias_range: float = 10.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Laplace:
    """The Gaussian approximation to the posterior at an optimum of `objective` (MacKay 1992).

    Nothing is rescaled or estimated, so give the likelihood its true noise level, here and in
    training. With H the Hessian of `objective`, the covariance is H⁻¹, and

        log evidence = log likelihood + log prior − ½ log det(H / 2π) + log copies.

    Args:
        net: a `Network` or `Model`, a stack, or `Optima`.
        penalty: λ makes each weight's prior Normal(0, 1 / 2λ). A quadratic function is likewise
            normalised for you; any other is taken to be minus a log density.
        fisher: whether the Fisher information stands in for the likelihood's Hessian. It has no
            negative curvature, which suits ReLU units and points that are only near an optimum.
        bias_range: each parameter that has no penalty, such as a bias, has a flat prior of
            density 1 / `bias_range`. For a `Network`'s hidden biases, which the data may leave
            free, it is instead the Gaussian of that height around the fitted value.

    The other arguments are those of `objective`.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(3,), starts=64, penalty=0.01)
    >>> lap = jm.laplace(optima.networks[0], x, y, "gaussian", 0.01)
    >>> lap.variance(x).shape, len(lap.draws(0, 50))
    ((100, 1), 50)
    """
    refuse_varying(
        "laplace", x=x, y=y, likelihood=likelihood, penalty=penalty,
        sample_weight=sample_weight, offset=offset,
    )  # fmt: skip
    checks.positive("bias_range", bias_range)
    given = networks_of(net)
    likelihood = as_likelihood(likelihood)
    needs_one_width("laplace", given)
    y = class_codes(getattr(net, "classes", None), y)
    nets = as_stack(given, dtype=np.float64)
    if (parameters := nets.parameter_count) > DENSE_LIMIT:
        raise ValueError(
            f"laplace needs the Hessian, so it takes up to {DENSE_LIMIT:,} parameters, not "
            f"{parameters:,}. Use fewer units, or posterior."
        )
    with jax.enable_x64(True):
        data = checked_cases(nets, x, y, likelihood, sample_weight, offset, padded=False)
        in_a_chunk = min(data.unpadded, CHUNK_CASES) * nets.unit_count(data.cases.x)
        size = 2 * np.float64().itemsize * parameters * (len(nets) * parameters + in_a_chunk)
        checks.fits_in_memory(size, "The Hessians", "Use fewer members or units.")
        batch = Batch(cases_last(data.cases), data.estimation)
        penalty = as_penalty(penalty, nets).sparing_fixed(nets, data.cases.x)
        objective = jax.tree.map(np.asarray, Objective(likelihood, penalty, batch))
        modes = evidence.approximate_modes(objective, nets, bias_range, fisher)
        log_mass, roots, decreases = map(np.array, zip(*modes))
    if np.isnan(log_mass).all():
        raise ValueError(
            "The objective curves downward here, so this is no minimum. Train on with lbfgs() on "
            "this same likelihood and penalty, or pass fisher=True."
        )
    if unconverged := np.sum(decreases > MAX_NEWTON_DECREASE):
        checks.warn(
            f"{unconverged:,} of {len(decreases):,} network(s) are not at an optimum: a Newton "
            f"step would gain up to {np.nanmax(decreases):.3g} nats. Train on with lbfgs() on this "
            "same likelihood and penalty."
        )
    roots[:, in_arrays(nets, penalty.fixed)] = 0
    log_copies = np.array([evidence.log_copies(member) for member in nets])
    copies = np.exp(np.minimum(log_copies, MAX_LOG_COPIES)).round()
    members = slice(None) if given.stack_shape else 0  # one network gets no member axis
    return Laplace(
        jax.device_get(given),
        (log_mass + log_copies)[members],
        copies[members],
        getattr(net, "share", None),
        roots[members],
        ignores_shift(likelihood),
    )
