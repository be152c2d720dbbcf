"""A default fit in a new process, with and without a cache, beside RealMLP and other peers."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import header, in_new_process, parser, rmse, row, run, standard_splits, timed, verdict

TARGETS = {"concrete": 0.5, "power-plant": 0.12}  # of RealMLP's time


def jaxmlp():
    from jaxmlp.sklearn import EnsembleRegressor

    return EnsembleRegressor()


def realmlp():
    from pytabkit import RealMLP_TD_Regressor

    return RealMLP_TD_Regressor(device="cpu", verbosity=0, random_state=0)


def catboost():
    from catboost import CatBoostRegressor

    return CatBoostRegressor(verbose=0, allow_writing_files=False)


def scikit_learn():
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    mlp = make_pipeline(
        StandardScaler(), MLPRegressor(early_stopping=True, max_iter=2000, random_state=0)
    )
    return TransformedTargetRegressor(mlp, transformer=StandardScaler())


MAKERS = {"jaxmlp": jaxmlp, "pytabkit": realmlp, "catboost": catboost, "sklearn": scikit_learn}


def fit(package, path):
    x, y, x_test, y_test = next(standard_splits(path))
    importing, model = timed(MAKERS[package])
    return importing, timed(model.fit, x, y)[0], rmse(model.predict(x_test), y_test)


def other_table():
    """It fills the cache, as any small table with a numeric target would."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(450, 13))
    jaxmlp().set_params(effort=0.1).fit(x, np.sin(x[:, 0]) + 0.3 * rng.normal(size=len(x)))


def timings(path, packages):
    """jaxmlp's second row has a cache that only another table has filled."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as filled:
        os.environ["JAXMLP_CACHE"] = empty
        found = {package: in_new_process("fit", package, path) for package in packages}
        os.environ["JAXMLP_CACHE"] = filled
        in_new_process("other_table")
        return found | {"jaxmlp, after another table": in_new_process("fit", "jaxmlp", path)}


def main(arguments):
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    packages = [package for package in MAKERS if find_spec(package)]
    for path in arguments.tables:
        runs = [timings(path, packages) for _ in range(arguments.repeats)]
        header(Path(path).stem, "Import, s", "Fit, s", "Test RMSE")
        for name in runs[0]:
            row(name, *np.median([found[name] for found in runs], axis=0))
        if "pytabkit" in packages:
            ratio = np.median([found["jaxmlp"][1] / found["pytabkit"][1] for found in runs])
            most = TARGETS.get(Path(path).stem, 1.0)
            print("\nOur time over RealMLP's, with nothing cached:", verdict(ratio, most=most))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("tables", nargs="+", help="NAME.csv, with NAME.test_rows.txt beside it")
    options.add_argument("--repeats", type=int, default=3)
    run(options.parse_args(), main, fit=fit, other_table=other_table)
