"""Every example in the manual runs, on a calibrated magnet."""

import contextlib

import pytest
from ophyd import Device

import ioc_sim
from bluesky_hexapole.cli.simulated import simulated_beamline
from tests.beamline import MendableIoc
from tests.manual.pages import ROOT, examples

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))] if examples(page)]


@pytest.fixture(scope="module")
def ioc():
    with ioc_sim.simulated_ioc("DOC:", speed=300, idle_speed=1) as ioc:
        yield MendableIoc(ioc)


@pytest.fixture
def names(ioc, calibration, tmp_path, monkeypatch):
    """What the shell offers, anew for each page but for the IOC, which is slow to start."""
    monkeypatch.chdir(tmp_path)
    ioc.mend()
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(ioc_sim, "simulated_ioc", lambda *_, **__: contextlib.nullcontext(ioc))
            names = stack.enter_context(simulated_beamline(tmp_path / "runs", calibration, "DOC:"))
        given = set(map(id, names.values()))
        # The shared controller retains the settings of the previous page.
        names["hexapole"].frame = names["hexapole"].safe_region = None
        names["RE"](names["degauss"](names["hexapole"]))
        yield names
        for made in names.values():
            if isinstance(made, Device) and id(made) not in given and "DOC:" in made.prefix:
                made.destroy()  # or it would follow every later page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, names):
    for number, code in enumerate(examples(page), 1):
        code = code.replace('"HEX:"', '"DOC:"')
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)
    assert all(run.stop["exit_status"] == "success" for run in names["db"]())
