"""Files and pickles: their records, and all code that knows an older format.

See docs/file-format.md.
"""

from jaxmlp.io.files import load, save
from jaxmlp.io.old_pickles import OldModules, estimator_state
from jaxmlp.io.pickles import ByName, by_name
from jaxmlp.io.without_rows import (
    check_min_count,
    encoder_without_rows,
    for_predicting,
    without_rows,
)
