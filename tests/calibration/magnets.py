"""Two magnets that share no law, scale or sign with `ioc_sim`, and are built without arguments."""

import numba
import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation


class _Magnet:
    """Six poles, each driven by its own coil and a little by the others."""

    def __init__(self, seed, noise, lag, gain, hall_gain, hall_offset, signs, skew, cross):
        self.random = random = np.random.default_rng(seed)
        self.noise, self.hall_offset = noise, np.asarray(hall_offset)
        self.hall_gain = hall_gain * random.uniform(0.85, 1.15, 3)
        pairs = np.vstack([np.eye(3), np.eye(3)])
        # Poles are driven in units of 40 mT.
        self.winding = gain / 40 * np.array(signs) * (pairs + cross * random.uniform(-1, 1, (6, 3)))
        axes = Rotation.random(random_state=seed).as_matrix() + skew * random.normal(size=(3, 3))
        axes /= np.linalg.norm(axes, axis=1)[:, None]
        self.to_field = 20 * (pairs @ axes + 0.03 * random.normal(size=(6, 3)))
        self.to_hall = 40 * (np.eye(6, 3) + cross * random.uniform(-1, 1, (6, 3)))
        self.hardness = np.exp(random.permutation([1, -1, 1]) * [[0.22], [-0.22]]).ravel()
        self.lag = lag * random.uniform(0.85, 1.15, 6)
        self.delayed = np.zeros(6)

    def delay(self, poles, dt):
        keep = np.exp(-dt / np.maximum(self.lag, 1e-9))
        out = np.column_stack(
            [
                lfilter([1 - k], [1, -k], column, zi=[k * last])[0]
                for k, column, last in zip(keep, poles.T, self.delayed, strict=True)
            ]
        )
        self.delayed = out[-1]
        return out

    def read(self, poles, dt):
        self.true_field = poles @ self.to_field
        noise = self.noise * np.sqrt(1e-4 / dt) * self.random.normal(size=(2, len(poles), 3))
        hall = (poles @ self.to_hall + noise[0]) * self.hall_gain + self.hall_offset
        return hall, self.true_field + noise[1]


class PlayMagnet(_Magnet):
    """Backlash operators behind a tanh, then the lag. A weak magnet with a reversed coil."""

    def __init__(self, seed=0, noise=0.15, lag=0.004, saturation=1.0, gain=6.5):
        gains = np.array([0.2, -0.2, 0.15])
        super().__init__(seed, noise, lag, gain, gains, (2.5, -1, 0), [1, -1, 1], 0.06, 0.05)
        self.knee = 2.0 / saturation
        self.widths = np.outer(self.hardness, np.linspace(0, 0.36, 10))
        self.plays = np.zeros_like(self.widths)

    def advance(self, drive, dt):
        plays = _backlash(np.asarray(drive) @ self.winding.T, self.widths, self.plays)
        return self.read(self.delay(self.knee * np.tanh(1.25 * plays / self.knee), dt), dt)


class BoucWenMagnet(_Magnet):
    """The lag, then Bouc-Wen poles on a yoke with vector memory. Strong and slow; faint probes."""

    def __init__(self, seed=0, noise=0.1, lag=0.008, saturation=1.0, gain=19.0):
        super().__init__(seed, noise, lag, gain, -0.005, (0.01, 0, -0.4), [1, 1, 1], 0.03, 0.03)
        self.knee = 1.9 / saturation
        self.state = np.zeros((3, 6))

    def advance(self, drive, dt):
        applied = self.delay(np.asarray(drive) @ self.winding.T, dt)
        poles = _bouc_wen(applied, self.hardness, self.state)
        return self.read(self.knee * np.arctan(1.2 * poles / self.knee), dt)


@numba.njit(cache=True)
def _backlash(applied, widths, plays):
    out = np.zeros_like(applied)
    for n in range(len(applied)):
        for pole in range(6):
            for k in range(10):
                low, high = applied[n, pole] - widths[pole, k], applied[n, pole] + widths[pole, k]
                plays[pole, k] = min(max(plays[pole, k], low), high)
                out[n, pole] += plays[pole, k] * (0.55 if k == 0 else 0.05)
    return out


@numba.njit(cache=True)
def _bouc_wen(applied, hardness, state):
    out = np.empty_like(applied)
    last, held, yoke = state[0], state[1], state[2]
    for n in range(len(applied)):
        pull = 0.0
        for pole in range(6):
            step = (applied[n, pole] - last[pole]) / (0.25 * hardness[pole]) / 4
            last[pole] = applied[n, pole]
            for _ in range(4):
                z = held[pole]
                held[pole] += step * (1 - z * z * (0.7 * np.sign(step * z) + 0.3))
            pull += (last[pole] - yoke[pole]) ** 2
        slip = 1 - 0.3 / max(np.sqrt(pull), 0.3)
        for pole in range(6):
            yoke[pole] += slip * (last[pole] - yoke[pole])
            iron = last[pole] - 0.09 * hardness[pole] * held[pole]
            out[n, pole] = iron - 0.03 * (last[pole] - yoke[pole])
    return out
