import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from markupsafe import escape

from bluesky_hexapole import Calibration, Recording, fit
from bluesky_hexapole.calibration import report
from bluesky_hexapole.cli import main
from tests.files.recordings import changed, good


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(page, label):
    cells = re.search(rf"<th>{re.escape(label)}</th>(.*?)</tr>", page, re.DOTALL)[1]
    return [float(cell) for cell in re.findall(r"<td>([\d.]+)</td>", cells)]


def test_fit_reads_a_foreign_file_and_writes_a_true_report(tmp_path):
    recording = good()
    table = np.column_stack([recording.time, 10 * recording.field, 1000 * recording.hall])
    lines = [";".join(map(repr, values)).replace(".", ",") for values in table.tolist()]
    source = tmp_path / "<b onclick=x>&.csv"
    source.write_text("\n".join(["Messung", "Zeit;Bx;By;Bz;U1 (mV);U2 (mV);U3 (mV)", *lines]))
    options = ["--column", "time=0", "--column", "hall=U1,U2,U3", "--unit", "field=G"]
    assert main(["fit", source.name, "-o", "magnet.npz", "--model", "linear", *options]) == 0

    fitted = Calibration.load("magnet.npz")
    same = Recording(recording.time, table[:, 4:] * 1e-3, table[:, 1:4] * 0.1)
    assert fitted.summary.error == pytest.approx(fit(same, "linear").summary.error, rel=1e-9)
    page = (tmp_path / "magnet.html").read_text(encoding="utf-8")
    errors = [fitted.summary.error, *fitted.summary.error_by_family.values()]
    assert row(page, "linear") == pytest.approx(errors, rel=0.05)
    assert 3 * row(page, "memory")[0] < errors[0]
    assert row(page, "z") == pytest.approx(fitted.reach([[0, 0, 1], [0, 0, -1]]), rel=0.005)
    assert "no drive map" in page
    assert "&lt;b onclick=x&gt;&amp;.csv" in page
    assert not re.search("<b onclick|<script|href", page)
    assert [link[:5] for link in re.findall('src="(.*?)"', page)] == ["data:"] * 3


def test_report_sets_calibrations_side_by_side(tmp_path, calibration):
    calibration.save("new.npz")
    older = calibration.summary.model_copy(update={"source": "last year", "error": 0.5})
    replace(calibration, summary=older).save("old.npz")
    good().write("a.h5")
    assert main(["report", "new.npz", "old.npz", "--recording", "a.h5"]) == 0
    page = (tmp_path / "new.html").read_text(encoding="utf-8")
    assert row(page, "memory (2)")[0] == 0.5
    assert row(page, "linear")
    assert "different recordings" in page


def test_cautions_are_printed_and_on_the_page(tmp_path, capsys, calibration):
    replace(good(), field=np.pad(good().field, ((4, 0), (0, 0)), "edge")[:-4]).write("a.csv")
    assert main(["fit", "a.csv", "-o", "late.npz"]) == 0
    (caution,) = Calibration.load("late.npz").cautions
    assert caution in capsys.readouterr().out
    assert escape(caution) in (tmp_path / "late.html").read_text(encoding="utf-8")
    calibration.save("sound.npz")
    assert main(["report", "sound.npz", "late.npz"]) == 0
    assert f"memory (2):</b> {escape(caution)}" in (tmp_path / "sound.html").read_text(
        encoding="utf-8"
    )


def test_a_figure_that_rounds_up_gains_no_digit(tmp_path, calibration):
    summary = calibration.summary.model_copy(update={"error": 0.00999})
    report.write_report(replace(calibration, summary=summary), "a.html")
    assert "<td>0.010</td>" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("count", [3, 4, 12])
def test_legends_fit_above_their_charts(monkeypatch, calibration, count):
    monkeypatch.setattr(report, "_image", image := Mock(wraps=report._image))
    report.write_report(calibration, "a.html", [calibration] * (count - 1))
    for call in image.call_args_list[:2]:
        figure = (axes := call.args[0]).figure
        figure.draw_without_rendering()
        legend = (axes.get_legend() or figure.legends[0]).get_window_extent()
        assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
        assert axes.bbox.y1 <= legend.y0 < legend.y1 <= figure.bbox.y1


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("fit a.csv -o a.csv", "would be overwritten"),
        ("fit a.csv -o link.npz", "would be overwritten"),
        ("fit b.html -o b.npz", "would be overwritten"),
        ("fit a.csv -o dead.csv", "not a calibration"),
        ("fit a.csv -o new.html", "the report's name"),
        ("fit a.csv -o absent/m.npz", "no folder absent"),
        ("fit a.csv -o m.npz --run 3", "is not one"),
        ("fit dead.csv -o m.npz", "hall_b does not follow"),
        ("report m.npz -o m.npz", "would be overwritten"),
        ("report m.npz --recording b.html -o b.html", "would be overwritten"),
        ("report m.npz -o a.csv", "must end in .html"),
        ("report m.npz --compare pdh", "need --recording"),
        ("report a.csv", "a.csv"),
    ],
)
def test_a_refusal_changes_no_file(tmp_path, capsys, calibration, command, reason):
    calibration.save("m.npz")
    good().write("a.csv")
    good().write("b.html")
    changed(good(), "hall", slice(None), 1, 0).write("dead.csv")
    (tmp_path / "link.npz").symlink_to("a.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert main(command.split()) == 1
    assert reason in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_interrupt_ends_a_command_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(Recording, "read", Mock(side_effect=KeyboardInterrupt))
    assert main(["fit", "a.csv", "-o", "m.npz"]) == 130
    assert capsys.readouterr().err == "hexapole: interrupted\n"
