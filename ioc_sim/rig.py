"""Everything between the DAC and the ADC: supplies, magnet, probes and sample, and their faults."""

import math
import traceback
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import SimulatorError
from .heating import Heating
from .iron import Array
from .magnet import TICK, Magnet
from .sample import Film

DRIVE_RANGE = 10.0  # V
PROBE_FAULTS = ("none", "dead", "frozen", "saturated", "nan", "alarm")
_DEAD_PROBE_NOISE = 0.01  # V rms in one tick
_REMOVED_REFERENCE_NOISE = 0.1  # mT rms in one tick


class RigInputs(NamedTuple):
    """What the rig's sensors read during N samples. Each is the mean over its sample."""

    drive: Array
    hall: Array
    reference: Array
    kerr: Array
    true_field: Array
    temperature: Array
    """(3,) At the end of the last sample."""
    probe_alarms: NDArray[np.bool_]
    supply_alarms: NDArray[np.bool_]


class Rig:
    """A magnet with all that surrounds it. Each public attribute may be changed at any time."""

    def __init__(self, magnet: Magnet, seed: int = 0) -> None:
        self._magnet = magnet
        self._random = np.random.default_rng([seed, 1])  # not the magnet's own sequence
        self._last_hall = np.zeros(3)
        self.heating = Heating()
        self.film = Film(self._random)
        self.gain = np.ones(3)
        self.supply_offset = np.zeros(3)  # V
        self.compliance = np.full(3, 2 * DRIVE_RANGE)  # V of drive that the current can follow
        self.hall_offset = np.zeros(3)  # V
        self.probe_fault = ["none"] * 3
        self.reference_removed = False

    def current(self, drive: Array) -> Array:
        """What the supplies give for a drive, in volts of drive."""
        return self._demand(drive).clip(-self.compliance, self.compliance)

    def _demand(self, drive: Array) -> Array:
        demand: Array = self.gain * (drive + self.supply_offset)
        return demand

    def play(self, start: Array, samples: Array, ticks: int) -> RigInputs:
        """Ramp the drive from `start` through `samples` (N×3, V), each `ticks` ticks long."""
        period = ticks * TICK
        path = np.vstack([start, samples])
        demand = self._demand(path)
        share = np.arange(1, ticks + 1) / ticks
        ramp = np.column_stack([1 - share, share])
        current = (ramp @ np.stack([demand[:-1], demand[1:]], axis=1)).reshape(-1, 3)
        limited = abs(demand) > self.compliance
        if limited.any():
            current = current.clip(-self.compliance, self.compliance)

        mean = np.full(ticks, 1 / ticks)
        hall, field, truth = (mean @ x.reshape(-1, ticks, 3) for x in self._advance(current))
        if self.reference_removed:
            field = self._random.normal(0, _REMOVED_REFERENCE_NOISE / math.sqrt(ticks), field.shape)
        return RigInputs(
            drive=samples - (samples - path[:-1]) * ((ticks - 1) / (2 * ticks)),
            hall=self._spoil(hall + self.hall_offset, ticks),
            reference=field,
            kerr=self.film.advance(truth, period),
            true_field=truth,
            temperature=self.heating.advance(self.current(samples), period)[-1],
            probe_alarms=np.array([fault == "alarm" for fault in self.probe_fault]),
            supply_alarms=limited[1:].any(axis=0),
        )

    def _advance(self, current: Array) -> list[Array]:
        """The Hall volts, the field as read and the true field, from a magnet that may be wrong."""
        name = f"{type(self._magnet).__name__}.advance(drive, dt)"
        try:
            hall, field = self._magnet.advance(current, TICK)
            truth = getattr(self._magnet, "true_field", field)
            arrays = [np.asarray(x, dtype=float) for x in (hall, field, truth)]
        except Exception as error:
            raise SimulatorError(
                f"{name} did not return (hall, field): {error!r}\n{traceback.format_exc()}"
            ) from error
        for label, array in zip(("hall", "field", "true_field"), arrays, strict=True):
            if array.shape != current.shape:
                raise SimulatorError(
                    f"{name} gave {label} of shape {array.shape} for a drive of shape "
                    f"{current.shape}; the shapes must be the same"
                )
        return arrays

    def _spoil(self, hall: Array, ticks: int) -> Array:
        for probe, fault in enumerate(self.probe_fault):
            match fault:
                case "dead":
                    noise = _DEAD_PROBE_NOISE / math.sqrt(ticks)
                    hall[:, probe] = self._random.normal(0, noise, len(hall))
                case "frozen":
                    hall[:, probe] = self._last_hall[probe]
                case "saturated":
                    hall[:, probe] = DRIVE_RANGE
                case "nan":
                    hall[:, probe] = np.nan
        self._last_hall = hall[-1]
        return hall
