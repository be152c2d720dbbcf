"""A 6 × 6 penalty grid × 5 folds beside GridSearchCV(MLPRegressor), each in a new process."""

from itertools import islice

import numpy as np
from common import header, in_new_process, parser, rmse, row, run, standard_splits, timed, verdict

UNITS, STEPS = 100, 1000


def ours(x, y):
    import jaxmlp as jm

    decades = 10.0 ** np.arange(-3, 3)
    options = {"hidden": (UNITS,), "steps": STEPS, "folds": 5, "starts": 1, "progress": False}
    seconds, found = timed(jm.search, x, y, penalty=(decades, decades), **options)
    return seconds, lambda x: jm.predict(found, x)


def theirs(x, y):
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.neural_network import MLPRegressor
    from sklearn.preprocessing import StandardScaler

    model = MLPRegressor(
        hidden_layer_sizes=(UNITS,),
        activation="tanh",
        solver="lbfgs",
        max_iter=STEPS,
        random_state=0,
    )
    alphas = {"alpha": 2 * np.logspace(-3, 2, 36)}  # its alpha is twice our penalty
    grid = GridSearchCV(model, alphas, cv=KFold(5, shuffle=True, random_state=0), n_jobs=2)
    scaler = StandardScaler().fit(x)
    seconds, _ = timed(grid.fit, scaler.transform(x), (y - y.mean()) / y.std())
    return seconds, lambda x: y.mean() + y.std() * grid.predict(scaler.transform(x))


def one_split(which, path, split):
    x, y, x_test, y_test = next(islice(standard_splits(path), split, None))
    seconds, predict = {"ours": ours, "theirs": theirs}[which](x, y)
    return seconds, rmse(predict(x_test), y_test)


def main(arguments):
    header("Split", "jaxmlp, s", "jaxmlp, RMSE", "scikit-learn, s", "scikit-learn, RMSE")
    results = []
    for split in range(arguments.splits):
        results.append(
            [
                v
                for w in ("ours", "theirs")
                for v in in_new_process("split", w, arguments.table, split)
            ]
        )
        row(split, *results[-1])
    seconds, error, their_seconds, their_error = np.mean(results, axis=0)
    row("mean", seconds, error, their_seconds, their_error)
    print("\nSpeed-up:", verdict(their_seconds / seconds, 2.5))
    print("Error over theirs:", verdict(error / their_error, most=1))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("table", help="NAME.csv, with NAME.test_rows.txt beside it")
    options.add_argument("--splits", type=int, default=5)
    run(options.parse_args(), main, split=one_split)
