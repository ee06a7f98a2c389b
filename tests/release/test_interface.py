"""Everything that the 0.2.0 manual shows: import paths, signatures, commands, PVs and stored keys.

A program that follows that manual must keep working, so entries may be added here but not changed.
The waveform protocol between `Hexapole` and its IOC is not part of this contract.
"""

import argparse
import inspect
import json
import os
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.metadata import entry_points
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
from bluesky import RunEngine
from bluesky import plans as bp
from ophyd import EpicsSignalRO

from bluesky_hexapole import Calibration, Suggester, callbacks, pinn, plans
from bluesky_hexapole.catalog import open_catalog, read_recording, read_run
from bluesky_hexapole.devices import Field, Hexapole, ReferenceProbe, SafeRegion
from ioc_sim import JilesAthertonMagnet, simulated_ioc
from tests.release.readers import FIXTURE_DIRECTORY, MODELS

SIGNATURES = {
    "bluesky_hexapole.calibration": """
        Calibration(model, field_map, drive_map, max_field, outline, hall_zero, hall_noise,
            error_bounds, summary)
        Calibration.reach(directions)
        Calibration.with_drive_map(drive_map)
        Calibration.save(path)
        Calibration.load(path)
        Calibration.to_text()
        Calibration.from_text(text)
        Recording(time, hall, field, drive=None, degaussed=(), source="")
        Recording.read(path, columns=None, units=None)
        Recording.write(path)
        Summary(*, created, source, samples, duration, error, error_by_magnitude, error_by_family,
            field_noise, drive_error)
        fit(recording, model="memory", *, recipe="fast", seed=0, steps=None)
        fit_drive_map(time, hall, drive, degaussed=())
    """,
    "bluesky_hexapole.calibration.report": """
        write_report(calibration, path, others=())
    """,
    "bluesky_hexapole.callbacks": """
        LiveField(magnet=None, *, show=True)
        LiveField.select(columns)
        LiveField.plot(figure, run)
        LiveLoop(signal, against=None, *, magnet=None, show=True)
        LiveLoop.select(columns)
        LiveLoop.plot(figure, run)
        analyse_loop(table, signal, *, field="signed_field", remove_slope=False)
        analyse_loops(table, signal, *, field="signed_field", remove_slope=False)
        plot_polar(loops, angles, quantities=("coercive_field", "remanence"))
        switching_fields(field, signal, time=None)
        LiveFigure(magnet=None, *, show=True)
        LiveFigure.select(columns)
        LiveFigure.plot(figure, run)
        thin(columns, buckets=1000)
    """,
    "bluesky_hexapole.catalog": """
        Catalog.insert(name, doc)
        Catalog.attach(RE)
        Catalog.next_scan_id(md=None)
        Catalog.flush()
        Catalog.close()
        Catalog.get_table(headers, stream_name="primary", **options)
        export_run(header, path, calibration=None, stream="primary", magnet=None, *,
            overwrite=False)
        open_catalog(folder_or_url, *, create=True)
        read_calibration(header, magnet=None)
        read_recording(*headers)
        read_run(header, calibration=None, stream="primary", magnet=None)
    """,
    "bluesky_hexapole.devices": """
        Hexapole(prefix="", *, name, calibration=None, frame=None, safe_region=None, backend=None,
            settle_time=0.0, **kwargs)
        Hexapole.stop(*, success=False)
        Hexapole.attach(RE)
        Hexapole.wh()
        Hexapole.destroy()
        Hexapole.move(position, wait=True, **options)
        Hexapole.set(target, *, rate=None, settle=None, timeout=None, wait=False, moved_cb=None)
        Field(x, y, z)
        HallProbes(prefix, **kwargs)
        ReferenceProbe(prefix, **kwargs)
        SafeRegion(magnitude=None, x=None, y=None, z=None)
        SignalReference(signals, *, name, scale=1.0, timeout=1.0, **kwargs)
        SignalReference.wait_for_connection(all_signals=False, timeout=2.0)
        SignalReference.destroy()
        SuspendWhenWarm(magnet, above=45.0, resume_below=38.0, **kwargs)
        SuspendWhenWarm.install(RE, *, event_type=None)
        SuspendWhenWarm.remove()
        SignalBackend(supplies, hall, *, limit, drive_scale=1.0, hall_scale=1.0, tolerance=None,
            sample_rate=50.0, timeout=1.0, temperatures=None, trip=50.0, release=35.0, clock=time)
    """,
    "bluesky_hexapole.figures": """
        compare_models(tables, reference="reference")
    """,
    "bluesky_hexapole.pinn": """
        Defect(name, domain, tags, coefficients)
        Defect.size(tags)
        Material(K, Ms, A, name="sample", nominal=False)
        NucleationPredictor(problem, layers, history=())
        NucleationPredictor.eigenvalue(**tags)
        NucleationPredictor.eigenfunction(position, /, **tags)
        NucleationPredictor.field(material, radius, **tags)
        NucleationPredictor.radii(material)
        NucleationPredictor.size(material, field, error, **tags)
        NucleationPredictor.save(path)
        NucleationPredictor.load(path, problem=None)
        Tag(low, high, log=False)
        Tag.scaled(value)
        Tag.at(fraction)
        Radial(dimensions, sharp=False, nodes=56)
        Spheroid()
        Interval()
        Problem(name, domain, tags, coefficients)
        train_as_published(problem, recipe=None, *, seed=0, progress=True, each_epoch=None)
    """,
    "bluesky_hexapole.pinn.callback": """
        NucleationCallback(material, defect, easy_axis, *, radius, signal=None, angle_law=None,
            tolerance=5.0, n_eff=0.0, saturation=0.0, magnetised=0, verbose=True, magnet=None,
            show=True, **tags)
    """,
    "bluesky_hexapole.pinn.figures": """
        plot_map(predictor, material=None, **tags)
    """,
    "bluesky_hexapole.pinn.training": """
        train(problem, *, seed=0, steps=200, hidden=(16, 16, 16), batch=256, progress=True)
    """,
    "bluesky_hexapole.plans": """
        angular_loops(detectors, magnet, angles, amplitude, *, normal=(0, 0, 1), start=None,
            md=None, **loop)
        calibrate(magnet, reference, *, protocol="wander", model=None, max_field=40.0,
            duration=60.0, rate=None, directions=527, resume=(), seed=0, md=None)
        check_calibration(magnet, *, baseline=None, md=None)
        circular_scan(detectors, magnet, normal, amplitude, num, *, offset=(0, 0, 0), start=None,
            cycles=1, discard=0, rate=None, settle=None, per_step=None, md=None)
        circular_sweep(detectors, magnet, normal, amplitude, *, offset=(0, 0, 0), start=None,
            rate=None, cycles=1, discard=0, md=None)
        commission(magnet, *, amplitude=None, duration=30.0, rate=None, relearn=False, md=None)
        degauss(magnet, *, amplitude=None, cycles=40)
        follow_path(detectors, magnet, path, *, time=None, rate=None, stepped=False, settle=None,
            per_step=None, md=None)
        hold_field(magnet, field, plan=None, *, duration=None)
        hysteresis_loop(detectors, magnet, direction, amplitude, *, bias=(0, 0, 0), cycles=1,
            discard=0, fine=(), rate=None, step=None, settle=None, per_step=None, md=None)
        loop_series(detectors, magnet, direction, amplitude, *, bias=(0, 0, 0), angles=None,
            first=0, cycles=1, discard=0, fine=(), rate=None, step=None, settle=None, per_step=None,
            md=None)
        minor_loops(detectors, magnet, direction, saturation, ranges, *, bias=(0, 0, 0), cycles=1,
            discard=0, rate=None, step=None, settle=None, per_step=None, md=None)
        preview(plan, magnet, *, resistance=2.2, amps_per_volt=1.0, thermal_resistance=None,
            thermal_time=None, ambient=22.0)
        radial_scan(detectors, magnet, direction, start, stop, num, *, offset=(0, 0, 0), rate=None,
            settle=None, per_step=None, md=None)
        radial_sweep(detectors, magnet, direction, amplitude, *, offset=(0, 0, 0), rate=None,
            cycles=1, discard=0, shape="triangle", md=None)
        reversal_curves(detectors, magnet, direction, saturation, reversals, *, bias=(0, 0, 0),
            rate=None, step=None, settle=None, per_step=None, md=None)
        sphere_loops(detectors, magnet, num, amplitude, *, md=None, **loop)
        use_drive_map(magnet, run, *, md=None)
        verify(magnet, reference, *, quick=False, families=None, max_field=None, degaussed=False,
            seed=0, md=None)
    """,
    "bluesky_hexapole.queueserver.annotations": """
        queueable_plans(db=None)
    """,
    "bluesky_hexapole.suggester": """
        Suggester(calibration)
        Suggester.at_unknown_history(calibration, hall, histories=None)
        Suggester.suggest(field, dt, *, check=True)
        Suggester.ingest(hall, dt)
        Suggester.demagnetise()
        Suggester.copy()
    """,
    "bluesky_hexapole.tables": """
        read_path(path, columns=None, units=None)
    """,
    "ioc_sim": """
        simulated_ioc(prefix="HEX:", speed=20, idle_speed=None, magnet=None, seed=0, omit=(),
            truth=False)
        confine_to_loopback()
        JilesAthertonMagnet(*, seed=0, noise=0.1, reference_noise=0.1, saturation=1, lag=0.002,
            coercivity=0.37, mismatch=1, hall_offset=0.3)
        JilesAthertonMagnet.advance(drive, dt)
        PreisachMagnet(*, seed=0, noise=0.1, reference_noise=0.1, saturation=1, lag=0.002,
            coercivity=0.37, mismatch=1, hall_offset=0.3)
        PreisachMagnet.advance(drive, dt)
    """,
}

