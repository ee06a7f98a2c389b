"""The morning check: has anything drifted since the calibration?"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from bluesky.utils import MsgGenerator, plan

from ..control.limits import check_drive
from ..control.requests import Waveform
from ..documents import DRIVE, HALL, stack
from ..errors import RefusedError
from .findings import Row, store_findings, tabulate
from .metadata import described
from .protocols import Magnet, Metadata
from .surveying import in_background
from .timed import play, recorded_run, refresh_state

if TYPE_CHECKING:
    from ..diagnostics.checkup import Channel, Checkup, Played

ADVICE = {
    "coil": "Coil {0} or its supply has drifted. Feedback takes that up.",
    "large": "Coil {0} has drifted further than feedback allows for. Check its supply, or run "
    "`commission` with relearn=True.",
    "unclear": "Coil {0} or Hall probe {0} has drifted, too little to tell which. If it is the "
    "probe, fields err by about {1:.2f} mT; `verify` would show it.",
    "probe": "Hall probe {0} has drifted, so fields err by about {2:.2f} mT. Run `calibrate`.",
    "changed": "Coil {0} and its probe have changed in a way that no gain or offset explains. "
    "A probe or a pole may have moved. Run `calibrate`.",
    "broken": "Coil {0} or Hall probe {0} is broken. Run `commission`.",
}
COLUMNS = {
    "": "{channel}",
    "gain, in all": "{total_gain:+z.1f} ± {total_gain_margin:.1f}%",
    "probe": "{probe_gain:+z.1f} ± {probe_gain_margin:.1f}%",
    "coil": "{coil_gain:+z.1f} ± {coil_gain_margin:.1f}%",
    "offset, in all": "{total_offset:+z.2f} ± {total_offset_margin:.2f} mT",
    "probe ": "{probe_offset:+z.2f} ± {probe_offset_margin:.2f} mT",
    "supply": "{coil_offset:+z.2f} ± {coil_offset_margin:.2f} mT",
    "verdict": "{verdict}",
}


@plan
def check_calibration(
    magnet: Magnet, *, baseline: Any = None, md: Metadata = None
) -> MsgGenerator[str]:
    """Say whether probes or coils have drifted since the calibration, in under 10 s.

    It needs no reference probe and no degauss. It sweeps the whole calibrated range with no
    feedback, which wipes a sample's memory, and ends near zero field. The verdict is printed, and
    stored in the run's `findings` stream.

    Parameters
    ----------
    magnet : Hexapole
    baseline : stored run, optional
        An earlier check under the same calibration, best made just after it. Drift is then
        measured from that check, and probes are told from coils more finely.
    md : dict, optional
    """
    earlier_uid = getattr(baseline, "start", {}).get("uid")
    md = described("check_calibration", {"magnet": magnet, "baseline": earlier_uid}, md)
    from ..diagnostics.checkup import Checkup

    magnet.check_value((0, 0, 0))  # which takes a calibration with a drive map
    calibration = magnet.calibration
    assert calibration is not None
    yield from refresh_state(magnet)
    now, checkup = magnet.get_state(), Checkup(calibration, magnet.dt, magnet.max_rate)
    motion = Waveform(checkup.waveform(now.drive), dt=magnet.dt)
    magnet.check_value(motion)
    check_drive(motion.drive, now.limit)
    earlier = None if baseline is None else _read_baseline(baseline, checkup)
    recorder = magnet.create_flyer([], {}, keep=True)

    def body(_: str) -> MsgGenerator[None]:
        if (yield from play(magnet, motion, recorder)):
            played = _played(recorder.pop_samples(), checkup)
            channels = yield from in_background(partial(checkup.judge, played, earlier))
            findings = [_as_row(channel, calibration.max_field) for channel in channels]
            since = f"check {earlier_uid[:8]}" if earlier_uid else "the calibration"
            print(f"Drift since {since}:", tabulate(findings, COLUMNS), sep="\n")
            print(_verdict(channels))
            units = {key: "%" if "gain" in key else "mT" for key in list(findings[0])[2:]}
            yield from store_findings(findings, units)

    return (yield from recorded_run(body, recorder, [], md))


def _played(columns: Any, checkup: Checkup) -> Played:
    from ..diagnostics.checkup import Played

    whole = np.asarray(columns["time"]), stack(columns, DRIVE), stack(columns, HALL)
    return Played(*(rows[-len(checkup.drive) :] for rows in whole))


def _read_baseline(run: Any, checkup: Checkup) -> Played:
    from ..catalog import read_calibration, read_run  # Tiled is slow to import

    start = getattr(run, "start", {})
    if start.get("plan_name") != "check_calibration" or "findings" not in run.stream_names:
        raise RefusedError(f"baseline is {run!r}; give a finished run of `check_calibration`.")
    played = _played(read_run(run), checkup)
    # A row's drive trails its sample by up to one step.
    step = abs(np.diff(checkup.drive, axis=0)).max()
    if (
        read_calibration(run).summary != checkup.calibration.summary
        or played.drive.shape != checkup.drive.shape
        or abs(played.drive - checkup.drive).max() > 1.01 * step
    ):
        raise RefusedError(
            f"The baseline {start['uid'][:8]} was made with another calibration or sample rate. "
            "Give a check made with the present ones, or none."
        )
    return played


def _as_row(channel: Channel, radius: float) -> Row:
    row: dict[str, str | float] = {"channel": channel.name, "verdict": channel.verdict}
    for kind, change, scale in (
        ("gain", channel.gain, 100 / radius),
        ("offset", channel.offset, 1),
    ):
        for whose, (size, margin) in change._asdict().items():
            row |= {f"{whose}_{kind}": scale * size, f"{whose}_{kind}_margin": scale * margin}
    return row | {"unexplained": channel.unexplained}


def _verdict(channels: list[Channel]) -> str:
    lines = [
        ADVICE[channel.verdict].format(
            channel.name,
            abs(channel.gain.total.size) + abs(channel.offset.total.size),
            sum(
                abs(change.probe.size) for change in (channel.gain, channel.offset) if change.probe
            ),
        )
        for channel in channels
        if channel.verdict != "healthy"
    ]
    return "\n".join(lines) or "No drift shows: the calibration holds."
