"""Visiting the points of paths one by one, with any detectors."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator

from ..arrays import Array, Mask
from ..control.coordinates import Field
from ..paths.geometry import FieldPath
from ..preprocessors import pause_safe_wrapper
from .metadata import abscissa, label_units, path_description
from .protocols import Magnet, PerStep
from .timed import check_first


class PointLabels:
    """Says where in its path the present point is. It is read along with the detectors."""

    parent = None
    hints: ClassVar[dict[str, list[str]]] = {"fields": []}

    def __init__(self, magnet: Magnet, units: dict[str, str]) -> None:
        self.name = f"{magnet.name}_labels"
        self._magnet, self._units = magnet, units
        self._values: dict[str, float] = {}
        self._direction: list[float] | None = None

    def point_at(self, path: FieldPath, index: int, loop: int) -> None:
        # The point at which conditioning ends belongs to the leg that it starts.
        index += bool(path.labels["discard"][index])
        self._values = {name: float(values[index]) for name, values in path.labels.items()}
        self._values |= {"loop": float(loop), "lead_in": 0.0}
        self._direction = path.about.get("direction")

    def read(self) -> dict[str, Any]:
        values = dict(self._values)
        if self._direction is not None:
            values["signed_field"] = float(np.dot(self._direction, self._magnet.position))
        now = time.time()
        return {self.key(name): {"value": values[name], "timestamp": now} for name in self._units}

    def describe(self) -> dict[str, Any]:
        about = {"source": "plan", "dtype": "number", "shape": [], "precision": 3}
        return {self.key(name): about | {"units": unit} for name, unit in self._units.items()}

    def key(self, name: str) -> str:
        return f"{self._magnet.name}_{name}"


def scan_paths(
    detectors: Sequence[Any],
    magnet: Magnet,
    paths: Sequence[FieldPath],
    per_step: PerStep,
    md: dict[str, Any],
    first: int = 0,
    **move: float | None,
) -> MsgGenerator[str]:
    """One run that stops at each point that counts. `move` may hold a `rate` and a `settle`."""
    labels = PointLabels(magnet, label_units(paths[0]))
    measured = [_measured(path) for path in paths]
    take_step = per_step or bps.one_nd_step
    move = {name: value for name, value in move.items() if value is not None}

    def with_settings(message: Msg) -> Msg:
        if message.command == "set" and message.obj is magnet:
            return message._replace(kwargs=move | message.kwargs)
        return message

    def run() -> MsgGenerator[None]:
        visited: dict[Any, Any] = defaultdict(lambda: None)
        for loop, (path, counts) in enumerate(zip(paths, measured, strict=True), first):
            for index in np.flatnonzero(counts | _corners(path.field)).tolist():
                step: dict[Any, Field] = {magnet: Field._make(path.field[index].tolist())}
                if counts[index]:
                    labels.point_at(path, index, loop)
                    yield from take_step([*detectors, labels], step, visited)
                else:
                    yield from bps.move_per_step(step, visited)

    yield from check_first(magnet, paths)
    points = int(sum(counts.sum() for counts in measured))
    against = abscissa(paths[0])
    dimension = "time" if against == "time" else labels.key(against)
    md = {
        "num_points": points,
        "num_intervals": points - 1,
        "hints": {"dimensions": [([dimension], "primary")]},
        **path_description(magnet, paths, first),
        **md,
    }
    plan = bpp.run_wrapper(bpp.msg_mutator(run(), with_settings), md=md)
    uid: str = yield from pause_safe_wrapper(bpp.stage_wrapper(plan, [*detectors, magnet]))
    return uid


def _measured(path: FieldPath) -> Mask:
    """The points with a leg that counts on either side. The rest only condition the sample."""
    counts: Mask = path.labels["discard"] == 0
    counts[:-1] |= counts[1:]
    return counts


def _corners(field: Array) -> Mask:
    legs = np.diff(field, axis=0)
    before, after = legs[:-1], legs[1:]
    sizes = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    return np.concatenate([[True], (before * after).sum(axis=1) < (1 - 1e-9) * sizes, [True]])