REEXPORTS = {
    "bluesky_hexapole.Calibration": "bluesky_hexapole.calibration.Calibration",
    "bluesky_hexapole.Recording": "bluesky_hexapole.calibration.Recording",
    "bluesky_hexapole.fit": "bluesky_hexapole.calibration.fit",
    "bluesky_hexapole.Suggester": "bluesky_hexapole.suggester.Suggester",
    "bluesky_hexapole.HexapoleError": "bluesky_hexapole.errors.HexapoleError",
    "bluesky_hexapole.pinn.NucleationCallback": "bluesky_hexapole.pinn.callback.NucleationCallback",
    "bluesky_hexapole.pinn.train": "bluesky_hexapole.pinn.training.train",
}

BASE_CLASSES = {
    "bluesky_hexapole.errors.HexapoleError": "builtins.Exception",
    "bluesky_hexapole.errors.RefusedError": "bluesky_hexapole.HexapoleError builtins.ValueError",
    "bluesky_hexapole.errors.FaultError": "bluesky_hexapole.HexapoleError",
    "bluesky_hexapole.errors.DataError": "bluesky_hexapole.HexapoleError builtins.ValueError",
    "bluesky_hexapole.errors.StorageError": "bluesky_hexapole.HexapoleError",
    "bluesky_hexapole.catalog.Catalog": "databroker.Broker",
    "bluesky_hexapole.devices.Hexapole": "ophyd.Device ophyd.PositionerBase",
    "ioc_sim.SimulatorError": "builtins.Exception",
}

