"""From a recording to a calibration."""

from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..arrays import Array, count
from ..errors import DataError, RefusedError
from ..lazy import quieten_tensorflow
from ..paths.training import enclosed_radius, outermost
from . import bounds
from .calibration import MODELS, Calibration
from .checks import check_numbers, check_recording
from .hysteresis import DriveMap, HysteresisMap
from .network import Network
from .recording import Recording
from .regression import Fitted, fit_maps, predict
from .samples import SPARSE, Samples, linear_fit, noise
from .summary import HeldOut, Summary

RECIPES = ("fast", "paper")


def fit(
    recording: Recording,
    model: str = "memory",
    *,
    recipe: str = "fast",
    seed: int = 0,
    steps: int | None = None,
) -> Calibration:
    """Learn how the field at the sample follows from the Hall probes.

    Every model holds out the same fifth of a recording, so their summaries can be compared.

    Parameters
    ----------
    recording
        If it has the drive, the calibration gets a drive map.
    model : {"memory", "pdh", "p", "linear"}
        Ours, or one of the paper's. "pdh" and "p" are trained with TensorFlow.
    recipe : {"fast", "paper"}
        How a network is trained. "paper" is Keras's defaults for 150 epochs, which can take hours.
    seed
        Draws a network's first weights.
    steps : int, optional
        How long a network trains: batches for the fast recipe, epochs for the paper's.

    Raises
    ------
    DataError
        If the recording cannot give a true calibration.
    """
    for name, value, choices in (("model", model, MODELS), ("recipe", recipe, RECIPES)):
        if value not in choices:
            raise RefusedError(f"{name} is {value!r}; choose from {', '.join(choices)}.")
    if not isinstance(recording, Recording):
        raise RefusedError(
            f"recording is a {type(recording).__name__}; give a Recording, as from Recording.read."
        )
    seed = count(seed, "seed", 0, 2**30)
    steps = None if steps is None else count(steps, "steps", 1, 200_000)
    check_recording(recording)
    time, hall, field, drive = recording.time, recording.hall, recording.field, recording.drive
    outline = outermost(field)
    max_field = enclosed_radius(outline)
    if max_field < 0.05 * abs(outline).max():
        raise DataError(
            "The recorded fields do not surround zero: in one direction they reach "
            f"{max_field:.2g} mT. Drive every coil both ways."
        )

    targets = field if drive is None else np.hstack([field, drive])
    samples = Samples.of(time, hall, targets, recording.degaussed)
    field_map: HysteresisMap | Network
    if model == "memory":
        samples, ((field_map, blind), *drive_maps) = _fit_maps(samples, drive)
        predicted = predict(blind, samples)
    else:
        drive_maps = [] if drive is None else _fit_maps(replace(samples, targets=drive), drive)[1]
        field_map = linear = _fit_linear(samples)
        if model != "linear":
            quieten_tensorflow()
            from .training import train_network

            field_map = train_network(linear, samples, model, recipe, seed, steps)
        predicted = _predict_held_out(field_map, samples)
    held_out = HeldOut(samples, field, predicted, 1.05 * max_field)
    drive_map = None if drive is None else _as_drive_map(*drive_maps[0], samples, drive)
    field_noise = float(min(noise(field).mean(), np.std((predicted - field)[samples.held_out])))
    covering = bounds.from_held_out(held_out, field_noise)
    if model == "memory":
        covering = bounds.for_memory(covering, samples, field_map.slope)
    elif model != "linear":
        plain = HeldOut(samples, field, _predict_held_out(linear, samples))
        covering = bounds.for_network(covering, plain)
    return Calibration(
        model=model,
        field_map=field_map,
        drive_map=drive_map,
        max_field=max_field,
        outline=outline,
        hall_zero=samples.zero,
        hall_noise=samples.hall_noise,
        error_bounds=covering,
        summary=Summary(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            source=recording.source,
            samples=len(recording),
            duration=np.minimum(samples.dt, 10 * samples.interval).sum(),
            error=abs(held_out.errors).mean(),
            error_by_magnitude=held_out.by_magnitude(),
            error_by_family=held_out.by_family(),
            field_noise=field_noise,
            drive_error=drive_map.error if drive_map else None,
        ),
    )


def fit_drive_map(time: Any, hall: Any, drive: Any, degaussed: Sequence[int] = ()) -> DriveMap:
    """Learn the drive that makes given Hall volts. This needs no reference probe.

    The arguments are as for `Recording`. See `Calibration.with_drive_map`.
    """
    rows = Recording(time, hall, hall, drive, degaussed)
    if rows.drive is None:
        raise DataError("drive is None; a drive map needs the drive of every row, in V.")
    check_numbers(rows)
    _check_coils(rows.hall, rows.drive)
    samples = Samples.of(rows.time, rows.hall, rows.drive, rows.degaussed)
    samples, (fitted,) = _fit_maps(samples, rows.drive)
    return _as_drive_map(*fitted, samples, rows.drive)


def _check_coils(hall: Array, drive: Array) -> None:
    spread = np.linalg.svd(drive - drive.mean(axis=0), compute_uv=False)
    if not spread[2] > 0.05 * spread[0]:
        raise DataError("The drive spans only a line or a plane. Drive each of the three coils.")
    matrix, offset = linear_fit(hall, drive)
    missed = (drive - hall @ matrix.T - offset).var(axis=0) / drive.var(axis=0)
    if missed.max() > 0.5:
        raise DataError(
            f"The Hall probes do not follow coil {'ABC'[missed.argmax()]}: they explain "
            f"{1 - missed.max():.0%} of its drive, and 50% is the least. That coil or its probe "
            "is dead."
        )


def _fit_maps(samples: Samples, drive: Array | None) -> tuple[Samples, list[Fitted]]:
    """Also corrects the noise, which sparse rows overstate: it is at most what the fit misses."""
    maps = fit_maps(samples, drive)
    if samples.interval > SPARSE:
        blind = maps[0].blind
        missed = (predict(blind, samples) - samples.targets[:, :3])[samples.held_out]
        most = np.std(missed @ np.linalg.inv(blind.slope).T, axis=0)
        if (most < samples.hall_noise / 2).any():
            samples = replace(samples, hall_noise=np.minimum(samples.hall_noise, most))
            maps = fit_maps(samples, drive)
    return samples, maps


def _as_drive_map(
    whole: HysteresisMap, blind: HysteresisMap, samples: Samples, drive: Array
) -> DriveMap:
    errors = HeldOut(samples, drive, predict(blind, samples)).errors
    parts = {each.name: getattr(whole, each.name) for each in fields(whole)}
    return DriveMap(**parts, error=float(np.sqrt(np.mean(errors**2))))


def _fit_linear(samples: Samples) -> Network:
    rows = ~samples.held_out
    volts, zero = linear_fit(samples.targets[rows, :3], samples.hall[rows])
    slope = np.linalg.inv(volts).astype(float)
    stride = 10 * samples.row_noise(slope)
    return Network(zero, slope, np.zeros((10, 0)), np.zeros((3, 0)), zero, stride)


def _predict_held_out(network: Network, samples: Samples) -> Array:
    parts = [
        network.start().follow(samples.hall[rows], samples.dt[rows]) for rows in samples.histories()
    ]
    return np.vstack(parts)
