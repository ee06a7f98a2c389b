"""A magnet on soft signals and a virtual clock, for the tests of the signal back end."""

import contextlib

import pytest

from tests.beamline import record_degauss
from tests.facility.signal_line import SoftRig, signal_beamline


@pytest.fixture
def rig():
    return SoftRig(idle_speed=20)


@pytest.fixture
def connect(calibration, rig):
    def connect(**options):
        line = stack.enter_context(signal_beamline(rig=rig, timeout=0.1, **options))
        line.hexapole.calibration = calibration
        record_degauss(line.hexapole)
        line.hexapole.attach(line.RE)
        return line

    with contextlib.ExitStack() as stack:
        yield connect