# Keys are attributes of the `objects` fixture.
ATTRIBUTES = {
    "calibration": """model max_field hall_zero hall_noise drive_map summary outline error_bounds
        hall_to_field drive_to_field lag row_noise dead_band stray_field cautions""",
    "calibration.summary": """created source samples duration error error_by_magnitude
        error_by_family field_noise drive_error""",
    "recording": "time hall field drive degaussed source",
    "suggester": "field uncertainty",
    "hexapole": """x y z magnitude theta phi along cartesian rate.put settle_time.put
        sample_rate.put direction.put timeout position setpoint uncertainty calibration frame
        safe_region""",
    **{
        f"hexapole.{axis}": "move set position timeout settle_time"
        for axis in ("x", "y", "z", "magnitude", "theta", "phi", "along")
    },
    "field": "x y z",
    "safe_region": "magnitude x y z radius",
    "preview": """duration peak_field peak_drive heat time field drive power temperature complete
        unknown plot""",
    "db": "v2.search export __enter__ __exit__",
    "run": "start stop documents table xarray",
    "live_loop": "figure",
    "live_field": "figure",
    "loop": """rising falling coercive_field.value coercive_field.error shift remanence amplitude
        curves switches note plot""",
    "switching": "rising.value rising.error falling.value falling.error note",
    "material": "K Ms A name nominal anisotropy_field wall_parameter polarisation",
    "predictor": "history",
    "defect": "name domain tags coefficients ceiling",
    "tag": "low high log",
    "nucleation": "forecast margin crossing result figure",
    "nucleation.forecast": "field plan_reaches magnet_reaches",
    "nucleation.crossing": "sample time field angle",
    "nucleation.result": """run_uid settings forecast crossing notes documents switch.field
        size.radius size.low size.high""",
    "ioc": "prefix pid port get put kill hang wake restart truth",
    "magnet": "true_field",
}

