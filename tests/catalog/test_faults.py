"""Kills, full disks, moved folders and other processes."""

import errno
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import numpy as np
import pytest
from ophyd import sim

from bluesky_hexapole.catalog import _writer, open_catalog, read_run
from bluesky_hexapole.errors import StorageError
from tests.catalog.synthetic import samples, store, sweep

PRELUDE = """
import os, sys, time
from event_model import compose_run
from bluesky_hexapole.catalog import open_catalog

def run(points, pause=0, stop=True):
    made = compose_run(metadata={"scan_id": 1})
    db.insert("start", made.start_doc)
    about = {"dtype": "integer", "shape": [], "source": ""}
    stream = made.compose_descriptor("primary", {"n": about})
    db.insert("descriptor", stream.descriptor_doc)
    for n in range(points):
        db.insert("event", stream.compose_event({"n": n}, {"n": 0}))
        if pause:
            print(n, flush=True)
            time.sleep(pause)
    if stop:
        db.insert("stop", made.compose_stop())
"""


@contextmanager
def client(folder, script, before=""):
    code = f"{PRELUDE}{before}\ndb = open_catalog(sys.argv[1])\n{script}"
    command = [sys.executable, "-c", code, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_kill_loses_at_most_two_seconds_and_no_earlier_run(tmp_path):
    def stored():
        return len(db[2].table()) if len(db.v2) > 1 else 0

    with client(tmp_path, "run(50); run(10**6, pause=0.02)") as process:
        inserted = 1 + int(process.stdout.readline())
        db = open_catalog(tmp_path)
        while inserted < 131 and (inserted % 10 or stored() < 31):
            inserted = 1 + int(process.stdout.readline())
        process.kill()
        inserted += len(process.stdout.readlines())
    with db:
        assert (len(db[1].table()), db[1].stop["exit_status"]) == (50, "success")
        kept = list(db[2].table()["n"])
        assert kept == list(range(len(kept)))
        assert len(kept) >= max(31, inserted - 100)
        assert db[2].stop == {}
        assert store(db, sweep(samples(1), scan_id=1)).start["scan_id"] == 3


def test_two_processes_share_a_catalogue_and_exit_without_closing(tmp_path):
    script = "[run(5) for _ in range(20)]; run(5, stop=False); sys.exit(child and os.wait()[1] > 0)"
    with client(tmp_path, script, before="child = os.fork()") as process:
        assert process.wait() == 0
    with open_catalog(tmp_path) as db:
        assert sorted(header.start["scan_id"] for header in db) == list(range(1, 43))
        assert all(list(header.table()["n"]) == [0, 1, 2, 3, 4] for header in db)


def test_a_file_cut_anywhere_gives_whole_blocks(catalog, tmp_path):
    columns = samples(40)
    store(catalog, sweep(columns, rows=10))
    (file,) = (tmp_path / "runs").glob("*.run")
    content = file.read_bytes()
    lengths = set()
    for end in np.linspace(len(content) * 0.3, len(content) - 1, 40, dtype=int):
        file.write_bytes(content[:end])
        kerr = read_run(catalog[-1])["kerr"]
        np.testing.assert_array_equal(kerr, columns["kerr"][: len(kerr)])
        assert catalog[-1].stop == {}
        lengths.add(len(kerr))
    assert lengths == {10, 20, 30, 40}
    file.write_bytes(content + bytes(4096))
    assert len(read_run(catalog[-1])) == 40


def test_damage_is_reported_and_confined_to_its_run(catalog, tmp_path):
    for _ in range(2):
        store(catalog, sweep(samples(600)))
    file = min((tmp_path / "runs").glob("*.run"))
    content = file.read_bytes()
    for position in (len(content) // 2, content.index(b"event\0") + 18):
        file.write_bytes(
            content[:position] + bytes([content[position] ^ 64]) + content[position + 1 :]
        )
        with pytest.raises(StorageError, match="damaged at byte"):
            read_run(catalog[1])
        assert len(read_run(catalog[2])) == 600
        assert len(catalog(since=0)) == 2
    file.unlink()
    assert [header.start["scan_id"] for header in catalog] == [2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:40] + bytes([content[40] ^ 64]) + content[41:],
        lambda content: b"X" + content[1:],
        lambda content: content[:50],
        lambda content: bytes(len(content)),
        lambda content: b"",
    ],
    ids=["document", "record_header", "truncated", "zeros", "empty"],
)
def test_damaged_start_document_affects_only_its_run(catalog, tmp_path, caplog, damage):
    uids = [store(catalog, sweep(samples(10), sample="Co film")).uid for _ in range(3)]
    (file,) = (tmp_path / "runs").glob("*_scan2_*.run")
    file.write_bytes(damage(file.read_bytes()))
    for find_runs in (
        catalog,
        lambda: list(catalog),
        lambda: catalog[-3:],
        lambda: catalog("film"),
        lambda: catalog(sample="Co film", since=0),
        lambda: catalog(**{"stop.exit_status": "success"}),
    ):
        caplog.clear()
        assert [header.uid for header in find_runs()] == uids[::2]
        (message,) = caplog.messages
        assert message.startswith(f"Skipping scan 2 (uid {uids[1]})")
    for key in (2, -2, uids[1]):
        with pytest.raises(StorageError, match="restore it from a copy"):
            catalog[key]
    assert store(catalog, sweep(samples(1))).start["scan_id"] == 4


