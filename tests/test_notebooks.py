"""Slow, so only `pytest -m notebooks` runs these."""

import nbclient
import nbformat
import pytest
from support import ROOT

# Set after the cell tagged "parameters".
SHORT = "STEPS, DATA_SETS = 10**6, 20"


@pytest.mark.notebooks
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebook_draws_what_was_committed(path, tmp_path, monkeypatch):
    def pictures():
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
        return sum("image/png" in output.get("data", {}) for output in outputs)

    notebook = nbformat.read(path, 4)
    committed = pictures()
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += f"\n{SHORT}"
    monkeypatch.delenv("MPLBACKEND")
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert pictures() == committed > 0
