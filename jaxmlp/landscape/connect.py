"""`connect`: a low, curved path between two optima, with its highest point on a saddle."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxmlp._util import ArrayLike, Summarized, Summary, as_result, checks, entry_point
from jaxmlp.core import AnyModel, Likelihood, PenaltyLike, as_stack, is_stack, to_vectors
from jaxmlp.landscape import following, strings
from jaxmlp.landscape.align import check_pairs, with_same_parameters
from jaxmlp.landscape.curvature import stationary_points, valley_points
from jaxmlp.landscape.evaluator import Landscape, loss_tolerance
from jaxmlp.runtime import Supervisor

ATTEMPTS = 4  # to pin a path to its saddles; each costs about as much as the first relaxation
MAX_OVERSHOOT = 0.1  # how far above a path's top still counts as on it, as a share of its range
NEAR = 1.5  # in spacings; a saddle so near to its image counts as on the path, however high
SHORTENED = 0.8  # a path that keeps less of its length without its loops is relaxed again
SETTLING_ROUNDS = 2  # of descent alone, at the end
SETTLING_STEP = strings.MAX_STEP / 3  # short, so that the spacing stays nearly even


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class CurvedPath(Summarized):
    """What `connect` returns, in float64. For stacks of pairs, all have a leading axis of pairs.

    Attributes:
        networks: a stack of `points`, from `a` to a copy of `b`.
        objective: (points,), of those.
        position: (points,), the share of the path's length that lies behind each.
        straight: (points,), the objective at even steps along the line to the nearest copy.
        saddle: the highest of `networks`.
        is_saddle: whether that is stationary, with exactly one direction of negative curvature.
            On a path that has no barrier, the highest point is an end.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(1,), starts=64, penalty=0.01, scale=5.0)
    >>> a, b = optima.networks[:2]
    >>> jm.connect(a, b, x, y, "gaussian", 0.01).networks
    Network(sizes=(1, 1, 1), tanh, members=101)
    """

    networks: AnyModel
    objective: np.ndarray
    position: np.ndarray
    straight: np.ndarray
    saddle: AnyModel
    is_saddle: np.ndarray

    def _summary(self) -> Summary:
        curved, straight = np.atleast_2d(self.objective, self.straight)
        values = {
            "a": curved[:, 0],
            "b": curved[:, -1],
            "highest": curved.max(axis=1),
            "highest if straight": straight.max(axis=1),
        }
        columns = {name: [f"{value:.6f}" for value in column] for name, column in values.items()}
        columns["at a saddle"] = ["yes" if yes else "no" for yes in np.atleast_1d(self.is_saddle)]
        title = "A path" if self.objective.ndim == 1 else f"{len(curved):,} paths"
        return Summary(f"{title} of {curved.shape[1]} points", {}, columns)


@entry_point
def connect(
    a: AnyModel,
    b: AnyModel,
    x: ArrayLike,
    y: ArrayLike,
    likelihood: Likelihood | str,
    penalty: PenaltyLike = 0.0,
    *,
    points: int = 101,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> CurvedPath:
    """A low path of `objective` from `a` to `b`, with its highest point refined to a saddle.

    A `Network` `b` is aligned with `a` first, and the two may differ in width. The line between
    them then slides downhill by the string method, in float64, and may come to pass through
    other minima. Detours between copies of one point are cut out, so the path may end at another
    copy of `b`. Stacks pair up. It warns if a barrier's top could not be refined.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", hidden=(1,), starts=64, penalty=0.01, scale=5.0)
    >>> a, b = optima.networks[:2]
    >>> path = jm.connect(a, b, x, y, "gaussian", 0.01)
    >>> bool(path.objective.max() < path.straight.max())
    True
    """
    with Supervisor(time_limit, progress, None) as supervisor, jax.enable_x64(True):
        a, b = with_same_parameters(a, b)
        check_pairs(a, b)
        stacked = is_stack(a) or is_stack(b)
        points = checks.count("points", points, 3)
        a, b = as_stack(a, dtype=np.float64), as_stack(b, dtype=np.float64)
        landscape = Landscape(a, x, y, likelihood, penalty, sample_weight, offset, supervisor)
        first, last = np.broadcast_arrays(to_vectors(a), to_vectors(b))
        checks.finite("a or b", np.array([first, last]), "Leave out members that diverged.")

        # Half the images find the path, and the other half go where it needs them.
        coarse = strings.straight_strings(landscape, first, last, max(3, (points + 1) // 2))
        paths, pinned = _relax_onto_saddles(landscape, coarse)
        paths, pinned = strings.add_images(landscape, paths, pinned, points)

        losses = landscape.losses(paths)
        straight_losses = landscape.losses(strings.straight_strings(landscape, first, last, points))
        overshoot = strings.overshoots(landscape, paths).max()
    if supervisor.interrupted:
        raise KeyboardInterrupt
    tops, unrefined = _tops(losses, pinned)
    if unrefined.any():
        checks.warn(
            f"The top of {unrefined.sum():,} of {len(unrefined):,} paths is not a saddle: see "
            "is_saddle. More points or time may help, unless it lies on a kink or in a flat valley."
        )
    if overshoot > MAX_OVERSHOOT:
        checks.warn(
            f"Between two of a path's points, the line rises {overshoot:.0%} of the barrier above "
            "the path's top. Allow more points."
        )
    arcs = strings.arc_lengths(paths)
    arcs[arcs[:, -1] == 0] = np.arange(points)  # a path of no length gets even steps
    pairs = slice(None) if stacked else 0
    return CurvedPath(
        networks=landscape.models(paths[pairs]),
        objective=losses[pairs] * landscape.total_weight,
        position=(arcs / arcs[:, -1:])[pairs],
        straight=straight_losses[pairs] * landscape.total_weight,
        saddle=landscape.models(paths[tops][pairs]),
        is_saddle=np.asarray(pinned[tops][pairs]),
    )


def _relax_onto_saddles(landscape: Landscape, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paths, and which of their images are saddles.

    A string is slow to find its saddles by itself. So it is pinned to those that climbs from it
    reach, and then relaxes again.
    """

    def report(attempt: int, done: float, images: int) -> None:
        landscape.supervisor.report("connecting", (attempt + done) / (1 + ATTEMPTS), images)

    paths, pinned = strings.relax(landscape, lines, partial(report, 0))
    rows = np.arange(len(paths))  # the paths that are still being worked on
    unrefined = np.ones(len(paths), bool)
    for attempt in range(1, 1 + ATTEMPTS):
        if landscape.out_of_time:
            break
        direct = np.array([strings.remove_loops(landscape, path) for path in paths[rows]])
        had_loops = strings.spacing(direct) < SHORTENED * strings.spacing(paths[rows])
        again = unrefined[rows] | had_loops
        rows = rows[again]
        if not len(rows):
            break
        new, pins = _pin_to_saddles(landscape, direct[again])
        new, pins = strings.relax(landscape, new, partial(report, attempt), pins)
        # Spacing them evenly has lifted the images off the valley's floor, wherever it curves.
        for _ in range(SETTLING_ROUNDS):
            new = strings.descend_images(landscape, new, pins, SETTLING_STEP)
        paths[rows], pinned[rows] = new, pins
        _, unrefined = _tops(landscape.losses(paths), pinned)
    return paths, pinned


