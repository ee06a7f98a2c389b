"""The demo and the tutorial, in processes of their own, as a newcomer runs them."""

import os
import re
import subprocess
import sys

import pandas as pd
import pytest

from bluesky_hexapole import Calibration
from bluesky_hexapole.catalog import open_catalog, read_run
from tests.manual.pages import ROOT, examples

HEXAPOLE = "import sys; from bluesky_hexapole.cli import main; sys.exit(main())"


def python(code, *arguments, folder, typed=""):
    environment = os.environ | {"MPLBACKEND": "Agg", "IPYTHONDIR": str(folder / "ipython")}
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        input=typed,
        capture_output=True,
        text=True,
        cwd=folder,
        env=environment,
        check=False,
    )
    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout + done.stderr
    return done.stdout


def test_the_demo(tmp_path):
    printed = python(HEXAPOLE, "demo", "--out", "out", "--directions", "12", folder=tmp_path)
    rows = re.findall(r"^(\w+) +(\d\.\d{3}) +(\d\.\d{3})$", printed, re.MULTILINE)
    errors = {model: (float(radial), float(circle)) for model, radial, circle in rows}
    assert max(errors["memory"]) < 0.06 < 0.3 < min(errors["linear"])
    assert errors["PDH"][0] < errors["linear"][0]
    assert "PDH from 12 of the paper's 527 directions" in printed
    out = tmp_path / "out"
    assert Calibration.load(out / "magnet.npz").model == "memory"
    assert all((out / name).stat().st_size > 10_000 for name in ("sweeps.png", "nucleation.png"))
    with open_catalog(out / "runs") as db:
        assert read_run(db[-1])["kerr"].std() > 0.8  # the film switches between −1 and 1


def test_the_tutorial(tmp_path):
    *in_the_shell, afterwards = examples(ROOT / "docs/tutorial.md")
    (tmp_path / "typed.py").write_text("\n".join(in_the_shell))
    typed = "%run -i typed.py\n%wa\nprint('switches at', loop.coercive_field.value)\nexit\n"
    printed = python(HEXAPOLE, "shell", "--speed", "100", folder=tmp_path, typed=typed)
    assert float(re.search(r"switches at ([\d.]+)\n", printed)[1]) == pytest.approx(12, rel=0.01)
    assert "hexapole_theta" in printed
    python(afterwards, folder=tmp_path)
    assert (tmp_path / "replayed.png").read_bytes() == (tmp_path / "loop.png").read_bytes()
    assert (tmp_path / "angles.png").exists()
    assert pd.read_csv(tmp_path / "loop.csv", comment="#")["cycle"].max() == 2


def test_importing_the_devices_and_plans_is_light(tmp_path):
    code = """
import os, sys
epics = lambda: {name: value for name, value in os.environ.items() if "EPICS" in name}
before = epics()
import bluesky_hexapole.cli
assert "numpy" not in sys.modules
import bluesky_hexapole.devices, bluesky_hexapole.plans
assert epics() == before
print(*sys.modules)
"""
    heavy = {"ioc_sim", "numba", "pandas", "scipy", "tensorflow", "tiled"}
    assert not heavy & set(python(code, folder=tmp_path).split())
