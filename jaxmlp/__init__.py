"""Train whole ensembles of small neural networks at once. Start with `fit`.

The examples in these docstrings assume `import jaxmlp as jm`, and `jax`, `jnp` and `np`.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from jaxmlp._src import table_records as _table_records  # noqa: F401
from jaxmlp._src.analysis.compare import Comparison, compare
from jaxmlp._src.analysis.effect import Effect, Interaction, effect
from jaxmlp._src.analysis.explain import Explanation, explain
from jaxmlp._src.analysis.importance import Importance, importance
from jaxmlp._src.bayes.laplace import Laplace, laplace
from jaxmlp._src.bayes.prior import Prior
from jaxmlp._src.core.backprop import backprop
from jaxmlp._src.core.cases import noisy_sine
from jaxmlp._src.core.descent import gradient_descent
from jaxmlp._src.core.likelihood import Bernoulli, Categorical, Gaussian, Likelihood
from jaxmlp._src.core.members import per_member, sweep
from jaxmlp._src.core.network import Network, apply, features
from jaxmlp._src.core.objective import l2_penalty, nll, objective
from jaxmlp._src.core.problem import Stopping
from jaxmlp._src.core.run import History, Run, Status
from jaxmlp._src.core.splits import Splits, bootstrap, folds, holdout, time_folds
from jaxmlp._src.core.start import init
from jaxmlp._src.core.train_one import train_one
from jaxmlp._src.landscape.align import align
from jaxmlp._src.landscape.connect import CurvedPath, connect
from jaxmlp._src.landscape.geometry import barrier, hessian, plane, spectrum, straight_path
from jaxmlp._src.landscape.graph import Transitions, transitions
from jaxmlp._src.landscape.optima import Optima, find_optima
from jaxmlp._src.landscape.simplify import simplify
from jaxmlp._src.landscape.symmetry import (
    Symmetry,
    apply_symmetry,
    canonicalize,
    count_symmetries,
    random_symmetry,
)
from jaxmlp._src.likelihoods.binomial import Binomial
from jaxmlp._src.likelihoods.gamma import Gamma
from jaxmlp._src.likelihoods.heteroscedastic import Heteroscedastic
from jaxmlp._src.likelihoods.negative_binomial import NegativeBinomial
from jaxmlp._src.likelihoods.ordinal import Ordinal
from jaxmlp._src.likelihoods.poisson import Poisson
from jaxmlp._src.likelihoods.student_t import StudentT
from jaxmlp._src.likelihoods.weibull import Weibull
from jaxmlp._src.models.model import Model
from jaxmlp._src.optimizers.adam import adam
from jaxmlp._src.optimizers.directions import bfgs, conjugate_gradient, lbfgs
from jaxmlp._src.optimizers.newton import levenberg_marquardt, newton
from jaxmlp._src.predictive.as_ensemble import as_ensemble
from jaxmlp._src.predictive.ensemble import Ensemble
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.predictive.predict import (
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
from jaxmlp._src.recipes.fit import fit
from jaxmlp._src.recipes.posterior import posterior
from jaxmlp._src.recipes.search import Search, search
from jaxmlp._src.runtime.supervisor import Interrupted
from jaxmlp._src.storage.files import load, save
from jaxmlp._src.storage.old_pickles import accept_old_pickles as _accept_old_pickles
from jaxmlp._src.storage.pickles import pickle_as_records as _pickle_as_records
from jaxmlp._src.training.stream import train_stream
from jaxmlp._src.training.train import train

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