def _pin_to_saddles(landscape: Landscape, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move an image at each ridge to the saddle on it. Returns the paths and their pins."""
    losses = landscape.losses(paths)
    max_loss = losses.max(axis=1) + MAX_OVERSHOOT * np.ptp(losses, axis=1)
    max_distance = NEAR * strings.spacing(paths)
    rows, images, reached = strings.climb_ridges(landscape, paths)

    paths, pinned = paths.copy(), np.zeros(paths.shape[:2], bool)
    for i, found in stationary_points(landscape, landscape.evaluate(reached)):
        row, image = rows[i], max(images[i], 1)  # the ends must stay
        too_far = np.linalg.norm(found.vector - paths[row, image]) > max_distance[row]
        if too_far and found.loss > max_loss[row]:
            continue
        # A climb into a flat valley tends to end where its minima turn into saddles.
        parts = list(valley_points(landscape, found)) or [found]
        if saddles := [part for part in parts if part.index == 1]:
            nearest = np.argmin([np.linalg.norm(one.vector - found.vector) for one in saddles])
            paths[row, image] = following.polish(landscape, [saddles[nearest]])[0]
            pinned[row, image] = True
    return paths, pinned


def _tops(losses: np.ndarray, pinned: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The index of each path's highest image, and whether that is a barrier but no saddle.

    A saddle wins a tie, as with its own flat valley.
    """
    tops = np.arange(len(losses)), np.argmax(losses + pinned * loss_tolerance(losses), axis=1)
    higher_end = np.maximum(losses[:, 0], losses[:, -1])
    has_barrier = losses.max(axis=1) > higher_end + loss_tolerance(higher_end)
    return tops, has_barrier & ~pinned[tops]
