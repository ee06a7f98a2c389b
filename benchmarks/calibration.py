"""How true and how fast a calibration is, on simulated magnets that nothing was tuned on.

Run as ``python benchmarks/calibration.py [section ...]``. Errors are per component, in mT, against
the simulator's noise-free field. Times are CPU times on one thread.
"""

import argparse
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

import markdown_table
import numpy as np

from bluesky_hexapole import Calibration, Suggester, fit
from bluesky_hexapole.paths.training import FAMILIES
from ioc_sim import JilesAthertonMagnet, PreisachMagnet
from tests.calibration import trials
from tests.calibration.magnets import BoucWenMagnet, PlayMagnet
from tests.calibration.rig import DT, Rig
from tests.control.loop import SteppedController

MAGNETS = {
    "Jiles-Atherton": JilesAthertonMagnet,
    "Preisach": PreisachMagnet,
    "play": PlayMagnet,
    "Bouc-Wen": BoucWenMagnet,
    "Jiles-Atherton, noisy": partial(JilesAthertonMagnet, noise=0.3, reference_noise=0.3),
    "Preisach, quiet": partial(PreisachMagnet, noise=0.02, reference_noise=0.02),
    "Jiles-Atherton, saturating": partial(JilesAthertonMagnet, saturation=2),
    "Preisach, saturating": partial(PreisachMagnet, saturation=2),
}
PATHS = 20
"""Of each family, on each magnet."""
COMPARED = ("`memory`", "PDH", "Ratio", "`memory`, radials", "`memory`, 99.9%")


class Subject:
    """One magnet, surveyed for 60 s and fitted as `calibrate` would."""

    def __init__(self, name, seed, keep):
        self.name, self.seed, self.keep = name, seed, keep
        self.rig = self.new_rig()
        self.recording = self.rig.survey(seed=seed)
        self.memory = fit(self.recording)
        self.quiet = trials.quiet_twin(self.rig, MAGNETS[name](seed=seed, noise=0))
        # A little inside 40 mT, which is as far as the paper's triangles calibrate every way.
        radius = min(39, 0.975 * self.memory.max_field)
        self.families = [trials.paths(family, PATHS, radius, seed) for family in FAMILIES]

    def new_rig(self):
        return Rig(MAGNETS[self.name](seed=self.seed))

    def loop(self):
        """The product's control law on a new magnet of this make, just degaussed."""
        loop = SteppedController(self.new_rig().magnet, self.memory)
        loop.degauss()
        return loop

    def triangles(self, directions=527):
        return trials.paper_recording(self.rig, self.memory, directions)

    def pdh(self):
        """Trained on the paper's full data, with the wander's drive map."""
        kept = self.keep and self.keep / f"{self.name} {self.seed}.npz"
        if kept and kept.exists():
            pdh = Calibration.load(kept)
        else:
            use_tensorflow()
            pdh = fit(replace(self.triangles(), drive=None), "pdh")
            if kept:
                pdh.save(kept)
        return pdh.with_drive_map(self.memory.drive_map)

    def ideal(self, calibration):
        return [trials.ideal_feedback(self.quiet, calibration, each) for each in self.families]

    def estimated(self, calibration):
        """The mean error of `ingest`, along the same paths whichever the calibration."""
        return mean([trials.estimated(calibration, rows) for rows in self._played])

    @cached_property
    def _played(self):
        return [trials.played(self.quiet, self.memory, each) for each in self.families]


def mean(errors):
    """Over the families, each of which counts alike."""
    return float(np.mean([abs(family).mean() for family in errors]))


def tail(errors):
    return float(np.quantile(abs(np.vstack(errors)), 0.999))


def compared(ours, peer):
    return mean(ours), mean(peer), f"{mean(peer) / mean(ours):.1f}", mean(ours[:1]), tail(ours)


def table(title, *columns):
    print(f"\n{title}", flush=True)
    markdown_table.head(*columns)


def row(*cells):
    markdown_table.row(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells))


def timed(work, *arguments, **keywords):
    began = time.process_time()
    result = work(*arguments, **keywords)
    return result, time.process_time() - began


