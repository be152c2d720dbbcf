"""Format 3 kept what the loop carries apart from its `Run`, always with one member axis."""

import numpy as np
import pytest
from calls_3 import opened
from support import assert_close
from transformed_3 import RUN

from jaxmlp._util import trees
from jaxmlp.io import migrations
from jaxmlp.io.records import to_record
from jaxmlp.io.tree import Record


@pytest.mark.parametrize("index", [slice(None), 3, np.arange(4).reshape(2, 2)])
def test_a_run_of_any_shape_takes_over_its_resume_state(index):
    whole = opened(RUN)
    run, members = whole[index], np.ravel(np.arange(len(whole))[index])
    names = ("iterate", "optimizer_state", "cursor", "watch")
    own = trees.take({name: to_record(whole).fields[name] for name in names}, members)
    fields = {name: value for name, value in to_record(run).fields.items() if name not in names}
    repeated = trees.take({"status": whole.status, "best_score": whole.best_score}, members)
    progress = migrations.build(Record("Progress", own.pop("watch")._asdict() | repeated), 3)
    resume = to_record(run._resume).fields | own | {"progress": progress}
    fields["resume"] = migrations.build(Record("ResumeState", resume), 3)
    assert_close(migrations.build(Record("Run", fields), 3), run, 0, nan=True)
