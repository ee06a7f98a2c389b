"""The guard that keeps a pause from repeating a move, a point or part of a trajectory.

On resume, the RunEngine sends every message since the last checkpoint again. A hysteretic sample
cannot be rewound, so the guard empties that replay before each move and at each saved point. It
sends again, itself, whatever was still in progress. It uses only public messages and protocols.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus, Msg, MsgGenerator, ensure_generator, single_gen

from .errors import HexapoleError

_active_guard: ContextVar[PlanGuard | None] = ContextVar("active_guard", default=None)


class Participant(Protocol):
    """One magnet's part in a guarded plan."""

    def create_recovery_move(self) -> Msg | None:
        """Return the `set` that continues an interrupted move or undoes a manual one, if any."""

    async def restore_setpoint(self) -> None:
        """Undo a manual move, before the RunEngine replays any reading."""

    def check_undisturbed(self) -> None:
        """Raise if someone else has moved or stopped the magnet since the plan's last motion."""

    def stop_motion(self) -> None:
        """Stop a motion that the plan has left running."""

    def forget_setpoint(self) -> None:
        """The plan has been interrupted by an exception, so it must not be taken back anywhere."""


@dataclass
class _Operation:
    """A `set` or `trigger` that the plan has not yet waited for."""

    message: Msg
    status: Any
    is_in_replay: bool = True


class PlanGuard:
    """Guards one plan. Devices that the plan calls, through any wrapper, get it by `get_guard`."""

    name, parent = "plan_guard", None

    def __init__(self) -> None:
        self.message: Msg | None = None
        """The plan's message that the RunEngine is executing."""
        self.is_open, self.is_paused = True, False
        self.participants: dict[Any, Participant] = {}
        self.deferred_starts: list[Callable[[], None]] = []
        """Called before the next message that is not a `set`, so that axes start together."""
        self._loop = _get_running_loop()
        self._operations: list[_Operation] = []
        self._unwaited_groups: set[Any] = set()
        self._was_paused = False
        self._is_replay_harmless = False
        """Whether the replay has only the `set` messages that start the current step."""

    def pause(self) -> None:
        """The RunEngine calls this, on a pause or a suspension, on each object of any message."""
        self.is_paused = self._was_paused = True

    async def resume(self) -> None:
        for participant in self.participants.values():
            await participant.restore_setpoint()
        self.is_paused = False

    def run_plan[T](
        self, plan: MsgGenerator[T], sent_message: Msg | None = None
    ) -> MsgGenerator[T]:
        """Guard `plan`. If it has already yielded `sent_message`, start from that message."""
        if self._loop:
            _active_guard.set(self)
        step = self._send_message(sent_message) if sent_message else single_gen(Msg("null", self))
        try:
            while True:
                try:
                    response = yield from step
                except GeneratorExit:
                    plan.close()
                    raise
                except BaseException as error:
                    self._forget_operations()
                    advance = partial(plan.throw, error)
                else:
                    advance = partial(plan.send, response)
                self.message = None
                try:
                    step = self._guard_message(advance())
                except StopIteration as end:
                    result: T = end.value
                    return result
        finally:
            self.is_open = False
            self._release_starts()
            for participant in self.participants.values():
                participant.stop_motion()

    def track_message(self, message: Msg, response: Any = None) -> None:
        """Note a message that the RunEngine has executed."""
        group = message.kwargs.get("group")
        if message.command != "set":
            self._is_replay_harmless = message.command == "checkpoint"
        if message.command in ("set", "trigger"):
            self._operations.append(_Operation(message, response))
            self._unwaited_groups.add(group)
        elif message.command == "wait" and (
            response or message.kwargs.get("error_on_timeout", True)
        ):
            group = message.args[0] if message.args else group
            self._operations = [
                it for it in self._operations if it.message.kwargs.get("group") != group
            ]
            self._unwaited_groups.discard(group)
        elif message.command == "checkpoint":
            self._operations = []

    def record_empty_replay(self) -> None:
        """Take over the operations in progress from the RunEngine, whose replay was emptied."""
        self._operations = [
            _Operation(operation.message, operation.status, is_in_replay=False)
            for operation in self._operations
            if operation.status is None or not operation.status.done
        ]
        self._is_replay_harmless = True

    def _guard_message(self, message: Msg) -> MsgGenerator[Any]:
        if message.command != "set":
            self._release_starts()
        # Any `set` may move a magnet, through a wrapper, a thread or a PV.
        if message.command == "set" and not self._is_replay_harmless:
            yield from self._without_replay(single_gen(Msg("null")))
            yield from self._recover_from_pause()
        if message.command == "save":
            return (yield from self._without_replay(self._send_message(message)))
        return (yield from self._send_message(message))

    def _without_replay[T](self, plan: MsgGenerator[T]) -> MsgGenerator[T]:
        """Unlike a checkpoint, this leaves no gap after `plan`, and starts no deferred pause."""

        def run() -> MsgGenerator[T]:
            self.record_empty_replay()
            return (yield from plan)

        result: T = yield from bpp.rewindable_wrapper(run(), False)
        return result

    def _send_message(self, message: Msg) -> MsgGenerator[Any]:
        self.message = message
        response = yield message
        if message.command != "wait":
            self.track_message(message, response)
        was_resent = yield from self._recover_from_pause()
        while was_resent and message.command == "wait":
            response = yield message
            was_resent = yield from self._recover_from_pause()
        if message.command == "wait":
            self.track_message(message, response)
        return response

    def _recover_from_pause(self) -> MsgGenerator[bool]:
        """Resend what a pause has stopped and the replay lacks; return whether there was any."""
        was_resent = False
        while self._was_paused:
            self._was_paused = False
            for participant in self.participants.values():
                participant.check_undisturbed()
            for operation in self._operations:
                operation.status = None  # A pause ends it, whether or not the device has arrived.
                if not operation.is_in_replay:
                    operation.is_in_replay = was_resent = True
                    yield operation.message
        for participant in list(self.participants.values()):
            while move := participant.create_recovery_move():
                was_resent = True
                yield move
                if (group := move.kwargs["group"]) not in self._unwaited_groups:
                    self._release_starts()
                    yield Msg("wait", group=group)
        if was_resent:
            self._release_starts()
        return was_resent

    def _forget_operations(self) -> None:
        self._operations, self.is_paused = [], False
        for participant in self.participants.values():
            participant.forget_setpoint()

    def _release_starts(self) -> None:
        while self.deferred_starts:
            self.deferred_starts.pop()()


def get_guard() -> PlanGuard | None:
    """Return the guard of the plan that the calling code is part of, if there is one."""
    guard = _active_guard.get()
    return guard if guard and guard.is_open and guard._loop is _get_running_loop() else None


def pause_safe_wrapper[T](plan: MsgGenerator[T]) -> MsgGenerator[T]:
    """Guard `plan` against replay, and raise a fault as itself and not as a `FailedStatus`."""
    plan = ensure_generator(plan)
    try:
        return (yield from plan if get_guard() else PlanGuard().run_plan(plan))
    except FailedStatus as failure:
        if isinstance(failure.__cause__, HexapoleError):
            raise failure.__cause__ from None
        raise


def _get_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
