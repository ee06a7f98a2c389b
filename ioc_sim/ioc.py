"""The product's IOC on the simulated driver, with a simulated clock and faults of the server."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from caproto import AlarmSeverity, AlarmStatus

from bluesky_hexapole.control.controller import FieldController
from bluesky_hexapole.drivers.base import InputBlock
from bluesky_hexapole.errors import FaultError
from bluesky_hexapole.ioc.channels import Alarm, CallbackChannel
from bluesky_hexapole.ioc.persistence import StateStore
from bluesky_hexapole.ioc.protocol import Command
from bluesky_hexapole.ioc.server import HexapoleIoc

from .clock import Clock
from .driver import SimulatedDriver
from .errors import SimulatorError
from .recorder import TruthRecorder

PUT_MODES = ("accept", "refuse", "swallow", "raise")
STATUS_MODES = ("live", "repeated", "invalid")


class SimulatedHexapoleIoc(HexapoleIoc):
    """Runs a controller on `driver`, at `speed` and `idle_speed` magnet seconds a second."""

    def __init__(
        self,
        driver: SimulatedDriver,
        speed: float,
        idle_speed: float | None,
        truth_path: Path | None = None,
        state_directory: Path | None = None,
    ) -> None:
        self.driver, controller = driver, FieldController(driver)
        self.put_mode, self.status_mode, self.updates_to_drop = "accept", "live", 0
        if truth_path:
            _record_truth(controller, driver, TruthRecorder(truth_path, controller.boot_id))
        controller.step(1)  # Gives every PV a value, and makes a broken magnet fail at once.
        store = StateStore(state_directory, controller) if state_directory else None
        if store:
            store.restore()
        super().__init__(controller, store)
        controller.step(1)
        self.clock = Clock(controller, speed, idle_speed)
        self._wake = asyncio.Event()
        self._failure: SimulatorError | None = None
        loop = asyncio.get_running_loop()
        self.panel.connection.on_command = lambda: loop.call_soon_threadsafe(self.wake_clock)

    async def run(self) -> None:
        """Step the controller until the magnet fails."""
        loop = asyncio.get_running_loop()
        while True:
            self._wake.clear()
            await self.prepare_access()
            if self._failure:
                raise self._failure
            timer = loop.call_later(self.clock.get_delay(), self._wake.set)
            await self._wake.wait()
            timer.cancel()
            for _ in range(4):  # A command takes several turns of the event loop to arrive.
                await asyncio.sleep(0)

    def wake_clock(self) -> None:
        """Make the loop look again at what it waits for."""
        self.clock.update_speed()
        self._wake.set()

    async def prepare_access(self) -> None:
        """Advance the magnet to the present."""
        try:
            if not self._failure:
                self.clock.advance()
        except SimulatorError as failure:  # Inside a get or a put, caproto would only log it.
            self._failure = failure
            self._wake.set()
        if self.status_mode == "repeated":
            await self.status_pv.post_value()
        else:
            await self.publish_state(is_urgent=self.clock.is_waiting_for_client)

    def check_writes_enabled(self) -> None:
        if self.put_mode == "refuse":
            raise FaultError("The IOC refused the command: writes are disabled.")

    def wrap_put(
        self, action: Callable[[Any], Awaitable[None] | None], is_always_enabled: bool = False
    ) -> Callable[[Any], Awaitable[None]]:
        def run_action(value: Any) -> Awaitable[None] | None:
            if self.put_mode == "raise":
                raise SimulatorError("writes are disabled")
            asyncio.get_running_loop().call_soon(self.wake_clock)
            return None if self.put_mode == "swallow" else action(value)

        return super().wrap_put(run_action, is_always_enabled)

    async def post_update(self, pv: CallbackChannel) -> None:
        if self.updates_to_drop:
            self.updates_to_drop -= 1
        else:
            await super().post_update(pv)

    async def execute_command(self, command: Command) -> Any:
        result = await super().execute_command(command)
        if command.method == "start_motion" or (
            command.method == "feed_motion" and command.arguments[-1]
        ):
            self.clock.record_feed()
        return result

    def get_status_alarm(self) -> Alarm:
        if self.status_mode == "invalid":
            return AlarmStatus.COMM, AlarmSeverity.INVALID_ALARM
        return super().get_status_alarm()


def _record_truth(
    controller: FieldController, driver: SimulatedDriver, recorder: TruthRecorder
) -> None:
    def record_block(block: InputBlock) -> None:
        recorder.append_samples(block.time, driver.true_field, block.drive)

    controller.on_write = recorder.label_samples
    controller.block_listeners.append(record_block)
