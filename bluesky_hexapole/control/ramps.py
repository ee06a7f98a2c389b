"""Open-loop drive ramps: direct setpoints from a panel, and the thermal interlock."""

import numpy as np

from ..arrays import Array
from ..drivers.base import DriverDescription

INTERLOCK_SLEW_RATE = 5.0
"""V/s, on the coil with the largest drive."""


def compute_ramp(start: Array, target: Array, max_step: Array | float, count: int) -> Array:
    """Return `count` samples from `start` towards `target`, each coil by `max_step` V a sample."""
    reach, distance = max_step * np.arange(1.0, count + 1)[:, None], target - start
    return np.where(reach < abs(distance), start + np.sign(distance) * reach, target)


class Interlock:
    """Trips on any coil's temperature, and releases at zero drive once all coils have cooled."""

    def __init__(self, driver: DriverDescription) -> None:
        self.fault: str | None = None
        self._driver = driver
        self._slew_rates = np.zeros(driver.axis_count)

    def update(self, temperature: Array, output: Array) -> None:
        """Trip or release on `temperature` (°C). A NaN cannot trip, and prevents the release."""
        if (temperature >= self._driver.trip_temperature).any():
            self.fault = self.fault or (
                f"The coils overheated ({np.nanmax(temperature):.1f} °C), so the interlock is "
                f"ramping the drive down. It releases at {self._driver.release_temperature:g} °C."
            )
        elif (
            self.fault
            and not output.any()
            and temperature.max() <= self._driver.release_temperature
        ):
            self.fault, self._slew_rates = None, np.zeros(len(output))

    def compute_output(self, output: Array, count: int, dt: float) -> Array:
        """Return the next `count` samples of a straight line from `output` to zero drive."""
        sizes = np.nan_to_num(abs(output))
        # The rates never decrease, so that a stuck supply does not slow the others.
        rates = INTERLOCK_SLEW_RATE * sizes / max(sizes.max(), INTERLOCK_SLEW_RATE * dt)
        self._slew_rates = np.maximum(self._slew_rates, rates)
        return compute_ramp(output, np.zeros(len(output)), self._slew_rates * dt, count)
