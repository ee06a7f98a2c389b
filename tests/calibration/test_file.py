"""The calibration file. `test_networks.py` takes the other three models through it."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from bluesky_hexapole import Calibration, Suggester
from bluesky_hexapole.errors import DataError, StorageError
from bluesky_hexapole.paths.training import FAMILIES
from tests.calibration import trials
from tests.calibration.rig import DT

PATHS = [trials.paths(family, 1, radius=38)[0] for family in FAMILIES]


@pytest.fixture
def altered(kept, tmp_path):
    """Makes a copy of a good file with some arrays, or some entries of its header, replaced."""

    def alter(header=(), arrays=()):
        with np.load(kept["memory"]) as archive:
            parts = dict(archive)
        parts["header"] = json.dumps(json.loads(str(parts["header"])) | dict(header))
        parts = {name: part for name, part in (parts | dict(arrays)).items() if part is not None}
        np.savez(tmp_path / "altered.npz", **parts)
        return tmp_path / "altered.npz"

    return alter


def test_a_file_and_a_text_give_back_the_same_calibration(one_magnet, tmp_path):
    calibration = one_magnet.memory
    calibration.save(tmp_path / "magnet")
    assert [path.name for path in tmp_path.iterdir()] == ["magnet"]
    for loaded in (
        Calibration.load(tmp_path / "magnet"),
        Calibration.from_text(calibration.to_text()),
    ):
        assert loaded.summary == calibration.summary
        assert Suggester(loaded).uncertainty == Suggester(calibration).uncertainty
        np.testing.assert_array_equal(
            Suggester(loaded).suggest(PATHS[-1], DT), Suggester(calibration).suggest(PATHS[-1], DT)
        )


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_still_gives_the_true_field(kept, one_magnet, version):
    calibration = Calibration.load(kept["memory"].with_name(f"format-{version}-memory.npz"))
    assert abs(trials.ideal_feedback(one_magnet.quiet, calibration, PATHS)).mean() < 0.02
    assert abs(trials.first_pass(one_magnet.quiet, calibration, PATHS)).mean() < 0.05


def test_a_file_of_format_1_answers_as_it_did_and_survives_being_saved_again(kept):
    old = Calibration.load(kept["memory"])
    path = np.linspace([(0, 0, 0), (30, -10, 5)], [(30, -10, 5), (-8, 4, 12)], 100, axis=1)
    path = path.reshape(-1, 3)
    for calibration in (old, Calibration.from_text(old.to_text())):
        drive = Suggester(calibration).suggest(path, DT).drive[-1]
        field = Suggester(calibration).ingest(old.hall_zero + 0.003 * path, DT)[-1]
        # What release 0.1.0 gave.
        np.testing.assert_allclose(drive, (-0.419267, 0.799025, -0.095352), atol=1e-5)
        np.testing.assert_allclose(field, (1.916737, -8.859862, 3.903615), atol=1e-5)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(pdh, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (target := tmp_path / "magnet.npz").write_bytes(b"the old one")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        pdh.save(target)
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_bytes() == b"the old one"


def test_a_cut_or_corrupted_file_is_refused_or_unharmed(kept, tmp_path):
    good, random = kept["memory"].read_bytes(), np.random.default_rng(0)
    expected = Suggester(Calibration.load(kept["memory"])).suggest(PATHS[0], DT)
    path = tmp_path / "damaged.npz"
    for place in (0, *random.integers(len(good), size=25), *range(len(good) - 1500, len(good), 47)):
        path.write_bytes(good[:place])
        with pytest.raises(DataError, match="damaged"):
            Calibration.load(path)
        path.write_bytes(good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :])
        try:
            loaded = Calibration.load(path)
        except DataError:
            continue
        np.testing.assert_array_equal(Suggester(loaded).suggest(PATHS[0], DT), expected)


def test_an_array_whose_header_cannot_be_parsed_is_refused(kept, tmp_path):
    with zipfile.ZipFile(kept["memory"]) as good, zipfile.ZipFile(tmp_path / "a.npz", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(b"}", b"(", name == "outline.npy"))
    with pytest.raises(DataError, match="damaged"):
        Calibration.load(tmp_path / "a.npz")


def test_damage_that_shortens_an_array_is_refused(altered):
    path = altered(arrays={"outline": np.ones((900, 3))})
    path.write_bytes(path.read_bytes().replace(b"(900, 3)", b"(100, 3)"))
    with pytest.raises(DataError, match=r"outline\.npy does not match its checksum"):
        Calibration.load(path)


@pytest.mark.parametrize(
    ("header", "arrays", "says"),
    [
        ({"version": 3}, {}, "version 3, and this bluesky-hexapole reads up to version 2"),
        ({"version": 2}, {}, "field_map.guide' is missing"),
        ({"format": "weights"}, {}, "its format is 'weights'"),
        ({"model": "gru"}, {}, "its model is 'gru'"),
        ({}, {"drive_map.mix": None}, "drive_map.mix' is missing"),
        ({}, {"field_map.weights": np.zeros((3, 5))}, "do not fit together"),
        ({}, {"hall_zero": np.full(3, np.nan)}, "hall_zero has the wrong shape or is not finite"),
        ({}, {"field_map.cells": 1.0}, "damaged"),
        ({}, {"field_map.cells": np.zeros((7, 288))}, "do not fit together"),
        ({}, {"drive_map.lead": np.zeros(1)}, "do not fit together"),
        ({}, {"field_map.frame": np.zeros((3, 3))}, "cannot be inverted"),
        ({}, {"max_field": 0.0}, "range"),
        ({}, {"outline": np.zeros(3_000_000)}, "holds over 20,000,000 bytes"),
    ],
)
def test_a_foreign_file_is_refused_with_the_cause(altered, header, arrays, says):
    with pytest.raises(DataError, match=says):
        Calibration.load(altered(header, arrays))


def test_a_second_layer_is_never_dropped_in_silence(one_magnet):
    with pytest.raises(ValueError, match="do not fit together"):
        replace(one_magnet.memory.field_map, guide=np.zeros((0, 0)))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"absent\.npz: No such file"):
        Calibration.load(tmp_path / "absent.npz")


def test_loading_never_unpickles(altered, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (plain := tmp_path / "plain.npz").write_bytes(pickle.dumps(Trap()))
    for path in (plain, altered(arrays={"outline": np.array([Trap()])})):
        with pytest.raises(DataError, match="not a calibration"):
            Calibration.load(path)
    assert not (tmp_path / "sprung").exists()


def test_running_a_model_never_imports_tensorflow(kept):
    script = """
import sys
from bluesky_hexapole import Calibration, Suggester
for path in sys.argv[1:]:
    suggester = Suggester(Calibration.load(path))
    print(suggester.ingest(suggester.suggest((10, 0, 0), 1.0).hall, 1.0).round())
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script, *kept.values()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("[10.") == 2
