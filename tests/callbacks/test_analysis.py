import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from bluesky_hexapole.callbacks import analyse_loop, analyse_loops, plot_polar, switching_fields
from bluesky_hexapole.errors import DataError, RefusedError
from tests.callbacks.synthetic import loop_table, series


def remanence(coercive, shift, width):
    return (math.tanh((coercive - shift) / width) + math.tanh((coercive + shift) / width)) / 2


CASES = {
    "sweep": {},
    "one cycle from zero": {"cycles": 1},
    "one cycle from a tip": {"cycles": 1, "start": 0.25},
    "negative and tiny": {"gain": -1e-6, "noise": 2e-8},
    "no noise": {"noise": 0},
    "noise as large as the signal": {"noise": 1, "cycles": 8},
    "drift larger than the signal": {"drift": 2},
    "drift in one stepped cycle": {"drift": 0.5, "cycles": 1, "points": 120},
    "one noisy stepped cycle": {"noise": 0.15, "cycles": 1, "points": 120},
    "random walk": {"walk": 0.1},
    "square, in coarse steps": {"width": 0.01, "points": 60},
    "soft": {"width": 6, "coercive": 4},
    "barely saturated": {"coercive": 26, "width": 0.3},
}


@pytest.mark.parametrize("case", CASES)
def test_error_bars_cover_the_truth(case):
    random, misses = np.random.default_rng(1), []
    for seed in range(25):
        loop = {"coercive": 12.3, "width": 1, "shift": random.uniform(-1, 1)} | CASES[case]
        loop["coercive"] *= random.uniform(0.95, 1)
        found = analyse_loop(loop_table(seed=seed, **loop), "kerr")
        assert found.switches
        truth = [loop["coercive"], loop["shift"]]
        truth.append(remanence(*truth, loop["width"]))
        values, errors = np.transpose([found.coercive_field, found.shift, found.remanence])
        misses.append((values - truth) / errors)
        assert errors[0] < 0.04 * loop["coercive"]
    assert np.sqrt(np.mean(np.square(misses), axis=0)).max() < 1.5


def test_error_bars_are_not_needlessly_wide():
    found = [analyse_loop(loop_table(noise=0.2, seed=seed), "kerr") for seed in range(30)]
    values, errors = np.transpose([loop.coercive_field for loop in found])
    assert errors.mean() < 2 * values.std()


def test_the_mean_loop_amplitude_and_drift():
    loop = analyse_loop(pd.DataFrame(loop_table(gain=-3, drift=0.4, cycles=5, shift=2)), "kerr")
    assert loop.cycles == 5
    assert loop.amplitude.value == pytest.approx(-3, abs=0.01)
    assert loop.drift == pytest.approx(2, abs=0.02)
    field, level = loop.curves["rising"].T
    np.testing.assert_allclose(level, np.tanh(field - 14.3), atol=0.02)
    assert repr(loop).startswith("coercive field 12.")
    np.testing.assert_array_equal(loop.plot().axes[0].lines[0].get_xydata(), loop.curves["rising"])
    plt.close()


def test_the_fields_uncertainty_is_in_the_error_bars():
    table = loop_table()
    table["uncertainty"] = table["uncertainty"] + 0.6
    assert analyse_loop(table, "kerr").coercive_field.error == pytest.approx(0.3, rel=0.01)


def test_a_sloping_background_can_be_removed():
    loop = analyse_loop(loop_table(slope=0.03, width=2), "kerr", remove_slope=True)
    assert loop.coercive_field.value == pytest.approx(12.3, abs=0.1)
    assert loop.remanence.value == pytest.approx(1, abs=0.03)


def test_discarded_rows_and_nans_are_left_out():
    table = loop_table()
    table["discard"] = table["cycle"] == 0
    table["kerr"][table["discard"]] = 100
    table["kerr"][::37] = np.nan
    loop = analyse_loop(table, "kerr")
    assert (loop.cycles, loop.coercive_field.value) == (2, pytest.approx(12.3, abs=0.05))


@pytest.mark.parametrize("cycles", [1, 3])
def test_the_first_magnetisation_curve_is_not_a_branch(cycles):
    table = loop_table(cycles=cycles)
    table["kerr"][:200] = 5 + np.tanh(table["signed_field"][:200] / 3)
    loop = analyse_loop(table, "kerr")
    assert loop.falling.value == pytest.approx(-12.3, abs=0.06)
    if cycles == 1:
        assert math.isnan(loop.coercive_field.value)
        assert "while the field rose" in loop.note
    else:
        assert loop.rising.value == pytest.approx(12.3, abs=0.06)


