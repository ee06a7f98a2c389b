"""Convert each located column to s, V or mT.

The unit is that of the column's nearest scope that states one, or the `units` option. With neither
it is the base unit, unless a remark in any scope names another unit that the column could have.
"""

import re
from collections.abc import Iterator

import numpy as np

from ..documents import Columns
from ..errors import DataError
from ..units import UNIT_WORD, format_units, get_base_unit, get_scale
from .columns import Request
from .headers import Scope, Table, normalize_name, split_unit

# "units", "unit_string", "EGU", "field_unit" or "unit of Bx", normalized.
_UNIT_KEY = re.compile(
    r"(?:ni|physical|data|column\d*)?(.*?)"
    r"(?:unit(?:string|description|label|name|s?of|s)?|egu|uom)\d*(.*)"
)
# "field in G", "Bx (G)" or "B: G", but neither the setting "Field (T): 0.5" nor the function B(t).
_REMARK = rf"\b(\w+)(?: in |\s*[(\[:=]\s*(?:in )?)(?!t\))(?=({UNIT_WORD})\b(?![)\]]?\W*\d))"
_ANY_QUANTITY = {"values", "data", "all", "measured", "given", "flux", "density", "induction"}
_ANY_QUANTITY |= {"strength", "fields"}


def convert_table(table: Table, request: Request) -> Columns:
    """Return each requested component that `table` has, in its base unit."""
    located = request.locate_columns(table.headers, table.advice)
    others = [index for index in range(len(table.headers)) if index not in located]
    arrays, body_text = table.read_columns(located, others)
    columns, unitless = {}, []
    for index, name in located.items():
        header, spec = table.headers[index], request.specs[name]
        aliases = (*spec.aliases, str(request.columns.get(spec.name, "")), *header.keys)
        names = set(map(normalize_name, aliases)) - {""}
        found = (_find_units(s, names, spec.unit, i == 0) for i, s in enumerate(header.scopes))
        units = next(filter(None, found), []) + _find_units(("", body_text), names, spec.unit)
        option = request.units.get(name, request.units.get(spec.name))
        scale = _resolve_scale(name, units, option, request) if spec.unit else 1
        columns[name] = values = arrays[index] if scale in (1, None) else arrays[index] * scale
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            cause = f"The column {header.title!r} is {values[row]} in row {row}"
            raise DataError(f"{cause}; give finite numbers in {[*units, spec.unit or '0, 1'][0]}.")
        if scale is None:
            unitless.append((name, header.title, names, [*header.scopes, ("", body_text)]))
        elif units and option is None:  # "Bx (T)" is a remark about By and Bz
            body_text[f"The column {header.title!r}"] = [f"{spec.name} in {units[0]}"]
    for name, title, names, scopes in unitless:
        base_unit, advice = request.specs[name].unit, request.unit_advice
        for source, unit in _find_remarks(scopes, names):
            if get_base_unit(unit) == base_unit and get_scale(unit, base_unit) != 1:
                cause = f"{source} names the unit {unit}, which may be that of {name}"
                raise DataError(f"{cause}: {title or name!r} has no unit. Give it {advice}.")
        time = columns[name]  # spreadsheet days from 2000 to 2100, with steps too short for seconds
        if name == "time" and 36_526 < time[0] < 73_000 and 0 < np.ptp(time) < 5e-4 * len(time):
            raise DataError(
                f"time is {time[0]:g}, like a spreadsheet date. Give s or days {advice}."
            )
    return columns


def _find_units(scope: Scope, names: set[str], base_unit: str, is_own: bool = False) -> list[str]:
    """Return the units that `scope` states for one of `names`, or for any compatible column."""
    title, attributes = scope
    subject, unit = split_unit(title)
    is_named = is_own or normalize_name(subject) in names
    # A suffix counts only after a quantity's name: "loop_50_G" is not a group in gauss.
    is_stated = is_own or (get_base_unit(unit) and (is_named or not title.endswith(unit)))
    statements = [(is_named, unit)] if is_stated else []
    for key, texts in attributes.items():
        if (key_subject := _get_subject(key)) in ("", *names):
            statements += [(is_named or bool(key_subject), text) for text in texts]
    units = [unit for is_named, unit in statements if is_named or get_base_unit(unit) == base_unit]
    return list(filter(normalize_name, units))


def _get_subject(key: str) -> str | None:
    """Return "field" for ``field_units``, "" for ``units``, and None if `key` holds no unit."""
    match = _UNIT_KEY.fullmatch(normalize_name(key))
    return match[1] + match[2] if match else None


def _resolve_scale(name: str, units: list[str], option: object, request: Request) -> float | None:
    """Return the one scale of the file's `units` and of `option`, which replaces unknown units."""
    base_unit = request.specs[name].unit
    if option is not None:
        units = [*(unit for unit in units if get_scale(unit, base_unit)), str(option)]
    scales = {get_scale(unit, base_unit): unit for unit in units}
    if None in scales:
        advice = f"Give one of {format_units(base_unit)} {request.unit_advice}."
        raise DataError(f"The unit of {name} is {scales[None]!r}. {advice}")
    if len(scales) > 1:
        first, second, *_ = scales.values()
        source = "by the units option" if second == option else "elsewhere in it. Use one unit"
        raise DataError(f"{name} is in {first} by the file and in {second} {source}.")
    return next(iter(scales), None)


def _find_remarks(scopes: list[Scope], names: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the source and unit of each free text, such as ``field in gauss``, about `names`."""
    for depth, (_, attributes) in enumerate(scopes):
        for key, texts in attributes.items():
            if _get_subject(key) not in (None, "", *names):  # the unit of another quantity
                continue
            text = re.sub(" (is|are) ", " ", ", ".join(texts)[:1000])
            words = re.findall(rf"(?:\d\s*)?{UNIT_WORD}", text)  # "5 ms" is a value, not a unit
            has_label = re.search(r"(?i)(?<![a-z])units?(?![a-z]|\W*\d)", f"{key}: {text}")
            units = words if has_label or all(map(get_base_unit, words)) else []
            for subject, unit in re.findall(_REMARK, f"all {text}"):
                if depth == 0 or normalize_name(subject) in names | _ANY_QUANTITY:
                    units.append(unit)
            yield from ((key if " " in key else f"The attribute {key!r}", unit) for unit in units)
