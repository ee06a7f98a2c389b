"""One run's file: its documents in the order they came, only ever added to.

Whatever stops a write, a kill or a full disk, can leave no more than half a record at the end of
the one file that was being written, and readers pass over that.
"""

import os
import struct
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any
from zlib import crc32

from ..errors import StorageError
from ..serialization import unpack

Packed = tuple[str, bytes]
"""A document's name, and the document as `pack` gives it."""

_HEAD = struct.Struct("<16sQI")  # The document's name, length and checksum.
_CHECK = struct.Struct("<I")  # The head's own checksum, since a wrong length would hide the rest.


def write_at(path: Path, offset: int, documents: Sequence[Packed]) -> int:
    """Put documents on the disk from `offset` on, and return where they end.

    After a failure the same call can be made again.
    """
    with path.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        for name, packed in documents:
            head = _HEAD.pack(name.encode(), len(packed), crc32(packed))
            file.writelines((head, _CHECK.pack(crc32(head)), packed))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def read(path: Path, names: Container[str] | None = None) -> Iterator[tuple[str, Any]]:
    """The whole documents in a file; with `names`, only those kinds."""
    try:
        with path.open("rb") as file:
            end = os.fstat(file.fileno()).st_size
            while (start := file.tell()) + _HEAD.size + _CHECK.size <= end:
                head, check = file.read(_HEAD.size), file.read(_CHECK.size)
                if check != _CHECK.pack(crc32(head)):
                    if not any(head) and not any(file.read()):
                        return  # After a power cut, a file can end in zeros.
                    raise _damaged(path, start)
                padded, length, checksum = _HEAD.unpack(head)
                name = padded.rstrip(b"\0").decode()
                if file.tell() + length > end:
                    return
                if names is not None and name not in names:
                    file.seek(length, os.SEEK_CUR)
                elif crc32(packed := file.read(length)) == checksum:
                    yield name, unpack(packed)
                else:
                    raise _damaged(path, start)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error


def _damaged(path: Path, offset: int) -> StorageError:
    return StorageError(f"{path} is damaged at byte {offset:,}; restore it from a copy.")
