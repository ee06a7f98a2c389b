"""The hexapole paper's figures 1d to 4a. Tables have `reference_x..z` in the frame of `wanted`."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..arrays import Array
from ..calibration import Calibration, Recording
from ..calibration.network import Network, pdh_inputs
from ..documents import HALL, WANTED, stack
from ..suggester import Suggester
from .drawing import COLOURS, REFERENCE, components

PAPER_ERRORS = {"radial": 0.08, "offset radial": 0.18, "circle": 0.22, "offset circle": 0.22}
"""mT: the mean per component that the paper's PDH reached, or stayed under, on its real magnet."""
KILOHERTZ = 0.001


def linear_sweep(table: Any) -> Figure:
    """Figure 1d: the field asked for and the field seen, under the linear calibration."""
    figure = Figure((6, 5.5), layout="constrained")
    time = np.asarray(table["time"]) - np.min(table["time"])
    grid = figure.subplots(3, sharex=True)
    for axes, wanted, seen, colour in zip(grid, WANTED, REFERENCE, COLOURS, strict=True):
        every = slice(None, None, 1 + len(time) // 120)
        measured = np.asarray(table[seen])[every]
        axes.plot(time[every], measured, "s", color=colour, markersize=3, label="at the sample")
        axes.plot(time, table[wanted], "k--", linewidth=1, label="asked for")
        axes.set_ylabel(f"$B_{wanted[-1]}$ (mT)")
        axes.grid(alpha=0.3)
    grid[0].set_title("The linear calibration")
    grid[0].legend(frameon=False)
    grid[-1].set_xlabel("time (s)")
    return figure


def training_data(directions: Array, marked: int, passes: Mapping[str, Any]) -> Figure:
    """Figure 2: the directions, and the `passes` along one, on each frame's principal axes."""
    figure = Figure((12, 1 + 2.6 * len(passes)), layout="constrained")
    grid = figure.add_gridspec(len(passes), 3, width_ratios=(1.25, 1, 1))
    space = figure.add_subplot(grid[:, 0], projection="3d")
    for row, (title, table) in enumerate(passes.items()):
        along = stack(table, WANTED) @ directions[marked]
        # Each triangle starts as the field rises through zero, and its tip names it.
        starts = np.flatnonzero((along[:-1] < 0) & (along[1:] >= 0)) + 1
        amplitude = np.concatenate([0 * part + part.max() for part in np.split(along, starts)])
        amplitude = np.maximum.accumulate(amplitude)
        style: dict[str, Any] = {"s": 2, "cmap": "viridis", "rasterized": True}
        frames = (HALL, "Hall probes", "V"), (REFERENCE, "sample", "mT")
        for column, (names, frame, unit) in enumerate(frames, 1):
            axes = figure.add_subplot(grid[row, column], title=f"{title}: {frame}")
            first, second = _principal(stack(table, names))
            dots = axes.scatter(first[::-1], second[::-1], c=amplitude[::-1], **style)
            # One scale for all, relative to the sweep, or noise would look like a loop.
            edge = max(0.03 * abs(first).max(), 1.1 * abs(second).max())
            axes.set(ylim=(-edge, edge), xlabel=f"first axis ({unit})")
            axes.set_ylabel(f"second axis ({unit})")
    radius = amplitude.max()
    space.plot(*(radius * directions).T, ".", color="0.55", markersize=3)
    space.plot(*(radius * directions[marked]), "X", color="red", markersize=10, zorder=10)
    for size in np.unique(amplitude.round(1))[::-1]:
        line = np.outer([-size, size], directions[marked])
        space.plot(*line.T, color=dots.cmap(dots.norm(size)), linewidth=3)
    space.set(xlabel="x (mT)", ylabel="y (mT)", zlabel="z (mT)")
    space.set_title(f"{len(directions)} directions")
    x, y, _ = directions[marked]
    space.view_init(azim=-60 if x * y > 0 else -150)  # from the side of the marked line
    space.locator_params(nbins=4)
    space.set_box_aspect((1, 1, 1), zoom=0.8)
    figure.colorbar(dots, ax=figure.axes[1:], label="amplitude (mT)")
    return figure


def training_errors(recording: Recording, calibrations: Mapping[str, Calibration]) -> Figure:
    """Figure 3b: each network's error on the recording that it learned from."""
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    histories = pairwise(sorted({0, *recording.degaussed, len(recording)}))
    stride = 6 * next(iter(calibrations.values())).summary.field_noise
    inputs = np.vstack(
        [pdh_inputs(recording.field[a:b], np.zeros(9), stride) for a, b in histories]
    )
    some = slice(None, None, 1 + len(inputs) // 200_000)
    inputs, hall = inputs[some].copy(), recording.hall[some]
    for name, calibration in calibrations.items():
        size = np.linalg.norm(hall - calibration.hall_zero, axis=1)
        errors = abs(_network(calibration)(inputs) - hall).mean(axis=1, keepdims=True)
        axes.plot(*_by_size(size, 1000 * errors, 30), ".-", label=name)
    axes.set(xlabel="size of the Hall signal (V)", ylabel="mean absolute error (mV)", ylim=0)
    axes.set_title("Training error")
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    return figure


def network_inputs(calibration: Calibration) -> Figure:
    """Figure 3c: P, D and H of a sine along x."""
    figure = Figure((6, 5.5), layout="constrained")
    time, field = _sine(calibration)
    inputs = np.hsplit(pdh_inputs(field, np.zeros(9), 0.0), 3)
    grid = figure.subplots(3, sharex=True)
    for axes, part, label in zip(grid, inputs, ("P (mT)", "D", "H (mT)"), strict=True):
        components(axes, time, part, linewidth=1.5)
        axes.set_ylabel(label)
    grid[0].set_title("Inputs of the PDH network")
    grid[0].legend(frameon=False, ncols=3)
    grid[-1].set_xlabel("time (s)")
    return figure


def network_outputs(calibration: Calibration) -> Figure:
    """Figure 3d: the Hall volts for that sine, and the bridge over the jump where D flips."""
    figure = Figure((8, 5.5), layout="constrained")
    time, field = _sine(calibration)
    raw = _network(calibration)(pdh_inputs(field, np.zeros(9), 0.0))
    bridged = Suggester(calibration).suggest(field, KILOHERTZ).hall
    turn = int(field[:, 0].argmax())
    near = slice(turn - 30, turn + 70)
    grid = figure.subplots(3, 2, sharex="col", width_ratios=(3, 2))
    for n, ((whole, close), colour) in enumerate(zip(grid, COLOURS, strict=True)):
        whole.plot(time, bridged[:, n], color=colour)
        whole.axvspan(*time[near][[0, -1]], color="0.9")
        whole.set_ylabel(f"$V_{'ABC'[n]}$ (V)")
        close.plot(time[near], raw[near, n], ".", color="slategrey", markersize=3, label="network")
        close.plot(time[near], bridged[near, n], color=colour, label="bridged")
    grid[0, 0].set_title("Output of the PDH network")
    grid[0, 1].set_title("Where D flips")
    grid[0, 1].legend(frameon=False)
    for axes in grid[-1]:
        axes.set_xlabel("time (s)")
    return figure


def errors_by_family(tables: Mapping[str, Any], degaussed: bool) -> Figure:
    """Figure 4a: each family's error against the size of the field, beside the paper's mean."""
    figure = Figure((1 + 2.8 * len(tables), 3.6), layout="constrained")
    grid = figure.subplots(1, len(tables), sharey=True, squeeze=False)[0]
    for axes, (family, table) in zip(grid, tables.items(), strict=True):
        wanted = stack(table, WANTED)
        errors = abs(stack(table, REFERENCE) - wanted)
        components(axes, *_by_size(np.linalg.norm(wanted, axis=1), errors, 16), marker=".")
        axes.axhline(PAPER_ERRORS[family], color="0.3", linestyle=":", label="the paper's mean")
        axes.set(title=f"{family}: {errors.mean():.3f} mT", xlabel="size of the field (mT)")
    figure.suptitle("Degaussed before each path" if degaussed else "With no degauss between paths")
    grid[0].set(ylabel="PDH's mean error (mT)", ylim=0)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _principal(points: Array) -> Array:
    """Two rows: the points along their two directions of greatest variance."""
    centred = points - points.mean(axis=0)
    along: Array = np.linalg.svd(centred, full_matrices=False)[2][:2] @ centred.T
    return along


def _by_size(size: Array, errors: Array, bands: int) -> tuple[Array, Array]:
    """The mean size and errors in each band of size that has enough rows to say."""
    band = np.minimum(size / size.max() * bands, bands - 1).astype(int)
    rows = np.bincount(band)
    sums = np.column_stack([np.bincount(band, column) for column in (size, *errors.T)])
    means = sums[rows >= 10] / rows[rows >= 10, None]
    return means[:, 0], means[:, 1:]


def _sine(calibration: Calibration) -> tuple[Array, Array]:
    """The paper's example, of 30 mT if the calibration reaches that far."""
    time = KILOHERTZ * np.arange(1, 1001)
    return time.astype(float), np.outer(
        np.sin(2 * np.pi * time), [min(30, calibration.max_field), 0, 0]
    )


def _network(calibration: Calibration) -> Network:
    assert isinstance(calibration.field_map, Network)
    return calibration.field_map
