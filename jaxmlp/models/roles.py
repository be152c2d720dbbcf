"""Which arrays of the user's parameters are weights, which are biases, and in which layer."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from jaxmlp.core import Group

BIAS = re.compile(r"(.*_)?(b|bias|biases|intercept)(_?\d*)", re.IGNORECASE)
WEIGHT = re.compile(r"(.*_)?(w|weights?|kernel|coef)_?\d*", re.IGNORECASE)
# Equinox and PyTorch call the gain of a normalisation `weight`, so only its place tells it.
NORM_CLASS = re.compile(r"((Layer|RMS|Group|Batch|Instance)Norm|LayerScale)(\dd)?(_\d+)?", re.I)
NORM_NAME = re.compile(r"(norm|(^|[^a-z])(ln|gn|bn|rms))(_?(\d+|f))?($|[^a-z])", re.IGNORECASE)
# Flax wraps each array in an object with one of these attributes, which is no name of its own.
WRAPPERS = tuple(map(jax.tree_util.GetAttrKey, ("value", "raw_value")))


def groups_of(
    params: object, arrays: Mapping[jax.tree_util.KeyPath, tuple[int, ...]]
) -> tuple[Group, ...]:
    """For the `arrays` of these shapes. Each weight starts a layer, which biases beside it join."""
    shapes, holders = list(arrays.values()), _holders(params)
    paths = [
        [jax.tree_util.keystr((step,), simple=True) for step in path if step not in WRAPPERS]
        for path in arrays
    ]
    names = [next((step for step in reversed(path) if not step.isdigit()), "") for path in paths]
    of_norms = [
        _belongs_to_norm(holders[key], path, shape)
        for key, path, shape in zip(arrays, paths, shapes)
    ]
    biases = [_is_bias(name, shape, names) for name, shape in zip(names, shapes)]
    weights = [
        i
        for i, name in enumerate(names)
        if not (biases[i] or of_norms[i]) and (len(shapes[i]) > 1 or WEIGHT.fullmatch(name))
    ]
    groups: list[Group] = []
    without_bias = list(weights)
    for i, path in enumerate(paths):
        if i in weights:
            groups.append(Group(weights.index(i), "weight"))
            continue
        beside = [w for w in without_bias if paths[w][:-1] == path[:-1]]
        in_pair = bool(beside and path) and path[-1].isdigit()  # as in a (weights, bias) tuple
        if (biases[i] or in_pair) and not of_norms[i]:
            candidates = beside or without_bias
            groups.append(Group(weights.index(candidates[0]) if candidates else 0, "bias"))
            without_bias = [w for w in without_bias if w not in candidates[:1]]
        else:  # it joins the layer of the weight before it
            layer = max(sum(w < i for w in weights) - 1, 0)
            groups.append(Group(layer, "bias" if biases[i] else "gain" if of_norms[i] else "other"))
    return tuple(groups)


def _holders(params: object) -> dict[jax.tree_util.KeyPath, str]:
    """For the path of each leaf, the name of the class that holds it."""

    def classes(node: Any, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if node.node_data() is None:
            yield above
        for child in node.children():
            yield from classes(child, (*above, node.node_data()[0].__name__))

    leaves, structure = jax.tree.flatten_with_path(params)
    holders = {}
    for (path, _), names in zip(leaves, classes(structure, ())):
        unwrapped = [name for name, step in zip(names, path) if step not in WRAPPERS]
        holders[path] = unwrapped[-1] if unwrapped else ""
    return holders


def _belongs_to_norm(holder: str, path: list[str], shape: tuple[int, ...]) -> bool:
    """By its class, which Flax Linen writes in the path; or, for a vector, by the last names."""
    if any(map(NORM_CLASS.fullmatch, (holder, *path[-2:-1]))):
        return True
    names = [step for step in path if not step.isdigit()][-2:]
    may_be_matrix = len(shape) == 2 or not _is_vector(shape)
    return not may_be_matrix and any(map(NORM_NAME.search, (holder, *names)))


def _is_vector(shape: tuple[int, ...]) -> bool:
    """It may have more axes of length 1, to be broadcast along."""
    return sum(length > 1 for length in shape) <= 1


def _is_bias(name: str, shape: tuple[int, ...], names: list[str]) -> bool:
    """A vector with a bias's name."""
    match = BIAS.fullmatch(name)
    if match is None or not _is_vector(shape):
        return False
    prefix, word, suffix = match.groups("")
    if len(shape) < 2 or len(word) > 1:
        return True
    # A b of this shape may also be a thin matrix, as in x @ A @ B. One sign of that is too few.
    is_capital = word.isupper()
    follows_an_a = prefix + ("A" if is_capital else "a") + suffix in names
    is_column = shape[0] > 1
    return is_capital + follows_an_a + is_column < 2
