"""Playing motions on the hardware's clock, and storing their rows as they come."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.protocols import Flyable
from bluesky.utils import Msg, MsgGenerator, short_uid

from ..control.requests import Sweep, Waveform
from ..paths.geometry import FieldPath
from ..preprocessors import pause_safe_wrapper
from .metadata import label_units, path_description
from .protocols import Magnet, SweepFlyer

POLL = 0.25
"""Seconds between collections, and so between chances for a deferred pause."""


def play(
    magnet: Magnet, request: Sweep | Waveform, flyer: SweepFlyer | None = None
) -> MsgGenerator[bool]:
    """Execute a request to its end, through any pauses. Returns False in a dry run.

    A `flyer` collects its samples. The request keeps its progress, so nothing is replayed.
    """

    def collect_samples() -> MsgGenerator[None]:
        if flyer:
            yield from _collect(flyer)
            # A halt skips our cleanup, but collects what was kicked off and not collected since.
            yield from bps.kickoff(flyer)

    def execute_request() -> MsgGenerator[bool]:
        if flyer and (yield from bps.prepare(flyer, request, wait=True)) is None:
            yield Msg("set", magnet, request)  # Dry runs show and check only `set` messages.
            return False
        while not request.progress.is_finished:
            group = short_uid("play")
            yield from bps.checkpoint()
            if flyer:
                yield from bps.kickoff(flyer, group=group)
            status = (
                yield Msg("complete", flyer, group=group)
                if flyer
                else Msg("set", magnet, request, group=group)
            )
            if status is None:
                return False
            while not (done := (yield from bps.wait(group, timeout=POLL, error_on_timeout=False))):
                if done is None:
                    # A pause cut the wait short. Only another wait takes its progress bar down.
                    yield from bps.trigger(magnet, group=group)
                yield from collect_samples()
                yield from bps.checkpoint()
            yield from bps.wait(group)
            if error := status.exception():
                raise error
            yield from collect_samples()
        return True

    try:
        return (yield from pause_safe_wrapper(_once(execute_request())))
    finally:
        if flyer:
            flyer.stop()  # The RunEngine never stops a flyer, and a halt allows no message.


def recorded_run(
    body: Callable[[str], MsgGenerator[Any]],
    recorder: SweepFlyer,
    detectors: Sequence[Any],
    md: dict[str, Any],
) -> MsgGenerator[str]:
    """A run whose primary stream is the recorder's. However it ends, every row is stored.

    `body` is given the run's uid.
    """
    uids: list[str] = []

    def run() -> MsgGenerator[None]:
        yield from bps.checkpoint()
        yield from bps.declare_stream(recorder, name="primary", collect=True)
        yield from bpp.finalize_wrapper(
            body(uids[0] if uids else ""), lambda: _once(_collect(recorder))
        )

    # Time runs inside the blocks. Naming their stream would print a table row for each block.
    md = {"hints": {"dimensions": [(["time"], "samples")]}} | md
    note_uid = {"start": lambda _, start: uids.append(start["uid"])}
    plan = bpp.subs_wrapper(bpp.run_wrapper(run(), md=md), note_uid)
    uid: str = yield from pause_safe_wrapper(bpp.stage_wrapper(plan, detectors))
    return uid


def sweep_paths(
    detectors: Sequence[Any],
    magnet: Magnet,
    paths: Sequence[FieldPath],
    rate: float,
    md: dict[str, Any],
    first: int = 0,
) -> MsgGenerator[str]:
    """One run of timed paths, each after a lead-in at `rate`. Loops are numbered from `first`."""
    flyers: list[Any] = [detector for detector in detectors if isinstance(detector, Flyable)]
    clocked = [detector for detector in detectors if detector not in (*flyers, magnet)]
    recorder = magnet.create_flyer(clocked, label_units(paths[0]))

    def sweep(loop: int) -> Sweep:
        return Sweep(
            paths[loop], rate, dt=paths[loop].dt or magnet.dt, labels={"loop": first + loop}
        )

    def body() -> MsgGenerator[None]:
        yield from _for_all(bps.kickoff, flyers)
        for loop in range(len(paths)):
            yield from play(magnet, sweep(loop), recorder)
        yield from _for_all(bps.complete, flyers)
        for flyer in flyers:
            yield from bps.collect(flyer, return_payload=False)

    yield from check_first(magnet, paths)
    samples = sum(len(path.field) - 1 for path in paths)
    md = path_description(magnet, paths, first) | {"num_samples": samples} | md
    return (yield from recorded_run(lambda _: _once(body()), recorder, detectors, md))


def check_first(magnet: Magnet, paths: Sequence[FieldPath]) -> MsgGenerator[None]:
    """Have the magnet refuse any of the paths before the first one starts."""
    group = short_uid("check")
    yield Msg("prepare", magnet, paths, group=group)
    yield from bps.wait(group)


def refresh_state(magnet: Magnet) -> MsgGenerator[None]:
    """Have `magnet.get_state()` know of a limit that was put a moment ago."""
    # On another thread, or a suspender could not reach the RunEngine meanwhile.
    waits = yield from bps.wait_for([lambda: asyncio.to_thread(magnet.refresh_state)])
    for wait in waits or ():  # there are none in a dry run, or after a pause
        wait.result()


def _once[T](plan: MsgGenerator[T]) -> MsgGenerator[T]:
    """A replay would number collected events afresh, and start flyers again."""
    result: T = yield from bpp.rewindable_wrapper(plan, False)
    return result


def _collect(flyer: SweepFlyer) -> MsgGenerator[None]:
    yield from bps.collect(flyer, name="primary", return_payload=False)


def _for_all(verb: Callable[..., MsgGenerator[Any]], flyers: Sequence[Any]) -> MsgGenerator[None]:
    group, statuses = short_uid("fly"), []
    for flyer in flyers:
        statuses.append((yield from verb(flyer, group=group)))
    yield from bps.wait(group)
    while any(status is not None and not status.done for status in statuses):
        yield from bps.sleep(POLL)  # a pause cut the wait short
