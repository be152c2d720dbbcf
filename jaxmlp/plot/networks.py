"""Pictures of one network."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxmlp._util import TableLike
from jaxmlp.core import (
    ACTIVATIONS,
    Activation,
    Network,
    activation_function,
    activation_name,
    features,
    is_stack,
    needs_network,
)
from jaxmlp.plot import style

MAX_UNITS = 24  # drawn per layer; more would overlap
MAX_LEGEND_ENTRIES = 6  # more would hide the curves


def _check_single(net: Network) -> None:
    needs_network("This plot", net)
    if is_stack(net):
        raise ValueError("This plot shows one network. Pick a member, such as nets[0].")


def network(net: Network, *, ax: Axes | None = None) -> Axes:
    """The units and connections, up to 24 units a layer. Width is size; dashed is negative.

    >>> ax = jm.plot.network(jm.init(0, (2, 4, 1)))
    """
    _check_single(net)
    ax = style.axes(ax)
    shown = [min(size, MAX_UNITS) for size in net.sizes]
    heights = [(count - 1) / 2 - np.arange(count) for count in shown]
    largest = max(np.abs(w).max(initial=1e-30) for w in net.weights)
    for layer, weights in enumerate(net.weights):
        values = np.asarray(weights)[: shown[layer], : shown[layer + 1]].ravel()
        lines = LineCollection(
            [[(layer, a), (layer + 1, b)] for a in heights[layer] for b in heights[layer + 1]],
            colors=[style.BLUE if value >= 0 else style.RED for value in values],
            linestyles=["-" if value >= 0 else "--" for value in values],
            linewidths=(0.3 + 2.5 * abs(values) / largest) * min(1, 8 / max(shown)),
        )
        ax.add_collection(lines)
    for layer, height in enumerate(heights):
        size = min(500, 20_000 / max(shown) ** 2)
        ax.scatter(np.full(len(height), layer), height, size, "white", edgecolors="black", zorder=3)
    roles = ["in", *[style.escape(activation_name(net.activation))] * (len(shown) - 2), "out"]
    ax.set_xticks(range(len(shown)), [f"{size} {role}" for size, role in zip(net.sizes, roles)])
    ax.set(yticks=[], frame_on=False)
    ax.tick_params(length=0)
    ax.margins(0.12)
    return ax


def activations(
    functions: Sequence[Activation] = tuple(ACTIVATIONS), *, ax: Axes | None = None
) -> Axes:
    """Activation functions on (-3, 3); by default, all that are built in.

    >>> ax = jm.plot.activations(["tanh", jnp.sin])
    """
    ax = style.axes(ax)
    a = np.linspace(-3, 3, 241)
    for i, function in enumerate([functions] if isinstance(functions, str) else functions):
        label = style.escape(activation_name(function))
        ax.plot(a, activation_function(function)(a), label=label, **style.line_style(i))
    ax.grid(color="0.92")
    return style.label_axes(ax, "summed input, a", "value, z")


def basis_functions(net: Network, x: TableLike, *, ax: Axes | None = None) -> Axes:
    """The last hidden layer's units over the range of `x`, (cases, 1).

    >>> ax = jm.plot.basis_functions(jm.init(0, (1, 3, 1), scale=3.0), [0.0, 1.0])
    """
    _check_single(net)
    grid = style.grid_over(style.single_input(x))
    ax = style.axes(ax)
    units = np.asarray(features(net, grid)).T
    for j, values in enumerate(units):
        ax.plot(grid, values, label=f"unit {j + 1}", **style.line_style(j))
    return style.label_axes(
        ax, "x", "value of hidden unit", legend=0 < len(units) <= MAX_LEGEND_ENTRIES
    )
