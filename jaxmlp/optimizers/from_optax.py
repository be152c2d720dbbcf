"""Any optax transformation as an `Optimizer`."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import optax

from jaxmlp._util import Array, as_record, trees
from jaxmlp.core import AnyModel, Net, Objective, Optimizer, as_optimizer, is_per_member
from jaxmlp.optimizers import optax_settings as given
from jaxmlp.optimizers.optax_settings import FACTORIES, Factory, Options

OptimizerLike: TypeAlias = Optimizer | optax.GradientTransformation | optax.MultiSteps
LINE_SEARCHES = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState


def from_optax(factory: Factory, /, **settings: Any) -> Optimizer:
    """The optimiser `factory(**settings)`, any of whose numbers may be `per_member` or traced.

    `factory` is a function of optax's, such as `optax.adamw`, or your own. Numbers are traced, so
    other values compile nothing, and a run that goes on with them keeps its optimiser's state.
    Schedules, masks and flags are shared by all members, as is a number that the factory needs in
    Python, such as `memory_size`.

    >>> import optax
    >>> x, y = jm.noisy_sine(0)
    >>> decay = jm.per_member([0.0, 0.1, 1.0])
    >>> adamw = jm.from_optax(optax.adamw, learning_rate=0.01, weight_decay=decay)
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=3), x, y, "gaussian", adamw, steps=100)
    """
    given.check_settings(factory, settings)
    options = [keyword for keyword, value in settings.items() if not given.are_numbers(value)]
    return Optax(settings, given.name_of(factory) or factory).with_options(options)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _keys_as_words(state: optax.OptState) -> optax.OptState:
    """Keys as their words, since NumPy and files hold no keys."""
    state = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


@as_record
class Optax(Optimizer[optax.OptState]):
    """optax sees a model's `trained_params`. Between steps, the state holds models instead."""

    settings: dict[str, Any]  # the numbers, by keyword
    # A name in `FACTORIES` where a file can hold the options too; or the finished transformation.
    factory: str | Factory | optax.GradientTransformation = field(metadata=trees.STATIC)
    options: Options = field(default=(), metadata=trees.STATIC)
    # The settings that the factory needs as integers. Like all others, they are held as floats.
    integers: tuple[str, ...] = field(default=(), metadata=trees.STATIC)
    name = "optax"

    def __post_init__(self) -> None:
        if isinstance(self.factory, str) and self.factory not in FACTORIES:
            raise ValueError(f"{self.factory!r} is no public name of optax or optax.contrib.")

    @property
    def transformation(self) -> optax.GradientTransformation:
        factory = self.factory
        if isinstance(factory, optax.GradientTransformation):
            return factory
        factory = FACTORIES[factory] if isinstance(factory, str) else factory
        options = {keyword: given.from_option(option) for keyword, option in self.options}
        integers = {keyword: self.settings[keyword] for keyword in self.integers}
        integers = jax.tree.map(lambda leaf: jnp.round(leaf).astype(jnp.int32), integers)
        made = factory(**options, **(self.settings | integers))
        if isinstance(made, optax.MultiSteps):
            return optax.GradientTransformationExtraArgs(made.init, made.update)
        if not isinstance(made, optax.GradientTransformation):
            raise TypeError(f"The factory must return an optax transformation, not {made!r}.")
        return made

    def with_options(self, keywords: list[str]) -> Self:
        """With these settings no longer traced."""
        moved = {keyword: given.as_option(self.settings[keyword]) for keyword in keywords}
        factory = self.factory
        if isinstance(factory, str) and not all(map(given.is_plain, moved.values())):
            factory = FACTORIES[factory]
        settings = {key: value for key, value in self.settings.items() if key not in moved}
        options = tuple(sorted((dict(self.options) | moved).items()))
        return replace(self, settings=settings, factory=factory, options=options)

    def prepared(self, net: AnyModel, batch_size: int | None) -> Self:
        """Only a trial tells which numbers the factory can take as tracers."""
        if not self.settings or _failure(self, net) is None:
            return self
        examples = {keyword: given.example_of(value) for keyword, value in self.settings.items()}
        shared = replace(self, settings=examples, integers=()).with_options(list(examples))
        if (error := _failure(shared, net)) is not None:
            raise ValueError(
                f"The optimizer fails with these values of {', '.join(examples)}: {error}"
            ) from error
        options, integers = [], []
        for keyword, value in self.settings.items():
            others = tuple(option for option in shared.options if option[0] != keyword)
            alone = replace(shared, settings={keyword: value}, options=others)
            if (error := _failure(alone, net)) is None:
                continue
            if not given.varies(value):
                options.append(keyword)
            elif given.are_whole(value) and not _failure(replace(alone, integers=(keyword,)), net):
                integers.append(keyword)
            else:
                raise ValueError(
                    f"{keyword} cannot be per_member or traced, since the factory needs its value "
                    "in Python, for a branch or a shape. Give one plain number, or write a factory "
                    "that uses it only in JAX operations, such as jnp.where."
                ) from error
        return replace(self, integers=tuple(sorted(integers))).with_options(options)

    def _initial_state(self, net: AnyModel) -> optax.OptState:
        state = self.transformation.init(net.trained_params)
        if _nodes(state, optax.LookaheadState):
            raise TypeError(
                "optax.lookahead needs two sets of parameters, and a model is one. Use its inner "
                "optimizer, or optax.contrib.schedule_free, which averages too."
            )
        return jax.tree.map(jnp.asarray, state)

    def searches_lines(self, net: AnyModel) -> bool:
        state = jax.eval_shape(self._initial_state, net)
        return any(_nodes(state, kind) for kind in LINE_SEARCHES)

    def init(self, key: Array, net: AnyModel) -> optax.OptState:
        def own(leaf: Array) -> Array:
            legacy = leaf.dtype == jnp.uint32 and leaf.shape == (2,)
            return jax.random.fold_in(leaf, key[0]) if legacy or _is_key(leaf) else leaf

        state = _keys_as_words(jax.tree.map(own, self._initial_state(net)))
        if not jax.tree_util.treedef_is_leaf(jax.tree.structure(net.trained_params)):
            return _with_models(state, net)
        try:  # every leaf looks like one bare array, so optax must show where the models go
            like = jax.eval_shape(self.transformation.init, cast(optax.Params, net))
            return _shaped_like(like, state)
        except Exception:  # the user's code may take nothing but that array
            return state

    def step(
        self, key: Array, net: Net, state: optax.OptState, objective: Objective
    ) -> tuple[Net, optax.OptState]:
        value, gradient = objective.value_and_gradient(net)
        updates, state = self.updates(net, state, value, gradient, objective.value)
        moved = cast(Net, optax.apply_updates(cast(optax.Params, net), cast(optax.Params, updates)))
        # Weight decay and noise move even what has no gradient.
        return trees.with_leaves_of(net, objective.penalty.fixed, moved), state

    def updates(
        self,
        net: Net,
        state: optax.OptState,
        value: Array,
        gradient: Net,
        value_at: Callable[[Net], Array],
    ) -> tuple[Net, optax.OptState]:
        def typed(first: Array, leaf: Array) -> Array:
            if not _is_key(first):
                return leaf
            return jax.random.wrap_key_data(jnp.asarray(leaf), impl=jax.random.key_impl(first))

        def value_of(params: optax.Params) -> Array:
            return value_at(_shaped_like(net, params))

        # Line searches refuse any argument but their own; most others ignore them all.
        slopes, first = gradient.trained_params, self._initial_state(net)
        extra = {"value": value, "grad": slopes, "value_fn": value_of}
        if _nodes(first, optax.contrib.HutchinsonState):
            extra = {"obj_fn": value_of}
        updates, new = optax.with_extra_args_support(self.transformation).update(
            slopes,
            jax.tree.map(typed, first, _shaped_like(first, state)),
            net.trained_params,
            **extra,
        )
        new = _shaped_like(state, _keys_as_words(new))
        return _shaped_like(net, updates), jax.tree.map(lambda a, b: a.astype(b.dtype), new, state)

    def report(self, net: Net, state: optax.OptState) -> Net:
        for inner in _nodes(state, optax.contrib.ScheduleFreeState):
            inner = inner._replace(z=_shaped_like(net, inner.z))
            net = optax.contrib.schedule_free_eval_params(inner, cast(optax.Params, net))
        return net


