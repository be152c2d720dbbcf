"""What this process may use of its machine. The limits of its container or its job count."""

import contextlib
import functools
import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

CGROUP = Path("/sys/fs/cgroup")
PROCESSORS = Path("/proc/cpuinfo")
MEMBERSHIP = Path("/proc/self/cgroup")  # lines of "number:controllers:path"


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of all above it.

    Version 1 has a tree for each controller. Version 2 has one tree, whose controller is "".
    """
    root = CGROUP / controller
    yield root  # which in a container is often its own group, whatever the path says
    with contextlib.suppress(OSError, ValueError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / group for group in (own, *own.parents))


def _limit(controller: str, *files: str) -> float:
    """The least, over the groups, of the first number in these files over any second one."""
    limits = [math.inf]
    for group in _groups(controller):
        with contextlib.suppress(OSError, ValueError):  # "max" is how no limit is written
            quota, *period = (int(w) for name in files for w in (group / name).read_text().split())
            if quota > 0:
                limits.append(quota / math.prod(period))
    return min(limits)


def cores() -> int:
    """joblib and SLURM tell a worker its share through OMP_NUM_THREADS."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")
    quota = min(_limit("", "cpu.max"), _limit("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return max(math.ceil(min(allowed or 1, quota, int(share) if share.isdigit() else math.inf)), 1)


@functools.cache
def processor() -> str:
    """Equal on machines that run the same machine code.

    That is its instruction sets, where Linux lists them; or else its model, and those sets that
    NumPy finds, since a virtual machine may hide some.
    """
    with contextlib.suppress(OSError, ValueError):
        if found := re.search(r"^(flags|Features).*", PROCESSORS.read_text(), re.MULTILINE):
            return found[0]
    found_by_numpy = np.show_config(mode="dicts").get("SIMD Extensions")  # type: ignore
    return f"{_processor_model()} {found_by_numpy}"


def _processor_model() -> str:
    if sys.platform == "darwin":  # where `platform` only says "arm" or "i386"
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
    return platform.processor()


def memory() -> float:
    """In bytes."""
    if not hasattr(os, "sysconf"):
        return math.inf
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, _limit("", "memory.max"), _limit("memory", "memory.limit_in_bytes"))
