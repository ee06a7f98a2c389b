import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def tiled_server(folder):
    """A stock `tiled serve`, with no plug-ins, on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tiled", "serve", "catalog", "--temp", "--api-key", "testkey"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), "--read", str(folder.parent)],
            stdout=log,
            stderr=log,
            env=os.environ | {"TMPDIR": str(folder)},
        )
    try:
        while "Uvicorn running" not in (text := (folder / "log").read_text()):
            assert process.poll() is None, text
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}?api_key=testkey"
    finally:
        process.kill()
        process.wait()
