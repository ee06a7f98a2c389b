"""How true and how fast the nucleation networks are, beside classical solvers, on one core.

python benchmarks/nucleation.py [accuracy] [seeds] [speed] [callback] [--problems ...] [--seeds N]
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

os.environ |= dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

import markdown_table
import numpy as np
from scipy.linalg import eigh_tridiagonal

from bluesky_hexapole import pinn
from tests.pinn import answers, runs

REFERENCES = {
    "toy": (lambda: np.pi**2, 1),
    "planar": (answers.planar, 10_000),
    "sphere": (answers.sphere, 10_000),
    "grain_boundary": (lambda **tags: answers.grain_boundary(**tags, refine=16)[0], 500),
    "spheroid": (lambda **tags: answers.spheroid(**tags, refine=8)[0], 200),
}


@cache
def unseen(name):
    """Tags drawn evenly at random from their ranges, and every corner, with the true values."""
    problem, (answer, size) = pinn.PROBLEMS[name], REFERENCES[name]
    if not problem.tags:
        return {}, answer()
    rng = np.random.default_rng(2026)
    corners = problem.spread(np.indices([2] * len(problem.tags)).reshape(len(problem.tags), -1).T)
    tags = {
        key: np.append(rng.uniform(tag.low, tag.high, size), corners[key])
        for key, tag in problem.tags.items()
    }
    return tags, np.vectorize(answer)(**tags)


def errors(predictor):
    tags, truth = unseen(predictor.problem.name)
    return np.atleast_1d(predictor.eigenvalue(**tags) - truth)


def mode_error(predictor):
    """The largest miss of the eigenfunction over its peak, for 50 members with h under 0.99."""
    name = predictor.problem.name
    tags, truth = unseen(name)
    r = np.linspace(0.005, 8, 400)
    mode = {
        "toy": lambda: (r / 8, np.sqrt(2) * np.sin(np.pi * r / 8)),
        "planar": lambda **tags: (r, answers.planar_mode(r, **tags)),
        "sphere": lambda **tags: (r, answers.sphere_mode(r, **tags)),
        "grain_boundary": lambda **tags: answers.grain_boundary(**tags)[1:],
        "spheroid": lambda **tags: answers.spheroid(**tags, refine=6)[1:],
    }[name]
    misses = []
    for row in np.flatnonzero(truth < 0.99)[:50] if tags else [0]:
        one = {key: values[row] for key, values in tags.items()}
        points, exact = mode(**one)
        misses.append(abs(predictor.eigenfunction(points, **one) - exact).max() / exact.max())
    return max(misses)


def row(*cells):
    markdown_table.row(*(f"{cell:.1e}" if isinstance(cell, float) else cell for cell in cells))


def accuracy(arguments):
    markdown_table.head("Problem", "Tags tried", "Mean error", "Worst error", "Worst eigenfunction")
    for name in arguments.problems:
        predictor = pinn.NucleationPredictor.load(name)
        miss = abs(errors(predictor))
        row(name, miss.size, miss.mean(), miss.max(), mode_error(predictor))


def seeds(arguments):
    train = partial(pinn.train, progress=False)
    markdown_table.head("Problem", "Seed", "Mean error", "Worst error", "CPU s")
    for name in arguments.problems:
        for seed in range(1, arguments.seeds + 1):  # The shipped weights have seed 0.
            start = time.process_time()
            predictor = train(name, seed=seed)
            seconds = time.process_time() - start
            miss = abs(errors(predictor))
            row(name, seed, miss.mean(), miss.max(), f"{seconds:.1f}")


def tridiagonal(r0, dk):
    """The planar defect by lumped linear elements on two meshes, with Richardson's step."""

    def solve(cells):
        z = 0.3 * np.sinh(np.linspace(0, np.arcsinh(1e4), cells + 1))
        width = np.diff(z)
        mass = (np.append(width, 0) + np.append(0, width)) / 2
        spring = 1 / (r0**2 * width)
        diagonal = (np.append(spring, 0) + np.append(0, spring)) / mass - dk * (1 - np.tanh(z) ** 2)
        beside = -spring / np.sqrt(mass[1:] * mass[:-1])
        return 1 + eigh_tridiagonal(diagonal, beside, True, "i", (0, 0))[0]

    return (4 * solve(240) - solve(120)) / 3


def speed(arguments):
    def race(name, label, solver):
        tags, truth = unseen(name)
        cases = [{key: values[row] for key, values in tags.items()} for row in range(100)]
        solver(**cases[0])
        start = time.process_time()
        found = [solver(**case) for case in cases]
        milliseconds = (time.process_time() - start) * 1e3 / len(cases)
        row(name, label, f"{milliseconds:.2f}", abs(found - truth[:100]).mean())

    markdown_table.head("Problem", "Solver", "CPU ms a query", "Mean error")
    for name in list(pinn.PROBLEMS)[1:]:
        race(name, "network", pinn.NucleationPredictor.load(name).eigenvalue)
        if name == "planar":
            race(name, "tridiagonal elements", tridiagonal)
    for refine in (1, 2, 3, 4, 5):
        solver = partial(answers.spheroid, refine=refine)
        label = f"scikit-fem, {16 * refine**2} elements"
        race("spheroid", label, lambda solver=solver, **tags: solver(**tags)[0])


def play(documents):
    """The CPU ms that each document takes, on a thread of its own as in a RunEngine."""
    options = {"signal": "kerr", "angle_law": "stoner-wohlfarth", "verbose": False, "show": False}
    follower = pinn.NucleationCallback("Fe", "planar", (1, 0, 0), radius=90, dk=1, **options)

    def cost(document):
        start = time.thread_time()
        follower(*document)
        return 1e3 * (time.thread_time() - start)

    with ThreadPoolExecutor(1) as engine:
        costs = engine.submit(list, map(cost, documents)).result()
    assert follower.result.size
    return costs


def callback(arguments):
    path = runs.line([0, *[30, -30] * 20, 0], step=0.01)
    kerr = runs.relay(path, 12)
    kinds = {
        "sweep, 256 samples an event": list(runs.sweep(path, kerr=kerr)),
        "scan, one point an event": list(runs.stock_scan(path[::200], kerr=kerr[::200])),
    }
    markdown_table.head(
        "Run", "Median event, ms", "Slowest event", "Start", "Stop", "Events over 1 ms"
    )
    for kind, documents in kinds.items():
        plays = np.array([play(documents) for _ in range(5)])
        # What the callback itself costs comes back in every play; the machine's hiccups do not.
        start, _, *events, stop = np.median(plays, axis=0)
        figures = np.median(events), max(events), start, stop
        late = f"{(plays[:, 2:-1] > 1).sum()} of {plays[:, 2:-1].size}"
        row(kind, *(f"{figure:.2f}" for figure in figures), late)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, seeds, speed, callback)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--problems", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
