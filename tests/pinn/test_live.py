"""The callback on the simulated magnet, whose film switches at 12 mT along x."""

import bluesky.plans as bp
import numpy as np
import pytest

from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.pinn import Material, NucleationCallback
from bluesky_hexapole.plans import circular_sweep, hysteresis_loop, radial_scan, radial_sweep
from tests.pinn import answers
from tests.pinn.runs import feed

FILM = Material(K=2.4e4, Ms=1.2e6, A=9.6e-12)  # 2K/Ms = 40 mT, √(A/K) = 20 nm
NUCLEATION = 40 * answers.planar(3, 1)
RADIUS = 20 * np.sqrt(0.7) / 0.3  # nucleates at 12 mT
X = (1, 0, 0)

PLANS = {
    "sweep": lambda line: radial_sweep([line.kerr], line.hexapole, X, 25, cycles=2),
    "loop": lambda line: hysteresis_loop([line.kerr], line.hexapole, X, 25),
    "scan": lambda line: radial_scan([line.kerr], line.hexapole, X, 20, -20, 41),
    "stock scan": lambda line: bp.scan([line.kerr, line.hexapole], line.hexapole.x, 20, -20, 41),
}


def callback(**options):
    return NucleationCallback(
        FILM, "planar", X, radius=60, dk=1, signal="kerr", show=False, **options
    )


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with open_catalog(tmp_path_factory.mktemp("runs")) as db:
        yield db


@pytest.mark.parametrize("plan", PLANS)
def test_live_and_replayed(line, db, plan):
    live = callback()
    (uid,) = line.RE(PLANS[plan](line), [live, db.insert])
    result = live.result
    assert live.error is None and result.run_uid == uid
    assert result.forecast.plan_reaches is (None if plan == "stock scan" else True)
    assert result.forecast.magnet_reaches
    assert result.crossing.field == pytest.approx(NUCLEATION, abs=0.02)
    around = line.columns()["field_x"][result.crossing.sample - 1 :][:2]
    assert abs(around[0]) < NUCLEATION <= abs(around[1])
    assert abs(result.switch.field - 12) < 3 * result.switch.error < 1.2
    assert result.size.radius == pytest.approx(RADIUS, rel=0.05)
    assert feed(callback(), db[uid].documents()).result == result

    for name, doc in result.documents():
        db.insert(name, doc)
    (derived,) = db(source_uid=uid)
    assert derived.table()["radius"].item() == result.size.radius
    assert derived.start["nucleation"]["settings"] == result.settings


def test_a_rotating_field_needs_an_angle_law(line):
    plain, kondorsky = callback(), callback(angle_law="kondorsky")
    line.RE(circular_sweep([line.kerr], line.hexapole, (0, 0, 1), 20, cycles=2), [plain, kondorsky])
    assert plain.result.forecast.field is None and plain.result.size is None
    assert kondorsky.result.switch.angle == pytest.approx(np.degrees(np.arccos(12 / 20)), abs=1)
    assert kondorsky.result.size.radius == pytest.approx(RADIUS, rel=0.02)


def test_a_scan_of_one_axis_alone_is_followed(line):
    live = callback()
    line.RE(bp.scan([line.kerr], line.hexapole.x, 20, -20, 11), live)
    assert live.result.crossing.field == pytest.approx(NUCLEATION, abs=0.02)
