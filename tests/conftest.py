import os
import signal
from importlib.metadata import version

os.environ["MPLBACKEND"] = "agg"
# The suite is mostly compiling, which jax 0.10's older code generator does a third sooner. The
# library does not use it, as `find_optima` runs slower. `XLA_FLAGS= pytest` tests the default.
if version("jax").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# A run started in the background inherits an ignored Ctrl-C, which several tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)
