"""Rewrite a LabVIEW measurement file (.lvm) as an ordinary text table, line for line."""

import re

_HEADER = re.compile(r"(?ms)(^(?:LabVIEW Meas|Channels[\t,]|Notes[\t,]).*?^\*+End_of_Header.*?\n)")


def normalize_lvm(text: str) -> str:
    """Blank the headers of the file and its segments, except units, and give each row one time."""
    parts = _HEADER.split(text)
    delimiter = "," if re.search(r"(?m)^Separator\WComma", text[:10_000]) else "\t"
    has_times = not re.search(r"(?m)^X_Columns\WNo", text[:10_000])
    for index in range(1, len(parts), 2):
        lines = (line.split(delimiter) for line in parts[index].split("\n"))
        settings = {name: [c.replace(",", ".") for c in cells if c] for name, *cells in lines}
        clocks = set(zip(settings.get("X0", ()), settings.get("Delta_X", ()), strict=False))
        if len(clocks) == 1:  # the channels share one start and one interval
            body = parts[index + 1].replace(f"{delimiter}X_Value", delimiter)
            start, interval = map(float, min(clocks))
            times = (f"{start + row * interval:.15e}" for row in range(len(body)))
            rows = re.split(rf"(?m)^(?={delimiter}.*\d)", body) if not has_times else [body]
            parts[index + 1] = rows[0] + "".join(next(times) + row for row in rows[1:])
        units = re.sub(r"(?m)^(?!Y_Unit_Label).+", "", parts[index])
        parts[index] = units.replace("Y_Unit_Label", "s")
    return "".join(parts)
