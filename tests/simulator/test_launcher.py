import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from ioc_sim import SimulatorError, confine_to_loopback, simulated_ioc
from ioc_sim.__main__ import configure_server, load_magnet, main
from tests.simulator.bench import Fragile


def is_served(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_two_iocs_live_side_by_side_through_a_hang_and_a_restart():
    with (
        simulated_ioc("SIM1:", idle_speed=1, magnet="preisach", truth=True) as one,
        simulated_ioc("SIM2:", idle_speed=1, omit=["Hall:B"]) as two,
    ):
        assert {one.port, two.port} <= set(confine_to_loopback())
        assert os.getpgid(one.pid) != os.getpgid(0)  # out of the reach of Ctrl-C
        with pytest.raises(SimulatorError, match="already serves SIM1:"), simulated_ioc("SIM1:"):
            pass
        with pytest.raises(SimulatorError, match="SIM2:Hall:B"):
            two.get("Hall:B", timeout=0.1)
        with pytest.raises(SimulatorError, match="truth=True"):
            two.truth()

        one.put("Drive:A", 2.0)
        one.hang()
        with pytest.raises(SimulatorError, match="SIM1:Drive:A"):
            one.get("Drive:A", timeout=0.1)
        assert two.get("Drive:A") == 0
        one.wake()
        assert one.get("Drive:A") == 2

        one.restart()
        assert one.get("Drive:A") == 0
        truth = one.truth()
        (reboot,) = np.flatnonzero(np.diff(truth["boot"]))
        assert np.linalg.norm(truth["field"][reboot]) > 15
        assert truth["row"][reboot + 1] == 0
        assert not truth["field"][reboot + 1 :].any()
        assert is_served(one.port)
    assert not is_served(one.port)


def test_a_magnet_that_fails_ends_the_ioc_and_says_why():
    with (
        pytest.raises(SimulatorError, match=r"Fragile.advance.*the fuse blew"),
        simulated_ioc("SIM3:", magnet=Fragile) as ioc,
    ):
        ioc.put("Drive:A", 2.0)


def test_an_ioc_that_cannot_start_says_why():
    with (
        pytest.raises(SimulatorError, match="No module named 'nowhere'"),
        simulated_ioc("SIM4:", magnet="nowhere:Magnet"),
    ):
        pass


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--speed=0"], "outside the range"),
        (["--idle-speed=nan"], "outside the range"),
        (["--output-latency=-1"], "output_latency is -1.0 s; it must be 0 to 1 s"),
        (["--magnet=iron"], "package.module:Class"),
        (["--magnet=tests.simulator.bench:Missing"], "no attribute 'Missing'"),
        (["--magnet=tests.simulator.bench:WrongShape"], "the shapes must be the same"),
        (["--omit=Hall:D"], "Hall:D: there is no such PV"),
    ],
)
def test_the_command_refuses_bad_options_before_it_serves(words, message, capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("logging.root.handlers", [])
    assert main(words) == 1
    assert message in capsys.readouterr().err


def test_a_magnet_is_found_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "lab_magnet.py").write_text("class Ours: poles = 6")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert load_magnet("lab_magnet:Ours", seed=0).poles == 6


def test_the_server_stays_on_loopback_unless_told_otherwise():
    configure_server(plain := {"EPICS_CAS_INTF_ADDR_LIST": " "})
    assert plain["EPICS_CAS_INTF_ADDR_LIST"] == plain["EPICS_CAS_BEACON_ADDR_LIST"] == "127.0.0.1"
    assert plain["EPICS_CAS_AUTO_BEACON_ADDR_LIST"] == "NO"
    told = {
        "EPICS_CAS_INTF_ADDR_LIST": "127.0.0.2",
        "EPICS_CAS_SERVER_PORT": "6000",
        "EPICS_CA_SERVER_PORT": "7000",
        "EPICS_CA_REPEATER_PORT": "7001",
    }
    configure_server(told)
    assert told["EPICS_CAS_INTF_ADDR_LIST"] == "127.0.0.2"
    assert (told["EPICS_CA_SERVER_PORT"], told["EPICS_CAS_BEACON_PORT"]) == ("6000", "7001")


@pytest.mark.parametrize("last_act", ["pass", "ioc.hang(); time.sleep(0.1)"])
def test_ophyd_may_be_imported_first_and_the_ioc_dies_with_its_parent(last_act):
    script = f"""
import os, time, ophyd, ioc_sim
with ioc_sim.simulated_ioc("SIM5:", idle_speed=1) as ioc:
    print(ioc.port, ophyd.EpicsSignalRO("SIM5:Limit:A").get(connection_timeout=10), flush=True)
    {last_act}
    os.kill(os.getpid(), 9)
"""
    confine_to_loopback()
    port, limit = subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.split()
    assert float(limit) == 10
    deadline = time.monotonic() + 10
    while is_served(int(port)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_command_serves_on_the_port_it_is_given_and_ends_cleanly_on_ctrl_c():
    port = confine_to_loopback()[-1]
    with subprocess.Popen(
        [sys.executable, "-m", "ioc_sim", "--prefix=SIM7:"],
        env=os.environ | {"EPICS_CAS_SERVER_PORT": str(port), "EPICS_CAS_INTF_ADDR_LIST": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        greeting, served = process.stdout.readline(), is_served(port)
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert served
    assert greeting == f"ioc_sim: serving SIM7:* on 127.0.0.1:{port}\n"


def test_confining_too_late_fails_clearly():
    script = "import epics, ioc_sim; epics.PV('SIM6:Early'); ioc_sim.confine_to_loopback()"
    confine_to_loopback()  # so that even the early PV is looked for on our own ports only
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "SimulatorError: this process has already looked for a PV" in result.stderr
