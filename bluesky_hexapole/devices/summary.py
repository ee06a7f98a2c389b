"""The magnet's status, for people. It never waits for the hardware."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..control.coordinates import NO_DIRECTION
from ..control.limits import format_field

if TYPE_CHECKING:
    from .hexapole import Hexapole


def summarise(magnet: Hexapole) -> str:
    """A headline, then one line for each thing worth knowing."""
    if (now := magnet.client.state) is None or not magnet.connected:
        return f"{magnet.name}: not connected"
    magnet.client.synchronize_settings()
    lines, calibration = {}, magnet.calibration
    if now.fault:
        headline = f"FAULT: {now.fault}"
    elif calibration is None:
        headline = "not calibrated"
    else:
        field = now.field @ magnet.frame
        headline = f"{format_field(field.round(3))} ± {now.uncertainty:.2g}"
        headline += ", moving" * magnet.moving
        if now.history_uncertainty > 0.2:
            headline += ", history unknown (degauss, or sweep far, to learn it)"
        spherical = magnet.setpoint_manager.requested.at(field, NO_DIRECTION).coordinates(
            magnet.unit_direction
        )
        size, theta, phi = (spherical[name] for name in ("magnitude", "theta", "phi"))
        lines["spherical"] = f"{size:.3f} mT, theta {theta:z.1f}°, phi {phi:z.1f}°"
        lines["setpoint"] = format_field(np.array(magnet.setpoint))
        lines["regulation"] = "active" if now.is_regulating else "inactive"
    if now.alarm and now.alarm != now.fault:
        lines["alarm"] = now.alarm
    lines["Hall"] = "{:.4f}, {:.4f}, {:.4f} V".format(*now.hall)
    lines["drive"] = "{:.3f}, {:.3f}, {:.3f} V".format(*now.drive)
    lines["limits"] = "{:g}, {:g}, {:g} V".format(*now.limit)
    lines["coils"] = "{:.1f}, {:.1f}, {:.1f} °C".format(*now.temperature)
    lines["rate"] = f"{magnet.rate.get():g} mT/s"
    lines["calibration"] = repr(calibration)
    if magnet.safe_region:
        lines["safe region"] = repr(magnet.safe_region)
    if magnet.frame.trace() < 3 - 1e-12:
        lines["frame"] = str(magnet.frame.round(4).tolist())
    return "\n".join([f"{magnet.name}: {headline}", *(f"  {k:<12}{v}" for k, v in lines.items())])
