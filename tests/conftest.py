import atexit
import gc
import os
import shutil
import signal
import tempfile
from importlib.metadata import version

import pytest

os.environ["MPLBACKEND"] = "agg"

# The suite is mostly compiling, which these flags halve. They make programs slower, so the library
# does not set them. `XLA_FLAGS= pytest` tests what users get, as test_speed_path always does.
FLAGS = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
FLAGS += " --xla_cpu_parallel_codegen_split_count=1"
if version("jax").startswith("0.10."):
    FLAGS += " --xla_cpu_use_fusion_emitters=false"
FLAGS += " --xla_gpu_exclude_nondeterministic_ops=true"  # one key then gives one result
os.environ.setdefault("XLA_FLAGS", FLAGS)

# Tracing makes millions of small objects, and notes the Python stack of every operation.
gc.set_threshold(50_000, 20, 100)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

# A worker and its child processes compile each program once between them. Workers share no cache,
# since JAX would let one read an entry that the other is still writing.
os.environ["JAX_COMPILATION_CACHE_DIR"] = cache = tempfile.mkdtemp()
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
atexit.register(shutil.rmtree, cache, ignore_errors=True)

# jaxmlp's own cache is a temporary one too, so that no test reads or fills the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAXMLP_CACHE"] = programs = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, programs, ignore_errors=True)

# A run started in the background inherits an ignored Ctrl-C, which several tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def unoptimised(monkeypatch):
    """For tests that compile much and run little: a third of the one, and ten times the other."""
    import jax

    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
