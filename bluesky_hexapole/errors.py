"""Every error that this package raises on purpose."""


class HexapoleError(Exception):
    """The root of them all."""


class RefusedError(HexapoleError, ValueError):
    """A request is invalid or past a limit. Nothing has moved and nothing has changed."""


class FaultError(HexapoleError):
    """The hardware failed or someone else stopped it. The drive is held where it was."""


class DataError(HexapoleError, ValueError):
    """A recording, file or stored run cannot give a true answer."""


class StorageError(HexapoleError):
    """The catalogue cannot be opened or written."""
