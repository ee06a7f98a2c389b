"""Take documents from the RunEngine at once, and store them from a thread."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..errors import StorageError
from ..serialization import pack, unpack
from ._runfile import Packed
from ._stores import Store

FLUSH_PERIOD = 0.5
"""s. A sweep's rows take up to a second to reach us, and a kill may cost no more than two."""
_LARGEST_WRITE = 500
"""Documents: about 25 MB of a sweep. A server is slower for each byte of a larger request."""

# Where a document names the one that it belongs to, in the order in which to look.
_PARENT_KEYS = ("descriptor", "resource", "run_start")

# Scan ids that this process has taken for runs that have yet to start, by catalogue.
_claimed: dict[str, set[int]] = defaultdict(set)

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _OpenRun:
    uid: str
    members: set[str]
    """The uids by which other documents refer to this run."""
    waiting: deque[Packed] = field(default_factory=deque)
    stopped: bool = False
    ours: bool = True


class Writer:
    """Keeps each document in memory until the store has it, through any failure of the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._runs: list[_OpenRun] = []
        self._claimed = _claimed[store.where]
        self._failure: StorageError | None = None
        self._writing = threading.RLock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="catalog", daemon=True)

    @contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise StorageError(f"Cannot start a run in {self._store.where}: {error}") from error

    def next_scan_id(self, wanted: int | None) -> int:
        with self._starting():
            scan_id = self._store.claim_scan_id(wanted)
        self._claimed.add(scan_id)
        return scan_id

    def insert(self, name: str, doc: Any) -> None:
        # Packing takes a copy, so a detector is free to reuse its buffer.
        packed = pack(doc)
        # Start and stop wait: a run that cannot be stored never begins, one that returned is safe.
        if name == "start":
            with self._writing:
                self._open(unpack(packed))
        elif name == "stop":
            # The RunEngine also stops a run whose start we refused; that error is the one to see.
            if any(run.uid == doc["run_start"] for run in self._runs[:]):
                self._stop(self._run_of(name, doc), packed)
        else:
            run = self._run_of(name, doc)
            run.waiting.append((name, packed))
            if name in ("descriptor", "resource"):
                run.members.add(doc["uid"])
            if failure := self._failure:
                self._failure = None
                raise failure

    def _stop(self, run: _OpenRun, packed: bytes) -> None:
        with self._writing:
            run.waiting.append(("stop", packed))
            run.stopped = True
            self.flush()

    def _open(self, start: Any) -> None:
        uid = start["uid"]
        with self._starting():
            stored = uid in self._store
        if stored:
            # As when the lines that open and subscribe a catalogue have been run twice.
            logger.warning(f"Run {uid} is already in {self._store.where}; it is not stored again.")
            self._runs.append(_OpenRun(uid, {uid}, waiting=deque(maxlen=0), ours=False))
            return
        self._number(start)
        with self._starting():
            self._store.begin(uid, start["scan_id"], ("start", pack(start)))
        self._runs.append(_OpenRun(uid, {uid}))
        if self._thread.ident is None:
            self._thread.start()

    def _number(self, start: Any) -> None:
        given = start.get("scan_id")
        wanted = given if type(given) is int and given > 0 else None
        if wanted not in self._claimed:
            start["scan_id"] = self.next_scan_id(wanted)
        self._claimed.remove(start["scan_id"])
        if given is not None and start["scan_id"] != given:
            start["original_scan_id"] = given
            logger.warning(
                f"Scan {given} is stored as scan {start['scan_id']}, to keep scan ids unique. "
                "With db.attach(RE) in place of RE.subscribe(db.insert) the two agree."
            )

    def _run_of(self, name: str, doc: Any) -> _OpenRun:
        parent = next((doc[key] for key in _PARENT_KEYS if doc.get(key)), None)
        for run in self._runs[::-1]:
            # An old detector's resource does not say which run it is in.
            if not run.stopped and (parent is None or parent in run.members):
                return run
        raise StorageError(
            f"This {name} document belongs to no run that is open in {self._store.where}. "
            "Subscribe the catalogue before the run starts."
        )

    def flush(self) -> None:
        """Store everything inserted so far, or raise StorageError and keep the rest."""
        with self._writing:
            errors = []
            for run in self._runs[:]:
                try:
                    self._write(run)
                except Exception as error:
                    errors.append(error)
            self._failure = None
        if errors and isinstance(errors[0], StorageError):
            raise errors[0]
        if errors:
            raise StorageError(
                f"Cannot write to {self._store.where}: {errors[0]}. Earlier runs are unharmed. "
                "What is not yet stored waits in memory and is tried again, so "
                "mend the cause before you leave Python."
            ) from errors[0]

    def _write(self, run: _OpenRun) -> None:
        left = len(run.waiting)
        while left:
            batch = [run.waiting[i] for i in range(min(left, _LARGEST_WRITE))]
            self._store.extend(run.uid, batch)
            left -= len(batch)
            for _ in batch:
                run.waiting.popleft()
        if run.stopped:
            self._runs.remove(run)
            if run.ours:
                self._store.end(run.uid)

    def _keep_flushing(self) -> None:
        while not self._closing.wait(FLUSH_PERIOD):
            try:
                self.flush()
            except StorageError as failure:
                self._failure = failure

    def close(self) -> None:
        """Flush and stop. If that fails the writer goes on trying."""
        self.flush()
        self._closing.set()
        if self._thread.ident is not None:
            self._thread.join()
        self._store.close()
