"""A client's connection to a field controller over Channel Access."""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ophyd import EpicsSignal, EpicsSignalRO
from ophyd.utils.epics_pvs import AlarmSeverity

from ..control.connection import DATA_TIMEOUT
from ..control.messages import MagnetState
from ..drivers.base import DriverDescription
from ..errors import DataError, FaultError, RefusedError
from .protocol import VERSION, Command, Reply, decode_message, encode_message

RETRY_INTERVAL = 0.1
"""s after which an unanswered command is sent again, since a monitor may drop its reply."""


class IocConnection:
    """A `Connection` to the IOC whose PVs start with `prefix`."""

    queue_duration = 1.0
    data_timeout = DATA_TIMEOUT

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._tokens = itertools.count(secrets.randbits(62))
        self._replies: dict[int, Reply | None] = {}
        """The latest reply to each command that is being waited for."""
        self._replied = threading.Condition()
        self._ioc_version: int | None = None
        self._boot_id: int | None = None
        self._is_invalid = False
        self._description: tuple[int | None, DriverDescription] | None = None
        self._on_state: Callable[[MagnetState], None] = lambda _: None

        self._command = EpicsSignal(f"{prefix}Command", name="command")
        # pyepics would wait 5 s for a lost connection in a put.
        self._command._write_pv.connection_timeout = RETRY_INTERVAL
        self._version, self._status, self._reply = (
            EpicsSignalRO(prefix + name, name=name.lower(), auto_monitor=True)
            for name in ("Protocol", "Status", "Reply")
        )
        self._signals = (self._command, self._version, self._status, self._reply)
        for signal in (self._status, self._reply):
            # pyepics formats every array as a string, which would be most of a sweep's CPU time.
            signal._read_pv._set_charval = lambda *_, **__: ""

    def open(self, on_state: Callable[[MagnetState], None]) -> None:
        self._on_state = on_state
        self._version.subscribe(self._receive_version)
        self._status.subscribe(self._receive_status, run=False)
        self._reply.subscribe(self._receive_reply, run=False)

    def check_link(self) -> None:
        self._check_channels()
        if self._is_invalid:
            raise FaultError(f"{self._status.pvname} is INVALID, so the magnet's state is unknown.")

    def _check_channels(self) -> None:
        if self._version.connected and self._ioc_version not in (None, VERSION):
            raise FaultError(
                f"The IOC at {self.prefix} has protocol {self._ioc_version}, and this client has "
                f"protocol {VERSION}. Install the same bluesky-hexapole on both."
            )
        if missing := [signal.pvname for signal in self._signals if not signal.connected]:
            is_old = self._command.connected and not self._version.connected
            advice = "An IOC of version 0.2 has no such PVs." if is_old else "Is the IOC running?"
            raise FaultError(f"No connection to {', '.join(missing)}. {advice}")

    def get_description(self) -> DriverDescription:
        if self._description is None or self._description[0] != self._boot_id:
            self._description = self._boot_id, self.call("get_description")
        return self._description[1]

    def register_channels(self, signals: Sequence[Any]) -> list[int]:
        channels = [self.prefix + name for name in self.get_description().auxiliary_channels]
        for signal in signals:
            if getattr(signal, "pvname", None) not in channels:
                raise RefusedError(
                    f"{signal.name} is not sampled on the magnet's clock, which has "
                    f"{', '.join(channels) or 'no detectors'}. Use a stepped scan, or a flyer."
                )
        return [channels.index(signal.pvname) for signal in signals]

    def call(self, method: str, *arguments: Any, timeout: float = DATA_TIMEOUT) -> Any:
        """A completed put proves nothing, so this waits for the IOC's reply."""
        if method == "configure" and (calibration := arguments[1].get("calibration")):
            arguments = arguments[0], arguments[1] | {"calibration": calibration.to_text()}
        token = next(self._tokens)
        words = encode_message(Command(token, self._boot_id, method, list(arguments)))
        self._replies[token], attempt_count = None, 0
        try:
            # Counting attempts and not seconds, so that a stall of this process is no timeout.
            while attempt_count < round(timeout / RETRY_INTERVAL):
                self._put_command(words, timeout)
                with self._replied:
                    self._replied.wait_for(lambda: _is_final(self._replies[token]), RETRY_INTERVAL)
                    reply, self._replies[token] = self._replies[token], None
                if reply and not reply.is_pending:
                    return reply.get_result()
                attempt_count = 0 if reply else attempt_count + 1
        finally:
            with self._replied:
                del self._replies[token]
        raise FaultError(
            f"The IOC at {self.prefix} did not acknowledge {method} within {timeout:g} s: it has "
            f"hung, or it refused the put to {self._command.pvname}."
        )

    def close(self) -> None:
        for signal in self._signals:
            signal.destroy()

    def _put_command(self, words: Any, timeout: float) -> None:
        self._check_channels()
        try:
            self._command.put(words, timeout=timeout)
        except Exception as error:  # Each control layer has its own exceptions.
            raise FaultError(f"Cannot write {self._command.pvname}: {error}") from error

    def _receive_version(self, value: int, **_: Any) -> None:
        self._ioc_version = int(value)

    def _receive_status(self, value: Any, severity: int | None = None, **_: Any) -> None:
        self._is_invalid = (severity or 0) >= AlarmSeverity.INVALID
        if self._ioc_version == VERSION and not self._is_invalid:
            state = decode_message(value, MagnetState)
            self._boot_id = state.boot_id
            self._on_state(state)

    def _receive_reply(self, value: Any, **_: Any) -> None:
        if not self._replies:
            return
        try:
            reply = decode_message(value, Reply)
        except DataError:
            return  # The command times out with a message.
        with self._replied:
            if reply.token in self._replies and not _is_final(self._replies[reply.token]):
                self._replies[reply.token] = reply
                self._replied.notify_all()


def _is_final(reply: Reply | None) -> bool:
    return reply is not None and not reply.is_pending
