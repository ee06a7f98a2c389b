"""The first thing to run on a magnet: is it wired right, and what drive makes what Hall volts?"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, number
from ..control.requests import Waveform
from ..diagnostics.wiring import PROBLEMS, SILENT, UNITS, Wiring, WiringTest
from ..documents import DRIVE, HALL, stack
from ..drivers.base import COILS
from ..errors import DataError, RefusedError
from ..preprocessors import pause_safe_wrapper
from .findings import store_findings, tabulate
from .metadata import described
from .protocols import Magnet, Metadata, SweepFlyer
from .surveying import (
    LABELS,
    in_background,
    install,
    play_stages,
    refuse_with_a_sample,
    survey_rate,
)
from .timed import play, recorded_run, refresh_state
from .upkeep import degauss_motion

if TYPE_CHECKING:
    from ..calibration import Calibration, DriveMap

MARGIN = 1.15
"""The drive map is learned this far beyond the calibrated range."""
COLUMNS = {
    "coil": "{coil}",
    "polarity": "{polarity:+.0f}",
    "gain": "{gain:.3g} V/V",
    "cross-talk": "{cross_talk:.1f}%",
    "saturation": "{saturation:.0f}%",
    "lag": "{lag:.4f} s",
    "noise": "{noise:.2g} V",
    "zero": "{zero:+.3f} V",
    "verdict": "{verdict}",
}


@plan
def commission(
    magnet: Magnet,
    *,
    amplitude: float | None = None,
    duration: float = 30.0,
    rate: float | None = None,
    relearn: bool = False,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Test each coil and Hall probe, then learn the drive map. Take the sample out first.

    It needs no calibration and no reference probe. A fault in the wiring is a finding, not an
    error: it is printed, and stored in the run's `findings` stream. It ends at zero drive.

    Parameters
    ----------
    magnet : Hexapole
    amplitude : float, optional
        The most drive, in V. By default the test takes half of the drive limit, and the drive map
        what the calibrated range needs.
    duration : float
        Seconds of magnet time for the drive map. The test and two degausses take about 20 more.
    rate : float, optional
        The usual rate in mT/s, if the amplitude makes 40 mT. By default as for `calibrate`.
    relearn : bool
        Replace the drive map of the calibration in force, as after changing a coil or a supply.
        Otherwise the new map is put in force only if the calibration has none. A new map takes
        the probes as they are, so `check_calibration` can no longer see their drift until now.
    md : dict, optional
    """
    md = {"adaptive": True} | described("commission", locals())
    from ..diagnostics.survey import LONGEST_STEP, USUAL_RATE, drive_map_stages

    refuse_with_a_sample(magnet, "Commissioning")
    yield from refresh_state(magnet)
    limit, rate = magnet.get_state().limit, survey_rate(magnet, rate)
    duration = number(duration, "duration", "s", 5, 3600)
    volts = limit.min() / 2 if amplitude is None else amplitude
    volts = number(volts, "amplitude", "V", 0.01, float(limit.min()))
    test = WiringTest(volts, min(magnet.dt * rate / USUAL_RATE, LONGEST_STEP))
    recorder = magnet.create_flyer([], LABELS, keep=True)

    def body(_: str) -> MsgGenerator[None]:
        if (wiring := (yield from _test_wiring(magnet, test, recorder))) is None:
            return
        if any(coil.verdict in SILENT for coil in wiring.coils):
            print("No drive map was learned. Mend that, and run `commission` again.")
            return
        calibration, reach = magnet.calibration, np.full(3, volts)
        if calibration is not None and amplitude is None:
            reach = np.minimum(wiring.drive_for(MARGIN * _swing(calibration)), 0.98 * limit)
        yield from play(magnet, degauss_motion(magnet, volts))
        stages = drive_map_stages(magnet.get_state().drive, reach, magnet.dt, duration, rate)
        played = yield from play_stages(magnet, stages, recorder)
        assert played is not None
        drive_map = yield from in_background(partial(_fit, played[1]))
        reasons = _reasons_against(calibration, played[1], relearn)
        row = {"error": drive_map.error, "in_force": float(not reasons)}
        yield from store_findings([row], {"error": "V"}, "drive_map")
        print(
            f"The drive map is good to {drive_map.error:.2g} V.", reasons or "It is now in force."
        )
        if calibration is not None and not reasons:
            yield from install(magnet, calibration.with_drive_map(drive_map))
        yield from play(magnet, degauss_motion(magnet, min(reach.max(), limit.min())))

    return (yield from recorded_run(body, recorder, [], md))


