"""Measures of the path that the sample really saw."""

import numpy as np
from scipy.spatial import KDTree


def dense(corners, step=0.01):
    corners = np.asarray(corners, float)
    at = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    places = np.append(np.arange(0, at[-1], step), at)
    return np.column_stack([np.interp(places, at, column) for column in corners.T])


def off_path(path, corners):
    """The furthest that a path gets from a polyline."""
    return KDTree(dense(corners)).query(path)[0].max()


def length(path, grain=0.25):
    """How far a path travels, ignoring wiggles smaller than `grain` mT."""
    if len(path) < 3:
        return np.linalg.norm(path[-1] - path[0])
    chord = path[-1] - path[0]
    along = np.clip((path - path[0]) @ chord / (chord @ chord + 1e-12), 0, 1)
    aside = np.linalg.norm(path - path[0] - np.outer(along, chord), axis=1)
    travelled = along * np.linalg.norm(chord)
    astray = np.maximum(aside, np.maximum.accumulate(travelled) - travelled)
    if astray.max() < grain:
        return np.linalg.norm(chord)
    split = np.clip(astray.argmax(), 1, len(path) - 2)
    return length(path[: split + 1], grain) + length(path[split:], grain)


def turns(values, least=0.3):
    """The values at which a signed field starts, turns back by more than `least`, and ends."""
    found, extreme, heading = [values[0]], values[0], 0
    for value in values:
        if heading * (value - extreme) > 0 or (not heading and abs(value - extreme) > least):
            heading, extreme = heading or np.sign(value - extreme), value
        elif heading * (extreme - value) > least:
            found.append(extreme)
            heading, extreme = -heading, value
    return [*found, values[-1]]


def off_line(path, start, end):
    """The furthest that a path gets from the endless line through two fields."""
    return np.linalg.norm(np.cross(np.subtract(path, start), _way(start, end)), axis=1).max()


def straying(path, start, end):
    """How far a path leaves the line from start to end, and how far it runs past its own end."""
    along = (path - start) @ _way(start, end)
    return off_line(path, start, end), along.max() - along[-1]


def _way(start, end):
    return np.subtract(end, start) / np.linalg.norm(np.subtract(end, start))
