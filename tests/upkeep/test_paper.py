"""The paper's protocol on a few directions, cut short and resumed, and its figures."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from bluesky.utils import RunEngineInterrupted
from matplotlib import image

from bluesky_hexapole import cli, fit
from bluesky_hexapole.catalog import open_catalog, read_recording, read_run
from bluesky_hexapole.documents import HALL, stack
from bluesky_hexapole.errors import FaultError, RefusedError
from bluesky_hexapole.figures.stored import PaperRuns
from bluesky_hexapole.paths.training import fibonacci_directions
from bluesky_hexapole.plans import calibrate, degauss, radial_sweep, verify
from tests.beamline import beamline
from tests.interrupter import Interrupter
from tests.truth import turns

DIRECTIONS = 6
ROWS_A_PASS = 4 * (8 + 16 + 24 + 32 + 40) / 140 * 400
REFERENCE = [f"reference_{axis}" for axis in "xyz"]


def protocol(line, **options):
    options = {"protocol": "paper", "directions": DIRECTIONS} | options
    return calibrate(line.hexapole, line.reference, **options)


def abort_at(line, plan, loop, end=None):
    """As that direction's second pass begins."""

    def pause(message):
        labels = getattr(message.args[0], "labels", None) if message.command == "prepare" else None
        if labels == {"loop": loop, "pass": 2}:
            line.RE.msg_hook = None
            line.RE.loop.create_task(line.RE._request_pause_coro(defer=False))

    line.RE.msg_hook = pause
    with pytest.raises(RunEngineInterrupted):
        line.RE(plan)
    (end or line.RE.abort)()


