"""The start-up profile, under a real RE Manager and Redis, on the simulated IOC."""

import contextlib
import inspect
import os
import sys
import time

import numpy as np
import pytest
from bluesky_queueserver import ZMQCommSendThreads

import ioc_sim
from bluesky_hexapole import Calibration, HexapoleError, plans
from bluesky_hexapole.catalog import open_catalog, read_run
from bluesky_hexapole.queueserver.settings import Settings
from tests.facility.programs import HOST, find, free_ports, running

# `use_drive_map` takes the run of a `commission`, so it goes right after that.
PLANS = sorted(
    set(plans.__all__) - {"preview"}, key=lambda name: name.replace("use_", "commission")
)
REQUIRED = {
    "detectors": ["kerr"],
    "magnet": "hexapole",
    "reference": "reference",
    "direction": [1, 0, 0],
    "normal": [0, 0, 1],
    "amplitude": 8,
    "start": -4,
    "stop": 4,
    "num": 3,
    "angles": [0, 45],
    "saturation": 15,
    "ranges": [[-3, 3]],
    "reversals": [5, -5],
    "field": [1, 2, 3],
    "path": [[1, 0, 0], [1, 2, 0]],
    "run": -1,
}
OPTIONAL = {
    "calibrate": {"duration": 40},
    "commission": {"relearn": True},
    "verify": {"quick": True, "families": ["radial"]},
    "hold_field": {"duration": 0.05},
    "hysteresis_loop": {"fine": [[-1, 1, 20]], "md": {"sample": "kerr"}},
    "sphere_loops": {"cycles": 2},
}
USER = {"user": "tester", "user_group": "primary"}


class Manager:
    def __init__(self, client, ioc, folder):
        self.client, self.ioc, self.folder = client, ioc, folder

    def ask(self, method, **params):
        return self.client.send_message(method=method, params=params, raise_exceptions=False)

    def do(self, method, **params):
        reply = self.ask(method, **params)
        assert reply.get("success", True), reply["msg"]
        return reply

    def wait_for(self, **wanted):
        deadline = time.monotonic() + 150
        while not wanted.items() <= self.ask("status").items():
            assert time.monotonic() < deadline, (self.folder / "manager.log").read_text()[-5000:]
            time.sleep(0.02)

    def offer(self, name, *args, **kwargs):
        item = {"item_type": "plan", "name": name, "args": args, "kwargs": kwargs}
        return self.ask("queue_item_add", item=item, **USER)

    def add(self, name, *args, **kwargs):
        reply = self.offer(name, *args, **kwargs)
        assert reply["success"], reply["msg"]

    def results(self):
        self.wait_for(manager_state="idle")
        return [(item["name"], item["result"]) for item in self.do("history_get")["items"]]

    def run_queue(self):
        self.do("queue_start")
        results = self.results()
        for name, result in results:
            assert result["exit_status"] == "completed", f"{name}: {result['traceback']}"
        return results

    def table(self, result):
        with open_catalog(self.folder / "runs", create=False) as db:
            return read_run(db[result["run_uids"][0]])


@pytest.fixture(scope="module")
def _manager(calibration, tmp_path_factory):
    redis = find("redis-server", "REDIS_SERVER", "redis-server")
    folder = tmp_path_factory.mktemp("queue")
    calibration.save(folder / "magnet.npz")
    redis_port, control, info = free_ports(3)
    environment = os.environ | {
        "HEXAPOLE_PREFIX": "QUEUE:",
        "HEXAPOLE_CATALOG": "runs",
        "HEXAPOLE_CALIBRATION": "magnet.npz",
        "HEXAPOLE_DETECTORS": "kerr=QUEUE:Kerr",
    }
    store = [redis, "--bind", HOST, "--port", str(redis_port), "--save", ""]
    command = [sys.executable, "-m", "bluesky_hexapole.queueserver"]
    command += [f"--redis-addr={HOST}:{redis_port}", f"--zmq-info-addr=tcp://{HOST}:{info}"]
    command += [f"--zmq-control-addr=tcp://{HOST}:{control}"]
    with (
        running(store, folder / "redis.log"),
        running(command, folder / "manager.log", env=environment),
        ioc_sim.simulated_ioc("QUEUE:", speed=100, idle_speed=2, truth=True) as ioc,
        contextlib.closing(ZMQCommSendThreads(zmq_server_address=f"tcp://{HOST}:{control}")) as to,
    ):
        manager = Manager(to, ioc, folder)
        manager.wait_for(manager_state="idle")
        manager.do("environment_open")
        manager.wait_for(manager_state="idle")
        assert manager.do("status")["worker_environment_exists"], (
            folder / "manager.log"
        ).read_text()
        manager.add("degauss", "hexapole")
        manager.run_queue()
        yield manager


@pytest.fixture
def manager(_manager):
    _manager.do("queue_clear")
    _manager.do("history_clear")
    return _manager


