"""The coils' temperatures. They depend on the current alone, so any magnet has them."""

import math
from dataclasses import dataclass, field

import numba
import numpy as np

from .iron import Array


@dataclass
class Heating:
    """Joule heating against a water or air bath, one thermal mass for each coil pair."""

    ambient: float = 22.0  # °C
    rise: float = 0.6  # K per V² of drive, at steady state
    time_constant: float = 900.0  # s
    temperature: Array = field(default_factory=lambda: np.full(3, 22.0))

    def forecast(self, current: Array, dt: float) -> Array:
        """The (N, 3) temperatures after each of N currents, in volts of drive. Changes nothing."""
        temperatures = self.ambient + self.rise * current**2
        _relax(self.temperature, temperatures, -math.expm1(-dt / self.time_constant))
        return temperatures

    def advance(self, current: Array, dt: float) -> Array:
        temperatures = self.forecast(current, dt)
        self.temperature[:] = temperatures[-1]
        return temperatures


@numba.njit(cache=True)
def _relax(start: Array, steady: Array, share: float) -> None:
    """Replace each steady-state temperature with the one reached on the way to it."""
    for coil in range(3):
        temperature = start[coil]
        for n in range(len(steady)):
            temperature += share * (steady[n, coil] - temperature)
            steady[n, coil] = temperature
