"""A catalogue in a folder: a file a run, and no absolute path, index or lock to go stale."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..errors import StorageError
from . import _runfile
from ._run import Run
from ._runfile import Packed
from ._runs import Runs

FORMAT = 1
_MARKER = "hexapole-catalog-v"
_RUN_NAME = re.compile(r"(\d+)_scan(\d+)_(.+)\.run")


class Entry(NamedTuple):
    """What a run's file name says, so that finding a run opens no file."""

    order: int
    scan_id: int
    uid: str

    @property
    def name(self) -> str:
        return f"{self.order:06}_scan{self.scan_id}_{quote(self.uid, safe='')}.run"


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder))  # noqa: PTH208  (iterdir is several times slower)


class Folder:
    """The store behind a catalogue that was opened on a folder."""

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path.expanduser().absolute()
        self.where = str(self.path)
        self._listing: tuple[set[str], list[Entry]] = set(), []
        self._ends: dict[str, tuple[Path, int]] = {}
        try:
            versions = {file.name.removeprefix(_MARKER) for file in self.path.glob(f"{_MARKER}*")}
            if not versions:
                if not create:
                    raise StorageError(f"There is no catalogue in {self.path}.")
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / f"{_MARKER}{FORMAT}").touch()
        except OSError as error:
            message = f"Cannot open a catalogue in the folder {self.path}: {error.strerror}."
            raise StorageError(message) from error
        if unknown := versions - {str(FORMAT)}:
            raise StorageError(
                f"The catalogue in {self.path} has format {max(unknown)}, and this version of "
                f"bluesky-hexapole knows format {FORMAT}. Upgrade bluesky-hexapole."
            )

    def runs(self) -> Runs[Entry]:
        return FolderRuns(self)

    def entries(self) -> list[Entry]:
        """Every run, the oldest first."""
        try:
            names = _names(self.path)
        except OSError as error:
            raise StorageError(f"Cannot read {self.path}: {error.strerror}.") from error
        before, entries = self._listing
        if not before <= names:
            before, entries = set(), []
        new = filter(None, map(_RUN_NAME.fullmatch, names - before))
        entries = sorted(entries + [Entry(int(m[1]), int(m[2]), unquote(m[3])) for m in new])
        self._listing = names, entries
        return entries

    def claim_scan_id(self, wanted: int | None) -> int:
        claims = self.path / "scan_ids"
        claims.mkdir(exist_ok=True)
        used = {entry.scan_id for entry in self.entries()}
        used |= {int(name) for name in _names(claims) if name.isdecimal()}
        if wanted is None or wanted in used:
            wanted = max(used, default=0) + 1
        candidates = count(wanted)
        while True:
            with suppress(FileExistsError):
                # Only one process can create a file, even on a network disk.
                (claims / str(scan_id := next(candidates))).touch(exist_ok=False)
                return scan_id

    def __contains__(self, uid: str) -> bool:
        return any(entry.uid == uid for entry in self.entries())

    def begin(self, uid: str, scan_id: int, start: Packed) -> None:
        order = 1 + max((entry.order for entry in self.entries()), default=0)
        path = self.path / Entry(order, scan_id, uid).name
        # A run's file never lacks its start document.
        draft = path.with_suffix(".part")
        try:
            end = _runfile.write_at(draft, 0, [start])
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        self._ends[uid] = path, end

    def extend(self, uid: str, documents: Sequence[Packed]) -> None:
        path, end = self._ends[uid]
        self._ends[uid] = path, _runfile.write_at(path, end, documents)

    def end(self, uid: str) -> None:
        del self._ends[uid]

    def close(self) -> None:
        """No file stays open between writes."""


class FolderRuns(Runs[Entry]):
    """A folder's runs as they are now."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.where)
        self._folder = folder

    def _list_entries(self, queries: Sequence[Any] = ()) -> list[Entry]:
        return self._folder.entries()

    def _open_run(self, entry: Entry) -> Run:
        return Run(partial(_runfile.read, self._folder.path / entry.name))
