"""A preview against what the same plan then does."""

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from matplotlib import pyplot
from ophyd.sim import det

from bluesky_hexapole import plans
from bluesky_hexapole.control.messages import State
from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.plans import preview
from ioc_sim.heating import Heating
from tests.beamline import wait_until
from tests.truth import length, off_path

X, Z = (1, 0, 0), (0, 0, 1)


def several(h):
    yield from bps.mv(h.rate, 20)
    yield from bps.mv(h.magnitude, 10, h.theta, 90, h.phi, 45)
    yield from bps.mvr(h.z, 5)
    yield from bp.rel_scan([det], h.x, -4, 4, 3)


def played(line):
    """The true rows since the mark, less those in which the simulator waited for its client."""
    truth = line.truth()
    return truth[truth["state"] == State.PLAYING]


PLANS = {
    "sweep": lambda h: plans.radial_sweep([], h, (1, 1, 0), 30, offset=(0, 0, 8), cycles=2),
    "circle": lambda h: plans.circular_sweep([], h, Z, 35, rate=70),
    "stepped": lambda h: plans.radial_scan([det], h, X, -30, 30, 4),
    "stock": several,
}


@pytest.mark.parametrize("name", PLANS)
def test_path_duration_drive_and_heat_come_true(line, name):
    h = line.hexapole
    before = h.setpoint, h.rate.get()
    foreseen = preview(PLANS[name](h), h)
    assert not line.has_moved() and not line.documents and foreseen.complete
    assert (h.setpoint, h.rate.get()) == before

    line.RE(PLANS[name](h))
    truth = played(line)
    assert off_path(truth["field"], foreseen.field) < 0.4
    assert length(truth["field"]) == pytest.approx(length(foreseen.field), rel=0.02)
    assert truth["field"][-1] == pytest.approx(foreseen.field[-1], abs=0.15)
    assert abs(truth["drive"]).max(axis=0) == pytest.approx(foreseen.peak_drive, abs=0.05)
    # Trims add to a real run, and no preview can know how many.
    assert 0.98 < len(truth) * h.dt / foreseen.duration < 1.35
    heat = 2.2 * (truth["drive"] ** 2).sum() * h.dt
    assert 0.95 < heat / foreseen.heat.sum() < 1.4


def test_the_temperature_is_the_simulators(line):
    h = line.hexapole
    line.ioc.put("Sim:Temp:B", 30)
    wait_until(lambda: h.get_state().temperature[1] > 29)
    coils = Heating(rise=2.2, time_constant=30, temperature=h.get_state().temperature.copy())
    plan = lambda: plans.circular_sweep([], h, Z, 35, cycles=8)  # noqa: E731
    foreseen = preview(plan(), h, thermal_resistance=1, thermal_time=30)
    line.RE(plan())
    assert (foreseen.temperature[-1] - 22).min() > 2
    # The IOC's own coils also warm while it races ahead of a client that has stalled.
    warmed = coils.advance(played(line)["drive"], h.dt)[-1]
    assert warmed == pytest.approx(foreseen.temperature[-1], abs=0.2)


def test_a_long_hold_warns_of_the_interlock(line):
    h = line.hexapole
    plan = bpp.pchain(plans.hold_field(h, (0, 0, 40), duration=10), bps.sleep(3590))
    foreseen = preview(plan, h, thermal_resistance=4, thermal_time=900)
    watts = foreseen.power[-1]
    assert foreseen.duration == pytest.approx(3600, abs=1)
    assert foreseen.heat == pytest.approx(3600 * watts, rel=0.001)
    assert foreseen.temperature[-1] == pytest.approx(22 + 4 * watts * (1 - np.exp(-4)), abs=0.1)
    assert "would trip" in repr(foreseen) and "60.0 min" in repr(foreseen)
    figure = foreseen.plot()
    assert figure.axes[2].lines[0].get_ydata() == pytest.approx(foreseen.temperature[:, 0])
    pyplot.close(figure)


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_degauss_needs_no_calibration(line, calibrated):
    h = line.hexapole
    h.calibration = h.calibration if calibrated else None
    foreseen = preview(plans.degauss(h), h)
    line.RE(plans.degauss(h))
    assert abs(played(line)["drive"]).max(axis=0) == pytest.approx(foreseen.peak_drive, abs=0.1)
    assert len(played(line)) * h.dt == pytest.approx(foreseen.duration, rel=0.01)
    assert ("linear estimate" if calibrated else "unknown without a calibration") in repr(foreseen)
    pyplot.close(foreseen.plot())


def test_what_cannot_be_foreseen_is_said(line):
    h = line.hexapole

    def adaptive():
        yield from bps.mv(h.x, 5)
        yield from bps.mv(h.x, (yield from bps.rd(line.kerr)))

    foreseen = preview(adaptive(), h)
    assert not foreseen.complete and foreseen.field[-1] == pytest.approx((5, 0, 0), abs=0.1)
    assert "depends on what it measures" in repr(foreseen)
    for plan in (plans.calibrate(h, line.reference), plans.commission(h)):
        assert "has no preview" in repr(preview(plan, h))
    assert not line.has_moved()


def test_it_refuses_what_the_run_would(line):
    h = line.hexapole
    with pytest.raises(RefusedError, match="calibrated range ends"):
        preview(bp.scan([det], h.x, 0, 60, 3), h)
    h.safe_region = {"z": (-1, 1)}
    for plan in (plans.circular_sweep([], h, X, 5), plans.degauss(h)):
        with pytest.raises(RefusedError, match=r"safe.region"):
            preview(plan, h)
    with pytest.raises(RefusedError, match="called plan"):
        preview(plans.degauss, h)
    with pytest.raises(RefusedError, match="both"):
        preview([], h, thermal_time=900)
