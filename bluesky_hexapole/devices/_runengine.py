"""The only use of the RunEngine's private interface, for what Bluesky has no public way to do.

It installs the plan guard where `attach` was not called, and has a run store a configuration that
its plan has changed. The Bluesky version is pinned, and a move is rejected if the guard cannot be
installed.
"""

import inspect
from typing import Any

from bluesky import RunEngine
from bluesky.run_engine import in_bluesky_event_loop
from bluesky.utils import Msg

from ..errors import RefusedError
from ..preprocessors import PlanGuard, get_guard

PRIVATE_ATTRIBUTES = ("_plan_stack", "_msg_cache", "_objs_seen", "_run_bundlers")


def find_or_install_guard(is_move: bool) -> PlanGuard | None:
    """Return the guard of the calling plan, or None outside a plan."""
    if guard := get_guard():
        return guard
    engine, message = _find_run_engine()
    if message and all(hasattr(engine, name) for name in PRIVATE_ATTRIBUTES):
        return _install_guard(engine, message, is_move)
    if is_move and (message or (engine is None and in_bluesky_event_loop())):
        raise RefusedError(
            "This plan moves the magnet in a way that cannot be protected against the replay "
            "after a pause, as through an asynchronous wrapper. Call `hexapole.attach(RE)` first."
        )
    return None


def restore_rewindable() -> None:
    """Switch replay on again after a halt, which skips the cleanup of plans that switch it off."""
    engine, _ = _find_run_engine()
    if engine is not None and engine.state == "halting":
        engine.rewindable = True


def refresh_stored_configuration(device: Any) -> None:
    """Make the stream that is reading `device` emit a new descriptor, if its settings differ.

    Bluesky's public `configure` message does that too, but fails in a run of several streams.
    """
    engine, _ = _find_run_engine()
    for run in (run for run in (engine._run_bundlers.values() if engine else ()) if run.bundling):
        run._current_stream_cache.config_desc_cache.pop(device, None)
        stream = run._descriptors.get(run._bundle_name)
        if stream and (stored := stream.descriptor_doc["configuration"].get(device.name)):
            values = {key: entry["value"] for key, entry in device.read_configuration().items()}
            if stored["data"] != values:
                del run._descriptors[run._bundle_name]


def _install_guard(engine: Any, message: Msg, is_move: bool) -> PlanGuard:
    guard = PlanGuard()
    for earlier in engine._msg_cache or ():
        if earlier is not message:
            guard.track_message(earlier)
    if is_move and engine.rewindable and engine._msg_cache:
        engine.rewindable = False  # Each change empties the replay.
        engine.rewindable = True
        guard.record_empty_replay()
        engine._msg_cache.append(message)
    guarded_plan = guard.run_plan(engine._plan_stack[-1], sent_message=message)
    next(guarded_plan)
    engine._plan_stack[-1] = guarded_plan
    engine._objs_seen.add(guard)
    return guard


def _find_run_engine() -> tuple[Any, Msg | None]:
    """Return the RunEngine on the call stack, and the message that it is executing."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_qualname.startswith("RunEngine._"):
        frame = frame.f_back
    if frame is None or not isinstance(engine := frame.f_locals["self"], RunEngine):
        return None, None
    is_handler = "msg" in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    return engine, frame.f_locals["msg"] if is_handler else None
