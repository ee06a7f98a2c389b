"""Searches and look-ups give the same, expected runs in a directory and on a Tiled server."""

from pathlib import Path

import numpy as np
import pytest
from bluesky_tiled_plugins.queries import PartialUID, ScanID, ScanIDRange, TimeRange
from event_model import compose_run
from tiled import queries as q
from tiled.queries import Key

from bluesky_hexapole.catalog import open_catalog
from bluesky_hexapole.errors import DataError, RefusedError, StorageError

UIDS = [f"{prefix}-0000-4000-8000-00000000000{n}" for n, prefix in enumerate(
    ["3f9a1111", "3f9b2222", "77aa3333", "abcd4444", "abcd4555"], 1
)]  # fmt: skip
RUNS = [
    ("success", {"sample": "Co film", "kelvin": 4.2, "detectors": ["det"], "axis": (1, 0, 0)}),
    ("fail", {"sample": "NiFe", "kelvin": 300, "detectors": ["det4", "kerr"], "cooled": True}),
    ("success", {"sample": "Co/Pt, 5 µm", "kelvin": "room", "holder": {"slot": 2, "note": "Bent"}}),
    ("abort", {"sample": "100% nife", "kelvin": np.nan, "axis": np.array([1, 0, 0])}),
    (
        None,
        {"plan_name": "grid_scan", "file": Path("a/b"), "tiled_specs": ["XAS"], "slots": {1: 7}},
    ),
]

# Each case is a chain of queries, and the scan ids that it finds.
SEARCHES = [
    ([Key("stop.exit_status") == "success"], [1, 3]),
    ([Key("stop.exit_status") != "success"], [2, 4]),
    ([q.In("stop.exit_status", ["fail", "abort"])], [2, 4]),
    ([q.KeyPresent("stop.exit_status", exists=False)], [5]),
    ([Key("stop.time") < 350], [1, 2, 3]),
    ([Key("sample") == "NiFe"], [2]),
    ([Key("start.sample") == "Co/Pt, 5 µm"], [3]),
    ([Key("sample") == "nife"], []),
    ([Key("kelvin") == 300.0], [2]),
    ([Key("kelvin") == np.int64(300)], [2]),
    ([Key("kelvin") == "300"], []),
    ([q.Eq("kelvin", None)], [4]),
    ([q.Eq("cooled", True)], [2]),
    ([Key("axis") == (1, 0, 0)], [1, 4]),
    ([Key("detectors") == ["det"]], [1]),
    ([Key("holder") == {"note": "Bent", "slot": 2}], [3]),
    ([Key("holder.slot") == 2], [3]),
    ([Key("slots.1") == 7], [5]),
    ([Key("sample.name") == "Co"], []),
    ([Key("file") == Path("a/b")], [5]),
    ([Key("kelvin") != 300], [1, 3, 4]),
    ([Key("kelvin") > 10], [2]),
    ([Key("kelvin") <= 300], [1, 2]),
    ([Key("sample") >= "N"], [2]),
    ([Key("scan_id") < 3], [1, 2]),
    ([Key("scan_id") > "a"], []),
    ([q.In("kelvin", [4.2, "room"])], [1, 3]),
    ([q.In("sample", [])], []),
    ([q.NotIn("kelvin", [4.2, "room"])], [2, 4]),
    ([q.Contains("detectors", "det")], [1]),
    ([q.Contains("axis", 1)], [1, 4]),
    ([q.Contains("sample", "Co")], [1, 3]),
    ([q.KeyPresent("holder.note")], [3]),
    ([q.KeyPresent("kelvin")], [1, 2, 3, 4]),
    ([q.Like("sample", "co%")], [1, 3]),
    ([q.Like("sample", "%Ni_e")], [2, 4]),
    ([q.Like("sample", "*")], []),
    ([q.Like("stop.exit_status", "%a%")], [2, 4]),
    ([q.Regex("sample", "Fe$")], [2]),
    ([q.Regex("sample", "fe$", case_sensitive=False)], [2, 4]),
    ([q.Regex("kelvin", "o+")], [3]),
    ([q.FullText("co")], [1, 3]),
    ([q.FullText("FILM bent")], [1, 3]),
    ([q.FullText("µm")], [3]),
    ([q.FullText("Co/Pt")], [3]),
    ([q.FullText("kerr")], [2]),
    ([q.FullText("sample scan fil")], []),
    ([q.FullText(" ")], []),
    ([ScanID(2)], [2]),
    ([ScanID(4, 2, 99)], [2, 4]),
    ([ScanIDRange(2, 4)], [2, 3]),
    ([PartialUID("3f9")], [1, 2]),
    ([PartialUID("3f9a", "77")], [1, 3]),
    ([PartialUID("4000")], []),
    ([q.KeyLookup(UIDS[2])], [3]),
    ([q.KeysFilter([UIDS[3], UIDS[0], "3f9b"])], [1, 4]),
    ([q.KeyLike("aa33")], [3]),
    ([q.KeyLike("05", after=False)], [5]),
    ([TimeRange(since=200, until=400)], [2, 3]),
    ([TimeRange(until=0)], []),
    ([TimeRange(until="2027")], [1, 2, 3, 4, 5]),
    ([q.SpecsQuery(["BlueskyRun"], exclude=["XAS"])], [1, 2, 3, 4]),
    ([q.StructureFamilyQuery("container")], [1, 2, 3, 4, 5]),
    ([q.StructureFamilyQuery("array")], []),
    ([q.AccessTagsFilter(["staff"])], []),
    ([q.FullText("co"), Key("stop.exit_status") == "success", ScanIDRange(2, 9)], [3]),
    ([ScanIDRange(2, 9), q.Regex("sample", "(?i)nife"), Key("kelvin") > 0], [2]),
]


