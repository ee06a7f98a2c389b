"""The simulated hexapole: three coil pairs, six iron poles, three Hall probes."""

import math
from typing import ClassVar, Protocol

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .iron import POLES, Array, Iron, JilesAtherton, Preisach

TICK = 1e-4  # s, the period of the DAQ
HALL_SENSITIVITY = 0.1  # V per mT at the sample, roughly

_AZIMUTHS = np.radians([0.0, 120.0, 240.0])
# Orthogonal, and each 54.7° from the vertical.
POLE_AXES = np.column_stack(
    [np.cos(_AZIMUTHS) * math.sqrt(2), np.sin(_AZIMUTHS) * math.sqrt(2), np.ones(3)]
) / math.sqrt(3)

_PAIR = np.arange(POLES) % 3  # poles 0-2 carry the probes; poles 3-5 are their partners
_RATED_DRIVE, _RATED_FIELD = 3.75, 40.0  # V and mT, along a pole axis
_KNEE = 2.2  # V
_LONGEST_STEP = 5e-4  # s, short beside the eddy currents
_LARGEST_STEP = 0.1  # V, small beside the coercivity
_ABSURD_DRIVE = 1000.0  # V
_BLOCK = 8192  # steps worked on at once, which stay in the processor's cache


class Magnet(Protocol):
    """What `--magnet` serves."""

    def advance(self, drive: Array, dt: float) -> tuple[Array, Array]:
        """Play (N, 3) drives in V, `dt` s apart; return the Hall volts and the field in mT."""


