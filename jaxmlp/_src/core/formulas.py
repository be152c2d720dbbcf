"""What makes a class of formulas, such as a likelihood, into a pytree that any layer can call."""

import dataclasses
import inspect
from typing import TYPE_CHECKING, Any, dataclass_transform

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import for_each_component
from jaxmlp._src.base.quantiles import draw_by_inversion

BUILT_IN: dict[str, Any] = {}  # the likelihoods' classes, by name
FOR_ONE_CASE = ("loss", "constant", "mean", "variance", "cdf")  # as users write them


@dataclass_transform(frozen_default=True)
class Formulas:
    """A subclass becomes a frozen dataclass and a pytree. `built_in=` gives it a name.

    jaxmlp's own formulas take any leading axes. The user's see one case, and are wrapped here so
    that they take them too. So callers need not know who wrote the method that they call.
    """

    def __init_subclass__(cls, built_in: str | None = None) -> None:
        if built_in:
            BUILT_IN[built_in] = cls
        if "cdf" in vars(cls) and "draw" not in vars(cls):  # its parent's draws follow another cdf
            cls.draw = draw_by_inversion  # type: ignore[attr-defined]
        for name in FOR_ONE_CASE:
            method = inspect.getattr_static(cls, name)
            if not str(getattr(method, "__module__", "")).startswith("jaxmlp."):
                setattr(cls, name, for_each_component(method))
        if Formulas not in cls.__bases__:
            trees.register(dataclasses.dataclass(frozen=True)(cls))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # What a user's __post_init__ derived from the fields is lost when JAX rebuilds this.
            derives = hasattr(type(self), "__post_init__") and not name.startswith("__")
            return object.__getattribute__(dataclasses.replace(self) if derives else self, name)
