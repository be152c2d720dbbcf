"""The names in the pickles of releases 1 and 2. They are history, so they never change.

Modules are relative to `jaxmlp._src`, and need not exist today.
"""

# Classes whose objects are read as the record of the same name.
RECORDS = {
    "bayes.laplace": "Laplace",
    "bayes.prior": "Prior",
    "engine.batches": "Cursor",
    "engine.members": "PerMember",
    "engine.stopping": "Stopping Progress",
    "landscape.connect": "CurvedPath",
    "landscape.geometry": "Path Plane",
    "landscape.graph": "Transitions",
    "landscape.optima": "Optima",
    "landscape.symmetry": "Symmetry",
    "models.feature_network": "FeatureNetwork",
    "models.model": "Frozen Layout Model",
    "models.network": "Network",
    "models.protocol": "Group",
    "models.wave_network": "WaveNetwork",
    "objective.backprop": "Backprop",
    "objective.dispersed": "NegativeBinomial Gamma",
    "objective.likelihoods": "Gaussian Bernoulli Categorical Heteroscedastic StudentT Poisson",
    "optimizers.directions": "ConjugateGradient Bfgs Lbfgs",
    "optimizers.first_order": "GradientDescent Adam",
    "optimizers.newton": "Newton LevenbergMarquardt",
    "predictive.calibration": "Noise Calibration",
    "predictive.compare": "Comparison",
    "predictive.diagnostics": "Diagnostics",
    "predictive.effect": "Effect",
    "predictive.ensemble": "OutOfFold Origin Ensemble",
    "predictive.importance": "Importance",
    "predictive.predict": "Uncertainty",
    "predictive.reach": "Reach",
    "recipes.search": "Search",
    "tables.columns": "Column",
    "tables.data": "Schema",
    "tables.encoding": "Encoding",
    "tables.lookups": "Lookup Expansion",
    "tables.sample": "Sample",
    "tables.target": "Target",
    "training.run": "History Sequel Run",
    "training.splits": "Splits",
    # The rest are of release 1 only.
    "ensemble.calibration": "Noise Calibration",
    "ensemble.columns": "Column",
    "ensemble.data": "Schema",
    "ensemble.encoding": "Encoding",
    "ensemble.ensemble": "OutOfFold Origin Ensemble",
    "ensemble.importance": "Importance",
    "ensemble.predict": "Uncertainty",
    "ensemble.reach": "Reach",
    "ensemble.search": "Search",
    "ensemble.target": "Target",
    "model.backprop": "Backprop",
    "model.likelihoods": "Gaussian Bernoulli Categorical Heteroscedastic StudentT Poisson",
    "model.network": "Network",
    "model.wave_network": "WaveNetwork",
    "training.batches": "Cursor",
    "training.members": "PerMember",
    "training.stopping": "Stopping Progress",
}

# Names that stand for today's public function or class of the same name.
PUBLIC = {
    "base.sine": "noisy_sine",
    "bayes.laplace": "laplace",
    "bayes.posterior": "posterior",
    "engine.stopping": "Status",
    "engine.supervisor": "Interrupted",
    "landscape.align": "align",
    "landscape.census": "find_optima",
    "landscape.connect": "connect",
    "landscape.geometry": "barrier hessian plane spectrum straight_path",
    "landscape.simplify": "simplify",
    "landscape.symmetry": "apply_symmetry canonicalize count_symmetries random_symmetry",
    "landscape.transitions": "transitions",
    "models.network": "features init",
    "models.protocol": "apply",
    "objective.backprop": "backprop",
    "objective.likelihood": "Likelihood",
    "objective.objective": "l2_penalty nll objective",
    "optimizers.directions": "bfgs conjugate_gradient lbfgs",
    "optimizers.first_order": "adam gradient_descent",
    "optimizers.newton": "levenberg_marquardt newton",
    "predictive.compare": "compare",
    "predictive.effect": "effect",
    "predictive.importance": "importance",
    "predictive.predict": (
        "as_function interval log_prob predict predict_members "
        "predict_proba quantile sample uncertainty"
    ),
    "recipes.as_ensemble": "as_ensemble",
    "recipes.fit": "fit",
    "recipes.search": "search",
    "storage.save": "load save",
    "training.members": "per_member sweep",
    "training.splits": "bootstrap folds holdout time_folds",
    "training.stream": "train_stream",
    "training.train": "train train_one",
    # The rest are of release 1 only.
    "ensemble.fit": "fit",
    "ensemble.importance": "importance",
    "ensemble.plain": "as_ensemble",
    "ensemble.predict": (
        "as_function interval log_prob predict predict_members "
        "predict_proba quantile sample uncertainty"
    ),
    "ensemble.search": "search",
    "landscape.optima": "find_optima",
    "model.backprop": "backprop",
    "model.likelihoods": "Likelihood",
    "model.network": "apply features init",
    "model.objective": "l2_penalty nll objective",
    "storage": "load save",
    "training.stopping": "Status",
    "training.supervisor": "Interrupted",
}

# The order of the fields of those that were named tuples.
TUPLES = {
    "Backprop": "a z f dE_df dE_dz dE_da gradient",
    "Cursor": "epoch position",
    "Frozen": "data dtype shape",
    "Group": "layer role",
    "Path": "position before after",
    "Plane": "u v objective corners",  # in release 1 only
    "Progress": "status steps_taken best_step best_score last_score first_value blown_up_steps",
    "Symmetry": "orders factors shift",
    "Uncertainty": "noise disagreement",
}

# Every other attribute had the name of its field.
FIELD_OF_ATTRIBUTE = {
    "_calibration": "calibration",
    "_facts": "facts",
    "_members": "members",
    "_origin": "origin",
    "_relevance": "relevance",
    "_root": "root",
    "_sample": "sample",
    "_schema": "schema",
    "_sequel": "sequel",
    "_softmax": "softmax",
}

# What `cached_property` left among the attributes, and the classes of such values.
CACHED_ATTRIBUTES = {
    "Column": ("codes", "_known", "_lookup"),
    "Ensemble": ("_in_numpy",),
    "Transitions": ("passes",),
}
CACHED_CLASSES = {"tables.levels": "Levels"}
