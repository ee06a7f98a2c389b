import math
from dataclasses import replace

import event_model
import numpy as np
import pytest
from bluesky import RunEngine
from bluesky.plans import count
from hypothesis import given, settings
from hypothesis import strategies as st
from ophyd.sim import det

from bluesky_hexapole.errors import RefusedError
from bluesky_hexapole.pinn import Material, NucleationCallback, NucleationPredictor
from tests.pinn import answers
from tests.pinn.runs import circle, feed, line, relay, stock_scan, sweep

FILM = Material(K=2.4e4, Ms=1.2e6, A=9.6e-12, name="film")  # 2K/Ms = 40 mT, √(A/K) = 20 nm
NUCLEATION = 40 * answers.planar(3, 1)  # 11.3 mT
LOOP = [0, 30, -30, 30, -30, 0]
PLANAR = NucleationPredictor.load("planar")


def callback(material=FILM, easy_axis=(1, 0, 0), **options):
    options = {"radius": 60, "dk": 1, "show": False} | options
    return NucleationCallback(material, PLANAR, easy_axis, **options)


def result(documents, **options):
    return feed(callback(**options), documents).result


def test_the_forecast_comes_with_the_start_document(capsys):
    follower = feed(callback(), [next(sweep(line(LOOP)))])
    assert follower.forecast.field == pytest.approx(NUCLEATION, rel=1e-6)
    assert follower.forecast.plan_reaches and follower.forecast.magnet_reaches
    assert follower.result is None
    assert "11.3 mT. This plan reaches it" in capsys.readouterr().out


def test_a_small_sweep_stops_short():
    found = result(sweep(line([0, 8, -8, 0])), magnetised=1)
    assert (found.forecast.plan_reaches, found.forecast.magnet_reaches) == (False, True)
    assert found.crossing is None
    assert found.least_margin == pytest.approx(NUCLEATION - 8)


def test_a_hard_magnet_is_out_of_reach():
    found = result(sweep(line([0, 40, -40, 0])), material="Nd2Fe14B", radius=12)
    assert found.forecast.field > 700
    assert (found.forecast.plan_reaches, found.forecast.magnet_reaches) == (False, False)
    assert "Nd2Fe14B" in found.settings["material"]["name"]
    assert found.settings["material"]["nominal"]
    assert str(found).startswith(
        "Nd2Fe14B (nominal values), planar defect of radius 12 nm, dk = 1:"
    )


def test_the_margin_is_live_and_the_crossing_comes_after_saturation():
    follower = callback()
    margins = []
    for name, doc in stock_scan(line([0, 30, -30], step=5)):
        follower(name, doc)
        if name == "event":
            margins.append(follower.margin)
            assert (follower.crossing is not None) == (len(margins) > 15)
    # The sample is saturated at the fourth point, 15 mT, and reversed at the sixteenth, −15 mT.
    assert np.isnan(margins[:4]).all()
    fields = [20, 25, 30, 25, 20, 15, 10, 5, 0, -5, -10, -15]
    assert margins[4:16] == pytest.approx(np.add(fields, NUCLEATION))
    crossing = follower.crossing
    assert (crossing.sample, crossing.angle) == (15, 0)
    assert crossing.field == pytest.approx(NUCLEATION, abs=1e-3)
    assert crossing.time == pytest.approx(1012 + NUCLEATION / 5, abs=1e-3)


def test_one_coarse_step_from_tip_to_tip_is_a_crossing():
    found = result(stock_scan(line([30, -30], step=60)))
    assert found.crossing.field == pytest.approx(NUCLEATION, abs=2e-3)


def test_the_state_at_the_start_is_unknown_unless_given():
    path = line([0, -30, 0])
    unknown = result(sweep(path))
    assert unknown.crossing is None
    assert unknown.forecast.plan_reaches and "first saturate" in unknown.forecast.text
    assert result(sweep(path), magnetised=1).crossing.time == pytest.approx(NUCLEATION / 10, 1e-4)
    assert result(sweep(path), magnetised=-1).forecast.plan_reaches is False


def test_saturation_may_need_more_than_nucleation():
    path = line([0, 15, -15, 25, -15])
    assert result(sweep(path)).crossing.time == pytest.approx((30 + NUCLEATION) / 10, 1e-4)
    late = result(sweep(path), saturation=20).crossing
    assert late.time == pytest.approx((110 + NUCLEATION) / 10, 1e-4)


