"""What the profile takes from the environment."""

import keyword
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..errors import RefusedError


@dataclass(frozen=True)
class Settings:
    prefix: str
    catalog: str
    calibration: Path | None
    detectors: dict[str, str]
    """PVs by name."""

    @classmethod
    def from_environment(cls) -> Self:
        prefix = _required("HEXAPOLE_PREFIX", "the IOC's prefix, such as HEX:")
        catalog = _required("HEXAPOLE_CATALOG", "the folder or Tiled address to store runs in")
        file = os.environ.get("HEXAPOLE_CALIBRATION")
        calibration = Path(file).expanduser().absolute() if file else None
        if calibration and not calibration.parent.is_dir():
            raise RefusedError(f"HEXAPOLE_CALIBRATION is {file}, whose folder does not exist.")
        detectors: dict[str, str] = {}
        for entry in os.environ.get("HEXAPOLE_DETECTORS", "").split():
            name, _, pv = entry.partition("=")
            if not (pv and name.isidentifier()) or keyword.iskeyword(name) or name in detectors:
                raise RefusedError(
                    f"HEXAPOLE_DETECTORS holds {entry!r}; give entries like kerr=HEX:Kerr, with "
                    "spaces between them and each name once."
                )
            detectors[name] = pv
        return cls(prefix, catalog, calibration, detectors)


def _required(variable: str, meaning: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise RefusedError(f"{variable} is not set; give {meaning}")
    return value
