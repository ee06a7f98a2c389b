"""The feedback law during a motion: a Kalman disturbance observer for each coil.

Each sample gives a drive residual: the correction that was applied, minus the tracking error
converted to drive. The observer splits the residual into the coil's gain error, its offset, and a
local error of the drive map that decorrelates as the field travels. The residual hardly depends on
the applied correction, so the output latency cannot make the loop oscillate.

Two such filters run side by side, one for unchanged gains and one for gains that have changed since
the previous motion, weighted by their likelihoods. So a change is learnt within a few mT, and the
error after a reversal is not mistaken for one.

The observer works in mT: volts of drive, multiplied by each coil's strength.
"""

import copy

import numpy as np
from numba import njit

from ..arrays import Array
from ..calibration import Calibration
from ..calibration.filters import LAGS
from ..calibration.hysteresis import HysteresisMap

MIN_LOCAL_ERROR = 0.03
REVERSAL_ERROR = 0.15
"""The drive map's error just after a reversal, with which a motion from a hold may start."""
GAIN_CHANGES = np.array([0.001, 0.035])
"""Standard deviation of the gains' change since the previous motion, under each hypothesis."""
PRIOR_PROBABILITIES = np.array([0.9, 0.1])
DISTRUSTED_GAIN_CHANGES = np.array([0.0025, 0.05])
"""Used inside a safe region, with the priors swapped, so that a change is learnt sooner."""
CORRELATION_LENGTH = 10.0
GAIN_RANDOM_WALK = 1e-8
OFFSET_RANDOM_WALK = 2e-6
"""Variance added for each mT of travel. Both forget over about 100 mT."""
LOCAL_RANDOM_WALK = 1e-5
"""Variance added for each sample."""


class DisturbanceObserver:
    """Estimates the drive that the feedforward lacks. The calibration must have a drive map."""

    def __init__(self, calibration: Calibration) -> None:
        assert calibration.drive_map and calibration.drive_to_field is not None
        self.strength = np.linalg.norm(calibration.drive_to_field, axis=0)
        """mT/V of each coil."""
        self._field_to_drive = np.linalg.inv(calibration.drive_to_field)
        self.map_error = max(
            calibration.drive_map.error * float(self.strength.mean()), MIN_LOCAL_ERROR
        )
        self.time_constants = compute_time_constants(calibration)
        count = len(GAIN_CHANGES)
        self._states = np.zeros((count, 3, 3))
        """For each hypothesis and coil: the gain error, the offset and the local error."""
        self._covariances = np.tile(np.diag([1e-6, 4e-4, self.map_error**2]), (count, 3, 1, 1))
        self._log_weights = np.log(PRIOR_PROBABILITIES)
        self._state = np.zeros((3, 3))
        """The mean over the hypotheses."""
        self._previous = np.full((4, 3), 0.03**2)
        """The previous feedforward, delayed correction and residual, and the noise's variance."""

    @property
    def gain(self) -> Array:
        return 1 + self._state[:, 0]

    @property
    def offset(self) -> Array:
        """In V."""
        offset: Array = self._state[:, 1] / self.strength
        return offset

    def copy(self) -> DisturbanceObserver:
        other = copy.copy(self)
        other._previous = self._previous.copy()  # `start_motion` replaces the other arrays.
        return other

    def start_motion(
        self,
        feedforward: Array,
        held: Array,
        history_uncertainty: float,
        is_short: bool,
        distrusts_gains: bool,
    ) -> None:
        """Start from the `held` drive, a noise-free measurement of what `feedforward` lacks (V)."""
        deviations = self._states - self._state
        spreads = self._covariances + deviations[..., None] * deviations[..., None, :]
        covariance = np.einsum("h,hcij->cij", self._compute_weights(), spreads)
        drive, residual = feedforward * self.strength, (held - feedforward) * self.strength
        sensitivity = np.column_stack([drive, np.ones((3, 2))])
        innovation = residual - (sensitivity * self._state).sum(axis=1)
        added = np.zeros_like(self._states)
        added[..., 0] = (DISTRUSTED_GAIN_CHANGES if distrusts_gains else GAIN_CHANGES)[:, None] ** 2
        added[..., 1] = history_uncertainty**2
        # The error decays with travel. Within a short move it is constant, like an offset.
        added[..., 1 if is_short else 2] += max(self.map_error, REVERSAL_ERROR) ** 2
        # What no hypothesis explains is an offset, as after a direct write or a wrong history.
        explained = added[-1, :, 1:].sum(axis=1) + added[-1, :, 0] * drive**2
        added[..., 1] += np.maximum((innovation / 2) ** 2 - explained, 0.0)
        covariances = covariance + added[..., None] * np.eye(3)
        cross_covariance = np.einsum("hcij,cj->hci", covariances, sensitivity)
        variance = (cross_covariance * sensitivity).sum(axis=-1)
        kalman_gain = cross_covariance / variance[..., None]
        self._states = self._state + kalman_gain * innovation[:, None]
        self._covariances = covariances - kalman_gain[..., None] * cross_covariance[..., None, :]
        self._covariances[..., 2, 2] += is_short * REVERSAL_ERROR**2
        log_likelihoods = -0.5 * (innovation**2 / variance + np.log(variance)).sum(axis=1)
        self._log_weights = (
            np.log(PRIOR_PROBABILITIES[:: -1 if distrusts_gains else 1]) + log_likelihoods
        )
        self._previous[:3] = drive, residual, residual
        self._merge_hypotheses()

    def update(
        self, feedforward: Array, drive: Array, error: Array, history_uncertainty: float, dt: float
    ) -> None:
        """Process samples of the feedforward and the drive (V), and the tracking error (mT)."""
        _run_kalman_filters(
            feedforward * self.strength,
            (drive - feedforward) * self.strength,
            error @ self._field_to_drive.T * self.strength,
            dt / (dt + self.time_constants),
            self._states,
            self._covariances,
            self._log_weights,
            self._previous,
            self.map_error,
            history_uncertainty,
        )
        self._merge_hypotheses()

    def correct_drive(self, feedforward: Array, distance: Array) -> Array:
        """Return the drive for `feedforward` (N×3, V), `distance` mT beyond the last sample."""
        gain, offset, local = self._state.T
        decay = np.exp(distance[:, None] / -CORRELATION_LENGTH)
        corrected: Array = feedforward * (1 + gain) + (offset + local * decay) / self.strength
        return corrected

    def _compute_weights(self) -> Array:
        weights: Array = np.exp(self._log_weights - self._log_weights.max())
        return weights / float(weights.sum())

    def _merge_hypotheses(self) -> None:
        self._state = (self._compute_weights() @ self._states.reshape(-1, 9)).reshape(3, 3)


