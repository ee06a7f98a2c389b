"""The IOC as clients see it, through both of the libraries that ophyd can use."""

import itertools
import threading
import time

import numpy as np
import pytest
from caproto import AlarmSeverity
from caproto.threading import pyepics_compat

from bluesky_hexapole.control.messages import (
    MagnetState,
    MotionKind,
    MotionRequest,
    Outcome,
    Segment,
    State,
)
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.ioc.protocol import VERSION, Command, Reply, decode_message, encode_message
from ioc_sim import SimulatorError, simulated_ioc
from tests.simulator.bench import AirCore

TOKENS = itertools.count(2**52)
CLIENT_ID = 7


class Client:
    """Speaks the wire protocol through a bare Channel Access library."""

    def __init__(self, library, prefix):
        self._library, self._prefix = library, prefix
        self._news = threading.Condition()
        self._pvs = []
        self.state, self.replies = None, {}
        self._command = self.pv("Command", auto_monitor=False)
        self.pv("Status", auto_monitor=True, callback=self._on_status)
        self.pv("Reply", auto_monitor=True, callback=self._on_reply)
        self.wait(lambda: self.state and self.replies)

    def pv(self, name, **options):
        self._pvs.append(pv := self._library.PV(self._prefix + name, **options))
        assert pv.wait_for_connection(10)
        return pv

    def close(self):
        for pv in self._pvs:
            pv.disconnect()

    def _on_status(self, value, **_):
        with self._news:
            self.state = decode_message(value, MagnetState)
            self._news.notify_all()

    def _on_reply(self, value, **_):
        with self._news:
            reply = decode_message(value, Reply)
            self.replies[reply.token] = reply
            self._news.notify_all()

    def wait(self, condition):
        with self._news:
            assert self._news.wait_for(condition, 10)

    def put(self, method, *arguments, token=None, boot_id=None):
        command = Command(
            token or next(TOKENS), boot_id or self.state.boot_id, method, [*arguments]
        )
        self._command.put(encode_message(command), wait=True)
        return command.token

    def call(self, method, *arguments, **options):
        token = self.put(method, *arguments, **options)
        self.wait(lambda: token in self.replies)
        return self.replies.pop(token).get_result()


def create_waveform(drive, sample_count=None):
    """Return the arguments of `start_motion`."""
    request = MotionRequest(
        MotionKind.WAVEFORM, 0.0025, sample_count or len(drive) - 1, records_samples=True
    )
    return CLIENT_ID, request, create_segment(drive)


def create_segment(drive):
    return Segment(drive[:, :0], drive[:, :0], drive)


def create_ramp(end, count):
    return np.linspace(np.zeros(3), np.full(3, end), count + 1)


@pytest.fixture(scope="module")
def ioc():
    with simulated_ioc("SIMCA:", speed=100, idle_speed=2, magnet=AirCore, truth=True) as ioc:
        yield ioc


@pytest.fixture(params=["pyepics", "caproto"])
def client(request, ioc):
    import epics

    ioc.put("Sim:Puts", "accept")
    for coil in "ABC":
        ioc.put(f"Drive:{coil}", 0.0)
    client = Client(epics if request.param == "pyepics" else pyepics_compat, ioc.prefix)
    yield client
    client.close()


def test_a_waveform_of_full_segments_comes_back_sample_for_sample(ioc, client):
    assert client.pv("Protocol").get() == VERSION
    drive = np.sin(np.arange(8193)[:, None] * [0.01, 0.02, 0.03])
    motion_id = client.call("start_motion", *create_waveform(drive[:4097], 8192)).motion.motion_id
    replies = [client.call("feed_motion", CLIENT_ID, motion_id, create_segment(drive[4097:]))]
    client.wait(lambda: client.state.motion.motion_id == motion_id and client.state.motion.outcome)
    assert client.state.motion.outcome == Outcome.FINISHED
    replies += [client.call("feed_motion", CLIENT_ID, motion_id, None) for _ in range(2)]
    means = np.vstack([reply.samples.drive for reply in replies if reply.samples])
    np.testing.assert_allclose(means, drive[1:] - 0.48 * np.diff(drive, axis=0), atol=1e-12)
    truth = ioc.truth()
    truth = truth[(truth["stream"] == motion_id) & (truth["sample"] >= 0)]
    assert truth["sample"].tolist() == list(range(8192))
    np.testing.assert_allclose(truth["field"], 10 * means, atol=1e-9)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("step",), "The method is 'step'"),
        (("start_motion",), "missing 3 required"),
        (("start_motion", *create_waveform(create_ramp(1, 5000))), "N from 1 to 4097"),
        (("start_motion", *create_waveform(create_ramp(np.nan, 5))), "not finite"),
        (("start_motion", *create_waveform(create_ramp(11, 5))), "its limit is 10 V"),
        (("start_motion", *create_waveform(1 + create_ramp(1, 5))), "something else has moved"),
        (
            (
                "start_motion",
                CLIENT_ID,
                MotionRequest(2, 0.0025, 5, reference_channels=(7, 8, 9)),
                create_segment(create_ramp(1, 5)),
            ),
            "channel index is 7",
        ),
        (("configure", CLIENT_ID, {"frame": np.zeros((3, 3))}), "no rotation"),
    ],
)
def test_a_bad_command_gets_a_reply_and_moves_nothing(ioc, client, command, message):
    with pytest.raises((RefusedError, FaultError), match=message):
        client.call(*command)
    assert ioc.get("State") == "holding" and ioc.get("Drive:A") == 0


