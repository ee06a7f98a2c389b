"""What a controller with a state directory restores after a restart."""

import numpy as np
import pytest

from bluesky_hexapole.control.limits import SafeRegion
from bluesky_hexapole.errors import StorageError
from bluesky_hexapole.ioc.persistence import FILE_NAME, StateStore
from bluesky_hexapole.serialization import unpack
from ioc_sim import JilesAthertonMagnet, SimulatorError
from tests.beamline import wait_until
from tests.control.loop import CLIENT_ID, SteppedController

QUARTER_TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])


def has_hysteresis_state(directory):
    path = directory / FILE_NAME
    return path.exists() and "hysteresis" in unpack(path.read_bytes())


@pytest.fixture
def saved(calibration, tmp_path):
    """A controller that has saved its state after a history that leaves remanence."""
    loop = SteppedController(JilesAthertonMagnet(), calibration)
    store = StateStore(tmp_path, loop.controller)
    store.restore()
    loop.degauss()
    for target in [(30, 0, 10), (3, 0, 0)]:
        loop.move(target)
    loop.controller.configure(CLIENT_ID, {"frame": QUARTER_TURN, "safe_region": {"magnitude": 20}})
    loop.controller.set_drive_limit(1, 7.0)
    loop.hold(100)
    store.schedule_save(loop.state)
    wait_until(lambda: has_hysteresis_state(tmp_path))
    loop.store = store
    return loop


def restart_controller(saved, directory, drive=None, hall_offset=0.0):
    drive = saved.state.drive if drive is None else drive
    loop = SteppedController(saved.rig._magnet, None, drive=drive)
    loop.rig.hall_offset[0] = hall_offset
    StateStore(directory, loop.controller).restore()
    loop.hold(40)
    return loop


def test_settings_and_hysteresis_state_are_restored_but_no_setpoint(saved, tmp_path):
    loop = restart_controller(saved, tmp_path)
    limits, state = loop.controller.limits, loop.state
    assert limits.calibration.to_text() == saved.estimator.calibration.to_text()
    assert limits.safe_region == SafeRegion(magnitude=20) and state.limit.tolist() == [10, 7, 10]
    np.testing.assert_allclose(limits.frame, QUARTER_TURN, atol=1e-12)
    assert state.uncertainty == pytest.approx(saved.state.uncertainty, rel=0.01)
    assert state.field == pytest.approx(loop.true_field, abs=state.uncertainty)
    assert state.setpoint is None and not state.is_regulating
    assert (np.vstack(loop.output_blocks) == saved.state.drive).all()


@pytest.mark.parametrize("change", [{"drive": (0, 0, 0)}, {"hall_offset": 0.02}])
def test_the_hysteresis_state_is_not_restored_if_the_magnet_disagrees(saved, tmp_path, change):
    loop = restart_controller(saved, tmp_path, **change)
    assert loop.controller.limits.safe_region and not loop.estimator.suggester.is_history_known


def test_the_hysteresis_state_is_withdrawn_during_a_motion(saved, tmp_path):
    saved.start_move((0, 5, 0))
    saved.store.schedule_save(saved.state)
    wait_until(lambda: not has_hysteresis_state(tmp_path))


def test_other_hardware_or_a_damaged_file_is_an_error(saved, tmp_path):
    controller = SteppedController(JilesAthertonMagnet(), None).controller
    controller.description = controller.description._replace(hardware_id="another magnet")
    with pytest.raises(StorageError, match=r"this is 'another magnet'\. Move it away"):
        StateStore(tmp_path, controller).restore()
    assert controller.limits.calibration is None
    (tmp_path / FILE_NAME).write_bytes((tmp_path / FILE_NAME).read_bytes()[:500])
    with pytest.raises(StorageError, match="Cannot restore"):
        restart_controller(saved, tmp_path)


def test_a_restarted_ioc_serves_its_saved_settings(own_line, tmp_path):
    line = own_line(state_directory=tmp_path)
    line.hexapole.safe_region = {"magnitude": 5}
    uncertainty = line.hexapole.uncertainty
    wait_until(lambda: has_hysteresis_state(tmp_path))
    wait_until(
        lambda: unpack((tmp_path / FILE_NAME).read_bytes())["settings"]["safe_region"]["magnitude"]
    )
    line.hexapole.executor.close()
    line.ioc.restart()
    assert line.ioc.get("Field:Uncertainty") == pytest.approx(uncertainty, rel=0.01)
    with pytest.raises(SimulatorError, match="safe region ends at 5 mT"):
        line.ioc.put("Field:X", 6)
