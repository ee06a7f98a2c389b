"""Holding a field while another plan runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator, ensure_generator, plan, short_uid

from ..arrays import number
from ..errors import RefusedError
from ..preprocessors import pause_safe_wrapper
from .protocols import Magnet, Vector

POLL_INTERVAL = 0.1
"""s. The longest time by which a wait of the wrapped plan delays a fault."""
CHECKPOINT_INTERVAL = 0.5


@plan
def hold_field(
    magnet: Magnet,
    field: Vector,
    plan: Any = None,
    *,
    duration: float | None = None,
) -> MsgGenerator[Any]:
    """Move to a field and require it to be held while another plan runs, as in field cooling.

    A fault, a frozen regulation or another client's move interrupts that plan at once.

    Parameters
    ----------
    magnet : Hexapole
    field : vector
        In mT.
    plan : generator, optional
        Its result is returned.
    duration : float, optional
        Seconds to hold for, instead of a plan.
    """
    if (plan is None) == (duration is None):
        raise RefusedError("Give hold_field either a plan, or a duration in s.")
    if plan is not None and not isinstance(plan, Iterable):
        raise RefusedError(f"plan is {plan!r}; give a called plan, or name a duration=... in s.")
    if duration is not None:
        plan = _sleep_with_checkpoints(number(duration, "duration", "s", 0, 1e6))
    monitor = magnet.create_hold_monitor()
    monitor.check_value(True)

    def monitor_hold() -> MsgGenerator[Any]:
        status = yield from bps.abs_set(monitor, True, group=short_uid("hold"))
        yield from bps.checkpoint()
        if status is None:  # A dry run.
            return (yield from plan)
        result = yield from _abort_on_failure(ensure_generator(plan), status)
        if status.done and (error := status.exception()):
            raise error
        return result

    def move_and_hold() -> MsgGenerator[Any]:
        yield from bps.checkpoint()
        yield from bps.mv(magnet, field)
        return (yield from bpp.stage_wrapper(monitor_hold(), [monitor]))

    return (yield from pause_safe_wrapper(move_and_hold()))


def _sleep_with_checkpoints(duration: float) -> MsgGenerator[None]:
    """Sleep in parts, so that a resume does not start the whole duration again."""
    part_count = int(-(-duration // CHECKPOINT_INTERVAL))
    for _ in range(part_count):
        yield from bps.checkpoint()
        yield from bps.sleep(duration / part_count)


def _abort_on_failure(plan: MsgGenerator[Any], status: Any) -> MsgGenerator[Any]:
    """Cut the waits of `plan` short when `status` fails.

    The RunEngine raises a failure only between messages, and one wait may last for hours.
    """

    async def race_status(create_awaitable: Callable[[], Awaitable[Any]]) -> Any:
        task = asyncio.ensure_future(create_awaitable())
        try:
            while not (task.done() or status.done):
                await asyncio.wait([task], timeout=POLL_INTERVAL)
            return task.result() if task.done() else None
        finally:
            task.cancel()

    own_messages: set[int] = set()

    def send_message(message: Msg) -> MsgGenerator[Any]:
        own_messages.add(id(message))
        try:
            return (yield message)
        finally:
            own_messages.discard(id(message))

    def shorten_wait(message: Msg) -> MsgGenerator[Any]:
        if status.done:
            # The failure is raised by the end of this sleep. After that, the plan is cleaning up.
            yield from send_message(Msg("sleep", None, POLL_INTERVAL / 2))
        elif message.command == "wait":
            remaining = message.kwargs.get("timeout")
            brief = message.kwargs | {"timeout": POLL_INTERVAL, "error_on_timeout": False}
            while remaining is None or remaining > POLL_INTERVAL:
                if (yield from send_message(message._replace(kwargs=brief))):
                    break
                remaining = None if remaining is None else remaining - POLL_INTERVAL
            message = message._replace(kwargs=message.kwargs | {"timeout": remaining})
        else:
            if message.command == "sleep":
                message = Msg("wait_for", None, [partial(asyncio.sleep, *message.args)])
            message = message._replace(args=([partial(race_status, it) for it in message.args[0]],))
        return (yield from send_message(message._replace()))

    def replace_wait(message: Msg) -> tuple[MsgGenerator[Any] | None, None]:
        is_wait = message.command in ("wait", "wait_for", "sleep")
        return shorten_wait(message) if is_wait and id(message) not in own_messages else None, None

    return (yield from bpp.plan_mutator(plan, replace_wait))
