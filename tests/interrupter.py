"""Runs a plan as a beamline with an impatient user, or an unsteady ring, would."""

import asyncio
import threading

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import RunEngineInterrupted

from tests.beamline import wait_for_samples


class Interrupter:
    """Pauses or suspends at seeded moments: at messages, and between them as the field moves."""

    def __init__(self, line, seed, suspend=False, chance=0.06, checks_holding=True):
        self.line, self.suspend, self.chance = line, suspend, chance
        self.random, self.count, self._pending = np.random.default_rng(seed), 0, False
        self._over, self._checks_holding = False, checks_holding

    def run(self, plan):
        RE, listeners = self.line.RE, self.line.hexapole.executor.listeners
        RE.msg_hook = self._maybe
        listeners.append(self._maybe)
        try:
            go = lambda: RE(self._outlasting(plan))  # noqa: E731
            while True:
                try:
                    return go()
                except RunEngineInterrupted:
                    self._check_holding()
                    self._pending, go = False, RE.resume
        finally:
            RE.msg_hook = None
            listeners.remove(self._maybe)

    def _outlasting(self, plan):
        """A suspension that arrives just as a plan ends leaves Bluesky's RunEngine stuck."""
        result = yield from plan
        self._over = True
        while self._pending:
            yield from bps.sleep(0.001)
        return result

    def _maybe(self, _):
        RE = self.line.RE
        ready = RE.state == "running" and not self._pending and self.count < 8
        if ready and self.random.uniform() < self.chance:
            self._pending = True
            RE.loop.call_soon_threadsafe(lambda: asyncio.ensure_future(self._interrupt()))

    async def _interrupt(self):
        RE = self.line.RE
        if RE.state != "running" or self._over:
            self._pending = False
            return
        self.count += 1
        if not self.suspend:
            await RE._request_pause_coro(defer=False)
            return

        def release():
            self._check_holding()
            self._pending = False
            yield from bps.null()

        suspension = {"fut": lambda: asyncio.sleep(0.01), "post_plan": release}
        threading.Thread(target=RE.request_suspend, kwargs=suspension).start()

    def _check_holding(self):
        if not self._checks_holding:  # A wrapper may start its move after the RunEngine's stop.
            return
        h = self.line.hexapole
        assert not h.moving
        held = h.get_state().drive
        wait_for_samples(h)
        np.testing.assert_array_equal(h.get_state().drive, held)
