"""The fingerprint of the user's schedules, or of an optax transformation. See probe.py."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, holds_own_code, trees
from jaxmlp.core import AnyModel, Optimizer, Schedule, first_value, is_per_member, update_trace
from jaxmlp.optimizers import Optax
from jaxmlp.runtime import probe
from jaxmlp.runtime.probe import Fingerprint

DIRECTIONS = "optimizer.directions"  # the one part that no step size affects
FIRST_STEPS = 32  # taken one after another, so that averages and accumulation show
LATER_STEPS = 128  # spread over the run, so that schedules show
COUNTERS = "count", "step", "step_count", "gradient_step"  # optax's names for the step
SHOWN_ENTRIES = 4  # of each array's update; more would only make files larger
GRADIENT_SIZES = 1e-4, 1e2  # wide enough that most thresholds and epsilons act


def of_optimizer(optimizer: Optimizer, nets: AnyModel, steps: int) -> Fingerprint:
    """For a run of so many `steps`."""
    if not holds_own_code(optimizer):
        return {}
    last = max(steps - 1, 1)
    spread = (spacing(1, last, LATER_STEPS // 2) for spacing in (np.geomspace, np.linspace))
    at = np.concatenate([np.arange(FIRST_STEPS), *spread]).round().astype(np.int32)
    with trees.precision_of(nets):
        if not isinstance(optimizer, Optax):
            nodes = jax.tree.leaves(optimizer, lambda node: isinstance(node, Schedule))
            schedules = [node for node in nodes if isinstance(node, Schedule)]
            return probe.fingerprint(_schedule_values, schedules, at)
        rng, shapes = probe.numbers(), nets.member_shapes()
        net, *slopes = (probe.random_like(shapes, rng) for _ in range(3))
        low, high = np.log(GRADIENT_SIZES)
        sizes = np.exp(rng.uniform(low, high, (len(at), 1)))
        mixtures = (sizes * rng.normal(size=(len(at), 2))).astype(trees.float_type(nets))
        first = jax.tree.map(
            lambda leaf: np.asarray(first_value(leaf), mixtures.dtype),
            optimizer,
            is_leaf=is_per_member,
        )
        code = partial(update_trace, optimizer, nets)
        return probe.fingerprint(_optax_values, first, net, slopes, mixtures, at, code=code)


def _schedule_values(schedules: list[Schedule], at: Array) -> dict[str, Array]:
    return {f"optimizer.{i}": jax.vmap(node.function)(at) for i, node in enumerate(schedules)}


def _optax_values(
    optimizer: Optax, net: AnyModel, slopes: list[AnyModel], mixtures: Array, at: Array
) -> dict[str, Array]:
    """Its updates at one point, where each step's gradient is another mixture of two `slopes`."""

    def take_step(state: object, given: tuple[Array, Array]) -> tuple[object, tuple[Array, Array]]:
        mixture, step = given
        gradient = jax.tree.map(lambda a, b: mixture[0] * a + mixture[1] * b, *slopes)

        def bowl(point: AnyModel) -> Array:
            leaves = zip(*map(jax.tree.leaves, (point, net, gradient)))
            return 1 + sum(jnp.sum((w - w0) * (g + (w - w0) / 2)) for w, w0, g in leaves)

        def skip_ahead(path: jax.tree_util.KeyPath, leaf: Array) -> Array:
            counts = jax.tree_util.keystr(path[-1:], simple=True) in COUNTERS
            if not (counts and jnp.issubdtype(leaf.dtype, jnp.integer)):
                return leaf
            return jnp.where(step < FIRST_STEPS, leaf, step.astype(leaf.dtype))

        state = jax.tree.map_with_path(skip_ahead, state)
        updates, state = optimizer.updates(net, state, bowl(net), gradient, bowl)
        leaves = jax.tree.leaves(updates)
        length = jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in leaves))
        shown = jnp.concatenate([leaf.ravel()[:SHOWN_ENTRIES] for leaf in leaves])
        return state, (shown / length, length)

    first_state = optimizer.init(jnp.asarray(probe.ANY_KEY), net)
    _, (directions, lengths) = jax.lax.scan(take_step, first_state, (mixtures, at))
    return {DIRECTIONS: directions[:FIRST_STEPS], "optimizer.lengths": lengths}
