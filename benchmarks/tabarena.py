"""The default fit on TabArena or the suite, beside other methods. A broken run resumes.

The folder holds NAME.csv.gz (the target last), NAME.test_rows.txt, info.json (each table's metric
and categorical columns) and published.csv (dataset, method, metric_error, time_train_s). It may
hold quantiles.csv (dataset, method, pinball), for the regressions.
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
    "CAT (bagged)": "CatBoost",
    "REALMLP_GPU (default)": "RealMLP",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned",
    "TABM_GPU (tuned + ensemble)": "TabM, tuned",
    "TABICLV2 (default)": "TabICLv2",
    "LR": "Linear",
    "jaxmlp bd80b90": "bd80b90",
}
CLIP = 0.8, 1.25  # of a ratio in the suite, where a few errors are tiny
LEVELS, QUANTILE_ROWS = np.arange(1, 20)[:, None] / 20, 2000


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


def categories(about, x):
    """Those that are listed, and all other text but dates."""
    text = about.get("other_text_columns", [])
    dates = [c for c in text if x[c].dropna().str.match(r"\d{4}-\d\d-\d\d").all()]
    return about["categorical_columns"] + [c for c in text if c not in dates]


def error_of(metric, predictions, y, classes):
    if metric == "rmse":
        return rmse(predictions, y.to_numpy())
    right = y.to_numpy()[:, None] == classes
    if metric == "1-AUC":
        return 1 - roc_auc_score(right[:, 1], predictions[:, 1])
    return -np.log(predictions[right]).mean()


def pinball(found, y):
    return np.maximum(LEVELS * (y - found), (LEVELS - 1) * (y - found)).mean()


def quantile_scores(ensemble, x, y, known):
    y = y.to_numpy()[:QUANTILE_ROWS]
    found = jm.quantile(ensemble, x[:QUANTILE_ROWS], LEVELS.ravel())
    gaps = np.mean(y < found, axis=1) - LEVELS.T, LEVELS.T - np.mean(y <= found, axis=1)
    return {
        "pinball": pinball(found, y),
        "gap": np.max(gaps),
        "impossible": np.mean(found[0] < 0) if min(y.min(), known.min()) >= 0 else 0.0,
    }


def score(folder, name, effort):
    about, (x, y, x_test, y_test) = tables_in(folder)[name], read_split(folder, name)
    metric = about["metric"]
    with warnings.catch_warnings(record=True) as caught:
        seconds, ensemble = timed(
            jm.fit,
            x,
            y,
            likelihood="measurement" if metric == "rmse" else "categorical",
            categorical=categories(about, x),
            effort=effort,
            progress=False,
        )
        predictions = (jm.predict if metric == "rmse" else jm.predict_proba)(ensemble, x_test)
    quantiles = quantile_scores(ensemble, x_test, y_test, y) if metric == "rmse" else {}
    return quantiles | {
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


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean(axis=0))


def report_errors(ours, published, info, is_suite):
    errors = published.assign(jaxmlp=ours.error)[["jaxmlp", *published]]
    ratios = errors.div(errors.CatBoost, axis=0).drop(columns="CatBoost")
    print("Each method's cell is its error over CatBoost's.")
    header("Table", "Rows", "Seconds", "Error", "Out of fold", *ratios)
    for name, one in ours.iterrows():
        cells = (f"{ratio:.3f}" for ratio in ratios.loc[name])
        row(
            name,
            f"{info[name]['rows']:,}",
            f"{one.seconds:.0f}",
            one.error,
            one.out_of_fold,
            *cells,
        )

    metrics = pd.Series({name: info[name]["metric"] for name in ours.index})
    parts = {"All": metrics.notna(), "Set aside": metrics.index.isin(set_aside(info))}
    parts |= {metric: metrics == metric for metric in metrics.unique()}
    bounds = CLIP if is_suite else (0, np.inf)
    header("Geometric mean (median)", "Tables", *ratios, *["jaxmlp over bd80b90"] * is_suite)
    for label, rows in parts.items():
        part = ratios[rows]
        part = part.assign(over=part.jaxmlp / part.bd80b90) if is_suite else part
        means = geometric_mean(part.clip(*bounds))
        row(label, len(part), *(f"{means[one]:.3f} ({part[one].median():.3f})" for one in part))


def report_quantiles(ours, published):
    ratios = published.rdiv(ours.pinball, axis=0).dropna()
    header("Table", *(f"Pinball over {name}'s" for name in ratios), "Largest gap", "Below 0")
    for name, values in ratios.iterrows():
        row(name, *values, ours.gap[name], ours.impossible[name])
    print("\nPinball loss:", *(f"{v:.3f} of {n}'s," for n, v in geometric_mean(ratios).items()))
    print("Worst, over CatBoost's:", verdict(ratios.CatBoost.max(), most=1.01))
    print("Largest gap between a level and its share:", verdict(ours.gap.max(), most=0.08))
    print("Impossible 5% quantiles:", verdict(ours.impossible.max(), most=0.01))


def main(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    folder, info = arguments.folder, tables_in(arguments.folder)
    names = arguments.only or sorted(info, key=lambda name: info[name]["rows"])
    names = [name for name in names if info[name]["rows"] < arguments.rows]
    ours = pd.DataFrame([kept_score(arguments, name) for name in names], names)

    def read(file, measure):
        return pd.read_csv(folder / file).pivot(index="dataset", columns="method", values=measure)

    published = read("published.csv", "metric_error").filter(PEERS).rename(columns=PEERS)
    report_errors(ours, published.loc[names], info, is_suite="bd80b90" in published)
    if (folder / "quantiles.csv").exists() and "pinball" in ours:
        report_quantiles(ours, read("quantiles.csv", "pinball"))
    print(f"\nMedian seconds: {ours.seconds.median():.1f}")
    print("Peak memory, GB:", verdict(ours.gigabytes.max(), most=2))
    warned = [f"{name}: {text}" for name, texts in ours.warnings.items() for text in texts]
    print("\nWarnings:", *warned or ["none"], sep="\n- ")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--effort", type=float, default=1.0)
    options.add_argument("--rows", type=float, default=np.inf, help="only tables with fewer")
    options.add_argument("--only", nargs="+", help="the names of some tables")
    options.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    run(options.parse_args(), main, score=score)
