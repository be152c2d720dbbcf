"""The string method, which finds a path of steepest descent between two minima.

A string is a row of points, called images, whose two ends are fixed. Two steps alternate until it
keeps still: each image descends a little, and the images are spaced evenly along the string again.

Functions take many strings at once, as (strings, images, parameters). A mask `pinned`, of shape
(strings, images), tells which images are held in place, as on saddles. A link is the line between
two neighbouring images.
"""

from collections.abc import Callable

import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array
from jaxmlp.core import AnyModel, Objective
from jaxmlp.landscape import following
from jaxmlp.landscape.align import nearest_copy
from jaxmlp.landscape.evaluator import Landscape, loss_tolerance

MAX_ROUNDS = 40  # a string only has to come near its saddles, since climbs find them exactly
# In one round an image moves less than one spacing, so that it cannot pass its neighbours.
STEPS_PER_ROUND = 3
MAX_STEP = 0.3  # in spacings
CONVERGED_MOVE = 0.02  # in spacings; a string whose images all move less in a round is done
# A rough string is done when, in so many rounds, its mean loss falls by less than this share of
# its whole fall. After that its images only wander.
WATCH_EVERY, SMALL_FALL = 3, 0.005
JITTER = 1e-3  # in spacings; descent alone never leaves a plane of symmetry
CLIMB_STEPS = 150  # more would rescue few climbs, and the whole block waits for them
NEXT_IMAGES = 3  # so many images ahead may be close to an image without forming a loop

CORNER_CUT = 0.01  # a link that rises more above the top, as a share of the range, gets an image
# A new image moves less than half its link's length, so that it stays between its neighbours.
NEW_IMAGE_STEPS = 10
NEW_IMAGE_MAX_STEP = 0.04  # in lengths of the link


def straight_strings(landscape: Landscape, a: np.ndarray, b: np.ndarray, images: int) -> np.ndarray:
    """The lines from the points `a` to the nearest copies of the points `b`."""
    b = _nearest_copies(landscape, b, a)
    position = np.linspace(0, 1, images)[:, None]
    return (1 - position) * a[:, None] + position * b[:, None]


