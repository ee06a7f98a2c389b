"""A magnetic film to measure, and the Kerr signal that it gives."""

import math
from statistics import NormalDist

import numba
import numpy as np

from .iron import Array
from .magnet import TICK

_DOMAINS = 128
_QUANTILES = np.array([NormalDist().inv_cdf((n + 0.5) / _DOMAINS) for n in range(_DOMAINS)])
_DRIFT_PERIOD = 600.0  # s


class Film:
    """Domains along an easy axis, which switch by wall motion. It starts demagnetised.

    Only the field's component along the axis pushes a wall, so at an angle θ to the axis the film
    switches at (bias ± switching)/cos θ, which is Kondorsky's law.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.axis = np.array([1.0, 0.0, 0.0])  # of unit length
        self.switching = 12.0  # mT, the median over the domains
        self.spread = 0.5  # mT, their standard deviation
        self.bias = 0.0  # mT, the centre of the loop
        self.noise = 0.05  # rms in one 10 kHz sample; saturation reads ±1
        self.drift = 0.002  # per s, at its steepest
        self._random = random
        self._phase = random.uniform(0, 2 * math.pi)
        self._domains = np.resize([1.0, -1.0], _DOMAINS)

    def advance(self, field: Array, dt: float) -> Array:
        """Apply (N, 3) fields in mT, each for `dt` s; return the N Kerr readings."""
        thresholds = self.switching + self.spread * _QUANTILES
        kerr = np.empty(len(field))
        _switch(field @ self.axis - self.bias, thresholds, self._domains, kerr)
        frequency = 2 * math.pi / _DRIFT_PERIOD
        phases = self._phase + frequency * dt * np.arange(1, len(field) + 1)
        self._phase = phases[-1]
        kerr += self.drift / frequency * np.sin(phases)
        return kerr + self._random.normal(0, self.noise * math.sqrt(TICK / dt), len(field))


@numba.njit(cache=True)
def _switch(push: Array, thresholds: Array, domains: Array, out: Array) -> None:
    total = 0.0
    for domain in domains:
        total += domain
    for n in range(len(push)):
        sign = math.copysign(1.0, push[n])
        for k in range(len(domains)):  # softest first
            if not abs(push[n]) >= thresholds[k]:
                break
            total += sign - domains[k]
            domains[k] = sign
        out[n] = total / len(domains)