MATERIALS = "Nd2Fe14B Sm2Fe17N3 Co Fe CoFeB permalloy"
DEFECT_TAGS = {
    "planar": {"dk": (0, 1)},
    "grain_boundary": {"dk": (0, 1), "m": (0.5, 1.5), "a": (0.25, 2)},
    "sphere": {"m": (1, 2**0.5), "a": (1, 2)},
    "spheroid": {"m": (1, 2**0.5), "a": (1, 2), "aspect": (1 / 3, 3)},
}

COMMANDS = """
    hexapole demo --out demo --directions 12 --magnet package.module:Class
    hexapole shell --catalog my_runs --calibration magnet.npz --speed 5 --magnet preisach
    hexapole fit lab.txt -o magnet.npz --column time=Zeit --column hall=U1,U2,U3 --unit field=G
    hexapole fit runs --run 3 --run 12 --model pdh --compare p -o pdh.npz
    hexapole fit runs --model p -o p.npz
    hexapole fit runs --model linear -o linear.npz
    hexapole report magnet.npz --recording calibration.csv --compare pdh
    hexapole report magnet.npz --recording runs --run 12
    hexapole report magnet.npz pdh.npz -o both.html
    hexapole export my_runs -o latest.csv
    hexapole export my_runs 12 -o scan12.h5 --calibration magnet.npz
    hexapole export my_runs 12 -o scan12.csv --overwrite --stream baseline --magnet hexapole
    hexapole figures runs -o figures --format png
    hexapole figures runs --out figures --format pdf
    hexapole figures runs --out figures --format svg
    hexapole nucleation field planar r0=3 dk=0.5
    hexapole nucleation field sphere m=1 a=1 --material Fe --radius 100
    hexapole nucleation field defects.py:WIRE r0=5 dk=0.8 dm=0.1
    hexapole nucleation size planar dk=1 --material 2.4e4,1.2e6,9.6e-12 --field 12 --error 0.2
    hexapole nucleation map spheroid m=1 a=1 --material Fe -o map.png
    hexapole nucleation train defects.py:WIRE --hidden 24 24 24
    hexapole nucleation train all -o bluesky_hexapole/pinn/weights --overwrite
    python -m ioc_sim --prefix LAB: --speed 20 --idle-speed 1 --magnet package.module:Class
    python -m ioc_sim --seed 3 --omit Kerr --omit Temp:A --truth truth.bin --parent 1
"""
COMMAND_DEFAULTS = {
    "hexapole demo --out demo": "--magnet jiles-atherton",
    "hexapole shell": "--magnet jiles-atherton --catalog runs --speed 10",
    "hexapole fit runs -o magnet.npz": "--model memory",
    "python -m ioc_sim": "--prefix HEX: --speed 1 --magnet jiles-atherton --seed 0",
}

PLANS = """angular_loops calibrate check_calibration circular_scan circular_sweep commission degauss
    follow_path hold_field hysteresis_loop loop_series minor_loops radial_scan radial_sweep
    reversal_curves sphere_loops use_drive_map verify"""
SHELL_NAMES = f"RE db hexapole reference hall kerr ioc np bp bps read_run preview {PLANS}"
QUEUE_SERVER_NAMES = f"""hexapole reference hall kerr save_calibration count scan rel_scan grid_scan
    list_scan mv mvr sleep {PLANS}"""

PVS = """Hall:A Hall:B Hall:C Ref:X Ref:Y Ref:Z Kerr Temp:A Temp:B Temp:C Drive:A_RBV Drive:B_RBV
    Drive:C_RBV Drive:A Drive:B Drive:C Drive:Rate Stop Limit:A Limit:B Limit:C State Underruns
    Tripped Sim:Speed Sim:IdleSpeed Sim:Temp:A Sim:Temp:B Sim:Temp:C"""
