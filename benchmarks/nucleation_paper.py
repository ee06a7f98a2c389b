"""Train by the recipes of Kovacs et al., compare with their errors, and draw their figures 6 to 11.

    python benchmarks/nucleation_paper.py FOLDER

Each network is kept in FOLDER, and one that is already there is not trained again.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

os.environ |= dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1")
os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from matplotlib.figure import Figure

from bluesky_hexapole.pinn import PROBLEMS, NucleationPredictor
from bluesky_hexapole.pinn.paper import RECIPES, train_as_published
from tests.pinn import answers

RUNS = {
    "toy": ("toy", RECIPES["toy"]),
    "planar-2x4": ("planar", replace(RECIPES["planar"], hidden=(4, 4))),
    "planar-3x8": ("planar", RECIPES["planar"]),
    "sphere": ("sphere", RECIPES["sphere"]),
}
R0, DK = np.meshgrid(np.linspace(1, 10, 30), np.linspace(0, 1, 30))
RADII = np.linspace(1, 10, 91)
INCLUSIONS = [{"m": 1.0, "a": 1.0}, {"m": 1.387, "a": 1.5}]
EARLY_EPOCHS = (1, 3, 10)


def load(folder, run, suffix=""):
    name, recipe = RUNS[run]
    problem = replace(PROBLEMS[name], domain=recipe.box)
    return NucleationPredictor.load(folder / f"{run}{suffix}.npz", problem)


def trained(folder, run):
    """The network and the CPU seconds that its training took."""

    def keep_early(network):
        if len(network.history) in EARLY_EPOCHS:
            network.save(folder / f"{run}-epoch{len(network.history)}.npz")

    record = folder / f"{run}.json"
    if not record.exists():
        start = time.process_time()
        network = train_as_published(*RUNS[run], each_epoch=keep_early if run == "sphere" else None)
        network.save(folder / f"{run}.npz")
        record.write_text(json.dumps({"seconds": time.process_time() - start}))
    return load(folder, run), json.loads(record.read_text())["seconds"]


def panels(columns, **options):
    figure = Figure(figsize=(1 + 3.5 * columns, 3.2), layout="constrained")
    return figure, figure.subplots(1, columns, **options)


def figure_6(toy):
    figure, axes = panels(1)
    axes.plot(np.arange(len(toy.history)) + 1, toy.history, label="loss")
    axes.axhline(np.pi**2, color="k", ls=":", label="π²")
    axes.set(xlabel="epoch", ylabel="loss", title="Figure 6: training the toy")
    axes.legend()
    return figure


def figure_7(toy):
    figure, axes = panels(1)
    x = np.linspace(0, 1, 101)
    axes.plot(x, np.sqrt(2) * np.sin(np.pi * x), "k", label="√2 sin πx")
    axes.plot(x[::4], toy.eigenfunction(x[::4]), "o", label="network")
    axes.set(xlabel="x", ylabel="y", title="Figure 7: the toy's eigenfunction")
    axes.legend()
    return figure


def maps(title, values, **style):
    figure, row = panels(len(values), sharey=True)
    for axes, (label, value) in zip(row, values.items(), strict=True):
        image = axes.contourf(R0, DK, value, **style)
        axes.set(xlabel="r0", title=label)
        if "levels" not in style:
            figure.colorbar(image)
    if "levels" in style:
        figure.colorbar(image, ax=row)
    row[0].set_ylabel("Δk")
    figure.suptitle(title)
    return figure


def figure_10(planar):
    figure, axes = panels(1)
    z = np.linspace(-8, 8, 321)
    for r0, dk in [(2, 0.3), (3, 0.8), (8, 0.6)]:
        (line,) = axes.plot(z, answers.planar_mode(z, r0, dk), label=f"r0 {r0}, Δk {dk}")
        axes.plot(z[::8], planar.eigenfunction(z[::8], r0=r0, dk=dk), ".", color=line.get_color())
    axes.set(xlabel="z", ylabel="φ", title="Figure 10: exact (lines), 3×8 (dots)")
    axes.legend(fontsize="small")
    return figure


def figure_11(sphere, early):
    figure, row = panels(2, sharey=True)
    for axes, tags in zip(row, INCLUSIONS, strict=True):
        for network in early:
            label = f"epoch {len(network.history)}"
            axes.plot(RADII, network.eigenvalue(r0=RADII, **tags), "--", lw=1, label=label)
        label = f"epoch {sphere.history.argmin() + 1}, the best"
        axes.plot(RADII, sphere.eigenvalue(r0=RADII, **tags), ".", label=label)
        axes.plot(RADII, answers.sphere(RADII, **tags), "k", lw=1, label="exact")
        axes.set(xlabel="r0", title=f"m = {tags['m']}, a = {tags['a']}")
    row[0].set_ylabel("h")
    row[1].legend(loc="center right", fontsize="small")
    figure.suptitle("Figure 11: the soft sphere")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("nucleation-paper"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    runs = {run: trained(folder, run) for run in RUNS}
    networks = {run: network for run, (network, _) in runs.items()}

    planar = {"r0": R0, "dk": DK}
    rows = [
        ("Toy", "toy", {}, np.pi**2, 1.75e-4),
        ("Planar, 2×4", "planar-2x4", planar, answers.planar(R0, DK), 6e-3),
        ("Planar, 3×8", "planar-3x8", planar, answers.planar(R0, DK), 2e-3),
    ]
    for tags, published in zip(INCLUSIONS, (7e-3, 4e-3), strict=True):
        label, exact = f"Sphere, m = {tags['m']}, a = {tags['a']}", answers.sphere(RADII, **tags)
        rows.append((label, "sphere", {"r0": RADII, **tags}, exact, published))
    print("| Problem | Published | Their recipe here | Epochs (best) | CPU s | Shipped weights |")
    print("|---|---|---|---|---|---|")
    predicted = {}
    for label, run, tags, exact, published in rows:
        network, seconds = runs[run]
        predicted[run] = network.eigenvalue(**tags)
        shipped = NucleationPredictor.load(RUNS[run][0]).eigenvalue(**tags)
        print(
            f"| {label} | {published:.3g} | {np.abs(predicted[run] - exact).mean():.2g} "
            f"| {len(network.history)} ({network.history.argmin() + 1}) | {seconds:.0f} "
            f"| {np.abs(shipped - exact).mean():.1e} |"
        )

    exact = answers.planar(R0, DK)
    figures = {
        6: figure_6(networks["toy"]),
        7: figure_7(networks["toy"]),
        8: maps(
            "Figure 8: the planar defect's nucleation field h",
            {"exact": exact, "3×8 network": predicted["planar-3x8"]},
            levels=np.linspace(0, 1, 11),
        ),
        9: maps(
            "Figure 9: predicted minus exact h",
            {"2×4": predicted["planar-2x4"] - exact, "3×8": predicted["planar-3x8"] - exact},
        ),
        10: figure_10(networks["planar-3x8"]),
        11: figure_11(
            networks["sphere"], [load(folder, "sphere", f"-epoch{n}") for n in EARLY_EPOCHS]
        ),
    }
    for number, figure in figures.items():
        figure.savefig(folder / f"nucleation-{number}.png", dpi=80)


if __name__ == "__main__":
    main()
