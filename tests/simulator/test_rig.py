import numpy as np
import pytest

from ioc_sim import JilesAthertonMagnet, SimulatorError
from ioc_sim.driver import SimulatedDriver
from ioc_sim.heating import Heating
from ioc_sim.rig import Rig
from ioc_sim.sample import Film
from tests.simulator.bench import AirCore, Fragile, WrongShape


def create_driver(magnet=None):
    return SimulatedDriver(Rig(magnet or AirCore()), output_latency=0.02)


@pytest.fixture
def driver():
    """One that holds 2 V on each coil."""
    driver = create_driver()
    driver.write(np.full((1, 3), 2.0))
    driver.read(2)
    return driver


def test_the_drive_ramps_tick_by_tick_and_samples_are_means():
    driver = create_driver()
    driver.write(np.outer([1.0, 1.0, 3.0], np.ones(3)))
    block = driver.read(4)
    assert block.output[:, 0].tolist() == [1, 1, 3, 3]
    assert block.time == pytest.approx(0.0025 * np.arange(1, 5))
    assert block.drive[:, 0] == pytest.approx([13 / 25, 1, 1 + 26 / 25, 3])
    np.testing.assert_allclose(block.hall, block.drive)
    np.testing.assert_allclose(driver.true_field, 10 * block.drive)


def test_supply_faults_lie_between_the_dac_and_the_magnet(driver):
    driver.rig.gain[:] = 1.03, 0, -1
    driver.rig.supply_offset[:] = 0, 0.5, 0.02
    block = driver.read(400)
    np.testing.assert_allclose(block.auxiliary[-1, :3], [20.6, 0, -20.2])
    assert block.drive[-1].tolist() == [2, 2, 2] and not block.supply_alarms.any()
    assert block.temperature[1] < 22.0001 < block.temperature[0]


def test_a_supply_at_its_compliance_stops_following_and_says_so(driver):
    driver.rig.compliance[1] = 2.5
    driver.write(np.outer([3.0, 3.0, 1.0], np.ones(3)))
    blocks = [driver.read(1) for _ in range(3)]
    np.testing.assert_allclose(blocks[1].auxiliary[0, :3], [30, 25, 30])
    assert [block.supply_alarms.tolist() for block in blocks] == [[0, 1, 0], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("fault", "reads", "alarm"),
    [("dead", 0, 0), ("frozen", 2, 0), ("saturated", 10, 0), ("nan", np.nan, 0), ("alarm", 3, 1)],
)
def test_probe_faults_come_and_go(driver, fault, reads, alarm):
    driver.rig.probe_fault[2] = fault
    driver.rig.hall_offset[0] = 2.5
    driver.write(np.linspace([2.2] * 3, [3] * 3, 5))
    block = driver.read(8)
    np.testing.assert_allclose(block.hall[-1], [5.5, 3, reads], atol=0.01)
    assert block.probe_alarms.tolist() == [0, 0, alarm]
    driver.rig.probe_fault[2] = "none"
    block = driver.read(1)
    assert block.hall[0, 2] == pytest.approx(3) and not block.probe_alarms.any()


def test_a_removed_reference_reads_noise_and_the_truth_is_still_kept():
    driver = create_driver(JilesAthertonMagnet())
    driver.write(np.linspace([0.2] * 3, [2] * 3, 10))
    present, true_field = driver.read(500).auxiliary[-400:, :3], driver.true_field[100:]
    driver.rig.reference_removed = True
    absent = driver.read(400).auxiliary[:, :3]
    assert np.ptp(np.vstack([true_field, driver.true_field]), axis=0).max() < 1e-6
    np.testing.assert_allclose(present.mean(axis=0), true_field[-1], atol=0.005)
    np.testing.assert_allclose(np.sqrt(np.mean(absent**2)), 0.02, rtol=0.1)


@pytest.mark.parametrize(
    ("magnet", "message"),
    [(WrongShape(), r"field of shape \(25, 2\)"), (Fragile(), "fuse"), (object(), "advance")],
)
def test_a_broken_magnet_is_named(magnet, message):
    driver = create_driver(magnet)
    driver.write(np.full((1, 3), 2.0))
    with pytest.raises(SimulatorError, match=f"{type(magnet).__name__}.*{message}"):
        driver.read(1)


def test_heating_follows_its_closed_form():
    temperatures = Heating().advance(np.tile([10.0, -5, 0], (900, 1)), 1.0)
    np.testing.assert_allclose(temperatures[-1], 22 + np.array([60, 15, 0]) * (1 - 1 / np.e))


@pytest.fixture
def film():
    film = Film(np.random.default_rng(0))
    film.noise = film.drift = 0
    return film


@pytest.mark.parametrize(("degrees", "bias"), [(0, 0), (0, 3), (60, 0), (45, -2)])
def test_the_film_switches_at_its_known_fields(film, degrees, bias):
    film.bias = bias
    angle = np.radians(degrees)
    up = np.linspace(-40, 40, 8001)
    path = np.outer(up, [np.cos(angle), np.sin(angle), 0])
    rising, falling = film.advance(path, 0.01), film.advance(-path, 0.01)
    assert (rising[0], rising[-1]) == (-1, 1)
    assert up[np.argmax(rising >= 0)] == pytest.approx((bias + 12) / np.cos(angle), rel=0.002)
    assert -up[np.argmax(falling <= 0)] == pytest.approx((bias - 12) / np.cos(angle), rel=0.002)


def test_the_film_has_minor_loops(film):
    kerr = film.advance(np.outer([0, -20, 12.5, 0, -12, 0, 12.5], [1, 0, 0]), 0.01)
    np.testing.assert_allclose(kerr, [0, -1, 0.683, 0.683, -0.317, -0.317, 0.683], atol=0.01)


def test_the_kerr_signal_is_noisy_and_drifts():
    kerr = Film(np.random.default_rng(0)).advance(np.zeros((240_000, 3)), 0.0025)
    assert np.diff(kerr).std() / np.sqrt(2) == pytest.approx(0.01, rel=0.02)
    ten_seconds = kerr.reshape(-1, 4000).mean(axis=1)
    assert abs(np.diff(ten_seconds)).max() / 10 == pytest.approx(0.002, rel=0.05)
