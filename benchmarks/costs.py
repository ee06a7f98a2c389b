"""The time and memory that a call or a command takes. Linux only, for the memory."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def megabytes(status, name):
    return int(re.search(rf"{name}:\s*(\d+)", status)[1]) / 1000


def cost(work, *arguments):
    """The memory is how far the process grew at its peak."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would hide the growth
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = Path("/proc/self/status").read_text()
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = megabytes(Path("/proc/self/status").read_text(), "VmHWM")
    return Cost(wall, cpu, peak - megabytes(before, "VmRSS"))


def command(*words, code="from bluesky_hexapole.cli import main; assert main() == 0"):
    """The cost of a new process, with all of its memory."""
    script = f"{code}; print(open('/proc/self/status').read())"
    wall, cpu = time.perf_counter(), sum(os.times()[2:4])
    line = [sys.executable, "-c", script, *map(str, words)]
    done = subprocess.run(line, input="exit\n", text=True, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr)
    wall, cpu = time.perf_counter() - wall, sum(os.times()[2:4]) - cpu
    return Cost(wall, cpu, megabytes(done.stdout, "VmHWM"))
