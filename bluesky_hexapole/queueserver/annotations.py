"""Our plans as the queue server needs them: told which of their arguments are names of devices."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from bluesky.utils import MsgGenerator, is_plan
from bluesky_queueserver import parameter_annotation_decorator

from .. import plans
from ..errors import RefusedError

Plan = Callable[..., MsgGenerator[Any]]

_RUN = "the scan id or the uid of a stored run, or -1 for the latest."
# With a list of devices behind each type, a wrong name is refused when it is queued.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "detectors": {
        "annotation": "typing.List[Detector]",
        "devices": {"Detector": ["__READABLE__:?.*", "__FLYABLE__:?.*"]},
    },
    "magnet": {"annotation": "Magnet", "devices": {"Magnet": ["__MOTOR__:.*"]}},
    "reference": {"annotation": "Probe", "devices": {"Probe": ["__READABLE__:.*"]}},
    "path": {"annotation": "typing.List[typing.List[float]] | str"},
    "plan": {
        "annotation": "typing.Optional[Inner]",
        "plans": {"Inner": [":.*"]},
        "description": "The name of a plan that takes no arguments.",
    },
    "resume": {"annotation": "typing.List[int | str]", "description": f"Each is {_RUN}"},
    "run": {"annotation": "int | str", "description": f"It is {_RUN}"},
    "baseline": {"annotation": "int | str | None", "description": f"It is {_RUN}"},
}


def queueable_plans(db: Any = None) -> dict[str, Plan]:
    """Every plan of this package by name, for ``globals().update(...)`` in a start-up script.

    Parameters
    ----------
    db : Catalog, optional
        Where to look up the stored runs that some plans take.
    """
    public = {name: getattr(plans, name) for name in plans.__all__}
    return {name: _queueable(plan, db) for name, plan in public.items() if is_plan(plan)}


def _queueable(plan: Plan, db: Any) -> Plan:
    signature = inspect.signature(plan)

    @functools.wraps(plan)
    def queued(*args: Any, **kwargs: Any) -> MsgGenerator[Any]:
        # A queue item is plain data, which can hold neither a generator nor a stored run.
        bound = signature.bind(*args, **kwargs)
        given = bound.arguments
        if callable(given.get("plan")):
            given["plan"] = given["plan"]()
        for name in given.keys() & {"resume", "run", "baseline"}:
            given[name] = _stored(given[name], db)
        return (yield from plan(*bound.args, **bound.kwargs))

    parameters = {name: _PARAMETERS[name] for name in signature.parameters if name in _PARAMETERS}
    annotated: Plan = parameter_annotation_decorator({"parameters": parameters})(queued)
    return annotated


def _stored(key: Any, db: Any) -> Any:
    if isinstance(key, list):
        return [_stored(each, db) for each in key]
    if not isinstance(key, int | str):
        return key
    if db is None:
        raise RefusedError(f"Run {key!r} needs a catalogue to be in; give one to queueable_plans.")
    return db[key]
