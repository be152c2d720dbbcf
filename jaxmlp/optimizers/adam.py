"""Adam: gradient descent along a running mean of the gradient, over its root mean square."""

from typing import Any, cast

import optax

from jaxmlp._util import Array, as_record
from jaxmlp.core import AnyModel, GradientDescent, Optimizer, PerLayer, checked_step_size

# The tiny term under the root changes no step, but keeps its derivative finite at a gradient of 0.
MOMENTS = optax.scale_by_adam(eps_root=1e-30)


@as_record
class Adam(GradientDescent):
    name = "adam"
    patience = 1_000  # its plateaus are about a tenth as long as plain descent's

    def init(self, key: Array, net: AnyModel) -> tuple[Array, Any]:
        taken, _ = super().init(key, net)
        return taken, MOMENTS.init(cast(optax.Params, net))

    def direction(self, gradient: Any, memory: Any) -> tuple[Any, Any]:
        return MOMENTS.update(gradient, memory)


def adam(step_size: PerLayer = 0.01) -> Optimizer:
    """Adam (Kingma and Ba 2015) with β = (0.9, 0.999). `step_size` is as in `gradient_descent`.

    >>> x, y = jm.noisy_sine(0)
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", jm.adam(), steps=100)
    """
    return Adam(checked_step_size(step_size))
