"""The plan guard with wrapped magnets, other motors and manual moves, and its fallback."""

import asyncio

import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus, RunEngineInterrupted
from ophyd import Signal
from ophyd.sim import SynAxis
from ophyd.status import Status

from bluesky_hexapole.control.requests import Sweep
from bluesky_hexapole.devices import _runengine
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.paths.geometry import Pace, cycled
from tests.beamline import wait_until
from tests.interrupter import Interrupter
from tests.safety.test_pauses import pause_past
from tests.truth import turns


class AsyncWrapper:
    """Moves an axis from a task of its own, as an ophyd-async device does. It has no `pause`."""

    name, parent = "wrapper", None

    def __init__(self, axis):
        self._axis = axis

    def set(self, value, **options):
        status = Status()

        async def move_axis():
            try:
                await asyncio.to_thread(self._axis.set(value, **options).wait)
            except Exception as error:
                status.set_exception(error)
            else:
                status.set_finished()

        self._task = asyncio.ensure_future(move_axis())
        return status

    async def stop(self, success=True):
        self._axis.stop(success=success)


def move_through(positioner, rate=100):
    for x in (-10, 10, 0):
        yield from bps.mv(positioner, x, rate=rate)


@pytest.mark.parametrize("suspend", [False, True])
def test_a_wrapped_magnet_is_not_dragged_back(line, suspend):
    line.hexapole.attach(line.RE)
    interrupter = Interrupter(line, 3, suspend=suspend, chance=0.15, checks_holding=False)
    interrupter.run(move_through(AsyncWrapper(line.hexapole.x), rate=20))
    assert interrupter.count
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, -10, 10, 0], abs=0.15)


class ThreadedAxis(Signal):
    """ophyd runs the `put` of its `set` in a thread, which has no link to the plan."""

    axis = None

    def put(self, value, **kwargs):
        self.axis.move(value)
        super().put(value, **kwargs)


def test_a_move_from_another_thread_is_neither_undone_nor_repeated(line):
    line.hexapole.attach(line.RE)
    threaded = ThreadedAxis(name="threaded", value=0.0)
    threaded.axis = line.hexapole.x
    with pytest.raises(RunEngineInterrupted):
        line.RE(
            bpp.pchain(
                bps.mv(line.hexapole.x, 2), bps.mv(threaded, -10), bps.mv(threaded, 10), bps.pause()
            )
        )
    line.RE.resume()
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, 2, -10, 10], abs=0.15)


@pytest.mark.parametrize("is_moving", [False, True])
@pytest.mark.parametrize("event", ["panel move", "trip"])
def test_a_disturbance_during_a_pause_fails_the_resumed_plan(line, is_moving, event):
    hexapole = line.hexapole
    hexapole.attach(line.RE)
    if is_moving:
        pause_past(line, bps.mv(hexapole.x, 20, rate=3), 2)
    else:
        with pytest.raises(RunEngineInterrupted):
            line.RE(bpp.pchain(bps.mv(hexapole.x, 5), bps.pause(), bp.count([line.kerr])))
    if event == "trip":
        line.ioc.put("Sim:Temp:A", 60)
        wait_until(lambda: line.ioc.get("Tripped"))
        line.ioc.put("Sim:Temp:A", 22)
        wait_until(lambda: not line.ioc.get("Tripped"))
    else:
        line.ioc.put("Field:X", 0)
    hexapole.refresh_state()
    with pytest.raises(FaultError, match="disturbed since this plan's last move"):
        line.RE.resume()
    assert not line.of_kind("event") and line.true_path()[-1, 0] < 3


