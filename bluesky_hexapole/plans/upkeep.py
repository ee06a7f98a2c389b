"""Degaussing."""

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator, plan

from ..arrays import Array, number
from ..control.faults import MAX_DRIFT_OFFSET
from ..control.requests import Waveform
from ..diagnostics.residual import RESIDUAL, compute_residual_field
from ..errors import FaultError
from ..paths.training import DEGAUSS_CYCLES, degauss_waveform
from ..preprocessors import pause_safe_wrapper
from .protocols import Magnet
from .timed import play, refresh_state

OVERDRIVE = 1.3
"""A degauss starts this far beyond the drive of the calibrated range, to outdo any history."""
LEAST_SWING, LEAST_CYCLES = 0.65, 10
"""A degauss with less of that drive, or with fewer swings, leaves some of the history."""
LEAST_BANDS = 8
"""Of the model's dead band. Under smaller swings, iron would settle unseen."""
QUICK_CYCLES = 20
"""For plans that degauss hundreds of times, on behalf of models that are less true than that."""
SLEW = 40.0
USUAL_STRENGTH = 12.0
"""mT/V, for pacing a degauss before there is a calibration."""
REST = 0.25
MOST_TRIMMED = 0.08
"""mT. A move misjudges a field that the model did not see coming by up to a third of it."""
SHIFT = 0.8
"""Of the drive that the linear map gives for a residual: degaussed iron is more responsive."""


@plan
def degauss(
    magnet: Magnet, *, amplitude: float | None = None, cycles: int = DEGAUSS_CYCLES
) -> MsgGenerator[None]:
    """Wipe the iron's memory, and end at zero field. It opens no run, so it can be part of one.

    The field swings well beyond the calibrated range, so this wipes a sample's memory too. On a
    calibrated magnet, it goes again about a shifted centre if a supply's offset has left a field.
    Once a pass no longer halves that, a move trims the rest away.

    Under 10 cycles, or two thirds of the calibrated range's drive, wipe only part of the memory.
    The model then keeps its history, and a move takes away the field that is left.

    Parameters
    ----------
    magnet : Hexapole
    amplitude : float, optional
        The first swing, in V. By default 1.3 times the drive of the calibrated range, or half of
        the drive limit without a calibration.
    cycles : int, optional
        How many swings each way. Fewer are quicker, and leave more in some iron.
    """
    calibration, centre, size = magnet.calibration, np.zeros(3), np.inf
    yield from refresh_state(magnet)
    while True:
        motion = degauss_motion(magnet, amplitude, centre, cycles)
        played = yield from play(magnet, motion)
        if not played or calibration is None or (to_field := calibration.drive_to_field) is None:
            return
        if not motion.degausses:  # too slight to wipe the history, which the model has followed
            break
        residual = compute_residual_field(calibration, np.mean(motion.progress.final_hall, axis=0))
        before, size = size, float(np.linalg.norm(residual))
        if size <= RESIDUAL and not calibration.stray_field.any():
            return
        centre = centre - SHIFT * np.linalg.solve(to_field, residual)
        is_drift = np.abs(centre * np.linalg.norm(to_field, axis=0)).max() <= MAX_DRIFT_OFFSET
        if not (is_drift and RESIDUAL < size < before / 2):
            break
    if motion.degausses and not size <= MOST_TRIMMED:
        raise FaultError(
            f"After degaussing, the probes still read {size:.2f} mT; the limit is {MOST_TRIMMED} "
            "mT. A Hall probe or a supply has a large offset, or an unsteady one. Run "
            "`check_calibration`."
        )
    yield from pause_safe_wrapper(bps.mv(magnet, (0, 0, 0)))


def degauss_motion(
    magnet: Magnet,
    amplitude: float | None = None,
    centre: Array | None = None,
    cycles: int = DEGAUSS_CYCLES,
) -> Waveform:
    """One pass of a degauss from the present drive, with a rest to read the probes after it."""
    now, (strength, swing) = magnet.get_state(), _coils(magnet)
    centre = np.zeros(3) if centre is None else centre
    if amplitude is not None:
        unseen = LEAST_BANDS * magnet.calibration.dead_band if magnet.calibration else 0.0
        least = max(round(unseen / float(strength.min()), 2), 1e-3)
        swing = np.full(3, number(amplitude, "amplitude", "V", least, float(now.limit.min())))
    slew = min(SLEW * swing.max() / 5, magnet.max_open_loop_rate / float(np.linalg.norm(strength)))
    swings = degauss_waveform(now.drive, swing, magnet.dt, centre, cycles, slew)
    # The noise of one usual reading is a good part of `RESIDUAL`, so settle, then average three.
    rest = max(round(REST / magnet.dt), 32, 4 * magnet.steady_sample_count)
    drive = np.vstack([now.drive, swings, np.tile(centre, (rest, 1))])
    wipes = cycles >= LEAST_CYCLES and outdoes_history(magnet, swing)
    return Waveform(drive, degausses=wipes, averaged_count=3 * rest // 4, dt=magnet.dt)


def outdoes_history(magnet: Magnet, swing: Array) -> bool:
    """Whether a degauss from these three amplitudes, in V, can wipe whatever came before it."""
    return bool((swing >= LEAST_SWING * _coils(magnet)[1] / OVERDRIVE).all())


def _coils(magnet: Magnet) -> tuple[Array, Array]:
    """Each one's strength in mT/V, and the drive that a usual degauss starts from."""
    limit, calibration = magnet.get_state().limit, magnet.calibration
    if calibration is None or calibration.drive_to_field is None:
        return np.full(3, USUAL_STRENGTH), limit / 2
    strength = np.linalg.norm(calibration.drive_to_field, axis=0)
    swing = OVERDRIVE * calibration.max_field / strength
    # A magnet calibrated right up to its limit has no history beyond that.
    return strength, np.minimum(swing, np.maximum(0.97 * limit, 0.7 * swing / OVERDRIVE))
