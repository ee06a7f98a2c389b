"""Each magnet is surveyed and fitted once. A test that plays one degausses it first."""

from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from bluesky_hexapole import Calibration, fit
from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from tests.calibration import trials
from tests.calibration.magnets import BoucWenMagnet, PlayMagnet
from tests.calibration.rig import Rig

MAGNETS = {
    "noisy Jiles-Atherton": partial(JilesAthertonMagnet, noise=0.25),
    "saturating Preisach": partial(PreisachMagnet, saturation=2),
    "play": PlayMagnet,
    "Bouc-Wen": BoucWenMagnet,
}
SEED = 200


@cache
def surveyed(name):
    rig = Rig(MAGNETS[name](seed=SEED))
    recording = rig.survey()
    quiet = trials.quiet_twin(rig, MAGNETS[name](seed=SEED, noise=0))
    return SimpleNamespace(rig=rig, quiet=quiet, recording=recording, memory=fit(recording))


@pytest.fixture(params=MAGNETS)
def magnet(request):
    return surveyed(request.param)


@pytest.fixture
def one_magnet():
    return surveyed("Bouc-Wen")


@pytest.fixture(scope="session")
def kept():
    """Of format 1, for the Bouc-Wen magnet. Never write a kept file anew: it must keep opening."""
    return {name: Path(__file__).with_name(f"format-1-{name}.npz") for name in ("memory", "pdh")}


@pytest.fixture(scope="session")
def pdh(kept):
    """Trained on the paper's triangles along 100 directions."""
    return Calibration.load(kept["pdh"]).with_drive_map(Calibration.load(kept["memory"]).drive_map)