@cache
def use_tensorflow():
    """Import it outside any timing, and keep it to one thread."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    import bluesky_hexapole.calibration.training  # noqa: F401


def accuracy(subjects):
    """`memory` from one minute against PDH from one hour, under ideal Hall feedback."""
    table("Ideal Hall feedback", "Magnet", *COMPARED, "PDH, 99.9%", "Left by the degauss")
    families = {"`memory`": [], "PDH": []}
    for each in subjects:
        ours, peer = each.ideal(each.memory), each.ideal(each.pdh())
        row(each.name, *compared(ours, peer), tail(peer), mean([each.quiet.degauss().true[-1]]))
        for found, errors in zip(families.values(), (ours, peer), strict=True):
            found.append([mean([family]) for family in errors])
    table("By family, over all the magnets", "Model", *FAMILIES)
    for model, found in families.items():
        row(model, *np.mean(found, axis=0))


def first(subjects):
    """One pass along each path: with no feedback, and under the product's own."""
    table("One pass", "Magnet", "No feedback", *COMPARED, "`memory`, no degauss")
    for each in subjects:
        blind = [trials.first_pass(each.rig, each.memory, paths) for paths in each.families]
        ours, peer, chained = (
            [trials.closed_loop(each.rig, model, paths[:8], degauss) for paths in each.families]
            for model, degauss in ((each.memory, True), (each.pdh(), True), (each.memory, False))
        )
        row(each.name, mean(blind), *compared(ours, peer), mean(chained))


def steps(subjects):
    """Many small steps, under the product's own feedback: the mean error, and the worst."""
    table("Small steps", "Magnet", "To and fro, 0.1 mT", "0.5 mT", "A random walk", "A held field")
    for each in subjects:
        random = np.random.default_rng(each.seed)
        place, way = 30 * trials.in_ball(random, 1, inner=1)[0], trials.in_ball(random, 1, 1)[0]
        walk = place + random.normal(0, 0.15, (100, 3)).cumsum(axis=0)
        drift = np.linspace((1, 1, 1), 1 + 0.02 * random.choice([-1, 1], 3), 100)
        scans = [*(trials.to_and_fro(place, size * way, 100) for size in (0.1, 0.5)), walk]
        errors = [trials.scanned(each.loop(), places) for places in scans]
        errors.append(trials.held(each.loop(), place, drift))
        row(each.name, *(f"{abs(found).mean():.3f} ({abs(found).max():.2f})" for found in errors))


def data(subjects):
    """More data, less data, and other people's kinds of recording."""
    durations = (30, 60, 120, 300)
    others = ("No drive", "Unknown start", "2,000 steps", "300 steps", "Linear")
    table("Mean error of the estimate", "Magnet", *(f"{each} s" for each in durations), *others)
    for each in subjects:
        recordings = [each.new_rig().survey(duration=time, seed=each.seed) for time in durations]
        recordings += [replace(each.recording, drive=None), trials.cut_short(each.recording)]
        recordings += [trials.stepped(each.rig, each.memory, count) for count in (2000, 300)]
        calibrations = [*map(fit, recordings), fit(each.recording, "linear")]
        row(each.name, *map(each.estimated, calibrations))


def invariance(subjects):
    """What must not change the answer: pieces, the sample rate and a long hold."""
    columns = ("Pieces", "Rate, `suggest`", "Rate, `ingest`", "An hour's hold")
    table("Largest change", "Magnet", *columns)
    for each in subjects:
        path = np.vstack([trials.paths(family, 2, 39, each.seed, 0.01)[1] for family in FAMILIES])
        by_rate = abs(trials.rate_dependence(each.memory, path)).reshape(2, -1)
        rates = (f"{errors.mean():.4f} ({errors.max():.3f})" for errors in by_rate)
        hall = each.rig.play(Suggester(each.memory).suggest(path, DT).drive).hall
        pieces = abs(trials.piece_dependence(each.memory, hall)).max()
        row(each.name, f"{pieces:.0e}", *rates, trials.creep(each.rig, each.memory, 3600))


