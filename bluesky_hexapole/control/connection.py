"""The link from a client to a controller, and its implementation within one process."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..drivers.base import Driver, DriverDescription
from ..errors import FaultError
from .controller import FieldController
from .messages import MagnetState

DATA_TIMEOUT = 1.2
"""s without a new sample, or without the reply to a command, after which a controller is lost."""
COMPILATION_TIME = 15.0
"""s for which a controller in this process may stall while it first compiles its kernels."""
QUERIES = ("get_state", "get_settings", "get_snapshot")
COMMANDS = ("configure", "set_sample_rate", "start_motion", "feed_motion", "stop_motion")
"""The methods of `FieldController` that clients call. Commands take a client id first."""

logger = logging.getLogger(__name__)


class Connection(Protocol):
    """Carries calls to a `FieldController`, and its states back. Failures are FaultErrors."""

    queue_duration: float
    """How far ahead, in s, a client queues a motion. A dead client's motion ends after it."""
    data_timeout: float

    def open(self, on_state: Callable[[MagnetState], None]) -> None:
        """Start passing the controller's states to `on_state`, which must not block."""

    def check_link(self) -> None:
        """Raise an error that names the cause if the controller is unreachable."""

    def get_description(self) -> DriverDescription: ...

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        """Return the auxiliary channel of each ophyd signal, or reject one that has none."""

    def call(self, method: str, *arguments: Any, timeout: float = DATA_TIMEOUT) -> Any:
        """Call one of `QUERIES` or `COMMANDS`, and return its result."""

    def close(self) -> None: ...


class StateSampler:
    """Takes a controller's state when it has changed, and otherwise at intervals."""

    def __init__(self, controller: FieldController) -> None:
        self._controller = controller
        self._change_key: Any = None
        self._sample_count, self._sampled_at = 0, -math.inf

    def poll_state(self, interval: float) -> MagnetState | None:
        """Return the state if it has changed, or has new samples and `interval` s have passed."""
        controller, now = self._controller, time.monotonic()
        change_key = controller.get_change_key()
        is_due = now - self._sampled_at >= interval and controller.sample_count > self._sample_count
        if change_key == self._change_key and not is_due:
            return None
        self._change_key, self._sampled_at = change_key, now
        self._sample_count = controller.sample_count
        return controller.get_state()


class LocalConnection:
    """A connection to a controller of this process, whose owner calls `publish_state`."""

    queue_duration = data_timeout = math.inf
    """The client cannot die or lose contact without its controller."""

    def __init__(self, controller: FieldController) -> None:
        self.controller = controller
        self.publish_state: Callable[[MagnetState], None] = lambda _: None
        self.on_command: Callable[[], object] = lambda: None
        self._failure: str | None = None

    def open(self, on_state: Callable[[MagnetState], None]) -> None:
        self.publish_state = on_state

    def check_link(self) -> None:
        if self._failure:
            raise FaultError(self._failure)

    def get_description(self) -> DriverDescription:
        return self.controller.description

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        return self.controller.driver.register_channels(signals)

    def call(self, method: str, *arguments: Any, timeout: float = DATA_TIMEOUT) -> Any:
        self.check_link()
        result = getattr(self.controller, method)(*arguments)
        if method in COMMANDS:
            self.on_command()
        return result

    def close(self) -> None:
        self._failure = "The magnet has been closed."


class ThreadConnection(LocalConnection):
    """Runs a controller on `driver` in a thread, for as long as the connection is open."""

    STATE_INTERVAL = 0.005

    def __init__(self, driver: Driver) -> None:
        super().__init__(FieldController(driver))
        self.data_timeout = driver.description.max_sample_delay + COMPILATION_TIME
        self._thread = threading.Thread(target=self._run_loop, name="controller", daemon=True)

    def open(self, on_state: Callable[[MagnetState], None]) -> None:
        super().open(on_state)
        self._thread.start()

    def close(self) -> None:
        super().close()
        self._thread.join()
        self.controller.driver.close()

    def _run_loop(self) -> None:
        sampler = StateSampler(self.controller)
        try:
            while not self._failure:
                self.controller.step()
                if state := sampler.poll_state(self.STATE_INTERVAL):
                    self.publish_state(state)
        except Exception as error:
            logger.exception("The field controller has failed")
            self._failure = f"The field controller has failed: {error!r}. The drive holds."
