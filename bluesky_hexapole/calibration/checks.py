"""Refuse, with the reason, a recording that cannot give a true calibration.

Whatever the iron does, Hall volts and field follow each other to within its hysteresis. So each
side is judged by what the other predicts for it, and nothing depends on a probe's gain or offset.
"""

from itertools import combinations_with_replacement

import numpy as np

from ..arrays import Array, Indices, Mask, white_noise
from ..documents import DRIVE, FIELD, HALL
from ..errors import DataError
from .recording import Recording

MIN_SAMPLES = 100
MIN_FIELD = 0.5
"""mT. Remanence alone exceeds this, so a smaller field is in tesla or was read somewhere else."""
MAX_FIELD = 2500.0
"""mT. Iron saturates below this."""
MAX_DRIVE = 100.0
"""V. No analogue output reaches this."""
MIN_THICKNESS = 0.08
"""The fields' spread along their thinnest direction, as a share of that along their widest."""
LAG = 0.01
"""s. How far one probe may trail another."""


def check_recording(recording: Recording) -> None:
    """Raise a `DataError` that names the cause if `recording` cannot give a true calibration."""
    check_numbers(recording)
    distinct = _distinct_samples(recording)
    hall, field = recording.hall[distinct], recording.field[distinct]
    _check_glitches(recording, distinct)
    _check_reference(hall, field)
    _check_span(hall, field)
    _check_follows(hall, HALL, field, "the field", "That probe is dead or unplugged")
    _check_clipping(recording.hall, HALL, "V", recording.field, distinct)
    _check_clipping(recording.field, FIELD, "mT", recording.hall, distinct)
    _check_agreement(recording, distinct)
    _check_units(recording)
    if recording.drive is not None:
        cause = "That coil is open, or the column is not its drive"
        _check_follows(recording.drive[distinct], DRIVE, hall, "the Hall probes", cause)


def _columns(recording: Recording) -> dict[str, Array]:
    groups = {HALL: recording.hall, FIELD: recording.field, DRIVE: recording.drive}
    return {
        name: column
        for names, values in groups.items()
        if values is not None
        for name, column in zip(names, values.T, strict=True)
    }


def check_numbers(recording: Recording) -> None:
    time = recording.time
    if len(time) < MIN_SAMPLES:
        raise DataError(
            f"The recording has too few samples: {len(time)}. A calibration needs at least "
            f"{MIN_SAMPLES}."
        )
    for name, column in ({"time": time} | _columns(recording)).items():
        if (bad := np.flatnonzero(~np.isfinite(column))).size:
            raise DataError(
                f"{name} is NaN or infinite in {bad.size:,} of {len(time):,} samples, first at "
                f"sample {bad[0]}. Every value must be a finite number."
            )
    if (bad := np.flatnonzero(np.diff(time) <= 0)).size:
        before, after = time[bad[0] : bad[0] + 2]
        raise DataError(
            f"time {'runs backwards' if after < before else 'stands still'} at sample "
            f"{bad[0] + 1}, from {before:.15g} s to {after:.15g} s. It must always increase."
        )


