"""Learning a magnet from its reference probe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bluesky.utils import MsgGenerator, plan

from ..arrays import count, number
from ..documents import Columns
from ..errors import RefusedError
from .metadata import described
from .paper import (
    PAPER_DIRECTIONS,
    PAPER_LABELS,
    can_steer,
    check_same_magnet,
    earlier_rows,
    earlier_runs,
    for_any_path,
    play_triangles,
)
from .protocols import Magnet, Metadata
from .surveying import (
    LABELS,
    in_background,
    install,
    play_stages,
    refuse_with_a_sample,
    survey_rate,
)
from .timed import recorded_run, refresh_state
from .upkeep import degauss

DEFAULT_MODELS = {"wander": "memory", "paper": "pdh"}


@plan
def calibrate(
    magnet: Magnet,
    reference: Any,
    *,
    protocol: str = "wander",
    model: str | None = None,
    max_field: float = 40.0,
    duration: float = 60.0,
    rate: float | None = None,
    directions: int = PAPER_DIRECTIONS,
    resume: Sequence[Any] = (),
    seed: int = 0,
    md: Metadata = None,
) -> MsgGenerator[str]:
    """Calibrate the magnet against a reference probe at the sample's place, then degauss it.

    It needs to know nothing of the magnet, and stops at low drive if the probe does not answer.
    The recording and the calibration are stored as a run, and the calibration is put in force.

    Parameters
    ----------
    magnet : Hexapole
    reference : ReferenceProbe
    protocol : str
        "wander", or "paper" for five triangles along each of many directions, taken twice.
        The paper's needs a `memory` calibration to steer by, and makes one first if need be.
    model : str, optional
        "memory", "pdh", "p" or "linear". By default "memory", or "pdh" for the paper's protocol.
    max_field : float
        The radius to calibrate, in mT. A magnet that falls short is calibrated as far as it goes.
    duration : float
        Seconds of magnet time, at 140 mT/s. Finding the reach and degaussing take about 21, and the
        wander at least a third, so under 32 s the whole takes longer than asked.
    rate : float, optional
        The usual rate in mT/s; parts of the wander are four times faster. By default 140, or a
        quarter of what the hardware allows.
    directions : int
        How many, in the paper's protocol.
    resume : list
        Stored runs of the paper's protocol that were cut short, such as ``[db[-1]]``. It goes on
        after their last finished direction, and fits all of them together.
    seed : int
        Draws the wander, and a network's first weights.
    md : dict, optional
    """
    resume, max_field = earlier_runs(resume), number(max_field, "max_field", "mT")
    about = described("calibrate", locals() | {"resume": [run.start["uid"] for run in resume]})
    from ..calibration import MODELS, Calibration, fit
    from ..diagnostics.survey import calibration_stages
    from ..recorded import to_recording

    if protocol not in DEFAULT_MODELS:
        raise RefusedError(f"protocol is {protocol!r}; choose 'wander' or 'paper'.")
    if (model := model or DEFAULT_MODELS[protocol]) not in MODELS:
        raise RefusedError(f"model is {model!r}; choose from {', '.join(MODELS)}.")
    if resume and protocol != "paper":
        raise RefusedError("Only protocol='paper' can resume; a wander takes a minute.")
    refuse_with_a_sample(magnet, "A calibration")
    paper, rate = protocol == "paper", survey_rate(magnet, rate)
    directions, seed = count(directions, "directions", 6, 2000), count(seed, "seed", 0, 2**30)
    yield from refresh_state(magnet)
    now = magnet.get_state()
    stages = calibration_stages(now.drive, now.limit, magnet.dt, max_field, duration, rate, seed)
    earlier = earlier_rows(resume, reference.name, directions, max_field)
    recorder = magnet.create_flyer([reference], LABELS | (PAPER_LABELS if paper else {}), keep=True)
    if paper and not can_steer(magnet.calibration, max_field):
        yield from calibrate(
            magnet, reference, max_field=max_field, duration=duration, rate=rate, seed=seed, md=md
        )
    if magnet.calibration:
        check_same_magnet(magnet.calibration, reference.name, earlier)

    def acquire() -> MsgGenerator[Columns | None]:
        if paper:
            triangles = (directions, max_field, rate, earlier)
            return (yield from play_triangles(magnet, reference.name, recorder, *triangles))
        played = yield from play_stages(magnet, stages, recorder, reference.name)
        return played[1] if played else None

    def fitted(columns: Columns, uid: str) -> Calibration:
        recording, guide = to_recording(columns, reference.name, uid), magnet.calibration
        if not paper or guide is None:
            return fit(recording, model, seed=seed)
        return for_any_path(fit(replace(recording, drive=None), model, seed=seed), guide)

    def body(uid: str) -> MsgGenerator[None]:
        if (columns := (yield from acquire())) is not None:
            calibration = yield from in_background(partial(fitted, columns, uid))
            yield from install(magnet, calibration)
            print(calibration, *calibration.cautions, sep="\n")
            yield from degauss(magnet)

    about = {"reference": reference.name, "protocol": protocol, "adaptive": not paper} | about
    return (yield from recorded_run(body, recorder, [reference], about))
