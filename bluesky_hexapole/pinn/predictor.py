"""A trained network, run in NumPy: from a defect to its nucleation field, and back."""

import math
import os
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from ..arrays import Array, finite, number
from ..errors import DataError, RefusedError
from .domains import grid
from .materials import Material, material_named
from .network import integrals, trial
from .problems import PROBLEMS, Defect, Problem, Tags, problem_named

FORMAT_VERSION = 1
_POINTS_AT_ONCE = 2048
"""Queries are answered in pieces of about this size, which stay in the processor's cache."""


@dataclass(frozen=True)
class DefectSize:
    """A defect's radius or half-width in nm, with the range that the field's error allows.

    `low` is 0, or `high` infinite, where that range runs past the sizes that were trained.
    """

    radius: float
    low: float
    high: float

    def __str__(self) -> str:
        low = f"{self.low:.4g} nm" if self.low else "below the trained sizes"
        high = f"{self.high:.4g} nm" if math.isfinite(self.high) else "above the trained sizes"
        return f"{self.radius:.4g} nm (from {low} to {high})"


class NucleationPredictor:
    """Answers for one family of defects. Get one from `load` or from `train`.

    Tags are given by name, as scalars or as arrays that broadcast together. One outside its
    trained range is refused. `history` is the held-out loss through the training.
    """

    def __init__(
        self, problem: Problem, layers: Sequence[Array], history: Sequence[float] = ()
    ) -> None:
        self.problem = problem
        self.layers = [np.asarray(layer, float) for layer in layers]
        self.history = np.asarray(history, float)
        self._grid = grid(problem.domain, 2)

    def __repr__(self) -> str:
        return f"<NucleationPredictor {self.problem.name}: {self.problem.ranges()}>"

    def eigenvalue(self, **tags: Any) -> Any:
        """The lowest eigenvalue: for a defect, the nucleation field over 2K/Ms.

        It is the trial function's Rayleigh quotient, so it errs on the high side.
        """
        quotient = self._each(self.problem.checked(tags), self._quotient)
        return np.minimum(quotient, self.problem.ceiling)

    def eigenfunction(self, position: Any, /, **tags: Any) -> Array:
        """The lowest mode, positive and scaled so that ∫mφ² = 1 with lengths in defect radii.

        Parameters
        ----------
        position
            Distances from the defect's middle, in defect radii. For the spheroid, the last axis
            holds the distances from its axis and along it.

        Returns
        -------
        numpy.ndarray
            The tags' shape followed by the positions'. NaN for a defect too weak to hold a mode.
        """
        domain = self.problem.domain
        points = domain.points(finite(position, "position", "dimensionless"))
        flat = points.reshape(-1, points.shape[-1])

        def modes(some: Tags) -> Array:
            energy, norm = self._integrals(some)
            norm = np.where(energy / norm < self.problem.ceiling, norm, np.nan)
            stretch = np.stack(np.broadcast_arrays(*domain.stretch(some)), -1)
            nodes = domain.at(flat / stretch[..., None, :])
            cases = self.problem.cases(some, nodes.radius)
            value, _ = trial(np, self.layers, nodes, cases, domain.plain)
            return np.asarray(np.abs(value) / np.sqrt(norm)[:, None])

        values = self._each(self.problem.checked(tags), modes, len(flat))
        return values.reshape(values.shape[:-1] + points.shape[:-1])

    def field(self, material: str | Material, radius: Any, **tags: Any) -> Any:
        """The nucleation field in mT, for a field along the easy axis and no stray field.

        Parameters
        ----------
        material
            The host, or the name of a preset.
        radius
            The defect's radius or half-width in nm. It takes the place of the tag r0.
        """
        material = material_named(material)
        radius = finite(radius, "radius", "nm")
        low, high = self.radii(material)
        outside = radius[(radius < low * (1 - 1e-13)) | (radius > high * (1 + 1e-13))]
        if outside.size:
            raise RefusedError(
                f"radius is {outside[0]:.6g} nm; in {material}, the {self.problem.name} network is "
                f"trained from {low:.6g} to {high:.6g} nm and does not extrapolate."
            )
        if "r0" in tags:
            raise RefusedError("The radius in nm sets r0; leave r0 out.")
        reduced = self.eigenvalue(r0=radius / material.wall_parameter, **tags)
        return material.anisotropy_field * reduced

    def radii(self, material: str | Material) -> tuple[float, float]:
        """The smallest and largest radius, in nm, that the network knows in `material`."""
        if not isinstance(self.problem, Defect):
            raise RefusedError(f"{self.problem.name} is no magnetic defect; use eigenvalue().")
        tag, unit = self.problem.tags["r0"], material_named(material).wall_parameter
        return tag.low * unit, tag.high * unit

    def size(self, material: str | Material, field: Any, error: Any, **tags: Any) -> DefectSize:
        """The defect that nucleates at a measured field.

        Parameters
        ----------
        material
            The host, or the name of a preset. Its constants are taken as exact.
        field, error
            The size of the measured field and its error, in mT.
        tags
            One number for each tag but r0.

        Raises
        ------
        DataError
            If no trained size nucleates at that field, or more than one does.
        """
        material = material_named(material)
        field, error = number(field, "field", "mT", 0), number(error, "error", "mT", 0)
        tags = {name: number(value, name, "dimensionless") for name, value in tags.items()}
        radii = np.geomspace(*self.radii(material), 33)
        fields = self.field(material, radii, **tags)
        unfit = f"No single {self.problem.name} size fits {field:.4g} mT in {material}"
        if field >= material.anisotropy_field:
            raise DataError(
                f"{unfit}: even the flawless magnet nucleates at 2K/Ms = "
                f"{material.anisotropy_field:.4g} mT."
            )
        if not fields.min() <= field <= fields.max():
            raise DataError(
                f"{unfit}: radii from {radii[0]:.4g} to {radii[-1]:.4g} nm nucleate from "
                f"{fields[0]:.4g} to {fields[-1]:.4g} mT."
            )

        def crossings(level: float) -> list[float]:
            above = fields > level if level < fields.max() else fields >= level
            return [
                brentq(lambda r: self.field(material, r, **tags) - level, *radii[i : i + 2])
                for i in np.flatnonzero(above[:-1] != above[1:])
            ]

        best = crossings(field)
        if len(best) != 1:
            raise DataError(f"{unfit}: {', '.join(f'{r:.4g} nm' for r in best)} all do.")
        ends = [*best, *crossings(field - error), *crossings(field + error)]
        open_ended = np.abs(fields[[0, -1]] - field) <= error
        return DefectSize(
            best[0], 0.0 if open_ended[0] else min(ends), math.inf if open_ended[1] else max(ends)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights as plain arrays. The problem's definition stays in your code."""
        arrays: dict[str, Any] = {f"layer_{i}": layer for i, layer in enumerate(self.layers)}
        with Path(path).open("wb") as file:
            np.savez(
                file,
                version=FORMAT_VERSION,
                problem=self.problem.name,
                history=self.history,
                fingerprint=self._fingerprint(),
                **arrays,
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str], problem: str | Problem | None = None) -> Self:
        """Load shipped weights by name, or a file that `save` wrote.

        Parameters
        ----------
        path
            "planar", "sphere", "grain_boundary", "spheroid" or "toy"; or a file.
        problem
            The definition that the file was trained on, unless it is one of those.
        """
        source: Any = files(__package__) / f"weights/{path}.npz" if path in PROBLEMS else Path(path)
        if not source.is_file():
            raise RefusedError(f"{path} is neither a file nor one of {', '.join(PROBLEMS)}.")
        try:
            with source.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                version = int(stored["version"])
                if version != FORMAT_VERSION:
                    raise ValueError(f"its format is {version} and we read {FORMAT_VERSION}")
                name, fingerprint = str(stored["problem"]), stored["fingerprint"].astype(float)
                depth = sum(key.startswith("layer_") for key in stored)
                layers = [stored[f"layer_{i}"].astype(float) for i in range(depth)]
                history = stored["history"].astype(float).tolist()
        except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise DataError(f"{path} is no file of nucleation weights: {error}.") from None
        if problem is None and name not in PROBLEMS:
            raise RefusedError(f"{path} holds only weights; give problem=, the {name!r} defect.")
        predictor = cls(problem_named(problem or name), layers, history)
        if not predictor._matches(fingerprint):
            raise DataError(
                f"{path} was trained on {name!r} with other coefficients, tags or domain than the "
                f"{predictor.problem.name!r} given now. Train it again."
            )
        return predictor

    def _fingerprint(self) -> Array:
        """A few quotients, which change if the problem or a weight does."""
        fractions = np.linspace([0] * len(self.problem.tags), 1, 5) ** (
            1 + np.arange(len(self.problem.tags))
        )
        return self._quotient(self.problem.spread(fractions))

    def _matches(self, fingerprint: Array) -> bool:
        try:
            return np.allclose(self._fingerprint(), fingerprint, rtol=1e-9, atol=1e-12)
        except ValueError, IndexError:  # The layers have the wrong shape for this problem.
            return False

    def _integrals(self, tags: Tags) -> tuple[Array, Array]:
        cases = self.problem.cases(tags, self._grid.radius)
        return integrals(np, self.layers, self._grid, cases, self.problem.domain.plain)

    def _quotient(self, tags: Tags) -> Array:
        energy, norm = self._integrals(tags)
        return energy / norm

    def _each(self, tags: Tags, answer: Callable[[Tags], Array], *width: int) -> Array:
        """`answer`, which gives `width` values a case, for tags of any shape."""
        shape = next(iter(tags.values())).shape if tags else ()
        flat = {name: values.ravel() for name, values in tags.items()}
        answers = np.empty((math.prod(shape), *width))
        step = math.ceil(_POINTS_AT_ONCE / max((self._grid.radius.size, *width)))
        for start in range(0, len(answers), step):
            piece = slice(start, start + step)
            answers[piece] = answer({name: values[piece] for name, values in flat.items()})
        return answers.reshape(shape + width)