@pytest.mark.parametrize("path", [line(LOOP, 30), line(LOOP, 90), circle(20, 2)])
@pytest.mark.parametrize("run", [sweep, lambda path: stock_scan(path[::10])])
def test_off_the_axis_there_is_no_prediction(path, run):
    found = result(run(path))
    assert found.forecast.field is None and found.crossing is None
    assert "No prediction" in str(found) and "° off the easy axis" in str(found)


@pytest.mark.parametrize("run", [sweep, stock_scan])
def test_a_field_too_weak_to_matter_is_still_off_the_axis(run):
    found = result(run(line(LOOP, 45, step=3)), material="Nd2Fe14B", radius=12, magnetised=1)
    assert found.forecast.field is None and "45° off" in found.forecast.text
    assert not found.forecast.magnet_reaches


def test_the_margin_is_smooth_through_zero_where_a_field_has_no_direction():
    path = line([30, -4], 45)
    follower = feed(callback(angle_law="stoner-wohlfarth"), sweep(path))
    expected = NUCLEATION / 2 + np.sqrt(2) * path[1:, 0]
    assert follower.run.columns["margin"][1:] == pytest.approx(expected, abs=1e-5)


def test_a_steady_side_field_counts_where_the_sample_would_nucleate():
    # At the tips this is only 3.8° off the axis.
    assert result(sweep(line(LOOP) + np.array([0, 0, 2]))).forecast.field is None


@pytest.mark.parametrize(
    ("law", "degrees", "factor"),
    [("stoner-wohlfarth", 45, 0.5), ("stoner-wohlfarth", 0, 1), ("kondorsky", 60, 2)],
)
def test_an_angle_law_and_a_stray_field_go_in_and_come_back_out(law, degrees, factor):
    expected = NUCLEATION * factor - 0.001 * 4e-4 * math.pi * FILM.Ms
    path = line(LOOP, degrees, step=0.05)
    kerr = relay(path, expected * math.cos(math.radians(degrees)))
    found = result(sweep(path, kerr=kerr), angle_law=law, n_eff=0.001, signal="kerr")
    assert found.forecast.field == pytest.approx(expected, rel=1e-6)
    assert found.crossing.field == pytest.approx(expected, rel=1e-4)
    assert found.crossing.angle == pytest.approx(degrees) == found.switch.angle
    assert found.size.low < 60 < found.size.high < found.size.low + 3
    assert (found.settings["angle_law"], found.settings["n_eff"]) == (law, 0.001)
    assert f"{law} law, n_eff = 0.001" in str(found).lower()
    assert (f"({degrees}° off the easy axis)" in found.forecast.text) == bool(degrees)


def test_a_circle_crosses_the_astroid():
    found = result(sweep(circle(0.8 * NUCLEATION, 2)), angle_law="stoner-wohlfarth")
    psi = math.radians(found.crossing.angle)
    astroid = (0.8 * math.cos(psi)) ** (2 / 3) + (0.8 * math.sin(psi)) ** (2 / 3)
    assert astroid == pytest.approx(1, abs=1e-4) and found.crossing.angle > 45


def test_the_probes_noise_does_not_move_a_steep_angle_law():
    path = line(LOOP)
    noise = np.random.default_rng(0).normal(0, 0.02, len(path))
    found = result(sweep(path, field_y=noise), angle_law="stoner-wohlfarth")
    assert found.crossing.field == pytest.approx(NUCLEATION, rel=1e-4)