def test_a_flyer_stops_with_the_plan_that_kicked_it_off(line):
    hexapole = line.hexapole
    hexapole.attach(line.RE)
    path = cycled((1, 0, 0), (0, 0, 0), (0, 30, -30), 1, 0, Pace(0.001, hexapole.dt))

    @bpp.run_decorator()
    def fail_in_flight():
        flyer = hexapole.create_flyer([], {})
        yield from bps.declare_stream(flyer, name="primary", collect=True)
        yield from bps.prepare(flyer, Sweep(path, 10, dt=hexapole.dt), wait=True)
        yield from bps.kickoff(flyer, wait=True)
        wait_until(lambda: hexapole.position.x > 0.5)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        line.RE(fail_in_flight())
    assert not hexapole.moving and line.ioc.get("State") == "holding"


def test_a_wrapped_magnet_is_rejected_without_attach(line):
    engine = type(line.RE)(context_managers=[])
    with pytest.raises(FailedStatus) as failure:
        engine(move_through(AsyncWrapper(line.hexapole.x)))
    assert "attach(RE)" in str(failure.value.__cause__) and not line.has_moved()


def test_an_attached_run_engine_needs_no_private_attribute(line, monkeypatch):
    monkeypatch.setattr(_runengine, "PRIVATE_ATTRIBUTES", ("_removed_attribute",))
    with pytest.raises(RefusedError, match=r"attach\(RE\)"):
        line.RE(bps.mv(line.hexapole.x, 1))
    assert not line.has_moved()
    line.hexapole.attach(line.RE)
    pause_past(line, move_through(line.hexapole.x, rate=10), 2)
    line.RE.resume()
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, -10, 10, 0], abs=0.15)


@pytest.mark.parametrize("attached", [False, True])
def test_moves_during_another_motors_move_are_not_repeated(line, attached):
    hexapole, motor, targets = line.hexapole, SynAxis(name="motor"), []
    statuses = []

    def set_motor(value):
        targets.append(value)
        statuses.append(Status())
        if len(targets) > 1:
            statuses[-1].set_finished()
        return statuses[-1]

    motor.set, motor.stop = (
        set_motor,
        lambda success: statuses[-1].done or statuses[-1].set_finished(),
    )
    if attached:
        hexapole.attach(line.RE)

    @bpp.run_decorator()
    def measure_during_move():
        yield from bps.abs_set(motor, 1, group="motor")
        for x in (-10, 10):
            yield from bps.mv(hexapole.x, x, rate=10)
            yield from bps.trigger_and_read([hexapole])
        yield from bps.wait("motor")

    pause_past(line, measure_during_move(), 2)
    line.RE.resume()
    assert targets == [1, 1]
    assert turns(line.true_path()[:, 0]) == pytest.approx([0, -10, 10], abs=0.15)
    assert line.columns()["field_x"] == pytest.approx([-10, 10], abs=0.06)


@pytest.mark.parametrize("attached", [False, True])
def test_a_grid_returns_to_its_own_field_after_a_manual_move(line, attached):
    hexapole, motor, event_count = line.hexapole, SynAxis(name="motor"), 0
    if attached:
        hexapole.attach(line.RE)

    def pause_once(detectors, step, pos_cache):
        nonlocal event_count
        yield from bps.move_per_step(step, pos_cache)
        if (event_count := event_count + 1) == 2:
            yield from bps.pause()
        yield from bps.trigger_and_read([*detectors, *step])

    plan = bp.grid_scan([line.reference], hexapole.x, 5, 10, 2, motor, 0, 1, 2, per_step=pause_once)
    with pytest.raises(RunEngineInterrupted):
        line.RE(plan)
    hexapole.move((0, 7, 0))
    line.RE.resume()
    assert line.columns()["reference_x"] == pytest.approx([5, 5, 10, 10], abs=0.15)
    assert line.columns()["reference_y"] == pytest.approx([0] * 4, abs=0.15)


def test_the_cleanup_after_an_abort_does_not_continue_the_move(line):
    hexapole = line.hexapole
    hexapole.attach(line.RE)
    pause_past(line, bpp.finalize_wrapper(bps.mv(hexapole.x, 30, rate=3), bps.sleep(0.05)), 2)
    line.RE.abort()
    assert line.true_path()[:, 0].max() < 10
