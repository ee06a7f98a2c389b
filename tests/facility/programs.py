"""Finding and running the programs that a facility has, and Python does not."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import pytest

HOST = "127.0.0.1"


def find(program, variable, package):
    if found := shutil.which(os.environ.get(variable) or program):
        return found
    reason = f"needs {program} (conda-forge's {package}) on PATH, or its path in {variable}"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
            for _ in range(count)
        ]


@contextlib.contextmanager
def running(command, log, **options):
    """A process in a group of its own, all of which ends with the block."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, process_group=0, cwd=log.parent, **options
        )
    with process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