def fill_catalog(db):
    for scan_id, (uid, (exit_status, metadata)) in enumerate(zip(UIDS, RUNS, strict=True), 1):
        metadata = metadata | {"scan_id": scan_id}
        run = compose_run(uid=uid, time=100.0 * scan_id, metadata=metadata, validate=False)
        db.insert("start", run.start_doc)
        if exit_status:
            db.insert("stop", run.compose_stop(exit_status, time=100.0 * scan_id + 1))


def get_scan_ids(runs):
    return [run.start["scan_id"] for run in runs]


@pytest.fixture(scope="module", params=["directory", "server"])
def db(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    is_server = request.param == "server"
    location = request.getfixturevalue("create_container")() if is_server else directory
    with pytest.MonkeyPatch.context() as patch, open_catalog(location) as db:
        patch.setattr("tempfile.tempdir", str(directory))
        fill_catalog(db)
        patch.undo()
        yield db


@pytest.mark.parametrize(("queries", "expected"), SEARCHES, ids=repr)
def test_search_finds_the_expected_runs(db, queries, expected):
    results = db.v2
    for query in queries:
        results = results.search(query)
    assert get_scan_ids(results.values()) == expected
    assert (list(results), len(results)) == ([UIDS[n - 1] for n in expected], len(expected))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [1, 2, 3, 4, 5]),
        ({"stop.exit_status": "success"}, [1, 3]),
        ({"axis": (1, 0, 0), "since": 150}, [4]),
        ({"text_search": "nife", "until": 300}, [2]),
        ({"text_search": "Co", "holder.slot": 2}, [3]),
        ({"scan_id": 5}, [5]),
        ({"missing": 1}, []),
    ],
    ids=repr,
)
def test_keyword_search_finds_the_expected_runs(db, arguments, expected):
    assert get_scan_ids(db(**arguments)) == expected


def test_runs_are_found_by_uid_prefix_scan_id_and_index(db):
    keys = ["3f9a", "7", "abcd45", UIDS[3], 2, np.int64(3), -1, -5, 0]
    assert get_scan_ids(db[key] for key in keys) == [1, 3, 5, 4, 2, 3, 5, 1, 1]
    assert get_scan_ids(db[[-1, "3f9b"]]) == [5, 2]
    for selection in (np.s_[-3:], np.s_[-9:-3], np.s_[1:3], np.s_[::-2], np.s_[7:]):
        assert get_scan_ids(db[selection]) == [1, 2, 3, 4, 5][selection]
    results = db.v2.search(Key("stop.exit_status") == "success")
    assert get_scan_ids(results[key] for key in (-1, 1, "3f9")) == [3, 1, 1]


@pytest.mark.parametrize("key", ["3f9c", "9a11", "3F9A", "3f_a", "a/b", 6, -6])
def test_unknown_run_raises_key_error(db, key):
    with pytest.raises(KeyError, match=r"^No run .* among the 5 "):
        db[key]


def test_ambiguous_uid_prefix_raises_data_error(db):
    with pytest.raises(DataError, match="2 uids start with 'abcd4'"):
        db["abcd4"]


@pytest.mark.parametrize("query", ["film", None, q.Regex("sample", "(")], ids=repr)
def test_invalid_query_is_refused(db, query):
    with pytest.raises(RefusedError, match=r"is not a query|is invalid"):
        db.v2.search(query)


def test_latest_runs_include_one_that_was_just_stored(any_catalog):
    for count in (1, 2):
        run = compose_run()
        any_catalog.insert("start", run.start_doc)
        any_catalog.insert("stop", run.compose_stop())
        assert (len(any_catalog.v2), get_scan_ids(any_catalog[-1:])) == (count, [count])


def test_server_node_without_start_document_is_skipped(server_catalog, caplog):
    server_catalog.v3.create_container("notes")
    fill_catalog(server_catalog)
    assert get_scan_ids(server_catalog()) == [1, 2, 3, 4, 5]
    assert "The node 'notes'" in caplog.text
    with pytest.raises(StorageError, match="has no start document"):
        server_catalog["notes"]


def test_uid_prefix_is_found_on_a_server_without_key_like(server_catalog):
    fill_catalog(server_catalog)
    server_catalog.v3.context.server_info.queries.remove("key_like")
    assert server_catalog["3f9b"].uid == UIDS[1]
