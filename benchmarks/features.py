"""Every plan, callback, call and command, on a small, a usual and a ten times larger input.

A feature is a function of n, which is 1, 10 and 100 in turn. Linux only, for the memory.
"""

import argparse
import contextlib
import gc
import io
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from bluesky import RunEngine
from bluesky import plans as bp
from bluesky.callbacks import LiveTable
from costs import command, cost
from markdown_table import head, row

from bluesky_hexapole import Suggester, callbacks, catalog, fit, plans
from bluesky_hexapole.calibration.report import write_report
from bluesky_hexapole.cli.simulated import simulated_beamline
from bluesky_hexapole.documents import HALL, stack
from bluesky_hexapole.figures import compare_models
from bluesky_hexapole.pinn import Material, NucleationCallback
from bluesky_hexapole.tables import read_path

SIZES = SMALL, USUAL, LARGE = 1, 10, 100
SPEED = 300
POINTS = "30 points"
X, Z = (1, 0, 0), (0, 0, 1)
FILM = Material(K=2.4e4, Ms=1.2e6, A=9.6e-12)


class Plan(NamedTuple):
    usual: str
    make: Callable
    sizes: tuple


def figures(values, form="{:.3g}"):
    return ", ".join(map(form.format, values))


def titled(name):
    """The part before any comma is code."""
    code, comma, rest = name.partition(", ")
    return f"`{code}`{comma}{rest}"


def scatter(count):
    return np.random.default_rng(count).uniform(-15, 15, (count, 3))


def plan_table(line):
    """Each plan's usual input in words, the plan for n, and the n that it is run with."""
    p, magnet, probe = plans, line.hexapole, line.reference
    swept, stepped = ([line.kerr, probe], magnet), ([line.kerr], magnet)
    lows = partial(np.linspace, -20, 0)

    def ranges(n):
        return [(low, 9) for low in lows(n)]

    growing = {
        "radial_sweep": ("20 cycles", lambda n: p.radial_sweep(*swept, X, 30, cycles=2 * n)),
        "circular_sweep": ("10 turns", lambda n: p.circular_sweep(*swept, Z, 20, cycles=n)),
        "hysteresis_loop": ("10 cycles", lambda n: p.hysteresis_loop(*swept, X, 25, cycles=n)),
        "loop_series": ("10 biases", lambda n: p.loop_series(*swept, X, 20, bias=scatter(n) / 3)),
        "angular_loops": ("10 angles", lambda n: p.angular_loops(*swept, 3 * np.arange(n), 30)),
        "sphere_loops": ("10 loops", lambda n: p.sphere_loops(*swept, n, 25)),
        "minor_loops": ("10 loops", lambda n: p.minor_loops(*swept, X, 25, ranges(n))),
        "reversal_curves": ("10 curves", lambda n: p.reversal_curves(*swept, X, 25, lows(n))),
        "follow_path": ("50 corners", lambda n: p.follow_path(*swept, scatter(5 * n))),
        "radial_scan": (POINTS, lambda n: p.radial_scan(*stepped, X, 20, -20, 3 * n)),
        "circular_scan": (POINTS, lambda n: p.circular_scan(*stepped, Z, 20, 3 * n)),
        "follow_path, stepped": (
            POINTS,
            lambda n: p.follow_path(*stepped, scatter(3 * n) / 3, stepped=True),
        ),
        "hysteresis_loop, stepped": (
            POINTS,
            lambda n: p.hysteresis_loop(*stepped, X, 20, step=80 / (3 * n)),
        ),
        "scan, Bluesky's": (POINTS, lambda n: bp.scan([line.kerr], magnet.x, 20, -20, 3 * n)),
    }
    lengthy = {
        "calibrate": ("60 s", lambda n: p.calibrate(magnet, probe, duration=6 * n)),
        "verify": ("25 paths, then 400", lambda n: p.verify(magnet, probe, quick=n < LARGE)),
        "commission": ("30 s", lambda n: p.commission(magnet, duration=3 * n, relearn=True)),
    }
    fixed = {
        "use_drive_map": ("", lambda n: p.use_drive_map(magnet, line.db[-1])),
        "hold_field": ("1 s", lambda n: p.hold_field(magnet, (9, 0, 5), duration=1)),
        "degauss": ("", lambda n: p.degauss(magnet)),
        "check_calibration": ("", lambda n: p.check_calibration(magnet)),
    }
    groups = (growing, SIZES), (lengthy, (USUAL, LARGE)), (fixed, (SMALL,))
    return {name: Plan(*entry, sizes) for group, sizes in groups for name, entry in group.items()}


