"""Experiments that set a calibration against a simulated magnet's true field.

The tests run them briefly, and `benchmarks/calibration.py` at length. Errors are (N, 3), in mT.
"""

import numpy as np

from bluesky_hexapole import Recording, Suggester
from bluesky_hexapole.paths.training import along, family_paths, fibonacci_directions
from tests.calibration.rig import DT, Rig, midpoints
from tests.control.loop import SteppedController

READING = 16
"""Rows in a reading of 40 ms."""


def paths(family, count, radius=39, seed=0, dt=DT):
    return family_paths(family, count, dt, radius, seed)


def quiet_twin(rig, magnet):
    """A rig for `magnet`, the one of `rig` without noise, which is degaussed in the same way."""
    twin = Rig(magnet)
    twin.stages = rig.stages
    return twin


def fresh(rig, calibration):
    """Degauss, and return a suggester that knows it."""
    rig.degauss()
    suggester = Suggester(calibration)
    suggester.ingest(rig.play(np.zeros((40, 3))).hall, rig.dt)
    return suggester


def played(rig, calibration, some_paths):
    """The rows of each path, played after a degauss with the suggested drive and no feedback."""
    parts = []
    for path in some_paths:
        rig.degauss()
        parts.append(rig.play(Suggester(calibration).suggest(path, rig.dt).drive))
    return parts


def first_pass(rig, calibration, some_paths):
    """The errors at the sample with the drive map alone."""
    parts = zip(played(rig, calibration, some_paths), some_paths, strict=True)
    return np.vstack([rows.true - midpoints(path) for rows, path in parts])


def estimated(calibration, parts):
    """The errors of the field that `ingest` gives for what `played` returned."""
    return np.vstack([Suggester(calibration).ingest(rows.hall, DT) - rows.true for rows in parts])


def ideal_feedback(rig, calibration, some_paths):
    """The errors at the sample if the Hall volts meet their targets, each path after a degauss.

    The probes of `rig` must have no noise. Each path is played three times, with a drive that
    learns from the time before, and the linear map accounts for what the volts still miss.
    """
    suggester, errors = Suggester(calibration), []
    for path in some_paths:
        aim = target = suggester.suggest(path, rig.dt).hall
        for _ in range(3):
            rig.degauss()
            rows = rig.play(suggester.drive_for(aim, rig.dt))
            missed = midpoints(target, calibration.hall_zero) - rows.hall
            aim = aim + midpoints(missed[::-1], missed[-1])[::-1]
        errors.append(rows.true + missed @ calibration.hall_to_field.T - midpoints(path))
    return np.vstack(errors)


def create_controller(rig, calibration):
    """Return the product's controller on the magnet of `rig`, at zero drive."""
    rig.degauss()
    return SteppedController(rig.magnet, calibration, drive=rig.drive)


def closed_loop(rig, calibration, some_paths, degauss_each):
    """The errors at the sample under the product's own feedback."""
    loop, errors = create_controller(rig, calibration), []
    for path in some_paths:
        if degauss_each or not errors:
            loop.degauss()
        errors.append(loop.sweep(np.vstack([np.zeros(3), path])) - midpoints(path))
    rig.drive = loop.state.drive
    return np.vstack(errors)


def scanned(loop, places):
    """The errors at the sample after a move to each place in turn."""
    return np.array([loop.move(place)[-1] - place for place in places])


def to_and_fro(place, step, count):
    return np.add(place, np.outer(np.arange(count) % 2, step))


def held(loop, place, gains):
    """The errors at the sample while a field is held and the coils' gains drift."""
    loop.move(place)
    errors = []
    for loop.rig.gain in gains:
        errors.append(loop.hold(200)[-1] - place)
    return np.array(errors)