INITIAL_PV_VALUES = {
    "Drive:Rate": 2,
    **{f"Limit:{coil}": 10 for coil in "ABC"},
    **{f"Sim:Gain:{coil}": 1 for coil in "ABC"},
    **{f"Sim:SupplyOffset:{coil}": 0 for coil in "ABC"},
    **{f"Sim:Compliance:{coil}": 20 for coil in "ABC"},
    **{f"Sim:Probe:{coil}": "none" for coil in "ABC"},
    **{f"Sim:HallOffset:{coil}": 0 for coil in "ABC"},
    "Sim:RefRemoved": 0,
    "Sim:Ambient": 22,
    "Sim:Heating": 0.6,
    "Sim:HeatingTime": 900,
    "Sim:Puts": "accept",
    "Sim:DropUpdates": 0,
    "Sim:Sample:Axis": [1, 0, 0],
    "Sim:Sample:Switching": 12,
    "Sim:Sample:Spread": 0.5,
    "Sim:Sample:Bias": 0,
    "Sim:Kerr:Noise": 0.05,
    "Sim:Kerr:Drift": 0.002,
}
TRUTH_FIELDS = "boot row time state stream sample field drive"

# Stored keys. The first word of each key below is a run of the `runs` fixture.
STATE = "wanted_x wanted_y wanted_z uncertainty hall_a hall_b hall_c drive_a drive_b drive_c"
FIELD = "field_x field_y field_z"
TEMPERATURES = "temperature_a temperature_b temperature_c"
AXES = "magnitude theta phi along"
LABELS = "cycle lead_in discard loop"
SETTINGS = """calibration_data max_field frame_data safe_region_data rate settle_time sample_rate
    direction"""


def add_prefix(prefix, names):
    return " ".join(prefix + name for name in names.split())


COLUMNS = {
    "sweep": f"time {STATE} {FIELD} {LABELS} branch signed_field kerr",
    "circle": f"time {STATE} {FIELD} {LABELS} angle",
    "stepped_loop": f"time {STATE} {FIELD} {LABELS} branch signed_field {AXES} {TEMPERATURES} kerr",
    "stepped_circle": f"time {STATE} {FIELD} {LABELS} angle {AXES} {TEMPERATURES}",
    "stock_scan": f"time {STATE} {FIELD} {TEMPERATURES} kerr",
    "calibrate": f"time {STATE} {FIELD} degaussed reference_x reference_y reference_z",
    "commission": "time hall_a hall_b hall_c drive_a drive_b drive_c degaussed",
    "paper": f"time {STATE} {FIELD} degaussed pass finished",
}
COLUMN_UNITS = {
    "s": "time",
    "mT": f"wanted_x wanted_y wanted_z {FIELD} uncertainty signed_field magnitude along",
    "V": "hall_a hall_b hall_c drive_a drive_b drive_c",
    "degree": "angle theta phi",
    "degC": TEMPERATURES,
}
EVENT_KEYS = {
    ("sweep", "primary"): "hexapole_block hexapole_rows hexapole_hall_path",
    ("stepped_loop", "primary"): add_prefix(
        "hexapole_", f"x y z {STATE} {AXES} {TEMPERATURES} {LABELS} branch signed_field hall_path"
    ),
    ("stock_scan", "primary"): add_prefix(
        "hexapole_x_", f"{STATE} {FIELD} {TEMPERATURES} hall_path"
    )
    + " hexapole_x",
    ("commission", "findings"): "polarity gain cross_talk saturation lag noise zero verdict",
    ("verify", "findings"): "error percentile_99 worst raw_error estimate_error covered",
    ("check_calibration", "findings"): "verdict",
    ("nucleation", "primary"): """nucleation_field least_margin crossing_field crossing_time
        crossing_sample switching_field switching_error switching_angle radius radius_low
        radius_high""",
}
CONFIGURATION_KEYS = {
    "sweep": add_prefix("hexapole_", f"{SETTINGS} columns"),
    "stepped_loop": add_prefix("hexapole_", SETTINGS),
    "stock_scan": add_prefix("hexapole_x_", SETTINGS),
}
FIELD_PATH_KEYS = "magnet abscissa outline max_field loops"
LOOP_KEYS = {
    "sweep": ("signed_field", "loop direction amplitude offset"),
    "circle": ("angle", "loop normal amplitude offset"),
    "angular_loops": ("signed_field", "loop direction amplitude offset angle"),
}
VERIFY_FAMILIES = ["radial", "offset radial", "circle", "offset circle", "FORC", "random steps"]

CALIBRATION_ARRAYS = "header max_field hall_zero hall_noise error_bounds outline drive_map.error"
HYSTERESIS_ARRAYS = """zero frame lead interval cells weights mix slope guide partner_cells
    partner_weights"""
NETWORK_ARRAYS = "hidden output bias zero slope stride"


