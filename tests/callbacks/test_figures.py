import io
import subprocess
import sys
import threading
from types import SimpleNamespace

import event_model
import IPython.display
import matplotlib.pyplot as plt
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bluesky_hexapole.callbacks import LiveField, LiveFigure, LiveLoop, screens, thin
from tests.callbacks.synthetic import feed, loop_table, series, sweep_documents


def lines(callback, axes=0):
    return [line.get_xydata() for line in callback.figure.axes[axes].lines]


def test_the_loop_leaves_out_the_lead_in_and_sets_discarded_cycles_apart():
    table = loop_table()
    table["lead_in"], table["discard"] = table["time"] < 0.1, table["time"] < 1
    discarded, kept = lines(feed(LiveLoop("kerr"), sweep_documents(table)))
    points = np.column_stack([table["signed_field"], table["kerr"]])
    np.testing.assert_array_equal(discarded, points[80:800])
    np.testing.assert_array_equal(kept, points[800:])


def test_the_picture_does_not_depend_on_blocks_or_on_being_watched():
    table = series([loop_table(points=3000), loop_table(coercive=5, points=3000)])
    watched = LiveLoop("kerr")
    for count, (name, doc) in enumerate(sweep_documents(table, rows=100)):
        watched(name, doc)
        if count % 70 == 0:
            assert watched.figure
    replayed = feed(LiveLoop("kerr"), sweep_documents(table))
    assert len(lines(replayed)) == 2
    for live, again in zip(lines(watched), lines(replayed), strict=True):
        np.testing.assert_array_equal(live, again)


def test_a_long_run_is_thinned_but_one_bad_sample_still_shows():
    table = loop_table(cycles=100)
    table["field_z"] = table["field_z"].copy()
    table["field_z"][41_234] = 0.7
    _, y, z = lines(feed(LiveField(), sweep_documents(table)), axes=1)
    assert len(z) < 2100
    assert z[z[:, 1].argmax()].tolist() == [table["time"][41_234], 0.7]
    assert set(y[:, 1]) == {0.01}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 500), st.integers(1, 20))
def test_thinning_keeps_the_ends_and_the_extremes(rows, buckets):
    column = np.random.default_rng(rows).normal(size=rows)
    kept = thin([column], buckets)
    assert {0, rows - 1, column.argmin(), column.argmax()} <= set(kept)
    assert len(kept) <= 2 * buckets + 2


def test_nothing_is_drawn_until_it_is_needed_and_a_figure_in_hand_catches_up():
    live = LiveLoop("kerr")
    figure = live.figure
    feed(live, sweep_documents(loop_table(), plan_name=r"costs $\oops$"))
    assert not figure.axes
    figure.savefig(io.BytesIO())
    assert len(figure.axes[0].lines) == 1


def test_an_error_is_shown_and_ends_nothing(caplog):
    live = feed(LiveLoop("moke"), sweep_documents(loop_table()))
    assert "no 'moke'. It has time" in live.figure.texts[0].get_text()
    assert len(caplog.records) == 1
    feed(live, sweep_documents(loop_table() | {"moke": loop_table()["kerr"]}))
    assert live.error is None
    assert len(lines(live)) == 1

    unfinished = feed(LiveFigure(), sweep_documents(loop_table()))
    assert unfinished.figure.texts
    assert isinstance(unfinished.error, NotImplementedError)


def test_a_run_without_the_magnet_leaves_the_figure_alone():
    live = feed(LiveLoop("kerr"), sweep_documents(loop_table()))
    run = event_model.compose_run()
    feed(live, [("start", run.start_doc), ("stop", run.compose_stop())])
    assert live.figure.axes[0].get_title() == "radial_sweep, scan 7"


def test_a_window_is_drawn_by_its_timer_alone_and_reopens(monkeypatch):
    monkeypatch.setattr(screens.backend_registry, "resolve_backend", lambda name: (name, "qt"))
    monkeypatch.setattr(screens.UpdatingFigure, "show", lambda self: None)
    live = LiveLoop("kerr")
    figure = live.figure
    plt.close(figure)
    feed(live, sweep_documents(loop_table()))
    assert not figure.axes
    ((tick, _, _),) = live._screen._timer.callbacks
    tick()
    assert len(figure.axes[0].lines) == 1
    assert plt.gcf() is figure
    plt.close(figure)


def test_a_notebook_is_painted_by_another_thread(monkeypatch):
    shown = []
    output = SimpleNamespace(update=lambda image: shown.append((threading.get_ident(), image.data)))
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    monkeypatch.setattr(IPython.display, "display", lambda *args, **kwargs: output)
    live = feed(LiveLoop("kerr"), sweep_documents(loop_table()))
    thread, png = shown[-1]
    assert thread != threading.get_ident()
    assert png.startswith(b"\x89PNG")
    assert len(lines(live)[0]) > 1000


def test_importing_is_light():
    heavy = "{'matplotlib', 'pandas', 'scipy', 'numba', 'bluesky'} & set(sys.modules)"
    code = f"import sys, bluesky_hexapole.callbacks; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
