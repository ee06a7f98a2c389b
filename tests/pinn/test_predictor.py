import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pint
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import qmc

from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.pinn import MATERIALS, PROBLEMS, Material, NucleationPredictor, Radial, Tag
from tests.pinn import answers

TOY, PLANAR, SPHERE, BOUNDARY, SPHEROID = map(NucleationPredictor.load, PROBLEMS)


def unseen(predictor, size):
    """Random tags, then every corner of the range."""
    tags = len(predictor.problem.tags)
    corners = np.indices([2] * tags).reshape(tags, -1).T
    return predictor.problem.spread(np.vstack([qmc.Halton(tags, rng=1).random(size), corners]))


def test_the_answers_agree_with_each_other():
    assert answers.planar(5, 0.5) == pytest.approx(0.62282857, abs=1e-8)
    assert answers.sphere(2, 1.387, 1.5) == pytest.approx(0.80115699, abs=1e-8)
    assert answers.grain_boundary(5, 0.5, 1, 1)[0] == pytest.approx(0.62282857, abs=2e-8)
    assert answers.spheroid(2, 1.387, 1.5, 1)[0] == pytest.approx(0.80115699, abs=2e-5)


def test_the_toy_is_pi_squared():
    x = np.linspace(0, 1, 41)
    assert TOY.eigenvalue() == pytest.approx(np.pi**2, abs=1e-7)
    assert TOY.eigenfunction(x) == pytest.approx(np.sqrt(2) * np.sin(np.pi * x), abs=1e-4)


@pytest.mark.parametrize(
    ("predictor", "answer", "size", "mean", "worst", "slack"),
    [
        (PLANAR, answers.planar, 2000, 2e-6, 1e-4, 1e-8),
        (SPHERE, answers.sphere, 2000, 4e-6, 1e-3, 1e-8),
        (BOUNDARY, lambda **tags: answers.grain_boundary(**tags)[0], 24, 1e-5, 1e-3, 1e-5),
        (SPHEROID, lambda **tags: answers.spheroid(**tags)[0], 16, 5e-4, 5e-3, 1e-4),
    ],
    ids=list(PROBLEMS)[1:],
)
def test_shipped_eigenvalues_are_true_and_err_high(predictor, answer, size, mean, worst, slack):
    tags = unseen(predictor, size)
    error = predictor.eigenvalue(**tags) - np.vectorize(answer)(**tags)
    assert abs(error).mean() < mean and abs(error).max() < worst
    assert error.min() > -slack


def test_the_knee_of_the_sphere():
    r0 = np.linspace(1.3, 1.7, 401)
    for m, a in [(1, 1), (1.387, 1.5)]:
        exact = answers.sphere(r0, m, a)
        assert SPHERE.eigenvalue(r0=r0, m=m, a=a) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("r0", [2, 4.5, 10])
def test_eigenfunctions(r0):
    z = np.linspace(-6, 6, 100)
    exact = answers.planar_mode(z, r0, 0.6)
    assert PLANAR.eigenfunction(z, r0=r0, dk=0.6) == pytest.approx(exact, abs=1e-3)
    exact = answers.sphere_mode(abs(z), r0, 1.3, 1.5)
    assert SPHERE.eigenfunction(z, r0=r0, m=1.3, a=1.5) == pytest.approx(exact, abs=2e-3)
    for predictor, answer, tags in [
        (BOUNDARY, answers.grain_boundary, {"dk": 0.8, "m": 0.7, "a": 0.4}),
        (SPHEROID, answers.spheroid, {"m": 1.2, "a": 1.8, "aspect": 2.5}),
    ]:
        _, nodes, exact = answer(r0, **tags)
        assert predictor.eigenfunction(nodes, r0=r0, **tags) == pytest.approx(exact, abs=1e-2)


def test_a_defect_too_weak_for_a_mode():
    assert SPHERE.eigenvalue(r0=1.2, m=1, a=1) == 1 == PLANAR.eigenvalue(r0=3, dk=0)
    assert np.isnan(SPHERE.eigenfunction([0, 1], r0=1.2, m=1, a=1)).all()


def test_shapes_broadcast():
    r0, dk = np.linspace(1, 10, 50)[:, None], [0.2, 0.5, 0.9]
    assert isinstance(PLANAR.eigenvalue(r0=3, dk=0.5), float)
    assert PLANAR.eigenvalue(r0=r0, dk=dk)[7, 2] == pytest.approx(answers.planar(r0[7, 0], 0.9))
    assert PLANAR.eigenvalue(r0=[], dk=0.5).shape == (0,)
    assert PLANAR.eigenfunction(np.zeros((4, 2)), r0=r0, dk=dk).shape == (50, 3, 4, 2)
    both = SPHEROID.eigenfunction([[0, 1], [1, 0]], r0=4, m=1, a=1, aspect=[0.5, 2])
    assert both[0, 0] < both[0, 1] and both[1, 0] > both[1, 1]


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"r0": 10.001, "dk": 0.5}, "r0 is 10.001.* from 1 to 10"),
        ({"r0": 3, "dk": [0.5, -0.1]}, "dk is -0.1.* from 0 to 1"),
        ({"r0": math.nan, "dk": 0.5}, "finite"),
        ({"r0": "3", "dk": 0.5}, "numbers"),
        ({"r0": 3}, r"dk \(0 to 1\)"),
        ({"r0": 3, "dk": 1, "m": 1}, "given r0, dk, m"),
        ({"r0": [1, 2], "dk": [0, 0.5, 1]}, "broadcast"),
    ],
)
def test_bad_tags_are_refused(tags, words):
    with pytest.raises(RefusedError, match=words):
        PLANAR.eigenvalue(**tags)