def list_signatures():
    for module, text in SIGNATURES.items():
        for entry in re.split(r"\n {8}(?=\w)", text.rstrip())[1:]:
            name, _, parameters = entry.partition("(")
            yield pytest.param(f"{module}:{name}", parameters[:-1], id=f"{module}.{name}")


def list_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter.replace(annotation=parameter.empty) for parameter in parameters]


def find_missing(expected, actual):
    return [name for name in expected.split() if name not in actual]


def parse_command(command, monkeypatch):
    """Return the options that `command` is parsed into, without executing it."""
    parse_args, parsed = argparse.ArgumentParser.parse_args, []

    class ParsingFinished(BaseException):
        pass

    def record_options(parser, *args, **kwargs):
        parsed.append(parse_args(parser, *args, **kwargs))
        raise ParsingFinished

    words = shlex.split(command.removeprefix("python -m "))
    with monkeypatch.context() as patch, suppress(ParsingFinished):
        patch.setattr(argparse.ArgumentParser, "parse_args", record_options)
        patch.setattr(sys, "argv", words)
        if command.startswith("python -m "):
            patch.delitem(sys.modules, f"{words[0]}.__main__", raising=False)
            runpy.run_module(words[0], run_name="__main__")
        else:
            entry_points(group="console_scripts")[words[0]].load()()
    (options,) = parsed
    return options


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def beamline(tmp_path_factory):
    with ExitStack() as stack:
        ioc = stack.enter_context(simulated_ioc("RELEASE:", speed=100, idle_speed=1, truth=True))
        devices = {
            "hexapole": Hexapole(ioc.prefix, name="hexapole"),
            "reference": ReferenceProbe(ioc.prefix, name="reference"),
            "kerr": EpicsSignalRO(f"{ioc.prefix}Kerr", name="kerr"),
        }
        for device in devices.values():
            stack.callback(device.destroy)
            device.wait_for_connection(timeout=20)
        db = stack.enter_context(open_catalog(tmp_path_factory.mktemp("catalog")))
        RE = RunEngine(context_managers=[])
        db.attach(RE)
        devices["hexapole"].attach(RE)
        yield SimpleNamespace(ioc=ioc, db=db, RE=RE, **devices)


@pytest.fixture(scope="module")
def nucleation():
    film = pinn.Material(K=2.4e4, Ms=1.2e6, A=9.6e-12)
    return pinn.NucleationCallback(film, "planar", (1, 0, 0), radius=60, dk=1, signal="kerr")


@pytest.fixture(scope="module")
def runs(beamline, nucleation):
    """Runs that the present code has stored, by label."""
    hexapole, reference, detectors = beamline.hexapole, beamline.reference, [beamline.kerr]
    x_axis, z_axis, stored = (1, 0, 0), (0, 0, 1), {}

    def record_run(label, plan, *subscribers):
        stored[label] = beamline.db[beamline.RE(plan, list(subscribers))[-1]]

    record_run("commission", plans.commission(hexapole))
    record_run("calibrate", plans.calibrate(hexapole, reference))
    record_run("check_calibration", plans.check_calibration(hexapole))
    record_run("verify", plans.verify(hexapole, reference, quick=True, families=VERIFY_FAMILIES))
    record_run("sweep", plans.hysteresis_loop(detectors, hexapole, x_axis, 25), nucleation)
    record_run("circle", plans.circular_sweep([], hexapole, z_axis, 10))
    record_run("angular_loops", plans.angular_loops([], hexapole, [0, 90], 10))
    record_run("stepped_loop", plans.hysteresis_loop(detectors, hexapole, x_axis, 5, step=5))
    record_run("stepped_circle", plans.circular_scan([], hexapole, z_axis, 5, 3))
    record_run("stock_scan", bp.scan(detectors, hexapole.x, -4, 4, 3))
    calibration = hexapole.calibration
    paper = {"protocol": "paper", "directions": 6, "model": "linear"}
    record_run("paper", plans.calibrate(hexapole, reference, **paper))
    hexapole.calibration = calibration
    for name, doc in nucleation.result.documents():
        beamline.db.insert(name, doc)
    (stored["nucleation"],) = beamline.db(source_uid=nucleation.result.run_uid)
    return stored


