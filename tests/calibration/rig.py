"""Plays waveforms on a simulated magnet as the IOC does, with no IOC."""

from types import SimpleNamespace

import numpy as np

from bluesky_hexapole.diagnostics.survey import calibration_stages

DT = 0.0025


class Rig:
    """The drive ramps from sample to sample in `ticks` steps, and a row is the mean over them."""

    def __init__(self, magnet, dt=DT, ticks=5):
        self.magnet, self.dt, self.ticks = magnet, dt, ticks
        self.drive, self.clock, self.peak = np.zeros(3), 0.0, 0.0

    def play(self, drive):
        """Rows of time, drive, hall and field, and of `true` field, which has no noise."""
        corners = np.vstack([self.drive, drive])
        share = ((np.arange(self.ticks) + 0.5) / self.ticks)[:, None]
        fine = (corners[:-1, None] + share * np.diff(corners, axis=0)[:, None]).reshape(-1, 3)
        hall, field = self.magnet.advance(fine, self.dt / self.ticks)
        columns = {"drive": fine, "hall": hall, "field": field, "true": self.magnet.true_field}
        rows = {name: a.reshape(-1, self.ticks, 3).mean(axis=1) for name, a in columns.items()}
        time = self.clock + self.dt * np.arange(1, len(drive) + 1)
        self.drive, self.clock = corners[-1], time[-1]
        self.peak = max(self.peak, np.linalg.norm(rows["true"], axis=1).max())
        return SimpleNamespace(time=time, **rows)

    def run(self, stages):
        """Play a survey to its end."""
        self.stages, rows = [], None
        try:
            while True:
                self.stages.append(stages.send(rows))
                rows = self.play(self.stages[-1].drive)
        except StopIteration as end:
            return end.value

    def survey(self, limit=10, **options):
        return self.run(calibration_stages(self.drive, np.full(3, limit), self.dt, **options))

    def degauss(self):
        """As the last survey did."""
        self.play(np.linspace(self.drive, np.zeros(3), 50))
        return self.play(next(stage.drive for stage in self.stages if stage.degausses))


def midpoints(path, start=(0, 0, 0)):
    """What the rows should read while a path of samples is played."""
    return (path + np.vstack([start, path[:-1]])) / 2
