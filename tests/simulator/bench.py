"""Magnets with closed forms, and variants of the built-in ones."""

import numpy as np

from ioc_sim import PreisachMagnet


class AirCore:
    """10 mT and 1 Hall volt per volt of drive, with neither memory nor noise."""

    def advance(self, drive, dt):
        return drive.copy(), 10 * drive


class WrongShape:
    def advance(self, drive, dt):
        return drive, drive[:, :2]


class Fragile(AirCore):
    def advance(self, drive, dt):
        if abs(drive).max() > 1:
            raise ZeroDivisionError("the fuse blew")
        return super().advance(drive, dt)


class NoisyPreisach(PreisachMagnet):
    """Its Hall probes have five times the usual noise."""

    def __init__(self):
        super().__init__(noise=0.5)


class InAStrayField(PreisachMagnet):
    """The sample's place has 1.05 mT along x that no pole makes, and no Hall probe sees."""

    def advance(self, drive, dt):
        hall, field = super().advance(drive, dt)
        self.true_field = np.add(self.true_field, (1.05, 0, 0))
        return hall, np.add(field, (1.05, 0, 0))
