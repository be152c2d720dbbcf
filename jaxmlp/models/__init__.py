"""Models other than `Network`, on the core's protocol `AnyModel`. `Model` holds the user's own."""

from jaxmlp.models.model import Maker, Model, draw_models
