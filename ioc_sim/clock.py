"""Pacing of the controller's steps against the wall clock."""

import time
from collections.abc import Callable

from bluesky_hexapole.control.controller import FieldController

ACTIVE_INTERVAL, IDLE_INTERVAL = 0.005, 0.04
"""s of wall time between steps."""
STEP_BUDGET = 0.005
"""s of wall time for which steps may keep the PV server waiting."""
MAX_BACKLOG = 0.1
"""s of wall time. Any more is dropped, so that simulated time runs slower."""
CLIENT_QUEUE_DURATION = 1.0
"""s for which a client's queue lasts on a real magnet."""


class Clock:
    """Runs the magnet faster than the wall clock, without requiring a faster client.

    When a motion's queue is empty, time waits until it would be empty on a real magnet.
    """

    def __init__(
        self,
        controller: FieldController,
        speed: float = 1.0,
        idle_speed: float | None = None,
        get_time: Callable[[], float] = time.monotonic,
    ) -> None:
        self.speed = speed
        self.idle_speed = speed if idle_speed is None else idle_speed
        self._controller, self._get_time = controller, get_time
        self._last_time = self._last_feed_time = get_time()
        self._backlog = 0.0
        """Magnet time that is due and has not been simulated, in s."""
        self._was_busy = False

    @property
    def is_waiting_for_client(self) -> bool:
        is_in_time = self._get_time() < self._last_feed_time + CLIENT_QUEUE_DURATION
        return is_in_time and not self._controller.get_max_step_size()

    def record_feed(self) -> None:
        """Note that a client has queued samples."""
        self._last_feed_time = self._get_time()

    def advance(self) -> None:
        """Simulate the samples that are due, or as many as `STEP_BUDGET` allows."""
        controller, now = self._controller, self._get_time()
        dt, speed = controller.estimator.dt, self.speed if self._was_busy else self.idle_speed
        self._backlog = min(
            self._backlog + (now - self._last_time) * speed, MAX_BACKLOG * speed + dt
        )
        self._last_time = now
        while controller.is_busy == self._was_busy and self._get_time() - now < STEP_BUDGET:
            if self.is_waiting_for_client:
                self._backlog = 0.0
            due_count = int(self._backlog / controller.estimator.dt + 1e-9)
            if not (count := min(due_count, controller.get_max_step_size() or 1)):
                break
            self._backlog -= count * controller.estimator.dt
            controller.step(count)
        self.update_speed()

    def update_speed(self) -> None:
        """Switch between the two speeds, if the controller has become busy or idle."""
        if self._controller.is_busy != self._was_busy:
            self._was_busy = not self._was_busy
            self._backlog = min(self._backlog, self._controller.estimator.dt)

    def get_delay(self) -> float:
        """Return the wall time, in s, until `advance` is next needed."""
        controller = self._controller
        if self.is_waiting_for_client:
            return IDLE_INTERVAL
        speed, interval = self.idle_speed, IDLE_INTERVAL
        if self._was_busy:
            speed, interval = self.speed, ACTIVE_INTERVAL
        step_duration = max(controller.get_max_step_size(), 1) * controller.estimator.dt
        delay = min((step_duration - self._backlog) / speed, interval)
        return max(self._last_time + delay - self._get_time(), 0.0)
