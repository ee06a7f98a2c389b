"""The host magnet's constants, which turn reduced fields and sizes into mT and nm."""

import math
from dataclasses import dataclass

from ..arrays import number
from ..errors import RefusedError

MU0 = 4e-7 * math.pi


@dataclass(frozen=True)
class Material:
    """A uniaxial magnet, in SI units. Pint quantities are converted.

    Parameters
    ----------
    K
        The anisotropy constant in J/m³.
    Ms
        The saturation magnetisation in A/m.
    A
        The exchange constant in J/m.
    name
        Stored with every result.
    nominal
        Whether these are typical values rather than your sample's. The presets are.
    """

    K: float
    Ms: float
    A: float
    name: str = "sample"
    nominal: bool = False

    def __post_init__(self) -> None:
        # Wide of any real magnet, but they catch Ms in tesla and A in pJ/m.
        limits = {"K": ("J/m**3", 0.1, 1e9), "Ms": ("A/m", 100, 1e7), "A": ("J/m", 1e-15, 1e-9)}
        for name, limit in limits.items():
            object.__setattr__(self, name, number(getattr(self, name), name, *limit))

    @property
    def anisotropy_field(self) -> float:
        """2K/Ms in mT: the nucleation field of the flawless magnet."""
        return 2e3 * self.K / self.Ms

    @property
    def wall_parameter(self) -> float:
        """√(A/K) in nm: the unit of the tag r0. A domain wall is π times as wide."""
        return 1e9 * math.sqrt(self.A / self.K)

    @property
    def polarisation(self) -> float:
        """μ0·Ms in mT."""
        return 1e3 * MU0 * self.Ms

    def __str__(self) -> str:
        return f"{self.name} (nominal values)" if self.nominal else self.name


MATERIALS = {
    name: Material(*constants, name, nominal=True)
    for name, constants in {
        "Nd2Fe14B": (4.9e6, 1.28e6, 8e-12),
        "Sm2Fe17N3": (8.6e6, 1.23e6, 12e-12),
        "Co": (5.2e5, 1.4e6, 30e-12),
        "Fe": (4.8e4, 1.7e6, 21e-12),
        "CoFeB": (2e3, 1.2e6, 15e-12),
        "permalloy": (200, 8.6e5, 13e-12),
    }.items()
}
"""Nominal room-temperature values. Iron is cubic, and a film's K depends on how it was grown."""


def material_named(material: str | Material) -> Material:
    if isinstance(material, Material):
        return material
    for name, preset in MATERIALS.items():
        if name.casefold() == str(material).casefold():
            return preset
    raise RefusedError(
        f"{material!r} is no preset; choose {', '.join(MATERIALS)}, or give Material(K, Ms, A)."
    )
