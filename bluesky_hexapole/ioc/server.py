"""The IOC: a field controller behind Channel Access."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from caproto import AlarmSeverity, AlarmStatus

from ..arrays import Array
from ..control.calibration_text import load_calibration
from ..control.connection import COMMANDS, QUERIES, StateSampler
from ..control.controller import FieldController
from ..control.messages import STALE_PLAN, MagnetState
from ..control.timing import AVERAGING_TIME
from ..drivers.base import InputBlock
from ..errors import DataError, FaultError, HexapoleError, RefusedError
from .channels import NO_ALARM, Alarm, CallbackChannel, Integer
from .panel import PanelClient
from .persistence import StateStore
from .protocol import (
    MESSAGE_WORDS,
    STATUS_WORDS,
    VERSION,
    Command,
    Reply,
    Words,
    decode_message,
    encode_message,
)

ACTIVE_STATUS_INTERVAL, IDLE_STATUS_INTERVAL = 0.01, 0.04
SCALAR_INTERVAL = 0.1
RETAINED_REPLY_COUNT = 256

logger = logging.getLogger(__name__)


class HexapoleIoc:
    """Serves `controller`. Its owner steps the controller, and calls `publish_state` after that.

    The controller must have made one step. `store` saves and restores its settings and state.
    """

    def __init__(self, controller: FieldController, store: StateStore | None = None) -> None:
        self.controller, self._store = controller, store
        self._sampler = StateSampler(controller)
        self.state: MagnetState = controller.get_state()
        self.panel = PanelClient(controller)
        self._blocks: deque[InputBlock] = deque(maxlen=1000)
        controller.block_listeners.append(self._blocks.append)
        self._replies: dict[tuple[Any, str], tuple[int, Words]] = {}
        """The token and the reply of each client's latest call of each command."""
        self._reply = encode_message(Reply(0))
        self._scalar_time = -math.inf
        self._published = asyncio.Condition()
        self.scalar_pvs: dict[str, CallbackChannel] = {}
        """Those that `publish_state` posts when they have changed."""
        self.status_pv = Integer(
            lambda: encode_message(self.state, STATUS_WORDS),
            alarm=self.get_status_alarm,
            max_length=STATUS_WORDS,
        )
        self.reply_pv = Integer(lambda: self._reply, max_length=MESSAGE_WORDS)
        self.protocol_pvs: dict[str, CallbackChannel] = {
            "Protocol": Integer(lambda: VERSION),
            "Status": self.status_pv,
            "Reply": self.reply_pv,
            "Command": Integer(
                lambda: np.zeros(1, np.int32),
                put=self.wrap_put(self._handle_command, is_always_enabled=True),
                max_length=MESSAGE_WORDS,
            ),
        }

    async def prepare_access(self) -> None:
        """Called before a client reads or changes the magnet."""

    def check_writes_enabled(self) -> None:
        """Called before a write other than a stop. It may raise a HexapoleError."""

    def wrap_put(
        self, action: Callable[[Any], Awaitable[None] | None], is_always_enabled: bool = False
    ) -> Callable[[Any], Awaitable[None]]:
        """Return the put handler of a PV that acts on the controller."""

        async def handle_put(value: Any) -> None:
            await self.prepare_access()
            if not is_always_enabled:
                self.check_writes_enabled()
            if completion := action(value):
                await completion

        return handle_put

    async def post_update(self, pv: CallbackChannel) -> None:
        """Send `Status` or `Reply` to its monitors."""
        await pv.post_value()

    async def publish_state(self, is_urgent: bool = False) -> None:
        """Post the state if it has changed or is due; with `is_urgent`, for any new sample."""
        interval = ACTIVE_STATUS_INTERVAL if self.controller.is_busy else IDLE_STATUS_INTERVAL
        if (state := self._sampler.poll_state(0 if is_urgent else interval)) is None:
            return
        self.state = state
        await self.post_update(self.status_pv)
        self.panel.receive_state(state)
        if self._store:
            self._store.schedule_save(state)
        async with self._published:
            self._published.notify_all()
        if (now := asyncio.get_running_loop().time()) >= self._scalar_time + SCALAR_INTERVAL:
            self._scalar_time = now
            for pv in self.scalar_pvs.values():
                await pv.post_if_changed()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a `condition` on the controller, which is tested at each published state."""
        async with self._published:
            await self._published.wait_for(condition)

    def get_latest_block(self) -> InputBlock:
        return self._blocks[-1]

    def compute_mean(self, name: str, column: int) -> float:
        """Return the mean of one column of an input over the last `AVERAGING_TIME`."""
        remaining_count = max(round(AVERAGING_TIME / self.controller.estimator.dt), 1)
        parts: list[Array] = []
        for block in reversed(self._blocks):
            parts.append(getattr(block, name)[-remaining_count:, column])
            if (remaining_count := remaining_count - len(parts[-1])) <= 0:
                break
        return float(np.concatenate(parts).mean())

    def get_status_alarm(self) -> Alarm:
        is_faulty = self.state.fault or self.state.alarm
        return (AlarmStatus.STATE, AlarmSeverity.MAJOR_ALARM) if is_faulty else NO_ALARM

    async def _handle_command(self, words: Any) -> None:
        command = decode_message(words, Command)
        # A query has no effect, so it may be executed again.
        is_query = command.method not in COMMANDS or not command.arguments
        key = None if is_query else str(command.arguments[0]), command.method
        token, reply = self._replies.pop(key, (None, self._reply))
        if token != command.token:
            self._replies[key] = (
                command.token,
                encode_message(Reply(command.token, is_pending=True)),
            )
            reply = await self._create_reply(command)
        self._replies[key], self._reply = (command.token, reply), reply
        if len(self._replies) > RETAINED_REPLY_COUNT:
            del self._replies[next(iter(self._replies))]
        await self.post_update(self.reply_pv)

    async def _create_reply(self, command: Command) -> Words:
        try:
            return encode_message(Reply(command.token, await self.execute_command(command)))
        except Exception as error:
            if not isinstance(error, HexapoleError):
                logger.exception("The command %s has failed", command.method)
            logger.info("The command %s is rejected: %s", command.method, error)
            return encode_message(Reply(command.token, None, type(error).__name__, str(error)))

    async def execute_command(self, command: Command) -> Any:
        method, arguments = command.method, command.arguments
        if method == "get_description":
            return self.controller.description
        if method not in (*QUERIES, *COMMANDS):
            raise RefusedError(f"The method is {method!r}; use one of {QUERIES + COMMANDS}.")
        if command.boot_id != self.controller.boot_id:
            raise FaultError(STALE_PLAN)
        is_fetch = method == "feed_motion" and arguments[-1] is None
        if method in COMMANDS and method != "stop_motion" and not is_fetch:
            self.check_writes_enabled()
        if method == "configure" and (text := arguments[1].get("calibration")):
            if not isinstance(text, str):
                raise DataError("The calibration must be the text of Calibration.to_text().")
            arguments[1]["calibration"] = await asyncio.to_thread(load_calibration, text)
        return getattr(self.controller, method)(*arguments)
