"""Evaluate Tiled and bluesky-tiled-plugins queries on a run's metadata.

Tiled's in-memory, SQLite and PostgreSQL back ends disagree about several queries. Every store
therefore uses these predicates, and a server only preselects the candidates.
"""

import glob
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from bluesky_tiled_plugins.queries import PartialUID, RawMongo, ScanID, ScanIDRange, TimeRange
from tiled import queries

from ..errors import RefusedError
from ..serialization import plain
from ._run import Run

type Predicate = Callable[[Run], bool]

# `ScanID` and `PartialUID` are functions, whose result types are not exported.
ScanIDQuery: Any = type(ScanID())
PartialUIDQuery: Any = type(PartialUID())

_MISSING = object()


def expand_query(query: Any) -> list[Any]:
    """Return Tiled queries that together are equivalent to `query`."""
    match query:
        case TimeRange(since=since, until=until):
            bounds = (("ge", since), ("lt", until))
            return [queries.Comparison(op, "time", time) for op, time in bounds if time is not None]
        case ScanIDRange(start_id=first, end_id=end):
            return [queries.Key("scan_id") >= first, queries.Key("scan_id") < end]
        case ScanIDQuery(scan_ids=scan_ids):
            return [queries.In("scan_id", [int(scan_id) for scan_id in scan_ids])]
        case PartialUIDQuery(partial_uids=[prefix]) if prefix:
            return [queries.KeyLike(prefix, before=False)]
        case PartialUIDQuery(partial_uids=prefixes):
            return [queries.Regex("uid", "|".join(f"^{re.escape(it)}" for it in prefixes) or "^$")]
        case dict():
            return [RawMongo(query)]
    return [query]


def compile_query(query: Any) -> Predicate:
    """Return the predicate of a query from `expand_query`, or raise RefusedError."""
    match query:
        case queries.FullText(text=text):
            words = "|".join(map(re.escape, text.casefold().split()))
            pattern = re.compile(rf"(?<!\w)(?:{words})(?!\w)")
            return lambda run: (
                bool(words) and any(pattern.search(it.casefold()) for it in _walk_text(run.start))
            )
        case queries.KeyLookup(key=uid):
            return partial(_test_value, "uid", lambda value: value == uid)
        case queries.KeysFilter(keys=uids):
            return partial(_test_value, "uid", lambda value: value in uids)
        case queries.KeyLike(key=part, before=before, after=after):
            wildcard = "*" * before + glob.escape(part) + "*" * after
            return partial(_test_value, "uid", lambda value: fnmatchcase(value, wildcard))
        case queries.KeyPresent(key=key, exists=exists):
            return lambda run: (_get_value(run, key) is not _MISSING) == exists
        case queries.SpecsQuery(include=include, exclude=exclude):
            return lambda run: run.spec_names >= set(include) and run.spec_names.isdisjoint(exclude)
        case queries.AccessTagsFilter(tags=tags):
            return lambda run: not run.access_tags.isdisjoint(tags)
        case queries.StructureFamilyQuery(value=family):
            return lambda run: bool(family == "container")
    test = _compile_value_test(query)
    return partial(_test_value, query.key, test)


def _compile_value_test(query: Any) -> Callable[[Any], Any]:
    expected = _convert_to_json(getattr(query, "value", None))
    match query:
        case queries.Eq():
            return lambda value: value == expected
        case queries.NotEq():
            return lambda value: value != expected
        case queries.In():
            return lambda value: value in expected
        case queries.NotIn():
            return lambda value: value not in expected
        case queries.Contains():
            return lambda value: expected in value
        case queries.Comparison():
            compare = getattr(operator, query.operator.value)
            return lambda value: compare(value, expected)
        case queries.Regex(pattern=pattern, case_sensitive=case_sensitive):
            try:
                return re.compile(pattern, re.NOFLAG if case_sensitive else re.IGNORECASE).search
            except re.PatternError as error:
                raise RefusedError(f"Regex pattern={pattern!r} is invalid: {error}.") from None
        case queries.Like(pattern=pattern):
            wildcard = glob.escape(pattern.lower()).replace("%", "*").replace("_", "?")
            return lambda value: (
                type(value) in (str, int, float) and fnmatchcase(str(value).lower(), wildcard)
            )
    raise RefusedError(
        f"query={query!r} is not a query of tiled.queries or bluesky_tiled_plugins.queries."
    )


def _test_value(key: str, test: Callable[[Any], Any], run: Run) -> bool:
    """Return False if `key` is missing, or if `test` does not apply to the type of its value."""
    if (value := _get_value(run, key)) is _MISSING:
        return False
    try:
        return bool(test(_convert_to_json(value)))
    except TypeError:
        return False


def _get_value(run: Run, key: str) -> Any:
    """Follow a dotted `key` into the start document, or after ``stop.`` into the stop document."""
    is_stop_key = key.startswith("stop.")
    value = run.stop if is_stop_key else run.start
    for segment in key.removeprefix("stop." if is_stop_key else "start.").split("."):
        items = value.items() if isinstance(value, Mapping) else ()
        value = next((item for name, item in items if str(name) == segment), _MISSING)
    return value


def _convert_to_json(value: Any) -> Any:
    """Return `value` as a Tiled server stores it: with lists for tuples and None for NaN."""
    match value := plain(value):
        case dict():
            return {key: _convert_to_json(item) for key, item in value.items()}
        case list():
            return [_convert_to_json(item) for item in value]
        case float() if math.isnan(value):
            return None
    return value


def _walk_text(document: Any) -> Iterator[str]:
    """Yield every string among the nested values of `document`."""
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, float):  # The most frequent type, in a path's outline.
            continue
        if isinstance(value, str):
            yield value
        elif isinstance(value, list | tuple):
            pending.extend(value)
        elif isinstance(value, dict):
            pending.extend(value.values())
        elif hasattr(value, "tolist"):
            pending.append(value.tolist())
