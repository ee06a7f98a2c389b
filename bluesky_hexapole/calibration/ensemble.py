"""Histories that the iron might have had, carried along to tell how much the true one matters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..arrays import Array
from . import filters, kernels
from .hysteresis import HysteresisMap, Iron
from .kernels import VALUE

MEMBERS = 24
STRIDE = 0.02
"""The members move only when the Hall volts have moved by this share of their span."""


def made_up_histories(model: HysteresisMap, hall: Array) -> Array:
    """(MEMBERS, 5, 3) Corners in volts that end at `hall`, the same ones every time."""
    random = np.random.default_rng(0)
    ways = random.normal(size=(MEMBERS // 2, 4, 3))
    ways *= random.uniform(0.3, 1, (MEMBERS // 2, 4, 1)) / np.linalg.norm(ways, axis=2)[..., None]
    return np.array([np.vstack([model.volts(corners), hall]) for corners in (*ways, *-ways)])


def after(model: HysteresisMap, history: Array) -> Iron:
    """Demagnetised iron, taken slowly through these corners."""
    iron = model.start()
    iron.follow_slowly(history, np.ones(len(history)))
    return iron


def best_guess(model: HysteresisMap, histories: Array) -> Iron:
    """The mean of the states after these histories, which end at one place, at rest."""
    iron, members = model.start(), [after(model, history) for history in histories]
    iron.probed.state[VALUE] = np.mean([each.probed.state[VALUE] for each in members], axis=0)
    iron.partners.state[VALUE] = np.mean([each.partners.state[VALUE] for each in members], axis=0)
    iron.rest_at(histories[0, -1], forgiven=np.inf)
    return iron


@dataclass(slots=True, eq=False)
class Ensemble:
    """The best guess, and the plausible states around it."""

    map: HysteresisMap
    members: list[Iron]
    place: Array
    """The scaled Hall volts that the members are at."""
    spread: float = 0.0
    """The rms distance of the members' outputs from the best guess's, in its worst component."""

    @classmethod
    def around(cls, guess: Iron, histories: Array) -> Self:
        members = [guess.copy(), *(after(guess.map, history) for history in histories)]
        ensemble = cls(guess.map, members, guess.map.scaled(histories[0, -1]))
        ensemble._visit(ensemble.place[None])
        return ensemble

    def copy(self) -> Self:
        return replace(
            self, members=[each.copy() for each in self.members], place=self.place.copy()
        )

    def follow(self, hall: Array) -> None:
        """Carry the members along a path of Hall volts."""
        stride = max(STRIDE, self.map.cells[kernels.THRESHOLD].max())
        corners = filters.thin(self.map.scaled(hall), self.place, stride)
        if len(corners):
            self._visit(corners)

    def _visit(self, corners: Array) -> None:
        slowly = np.full(len(corners), 1 / self.map.interval)
        outputs = np.array([member.visit(corners, slowly)[-1] for member in self.members])
        self.spread = float(np.sqrt(np.mean((outputs[1:] - outputs[0]) ** 2, axis=0).max()))