@pytest.mark.parametrize("cycles", [1, 3])
@pytest.mark.parametrize(
    "signal", [{}, {"noise": 0}, {"drift": 1}, {"walk": 0.3}, {"slope": 0.03}], ids=str
)
def test_nothing_switches(signal, cycles):
    for seed in range(5):
        table = loop_table(gain=0, cycles=cycles, seed=seed, **signal)
        loop = analyse_loop(table, "kerr")
        assert not loop.switches
        assert loop.note.startswith("Nothing switches")
        assert math.isnan(switching_fields(table["signed_field"], table["kerr"]).falling.value)


def test_a_hard_axis_has_no_coercivity_or_remanence():
    loop = analyse_loop(loop_table(coercive=0, width=8), "kerr")
    assert not loop.switches
    assert abs(loop.coercive_field.value) < 0.1
    assert abs(loop.remanence.value) < 0.02


def test_switching_fields_of_a_single_branch():
    field = np.linspace(30, -30, 241)
    found = switching_fields(field, np.where(field > -7.1, -2.0, 3.0))
    assert found.falling == pytest.approx((-7.125, 0.25 / math.sqrt(12)), rel=0.01)
    assert math.isnan(found.rising.value)
    assert "only follows the field" in switching_fields(field, field).note


def test_a_series_and_its_polar_plot():
    angles = [0, 30, 60, 90]
    tables = [loop_table(coercive=12 / math.cos(math.radians(angle))) for angle in angles[:3]]
    cut_short = {name: column[:3] for name, column in loop_table().items()}
    table = series([*tables, cut_short])
    with pytest.raises(RefusedError, match="4 loops; use analyse_loops"):
        analyse_loop(table, "kerr")
    loops = analyse_loops(table, "kerr")
    assert "Only 3 samples" in loops[3].note
    start = {"field_path": {"loops": [{"loop": n, "angle": a} for n, a in enumerate(angles)]}}
    theta, radius = plot_polar(loops, start).axes[0].lines[0].get_xydata().T
    plt.close()
    np.testing.assert_allclose(theta, np.radians(angles))
    np.testing.assert_allclose(radius, [12, 13.856, 24, np.nan], rtol=0.005)
    with pytest.raises(RefusedError, match="Loop 2 has no angle"):
        plot_polar(loops, angles[:2])


def test_bad_input_is_refused():
    table = loop_table()
    with pytest.raises(DataError, match=r"no 'moke'\. It has time, signed_field, kerr"):
        analyse_loop(table, "moke")
    with pytest.raises(DataError, match="stays at 0 mT"):
        analyse_loop(table, "kerr", field="field_z")
    with pytest.raises(DataError, match="one number a sample"):
        switching_fields(np.arange(20), np.arange(19))


def test_fine_steps_round_the_switch_are_not_taken_for_drift():
    fine = np.linspace(13, 11, 9)
    down = np.concatenate([[20, 16.5], fine, np.linspace(7, -7, 5), -fine[::-1], [-16.5]])
    field = np.concatenate([down, -down, [20]])
    branch = np.where(np.arange(len(field)) <= len(down), -1, 1)
    noise = np.random.default_rng(0).normal(0, 0.003, len(field))
    table = {"signed_field": field, "kerr": np.tanh((field - 12 * branch) / 0.6) + noise}
    loop = analyse_loop(table, "kerr")
    assert loop.coercive_field.value == pytest.approx(12, abs=0.02)
    assert loop.remanence.error < 0.02


def test_filtered_noise_does_not_hide_a_switch():
    table = loop_table(noise=0, cycles=1, start=0.25)
    for seed in range(20):
        noise = np.convolve(np.random.default_rng(seed).normal(size=801), np.ones(16), "same") / 4
        loop = analyse_loop(table | {"kerr": table["kerr"] + 0.05 * noise}, "kerr")
        assert loop.coercive_field.value == pytest.approx(12.3, abs=0.25)


@pytest.mark.parametrize("level", [0.0, 0.1, 1e-7, 3e11])
def test_a_constant_signal_at_any_level(level):
    found = switching_fields(np.linspace(-1, 1, 30), np.full(30, level))
    assert found.note.startswith("Nothing switches")


@pytest.mark.parametrize("tick", [np.floor, np.ceil])
def test_a_clock_too_coarse_to_tell_the_cycles_apart(tick):
    table = loop_table(cycles=6)
    found = switching_fields(table["signed_field"], table["kerr"], tick(table["time"] / 4))
    assert found.rising.value == pytest.approx(12.3, abs=0.05)
