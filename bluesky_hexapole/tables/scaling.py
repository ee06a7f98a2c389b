"""Apply the scale, offset and fill value that an array's attributes give, as in NeXus and CF."""

import re
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import DataError
from .headers import Attributes, Header, normalize_name

_SCALE = r"scal(e|ing)(factor)?"
_FACTOR = rf"{_SCALE}|(add|scal\w+)?offset|(ni.+)?(slope|intercept)|gain|multiplier|conversion\w*"
_CONVENTIONS = [("scalingfactor", "offset"), ("scalefactor", "addoffset"), ("slope", "intercept")]
_CONVENTIONS += [(name, "") for name in ("scale", "multiplier", "conversion")]


def unpack_values(header: Header, raw: Any) -> Array:
    """Convert `raw` to floats. Fill values become NaN."""
    (_, own), (_, parent), *_ = header.scopes
    if (raw := np.ravel(raw)).dtype.kind in "Mm":
        raw = (raw - np.zeros((), raw.dtype)) / np.timedelta64(1, "s")
    if raw.dtype.kind not in "biuf":
        raise DataError(f"{header.title!r} has the type {raw.dtype}; it must hold real numbers.")
    factors = _find_factors(own, _FACTOR)
    shared = _find_factors(parent, _FACTOR if "signal" in parent else f"{_SCALE}|addoffset")
    conventions = [pair for pair in _CONVENTIONS if factors.keys() <= set(pair)]
    if shared or not conventions:
        names = sorted({*factors, *shared}, reverse=True)
        cause = f"The attributes {names} do not define one conversion of {header.title!r}"
        raise DataError(f"{cause}. Give that array scale_factor and add_offset.")
    scale, offset = factors.get(conventions[0][0], 1), factors.get(conventions[0][1], 0)
    values: Array = raw.astype(float, copy=False)
    if factors:  # NeXus adds the offset first
        values = (values + offset) * scale if "offset" in factors else values * scale + offset
    for key in (key for key in own if normalize_name(key) in ("fillvalue", "missingvalue")):
        values = np.where(np.isin(raw, np.array(own[key], float).astype(raw.dtype)), np.nan, values)
    return values


def _find_factors(attributes: Attributes, pattern: str) -> dict[str, float]:
    """Return the numeric attributes that match `pattern` and would change a value."""
    factors = {}
    for key, texts in attributes.items():
        name, text = normalize_name(key), ",".join(texts)
        if re.fullmatch(pattern, name) and re.fullmatch(r"[-+.\d][-+.,\deE]*", text):
            if "," in text:
                raise DataError(f"The attribute {key!r} is the list {text}; it must be one number.")
            if float(text) != (0 if name.endswith(("offset", "intercept")) else 1):
                factors[name] = float(text)
    return factors
