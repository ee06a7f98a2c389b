"""Two laws of iron, each for six coupled poles.

Fields are in volts of drive, and magnetisations are fractions of saturation. Each pole feels its
coil and, through `coupling`, the magnetisation of the others, so cross-talk has their memory.
"""

import math
from typing import Protocol

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

POLES = 6


class Iron(Protocol):
    def __init__(self, knee: Array, coercivity: Array) -> None:
        """Demagnetised poles, given the field at which each bends over and its coercive field."""

    def anhysteretic(self, field: float) -> float:
        """The magnetisation that a typical pole would have with no memory."""

    def magnetise(self, applied: Array, coupling: Array) -> Array:
        """Follow an (N, 6) path of applied fields; return the (N, 6) magnetisations."""


@numba.njit(cache=True, inline="always")
def _effective_field(applied: float, coupling: Array, magnetisation: Array, pole: int) -> float:
    for other in range(POLES):
        applied += coupling[pole, other] * magnetisation[other]
    return applied


@numba.njit(cache=True, inline="always")
def _langevin(x: float) -> float:
    if abs(x) < 0.01:
        return x / 3 - x**3 / 45
    decay = math.exp(-2 * abs(x))
    return math.copysign((1 + decay) / (1 - decay), x) - 1 / x


class JilesAtherton:
    """Domain walls that are pinned on their way to the anhysteretic (Langevin) curve.

    With H the effective field and δ the sign of its change, dM_irr/dH = (M_an − M_irr)/(δk), or
    zero where that is negative, and M = c·M_an + (1 − c)·M_irr.
    """

    REVERSIBLE = 0.2

    def __init__(self, knee: Array, coercivity: Array) -> None:
        self._knee = knee
        self._pinning = coercivity / (1 - self.REVERSIBLE)
        # Rows: effective field, anhysteretic, irreversible and total magnetisation.
        self._state = np.zeros((4, POLES))

    def anhysteretic(self, field: float) -> float:
        x = field / self._knee.mean()
        return float(1 / np.tanh(x) - 1 / x)

    def magnetise(self, applied: Array, coupling: Array) -> Array:
        out = np.empty_like(applied)
        _jiles_atherton(
            applied, coupling, self._knee, self._pinning, self.REVERSIBLE, self._state, out
        )
        return out


@numba.njit(cache=True)
def _jiles_atherton(
    applied: Array,
    coupling: Array,
    knee: Array,
    pinning: Array,
    reversible: float,
    state: Array,
    out: Array,
) -> None:
    field, target, pinned, total = state[0], state[1], state[2], state[3]
    for n in range(len(applied)):
        for pole in range(POLES):
            change = _effective_field(applied[n, pole], coupling, total, pole) - field[pole]
            if abs(change) > 1e-12:
                # The trapezoidal rule, in steps that are short beside the pinning field.
                steps = 1 + int(10 * abs(change) / pinning[pole])
                step = change / steps
                rate = abs(step) / (pinning[pole] + abs(step) / 2)
                for _ in range(steps):
                    field[pole] += step
                    before, target[pole] = target[pole], _langevin(field[pole] / knee[pole])
                    pull = (before + target[pole]) / 2 - pinned[pole]
                    if pull * step > 0:
                        pinned[pole] += rate * pull
        for pole in range(POLES):
            total[pole] = reversible * target[pole] + (1 - reversible) * pinned[pole]
            out[n, pole] = total[pole]


