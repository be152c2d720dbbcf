"""`train` and streams: the core's loop on every core, device and host.

`train` turns arrays and options into a `Run`. The scheduler hands out blocks of members, and the
supervisor keeps the time limit, the progress bar and the checkpoint.
"""

from jaxmlp.runtime import probe
from jaxmlp.runtime.blocks import worker_devices
from jaxmlp.runtime.cases import checked_cases, padded_length, split_cases
from jaxmlp.runtime.digests import objective_fingerprint
from jaxmlp.runtime.model_checks import check_model
from jaxmlp.runtime.results import finished, settings_of_stack
from jaxmlp.runtime.resume import has_other_directions, what_holds
from jaxmlp.runtime.scheduler import schedule
from jaxmlp.runtime.stores import start_run
from jaxmlp.runtime.stream import train_stream
from jaxmlp.runtime.supervisor import Interrupted, Supervisor, progress_bar
from jaxmlp.runtime.train import train, train_problem, warn_if_improving
