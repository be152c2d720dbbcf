from jaxmlp._src.analysis.effect import Interaction  # noqa: F401  moved
