"""On a wide table, `effect` and `importance` correct one prediction. Whole predictions agree."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp.tabular.explain import probes

pytestmark = pytest.mark.usefixtures("unoptimised")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 3, (240, 3)), columns=list("abc"))
TABLE["kind"] = RNG.choice(list("pq"), 240)
TABLE["shop"] = [f"shop {i}" for i in RNG.permutation(240) % 34]
Y = np.sin(6 * TABLE.a / TABLE.b) + (TABLE.kind == "p") + 0.1 * TABLE.c * RNG.normal(size=240)
TABLE.loc[::9, "c"] = np.nan
FITS = {
    "default": {"effort": 0.1, "likelihood": "heteroscedastic"},
    "two layers": {"hidden": (4, 3), "steps": 50},
    "linear": {"hidden": ()},
}


def answers(model):
    effects = [found.mean for found in jm.effect(model, TABLE, ["a", "kind", "shop"], grid=3)]
    losses = [jm.importance(model, TABLE[:rows], Y[:rows]) for rows in (240, 100)]
    assert [found.out_of_fold for found in losses] == [True, False]
    return (*effects, *(found.values[np.argsort(found.columns)] for found in losses))


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow
def test_corrected_predictions_are_whole_ones(name, monkeypatch):
    model = jm.fit(TABLE, Y, folds=2, **FITS[name])
    monkeypatch.setattr(probes, "FEWEST_WIDE_INPUTS", np.inf)
    whole = answers(model)
    monkeypatch.setattr(probes, "FEWEST_WIDE_INPUTS", 0)
    assert_close(answers(model), whole, 1e-4)


def test_they_show_progress_if_asked(capsys):
    model = jm.fit(TABLE, Y, hidden=(), folds=2)
    jm.effect(model, TABLE, progress=True)
    jm.importance(model, TABLE, Y, progress=True)
    shown = capsys.readouterr().err
    assert all(f"{stage}: 100%" in shown for stage in ("ranking the columns", "shuffling columns"))
