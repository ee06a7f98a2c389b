"""What the upkeep tests share."""

import numpy as np
import pandas as pd

from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from tests.calibration.magnets import BoucWenMagnet, PlayMagnet

MAGNETS = [JilesAthertonMagnet, PreisachMagnet, PlayMagnet, BoucWenMagnet]


class Altered:
    """A magnet whose coils and probes can be given other gains and offsets."""

    def __init__(self, magnet):
        self.magnet, self.random = magnet, np.random.default_rng(0)
        self.mend()

    def mend(self):
        self.coils, self.supplies = np.eye(3), np.zeros(3)
        self.probes, self.offsets = np.ones(3), np.zeros(3)
        self.zero, self.noise = np.zeros(3), 0.0

    def advance(self, drive, dt):
        hall, field = self.magnet.advance((drive + self.supplies) @ self.coils, dt)
        self.true_field = self.magnet.true_field
        hall = self.zero + (hall - self.zero) * self.probes + self.offsets
        return hall + self.noise * self.random.normal(size=hall.shape), field


def findings(line, stream="findings"):
    """That stream of the last run that had one."""
    *_, uid = (doc["uid"] for doc in line.of_kind("descriptor") if doc["name"] == stream)
    return pd.DataFrame([doc["data"] for doc in line.of_kind("event") if doc["descriptor"] == uid])


def magnet_time(line):
    """Seconds of drive that the last run stored."""
    return len(line.columns()["time"]) * line.hexapole.dt