@plan
def use_drive_map(magnet: Magnet, run: Any, *, md: Metadata = None) -> MsgGenerator[str]:
    """Give the calibration in force the drive map of a stored `commission` run. Nothing moves.

    Parameters
    ----------
    magnet : Hexapole
    run : stored run
        Such as ``db[-1]``.
    md : dict, optional
    """
    from ..catalog import read_run  # Tiled is slow to import

    start = getattr(run, "start", {})
    if start.get("plan_name") != "commission" or "drive_map" not in run.stream_names:
        raise RefusedError(f"run is {run!r}; give a `commission` run that learned a drive map.")
    if (calibration := magnet.calibration) is None:
        raise RefusedError("The magnet has no calibration. Set `hexapole.calibration` first.")
    columns = read_run(run)
    if reasons := _reasons_against(calibration, columns, relearn=True):
        raise DataError(f"The drive map of run {start['uid'][:8]} cannot be used. {reasons}")
    drive_map = yield from in_background(partial(_fit, columns))
    md = described("use_drive_map", {"magnet": magnet, "run": start["uid"]}, md)
    installing = install(magnet, calibration.with_drive_map(drive_map))
    uid: str = yield from pause_safe_wrapper(bpp.run_wrapper(installing, md=md))
    return uid


def _test_wiring(
    magnet: Magnet, test: WiringTest, recorder: SweepFlyer
) -> MsgGenerator[Wiring | None]:
    """Play the test, then print and store what it found. None in a dry run."""
    before = magnet.get_state()
    motion = Waveform(test.waveform(before.drive), ignores_probe_faults=True, dt=magnet.dt)
    if not (yield from play(magnet, motion, recorder)):
        return None
    rows = recorder.pop_samples()
    wiring = test.judge(stack(rows, DRIVE), stack(rows, HALL), magnet.dt, magnet.calibration)
    findings = [coil._asdict() | {"amplitude": test.amplitude} for coil in wiring.coils]
    problems = [PROBLEMS[c.verdict].format(c.coil) for c in wiring.coils if c.verdict != "ok"]
    sound = "Every coil and probe answers as it should."
    if before.fault:
        sound += " For the fault that the magnet reported, run `check_calibration`."
    print(f"At ±{test.amplitude:.3g} V of drive:", tabulate(findings, COLUMNS), sep="\n")
    print("\n".join(problems) or sound)
    yield from store_findings(findings, UNITS | {"amplitude": "V"})
    return wiring


def _learned_from(columns: Any) -> slice:
    """From the degauss on, so that a stored run gives the very map that its plan did."""
    return slice(np.flatnonzero(columns["degaussed"])[0], None)


def _fit(columns: Any) -> DriveMap:
    from ..calibration import fit_drive_map

    rows = _learned_from(columns)
    time = np.asarray(columns["time"])
    return fit_drive_map(time[rows], stack(columns, HALL)[rows], stack(columns, DRIVE)[rows], [0])


def _swing(calibration: Calibration) -> Array:
    """How far each probe swings within the calibrated range, in V."""
    volts_a_millitesla = np.linalg.norm(np.linalg.inv(calibration.hall_to_field), axis=1)
    return np.asarray(calibration.max_field * volts_a_millitesla, float)


def _reasons_against(calibration: Calibration | None, columns: Any, relearn: bool) -> str:
    """Why the map of these rows should not be put in force; empty if it should."""
    if calibration is None:
        return "Run `calibrate` next, or load a calibration and `use_drive_map` of this run."
    if calibration.drive_map is not None and not relearn:
        return "The calibration keeps its own; relearn=True would replace it."
    swung = np.ptp(stack(columns, HALL)[_learned_from(columns)], axis=0) / 2
    if (covered := swung / _swing(calibration)).min() < 0.95:
        return (
            f"It covers only {covered.min():.0%} of the calibrated range on coil "
            f"{COILS[covered.argmin()]}. Run `commission` with this calibration in force, and a "
            "larger duration, amplitude or drive limit."
        )
    return ""
