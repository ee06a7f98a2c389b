"""Tell, from a small swing of each coil, why a magnet cannot be surveyed."""

import numpy as np

from ..arrays import Array

NO_REFERENCE = (
    "The reference probe does not answer to the coils, though the Hall probes do. A sample may "
    "be in its place. Put the probe at the sample's position."
)
FAINTEST = 0.05
"""mT. A reference probe that sees less than this is somewhere else."""
MOST_SKEW = 12.0
"""The condition number past which three directions are taken to lie in a plane."""


class Response:
    """How three probes answered to each coil. `quiet` is what they read at rest."""

    def __init__(self, drive: Array, readings: Array, quiet: Array) -> None:
        design = np.column_stack([drive, np.ones(len(drive))])
        self.swings = np.linalg.lstsq(design, readings)[0][:3].T * abs(drive).max(axis=0)
        """A row for each probe and a column for each coil."""
        # Hum and drift do not average away as white noise does, so compare with single rows.
        noise = np.maximum(quiet.std(axis=0), 1e-9 * abs(readings).max(axis=0))
        self.heard = abs(self.swings) > 2 * noise[:, None]

    def silent(self, axis: int, share: float) -> str:
        """The first coil (axis 0) or probe (axis 1) lost in noise or under `share` of the best."""
        sizes = np.linalg.norm(self.swings, axis=axis)
        silent = ~self.heard.any(axis=axis) | (sizes < share * sizes.max())
        return "ABC"[silent.argmax()] if silent.any() else ""


def diagnose(hall: Response, reference: Response | None) -> str | None:
    """What is wrong, as far as this swing shows."""
    if not hall.heard.any():
        return "No Hall probe answers to the coils. Are the supplies and the probes switched on?"
    if reference and (not reference.heard.any() or abs(reference.swings).max() < FAINTEST):
        return NO_REFERENCE
    if reference and (coil := reference.silent(0, 0.1)):
        return f"Coil {coil} makes no field. Check its supply and its connection."
    if probe := hall.silent(1, 0.002):
        other = "" if reference else ", or its coil makes no field"
        return f"Hall probe {probe} does not answer{other}. Check the connection."
    if coil := hall.silent(0, 0.002):
        return f"No Hall probe answers to coil {coil}. Check its supply and its connection."
    if _flat(hall.swings):
        return "The Hall probes cannot tell the three coils apart. Check the wiring of both."
    if reference and _flat(reference.swings.T):
        return "The coils' fields span only a plane. An axis of the reference probe may be dead."
    return None


def _flat(rows: Array) -> bool:
    """Whether three vectors, whatever their lengths, span only a plane."""
    return bool(np.linalg.cond(rows / np.linalg.norm(rows, axis=1)[:, None]) > MOST_SKEW)
