"""Recordings of the simulated magnet, made with no IOC."""

from dataclasses import replace
from functools import cache

import numpy as np

from bluesky_hexapole import Recording
from bluesky_hexapole.paths.training import wander
from ioc_sim import JilesAthertonMagnet

DT = 0.0025


def record(drive, dt=DT, keep=slice(None), **magnet):
    hall, field = JilesAthertonMagnet(seed=5, **magnet).advance(drive, dt)
    return Recording((dt * np.arange(len(drive)))[keep], hall[keep], field[keep], drive[keep])


@cache
def wandering_drive():
    return 4 * wander(8000, 0.012, np.random.default_rng(1))


@cache
def good():
    return record(wandering_drive())


def changed(recording, name, rows, axes, value):
    """A copy in which part of one array is `value`, or `value` of what it was."""
    array = getattr(recording, name).copy()
    array[rows, axes] = value(array[rows, axes]) if callable(value) else value
    return replace(recording, **{name: array})
