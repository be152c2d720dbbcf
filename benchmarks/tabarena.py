"""The default fit on TabArena, beside the published methods. A broken run resumes.

The folder holds NAME.csv.gz (the target last), NAME.test_rows.txt, info.json (each table's metric
and categorical columns) and published.csv (dataset, method, metric_error, time_train_s).
"""

import json
import resource
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, in_new_process, parser, rmse, row, run, timed, verdict
from sklearn.metrics import roc_auc_score

import jaxmlp as jm

PEERS = {
    "CAT (default)": "CatBoost",
    "REALMLP_GPU (default)": "RealMLP",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned",
    "TABM_GPU (tuned + ensemble)": "TabM, tuned",
    "TABICLV2 (default)": "TabICLv2",
}


def tables_in(folder):
    return json.loads((Path(folder) / "info.json").read_text())


def set_aside(info):
    """Every third table of each kind. No choice in the default recipe was made on these."""
    return sorted(info, key=lambda name: (info[name]["metric"], name))[2::3]


def read_split(folder, name):
    table = pd.read_csv(Path(folder) / f"{name}.csv.gz", low_memory=False)
    rows = (Path(folder) / f"{name}.test_rows.txt").read_text().replace(",", " ").split()
    test = np.isin(np.arange(len(table)), np.array(rows, int))
    x, y = table.iloc[:, :-1], table.iloc[:, -1]
    return x[~test], y[~test], x[test], y[test]


def categories(facts, x):
    """Those that are listed, and all other text but dates."""
    text = facts.get("other_text_columns", [])
    dates = [c for c in text if x[c].dropna().str.match(r"\d{4}-\d\d-\d\d").all()]
    return facts["categorical_columns"] + [c for c in text if c not in dates]


def error_of(metric, predictions, y, classes):
    if metric == "rmse":
        return rmse(predictions, y.to_numpy())
    right = y.to_numpy()[:, None] == classes
    if metric == "1-AUC":
        return 1 - roc_auc_score(right[:, 1], predictions[:, 1])
    return -np.log(predictions[right]).mean()


def score(folder, name, effort):
    facts, (x, y, x_test, y_test) = tables_in(folder)[name], read_split(folder, name)
    metric = facts["metric"]
    with warnings.catch_warnings(record=True) as caught:
        seconds, ensemble = timed(
            jm.fit,
            x,
            y,
            likelihood="gaussian" if metric == "rmse" else "categorical",
            categorical=categories(facts, x),
            effort=effort,
            progress=False,
        )
        predictions = (jm.predict if metric == "rmse" else jm.predict_proba)(ensemble, x_test)
    return {
        "error": error_of(metric, predictions, y_test, ensemble.classes),
        "out_of_fold": error_of(metric, ensemble.out_of_fold.predictions, y, ensemble.classes),
        "seconds": seconds,
        "cpu_seconds": resource.getrusage(resource.RUSAGE_SELF).ru_utime,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "warnings": [str(warning.message) for warning in caught],
        "summary": repr(ensemble),
    }


def kept_score(arguments, name):
    """Each table gets a process of its own, so its time includes tracing, and any compiling."""
    file = arguments.results / f"{arguments.folder.name}.{name}.{arguments.effort:g}.json"
    if not file.exists():
        result = in_new_process("score", str(arguments.folder), name, arguments.effort)
        partial = file.with_suffix(".partial")
        partial.write_text(json.dumps(result))
        partial.replace(file)
    return json.loads(file.read_text())


def main(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    published = pd.read_csv(arguments.folder / "published.csv").set_index(["dataset", "method"])
    rows = {name: facts["rows"] for name, facts in tables_in(arguments.folder).items()}
    names = [n for n in arguments.only or sorted(rows, key=rows.get) if rows[n] < arguments.rows]

    print("Each method's cell is its error over default CatBoost's, then its seconds.")
    header("Table", "Rows", "Error", "Out of fold", "jaxmlp", *PEERS.values())
    ratios, memory, warned = [], [], []
    for name in names:
        ours, theirs = kept_score(arguments, name), published.loc[name].loc[list(PEERS)]
        ratios.append(np.r_[ours["error"], theirs.metric_error] / theirs.metric_error.iloc[0])
        memory.append(ours["gigabytes"])
        warned += [f"{name}: {warning}" for warning in ours["warnings"]]
        seconds = [ours["seconds"], *theirs.time_train_s]
        cells = (f"{ratio:.3f}, {time:,.0f}" for ratio, time in zip(ratios[-1], seconds))
        row(name, f"{rows[name]:,}", ours["error"], ours["out_of_fold"], *cells)

    means = np.exp(np.log(ratios).mean(axis=0))
    medians, worst = np.median(ratios, axis=0), np.max(ratios, axis=0)
    for label, values in (("Geometric mean", means), ("Median", medians), ("Worst", worst)):
        row(label, "", "", "", *(f"{value:.3f}" for value in values))
    tuned = means[1 + list(PEERS.values()).index("RealMLP, tuned")]
    print("\nGeometric mean:", verdict(means[0], most=round(tuned, 3)))
    print("Median:", verdict(medians[0], most=0.99))
    print("Worst:", verdict(worst[0], most=1.12))
    print("Peak memory, GB:", verdict(max(memory), most=3))
    print("\nWarnings:", *warned or ["none"], sep="\n- ")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--effort", type=float, default=1.0)
    options.add_argument("--rows", type=float, default=np.inf, help="only tables with fewer")
    options.add_argument("--only", nargs="+", help="the names of some tables")
    options.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    run(options.parse_args(), main, score=score)
