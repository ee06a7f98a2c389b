"""The catalogue that users hold: a databroker Broker over one of our stores."""

import atexit
import html
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Self
from weakref import WeakKeyDictionary

import pandas as pd
from bluesky_tiled_plugins.queries import TimeRange
from databroker import v1
from tiled.queries import FullText, Key

from ..documents import FOREIGN_PREFIX
from ..errors import RefusedError, StorageError
from ._run import Run
from ._runs import Runs
from ._stores import Store, open_store
from ._writer import Writer


def open_catalog(folder_or_url: str | os.PathLike[str], *, create: bool = True) -> Catalog:
    """Open a catalogue of runs, for storing and for replay.

    Parameters
    ----------
    folder_or_url
        A folder, which is made if need be, or the http(s) address of a container on a Tiled
        server. Tiled takes its key from ``?api_key=`` in the address or from ``TILED_API_KEY``.
    create
        If False, a folder that holds no catalogue is an error.

    Returns
    -------
    Catalog
        A ``databroker.Broker``. Closing it, by `with` or `close`, is optional.

    Examples
    --------
    >>> db = open_catalog("runs")
    >>> db.attach(RE)
    >>> RE(count([det]))
    >>> db[-1].table()
    """
    return Catalog(open_store(folder_or_url, create))


class Header(v1.Header):
    def __init__(self, run: Run, db: Catalog) -> None:
        # Unlike databroker's, this leaves the stop document until it is asked for, so that a
        # search reads only the head of each run.
        self._run, self._start, self.db, self.ext = run, run.start, db, None

    @property
    def _stop(self) -> Any:
        return self._run.stop

    def __repr__(self) -> str:
        return repr(self.v2)

    def _repr_html_(self) -> str:
        # databroker's own page would take users' metadata for markup.
        return f"<pre>{html.escape(repr(self))}</pre>" + str(
            pd.Series(self.start, name="start").to_frame().to_html()
        )


class Catalog(v1.Broker):
    """A ``databroker.Broker`` that stores every document exactly, without holding up a run.

    ``db[-1]`` is the latest run, ``db[12]`` scan 12, ``db["3f9a"]`` the run whose uid starts so,
    and ``db(plan_name="count")`` a search. Get one from `open_catalog`.
    """

    def __init__(self, store: Store) -> None:
        self._where = store.where
        self._runs: Runs[Any] | None = store.runs()
        self._writer = Writer(store)
        self._tokens: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        super().__init__(self._runs)
        self.prepare_hook = lambda name, doc: doc
        # This also keeps the catalogue alive: a RunEngine holds `insert` only weakly.
        atexit.register(self.close)

    def insert(self, name: str, doc: Mapping[str, Any]) -> None:
        """Store a document: ``RE.subscribe(db.insert)``.

        Start and stop documents are stored before this returns, and others in half a second.
        A run whose scan id is taken gets the next free one, and keeps ``original_scan_id``.
        """
        self._open_runs()
        self._writer.insert(name, doc)

    def attach(self, RE: Any) -> None:
        """Store a RunEngine's runs, and have it number them as the catalogue does.

        This takes the place of any catalogue that was attached to it before.
        """
        self._open_runs()
        before = getattr(RE.scan_id_source, "__self__", None)
        if isinstance(before, Catalog) and RE in before._tokens:
            RE.unsubscribe(before._tokens.pop(RE))
        RE.scan_id_source = self.next_scan_id
        self._tokens[RE] = RE.subscribe(self.insert)

    def next_scan_id(self, md: Mapping[str, Any] | None = None) -> int:
        """Take a scan id that no other run will get: a RunEngine's ``scan_id_source``."""
        self._open_runs()
        last = (md or {}).get("scan_id")
        return self._writer.next_scan_id(last + 1 if type(last) is int and last > 0 else None)

    def flush(self) -> None:
        """Store all that has been inserted, now, or raise StorageError."""
        self._writer.flush()

    def close(self) -> None:
        """Store all that has been inserted, and take no more."""
        if self._runs is not None:
            self._writer.close()
            self._runs = None
            atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._runs is None else f"{len(self._runs)} runs"
        return f"<Catalog {self._where}: {state}>"

    def _open_runs(self) -> Runs[Any]:
        if self._runs is None:
            raise StorageError(
                f"The catalogue {self._where} is closed. Open it again, and attach the new one."
            )
        return self._runs

    def __getitem__(self, key: Any) -> Any:
        runs = self._open_runs()
        try:
            self.flush()
        except StorageError:
            # Stored runs can still be read, but "the latest" might not be one of them.
            if key == -1:
                raise
        found = runs[key]
        if isinstance(found, list):
            return [Header(run, self) for run in found]
        return Header(found, self)

    def __iter__(self) -> Iterator[Header]:
        return iter(self())

    def __call__(self, text_search: str | None = None, **equal: Any) -> list[Header]:
        """The runs, oldest first, whose start documents have these values and one of these words.

        `since` and `until` bound the start time, as in ``since="2027-01-04 09:00"``. A run whose
        start document is damaged is skipped, with a warning in the log.
        """
        runs = self._open_runs()
        with suppress(StorageError):
            self.flush()
        # databroker reads these two as time bounds, so a search by their value would mislead.
        if ambiguous := sorted(equal.keys() & {"start_time", "stop_time"}):
            raise RefusedError(
                f"{ambiguous[0]} is not a search keyword. Use since and until to bound the start "
                f"time, or the key 'start.{ambiguous[0]}' to search metadata of that name."
            )
        since, until = equal.pop("since", None), equal.pop("until", None)
        queries = [Key(key) == value for key, value in equal.items()]
        if since is not None or until is not None:
            queries.append(TimeRange(since=since, until=until))
        if text_search:
            queries.append(FullText(text_search))
        return [Header(run, self) for _, run in runs.search(*queries).items()]

    def export(
        self, headers: Any, db: Any, new_root: str | None = None, copy_kwargs: Any = None
    ) -> list[tuple[str, str]]:
        """Copy the runs in `headers` to the catalogue `db`.

        From a directory, the copy refers to the same detector files as the original. From a Tiled
        server, it contains their data. No file is copied, so the list of copied files is empty.
        """
        if new_root or copy_kwargs:
            raise RefusedError("new_root and copy_kwargs are not supported: no file is copied.")
        for header in [headers] if isinstance(headers, v1.Header) else headers:
            for name, doc in self[header.uid].v2.export_documents():
                db.insert(name, doc)
        return []

    def get_table(self, headers: Any, stream_name: str = "primary", **options: Any) -> Any:
        """As databroker's, but a run that ended before its first point has an empty table."""
        headers = [headers] if isinstance(headers, v1.Header) else headers
        if stream_name == "primary":
            headers = [header for header in headers if stream_name in header.stream_names]
        for header in headers:
            header.v2[stream_name]  # Names the streams that there are, if this is not one.
        table = super().get_table(headers, stream_name, **options)
        # databroker adds "time" to the requested fields, which also selects a key of that name.
        time_names, fields = {"time", f"{FOREIGN_PREFIX}time"}, options.get("fields")
        if fields and time_names.isdisjoint(fields):
            return table.drop(columns=f"{FOREIGN_PREFIX}time", errors="ignore")
        return table