def _distinct_samples(recording: Recording) -> Indices:
    """One sample for each place visited, so that a long hold weighs no more than a passage."""
    indices = np.arange(0, len(recording), 1 + len(recording) // 200_000)
    points = np.hstack([recording.hall[indices], recording.field[indices]])
    low, high = np.quantile(points, [0.001, 0.999], axis=0)
    cells = np.clip((points - low) / np.where(high > low, high - low, 1), 0, 1) * 31
    _, first = np.unique(cells.astype(np.int64) @ 32 ** np.arange(6), return_index=True)
    if len(first) < 20:
        raise DataError(
            f"The recording visits too few different fields: {len(first)}. Sweep all three coils."
        )
    return indices[np.sort(first)[:: 1 + len(first) // 4000]]


def _check_glitches(recording: Recording, distinct: Indices) -> None:
    for name, column in _columns(recording).items():
        low, middle, high = np.quantile(column[distinct], [0.02, 0.5, 0.98])
        worst = np.argmax(abs(column - middle))
        if abs(column[worst] - middle) > 20 * (high - low) > 0:
            raise DataError(
                f"{name} is {column[worst]:g} at sample {worst}, but lies mostly between "
                f"{low:.3g} and {high:.3g}. That is a glitch or an overload code, or the probe "
                "was dead for the rest of the recording."
            )


def _check_reference(hall: Array, field: Array) -> None:
    if _explained(field, hall).max() < 0.5:
        raise DataError(
            f"The field, which varies by {field.std(axis=0).max():.2g} mT, does not follow the "
            "Hall probes. The reference probe was not in place or not connected, the Hall probes "
            "are dead, or the coils were off."
        )


def _check_span(hall: Array, field: Array) -> None:
    _, spread, axes = np.linalg.svd(field - field.mean(axis=0), full_matrices=False)
    sizes = field.std(axis=0)
    if (
        sizes.max() > 7 * sizes.min()
        and _explained(field, hall).min() > 0.8
        and _thickness(hall) > 0.4
    ):
        raise DataError(
            f"{FIELD[sizes.argmax()]} varies {sizes.max() / sizes.min():.0f} times as much as "
            f"{FIELD[sizes.argmin()]}, though the Hall probes move alike in every direction. "
            "The field's columns are in different units."
        )
    if spread[2] < MIN_THICKNESS * spread[0]:
        line = spread[1] < MIN_THICKNESS * spread[0]
        shape, axis = ("line along", axes[0]) if line else ("plane normal to", axes[2])
        axis = np.round(axis * np.sign(axis[abs(axis).argmax()]), 2) + 0.0
        raise DataError(
            f"The fields span only a {shape} {tuple(axis.tolist())}: across it they vary by "
            f"{spread[2] / spread[0]:.1%} of their width, and {MIN_THICKNESS:.0%} is the least. "
            "Drive all three coils, and check that no axis of the reference probe is dead."
        )


def _thickness(points: Array) -> float:
    spread = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return float(spread[2] / spread[0]) if spread[0] else 0.0


def _check_follows(
    values: Array, names: tuple[str, ...], others: Array, others_name: str, cause: str
) -> None:
    explained = _explained(values, others)
    if explained.min() < 0.3:
        raise DataError(
            f"{names[explained.argmin()]} does not follow {others_name}: they share "
            f"{explained.min():.0%} of its variance, and 30% is the least. {cause}, or the "
            "reference probe was not in place throughout."
        )


def _check_clipping(
    values: Array, names: tuple[str, ...], unit: str, others: Array, distinct: Indices
) -> None:
    for name, column in zip(names, values.T, strict=True):
        noise = white_noise(column[:: 1 + len(column) // 200_000])
        for sign in (1, -1):
            if (railed := _railed(sign * column, noise, others, distinct)).size:
                raise DataError(
                    f"{name} is clipped at {np.median(column[railed]):.4g} {unit}: it stays there "
                    f"for {railed.size:,} samples, first at sample {railed[0]}, while the other "
                    "probes move on. Widen its input range, or drive less."
                )


def _railed(column: Array, noise: float, others: Array, distinct: Indices) -> Indices:
    """The samples that pile up at the top of `column` while `others` imply that it moves on."""
    top, span = column.max(), np.ptp(column)
    # A converter clips its noise too. A sensor or an amplifier clips before the noise is added.
    for band in (0.0, min(8 * noise, 0.02 * span)):
        at_top = column >= top - band
        rows, free = np.flatnonzero(at_top), distinct[~at_top[distinct]]
        if len(rows) < 6 or len(free) < 10:
            continue
        below = column[~at_top]
        if len(rows) < 3 * np.count_nonzero(below >= below.max() - band):
            continue
        weights = np.linalg.lstsq(_terms(others[free]), column[free])[0]
        excess = _terms(others[rows]) @ weights - top
        hysteresis = np.quantile(abs(_terms(others[free]) @ weights - column[free]), 0.99)
        low, high = np.quantile(excess, [0.05, 0.95])
        moved = high - low > max(0.01 * span, 6 * white_noise(excess))
        # Noise never repeats an extreme exactly, but a probe may truly have been held near one.
        repeats = not band and white_noise(below) > max(1e-4 * span, top - below.max())
        if moved and (repeats or high > 1.5 * hysteresis + 0.01 * span):
            return rows
    return np.zeros(0, np.intp)


def _check_agreement(recording: Recording, distinct: Indices) -> None:
    """The relation that holds for most of the recording holds for all of it."""
    time, field = recording.time, recording.field
    size = np.linalg.norm(field[distinct].std(axis=0))
    implied = _implied_field(recording, distinct, size)
    miss = np.linalg.norm(implied - field, axis=1)
    usual = np.median(miss[distinct])
    if usual > 0.35 * size:
        raise DataError(
            f"The field is typically {usual:.2g} mT from what the Hall probes imply, which is "
            f"{usual / size:.0%} of its size; 35% is the most. A probe was dead, clipped or not in "
            "place for much of the recording, or the columns are out of step."
        )
    allowed = max(5 * usual, 0.12 * size)
    odd = np.flatnonzero(miss > allowed)
    before = np.searchsorted(time, time[odd] - LAG)
    after = np.searchsorted(time, time[odd] + LAG, "right") - 1
    moves = [np.linalg.norm(side[after] - side[before], axis=1) for side in (field, implied)]
    odd = odd[miss[odd] > allowed + np.minimum(*moves)]
    if odd.size >= max(3, len(time) // 20_000) or (miss[odd] > size + allowed).any():
        raise DataError(
            f"{_stretch(time, odd)} the field is up to {miss[odd].max():.3g} mT from what the "
            f"Hall probes imply; elsewhere it is about {usual:.2g} mT. A Hall probe was dead or "
            "clipped there, or the reference probe was dead or not in place."
        )
    # Hysteresis averages out over a stretch. A probe that has slipped or turned does not.
    for rows in np.array_split(distinct, 6) if len(distinct) >= 600 else ():
        terms, misses = _terms(implied[rows]), field[rows] - implied[rows]
        steady = terms @ np.linalg.lstsq(terms, misses)[0]
        shift, rest = (np.sqrt(3 * np.mean(part**2)) for part in (steady, misses - steady))
        if shift > max(0.045 * size, 1.4 * rest) and _thickness(field[rows]) > 0.3:
            raise DataError(
                f"{_stretch(time, rows)} the field is consistently {shift:.2g} mT from what the "
                "same Hall volts give in the rest of the recording. The reference probe did not "
                "stay in place, or a probe's gain or offset changed."
            )


def _stretch(time: Array, rows: Indices) -> str:
    first, last = time[rows[[0, -1]]] - time[0]
    return f"From {first:.4g} s to {last:.4g} s (samples {rows[0]} to {rows[-1]})"


def _implied_field(recording: Recording, distinct: Indices, size: np.floating) -> Array:
    """The field as a cubic in the Hall volts, fitted to the samples that agree with each other."""
    hall = recording.hall - recording.hall[distinct].mean(axis=0)
    hall /= hall[distinct].std(axis=0)
    terms, field = _terms(hall[distinct], 3), recording.field[distinct]
    trusted = _majority(hall[distinct], field, size)
    # A little stiffness keeps the cubic sane where the trusted samples leave it free.
    stiffness = np.diag(np.repeat([1e-9, 1e-3], [4, 16])) * len(terms)
    for _ in range(3):
        # Samples in a plane agree with each other whatever the third direction does.
        trusted |= _thickness(hall[distinct][trusted]) < 0.5 * _thickness(hall[distinct])
        known = terms[trusted]
        weights = np.linalg.solve(known.T @ known + stiffness, known.T @ field[trusted])
        miss = np.linalg.norm(terms @ weights - field, axis=1)
        trusted = miss <= max(4 * np.median(miss), 0.1 * size)
    parts = np.array_split(hall, 1 + len(hall) // 20_000)
    return np.vstack([_terms(part, 3) @ weights for part in parts])


def _majority(hall: Array, field: Array, size: np.floating) -> Mask:
    """The samples near the linear map that suits most of them (least trimmed squares)."""
    terms, best = _terms(hall), np.full(len(hall), np.inf)
    everything = np.arange(len(hall))
    for chosen in (everything, *np.array_split(everything, 4)):
        for _ in range(5):
            weights = np.linalg.lstsq(terms[chosen], field[chosen])[0]
            miss = np.linalg.norm(terms @ weights - field, axis=1)
            chosen = np.flatnonzero(miss <= np.median(miss))
        best = min(best, miss, key=lambda misses: float(np.median(misses)))
    return np.asarray(best <= max(4 * np.median(best), 0.1 * size))


def _check_units(recording: Recording) -> None:
    swing = np.ptp(recording.field, axis=0).max() / 2
    if swing < MIN_FIELD:
        raise DataError(
            f"The field swings by only ±{swing:.2g} mT; the least is {MIN_FIELD:g} mT. If it is in "
            "tesla, give its unit as T. Otherwise the reference probe was not in place."
        )
    if swing > MAX_FIELD:
        raise DataError(
            f"The field swings by ±{swing:.0f} mT; iron poles give at most {MAX_FIELD:g} mT. If it "
            "is in G, Oe or µT, give its unit."
        )
    if recording.drive is not None and (peak := abs(recording.drive).max()) > MAX_DRIVE:
        raise DataError(
            f"The drive reaches {peak:.0f} V; the most is {MAX_DRIVE:g} V. If it is in mV, give "
            "its unit."
        )


def _terms(points: Array, degree: int = 1) -> Array:
    """The terms of a polynomial in three variables: the constant, the linear ones, and so on."""
    products: dict[tuple[int, ...], Array] = {(): np.ones(len(points))}
    for order in range(1, degree + 1):
        for axes in combinations_with_replacement(range(3), order):
            products[axes] = products[axes[:-1]] * points[:, axes[-1]]
    return np.array(list(products.values())).T


def _explained(values: Array, others: Array) -> Array:
    """The share of each column's variance that is linear in `others`."""
    values, others = _standardised(values), _standardised(others)
    return np.asarray((others @ np.linalg.lstsq(others, values)[0]).var(axis=0))


def _standardised(values: Array) -> Array:
    varies = np.ptp(values, axis=0) > 0
    return np.asarray((values - values.mean(axis=0)) / np.where(varies, values.std(axis=0), np.inf))