def compute_time_constants(calibration: Calibration) -> Array:
    """Return the time, in s, by which the field trails each coil's drive."""

    def compute_delay_matrix(model: HysteresisMap) -> Array:
        return model.lead * np.eye(3) + model.mix @ np.kron(np.array(LAGS)[:, None], np.eye(3))

    to_field = calibration.drive_to_field
    assert calibration.drive_map and to_field is not None
    delays = compute_delay_matrix(calibration.drive_map)
    if isinstance(calibration.field_map, HysteresisMap):
        delays -= np.linalg.solve(to_field, compute_delay_matrix(calibration.field_map) @ to_field)
    return np.maximum(np.diag(delays), 1e-6)


@njit(cache=True, nogil=True)
def _run_kalman_filters(
    feedforward: Array,
    correction: Array,
    error: Array,
    lag_weights: Array,
    states: Array,
    covariances: Array,
    log_weights: Array,
    previous: Array,
    local_error: float,
    history_uncertainty: float,
) -> None:
    previous_feedforward, delayed_correction, previous_residual, noise = previous
    cross_covariance = np.empty(3)
    for sample in range(len(feedforward)):
        travel = 0.0
        for coil in range(3):
            travel += (feedforward[sample, coil] - previous_feedforward[coil]) ** 2
        travel = np.sqrt(travel)
        decay = np.exp(-travel / CORRELATION_LENGTH)
        for coil in range(3):
            # The error shows a correction only after the magnet's lag.
            change = correction[sample, coil] - delayed_correction[coil]
            delayed_correction[coil] += lag_weights[coil] * change
            u, y = feedforward[sample, coil], delayed_correction[coil] - error[sample, coil]
            noise[coil] += 0.02 * ((y - previous_residual[coil]) ** 2 / 2 - noise[coil])
            previous_feedforward[coil], previous_residual[coil] = u, y

            for hypothesis in range(len(states)):
                x, p = states[hypothesis, coil], covariances[hypothesis, coil]
                x[2] *= decay
                for i in range(3):
                    p[i, 2] *= decay
                    p[2, i] *= decay
                p[0, 0] += GAIN_RANDOM_WALK * travel
                p[1, 1] += (OFFSET_RANDOM_WALK + history_uncertainty**2 / 100) * travel
                p[2, 2] += local_error**2 * (1 - decay**2) + LOCAL_RANDOM_WALK

                innovation = y - (x[0] * u + x[1] + x[2])
                for i in range(3):
                    cross_covariance[i] = p[i, 0] * u + p[i, 1] + p[i, 2]
                variance = cross_covariance[0] * u + cross_covariance[1] + cross_covariance[2]
                variance += noise[coil] + 1e-4
                log_weights[hypothesis] -= 0.5 * (innovation**2 / variance + np.log(variance))
                for i in range(3):
                    x[i] += cross_covariance[i] * innovation / variance
                    for j in range(3):
                        p[i, j] -= cross_covariance[i] * cross_covariance[j] / variance