@pytest.mark.parametrize("shift", [0, 3])
def test_a_switch_gives_the_size(shift):
    path = line(LOOP)
    found = result(sweep(path, kerr=relay(path, 15.03, shift)), signal="kerr")
    assert found.switch.field == pytest.approx(15.03, abs=2 * found.switch.error)
    assert 0.02 < found.switch.error < 0.1
    h = found.switch.field / 40
    assert found.size.radius == pytest.approx(20 * math.sqrt(1 - h) / h, rel=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_branch_of_a_scan_is_enough(sign):
    path = line([-30, 30], step=1)
    found = result(stock_scan(sign * path, det=relay(path, 12.5)), signal="det")
    assert found.switch.field == pytest.approx(12.5, abs=0.3)


def test_signal_named_like_a_magnet_column_is_the_detectors():
    path = line([-30, 30], step=1)
    documents = stock_scan(path, hexapole_theta=np.full(len(path), 90.0), theta=relay(path, 12.5))
    assert result(documents, signal="theta").switch.field == pytest.approx(12.5, abs=0.3)


def test_of_a_series_the_loop_nearest_the_axis_is_measured():
    loops = [line(LOOP, degrees) for degrees in (-90, -40, 0, 40)]
    path, index = np.vstack(loops), np.repeat(np.arange(4), len(loops[0]))
    found = result(sweep(path, kerr=relay(path, 12), loop=index), signal="kerr")
    assert (found.switch.loop, found.switch.angle) == (2, 0)
    assert found.forecast.field == pytest.approx(NUCLEATION, rel=1e-6)


@pytest.mark.parametrize(
    ("degrees", "coercive", "signal", "reason"),
    [
        (0, 50, "kerr", "Nothing switches"),
        (0, 2, "kerr", "No single planar size fits"),
        (0, 12, "absent", "no samples of 'absent'"),
        (30, 12, "kerr", "No size: the field is 30° off"),
        (90, 12, "kerr", "hardly moves along the easy axis"),
    ],
)
def test_no_size_has_a_reason(degrees, coercive, signal, reason):
    path = line(LOOP, degrees)
    found = result(sweep(path, kerr=relay(path, coercive)), signal=signal)
    assert found.size is None and reason in str(found)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    corners=st.lists(st.tuples(*[st.integers(-25, 25)] * 2), min_size=2, max_size=6),
    rows=st.integers(1, 20),
    law=st.sampled_from([None, "stoner-wohlfarth", "kondorsky"]),
    saturation=st.sampled_from([0, 18]),
)
def test_the_result_does_not_depend_on_how_samples_are_grouped(corners, rows, law, saturation):
    places = np.linspace(0, len(corners) - 1, 60)
    x, y = (np.interp(places, range(len(corners)), part) for part in np.transpose(corners))
    path = np.column_stack([x, y / (1 if law else 15), 0 * x])
    whole, pieces = (
        feed(callback(angle_law=law, saturation=saturation), sweep(path, size))
        for size in (256, rows)
    )
    assert replace(pieces.result, run_uid="") == replace(whole.result, run_uid="")
    np.testing.assert_array_equal(pieces.run.columns["margin"], whole.run.columns["margin"])


def test_gaps_in_the_field_are_passed_over():
    path = line([0, 30, -30], step=5)
    gappy = path.astype(object)
    gappy[[0, 9, 14]] = None
    assert result(stock_scan(gappy)).crossing.sample == result(stock_scan(path)).crossing.sample


def test_runs_without_a_field_are_ignored(capsys):
    follower = feed(callback(), sweep(line(LOOP)))
    before = follower.result
    capsys.readouterr()
    RunEngine()(count([det]), follower)
    feed(follower, stock_scan(np.full((3, 3), np.nan), max_field=0))
    feed(follower, sweep(np.full((3, 3), np.nan), max_field=0, outline=[]))
    assert follower.result is before and not capsys.readouterr().out


def test_a_broken_document_is_no_exception_and_the_next_run_is_followed():
    follower = callback()
    for name, doc in sweep(line(LOOP)):
        follower(name, doc | {"data": {}} if name == "event" else doc)
    assert follower.error is not None and follower.result is None
    assert feed(follower, sweep(line(LOOP))).result.crossing


def test_a_run_that_ends_before_its_first_sample_has_a_result():
    start, *_, stop = sweep(line(LOOP))
    assert result([start, stop], signal="kerr").crossing is None


def test_the_derived_documents_are_valid_and_name_the_run():
    path = line(LOOP)
    documents = list(sweep(path, kerr=relay(path, 12)))
    found = result(documents, signal="kerr", angle_law="kondorsky")
    derived = dict(found.documents())
    for name, doc in derived.items():
        event_model.schema_validators[event_model.DocumentNames(name)].validate(doc)
    assert derived["start"]["source_uid"] == documents[0][1]["uid"]
    assert derived["start"]["nucleation"]["settings"]["angle_law"] == "kondorsky"
    assert derived["event"]["data"]["radius"] == found.size.radius
    assert derived["descriptor"]["data_keys"]["radius"]["units"] == "nm"


def test_the_plot_marks_the_crossing():
    follower = feed(callback(), sweep(line(LOOP)))
    _, margin = follower.figure.axes
    assert follower.error is None
    assert margin.lines[-1].get_xydata().tolist() == [[follower.crossing.time, 0]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"radius": 5}, "20 to 200 nm"),
        ({"easy_axis": (0, 0, 0)}, "points nowhere"),
        ({"angle_law": "cosine"}, "kondorsky"),
        ({"n_eff": 0.1}, "cannot stay saturated"),
        ({"magnetised": 2}, "-1 to 1"),
        ({"singal": 1}, "singal"),
        ({"dk": [0.1, 0.2]}, "one number"),
    ],
)
def test_bad_settings_are_refused_before_any_run(options, words):
    with pytest.raises(RefusedError, match=words):
        callback(**options)