def test_every_plan_is_accepted_queued_and_run(manager):
    before = (manager.folder / "magnet.npz").read_bytes()
    for name in PLANS:
        parameters = inspect.signature(getattr(plans, name)).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        manager.add(name, *(REQUIRED[each] for each in needed), **OPTIONAL.get(name, {}))
    manager.add("hold_field", "hexapole", [0, 0, 1], plan="save_calibration")
    results = manager.run_queue()
    assert [name for name, _ in results] == [*PLANS, "hold_field"]
    assert "preview" not in manager.do("plans_allowed", user_group="primary")["plans_allowed"]

    by_name = dict(results)
    loop = manager.table(by_name["hysteresis_loop"])
    assert loop["signed_field"].max() == pytest.approx(8, abs=0.3)
    assert np.isfinite(loop["kerr"]).all()
    with open_catalog(manager.folder / "runs", create=False) as db:
        assert db[by_name["hysteresis_loop"]["run_uids"][0]].start["sample"] == "kerr"
    assert (manager.folder / "magnet.npz").read_bytes() != before
    assert Calibration.load(manager.folder / "magnet.npz").max_field >= 40


def test_stock_plans_move_the_magnet_and_its_axes(manager):
    manager.add("mv", "hexapole", [3, 0, 5])
    manager.add("mv", "hexapole.y", 2, "hexapole.z", -1)
    manager.add("scan", ["reference.x", "kerr"], "hexapole.x", -2, 2, 3)
    table = manager.table(manager.run_queue()[-1][1])
    assert table["reference_x"].to_numpy() == pytest.approx([-2, 0, 2], abs=0.2)
    assert manager.ioc.truth()["field"][-1] == pytest.approx([2, 2, -1], abs=0.15)


@pytest.mark.parametrize(
    "arguments",
    [
        (["ker"], "hexapole", [1, 0, 0], 5),
        (["kerr"], "hexapol", [1, 0, 0], 5),
        (["kerr"], "reference", [1, 0, 0], 5),
        (["kerr"], "hexapole", [1, 0, 0], "five"),
    ],
)
def test_a_mistake_is_refused_when_it_is_queued(manager, arguments):
    reply = manager.offer("radial_sweep", *arguments)
    assert not reply["success"]
    assert "validation" in reply["msg"]


def test_a_refusal_stops_the_queue_with_its_reason(manager):
    manager.add("radial_sweep", [], "hexapole", [1, 0, 0], 400)
    manager.add("mv", "hexapole.x", 1)
    manager.do("queue_start")
    [(_, result)] = manager.results()
    assert result["exit_status"] == "failed"
    assert "the calibrated range ends at" in result["msg"]


def test_a_pause_holds_the_field_and_a_resume_goes_on(manager):
    ioc = manager.ioc
    manager.add("mv", "hexapole", [0, 0, 0])
    manager.run_queue()
    mark = len(ioc.truth())
    ioc.put("Sim:Speed", 2)
    manager.add("radial_sweep", ["kerr"], "hexapole", [1, 0, 0], 20, rate=10)
    manager.do("queue_start")
    while ioc.truth()["field"][-1, 0] < 2:
        assert manager.do("status")["manager_state"] != "idle"
        time.sleep(0.01)
    manager.do("re_pause", option="immediate")
    manager.wait_for(manager_state="paused")
    held = ioc.truth()[-1]
    time.sleep(0.2)
    assert held["drive"].any()
    assert (ioc.truth()[-1]["drive"] == held["drive"]).all()

    ioc.put("Sim:Speed", 100)
    manager.do("re_resume")
    result = manager.results()[-1][1]
    assert result["exit_status"] == "completed"
    x = ioc.truth()["field"][mark:, 0]
    assert np.abs(np.diff(x)).sum() == pytest.approx(80, abs=1.5)  # no stretch twice, none missed
    table = manager.table(result)
    assert (table["lead_in"] == 0).sum() == 80 / 10 * 400


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("HEXAPOLE_PREFIX", "", "HEXAPOLE_PREFIX is not set"),
        ("HEXAPOLE_CATALOG", " ", "HEXAPOLE_CATALOG is not set"),
        ("HEXAPOLE_CALIBRATION", "no/such/folder.npz", "folder does not exist"),
        ("HEXAPOLE_DETECTORS", "HEX:Kerr", "like kerr=HEX:Kerr"),
        ("HEXAPOLE_DETECTORS", "a=HEX:Kerr a=HEX:Ref:X", "each name once"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variable, value, message):
    monkeypatch.setenv("HEXAPOLE_PREFIX", "HEX:")
    monkeypatch.setenv("HEXAPOLE_CATALOG", "runs")
    monkeypatch.setenv(variable, value)
    with pytest.raises(HexapoleError, match=message):
        Settings.from_environment()