class IronMagnet:
    """A hexapole whose poles follow a law of iron. It starts demagnetised, at zero drive.

    Parameters
    ----------
    seed
        Draws the differences between poles, the misalignments, the offsets and the noise.
    noise, reference_noise
        Of the Hall probes and of the reference probe: mT rms in one 10 kHz sample. A longer
        sample is as quiet as the mean of the 10 kHz samples that it spans.
    saturation
        How early the iron saturates: 1 is usual, 2 is strong and 0.3 is nearly linear.
        Along a pole axis 40 mT takes about 3.75 V whatever the value.
    lag
        Time constant of the eddy currents, in s.
    coercivity
        Of a typical pole, in volts of drive. The default leaves a remanence near 5 mT.
    mismatch
        Scales the differences between poles, their cross-talk and their misalignment.
    hall_offset
        Rms of the probes' offsets, in mT.

    Attributes
    ----------
    true_field
        The noise-free (N, 3) field of the last call to `advance`, in mT.
    """

    law: ClassVar[type[Iron]]

    def __init__(
        self,
        *,
        seed: int = 0,
        noise: float = 0.1,
        reference_noise: float = 0.1,
        saturation: float = 1.0,
        lag: float = 2e-3,
        coercivity: float = 0.37,
        mismatch: float = 1.0,
        hall_offset: float = 0.3,
    ) -> None:
        if not (saturation > 0 and coercivity > 0 and lag >= 0):
            raise ValueError(
                f"saturation ({saturation}) and coercivity ({coercivity} V) must be above zero, "
                f"and lag ({lag} s) must not be negative"
            )
        self._random = random = np.random.default_rng(seed)

        def scatter(size: float, *shape: int) -> Array:
            return mismatch * size * random.uniform(-1, 1, shape)

        # One pole of each pair is harder than its partner; chance says which has the probe.
        harder = random.permutation([1.0, -1.0, float(random.choice(np.array([1.0, -1.0])))])
        hardness = np.exp(0.2 * mismatch * np.append(harder, -harder) + scatter(0.05, POLES))
        knee = _KNEE / saturation * np.exp(scatter(0.05, POLES))
        self._iron = self.law(knee, coercivity * hardness)
        self._turns = 1 + scatter(0.02, POLES)
        self._lag = lag * np.exp(scatter(0.15, POLES))
        self._coupling = scatter(0.15 / saturation, POLES, POLES) * (_PAIR[:, None] != _PAIR)

        # The sample and the probes see the iron and the bare coils in different proportions.
        per_pole = _RATED_FIELD / self._iron.anhysteretic(_RATED_DRIVE - coercivity)
        per_volt = _RATED_FIELD / _RATED_DRIVE
        axes = POLE_AXES[_PAIR] * (1 + scatter(0.02, POLES, 1)) + scatter(0.03, POLES, 3)
        tips = np.eye(POLES, 3) + scatter(0.04, POLES, 3)
        sensitivity = HALL_SENSITIVITY * (1 + scatter(0.08, 3))
        from_iron = np.hstack([0.82 * per_pole * tips * sensitivity, 0.96 * per_pole * axes / 2])
        from_coils = np.hstack(
            [0.18 * per_volt * np.diag(sensitivity), 0.04 * per_volt * POLE_AXES]
        )
        self._response = np.vstack([from_iron, from_coils])  # to three Hall volts and the field
        self._offset = hall_offset * sensitivity * random.standard_normal(3)
        self._noise = np.append(noise * sensitivity, np.full(3, reference_noise))

        self._drive = np.zeros(3)
        self._screened = np.zeros(POLES)
        self.true_field: Array = np.zeros((0, 3))

    def advance(self, drive: ArrayLike, dt: float) -> tuple[Array, Array]:
        """Play drive samples, ramping linearly to each from the one before.

        Parameters
        ----------
        drive
            (N, 3), in V.
        dt
            Time between samples, in s.

        Returns
        -------
        hall, field
            (N, 3) each: what the Hall probes (V) and the reference probe (mT) read.
        """
        drive = np.ascontiguousarray(drive, dtype=float)
        if drive.ndim != 2 or drive.shape[1] != 3:
            raise ValueError(f"drive has shape {drive.shape}; it must be (N, 3)")
        if not (peak := abs(drive).max(initial=0)) <= _ABSURD_DRIVE:
            raise ValueError(f"drive reaches {peak} V; it must be within ±{_ABSURD_DRIVE:g} V")
        if not 0 < dt < math.inf:
            raise ValueError(f"dt is {dt} s; it must be finite and above zero")
        block = max(_BLOCK // math.ceil(dt / _LONGEST_STEP), 1)
        clean = np.empty((len(drive), 6))
        for start in range(0, len(drive), block):
            part = drive[start : start + block]
            applied, ends = _screen(
                part, float(dt), self._lag, self._turns, self._drive, self._screened
            )
            poles = self._iron.magnetise(applied, self._coupling).take(ends, axis=0)
            clean[start : start + block] = np.hstack([poles, part]) @ self._response
        self.true_field = clean[:, 3:]
        read = self._random.standard_normal(clean.shape)
        read *= self._noise * math.sqrt(TICK / dt)
        read += clean
        return read[:, :3] + self._offset, read[:, 3:]


class JilesAthertonMagnet(IronMagnet):
    """The default magnet, with Jiles-Atherton iron. See `IronMagnet` for the arguments."""

    law = JilesAtherton


class PreisachMagnet(IronMagnet):
    """A magnet with Preisach iron. See `IronMagnet` for the arguments."""

    law = Preisach


@numba.njit(cache=True)
def _screen(
    drive: Array, dt: float, lag: Array, turns: Array, last: Array, screened: Array
) -> tuple[Array, NDArray[np.int64]]:
    """The field inside each pole, behind its eddy currents: a first-order lag, exact for ramps.

    Poles feel each other one step late, so samples are cut into steps that are short in both time
    and drive. Returns the fields after every step, and which steps end a sample.
    """
    steps = np.empty(len(drive), dtype=np.int64)
    for n in range(len(drive)):
        jump = 0.0
        for coil in range(3):
            jump = max(jump, abs(drive[n, coil] - (drive[n - 1, coil] if n else last[coil])))
        steps[n] = math.ceil(max(dt / _LONGEST_STEP, jump / _LARGEST_STEP))
    ends = np.cumsum(steps) - 1
    out = np.empty((ends[-1] + 1, POLES))
    for pole in range(POLES):
        before, inside, decay, slowness = last[pole % 3], screened[pole], 0.0, 0.0
        for n in range(len(drive)):
            if lag[pole] > 0 and (n == 0 or steps[n] != steps[n - 1]):
                slowness = lag[pole] * steps[n] / dt
                decay = math.exp(-1 / slowness)
            rise = (drive[n, pole % 3] - before) / steps[n]
            trail = rise * slowness
            for step in range(ends[n] + 1 - steps[n], ends[n] + 1):
                inside = before + rise - trail + (inside - before + trail) * decay
                if abs(inside) < 1e-30:
                    inside = 0.0  # subnormal numbers are slow
                before += rise
                out[step, pole] = turns[pole] * inside
            before = drive[n, pole % 3]
        screened[pole] = inside
    for coil in range(3):
        last[coil] = drive[-1, coil]
    return out, ends
