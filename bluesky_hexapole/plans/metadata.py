"""The start document of our runs."""

import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..diagnostics.accuracy import reference_columns
from ..documents import PATH_KEY
from ..errors import RefusedError
from ..paths.geometry import FieldPath
from .protocols import Magnet, Metadata

OUTLINE = 256
LONGEST_ARGUMENT = 1000
LABEL_UNITS = {"signed_field": "mT", "angle": "degree"}
KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "detectors": (lambda value: isinstance(value, Collection), "a list of them, such as [det]"),
    "magnet": (lambda value: hasattr(value, "create_flyer"), "the Hexapole itself"),
    "reference": (lambda value: _is_reference(value), "a ReferenceProbe"),
    "md": (lambda value: isinstance(value, Mapping | None), "a dict"),
}


def described(name: str, arguments: dict[str, Any], md: Metadata = None) -> dict[str, Any]:
    """What every run says of its plan. `arguments` is the plan's `locals()` on entry."""
    _check_kinds({"md": md} | arguments)
    plan_args = {key: _plain(value) for key, value in arguments.items() if key != "md"}
    return {
        "plan_name": name,
        "plan_args": plan_args,
        "detectors": [detector.name for detector in arguments.get("detectors", ())],
        "motors": [arguments["magnet"].name],
    } | (md or arguments.get("md") or {})


def abscissa(path: FieldPath) -> str:
    """The column that a path is best plotted against."""
    if "direction" in path.about:
        return "signed_field"
    return "angle" if "angle" in path.labels else "time"


def label_units(path: FieldPath) -> dict[str, str]:
    names = {"cycle", "lead_in", "discard", "loop", *path.labels, abscissa(path)} - {"time"}
    return {name: LABEL_UNITS.get(name, "") for name in sorted(names)}


def path_description(magnet: Magnet, paths: Sequence[FieldPath], first: int) -> dict[str, Any]:
    outlines = np.concatenate([path.outline(max(16, OUTLINE // len(paths))) for path in paths])
    if len(outlines) > OUTLINE:
        outlines = FieldPath(outlines, {}, {}, None).outline(OUTLINE)
    return {
        PATH_KEY: {
            "magnet": magnet.name,
            "abscissa": abscissa(paths[0]),
            "outline": outlines.round(6).tolist(),
            "max_field": magnet.calibration.max_field if magnet.calibration else 0.0,
            "loops": [{"loop": loop} | path.about for loop, path in enumerate(paths, first)],
        }
    }


def _check_kinds(arguments: dict[str, Any]) -> None:
    """Arguments are easily given in the wrong order."""
    for name, (fits, kind) in KINDS.items():
        if name in arguments and not fits(arguments[name]):
            raise RefusedError(f"{name} is {reprlib.repr(_plain(arguments[name]))}; give {kind}.")


def _is_reference(value: Any) -> bool:
    parts = [getattr(value, part).name for part in getattr(value, "read_attrs", ())]
    return bool(parts) and sorted(parts) == reference_columns(value.name)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.size <= LONGEST_ARGUMENT else f"array {value.shape}"
    if isinstance(value, list | tuple):
        return [*map(_plain, value)] if len(value) <= LONGEST_ARGUMENT else reprlib.repr(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return getattr(value, "name", None) or repr(value)
