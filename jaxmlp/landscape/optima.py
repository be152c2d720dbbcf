"""`find_optima`, and the table of distinct optima that it returns."""

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxmlp._util import (
    ArrayLike,
    FilePath,
    Key,
    Summarized,
    Summary,
    as_result,
    checks,
    class_codes,
    entry_point,
    is_text,
    trees,
)
from jaxmlp.core import (
    Activation,
    AnyModel,
    Likelihood,
    Network,
    PenaltyLike,
    as_likelihood,
    as_stack,
    init,
    layer_sizes,
    refuse_varying,
)
from jaxmlp.landscape import census
from jaxmlp.landscape.curvature import (
    SATURATED,
    has_way_down,
    is_unbounded,
    unit_diagnostics,
    with_curvature,
)
from jaxmlp.landscape.evaluator import Landscape, cluster, group_points, loss_tolerance
from jaxmlp.likelihoods import Classes, ignores_shift, link_of
from jaxmlp.optimizers import OptimizerLike
from jaxmlp.runtime import Interrupted, Supervisor, check_model

UNCONVERGED, UNBOUNDED = -1, -2  # in place of an optimum's number, for a start that reached none
SIMILAR = 0.01  # the default `function_tolerance`, as a share of the range of the targets
LAST_DIGIT = 1e-6  # of a printed objective
HEADINGS = {"count": "starts", "gradient_norm": "gradient"}
FORMATS = {"objective": ".6f", "share": ".1%", "gradient_norm": ".0e", "least_eigenvalue": ".1e"}


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class Optima(Summarized):
    """The distinct stationary points that were reached, best first. It prints as a table.

    Attributes:
        networks: a float64 stack, one per optimum. Each is a point that a start reached.
        objective, gradient_norm: (optima,), of those. At a kink, of the shortest subgradient.
        count: (optima,), the starts that reached each.
        live_units: (optima,), the hidden units that `simplify` leaves; None for a `Model`.
        eigenvalues: (optima, parameters), of the Hessian, rising. A softmax's common shifts are
            left out, and the curvature across a kink is infinite.
        kind: "minimum" (strict), "flat" (in some direction, such as a dead unit's bias) or
            "saddle".
        index: (optima,), the directions of negative curvature. Only a saddle has any.
        way_down: (optima,), whether a flat optimum's valley was found to hold a saddle elsewhere.
        function: (optima,). Optima with the same number make nearly the same predictions.
        of_start: (starts,), each start's optimum; -1 if unconverged, and -2 if unbounded.
        lowest_unlisted: the least objective among those starts; infinite if there are none.
        classes: the labels that the codes 0, 1, ... stand for; None if y holds numbers.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(3,), starts=64, penalty=0.01)
    >>> int(optima.count.sum()) + optima.unconverged + optima.unbounded
    64
    """

    networks: AnyModel
    objective: np.ndarray
    count: np.ndarray
    live_units: np.ndarray | None
    gradient_norm: np.ndarray
    eigenvalues: np.ndarray
    kind: np.ndarray
    function: np.ndarray
    of_start: np.ndarray
    index: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    way_down: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    lowest_unlisted: float = np.inf
    classes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.objective)

    @property
    def share(self) -> np.ndarray:
        """(optima,), of all starts."""
        return self.count / len(self.of_start)

    @property
    def unconverged(self) -> int:
        """The starts that reached no stationary point."""
        return int(np.sum(self.of_start == UNCONVERGED))

    @property
    def unbounded(self) -> int:
        """The starts whose weights run off to infinity."""
        return int(np.sum(self.of_start == UNBOUNDED))

    @property
    def chance_of_new(self) -> float:
        """That one more start finds a new optimum: (optima seen once + 1) / (starts + 1).

        This is the Good-Turing estimate, with one added so that it never claims certainty.
        """
        return float((np.sum(self.count == 1) + 1) / (len(self.of_start) + 1))

    @property
    def table(self) -> dict[str, np.ndarray]:
        """A dict of (optima,) arrays, which `pandas.DataFrame` takes."""
        columns = {
            "objective": self.objective,
            "count": self.count,
            "share": self.share,
            "live_units": self.live_units,
            "kind": self.kind,
            "index": self.index,
            "way_down": self.way_down,
            "kinks": np.isinf(self.eigenvalues).sum(axis=1),
            "function": self.function,
            "gradient_norm": self.gradient_norm,
            "least_eigenvalue": self.eigenvalues[:, 0],
        }
        return {name: column for name, column in columns.items() if column is not None}

    def _summary(self) -> Summary:
        rows = {"starts": f"{len(self.of_start):,}"}
        if self.unconverged:
            rows["unconverged"] = f"{self.unconverged:,} (more steps may help)"
        if self.unbounded:
            rows["unbounded"] = f"{self.unbounded:,} (a penalty on all weights keeps them finite)"
        if len(self) and self.lowest_unlisted < self.objective[0] - LAST_DIGIT:
            rows["lower, but not listed"] = f"{self.lowest_unlisted:.6f} (one of those starts)"
        rows["chance of a new one"] = f"{self.chance_of_new:.2g}"
        table = self.table | {"way_down": np.where(self.way_down, "yes", "")}
        columns = {
            HEADINGS.get(name, name.replace("_", " ")): [
                format(value, FORMATS.get(name, "")) for value in column
            ]
            for name, column in table.items()
            if name not in ("way_down", "kinks") or column.astype(bool).any()
        }
        noun = "optimum" if len(self) == 1 else "optima"
        title = f"{len(self):,} {noun} of {self.networks.describe()}"
        return Summary(title, rows, columns if len(self) else None)