@pytest.fixture(scope="module")
def objects(beamline, runs, nucleation):
    hexapole, table = beamline.hexapole, read_run(runs["sweep"])
    magnet, tag = JilesAthertonMagnet(), pinn.Tag(2, 20)
    magnet.advance(np.zeros((1, 3)), dt=0.01)
    return SimpleNamespace(
        **vars(beamline),
        calibration=hexapole.calibration,
        recording=read_recording(runs["calibrate"]),
        suggester=Suggester(hexapole.calibration),
        field=Field(1, 2, 3),
        safe_region=SafeRegion(magnitude=10),
        preview=plans.preview(plans.radial_sweep([], hexapole, (1, 0, 0), 10), hexapole),
        run=runs["sweep"],
        live_loop=callbacks.LiveLoop("kerr", show=False),
        live_field=callbacks.LiveField(show=False),
        loop=callbacks.analyse_loop(table, "kerr"),
        switching=callbacks.switching_fields(table["signed_field"], table["kerr"]),
        material=pinn.Material(K=2.4e4, Ms=1.2e6, A=9.6e-12),
        predictor=pinn.NucleationPredictor.load("toy"),
        defect=pinn.Defect("wire", pinn.Radial(2), {"r0": tag}, lambda r, r0: (1, 1, 1)),
        tag=tag,
        nucleation=nucleation,
        magnet=magnet,
    )


@pytest.mark.parametrize(("name", "parameters"), list(list_signatures()))
def test_signature_is_compatible(name, parameters):
    expected = list_parameters(eval(f"lambda {' '.join(parameters.split())}: 0", {"time": time}))
    actual = list_parameters(pkgutil.resolve_name(name))
    actual = [parameter for parameter in actual if parameter.name != "self"]
    names = {parameter.name for parameter in expected}
    assert [parameter for parameter in actual if parameter.name in names] == expected
    positional = [item for item in expected if item.kind <= item.POSITIONAL_OR_KEYWORD]
    assert actual[: len(positional)] == positional
    for added in (parameter for parameter in actual if parameter.name not in names):
        is_variadic = added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)
        assert is_variadic or added.default is not added.empty, f"{added.name} has no default"


@pytest.mark.parametrize(("name", "origin"), REEXPORTS.items())
def test_name_is_reexported(name, origin):
    assert pkgutil.resolve_name(name) is pkgutil.resolve_name(origin)


def test_documents_module_is_importable():
    assert inspect.ismodule(pkgutil.resolve_name("bluesky_hexapole.documents"))


@pytest.mark.parametrize(("name", "bases"), BASE_CLASSES.items())
def test_class_has_its_base_classes(name, bases):
    for base in bases.split():
        assert issubclass(pkgutil.resolve_name(name), pkgutil.resolve_name(base))


@pytest.mark.parametrize("owner", ATTRIBUTES)
def test_object_has_its_attributes(owner, objects):
    attrgetter(*(f"{owner}.{name}" for name in ATTRIBUTES[owner].split()))(objects)


@pytest.mark.parametrize("material", MATERIALS.split())
def test_material_preset_exists(material):
    smallest, largest = pinn.NucleationPredictor.load("planar").radii(material)
    assert largest == pytest.approx(10 * smallest)


@pytest.mark.parametrize(("defect", "tags"), DEFECT_TAGS.items())
def test_shipped_weights_cover_their_tag_ranges(defect, tags):
    bounds = {name: np.array(limits) for name, limits in ({"r0": (1, 10)} | tags).items()}
    assert np.isfinite(pinn.NucleationPredictor.load(defect).eigenvalue(**bounds)).all()


@pytest.mark.parametrize("command", [line.strip() for line in COMMANDS.strip().splitlines()])
def test_command_line_is_accepted(command, monkeypatch):
    parse_command(command, monkeypatch)  # argparse raises SystemExit for an unknown option.


@pytest.mark.parametrize(("command", "defaults"), COMMAND_DEFAULTS.items())
def test_command_has_its_defaults(command, defaults, monkeypatch):
    explicit = parse_command(f"{command} {defaults}", monkeypatch)
    assert parse_command(command, monkeypatch) == explicit


def test_shell_defines_its_names(tmp_path):
    code = "from importlib.metadata import entry_points as e; e()['hexapole'].load()()"
    environment = os.environ | {"MPLBACKEND": "Agg", "IPYTHONDIR": str(tmp_path)}
    script = "print('', *globals())\nexit\n"
    output = run_python(code, "shell", input=script, cwd=tmp_path, env=environment)
    assert find_missing(SHELL_NAMES, output.split()) == []


