"""Write runs to a Tiled server, in the layout that Bluesky's own TiledWriter gives them."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from urllib.parse import urlsplit

from bluesky_tiled_plugins.writing.tiled_writer import RunNormalizer, _RunWriter
from event_model import DocumentNames, unpack_event_page
from tiled.client import from_uri
from tiled.queries import Key

from ..errors import StorageError
from ..serialization import plain, unpack
from ._folder import Folder
from ._run import is_point
from ._runfile import Packed
from ._runs import Runs
from ._server_keys import choose_server_keys, encode_descriptor, rename_event_keys
from ._server_runs import ServerRuns
from ._values import is_rounded_by_float

logger = logging.getLogger(__name__)


class Server:
    """The store behind a catalogue that was opened on a URL."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        # Messages must not show the key or a password.
        self.where = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        try:
            self._client = from_uri(url, include_data_sources=True)
            self._runs = ServerRuns(self._client, self.where)
        except Exception as error:
            raise StorageError(f"Cannot open the Tiled catalogue {self.where}: {error}") from error
        self._highest = 0
        self._uploads: dict[str, _Upload] = {}

    def runs(self) -> Runs[Any]:
        return self._runs

    def __contains__(self, uid: str) -> bool:
        return uid in self._client

    def claim_scan_id(self, wanted: int | None) -> int:
        scan_id = Key("start.scan_id")
        if wanted is None or self._client.search(scan_id == wanted).keys().head(1):
            # The latest runs nearly always have the highest ids, so this takes two requests.
            while higher := self._client.search(scan_id > self._highest).values().tail(10):
                ids = [run.metadata["start"]["scan_id"] for run in higher]
                self._highest = max([self._highest + 1, *(n for n in ids if type(n) is int)])
            wanted = self._highest + 1
        self._highest = max(self._highest, wanted)
        return wanted

    def begin(self, uid: str, scan_id: int, start: Packed) -> None:
        self._uploads[uid] = _Upload(self._client, self.where, uid, scan_id, start)

    def extend(self, uid: str, documents: Sequence[Packed]) -> None:
        self._uploads[uid].extend(documents)

    def end(self, uid: str) -> None:
        self._uploads.pop(uid).end()

    def close(self) -> None:
        self._client.context.close()


class _Upload:
    """One run on its way to the server.

    A request that fails may have been half carried out, so it cannot be sent again. The run is
    therefore also kept in a folder until the server has all of it.
    """

    def __init__(self, client: Any, where: str, uid: str, scan_id: int, start: Packed) -> None:
        self._where = where
        self._uid = uid
        self._failure: StorageError | None = None
        self._writer = _FlushedWriter(client)
        self._normalizer = _Normalizer()
        self._normalizer.subscribe(self._writer)
        self._descriptors: dict[str, Any] = {}
        self._renames: dict[str, dict[str, str]] = {}
        self._number_types: dict[tuple[str, str], type] = {}
        self._counts: Counter[str] = Counter()
        self._route("start", unpack(start[1]))
        self._spare = Folder(Path(mkdtemp(prefix="hexapole-unsent-")), create=True)
        self._spare.begin(uid, scan_id, start)

    def extend(self, documents: Sequence[Packed]) -> None:
        self._spare.extend(self._uid, documents)
        if not self._failure:
            self._send(documents)

    def end(self) -> None:
        if self._failure:
            raise self._failure
        shutil.rmtree(self._spare.path)

    def _send(self, documents: Sequence[Packed]) -> None:
        try:
            for name, packed in documents:
                self._route(name, unpack(packed))
            self._writer.flush()
        except Exception as error:
            self._failure = StorageError(
                f"{self._where} did not take all of run {self._uid[:8]}: {error!r}. The whole run "
                f"is kept in the catalogue {self._spare.path}; move that somewhere lasting."
            )
            self._failure.__cause__ = error
            logger.error("%s", self._failure)

    def _route(self, name: str, doc: Any) -> None:
        if name not in ("event", "event_page"):
            if name == "descriptor":
                self._descriptors[doc["uid"]] = doc
                renames = self._renames.setdefault(
                    doc["name"], choose_server_keys(doc["data_keys"])
                )
                doc = encode_descriptor(doc, renames)
            self._normalizer(name, plain(doc))
            return
        descriptor = self._descriptors[doc["descriptor"]]
        for event in unpack_event_page(doc) if name == "event_page" else [doc]:
            self._counts[descriptor["name"]] += 1
            if not is_point(name, descriptor):
                # Tiled's own replay keeps one event for each seq_num, which a pause winds back.
                event["seq_num"] = self._counts[descriptor["name"]]
            for key, value in event["data"].items():
                if isinstance(value, Real) and not isinstance(value, bool):
                    event["data"][key] = self._convert_number(descriptor["name"], key, value)
            event["timestamps"] = {key: float(t) for key, t in event["timestamps"].items()}
            self._normalizer("event", rename_event_keys(event, self._renames[descriptor["name"]]))

    def _convert_number(self, stream: str, key: str, value: Any) -> Any:
        """Return `value` in the type of its column, which the key's first value fixes.

        That type is float, since 0 may be followed by 0.5, unless the value needs an int64.
        """
        needs_int64 = isinstance(value, Integral) and 2**53 < abs(int(value)) < 2**63
        number_type = self._number_types.setdefault((stream, key), int if needs_int64 else float)
        is_rounded = is_rounded_by_float(value) if number_type is float else value % 1 != 0
        if is_rounded:
            raise ValueError(f"the {number_type.__name__} column {key!r} cannot hold {value!r}")
        return number_type(value)


class _Normalizer(RunNormalizer):
    """Leaves events unvalidated: the RunEngine has done that, and it takes longer than sending."""

    def emit(self, name: DocumentNames, doc: Any) -> None:
        if name is DocumentNames.event:
            self.dispatcher.process(name, doc)
        else:
            super().emit(name, doc)


class _FlushedWriter(_RunWriter):
    """Writes a stream's events when told to, where the stock writer waits for a number of them."""

    def __init__(self, client: Any) -> None:
        # Arrays go outside the table, since SQLite has no column type for them.
        super().__init__(client, batch_size=2**62, max_array_size=0)

    def flush(self) -> None:
        for stream, rows in self._internal_data_cache.items():
            if rows:
                self._write_internal_data(rows, desc_node=self._desc_nodes[stream])
                rows.clear()
