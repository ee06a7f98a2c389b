import re

import pytest
from matplotlib.image import imread


def first_number(text):
    return float(re.search(r"\d+\.\d+", text)[0])


def test_there_and_back(command):
    assert first_number(command("field planar r0=5 dk=1/2")) == pytest.approx(0.6228286, abs=2e-7)
    printed = command("field sphere m=1 --material Fe --radius 100 a=1")
    assert "nominal" in printed
    field = first_number(printed)
    printed = command(f"size sphere m=1 a=1 --material 48e3,1.7e6,21e-12 --field {field} --error 1")
    assert printed.startswith("radius 100 nm (from 96")


@pytest.mark.parametrize("tags", ["m=1.2", "m=1.2 a=1 --material Co"])
def test_the_map(command, tags):
    command(f"map sphere {tags} -o map.png")
    assert imread("map.png").std() > 0.05
    assert "--overwrite" in command(f"map sphere {tags} -o map.png", 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("field planar r0=30 dk=0.5", "from 1 to 10"),
        ("field planar r0=three dk=0.5", "TAG=NUMBER"),
        ("field planar radius=3 dk=0.5 --material Fe", "TAG=NUMBER"),
        ("field planar dk=0.5 --radius 50", "needs --material"),
        ("field planar r0=2 dk=0.5 --material 1,2", "K,Ms,A"),
        ("field cube r0=2", "choose toy, planar"),
        ("field absent.py:CUBE r0=2", "absent.py"),
        ("size planar dk=0.5 --material Fe --field 3 --error 0.1", "No single planar size"),
        ("field planar r0=3 dk=0.5 r0=4", "'r0=4'; give TAG=NUMBER once"),
        ("field planar r0=3 dk=1/0", "TAG=NUMBER"),
        ("field sphere --material Fe --radius 100 m=1", "also needs a (1 to 2)"),
        ("map spheroid m=1 -o map.png", "all but one of a (1 to 2), aspect"),
        ("map planar r0=2 -o map.png", "r0 left out"),
        ("map planar -o map.doc", ".png"),
    ],
)
def test_mistakes(command, words, message):
    assert message in command(words, 1)
