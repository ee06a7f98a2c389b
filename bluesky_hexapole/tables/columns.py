"""Match a table's columns to the requested quantities."""

import reprlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from ..errors import DataError, RefusedError
from .headers import Header, normalize_name


class ColumnSpec(NamedTuple):
    name: str
    unit: str
    aliases: tuple[str, ...]  # its names in files, in order of precedence
    axes: str = ""
    required: bool = True

    @property
    def components(self) -> list[str]:
        return [f"{self.name}_{axis}" for axis in self.axes] or [self.name]


class Request:
    """The quantities to read, and the options (columns, units) if the user can pass them.

    Each of `orders` names the columns of a table of that width that has no header.
    """

    def __init__(self, specs: Sequence[ColumnSpec], options: Any, *orders: Sequence[str]) -> None:
        self.specs = {name: spec for spec in specs for name in (spec.name, *spec.components)}
        self.has_options, self._orders = bool(options), {len(order): order for order in orders}
        columns, units = options or (None, None)
        if isinstance(columns, list | tuple):
            columns = {name: index for index, name in enumerate(columns) if name}
        self.columns, self.units = self._copy(columns, "columns"), self._copy(units, "units")
        self.unit_advice = "with the units option" if options else "in the column's name"
        for spec in (spec for spec in specs if spec.axes):
            if isinstance(names := self.columns.get(spec.name), list | tuple) and len(names) == 3:
                self.columns = dict(zip(spec.components, names, strict=True)) | self.columns
                del self.columns[spec.name]
            elif not isinstance(names, str | None):
                raise RefusedError(f"The columns of {spec.name} are {names!r}; name three.")
        for name, value in self.columns.items():
            if not isinstance(value, str) and not (isinstance(value, Integral) and int(value) >= 0):
                raise RefusedError(f"The column of {name} is {value!r}; give a name or an index.")

    def _copy(self, option: Any, name: str) -> dict[str, Any]:
        if not isinstance(option, Mapping | None):
            raise RefusedError(f"{name} is {reprlib.repr(option)}; give a dict keyed by quantity.")
        if unknown := [key for key in option or () if key not in self.specs]:
            raise RefusedError(f"{name} has the key {unknown[0]!r}; use {', '.join(self.specs)}.")
        return {key: value for key, value in (option or {}).items() if value is not None}

    def has_explicit_columns(self, spec: ColumnSpec) -> bool:
        return not self.columns.keys().isdisjoint((spec.name, *spec.components))

    def count_name_matches(self, headers: list[Header]) -> int:
        matches = (self._match(spec, headers).items() for spec in set(self.specs.values()))
        names = [name for items in matches for name, indices in items if indices]
        return sum(isinstance(self.columns.get(name, ""), str) for name in names)

    def locate_columns(self, headers: list[Header], advice: str = "") -> dict[int, str]:
        """Return the component that each used column holds, by index."""
        positional = [[index] for index, header in enumerate(headers) if header.is_positional]
        defaults = dict(zip(self._orders.get(len(positional), ()), positional, strict=False))
        fix = "Edit the header" + ", or use the columns option" * self.has_options + "."
        located: dict[int, str] = {}
        for spec in dict.fromkeys(self.specs.values()):
            matches = self._match(spec, headers)
            if not (any(matches.values()) or self.has_explicit_columns(spec)):
                matches = {name: defaults.get(name, []) for name in matches}
                if not (spec.required or any(matches.values())):
                    continue
            for name, indices in matches.items():
                if len(indices) > 1:
                    titles = [f"{headers[index].title!r} (column {index})" for index in indices[:2]]
                    raise DataError(f"{name} could be {' and '.join(titles)}. {fix}")
                if not indices:
                    found = ", ".join([repr(each.title) for each in headers if each.title][:30])
                    found = found or f"{len(headers)} columns with no header"
                    sought = f"{self.columns[name]!r} for {name}" if name in self.columns else name
                    raise DataError(f"There is no column {sought}, only {found}. {fix}{advice}")
                if located.setdefault(indices[0], name) != name:
                    raise DataError(f"{located[indices[0]]} and {name} are given the same column.")
        return located

    def _match(self, spec: ColumnSpec, headers: list[Header]) -> dict[str, list[int]]:
        def find_indices(name: str, default: str) -> list[int]:
            if not isinstance(value := self.columns.get(name, ""), str):
                return [int(value)] if value < len(headers) else []
            key, items = normalize_name(value or default), list(enumerate(headers))
            exact = [index for index, each in items if value and each.title == value]
            endings = [index for index, each in items if value and each.title.endswith(f"/{value}")]
            return exact or endings or [index for index, each in items if key in each.keys]

        stem = self.columns.get(spec.name) if spec.axes else None
        # Hall probes and coils are often lettered like the field, but never the reverse.
        candidates = [
            {name: find_indices(name, alias + axes[i]) for i, name in enumerate(spec.components)}
            for alias in ([stem] if stem else spec.aliases)
            for axes in (dict.fromkeys((spec.axes, "123", "xyz")) if spec.axes else [[""]])
            if alias or axes == "xyz"
        ]
        # A partial match wins: beside Bx and By, the columns x, y and z are more likely a stage.
        implicit = [name for name in spec.components if name not in self.columns]
        return next((each for each in candidates if any(map(each.get, implicit))), candidates[0])
