"""Look up and search a collection of runs, with the same rules in every store."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Protocol

from ..errors import StorageError
from ._run import NoSuchRunError, Run

logger = logging.getLogger(__name__)


class RunEntry(Protocol):
    """The identifiers of a run, which are available even if its documents are damaged."""

    @property
    def uid(self) -> str: ...
    @property
    def scan_id(self) -> Any: ...


class Runs[Entry: RunEntry](Mapping[Any, Any]):
    """Runs by uid or the start of one, by scan id, or counted back from -1."""

    def __init__(self, location: str) -> None:
        self._location = location

    @abstractmethod
    def _list_entries(self, queries: Sequence[Any] = ()) -> Sequence[Entry]:
        """Return the runs, oldest first. Those that fail one of `queries` may be omitted."""

    @abstractmethod
    def _open_run(self, entry: Entry) -> Run: ...

    def _list_candidates(self, key: str | int) -> Sequence[Entry]:
        """Return runs, oldest first, among which are all that the uid or scan id `key` denotes."""
        return self._list_entries()

    def _slice_entries(self, selection: slice) -> Sequence[Entry]:
        return self._list_entries()[selection]

    def search(self, *queries: Any) -> Runs[Entry]:
        """Return the runs that now match all `queries`, and log each that cannot be read."""
        from ._queries import compile_query, expand_query  # Tiled is slow to import.

        expanded = [part for query in queries for part in expand_query(query)]
        predicates = [compile_query(query) for query in expanded]
        entries = self._filter_entries(self._list_entries(expanded), predicates)
        return _SearchResults(self._location, entries, self._open_run)

    def _filter_entries(
        self, entries: Iterable[Entry], predicates: Sequence[Callable[[Run], bool]] = ()
    ) -> list[Entry]:
        matches = []
        for entry in entries:
            run = self._open_run(entry)
            try:
                if run.start and all(predicate(run) for predicate in predicates):
                    matches.append(entry)
            except StorageError as error:
                logger.warning("Skipping scan %s (uid %s): %s", entry.scan_id, entry.uid, error)
        return matches

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            entries = self._filter_entries(self._slice_entries(key))
            return [self._open_run(entry) for entry in entries]
        if isinstance(key, str):
            matches = self._find_by_uid(key)
        elif not isinstance(key, Integral):
            return [self[item] for item in key]
        elif (number := int(key)) > 0:
            matches = [entry for entry in self._list_candidates(number) if entry.scan_id == number]
        else:
            matches = list(self._slice_entries(slice(number, number + 1 or None)))
        if not matches:
            raise NoSuchRunError(f"No run {key!r} among the {len(self)} in {self._location}.")
        return self._open_run(matches[-1])

    def _find_by_uid(self, prefix: str) -> list[Entry]:
        matches = [entry for entry in self._list_candidates(prefix) if entry.uid.startswith(prefix)]
        matches = [entry for entry in matches if entry.uid == prefix] or matches
        if len({entry.uid for entry in matches}) > 1:
            raise NoSuchRunError(f"{len(matches)} uids start with {prefix!r}; give more of it.")
        return matches

    def __iter__(self) -> Iterator[str]:
        return (entry.uid for entry in self._list_entries())

    def __len__(self) -> int:
        return len(self._list_entries())

    def items(self) -> Any:
        return [(entry.uid, self._open_run(entry)) for entry in self._list_entries()]

    @property
    def v2(self) -> Runs[Entry]:
        return self

    @property
    def metadata(self) -> dict[str, Any]:
        return {}


class _SearchResults[Entry: RunEntry](Runs[Entry]):
    def __init__(
        self, location: str, entries: Sequence[Entry], open_run: Callable[[Entry], Run]
    ) -> None:
        super().__init__(location)
        self._entries, self._run_factory = entries, open_run

    def _list_entries(self, queries: Sequence[Any] = ()) -> Sequence[Entry]:
        return self._entries

    def _open_run(self, entry: Entry) -> Run:
        return self._run_factory(entry)