def readings(rows):
    return rows[: len(rows) // READING * READING].reshape(-1, READING, 3).mean(axis=1)


def paper_recording(rig, calibration, directions):
    """The paper's triangles, straight in Hall volts and then in field, each after a degauss."""
    turns = np.outer([8, 16, 24, 32, 40], [1, -1]).ravel() * min(calibration.max_field / 40, 1)
    to_hall, suggester = np.linalg.inv(calibration.hall_to_field), Suggester(calibration)
    parts = []
    for way in fibonacci_directions(directions):
        path = along(np.outer([0, *turns, 0], way), 140 * rig.dt)
        for hall in (calibration.hall_zero + path @ to_hall.T, suggester.hall_for(path, rig.dt)):
            rig.degauss()
            parts.append(rig.play(suggester.drive_for(hall, rig.dt)))
    return _recording(parts, np.cumsum([0, *(len(part.time) for part in parts[:-1])]))


def cut_short(recording):
    """What is left of a survey without its degauss and the first 1000 rows after it."""
    rows = slice(recording.degaussed[0] + 1000, None)
    columns = (recording.time, recording.hall, recording.field, recording.drive)
    return Recording(*(column[rows] for column in columns))


def stepped(rig, calibration, points, seed=0):
    """A scan of straight legs in steps of 4 mT, with one 40 ms reading after each step."""
    random = np.random.default_rng(seed)
    corners = in_ball(random, points, 0.3, 1) * calibration.max_field
    places = along([np.zeros(3), *corners], 4.0)[:points]
    rig.degauss()
    legs = np.linspace([np.zeros(3), *places[:-1]], places, 13)[1:].swapaxes(0, 1)
    path = np.pad(legs, ((0, 0), (0, 2 * READING + 4), (0, 0)), "edge").reshape(-1, 3)
    rows = rig.play(Suggester(calibration).suggest(path, rig.dt).drive)
    columns = (readings(column)[2::3] for column in (rows.hall, rows.field, rows.drive))
    return Recording(np.arange(points), *columns)


def piece_dependence(calibration, hall):
    """How the estimate differs if Hall volts come in pieces, from none to many rows long."""
    cuts = np.sort(np.random.default_rng(0).integers(len(hall), size=len(hall) // 10))
    suggester = Suggester(calibration)
    pieces = [suggester.ingest(piece, DT) for piece in np.split(hall, cuts)]
    return np.vstack(pieces) - Suggester(calibration).ingest(hall, DT)


def rate_dependence(calibration, path, rates=(100, 400, 1000, 10_000)):
    """How the Hall target (as mT) and the estimate differ from those at the last rate.

    `path` is sampled at 100 Hz, and the finer paths join its samples by straight lines.
    """
    hall = Suggester(calibration).suggest(path, 0.01).hall
    answers = []
    for rate in rates:
        times = rate // 100
        target = Suggester(calibration).suggest(_finer(path, 0, times), 1 / rate).hall
        field = Suggester(calibration).ingest(_finer(hall, calibration.hall_zero, times), 1 / rate)
        answers.append(
            np.array([target @ calibration.hall_to_field.T, field])[:, times - 1 :: times]
        )
    return np.swapaxes(np.array(answers[:-1]) - answers[-1], 0, 1)


def creep(rig, calibration, seconds, place=(15, -10, 8)):
    """How far the estimate's 1 s mean strays during a hold, in mT."""
    suggester = fresh(rig, calibration)
    path = along([np.zeros(3), place], 140 * rig.dt)
    _follow(rig, suggester, np.pad(path, ((0, round(0.2 / rig.dt)), (0, 0)), "edge"))
    # The true field stands still, so the magnet need not be played for more than its noise.
    hall, second = rig.play(np.tile(rig.drive, (20_000, 1))).hall, round(1 / rig.dt)
    random, level, noise = np.random.default_rng(0), hall.mean(axis=0), hall.std(axis=0)
    means = np.array(
        [
            suggester.ingest(random.normal(level, noise, (second, 3)), rig.dt).mean(axis=0)
            for _ in range(seconds)
        ]
    )
    return np.linalg.norm(means - means[0], axis=1).max()


def in_ball(random, count, inner=0.0, outer=1.0):
    ways = random.normal(size=(count, 3))
    sizes = random.uniform(inner, outer, (count, 1))
    return ways * sizes / np.linalg.norm(ways, axis=1)[:, None]


def honesty(rig, calibration, situation, rounds, seed=0):
    """The share of errors that the uncertainty covers, and how many times wider it is than needed.

    `situation` is one of `SITUATIONS`.
    """
    random, suggester = np.random.default_rng(seed), fresh(rig, calibration)
    ratios = [
        ratio for _ in range(rounds) for ratio in SITUATIONS[situation](rig, suggester, random)
    ]
    return float(np.mean(np.array(ratios) <= 1)), float(1 / np.quantile(ratios, 0.95))


def _follow(rig, suggester, path):
    rows = rig.play(suggester.suggest(path, rig.dt, check=False).drive)
    suggester.ingest(rows.hall, rig.dt)


def _read(rig, suggester):
    """Wait, and return a reading's errors as multiples of its uncertainty."""
    rows = rig.play(np.tile(rig.drive, (3 * READING, 1)))
    error = (suggester.ingest(rows.hall, rig.dt) - rows.true)[-READING:].mean(axis=0)
    return abs(error) / suggester.uncertainty


def _visit(rig, suggester, place):
    path = along([suggester.field, place], 140 * rig.dt)
    _follow(rig, suggester, np.pad(path, ((0, READING), (0, 0)), "edge"))
    return _read(rig, suggester)


def _anywhere(rig, suggester, random, inner=0.0, outer=1.0):
    places = in_ball(random, 3, inner, outer) * suggester.calibration.max_field
    return [_visit(rig, suggester, place) for place in places]


def _at_the_edge(rig, suggester, random):
    return _anywhere(rig, suggester, random, inner=0.95)


def _just_connected(rig, suggester, random):
    _anywhere(rig, suggester, random)
    stranger = Suggester.at_unknown_history(
        suggester.calibration, rig.play(rig.drive[None]).hall[0]
    )
    return [_read(rig, stranger)]


def _moved_since_connecting(rig, suggester, random):
    _anywhere(rig, suggester, random)
    stranger = Suggester.at_unknown_history(
        suggester.calibration, rig.play(rig.drive[None]).hall[0]
    )
    ratios = []
    for share in (0.05, 0.2, 0.6):
        aim = in_ball(random, 1)[0] * suggester.calibration.max_field
        ratios.append(_visit(rig, stranger, stranger.field + share * (aim - stranger.field)))
    suggester.ingest(rig.play(rig.drive[None]).hall, 1.0)
    return ratios


def _moved_by_another(rig, suggester, random):
    """It writes raw drive, in a ramp of 5 ms to half a second."""
    calibration = suggester.calibration
    field = in_ball(random, 1, outer=0.9)[0] * calibration.max_field
    drive = np.linalg.solve(calibration.drive_to_field, field)
    ramp = np.linspace(rig.drive, drive, int(np.exp(random.uniform(*np.log([3, 200])))))
    suggester.doubt()
    suggester.ingest(rig.play(ramp).hall, rig.dt)
    return [_read(rig, suggester), *_anywhere(rig, suggester, random)[:1]]


SITUATIONS = {
    "known history": _anywhere,
    "just connected": _just_connected,
    "first moves": _moved_since_connecting,
    "another client": _moved_by_another,
    "edge": _at_the_edge,
}


def _finer(path, start, times):
    corners = np.vstack([np.broadcast_to(start, 3), path])
    return np.linspace(corners[:-1], corners[1:], times + 1)[1:].swapaxes(0, 1).reshape(-1, 3)


def _recording(parts, degaussed):
    names = ("time", "hall", "field", "drive")
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
    return Recording(*columns, degaussed)