def test_queue_server_profile_defines_its_names(beamline, tmp_path):
    environment = os.environ | {
        "HEXAPOLE_PREFIX": beamline.ioc.prefix,
        "HEXAPOLE_CATALOG": str(tmp_path / "catalog"),
        "HEXAPOLE_CALIBRATION": str(FIXTURE_DIRECTORY / "linear.npz"),
        "HEXAPOLE_DETECTORS": f"kerr={beamline.ioc.prefix}Kerr",
    }
    code = """
import bluesky_hexapole.queueserver.__main__
from bluesky_hexapole.queueserver import startup
assert startup.hexapole.calibration.model == "linear"
print(*vars(startup))
startup.hexapole.destroy()
"""
    output = run_python(code, cwd=tmp_path, env=environment)
    assert find_missing(QUEUE_SERVER_NAMES, output.splitlines()[-1].split()) == []
    assert (tmp_path / "catalog" / "hexapole-catalog-v1").exists()


@pytest.mark.parametrize("name", PVS.split())
def test_scalar_pv_is_served(name, beamline):
    assert np.ndim(beamline.ioc.get(name)) == 0


@pytest.mark.parametrize(("name", "expected"), INITIAL_PV_VALUES.items())
def test_pv_has_its_initial_value(name, expected, beamline):
    np.testing.assert_array_equal(beamline.ioc.get(name), expected)


def test_ground_truth_has_its_fields(beamline):
    assert find_missing(TRUTH_FIELDS, pkgutil.resolve_name("ioc_sim.recorder:TRUTH").names) == []
    assert find_missing(TRUTH_FIELDS, beamline.ioc.truth().dtype.names) == []


@pytest.mark.parametrize("label", COLUMNS)
def test_run_has_its_columns_and_units(label, runs):
    table = read_run(runs[label])
    assert find_missing(COLUMNS[label], table) == []
    expected = {
        name: unit
        for unit, names in COLUMN_UNITS.items()
        for name in names.split()
        if name in table
    }
    assert {name: table.attrs["units"][name] for name in expected} == expected


def get_descriptor(run, stream="primary"):
    return next(doc for doc in run.descriptors if doc["name"] == stream)


@pytest.mark.parametrize(("label", "stream"), EVENT_KEYS)
def test_stream_has_its_event_keys(label, stream, runs):
    data_keys = get_descriptor(runs[label], stream)["data_keys"]
    assert find_missing(EVENT_KEYS[label, stream], data_keys) == []


@pytest.mark.parametrize("label", CONFIGURATION_KEYS)
def test_descriptor_has_its_configuration_keys(label, runs):
    devices = get_descriptor(runs[label])["configuration"].values()
    keys = [key for device in devices for key in device["data"]]
    assert find_missing(CONFIGURATION_KEYS[label], keys) == []


def test_block_has_256_rows_of_the_configured_columns(runs):
    descriptor = get_descriptor(runs["sweep"])
    columns = json.loads(descriptor["configuration"]["hexapole"]["data"]["hexapole_columns"])
    assert find_missing(COLUMNS["sweep"], columns) == []
    assert list(descriptor["data_keys"]["hexapole_block"]["shape"]) == [256, len(columns)]


@pytest.mark.parametrize("label", LOOP_KEYS)
def test_start_document_has_its_field_path(label, runs):
    field_path, (abscissa, loop_keys) = runs[label].start["field_path"], LOOP_KEYS[label]
    assert find_missing(FIELD_PATH_KEYS, field_path) == []
    assert (field_path["magnet"], field_path["abscissa"]) == ("hexapole", abscissa)
    assert find_missing(loop_keys, field_path["loops"][0]) == []


@pytest.mark.parametrize("model", MODELS)
def test_saved_calibration_has_its_arrays(model, tmp_path):
    Calibration.load(FIXTURE_DIRECTORY / f"{model}.npz").save(tmp_path / "magnet.npz")
    field_map = add_prefix("field_map.", HYSTERESIS_ARRAYS if model == "memory" else NETWORK_ARRAYS)
    drive_map = add_prefix("drive_map.", HYSTERESIS_ARRAYS)
    with np.load(tmp_path / "magnet.npz") as archive:
        assert find_missing(f"{CALIBRATION_ARRAYS} {field_map} {drive_map}", archive) == []
        header = json.loads(str(archive["header"]))
    assert find_missing("format version model summary", header) == []
    assert (header["format"], header["model"]) == ("bluesky-hexapole calibration", model)