def test_physical_units():
    iron = MATERIALS["Fe"]
    assert (iron.anisotropy_field, iron.wall_parameter) == pytest.approx((56.47, 20.92), rel=1e-3)
    expected = 56.4706 * answers.sphere(100 / 20.9165, 1, 1)
    assert SPHERE.field("fe", 100, m=1, a=1) == pytest.approx(expected, rel=1e-5)
    units = pint.UnitRegistry()
    typed = Material(units("48 kJ/m**3"), units("1700 kA/m"), units("21 pJ/m"))
    assert SPHERE.field(typed, units("0.1 um"), m=1, a=1) == pytest.approx(expected, rel=1e-5)
    assert "nominal" in str(iron) and "nominal" not in str(typed)
    for preset in MATERIALS.values():
        assert SPHERE.field(preset, SPHERE.radii(preset), m=1, a=1).shape == (2,)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: SPHERE.field("Fe", 500, m=1, a=1), "500 nm.* 20.9165 to 209.165 nm"),
        (lambda: SPHERE.field("steel", 50, m=1, a=1), "choose Nd2Fe14B"),
        (lambda: SPHERE.field("Fe", 50, r0=2, m=1, a=1), "leave r0 out"),
        (lambda: TOY.field("Fe", 50), "no magnetic defect"),
        (lambda: Material(4.8e4, 2.1, 21e-12), "Ms is 2.1 A/m"),
        (lambda: Material(4.8e4, 1.7e6, 21), "A is 21 J/m"),
        (lambda: SPHEROID.eigenfunction([0, 1, 2], r0=2, m=1, a=1, aspect=1), "hold 2 numbers"),
        (lambda: NucleationPredictor.load("cube"), "planar, sphere"),
        (lambda: Tag(0, 1, log=True), "above 0"),
        (lambda: replace(PROBLEMS["planar"], tags={}), "needs a tag r0"),
    ],
)
def test_other_mistakes_are_named(attempt, words):
    with pytest.raises(RefusedError, match=words):
        attempt()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(r0=st.floats(1.2, 9), dk=st.floats(0.3, 1))
def test_a_size_matches_the_closed_form(r0, dk):
    iron = MATERIALS["Fe"]
    h = answers.planar(r0, dk)
    found = PLANAR.size(iron, h * iron.anisotropy_field, 1e-3 * iron.anisotropy_field, dk=dk)
    fields = h + np.array([0, 1e-3, -1e-3])
    exact = iron.wall_parameter * np.sqrt(1 - fields) / (dk - 1 + fields)
    assert (found.radius, found.low, found.high) == pytest.approx(exact, rel=1e-4)


def test_a_size_at_either_end_of_the_range_is_open_ended():
    small, large = PLANAR.radii("Fe")
    found = PLANAR.size("Fe", PLANAR.field("Fe", 1.001 * small, dk=1), 0.5, dk=1)
    assert found.low == 0 and small < found.high < 1.1 * small
    found = PLANAR.size("Fe", PLANAR.field("Fe", 0.999 * large, dk=1), 0.1, dk=1)
    assert found.high == math.inf and "above the trained sizes" in str(found)
    assert SPHERE.size("Fe", 56.4, 0.2, m=1, a=1).low == 0


@pytest.mark.parametrize(
    ("field", "words"), [(60, "flawless"), (2, "nucleate from 56.47 to 4.594 mT"), (0, "radii")]
)
def test_no_size_fits(field, words):
    with pytest.raises(DataError, match=words):
        SPHERE.size("Fe", field, 0.1, m=1, a=1)


def test_weights_are_saved_under_the_name_given(tmp_path):
    SPHERE.save(tmp_path / "mine.weights")
    again = NucleationPredictor.load(tmp_path / "mine.weights")
    assert again.eigenvalue(r0=3, m=1, a=1) == SPHERE.eigenvalue(r0=3, m=1, a=1)


@pytest.mark.parametrize(
    "change",
    [
        {"coefficients": lambda z, r0, dk: (1, 1 - dk * np.exp(-(z**2)), 1)},
        {"tags": {"r0": Tag(1, 20, log=True), "dk": Tag(0, 1)}},
        {"domain": Radial(2)},
        {"domain": Radial(1, sharp=True)},
    ],
)
def test_weights_do_not_load_beside_another_definition(change):
    with pytest.raises(DataError, match="Train it again"):
        NucleationPredictor.load("planar", replace(PROBLEMS["planar"], **change))


def test_damaged_and_foreign_files(tmp_path):
    path = tmp_path / "weights.npz"
    PLANAR.save(path)
    whole, stored = path.read_bytes(), dict(np.load(path))
    for content in (b"", b"r0,dk\n", whole[:3000], whole[:1500] + bytes(50) + whole[1550:]):
        path.write_bytes(content)
        with pytest.raises(DataError, match="no file of nucleation weights"):
            NucleationPredictor.load(path)
    for change, words in [
        ({"version": 2}, "format is 2"),
        ({"layer_0": np.array([print], object)}, "pickle"),
        ({"layer_1": stored["layer_1"] * 1.01}, "Train it again"),
    ]:
        np.savez(path, **stored | change)
        with pytest.raises(DataError, match=words):
            NucleationPredictor.load(path)


def test_predicting_needs_no_heavy_library():
    code = (
        "import sys; from bluesky_hexapole.pinn import NucleationPredictor as P;"
        "P.load('planar').size('Fe', 20, 0.1, dk=1);"
        "print({'tensorflow', 'bluesky', 'matplotlib', 'event_model'} & set(sys.modules));"
        "from bluesky_hexapole.pinn import NucleationCallback; print('tensorflow' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert printed.stdout.split() == ["set()", "False"], printed.stderr