@pytest.fixture(scope="module")
def experiment(calibration, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with beamline(calibration, speed=300) as line, open_catalog(folder) as db:
        line.RE.subscribe(db.insert)
        abort_at(line, protocol(line), loop=2)
        assert line.hexapole.calibration is calibration
        first, interrupter = db[-1], Interrupter(line, 0, chance=0.02)
        interrupter.run(protocol(line, resume=first))
        assert interrupter.count
        runs, pdh = (first, db[-1]), line.hexapole.calibration
        yield SimpleNamespace(line=line, db=db, folder=folder, runs=runs, pdh=pdh)


def finished_passes(run):
    passes = read_run(run).query("not lead_in").groupby(["loop", "pass"])
    return {key: rows for key, rows in passes if rows["finished"].iloc[-1]}


def test_it_goes_on_from_the_last_finished_direction(experiment):
    first, second = map(finished_passes, experiment.runs)
    assert list(first) == [(0, 1), (0, 2), (1, 1), (1, 2), (2, 1)]
    assert list(second) == [(loop, number) for loop in range(2, DIRECTIONS) for number in (1, 2)]
    assert len({len(rows) for rows in (first | second).values()}) == 1
    assert len(first[0, 1]) == pytest.approx(ROWS_A_PASS, abs=11)
    assert experiment.pdh.model == "pdh" and experiment.pdh.drive_map is not None
    assert len(read_recording(experiment.runs[1])) == experiment.pdh.summary.samples
    assert experiment.pdh.summary.samples == pytest.approx(2 * DIRECTIONS * ROWS_A_PASS, rel=0.03)


def crookedness(points):
    """The rms distance from the best line, as a share of that along it."""
    spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return spread[1] / spread[0]


def test_one_pass_is_straight_at_the_probes_and_the_other_at_the_sample(experiment):
    passes = finished_passes(experiment.runs[0]) | finished_passes(experiment.runs[1])
    for (loop, number), rows in passes.items():
        field = stack(rows, REFERENCE)
        at_probes, at_sample = crookedness(stack(rows, HALL)), crookedness(field)
        straight, crooked = (at_probes, at_sample) if number == 1 else (at_sample, at_probes)
        assert straight < 0.004 and crooked > 2 * straight
        if number == 2:
            tips = np.outer([8, 16, 24, 32, 40], [1, -1]).ravel()
            along = field @ fibonacci_directions(DIRECTIONS)[int(loop)]
            assert turns(along) == pytest.approx([0, *tips, 0], abs=0.45)


def test_only_the_same_protocol_can_be_resumed(experiment):
    line, first = experiment.line, experiment.runs[0]
    for options, words in (
        ({"resume": first, "directions": 7}, "directions is 7, but was 6"),
        ({"resume": first, "max_field": 30}, "max_field is 30"),
        ({"resume": first, "protocol": "wander"}, "Only protocol='paper'"),
        ({"resume": first.start["uid"]}, "give stored runs"),
        ({"resume": -1}, "give stored runs"),
    ):
        with pytest.raises(RefusedError, match=words):
            line.RE(protocol(line, **options))


def test_a_run_of_another_magnet_is_not_resumed(experiment, line):
    own = line.calibration.field_map
    other = replace(own, weights=1.05 * own.weights, slope=1.05 * own.slope)
    line.hexapole.calibration = replace(line.calibration, field_map=other)
    with pytest.raises(RefusedError, match="of another magnet"):
        line.RE(protocol(line, resume=experiment.runs[0]))
    assert not line.has_moved()


@pytest.mark.parametrize("number", [1, 2])
def test_a_lost_reference_probe_stops_it_in_range_and_spoils_no_resume(line, tmp_path, number):
    def is_in_the_last_direction(_):
        # By progress: at this speed, every reading of a pass may fall near zero field.
        motion = getattr(line.hexapole.executor.job, "request", None)
        labels = getattr(motion, "labels", None)
        return (
            labels == {"loop": 5, "pass": number} and motion.progress.sample_index > ROWS_A_PASS / 4
        )

    line.ioc.put("Sim:Speed", 300)
    with open_catalog(tmp_path) as db:
        line.RE.subscribe(db.insert)
        with (
            line.when(is_in_the_last_direction, lambda: line.ioc.put("Sim:RefRemoved", 1)),
            pytest.raises(FaultError, match=r"reference probe reads .* mT from the field"),
        ):
            line.RE(protocol(line, model="linear"))
        assert np.linalg.norm(line.true_path()[-400:], axis=1).max() < 42
        line.ioc.put("Sim:RefRemoved", 0)
        line.RE(protocol(line, model="linear", resume=db[-1]))
    assert line.hexapole.calibration.summary.samples == pytest.approx(12 * ROWS_A_PASS, rel=0.03)


def test_the_figures_come_from_stored_runs(experiment, tmp_path):
    line, db, pdh = experiment.line, experiment.db, experiment.pdh
    abort_at(line, protocol(line), loop=0, end=line.RE.stop)  # a success, with nothing to draw
    h, command = line.hexapole, ["figures", str(experiment.folder), "--out", str(tmp_path)]
    linear = fit(read_recording(experiment.runs[1]), "linear")
    for h.calibration in (linear, pdh):
        line.RE(radial_sweep([line.reference], h, (1, 0, 0), 15, shape="sine"))
    line.RE(verify(h, line.reference, quick=True, families=["radial", "circle"], max_field=15))
    table = db[-1].table("findings").set_index("family")
    assert table["covered"]["all"] >= 95
    titles = [axes.get_title() for axes in PaperRuns(db).figures()["4a"]().axes]
    assert titles == [f"{name}: {table['raw_error'][name]:.3f} mT" for name in ("radial", "circle")]

    assert cli.main(command) == 0
    for number in ("1d", "2", "3b", "3c", "3d", "4a", "4b"):
        assert image.imread(tmp_path / f"figure-{number}.png")[..., :3].std() > 0.05


def test_a_wide_uncertainty_does_not_hide_a_faulty_probe(experiment, line):
    line.hexapole.calibration = experiment.pdh
    line.RE(degauss(line.hexapole))
    line.ioc.put("Sim:HallOffset:A", 0.4)
    with pytest.raises(FaultError, match="Hall probe A"):
        line.RE(radial_sweep([], line.hexapole, (1, 0, 0), 15))


def test_missing_runs_are_named(tmp_path, capsys):
    open_catalog(tmp_path / "runs").close()
    assert cli.main(["figures", str(tmp_path / "runs"), "--out", str(tmp_path)]) == 1
    said = capsys.readouterr().err
    assert 'protocol="paper"), for figure 2, 3b, 3c, 3d' in said and "verify(" in said
    assert not list(tmp_path.glob("*.png"))
