"""caproto adapters: PVs whose values come from callbacks, and a low-latency server."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from caproto import (
    AccessRights,
    AlarmSeverity,
    AlarmStatus,
    ChannelChar,
    ChannelData,
    ChannelDouble,
    ChannelEnum,
    ChannelInteger,
    SubscriptionType,
)
from caproto.asyncio import server

Alarm = tuple[AlarmStatus, AlarmSeverity]
NO_ALARM = (AlarmStatus.NO_ALARM, AlarmSeverity.NO_ALARM)
_ANY_CHANGE = SubscriptionType.DBE_VALUE | SubscriptionType.DBE_LOG | SubscriptionType.DBE_ALARM


class CallbackChannel(ChannelData):
    """A PV whose value is kept elsewhere. It is read-only unless it is given `put`."""

    def __init__(
        self,
        get: Callable[[], Any],
        *,
        put: Callable[[Any], Awaitable[None]] | None = None,
        alarm: Callable[[], Alarm] = lambda: NO_ALARM,
        before_get: Callable[[], Awaitable[None]] | None = None,
        **metadata: Any,
    ) -> None:
        super().__init__(value=get(), **metadata)
        self._get, self._put, self._get_alarm, self._before_get = get, put, alarm, before_get
        self._changed = False  # Since the last post.

    def check_access(self, hostname: str, username: str) -> AccessRights:
        return AccessRights.READ | AccessRights.WRITE if self._put else AccessRights.READ

    async def read(self, data_type: Any) -> Any:
        if self._before_get:
            await self._before_get()
        await self._refresh_value()
        return await super().read(data_type)

    async def subscribe(self, queue: Any, sub_spec: Any, sub: Any) -> None:
        await self._refresh_value()
        self._content.clear()  # caproto's copy of the value that it last sent
        await super().subscribe(queue, sub_spec, sub)

    async def write(self, value: Any, **_: Any) -> None:
        assert self._put  # Ensured by check_access.
        # A waveform of any length goes to `put`, so that it can reject an oversized command.
        await self._put(self.preprocess_value(value) if self.max_length == 1 else value)
        await self.post_value()

    async def post_value(self) -> None:
        """Send the present value to monitors."""
        self._changed = True
        await self.post_if_changed()

    async def post_if_changed(self) -> None:
        if not self._queues:  # No client has monitored it yet.
            return
        await self._refresh_value()
        if self._changed:
            self._changed = False
            await self.publish(_ANY_CHANGE)

    async def _refresh_value(self) -> None:
        value, (status, severity) = self._get(), self._get_alarm()
        self._changed = self._changed or not np.array_equal(value, self.value)
        self._data["value"] = value
        await self.write_metadata(publish=False, timestamp=time.time())
        if (status, severity) != (self.alarm.status, self.alarm.severity):
            self._changed = True
            await self.alarm.write(status=status, severity=severity, publish=False)


class Double(CallbackChannel, ChannelDouble): ...


class Integer(CallbackChannel, ChannelInteger): ...


class Choice(CallbackChannel, ChannelEnum): ...


class Text(CallbackChannel, ChannelChar): ...


class _DropOldestQueue(asyncio.Queue[Any]):
    async def put(self, item: Any) -> None:
        if self.full():
            self.get_nowait()
        self.put_nowait(item)


class _Circuit(server.VirtualCircuit):
    def __init__(self, circuit: Any, client: Any, context: Any) -> None:
        super().__init__(circuit, client, context)
        # caproto leaves Nagle's algorithm on, which holds a second small reply back for 40 ms.
        client.writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A hung client loses its own updates, where caproto would stall every other client's.
        self.subscription_queue = _DropOldestQueue(100)

    async def get_from_sub_queue(self, timeout: float | None = None) -> Any:
        # caproto would wait 10 ms or more for further updates to send along.
        if timeout is not None and self.subscription_queue.empty():
            return None
        return await self.subscription_queue.get()


class Server(server.Context):
    CircuitClass = _Circuit

    async def server_accept_loop(self, sock: socket.socket) -> None:
        # On the way out caproto closes its socket while the event loop is still watching it.
        await super().server_accept_loop(sock.dup())

    async def _broadcaster_queue_iteration(self, addr: tuple[str, int], commands: Any) -> None:
        # caproto compares (host, port) with the hosts of EPICS_CAS_IGNORE_ADDR_LIST.
        if addr[0] not in self.ignore_addresses:
            await super()._broadcaster_queue_iteration(addr, commands)
