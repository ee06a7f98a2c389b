"""Simulated beamlines over real Channel Access, confined to loopback."""

import contextlib
import os
from types import SimpleNamespace

import matplotlib
import pytest
from bluesky import RunEngine
from hypothesis import settings

import ioc_sim
from tests.beamline import beamline
from tests.facility.signal_line import signal_beamline

ioc_sim.confine_to_loopback()
# For the workers and the IOCs, whose idle BLAS threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


LONGEST = (
    "manual/test_commands.py",
    "safety/test_faults.py",
    "manual/test_examples.py",
    "facility/test_over_epics.py",
    "facility/test_queue_server.py",
    "plans/test_sweeps.py",
    "upkeep/test_paper.py",
    "pinn/test_training.py",
)


def pytest_configure(config):
    # xdist would start with the files of most tests, and leave one worker alone with the demo.
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(LONGEST))


def _calibrated(line):
    line.calibrate()
    line.calibration = line.hexapole.calibration
    line.calibrated = SimpleNamespace(
        documents=line.documents[:], columns=line.columns(), true_path=line.true_path()
    )
    line.park()
    return line


def _lent(line):
    line.reset()
    yield line
    line.park()


@pytest.fixture(scope="session")
def _shared_line():
    with beamline() as line:
        yield _calibrated(line)


@pytest.fixture(scope="session")
def _shared_signal_line():
    with signal_beamline() as line:
        yield _calibrated(line)


@pytest.fixture(scope="session")
def calibration(_shared_line):
    """Of the default simulated magnet, made as a user would."""
    return _shared_line.calibration


@pytest.fixture(scope="session")
def calibration_run(_shared_line):
    """The `documents`, `columns` and `true_path` of the run that made `calibration`."""
    return _shared_line.calibrated


@pytest.fixture
def line(_shared_line):
    """A calibrated, degaussed magnet. Tests share its IOC, and what they put to it is undone."""
    yield from _lent(_shared_line)


@pytest.fixture
def signal_line(_shared_signal_line):
    yield from _lent(_shared_signal_line)


@pytest.fixture(params=["line", "signal_line"], ids=["ioc", "signals"])
def any_line(request):
    """A `line` on each back end in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def own_line(calibration):
    """Makes a `line` with an IOC to kill, or with other iron. Keywords go to `simulated_ioc`."""
    with contextlib.ExitStack() as stack:
        yield lambda calibration=calibration, **options: stack.enter_context(
            beamline(calibration, **options)
        )


@pytest.fixture
def RE():
    return RunEngine(context_managers=[])
