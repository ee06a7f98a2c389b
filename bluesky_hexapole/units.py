"""The one table of units, for files and for pint quantities."""

import math
import re

# Letter case is ignored: megatesla and megavolts do not occur. H is converted as µ₀H.
_SCALES = {
    "mT": {
        "T tesla teslas": 1e3,
        "mT millitesla": 1.0,
        "uT μT microtesla": 1e-3,
        "G Gs gauss Oe oersted oersteds": 0.1,
        "kG kOe kilogauss kilooersted": 100.0,
        "A/m": 4e-4 * math.pi,
        "kA/m": 0.4 * math.pi,
    },
    "V": {"V volt volts": 1.0, "mV millivolt millivolts": 1e-3, "uV μV microvolts": 1e-6},
    "s": {
        "s sec secs second seconds": 1.0,
        "ms msec millisecond milliseconds": 1e-3,
        "us μs microseconds": 1e-6,
        "ns nanoseconds": 1e-9,
        "min minute minutes": 60.0,
        "day days": 86400.0,
    },
}
_UNITS = {
    name.casefold(): (base_unit, scale)
    for base_unit, scales in _SCALES.items()
    for names, scale in scales.items()
    for name in names.split()
}
BASE_UNITS = tuple(_SCALES)
UNIT_WORD = r"(?:k?A/)?[^\W\d_]+"  # the pattern of a word that could be a unit


def get_scale(unit: str, base_unit: str) -> float | None:
    """Return the factor from `unit` to `base_unit`, or None if the table has none."""
    found_unit, scale = _UNITS.get(_normalize_unit(unit), ("", None))
    return scale if found_unit == base_unit else None


def get_base_unit(text: str) -> str:
    """Return the base unit of `text`, even with an unsupported prefix (nT); "" for a non-unit."""
    unit = _normalize_unit(text)
    unprefixed = re.sub("^(nano|micro|milli|kilo|[pnμmk])", "", unit)
    return _UNITS.get(unit, _UNITS.get(unprefixed, ("", None)))[0]


def format_units(base_unit: str) -> str:
    """List the units that convert to `base_unit`."""
    return ", ".join(names.split()[0] for names in _SCALES[base_unit])


def _normalize_unit(unit: str) -> str:
    return re.sub(r" since .*|[\s()\[\]{}]", "", unit).casefold()  # CF: "seconds since 2027-1-1"
