"""The paper's models, which map field to Hall volts, run without TensorFlow.

P is the field, D the unit vector of its last step, and H the largest |component| since a degauss.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array
from .kernels import kernel

FLIP = 0.9
"""D has flipped when its scalar product with the D before is less than this."""
BRIDGE_SECONDS, BRIDGE_MILLITESLA = 0.05, 4.0
"""A jump is bridged within this time or this distance, whichever passes first."""


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """One hidden layer of ReLU units, on P or on P, D and H. The linear model has no units."""

    zero: Array
    """(3,) Hall volts at zero field, in the best linear map."""
    slope: Array
    """(3, 3) That map, in mT a volt."""
    hidden: Array
    """(10, units) Weights of P, D and H, then the biases. They are zero for an unused input."""
    output: Array
    """(3, units)"""
    bias: Array
    """(3,)"""
    stride: float
    """mT. A measured field must move this far before its step is told from noise."""

    def __post_init__(self) -> None:
        # The kernels do not check their indices, and these arrays may come from a damaged file.
        units = self.hidden.shape[-1]
        shapes = [array.shape for array in (self.zero, self.slope, self.hidden, self.output)]
        if shapes != [(3,), (3, 3), (10, units), (3, units)] or self.bias.shape != (3,):
            raise ValueError("the arrays of a network do not fit together")

    def __call__(self, inputs: Array) -> Array:
        """Hall volts for (N, 9) rows of P, D and H, with no bridge."""
        if not self.hidden.size:
            return inputs[:, :3] @ self.inverse_slope.T + self.zero
        hall: Array = _evaluate(self.hidden, self.output, self.bias, inputs)
        return hall

    @cached_property
    def inverse_slope(self) -> Array:
        return np.linalg.inv(self.slope).astype(float)

    def start(self) -> Trace:
        """Demagnetised iron."""
        return Trace(self, np.zeros(9), self.zero, np.zeros(3))


@dataclass(slots=True, eq=False)
class Trace:
    """What a `Network` knows of the past, which its methods advance."""

    map: Network
    past: Array
    """Where D was last taken, D, and H."""
    hall: Array
    field: Array

    def copy(self) -> Self:
        return replace(self, past=self.past.copy())

    def follow(self, hall: Array, dt: Array) -> Array:
        """The field along a path of Hall volts. D jumps, so D and H are the linear estimate's."""
        m = self.map
        inputs: Array = pdh_inputs((hall - m.zero) @ m.slope.T, self.past, m.stride)
        for _ in range(3 if m.hidden.size else 0):
            inputs[:, :3] += (hall - m(inputs)) @ m.slope.T
        self.hall, self.field = hall[-1].copy(), inputs[-1, :3].copy()
        return inputs[:, :3].copy()

    def solve(self, field: Array, dt: Array) -> Array:
        """Hall volts for a path of fields, continuous from the present ones."""
        m = self.map
        inputs = pdh_inputs(field, self.past, 0.0)
        hall = m(inputs)
        if m.hidden.size:
            _bridge(hall, inputs, dt, m.inverse_slope, self.hall, self.field)
        self.hall, self.field = hall[-1].copy(), field[-1].copy()
        return hall

    def rest(self) -> Array:
        """The present field."""
        return self.field


@kernel
def pdh_inputs(field: Array, past: Array, stride: float) -> Array:
    """(N, 9) rows of P, D and H, advancing `past`. D keeps its value over steps up to `stride`."""
    inputs = np.empty((len(field), 9))
    for n in range(len(field)):
        square = 0.0
        for i in range(3):
            square += (field[n, i] - past[i]) ** 2
        length = np.sqrt(square)
        for i in range(3):
            if length > stride + 1e-9:
                past[i], past[3 + i] = field[n, i], (field[n, i] - past[i]) / length
            past[6 + i] = max(past[6 + i], abs(field[n, i]))
            inputs[n, i], inputs[n, 3 + i], inputs[n, 6 + i] = field[n, i], past[3 + i], past[6 + i]
    return inputs


@kernel
def _evaluate(hidden: Array, output: Array, bias: Array, inputs: Array) -> Array:
    out = np.empty((len(inputs), 3))
    for n in range(len(inputs)):
        a, b, c = bias[0], bias[1], bias[2]
        for unit in range(hidden.shape[1]):
            level = hidden[9, unit]
            for i in range(9):
                level += hidden[i, unit] * inputs[n, i]
            level = max(level, 0.0)
            a += output[0, unit] * level
            b += output[1, unit] * level
            c += output[2, unit] * level
        out[n, 0], out[n, 1], out[n, 2] = a, b, c
    return out


@kernel
def _bridge(
    hall: Array, inputs: Array, dt: Array, volts: Array, last_hall: Array, last_field: Array
) -> None:
    """Replace each jump of `hall`, at the start and where D flips, by a cubic that rejoins it.

    The cubic is fitted to what the linear map `volts` leaves, so the path's own corner stays sharp.
    It lies after the jump, since the iron cannot know of a reversal before it happens.
    """
    gap, progress = np.zeros(3), 1.0
    for n in range(len(hall)):
        before, field = (hall[n - 1], inputs[n - 1]) if n else (last_hall, last_field)
        turn = square = 0.0
        for i in range(3):
            turn += inputs[n, 3 + i] * inputs[n - 1, 3 + i] if n else 0.0
            square += (inputs[n, i] - field[i]) ** 2
        if n == 0 or (turn < FLIP and square > 0):
            progress = 0.0
            for i in range(3):
                gap[i] = before[i] - hall[n, i]
                for j in range(3):
                    gap[i] += volts[i, j] * (inputs[n, j] - field[j])
        progress += max(dt[n] / BRIDGE_SECONDS, np.sqrt(square) / BRIDGE_MILLITESLA)
        if progress < 1:
            for i in range(3):
                hall[n, i] += gap[i] * (1 - progress * progress * (3 - 2 * progress))