@contextmanager
def files_limited_to(size):
    """The kernel cuts a write short and then refuses, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_reported_and_nothing_is_lost_once_there_is_room(catalog):
    store(catalog, sweep(samples(300)))
    columns = samples(60_000, seed=1)
    with files_limited_to(10_000_000):
        with pytest.raises(StorageError, match=os.strerror(errno.EFBIG)):
            store(catalog, sweep(columns))
        assert len(read_run(catalog[1])) == 300
        for use in (lambda: catalog[-1], catalog.close):
            with pytest.raises(StorageError, match="waits in memory"):
                use()
    np.testing.assert_array_equal(read_run(catalog[-1])["kerr"], columns["kerr"])
    assert catalog[-1].stop["exit_status"] == "success"


def test_a_full_disk_ends_the_run_and_refuses_the_next(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(_writer, "FLUSH_PERIOD", 0.02)

    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_catalog(tmp_path) as db:
        db.attach(engine)
        with monkeypatch.context() as full:

            def per_shot(detectors):
                yield from bps.one_shot(detectors)
                full.setattr(os, "fsync", no_room)

            with pytest.raises(StorageError, match="No space left"):
                engine(bp.count([sim.det], 1000, delay=0.01, per_shot=per_shot))
            motor = sim.SynAxis(name="motor")
            with pytest.raises(StorageError, match=r"Cannot start a run.*No space left"):
                engine(bp.scan([], motor, 1, 2, 2))
            assert motor.position == 0
        assert db[-1].stop["exit_status"] == "fail"
        assert 0 < len(db[-1].table()) == db[-1].stop["num_events"]["primary"] < 1000
        assert len(db.v2) == 1
        assert engine(bp.count([sim.det])) == (db[-1].uid,)


def test_inserting_events_does_not_wait_for_the_disk(tmp_path, monkeypatch):
    start, *middle, stop = sweep(samples(2000))
    with open_catalog(tmp_path) as db:
        db.insert(*start)
        syncs = []
        monkeypatch.setattr(os, "fsync", lambda _: syncs.append(time.time()))
        with db._writer._writing:  # As while the thread waits for a slow disk.
            for name, doc in middle:
                db.insert(name, doc)
            assert not syncs
            db.insert(*stop)
        assert len(syncs) == 1


def test_a_copy_reads_and_writes_its_own_files(tmp_path):
    original, copy, moved = tmp_path / "original", tmp_path / "a copy ü [1]", tmp_path / "moved"
    with open_catalog(original) as db:
        store(db, sweep(samples(300)))
    shutil.copytree(original, copy)
    with open_catalog(copy) as db:
        store(db, sweep(samples(500)))
    original.rename(moved)
    for folder, lengths in ((copy, [300, 500]), (moved, [300])):
        with open_catalog(folder) as db:
            assert [len(read_run(header)) for header in db] == lengths
    assert not original.exists()


def test_changing_directory_does_not_move_the_catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_catalog("runs") as db:
        monkeypatch.chdir(tmp_path / "runs")
        store(db, sweep(samples(1)))
    assert len(list(tmp_path.glob("runs/*.run"))) == 1


def test_what_cannot_be_opened_says_why(tmp_path):
    (tmp_path / "hexapole-catalog-v2").touch()
    with pytest.raises(StorageError, match=r"format 2.*Upgrade"):
        open_catalog(tmp_path)
    with pytest.raises(StorageError, match="Cannot open a catalogue in the folder"):
        open_catalog(tmp_path / "hexapole-catalog-v2")
    with pytest.raises(StorageError, match="no catalogue"):
        open_catalog(tmp_path / "misspelt", create=False)
    assert not (tmp_path / "misspelt").exists()