def _nearest_copies(landscape: Landscape, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    pairs = np.stack(np.broadcast_arrays(targets, vectors), axis=1)
    return landscape.map(_nearest_copy_of_second, pairs)


def _nearest_copy_of_second(objective: Objective, pair: AnyModel) -> Array:
    return ravel_pytree(nearest_copy(pair[1], pair[0], objective.likelihood))[0]


def arc_lengths(strings: np.ndarray) -> np.ndarray:
    """(strings, images): the distance of each image from the first, along its string."""
    link_lengths = np.linalg.norm(np.diff(strings, axis=1), axis=2)
    return np.pad(np.cumsum(link_lengths, axis=1), ((0, 0), (1, 0)))


def spacing(strings: np.ndarray) -> np.ndarray:
    """(strings,): the mean length of a link."""
    return arc_lengths(strings)[:, -1] / (strings.shape[1] - 1)


def descend_images(
    landscape: Landscape, strings: np.ndarray, pinned: np.ndarray, max_step: float = MAX_STEP
) -> np.ndarray:
    """The first step of a round. The ends and the pinned images stay."""
    free = ~pinned
    free[:, [0, -1]] = False
    max_steps = max_step * spacing(strings)[free.nonzero()[0]]
    moved = strings.copy()
    moved[free] = following.follow(landscape, strings[free], max_steps, STEPS_PER_ROUND)
    return moved


def reparametrize(strings: np.ndarray, pinned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The second step: space the images evenly by arc length, with linear interpolation.

    A pinned image keeps its point, and takes the place of the new image that is nearest to it.
    """
    count = strings.shape[1]
    arcs = arc_lengths(strings)
    # Where each new image lies, as a fractional index into the old ones.
    source = np.array(
        [np.interp(np.linspace(0, arc[-1], count), arc, np.arange(count)) for arc in arcs]
    )
    rows, old = np.nonzero(pinned)
    new = np.rint(arcs[rows, old] / spacing(strings)[rows]).astype(int).clip(1, count - 2)
    source[rows, new] = old
    pinned = np.zeros_like(pinned)
    pinned[rows, new] = True

    before = np.minimum(source.astype(int), count - 2)
    fraction = (source - before)[..., None]
    every = np.arange(len(strings))[:, None]
    return (1 - fraction) * strings[every, before] + fraction * strings[every, before + 1], pinned


def relax(
    landscape: Landscape,
    strings: np.ndarray,
    report: Callable[[float, int], None],
    pinned: np.ndarray | None = None,
    roughly: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Run the string method, and return the strings and their pins.

    Each round calls `report` with the share of the rounds that is done, and the moving images.
    `roughly` also ends a string once its loss has stopped falling, while its images still wander.
    """
    strings = strings.copy()
    pinned = np.zeros(strings.shape[:2], bool) if pinned is None else pinned.copy()
    moving = np.flatnonzero(spacing(strings) > 0)
    jitter = JITTER * np.random.default_rng(0).normal(size=strings.shape[2])
    strings[:, 1:-1] += spacing(strings)[:, None, None] * jitter * ~pinned[:, 1:-1, None]
    first_heights = landscape.losses(strings).mean(axis=1)
    heights = np.full(len(strings), np.inf)
    for done in range(MAX_ROUNDS):
        if not len(moving) or landscape.out_of_time:
            break
        report(done / MAX_ROUNDS, len(moving) * (strings.shape[1] - 2))
        old = strings[moving]
        descended = descend_images(landscape, old, pinned[moving])
        new, pinned[moving] = reparametrize(descended, pinned[moving])
        strings[moving] = new
        largest_move = np.linalg.norm(new - old, axis=2).max(axis=1)
        goes_on = largest_move > CONVERGED_MOVE * spacing(new)
        if roughly and done % WATCH_EVERY == 0:
            before, now = heights[moving], landscape.losses(new).mean(axis=1)
            heights[moving] = now
            goes_on &= before - now > SMALL_FALL * (first_heights[moving] - now)
        moving = moving[goes_on]
    return strings, pinned


def remove_loops(landscape: Landscape, string: np.ndarray) -> np.ndarray:
    """Where one string comes back to a copy of a point that it has passed, skip the detour."""
    link_length = spacing(string[None])[0]
    kept = [string[0]]
    ahead = string[1:]
    while len(ahead):
        copies = _nearest_copies(landscape, ahead, kept[-1])
        close = np.linalg.norm(copies - kept[-1], axis=1) <= link_length
        last_close = np.flatnonzero(close).max(initial=0)
        skipped = last_close if last_close > NEXT_IMAGES else 0
        kept.append(copies[skipped])
        ahead = ahead[skipped + 1 :]
    arc = arc_lengths(np.array([kept]))[0]
    even = np.linspace(0, arc[-1], len(string))
    return np.transpose([np.interp(even, arc, parameter) for parameter in np.transpose(kept)])


def overshoots(landscape: Landscape, strings: np.ndarray) -> np.ndarray:
    """How far the middle of each link rises above all images, as a share of their range."""
    losses = landscape.losses(strings)
    top = losses.max(axis=1, keepdims=True)
    loss_range = np.ptp(losses, axis=1)[:, None] + loss_tolerance(top)
    middles = (strings[:, 1:] + strings[:, :-1]) / 2
    return (landscape.losses(middles) - top) / loss_range


def add_images(
    landscape: Landscape, strings: np.ndarray, pinned: np.ndarray, images: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split links until there are `images`: those that cut corners first, then the longest."""
    every = np.arange(len(strings))
    while strings.shape[1] < images:
        overshoot = overshoots(landscape, strings)
        lengths = np.diff(arc_lengths(strings))
        cuts_corner = overshoot.max(axis=1) > CORNER_CUT
        links = np.where(cuts_corner, overshoot.argmax(axis=1), lengths.argmax(axis=1))
        middles = (strings[every, links] + strings[every, links + 1]) / 2
        max_step = NEW_IMAGE_MAX_STEP * lengths[every, links]
        new = following.follow(landscape, middles, max_step, NEW_IMAGE_STEPS)
        strings = _insert_after(strings, links, new)
        pinned = _insert_after(pinned, links, np.zeros(len(pinned), bool))
    return strings, pinned


def _insert_after(rows: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.array([np.insert(row, i + 1, new, 0) for row, i, new in zip(rows, places, values)])


def climb_ridges(landscape: Landscape, strings: np.ndarray) -> tuple[np.ndarray, ...]:
    """Climb towards a saddle from the middle of each link whose images descend away from it.

    Looking for local maxima of the images' losses would miss a low ridge on a slope. For each
    ridge it returns the string, the last image before it, and where the climb ended.
    """
    links = np.diff(strings, axis=1)
    moves = descend_images(landscape, strings, np.zeros(strings.shape[:2], bool)) - strings
    first_move = np.sum(moves[:, :-1] * links, axis=2)
    second_move = np.sum(moves[:, 1:] * links, axis=2)
    rows, images = np.nonzero((first_move <= 0) & (second_move >= 0) & (first_move < second_move))
    tangents = links[rows, images]
    middles = strings[rows, images] + tangents / 2
    max_step = MAX_STEP * spacing(strings)[rows]
    reached = following.follow(landscape, middles, max_step, CLIMB_STEPS, uphill=tangents)
    return rows, images, reached