class Preisach:
    """A continuum of square loops, on top of a reversible part.

    The loops' half-widths follow a gamma distribution, and their centres the slope of
    x/√(1 + x²). The state is the list of field reversals that have not been wiped out, and a
    branch from a reversal is read from the Everett function, so the output is continuous.
    """

    REVERSIBLE = 0.15
    SPAN = 16.0  # no loop switches beyond this field
    CELLS = 640
    DEPTH = 2048  # reversals remembered

    def __init__(self, knee: Array, coercivity: Array) -> None:
        self._knee = 2.6 * knee  # bends at about the same field as the Langevin curve
        half_width = coercivity / (1 - self.REVERSIBLE)
        self._everett = np.stack(list(map(self._tabulate, self._knee, half_width, strict=True)))
        # Rows: effective field, direction, irreversible and total magnetisation.
        self._state = np.zeros((4, POLES))
        self._reversals = np.zeros((POLES, self.DEPTH, 2))  # field, irreversible magnetisation
        self._depth = np.zeros(POLES, dtype=np.int64)

    def _tabulate(self, knee: float, mean_half_width: float) -> Array:
        """E[a, b]: the share of loops that switch up below node a and down above node b."""
        centres = (np.arange(self.CELLS) + 0.5) * 2 * self.SPAN / self.CELLS - self.SPAN
        up, down = centres[:, None], centres[None, :]
        width = np.maximum(up - down, 0) / mean_half_width
        spread = 1 + ((up + down) / (2 * knee)) ** 2
        density = width * np.exp(-width) / (spread * np.sqrt(spread))
        table = np.zeros((self.CELLS + 1, self.CELLS + 1))
        table[1:, :-1] = density[:, ::-1].cumsum(axis=1)[:, ::-1].cumsum(axis=0)
        table *= self.SPAN / math.hypot(self.SPAN, knee) / density.sum()
        return table - table.T  # odd in its arguments, so one formula serves both directions

    def anhysteretic(self, field: float) -> float:
        return field / math.hypot(field, self._knee.mean())

    def magnetise(self, applied: Array, coupling: Array) -> Array:
        out = np.empty_like(applied)
        _preisach(
            applied,
            coupling,
            self._knee,
            self._everett,
            self.SPAN,
            self.REVERSIBLE,
            self._state,
            self._reversals,
            self._depth,
            out,
        )
        return out


@numba.njit(cache=True, inline="always")
def _interpolate(tables: Array, pole: int, span: float, a: float, b: float) -> float:
    cells = tables.shape[1] - 1
    x = min(max((a / span + 1) / 2, 0.0), 1.0) * cells
    y = min(max((b / span + 1) / 2, 0.0), 1.0) * cells
    i, j = min(int(x), cells - 1), min(int(y), cells - 1)
    x, y = x - i, y - j
    low = (1 - y) * tables[pole, i, j] + y * tables[pole, i, j + 1]
    high = (1 - y) * tables[pole, i + 1, j] + y * tables[pole, i + 1, j + 1]
    return float((1 - x) * low + x * high)


@numba.njit(cache=True)
def _preisach(
    applied: Array,
    coupling: Array,
    knee: Array,
    everett: Array,
    span: float,
    reversible: float,
    state: Array,
    reversals: Array,
    depth: NDArray[np.int64],
    out: Array,
) -> None:
    field, direction, switched, total = state[0], state[1], state[2], state[3]
    for n in range(len(applied)):
        for pole in range(POLES):
            new = _effective_field(applied[n, pole], coupling, total, pole)
            change = new - field[pole]
            if abs(change) < 1e-12:
                continue
            kept = depth[pole]
            if change * direction[pole] < 0:
                if kept == reversals.shape[1]:
                    kept -= 2  # forget the innermost loop, which is the smallest
                reversals[pole, kept, 0] = field[pole]
                reversals[pole, kept, 1] = switched[pole]
                kept += 1
            field[pole], direction[pole] = new, math.copysign(1.0, change)
            # Passing an earlier reversal closes a loop and wipes it out. Demagnetised iron
            # behaves as if the first reversal had a mirror image.
            while kept > 0:
                closes = reversals[pole, kept - 2, 0] if kept > 1 else -reversals[pole, 0, 0]
                if (new - closes) * change < 0:
                    break
                kept = max(kept - 2, 0)
            depth[pole] = kept
            if kept:
                branch = _interpolate(everett, pole, span, new, reversals[pole, kept - 1, 0])
                switched[pole] = reversals[pole, kept - 1, 1] + 2 * branch
            else:
                switched[pole] = _interpolate(everett, pole, span, new, -new)
        for pole in range(POLES):
            free = field[pole] / math.sqrt(field[pole] ** 2 + knee[pole] ** 2)
            total[pole] = reversible * free + (1 - reversible) * switched[pole]
            out[n, pole] = total[pole]
