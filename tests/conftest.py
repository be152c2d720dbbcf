import os

os.environ["MPLBACKEND"] = "agg"
