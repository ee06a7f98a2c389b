import itertools
from dataclasses import replace

import numpy as np
import pytest

from bluesky_hexapole import pinn
from bluesky_hexapole.errors import DataError, RefusedError
from bluesky_hexapole.pinn import PROBLEMS, Defect, NucleationPredictor, Radial, Tag
from tests.pinn import answers

SMALL = {"hidden": (10, 10), "batch": 64, "progress": False}


def gaussian(r, r0, dk):
    return 1, 1 - dk * np.exp(-(r**2)), 1


WIRE = Defect("wire", Radial(2), {"r0": Tag(2, 8, log=True), "dk": Tag(0.3, 1)}, gaussian)


def test_the_toy_from_scratch():
    toy = pinn.train("toy", seed=7, progress=False)
    assert 0 <= toy.eigenvalue() - np.pi**2 < 1e-7
    assert len(toy.history) < 40, "it should end early, once the quotient has settled"


def test_a_defect_of_ones_own_from_scratch(tmp_path):
    pinn.train(WIRE, steps=60, **SMALL).save(tmp_path / "wire.npz")
    with pytest.raises(RefusedError, match="give problem="):
        NucleationPredictor.load(tmp_path / "wire.npz")
    wire = NucleationPredictor.load(tmp_path / "wire.npz", problem=WIRE)
    for r0, dk in [(2, 0.5), (3.3, 0.9), (8, 0.3), (8, 1)]:
        h, r, mode = answers.radial(lambda r, r0=r0, dk=dk: gaussian(r, r0, dk), r0, 2)
        assert wire.eigenvalue(r0=r0, dk=dk) == pytest.approx(h, abs=2e-5)
        assert wire.eigenfunction(r, r0=r0, dk=dk) == pytest.approx(mode, abs=2e-2)


OWN = """
import numpy as np
from bluesky_hexapole.pinn import Defect, Radial, Tag

def profile(z, r0, dk):
    return 1, 1 - dk / np.cosh(z) ** 2, 1

DIP = Defect("dip", Radial(1), {"r0": Tag(1, 4), "dk": Tag(0.5, 1)}, profile)
"""


def test_training_ones_own_by_command(command, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    assert "20/20" in command("train mine.py:DIP --steps 20 --hidden 10 10 --batch 64")
    printed = command("field mine.py:DIP r0=2 dk=1")
    assert float(printed.removeprefix("h = ")) == pytest.approx(answers.planar(2, 1), abs=1e-4)
    assert "dip.npz exists" in command("train mine.py:DIP", 1)
    assert "no Defect called profile" in command("train mine.py:profile", 1)


def test_a_sharp_defect_with_unbound_members_keeps_the_upper_bound():
    sphere = pinn.train("sphere", seed=3, steps=60, **SMALL)
    r0 = np.linspace(1, 10, 91)
    error = sphere.eigenvalue(r0=r0, m=1.387, a=1.5) - answers.sphere(r0, 1.387, 1.5)
    assert error.min() > -1e-8 and error.mean() < 4e-5


def test_a_network_that_hides_a_jump_is_taken_back(monkeypatch):
    from bluesky_hexapole.pinn.training import _GaussNewton

    steps, honest = itertools.count(1), _GaussNewton.step

    def step(descent, *batch):
        honest(descent, *batch)
        if next(steps) == 10:  # Thirty times the gain turns each neuron into a step.
            descent.layers = [30 * descent.layers[0], *descent.layers[1:]]

    monkeypatch.setattr(_GaussNewton, "step", step)
    before, spoiled, after = pinn.train(WIRE, steps=15, **SMALL).history
    assert after < before < spoiled


def test_a_jump_that_the_nodes_cannot_see_is_an_error():
    hidden_jump = replace(WIRE, coefficients=lambda r, r0, dk: (1, 1 - dk * (r < 0.45), 1))
    with pytest.raises(DataError, match="Doubling the nodes"):
        pinn.train(hidden_jump, steps=10, **SMALL)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        (lambda r, r0, dk: (1 - 2 * dk * (r < 1), 1, 1), "above 0"),
        (lambda r, r0, dk: (1, np.where(r < 1, np.nan, 1), 1), "finite"),
        (lambda r, r0, dk: (1, dk, 1), "tend to the host's 1"),
        (lambda r, r0, dk: 1 - dk * np.exp(-r), "three"),
    ],
)
def test_unphysical_profiles_are_refused(profile, words):
    with pytest.raises(RefusedError, match=words):
        pinn.train(replace(WIRE, coefficients=profile))


def test_the_published_toy():
    toy = pinn.train_as_published("toy", progress=False)
    x = np.linspace(0, 1, 21)
    assert len(toy.history) == 100
    assert toy.eigenvalue() == pytest.approx(np.pi**2, abs=5e-4)
    assert toy.eigenfunction(x) == pytest.approx(np.sqrt(2) * np.sin(np.pi * x), abs=5e-3)


def test_the_published_recipe_in_a_box_stops_early_and_keeps_its_best_epoch():
    from bluesky_hexapole.pinn.paper import Box, Recipe

    # A particle in a cube with a constant potential, whose lowest eigenvalue is 3π² + lift.
    cube = replace(
        PROBLEMS["toy"], tags={"lift": Tag(0, 2)}, coefficients=lambda r, lift: (1, lift, 1)
    )
    recipe = Recipe(Box(0, 1, 3, walls=True), (8, 8), 2, 32, 512, rate=2e-2, patience=3)
    epochs = []
    found = pinn.train_as_published(
        cube, replace(recipe, least_gain=5e-3), progress=False, each_epoch=epochs.append
    )
    assert 7 < len(epochs) < recipe.epochs
    best = epochs[found.history.argmin()]
    assert found.eigenvalue(lift=1) == best.eigenvalue(lift=1)
    assert found.eigenvalue(lift=1) == pytest.approx(3 * np.pi**2 + 1, rel=1e-2)
