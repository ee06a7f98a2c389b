"""Where runs are kept: a folder or a Tiled server."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from ._folder import Folder
from ._runfile import Packed
from ._runs import Runs


class Store(Protocol):
    """A call that fails is made again, with the same documents first."""

    where: str

    def runs(self) -> Runs[Any]: ...
    def __contains__(self, uid: str) -> bool: ...
    def claim_scan_id(self, wanted: int | None) -> int:
        """A scan id that no other run has: `wanted` if it is free, or else the next."""

    def begin(self, uid: str, scan_id: int, start: Packed) -> None: ...
    def extend(self, uid: str, documents: Sequence[Packed]) -> None: ...
    def end(self, uid: str) -> None: ...
    def close(self) -> None: ...


def is_url(folder_or_url: str | os.PathLike[str]) -> bool:
    return str(folder_or_url).lower().startswith(("http://", "https://"))


def open_store(folder_or_url: str | os.PathLike[str], create: bool) -> Store:
    """See `open_catalog`. Reading a folder's runs this way does not wait for databroker."""
    if not is_url(folder_or_url):
        return Folder(Path(folder_or_url), create)
    from ._server import Server

    return Server(str(folder_or_url))
