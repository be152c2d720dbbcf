"""Which arrays of the user's parameters are weights, which are biases, and in which layer."""

import re
from collections.abc import Sequence

import jax

from jaxmlp.core import Group

BIAS = re.compile(r"(.*_)?(b|bias|biases|intercept)(_?\d*)", re.IGNORECASE)
WEIGHT = re.compile(r"(.*_)?(w|weights?|kernel|coef)_?\d*", re.IGNORECASE)
# Flax wraps each array in an object with one of these attributes, which is no name of its own.
WRAPPERS = tuple(map(jax.tree_util.GetAttrKey, ("value", "raw_value")))


def groups_of(
    key_paths: Sequence[jax.tree_util.KeyPath], shapes: Sequence[tuple[int, ...]]
) -> tuple[Group, ...]:
    """Each weight starts a layer, which the biases beside it join."""
    paths = [
        [jax.tree_util.keystr((step,), simple=True) for step in path if step not in WRAPPERS]
        for path in key_paths
    ]
    names = [next((step for step in reversed(path) if not step.isdigit()), "") for path in paths]
    biases = [_is_bias(name, shape, names) for name, shape in zip(names, shapes)]
    weights = [
        i
        for i, name in enumerate(names)
        if not biases[i] and (len(shapes[i]) > 1 or WEIGHT.fullmatch(name))
    ]
    groups: list[Group] = []
    without_bias = list(weights)
    for i, path in enumerate(paths):
        if i in weights:
            groups.append(Group(weights.index(i), "weight"))
            continue
        beside = [w for w in without_bias if paths[w][:-1] == path[:-1]]
        in_pair = bool(beside and path) and path[-1].isdigit()  # as in a (weights, bias) tuple
        if biases[i] or in_pair:
            candidates = beside or without_bias
            groups.append(Group(weights.index(candidates[0]) if candidates else 0, "bias"))
            without_bias = [w for w in without_bias if w not in candidates[:1]]
        else:  # it joins the layer of the weight before it
            groups.append(Group(max(sum(w < i for w in weights) - 1, 0), "other"))
    return tuple(groups)


def _is_bias(name: str, shape: tuple[int, ...], names: list[str]) -> bool:
    """A vector with a bias's name. It may have more axes of length 1, to be broadcast along."""
    match = BIAS.fullmatch(name)
    if match is None or sum(length > 1 for length in shape) > 1:
        return False
    prefix, word, suffix = match.groups("")
    if len(shape) < 2 or len(word) > 1:
        return True
    # A b of this shape may also be a thin matrix, as in x @ A @ B. One sign of that is too few.
    is_capital = word.isupper()
    follows_an_a = prefix + ("A" if is_capital else "a") + suffix in names
    is_column = shape[0] > 1
    return is_capital + follows_an_a + is_column < 2