def test_a_command_for_another_boot_is_rejected(ioc, client):
    with pytest.raises(FaultError, match="the IOC restarted"):
        client.call("start_motion", *create_waveform(create_ramp(1, 5)), boot_id=-1)
    assert ioc.get("Drive:A") == 0


def test_a_repeated_command_is_executed_once(client):
    token, waveform = next(TOKENS), create_waveform(0 * create_ramp(1, 5))
    first = client.call("start_motion", *waveform, token=token)
    for _ in range(40):
        client.call("get_state")
    second = client.call("start_motion", *waveform, token=token)
    assert first.generation == second.generation == client.call("get_state").generation


def test_a_panel_put_completes_on_arrival_and_scalars_are_fresh(ioc, client):
    hall = client.pv("Hall:B", auto_monitor=False)
    client.pv("Drive:B").put(1.5, wait=True)
    assert ioc.get("State") == "holding"
    time.sleep(0.025)  # 50 ms of magnet time, and less than the monitors' interval
    assert hall.get() == pytest.approx(1.5)
    assert (ioc.get("Drive:B_RBV"), ioc.get("Ref:Y")) == pytest.approx((1.5, 15))
    assert hall.get_ctrlvars()["units"] == "V"
    assert hall.get_ctrlvars()["precision"] == 5


def test_a_probe_alarm_reaches_monitors(ioc, client):
    alarmed = threading.Event()

    def watch(severity=None, **_):
        if severity == AlarmSeverity.INVALID_ALARM:
            alarmed.set()

    hall = client.pv("Hall:A", auto_monitor=True, form="time", callback=watch)
    ioc.put("Sim:Probe:A", "alarm")
    assert alarmed.wait(10)
    ioc.put("Sim:Probe:A", "none")
    time.sleep(0.01)
    assert hall.get_timevars()["severity"] == AlarmSeverity.NO_ALARM


def test_a_panel_stop_ends_a_motion(ioc, client):
    ioc.put("Sim:Speed", 1)
    state = client.call("start_motion", *create_waveform(create_ramp(1, 4000)))
    ioc.put("Stop", 1)
    ioc.put("Sim:Speed", 100)
    progress = client.call("feed_motion", CLIENT_ID, state.motion.motion_id, None).progress
    assert progress.outcome == Outcome.STOPPED and progress.measured_count < 4000
    assert client.call("get_state").state == State.HOLDING


def test_puts_can_be_refused_or_swallowed(ioc, client):
    waveform = create_waveform(create_ramp(1, 5))
    ioc.put("Sim:Puts", "refuse")
    with pytest.raises(FaultError, match="writes are disabled"):
        client.call("start_motion", *waveform)
    ioc.put("Sim:Puts", "swallow")
    token = client.put("start_motion", *waveform)
    ioc.put("Sim:Puts", "raise")
    with pytest.raises(SimulatorError, match="writes are disabled"):
        ioc.put("Stop", 1)
    ioc.put("Sim:Puts", "accept")
    client.call("get_state")
    assert token not in client.replies
    assert ioc.get("Drive:A_RBV") == 0


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("Drive:A", 10.5, "beyond the limit"),
        ("Drive:A", np.nan, "beyond the limit"),
        ("Limit:A", 11.0, "at most 10 V"),
        ("Field:X", 1.0, "no calibration"),
        ("Field:Rate", 0.0, "Field:Rate is 0 mT/s"),
        ("Sim:Speed", 0.0, "outside the range"),
        ("Sim:Sample:Axis", [0.0, 0.0, 0.0], "not all zero"),
        ("Sim:Probe:B", 9, "refused"),
        ("Underruns", 5, "cannot write"),
    ],
)
def test_a_bad_put_is_refused_and_leaves_no_trace(ioc, name, value, message):
    before = ioc.get(name)
    with pytest.raises(SimulatorError, match=message):
        ioc.put(name, value)
    np.testing.assert_equal(ioc.get(name), before)


def test_the_interlock_shows_in_the_scalars(ioc):
    ioc.put("Sim:Temp:C", 55.0)
    time.sleep(0.025)
    assert (ioc.get("Tripped"), ioc.get("State")) == (1, "tripped")
    assert ioc.get("Temp:C") == pytest.approx(55, abs=0.5)
    ioc.put("Sim:Temp:C", 22.0)
    while ioc.get("Tripped"):  # until the drive is down
        time.sleep(0.02)
    assert ioc.get("Drive:B") == 0