def uncertainty(subjects):
    """The share of errors covered, and how many times wider than needed for 95%."""
    table("Coverage and width", "Magnet", *trials.SITUATIONS)
    for each in subjects:
        found = (
            trials.honesty(each.rig, each.memory, situation, 100, each.seed)
            for situation in trials.SITUATIONS
        )
        row(each.name, *(f"{covered:.1%}, {width:.1f}×" for covered, width in found))


def fit_alone(recording):
    """In a new process: CPU seconds for a first fit and the best of any more, and the peak GB."""
    times = [timed(fit, recording)[1] for _ in range(4 if len(recording) < 10**5 else 1)]
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return times[0], min(times), int(peak[1]) / 1e6


def seconds_a_call(call, samples):
    """The least of three passes."""
    return min(timed(lambda: list(map(call, samples)))[1] for _ in range(3)) / len(samples)


def speed(subjects):
    """Of fitting, of running `memory`, and of running PDH beside Keras."""
    each = next(subjects)
    table("Fit", "Samples", "First in a process", "Best", "Peak memory")
    for recording in (each.recording, each.triangles()):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            first, best, peak = process.submit(fit_alone, recording).result()
        row(f"{len(recording):,}", f"{first:.1f} s", f"{best:.1f} s", f"{peak:.2f} GB")

    table("Running", "Call", "Samples/s in bulk", "One sample")
    field, pdh = np.vstack([np.vstack(paths) for paths in each.families]), each.pdh()
    hall = each.rig.play(Suggester(each.memory).suggest(field, DT).drive).hall
    for calibration in (each.memory, pdh):
        for verb, path in (("suggest", field), ("ingest", hall)):
            call = partial(getattr(Suggester(calibration), verb), dt=DT)
            bulk, one = len(path) / seconds_a_call(call, [path]), seconds_a_call(call, path[:3000])
            row(f"`{calibration.model}` `{verb}`", f"{round(bulk, -4):,.0f}", f"{1e6 * one:.0f} µs")

    use_tensorflow()
    import keras

    network, inputs = pdh.field_map, np.random.default_rng(0).normal(size=(3000, 1, 9))
    layers = [keras.layers.Dense(network.hidden.shape[1], "relu"), keras.layers.Dense(3)]
    peer = keras.Sequential([keras.Input((9,)), *layers])
    peer.set_weights([network.hidden[:9], network.hidden[9], network.output.T, network.bias])
    np.testing.assert_allclose(peer(inputs[0]), network(inputs[0]), atol=0.01)
    ours, theirs = seconds_a_call(network, inputs), seconds_a_call(peer, inputs[:300])
    table("The PDH network on one sample", "Ours", "Keras `__call__`", "Ratio")
    row(f"{1e6 * ours:.1f} µs", f"{1e6 * theirs:.0f} µs", f"{theirs / ours:.0f}")


def training(subjects):
    """PDH on a tenth of the directions: the paper's recipe against ours."""
    each = next(subjects)
    recording = replace(each.triangles(53), drive=None)
    use_tensorflow()
    table(f"{len(recording):,} samples", "Recipe", "CPU time", "Held-out error", "Six families")
    recipes = {
        "Ours": {},
        "Ours, 2,000 batches": {"steps": 2000},
        "The paper's": {"recipe": "paper"},
    }
    for name, options in recipes.items():
        pdh, seconds = timed(fit, recording, "pdh", **options)
        errors = each.ideal(pdh.with_drive_map(each.memory.drive_map))
        row(name, f"{seconds:.1f} s", pdh.summary.error, mean(errors))


SECTIONS = {
    section.__name__: section
    for section in (
        accuracy,
        first,
        steps,
        data,
        invariance,
        uncertainty,
        speed,
        training,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--magnets", nargs="+", choices=MAGNETS, default=list(MAGNETS))
    parser.add_argument("--seed", type=int, default=1000, help="settings were chosen under 1000")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the trained PDH networks")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)

    @cache
    def subject(name):
        return Subject(name, arguments.seed + list(MAGNETS).index(name), arguments.keep)

    for section in arguments.sections or SECTIONS:
        SECTIONS[section](map(subject, arguments.magnets))


if __name__ == "__main__":
    main()
