"""Whether a member's objective has blown up.

With Adam, or a bounded loss, it can do so and stay finite. But healthy runs have brief spikes too.
So the objective must be far above its first value, and stay there.
"""

import jax.numpy as jnp

from jaxmlp._src.base.state import Progress
from jaxmlp._src.base.types import Array, Numeric

FAR = 2  # times the size of the first value
SMALLEST_SIZE = 0.5  # that a first value counts as: the Gaussian loss of a standardised target
LASTING_STEPS = 30  # three checks, at their usual spacing
LASTING_CHECKS = 4  # in a stream, where one odd batch spoils a whole check


def watch_divergence(
    old: Progress,
    step: Array,
    value: Array,
    check_every: Array,
    ending: Array,
    baseline: Numeric | None,
) -> tuple[Progress, Array]:
    """The progress after a check that found the objective at `value`, and whether it has diverged.

    `ending` says that this is the final check. A `baseline` is a value to which the objective may
    rise for good reasons.
    """
    first = jnp.where(step == 0, value, old.first_value)
    first = first if baseline is None else jnp.fmax(first, baseline)
    blown_up = value > first + FAR * jnp.maximum(jnp.abs(first), SMALLEST_SIZE)
    # A check after a long pause still sees just one spike.
    since = jnp.minimum(step - old.steps_taken, check_every)
    steps = jnp.where(value <= first, 0, old.blown_up_steps + jnp.where(blown_up, since, 0))

    lasting = ending | (steps >= LASTING_STEPS)
    if baseline is not None:
        lasting &= (steps > LASTING_CHECKS * check_every) | (steps == step)
    diverged = ~jnp.isfinite(value) | (blown_up & lasting)
    return old._replace(first_value=first, blown_up_steps=steps), diverged