class Bench:
    """A calibrated simulated magnet, whose runs are stored."""

    def __init__(self, names):
        self.line = line = SimpleNamespace(**names)
        self.plans = plan_table(line)
        line.ioc.put("Sim:Heating", 0)
        self.store(plans.calibrate(line.hexapole, line.reference))
        self.calibration = line.hexapole.calibration
        self.calibration.save("magnet.npz")
        self.runs = {}

    def store(self, plan, *subscribers):
        self.line.RE(plan, list(subscribers))
        return self.line.db[-1]

    def stored(self, name, n):
        """A run of a plan in the table, made now unless it has been."""
        if (name, n) not in self.runs:
            self.runs[name, n] = self.store(self.plans[name].make(n))
            self.start_afresh()
        return self.runs[name, n]

    def start_afresh(self):
        self.line.hexapole.calibration = self.calibration
        self.line.RE(plans.degauss(self.line.hexapole))


def run_plans(bench):
    line = bench.line
    titles = "Magnet time, s", "Small: wall time over that", "CPU, s", "Growth", "Memory, MB"
    head("Plan", "Usual input", *titles, "`preview`, ms")
    for name, plan in bench.plans.items():
        lengths, costs, previews = {}, {}, []
        for n in plan.sizes:
            began = time.process_time()
            foreseen = plans.preview(plan.make(n), line.hexapole)
            previews.append(1e3 * (time.process_time() - began))
            line.ioc.put("Sim:Speed", 1 if n == SMALL else SPEED)
            costs[n] = cost(line.RE, plan.make(n))
            line.ioc.put("Sim:Speed", SPEED)
            run = bench.runs[name, n] = line.db[-1]
            lengths[n] = foreseen.duration
            if foreseen.unknown:
                sampled = "primary" in run.stream_names
                lengths[n] = np.ptp(catalog.read_run(run)["time"]) if sampled else 0
            bench.start_afresh()
        ratio = growth = ""
        if small := costs.pop(SMALL, None):
            ratio = (
                f"{small.wall / lengths[SMALL]:.2f}" if lengths[SMALL] else f"{small.wall:.2f} s"
            )
        if costs:
            more = 10 if plan.usual == POINTS else lengths[LARGE] / lengths[USUAL]
            growth = f"{costs[LARGE].cpu / costs[USUAL].cpu / more:.1f}"
        cpu = figures((each.cpu for each in costs.values()), "{:.2f}")
        memory = figures((each.megabytes for each in costs.values()), "{:.0f}")
        cells = figures(lengths.values()), ratio, cpu, growth, memory, figures(previews, "{:.0f}")
        row(titled(name), plan.usual, *cells)


CALLBACKS = {
    "`LiveLoop`": partial(callbacks.LiveLoop, "kerr", show=False),
    "`LiveField`": partial(callbacks.LiveField, show=False),
    "`NucleationCallback`": partial(
        NucleationCallback, FILM, "planar", X, radius=60, dk=1, signal="kerr", show=False
    ),
    "Bluesky's `LiveTable`, which draws nothing": partial(LiveTable, ["kerr"]),
}


def run_callbacks(bench):
    head("Callback", "Run", "Live, ms", "Replay, ms", "Replay and draw, ms", "Memory, MB")
    warming = bench.stored("radial_sweep", SMALL)
    for make in CALLBACKS.values():
        replay_and_draw(warming, make())  # imports
    for name in ("radial_sweep", "radial_scan"):
        live, replayed, drawn = ({title: [] for title in CALLBACKS} for _ in range(3))
        for n in SIZES:
            timers = {title: Timed(make()) for title, make in CALLBACKS.items()}
            run = bench.store(bench.plans[name].make(n), *timers.values())
            for title, make in CALLBACKS.items():
                live[title].append(1e3 * timers[title].seconds)
                replayed[title].append(1e3 * cost(replay, run, make()).cpu)
                drawn[title].append(cost(replay_and_draw, run, make()))
        for title in CALLBACKS:
            times = live[title], replayed[title], [1e3 * each.cpu for each in drawn[title]]
            memory = [each.megabytes for each in drawn[title]]
            row(title, f"`{name}`", *(figures(each, "{:.0f}") for each in (*times, memory)))


