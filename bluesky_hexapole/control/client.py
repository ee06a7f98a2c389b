"""A client's view of a controller: its latest state, its settings and its commands."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import FaultError, RefusedError
from .calibration_text import format_calibration, parse_calibration
from .connection import COMMANDS, DATA_TIMEOUT, Connection
from .limits import LimitChecker, SafeRegion, get_loop_delay
from .messages import MagnetState, Settings, Snapshot

POLL_INTERVAL = 0.05
FIRST_CONNECTION_TIMEOUT = 5.0
RECONNECTION_TIMEOUT = 0.5


class ControllerClient:
    """Mirrors the state and the settings of the controller behind `connection`.

    `settings` are those of `FieldController.configure` that this client brings. They are sent once
    the controller is reachable. The others are adopted, and `on_adopt` gets a line that says so.
    """

    def __init__(
        self,
        connection: Connection,
        settings: dict[str, Any] | None = None,
        on_adopt: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.connection = connection
        self.client_id = secrets.randbits(48) + 1
        self.state: MagnetState | None = None
        """The latest that was received, however old."""
        self.limits = LimitChecker(None, np.eye(3), SafeRegion())
        self.regulation = True
        self.accepted_frame: Array = np.eye(3)
        """Motions are rejected while the controller has another frame."""
        self.on_settings: Callable[[], None] = lambda: None
        self._on_adopt = on_adopt
        self._unsent: dict[str, Any] = {}
        self._settings_key: tuple[int, int] | None = None
        """The controller's boot id and settings version that `limits` mirrors."""
        self._settings_lock = threading.RLock()
        self._updated = threading.Condition()
        self._update_count, self._last_sample_time = 0, -np.inf
        self._apply_settings(settings or {})
        self._unsent = dict(settings or {})
        connection.open(self._receive_state)

    # State

    @property
    def is_connected(self) -> bool:
        return self._get_connection_error() is None

    @property
    def loop_delay(self) -> float:
        return get_loop_delay(self.connection.get_description())

    def get_state(self, timeout: float | None = None) -> MagnetState:
        """Return the latest state, after waiting up to `timeout` s for a live controller."""
        if timeout is None:
            timeout = FIRST_CONNECTION_TIMEOUT if self.state is None else RECONNECTION_TIMEOUT
        # The first sample may name the cause of a failure.
        timeout = max(timeout, RECONNECTION_TIMEOUT) if self.state is None else timeout
        self.wait_until(lambda: self.is_connected, timeout)
        self.check_connection()
        self.synchronize_settings()
        assert self.state is not None
        return self.state

    def check_connection(self) -> None:
        if error := self._get_connection_error():
            raise error

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Wait for `condition`, which is tested at each update. Return whether it holds.

        It counts short waits and not the time, so that a stall of this process is no timeout.
        """
        with self._updated:
            while not condition():
                if timeout <= 0:
                    return False
                start_time = time.monotonic()
                self._updated.wait(min(POLL_INTERVAL, timeout))
                timeout -= min(time.monotonic() - start_time, POLL_INTERVAL)
        return True

    def wait_for_update(self, update_count: int, timeout: float) -> int:
        """Wait for an update or a `notify_waiters` after `update_count`; return the new count."""
        self.wait_until(lambda: self._update_count != update_count, timeout)
        return self._update_count

    def notify_waiters(self) -> None:
        with self._updated:
            self._update_count += 1
            self._updated.notify_all()

    def call(self, method: str, *arguments: Any, timeout: float = DATA_TIMEOUT) -> Any:
        """Call a method of the controller. A state in the result becomes the latest."""
        if method in COMMANDS:
            arguments = (self.client_id, *arguments)
        result = self.connection.call(method, *arguments, timeout=timeout)
        if isinstance(
            state := result.state if isinstance(result, Snapshot) else result, MagnetState
        ):
            self._receive_state(state)
        return result

    def _receive_state(self, state: MagnetState) -> None:
        with self._updated:
            last = self.state
            is_same_boot = last is not None and last.boot_id == state.boot_id
            if last and is_same_boot and state.sequence_number <= last.sequence_number:
                return
            # Only a new sample shows that the controller is alive.
            if not (last and is_same_boot and state.sample_count <= last.sample_count):
                self._last_sample_time = time.monotonic()
            self.state = state
            self.notify_waiters()

    def _get_connection_error(self) -> FaultError | None:
        try:
            self.connection.check_link()
        except FaultError as error:
            return error
        if self.state is None:
            return FaultError("The magnet has sent no readings yet.")
        if time.monotonic() - self._last_sample_time > (timeout := self.connection.data_timeout):
            return FaultError(
                f"The magnet has sent no new sample for {timeout:g} s. Has the IOC hung?"
            )
        return FaultError(self.state.read_fault) if self.state.read_fault else None

    # Settings

    def has_setting(self, name: str) -> bool:
        """Return whether `limits` shows the value of a setting, and not a placeholder."""
        return self._settings_key is not None or name in self._unsent

    def configure(self, changes: dict[str, Any]) -> None:
        """Change settings. Before the first connection, they are kept until it is made."""
        with self._settings_lock:
            if self._settings_key is None and not self.is_connected:
                self._unsent |= changes
            else:
                self.get_state()
                self._send_settings(changes)
            self._apply_settings(changes)
            self.synchronize_settings()

    def require_settings(self) -> None:
        """Raise unless the controller has this client's settings, and a frame that it accepts."""
        with self._settings_lock:
            self.get_state()
            if self._unsent:
                self._send_settings(self._unsent)
                self.synchronize_settings()
        if not np.allclose(self.limits.frame, self.accepted_frame, rtol=0, atol=1e-9):
            raise RefusedError(
                f"The controller's sample frame is {self.limits.frame.round(4).tolist()}, which "
                "another client or an earlier session set. Call `hexapole.accept_frame()` to move "
                "in it, or set `hexapole.frame`."
            )

    def synchronize_settings(self) -> None:
        """Send this client's settings to a controller that lacks them, and adopt the others."""
        with self._settings_lock:
            if (state := self.state) is None or not self.is_connected:
                return
            is_restarted = self._settings_key and self._settings_key[0] != state.boot_id
            if is_restarted:
                self._unsent = self._find_lost_settings() | self._unsent
            is_moving = state.motion is not None and not state.motion.outcome
            if self._unsent and not is_moving:
                # `require_settings` raises a rejection before the first motion.
                with contextlib.suppress(RefusedError):
                    state = self._send_settings(self._unsent)
            if self._settings_key != (key := (state.boot_id, state.settings_version)):
                self._adopt_settings(self.call("get_settings"))
                self._settings_key = key

    def _find_lost_settings(self) -> dict[str, Any]:
        """Return this client's values of the settings that a restarted controller lacks."""
        theirs: Settings = self.call("get_settings")
        is_default = {
            "calibration": not theirs.calibration,
            "frame": np.array_equal(theirs.frame, np.eye(3)),
            "safe_region": not SafeRegion(**theirs.safe_region),
            "regulation": theirs.regulation,
        }
        return {name: value for name, value in self._get_settings().items() if is_default[name]}

    def _send_settings(self, changes: dict[str, Any]) -> MagnetState:
        if "safe_region" in changes:
            changes = changes | {"safe_region": asdict(changes["safe_region"])}
        state: MagnetState = self.call("configure", changes)
        self._unsent = {name: value for name, value in self._unsent.items() if name not in changes}
        if self._settings_key == (state.boot_id, state.settings_version - 1):
            self._settings_key = state.boot_id, state.settings_version
        return state

    def _adopt_settings(self, settings: Settings) -> None:
        calibration = self.limits.calibration
        if settings.calibration != format_calibration(calibration):
            calibration = parse_calibration(settings.calibration)
        current, theirs = self._get_settings(), settings._asdict()
        theirs |= {"calibration": calibration, "safe_region": SafeRegion(**settings.safe_region)}
        if np.allclose(settings.frame, self.limits.frame, rtol=0, atol=1e-9):
            del theirs["frame"]
        adopted = {
            name: value
            for name, value in theirs.items()
            if name not in self._unsent and (name == "frame" or value != current[name])
        }
        if adopted:
            self._apply_settings(adopted, accepts_frame=False)
            self._on_adopt(", ".join(_describe_setting(*item) for item in adopted.items()))

    def _get_settings(self) -> dict[str, Any]:
        return vars(self.limits) | {"regulation": self.regulation}

    def _apply_settings(self, changes: dict[str, Any], accepts_frame: bool = True) -> None:
        limits = dict(changes)
        self.regulation = limits.pop("regulation", self.regulation)
        self.limits = replace(self.limits, **limits)
        if accepts_frame and "frame" in changes:
            self.accepted_frame = self.limits.frame
        self.on_settings()


def _describe_setting(name: str, value: Any) -> str:
    if name == "frame":
        return f"frame={value.round(4).tolist()} (call accept_frame() or set a frame before moving)"
    return f"{name}={value!r}"
