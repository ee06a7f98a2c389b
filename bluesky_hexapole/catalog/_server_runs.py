"""The runs in a container on a Tiled server."""

from collections.abc import Iterator, Sequence
from typing import Any

from bluesky_tiled_plugins.clients.catalog_of_bluesky_runs import CatalogOfBlueskyRuns
from tiled.queries import Comparison, Eq, In, KeyLike, KeyLookup, KeysFilter, Like

from ._run import Run
from ._runs import Runs
from ._server_run import ServerRun, translate_errors

_NUMERIC_KEYS = ("time", "scan_id")
_MAX_LIST_LENGTH = 100
"""Of a list in a query that is sent to the server, where it is part of the URL."""


class _Client(CatalogOfBlueskyRuns):
    is_sql = True  # A plain container holds runs as well as one marked as a catalogue of them.


class ServerRuns(Runs[ServerRun]):
    """A Tiled container's runs as they are now."""

    def __init__(self, client: Any, location: str) -> None:
        super().__init__(location)
        self._client = _Client(
            client.context, item=client.item, structure_clients=client.structure_clients
        )

    @property
    def v3(self) -> Any:
        """Tiled's own client."""
        return self._client

    def __iter__(self) -> Iterator[str]:
        with translate_errors(self._location):
            return iter(list(self._client))

    def __len__(self) -> int:
        with translate_errors(self._location):
            return len(self._client.new_variation())  # A client caches its length.

    def _open_run(self, entry: ServerRun) -> Run:
        return entry

    def _list_entries(self, queries: Sequence[Any] = ()) -> list[ServerRun]:
        client = self._client
        with translate_errors(self._location):
            for query in map(self._translate_query, queries):
                client = client if query is None else client.search(query)
            return [ServerRun(node, self._location) for node in client.values()]

    def _list_candidates(self, key: str | int) -> list[ServerRun]:
        if not isinstance(key, str):
            return self._list_entries([Eq("scan_id", key)])
        prefix_queries = [KeyLike(key, before=False)] if key else []
        return self._list_entries([KeyLookup(key)]) or self._list_entries(prefix_queries)

    def _slice_entries(self, selection: slice) -> list[ServerRun]:
        count = len(self)
        if not (indices := range(count)[selection]):
            return []
        first = min(indices)
        with translate_errors(self._location):
            nodes = self._client.values()[first : max(indices) + 1]
            return [ServerRun(nodes[index - first], self._location) for index in indices]

    def _translate_query(self, query: Any) -> Any:
        """Return a query for the server that keeps every match of `query`, or None."""
        match query:
            case KeyLookup(key=uid):
                return KeysFilter([uid])
            case KeyLike() if "key_like" in self._client.context.server_info.queries:
                return query
            case KeyLike(key=part) if "\\" not in part:
                return Like("uid", f"%{part}%")
            case Eq(key=key, value=value) if _compares_exactly(key, value):
                return query
            case In(key=key, value=values) if len(values) <= _MAX_LIST_LENGTH:
                return query if all(_compares_exactly(key, value) for value in values) else None
            case Comparison(key=key, value=int() | float() as value) if _compares_exactly(
                key, value
            ):
                return query
        return None


def _compares_exactly(key: str, value: Any) -> bool:
    """Return whether SQL compares `value` with the metadata at `key` as Python does."""
    if type(value) is str:
        is_plain_path = all(part.isascii() and part.isidentifier() for part in key.split("."))
        return is_plain_path and value.isprintable()
    is_numeric_key = key.removeprefix("start.") in _NUMERIC_KEYS
    return is_numeric_key and type(value) in (int, float) and abs(value) < 2**53