class Timed:
    """Adds up the CPU time that a callback takes from the RunEngine's thread."""

    def __init__(self, callback):
        self.callback, self.seconds = callback, 0.0

    def __call__(self, name, doc):
        began = time.thread_time()
        self.callback(name, doc)
        self.seconds += time.thread_time() - began


def replay(run, callback):
    for name, doc in run.documents():
        callback(name, doc)
    if error := getattr(callback, "error", None):
        raise error


def replay_and_draw(run, callback):
    replay(run, callback)
    if hasattr(callback, "figure"):
        draw(callback.figure)


def draw(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def plot_plainly(table):
    figure, axes = plt.subplots()
    axes.plot(table["signed_field"], table["kerr"])
    draw(figure)


@cache
def inputs(bench, n):
    """Runs of the table's plans, what is read from them, and a catalogue of 10n empty runs."""
    sweep, series = (bench.stored(name, n) for name in ("radial_sweep", "angular_loops"))
    survey = bench.stored("calibrate", max(n, 3))
    given = SimpleNamespace(sweep=sweep, series=series, survey=survey, n=n)
    given.table, given.loops = catalog.read_run(sweep), catalog.read_run(series)
    given.recording = catalog.read_recording(survey)
    given.recording.write(f"recording{n}.csv")
    catalog.export_run(sweep, f"path{n}.csv")
    given.foreseen = plans.preview(bench.plans["radial_sweep"].make(n), bench.line.hexapole)
    engine, given.db = RunEngine(context_managers=[]), catalog.open_catalog(f"many{n}")
    given.db.attach(engine)
    for number in range(10 * n):
        engine(bp.count([]), sample=f"film {number % 7}")
    return given


def run_calls(bench):
    model, loops = bench.calibration, partial(callbacks.analyse_loops, signal="kerr")
    baselines = {
        "`header.table()`": lambda i: i.sweep.table(),
        "`Suggester.ingest`": lambda i: Suggester(model).ingest(stack(i.table, HALL), 0.0025),
        "`DataFrame.to_csv`": lambda i: i.table.to_csv("baseline.csv"),
        "`pandas.read_csv`": lambda i: pd.read_csv(f"path{i.n}.csv", comment="#"),
        "a bare Matplotlib plot": lambda i: plot_plainly(i.table),
        "reading each run's file": lambda i: [f.read_bytes() for f in Path().glob(f"many{i.n}/*n")],
    }
    table, ingest, to_csv, read_csv, plot, files = baselines
    export = partial(catalog.export_run, overwrite=True)
    calls = {
        "`read_run`": (lambda i: catalog.read_run(i.sweep), table),
        "`read_run`, estimated anew": (lambda i: catalog.read_run(i.sweep, model), ingest),
        "`read_recording`": (lambda i: catalog.read_recording(i.survey), table),
        "`read_calibration`": (lambda i: catalog.read_calibration(i.sweep), table),
        "`export_run`, CSV": (lambda i: export(i.sweep, "out.csv"), to_csv),
        "`export_run`, HDF5": (lambda i: export(i.sweep, "out.h5"), to_csv),
        "`Recording.write`": (lambda i: i.recording.write("out.csv"), to_csv),
        "`read_path`": (lambda i: read_path(f"path{i.n}.csv"), read_csv),
        "`analyse_loop`": (lambda i: callbacks.analyse_loop(i.table, "kerr"), table),
        "`switching_fields`": (
            lambda i: callbacks.switching_fields(i.table["signed_field"], i.table["kerr"]),
            table,
        ),
        "`analyse_loops`": (lambda i: loops(i.loops), table),
        "`Loop.plot`": (lambda i: draw(callbacks.analyse_loop(i.table, "kerr").plot()), plot),
        "`plot_polar`": (
            lambda i: draw(callbacks.plot_polar(loops(i.loops), i.series.start)),
            plot,
        ),
        "`compare_models`": (lambda i: draw(compare_models({"ours": {"sweep": i.table}})), plot),
        "`Preview.plot`": (lambda i: draw(i.foreseen.plot()), plot),
        "`write_report`": (lambda i: write_report(model, "out.html"), plot),
        "`db[-1].start`": (lambda i: i.db[-1].start, files),
        "`db(sample=...)`": (lambda i: i.db(sample="film 3"), files),
        "`db.next_scan_id`": (lambda i: i.db.next_scan_id(), files),
    }

    @cache
    def costs(call):
        call(inputs(bench, SMALL))  # imports and compiles
        return [cost(call, inputs(bench, n)) for n in SIZES]

    head("Call", "CPU, ms", "Growth", "Memory, MB", "Baseline", "Its CPU, ms")
    for title, (call, baseline) in calls.items():
        ours, theirs = ([1e3 * c.cpu for c in costs(f)] for f in (call, baselines[baseline]))
        memory = figures((each.megabytes for each in costs(call)), "{:.0f}")
        growth = f"{ours[2] / ours[1] / 10:.1f}"
        row(title, figures(ours, "{:.1f}"), growth, memory, baseline, figures(theirs, "{:.1f}"))


def paper_runs(bench, n):
    """Store what `hexapole figures` draws from, with 6 directions or 60."""
    magnet, probe = bench.line.hexapole, bench.line.reference
    bench.start_afresh()
    run = bench.store(plans.calibrate(magnet, probe, protocol="paper", directions=6 * n // 10))
    pdh, linear = (
        magnet.calibration,
        fit(replace(catalog.read_recording(run), drive=None), "linear"),
    )
    for magnet.calibration in (linear.with_drive_map(pdh.drive_map), pdh):
        bench.store(plans.radial_sweep([probe], magnet, X, 15, shape="sine"))
    bench.store(plans.verify(magnet, probe, quick=True, max_field=15))
    bench.start_afresh()
    return "runs"


def run_commands(bench):
    def export(name, *options):
        return lambda n: ["runs", inputs(bench, n).sweep.uid, "--overwrite", "-o", name, *options]

    def recording(n):
        return inputs(bench, n) and f"recording{n}.csv"

    iron, once = ["planar", "--material", "Fe"], [USUAL]
    tables, pictures = "pandas, pyarrow.csv", "scipy.optimize, matplotlib.figure"
    models, networks = f"{tables}, {pictures}, numba", "tensorflow"
    commands = [
        ("export", "CSV", export("out.csv"), SIZES, tables),
        ("export", "HDF5", export("out.h5"), SIZES, tables),
        ("export", "anew", export("out.h5", "--calibration", "magnet.npz"), SIZES, models),
        ("fit", "a file", lambda n: [recording(n), "-o", "out.npz"], SIZES, models),
        ("fit", "a run", lambda n: ["runs", "--run", 1, "-o", "out.npz"], once, models),
        ("report", "", lambda n: ["magnet.npz"], once, models),
        ("nucleation field", "", lambda n: [*iron, "r0=3", "dk=1"], once, "scipy.optimize"),
        (
            *("nucleation size", "", lambda n: [*iron, "dk=1", "--field=20", "--error=1"]),
            *(once, "scipy.optimize"),
        ),
        ("nucleation map", "", lambda n: [*iron, "--overwrite", "-o", "out.png"], once, pictures),
        ("nucleation train", "", lambda n: ["toy", "--overwrite"], once, networks),
        ("shell", "in and out", lambda n: ["--catalog", "other"], once, "bluesky, ophyd, IPython"),
        ("figures", "", lambda n: [paper_runs(bench, n), "-o", "out"], [USUAL, LARGE], networks),
    ]
    importing = cache(lambda libraries: command(code=f"import {libraries}").wall)
    head("Command", "Wall time, s", "CPU, s", "Memory, MB", "Baseline: import", "Its wall time, s")
    for name, what, words, sizes, libraries in commands:
        wall, cpu, memory = zip(*(command(*name.split(), *words(n)) for n in sizes), strict=True)
        times = figures(wall, "{:.2f}"), figures(cpu, "{:.2f}"), figures(memory, "{:.0f}")
        row(f"`{name}`{', ' * bool(what)}{what}", *times, libraries, f"{importing(libraries):.2f}")


def main():
    sections = {"plans": run_plans, "callbacks": run_callbacks}
    sections |= {"calls": run_calls, "commands": run_commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections, action="append")
    chosen = parser.parse_args().only or sections
    plt.switch_backend("Agg")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        simulated_beamline(Path("runs"), prefix="FEATURES:", speed=SPEED) as names,
    ):
        bench = Bench(names)
        for name in chosen:
            gc.freeze()  # or whichever call a full collection fell in would be charged for it
            sections[name](bench)


if __name__ == "__main__":
    main()
