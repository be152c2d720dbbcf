"""Train whole ensembles of small neural networks at once. Start with `fit`.

The examples in these docstrings assume `import jaxmlp as jm`, and `jax`, `jnp` and `np`.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from jaxmlp.bayes import Laplace, Prior, laplace
from jaxmlp.core import (
    Bernoulli,
    Categorical,
    Gaussian,
    History,
    Likelihood,
    Network,
    Run,
    Splits,
    Status,
    Stopping,
    apply,
    backprop,
    bootstrap,
    features,
    folds,
    gradient_descent,
    holdout,
    init,
    l2_penalty,
    nll,
    noisy_sine,
    objective,
    per_member,
    sweep,
    time_folds,
    train_one,
)
from jaxmlp.ensemble import (
    Ensemble,
    OutOfFold,
    as_ensemble,
    as_function,
    interval,
    log_prob,
    predict,
    predict_members,
    predict_proba,
    quantile,
    sample,
    uncertainty,
)
from jaxmlp.io import accept_old_pickles as _accept_old_pickles
from jaxmlp.io import load, save
from jaxmlp.io import pickle_as_records as _pickle_as_records
from jaxmlp.landscape import (
    CurvedPath,
    Optima,
    Symmetry,
    Transitions,
    align,
    apply_symmetry,
    barrier,
    canonicalize,
    connect,
    count_symmetries,
    find_optima,
    hessian,
    plane,
    random_symmetry,
    simplify,
    spectrum,
    straight_path,
    transitions,
)
from jaxmlp.likelihoods import (
    Binomial,
    Gamma,
    Heteroscedastic,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
    Weibull,
)
from jaxmlp.models import Model
from jaxmlp.optimizers import adam, bfgs, conjugate_gradient, lbfgs, levenberg_marquardt, newton
from jaxmlp.runtime import Interrupted, train, train_stream
from jaxmlp.tabular import records as _table_records  # noqa: F401
from jaxmlp.tabular.explain import (
    Comparison,
    Effect,
    Explanation,
    Importance,
    Interaction,
    compare,
    effect,
    explain,
    importance,
)
from jaxmlp.tabular.recipes import Search, fit, posterior, search

__version__ = _version("jaxmlp")
_pickle_as_records()
_accept_old_pickles(public=globals())

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Comparison",
    "CurvedPath",
    "Effect",
    "Ensemble",
    "Explanation",
    "Gamma",
    "Gaussian",
    "Heteroscedastic",
    "History",
    "Importance",
    "Interaction",
    "Interrupted",
    "Laplace",
    "Likelihood",
    "Model",
    "NegativeBinomial",
    "Network",
    "Optima",
    "Ordinal",
    "OutOfFold",
    "Poisson",
    "Prior",
    "Run",
    "Search",
    "Splits",
    "Status",
    "Stopping",
    "StudentT",
    "Symmetry",
    "Transitions",
    "Weibull",
    "adam",
    "align",
    "apply",
    "apply_symmetry",
    "as_ensemble",
    "as_function",
    "backprop",
    "barrier",
    "bfgs",
    "bootstrap",
    "canonicalize",
    "compare",
    "conjugate_gradient",
    "connect",
    "count_symmetries",
    "effect",
    "explain",
    "features",
    "find_optima",
    "fit",
    "folds",
    "gradient_descent",
    "hessian",
    "holdout",
    "importance",
    "init",
    "interval",
    "l2_penalty",
    "laplace",
    "lbfgs",
    "levenberg_marquardt",
    "load",
    "log_prob",
    "newton",
    "nll",
    "noisy_sine",
    "objective",
    "per_member",
    "plane",
    "posterior",
    "predict",
    "predict_members",
    "predict_proba",
    "quantile",
    "random_symmetry",
    "sample",
    "save",
    "search",
    "simplify",
    "spectrum",
    "straight_path",
    "sweep",
    "time_folds",
    "train",
    "train_one",
    "train_stream",
    "transitions",
    "uncertainty",
]


def __getattr__(name: str) -> _ModuleType:
    """`jm.plot` and `jm.sklearn` need extras, so they are imported on first use."""
    if name in ("plot", "sklearn"):
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