def _shaped_like(like: Any, tree: object) -> Any:
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(tree))


def _with_models(state: optax.OptState, net: AnyModel) -> optax.OptState:
    """With a model for each part that is shaped like the params, and the leaves in their order.

    The paths and classes by which a file knows a state then do not depend on the user's classes.
    """
    params = net.trained_params
    if params is net:
        return state

    def is_entry(node: object) -> bool:  # what optax keeps for one array; sm3 keeps a list
        is_list = type(node) is list and all(isinstance(item, jax.Array) for item in node)
        return is_list or isinstance(node, jax.Array | optax.MaskedNode)

    def as_model(node: Any) -> AnyModel | None:
        try:
            entries = jax.tree.structure(params).flatten_up_to(node)  # type: ignore[attr-defined]
        except ValueError:
            return None
        fits = all(map(is_entry, entries))
        return jax.tree.unflatten(jax.tree.structure(net), entries) if fits else None

    return jax.tree.map(
        lambda node: as_model(node) or node, state, is_leaf=lambda node: bool(as_model(node))
    )


def _failure(optimizer: Optax, net: AnyModel) -> Exception | None:
    """What goes wrong in tracing one step of one member."""
    dtype = trees.float_type(net)

    def shape_of(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(() if is_per_member(leaf) else jnp.shape(leaf), dtype)

    shapes = jax.tree.map(shape_of, optimizer, is_leaf=is_per_member), net.member_shapes()
    leaves, structure = jax.tree.flatten(shapes)
    # The user's own code may change between calls, so only optax's is tried once for all.
    trace = _trace_step if isinstance(optimizer.factory, str) else _trace_step.__wrapped__
    try:
        with trees.precision_of(net):
            trace(structure, tuple(leaves))
    except Exception as error:  # a factory may refuse a tracer in any way
        return error
    return None


@functools.lru_cache(maxsize=16)
def _trace_step(structure: jax.tree_util.PyTreeDef, shapes: tuple[Any, ...]) -> None:
    def value_at(net: AnyModel) -> Array:
        return sum(map(jnp.sum, jax.tree.leaves(net)), jnp.zeros((), trees.float_type(net)))

    def step(optimizer: Optax, net: AnyModel) -> object:
        state = _keys_as_words(optimizer._initial_state(net))
        return optimizer.updates(net, state, value_at(net), net, value_at)

    jax.eval_shape(step, *jax.tree.unflatten(structure, shapes))


def _nodes(state: optax.OptState, kind: type) -> list[Any]:
    found = jax.tree.leaves(state, lambda node: isinstance(node, kind))
    return [node for node in found if isinstance(node, kind)]


@as_optimizer.register
def _from_transformation(optimizer: optax.GradientTransformation) -> Optimizer:
    return Optax({}, optimizer)


@as_optimizer.register
def _from_multi_steps(optimizer: optax.MultiSteps) -> Optimizer:
    return Optax({}, optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update))
