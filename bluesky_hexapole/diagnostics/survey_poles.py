"""What a survey has learned about the coils' reach, from the lowest drives upward."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Array


@dataclass
class Poles:
    """A rough map from field to drive: each coil's direction, and its magnetisation curve."""

    limit: Array
    shares: Array
    """(3, 3) Turns a field into each coil's part of it, in mT."""
    tips: list[Array]
    parts: list[Array]
    """The drives that each coil has been given, rising from 0, and the mT that they made."""

    @classmethod
    def of(cls, drive: Array, field: Array, limit: Array) -> Poles:
        poles = cls(limit, np.eye(3), [np.zeros(3)], [np.zeros(3)])
        poles.add(drive, field)
        return poles

    def add(self, drive: Array, field: Array) -> None:
        """Learn from a stage that took each coil alone to both of its tips."""
        tips = abs(drive).max(axis=0)
        swings = np.array(
            [
                field[volts >= 0.995 * volts.max()][-4:].mean(axis=0)
                - field[volts <= 0.995 * volts.min()][-4:].mean(axis=0)
                for volts in drive.T
            ]
        )
        parts = np.linalg.norm(swings, axis=1) / 2
        self.shares = np.linalg.inv(swings.T / (2 * parts)).astype(float)
        self.tips.append(np.maximum(tips, 1.001 * self.tips[-1]))
        self.parts.append(np.maximum(parts, 1.001 * self.parts[-1]))

    @property
    def needed(self) -> Array:
        """The most that each coil contributes to a field of 1 mT."""
        needed: Array = np.linalg.norm(self.shares, axis=1)
        return needed

    @property
    def steepest(self) -> float:
        """The most mT/V seen so far."""
        return float((np.array(self.parts[1:]) / self.tips[1:]).max())

    @property
    def _slopes(self) -> Array:
        """mT/V at the end of each curve."""
        slopes: Array = (self.parts[-1] - self.parts[-2]) / (self.tips[-1] - self.tips[-2])
        return slopes

    def _ceiling(self) -> Array:
        """The most drive worth giving. Deep in saturation it heats the coil and adds no field."""
        steepest = (np.array(self.parts[1:]) / self.tips[1:]).max(axis=0)
        saturated = (self._slopes < 0.08 * steepest) & (self.tips[-1] > 1.05 * self.tips[-2])
        return np.where(saturated, self.tips[-1], 0.995 * self.limit)

    def next_tips(self, radius: float) -> Array | None:
        """The drives to try next on the way to `radius`; None if there is no more to gain."""
        tips, parts, wanted = self.tips[-1], self.parts[-1], radius * self.needed
        room = (parts < 0.97 * wanted) & (tips < 0.98 * self._ceiling())
        if not room.any() or (parts / self.needed)[room].min() > 1.03 * self.largest_radius():
            return None
        # Extrapolate gently, so that the field stays near the wanted range whatever the iron.
        growth = np.where(parts < wanted / 8, 3.0, 1.7)
        aim = tips + np.maximum(wanted - parts, 0) / np.maximum(self._slopes, 1e-9)
        return np.minimum(np.minimum(aim, growth * tips), self._ceiling())

    def largest_radius(self) -> float:
        """The ball that the coils could fill, in mT, if their curves went on straight."""
        parts = self.parts[-1] + (self._ceiling() - self.tips[-1]) * self._slopes
        return float((parts / self.needed).min())

    def volts(self, parts: Array) -> Array:
        """The drive for each coil's part of the field."""
        # Small loops are shallow, but a large one passes zero steeply: leave the small ones out.
        made, tips = np.array(self.parts), np.array(self.tips)
        steepest = np.maximum.accumulate((made[1:] / tips[1:])[::-1])[::-1]
        made[1:] = tips[1:] * steepest
        curves = zip(abs(parts).T, made.T, tips.T, strict=True)
        volts = np.column_stack([np.interp(*curve) for curve in curves])
        volts += np.maximum(abs(parts) - self.parts[-1], 0) / self._slopes
        signed: Array = np.sign(parts) * np.minimum(volts, self.limit)
        return signed

    def drive(self, field: Array) -> Array:
        """The drive for a path of fields, to within the iron's hysteresis."""
        return self.volts(field @ self.shares.T)