@entry_point
def find_optima(
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    *,
    hidden: tuple[int, ...] | None = None,
    starts: int | AnyModel = 1024,
    penalty: PenaltyLike = 0.0,
    activation: Activation | None = None,
    scale: float | str | None = None,
    optimizer: OptimizerLike | None = None,
    steps: int = 5_000,
    function_tolerance: float | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    key: Key = 0,
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Optima:
    """Train from many starts in float64, and tabulate the distinct optima of `objective`.

    Starts are one optimum if they end with the same objective, and compute the same function.
    On a kink, as of ReLU units, a point counts if zero is in its subgradient. Nothing is
    rescaled, and JAX's settings stay as they are.

    Args:
        x, y: (cases, inputs), and (cases,) or (cases, targets). Labels that are text are
            numbered in sorted order.
        starts: how many to draw, or your own stack of `Network`s or `Model`s.
        hidden, activation, scale: for drawn starts; (3,), "tanh" and 1.0 by default. See `init`.
        optimizer: takes up to `steps`. By default Levenberg-Marquardt, BFGS or L-BFGS, as suits
            the model. Starts that have not settled go on with BFGS, and then Newton's method.
        function_tolerance: how closely the predictions of "similar" optima agree on every case.
            By default 1% of the range of y, or 0.01 in probability.

    The other arguments are those of `train`.

    Raises:
        Interrupted: on Ctrl-C, with the starts' `run` so far. Its `last` can serve as `starts`.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(3,), starts=64, penalty=0.01)
    >>> int(optima.live_units[0])
    2
    """
    with Supervisor(time_limit, progress, checkpoint) as supervisor, jax.enable_x64(True):
        checks.positive("function_tolerance", function_tolerance, or_zero=True)
        likelihood = as_likelihood(likelihood)
        refuse_varying("find_optima", x=x, y=y, likelihood=likelihood, sample_weight=sample_weight)
        link, classes = link_of(likelihood), None
        if is_text(y) and isinstance(link, Classes):
            classes = np.unique(np.asarray(y, str))
            link.check_labels(classes, 1)
            y = class_codes(classes, y)
        if isinstance(starts, AnyModel) and (hidden, activation, scale) != (None, None, None):
            raise ValueError("Your own starts fix hidden, activation and scale. Leave those out.")
        if not isinstance(starts, AnyModel):
            x, y = checks.numbers("x", x), checks.numbers("y", y)
            hidden = layer_sizes("hidden", (3,) if hidden is None else hidden)
            inputs = x.shape[1] if x.ndim > 1 else 1
            codes = max(int(np.max(y[np.isfinite(y)], initial=0)) + 1, 2)
            sizes = inputs, *hidden, link.output_count(math.prod(y.shape[1:]), codes)
            count = checks.count("starts", starts)
            scale = 1.0 if scale is None else scale
            starts = init(key, sizes, members=count, activation=activation or "tanh", scale=scale)
        nets = as_stack(starts, dtype=np.float64)
        optimizer = census.default_optimizer(nets) if optimizer is None else optimizer
        data = x, y, likelihood, penalty, sample_weight, offset
        landscape = Landscape(nets, *data, supervisor, optimizer, steps, key)
        cases = landscape.problem.cases
        check_model(nets, cases.x, likelihood)
        if classes is None and isinstance(link, Classes):
            classes = np.arange(link.class_count(nets.output_count(cases.x)))
        ends = census.train_starts(landscape, nets, steps)
    if supervisor.interrupted:
        raise Interrupted(ends.run)
    if function_tolerance is None:
        function_tolerance = SIMILAR * (1 if ignores_shift(likelihood) else float(np.ptp(cases.y)))
    try:
        with jax.enable_x64(True):
            return replace(_tabulate(landscape, ends, function_tolerance), classes=classes)
    except KeyboardInterrupt:  # a Hessian for each optimum can take long, so this is not awaited
        raise Interrupted(ends.run) from None


def _group_starts(landscape: Landscape, ends: census.Endpoints) -> tuple[np.ndarray, np.ndarray]:
    """Each start's group, lowest first; and each group's start with the smallest gradient."""
    # A start that is far out, and that polishing could not settle, is still on its way.
    is_far = abs(ends.points.vector * landscape.is_free).max(axis=1) > SATURATED
    escaping = landscape.has_unpenalised_weights & ends.unpolished & is_far
    of_start = np.where(escaping, UNBOUNDED, UNCONVERGED)

    starts = np.flatnonzero(ends.stationary & ~escaping)
    starts = starts[np.argsort(ends.points.loss[starts], kind="stable")]
    # A kink can lie anywhere between two cases at the same loss, so there only the cases count.
    of_start[starts] = group_points(trees.take(ends.points, starts), between_cases=ends.smooth)
    starts = starts[np.argsort([ends.bundles[start].norm for start in starts], kind="stable")]
    return of_start, starts[np.unique(of_start[starts], return_index=True)[1]]


def _tabulate(landscape: Landscape, ends: census.Endpoints, function_tolerance: float) -> Optima:
    """Classify one start of each group, and leave out those on their way to infinity."""
    of_start, starts = _group_starts(landscape, ends)
    units = landscape.map(unit_diagnostics, ends.points.vector[starts])
    # The directions across kinks have no eigenvalue, and keep an infinite one.
    eigenvalues = np.full((len(starts), landscape.basis.shape[1]), np.inf)
    bounded, kinds, indices, ways_down = np.zeros(len(starts), bool), [], [], []
    for i, start in enumerate(starts):  # one at a time, since eigenvectors take much memory
        optimum = with_curvature(landscape, ends.bundles[start])
        if not (landscape.has_unpenalised_weights and is_unbounded(optimum, trees.take(units, i))):
            bounded[i] = True
            eigenvalues[i, : len(optimum.eigenvalues)] = optimum.eigenvalues
            kinds.append(optimum.kind)
            indices.append(optimum.index)
            ways_down.append(has_way_down(landscape, optimum))
    numbers = np.where(bounded, np.cumsum(bounded) - 1, UNBOUNDED)
    of_start[of_start >= 0] = numbers[of_start[of_start >= 0]]
    starts, units, eigenvalues = trees.take((starts, units, eigenvalues), bounded)

    losses, total = ends.points.loss, landscape.total_weight
    stalled = losses[of_start == UNCONVERGED].min(initial=np.inf)
    if len(starts) and stalled < (best := losses[starts[0]]) - loss_tolerance(best):
        checks.warn(
            f"A start that did not converge reached {stalled * total:.8g}, which is below "
            f"the best optimum listed, {best * total:.8g}. Allow more steps or time."
        )
    predictions = np.asarray(units.predictions[:, landscape.problem.estimation > 0])
    predictions = predictions.reshape(len(starts), math.prod(predictions.shape[1:]))
    has_units = isinstance(landscape.template, Network)
    return Optima(
        networks=landscape.models(ends.points.vector[starts]),
        objective=losses[starts] * total,
        count=np.bincount(of_start[of_start >= 0], minlength=len(starts)),
        live_units=np.asarray(units.live_units) if has_units else None,
        gradient_norm=np.array([ends.bundles[start].norm for start in starts]) * total,
        eigenvalues=eigenvalues * total,
        kind=np.array(kinds, str),
        function=cluster(predictions, function_tolerance),
        of_start=of_start,
        index=np.array(indices, int),
        way_down=np.array(ways_down, bool),
        lowest_unlisted=float(losses[of_start < 0].min(initial=np.inf) * total),
    )
