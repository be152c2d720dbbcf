import os
import signal

os.environ["MPLBACKEND"] = "agg"
# A run started in the background inherits an ignored Ctrl-C, which several tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)
