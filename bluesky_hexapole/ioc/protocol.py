"""The encoding of the `Command`, `Reply` and `Status` arrays. See docs/reference/pvs.md."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..control import messages
from ..drivers.base import DriverDescription
from ..errors import DataError, FaultError, HexapoleError, RefusedError
from ..serialization import pack, unpack

VERSION = 2
MESSAGE_WORDS = 2**20
"""Size of `Command` and `Reply`, in 32-bit words."""
STATUS_WORDS = 2**11

type Words = NDArray[np.int32]


class Command(NamedTuple):
    token: int
    """Chosen by the client. A repeated token gets the same reply, and is not executed again."""
    boot_id: int | None
    """The controller that the command is meant for; None only for `get_description`."""
    method: str
    arguments: list[Any]


class Reply(NamedTuple):
    token: int
    result: Any = None
    error_type: str | None = None
    error_message: str = ""
    is_pending: bool = False
    """The command has been received and is still being executed."""

    def get_result(self) -> Any:
        """Return the result, or raise the error that the command raised."""
        if self.error_type:
            raise _ERROR_TYPES.get(self.error_type, FaultError)(self.error_message)
        return self.result


_ERROR_TYPES: dict[str, type[HexapoleError]] = {
    error.__name__: error for error in (RefusedError, DataError)
}
_RECORD_TYPES: dict[str, Any] = {
    record.__name__: record
    for record in (Command, Reply, DriverDescription, *vars(messages).values())
    if hasattr(record, "_fields")
}


def encode_message(message: Any, max_words: int = MESSAGE_WORDS) -> Words:
    """Return the length of the serialised `message` in bytes, followed by those bytes."""
    content = pack(_to_mappings(message))
    if len(content) > (max_bytes := 4 * (max_words - 1)):
        raise RefusedError(f"The message has {len(content):,} bytes; the limit is {max_bytes:,}.")
    padded = len(content).to_bytes(4, "little") + content + bytes(-len(content) % 4)
    return np.frombuffer(padded, "<i4")


def decode_message[T](words: Any, expected_type: type[T]) -> T:
    """Return the message in `words`. Raises DataError if it is not an `expected_type`."""
    content = np.asarray(words, "<i4").tobytes()
    try:
        message = _to_records(unpack(content[4 : 4 + int.from_bytes(content[:4], "little")]))
    except (ValueError, TypeError, KeyError) as error:
        raise DataError(f"The array is not a message of protocol {VERSION}: {error!r}") from None
    if not isinstance(message, expected_type):
        raise DataError(f"The message is not a {expected_type.__name__}.")
    return message


def _to_mappings(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return {"record": type(value).__name__} | dict(
            zip(value._fields, map(_to_mappings, value), strict=True)
        )
    if isinstance(value, list):
        return [_to_mappings(item) for item in value]
    return int(value) if isinstance(value, IntEnum) else value


def _to_records(value: Any) -> Any:
    if isinstance(value, dict) and "record" in value:
        record_type = _RECORD_TYPES[value.pop("record")]
        return record_type(**{name: _to_records(item) for name, item in value.items()})
    return [_to_records(item) for item in value] if isinstance(value, list) else value
