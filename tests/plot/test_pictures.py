"""What the pictures of fits and of states draw, against the data and closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.quiver import Quiver
from scipy.spatial import distance

import latentdyn as ld
from support.doubts import PATTERNED_RESIDUALS, may_warn
from support.fitting import typed

TIME = np.arange(10.0)
DECAY = "x' = -k * heat * x; x(0) = a; k = 0.2; a = 3"


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def runs(heats, curves, time=TIME):
    """A run for each heat, named after its number. `curves` gives the channels from the heat."""
    rng = np.random.default_rng(0)
    parts = [
        pd.DataFrame({name: values + rng.normal(0, 0.01, len(time)) for name, values in curves(heat).items()}).assign(
            series=f"r{number}", time=time, heat=heat
        )
        for number, heat in enumerate(heats)
    ]
    return pd.concat(parts, ignore_index=True)


def decays(heats):
    return runs(heats, lambda heat: {"x": 5 * np.exp(-0.1 * heat * TIME)})


@pytest.fixture(scope="module")
def decay():
    return typed(DECAY, decays([1, 2, 4]))


def points(panel):
    return np.vstack([line.get_xydata() for line in panel.lines if line.get_linestyle() == "None"])


def curves(panel):
    return [line.get_xydata() for line in panel.lines if line.get_linestyle() == "-" and len(line.get_xdata()) > 2]


def of_kind(panel, kind):
    return [part for part in panel.collections if isinstance(part, kind)]


def legend(holder):
    return [
        text.get_text() for text in (holder.legends[0] if hasattr(holder, "legends") else holder.get_legend()).texts
    ]


def test_few_runs_share_panels_with_their_readings_smooth_fits_bands_and_residuals(decay):
    table = decays([1, 2, 4])
    ((above, below),) = ld.plot.fit(decay, table.sample(frac=1, random_state=0), series=["r0", "r1", "r2"])
    np.testing.assert_allclose(points(above), table[["time", "x"]])
    np.testing.assert_allclose(points(below), decay.residuals(table)[["time", "x"]], atol=1e-3)
    assert legend(above.figure)[:3] == ["r0: heat = 1", "r1: heat = 2", "r2: heat = 4"]
    for heat, (time, fitted), band in zip(
        [1, 2, 4], map(np.transpose, curves(above)), of_kind(above, PolyCollection), strict=True
    ):
        assert np.diff(time).max() < 0.05
        np.testing.assert_allclose(fitted, 5 * np.exp(-0.1 * heat * time), atol=0.02)
        edge = band.get_paths()[0].vertices
        assert np.ptp(edge[edge[:, 0] == 9, 1]) == pytest.approx(2 * 1.645 * decay.noise_.value.x, rel=0.1)


def test_a_plate_has_a_labelled_stack_for_each_run_on_common_scales_without_overlap(decay):
    table = decays(np.linspace(1, 4, 100))
    axes = ld.plot.fit(decay, table)
    assert axes.shape == (96, 2)
    assert axes[0, 0].figure.get_suptitle() == "96 of 100 runs"
    assert axes[95, 0].get_title("left") == "r95\nheat = 3.879"
    np.testing.assert_allclose(np.vstack([points(panel) for panel in axes[:, 0]]), table[["time", "x"]][:960])
    assert len({(panel.get_xlim(), panel.get_ylim()) for panel in axes[:, 0]}) == 1
    boxes = [panel.get_position() for panel in axes.flat]
    assert all(box.count_overlaps(boxes) == 1 and box.min.min() > 0 and box.max.max() < 1 for box in boxes)


def test_error_bars_limits_inputs_and_doses_are_drawn_as_given():
    table = pd.DataFrame({"time": TIME, "u": [1.0] * 4 + [3.0] * 6, "dose": 2.0 * (TIME == 6), "sd": 0.1 + TIME / 50})
    table["$x$"] = [0.0, 0.8, 1.2, 1.6, 1.7, 3.4, 4.4, 6.3, 6.1, 6.2]
    settings = {"observes": {"$x$": "x"}, "errors": {"$x$": "sd"}, "below": {"$x$": 0.5}, "impulses": "dose"}
    model = typed("x' = u + dose - k * x; x(0) = 0; k = 0.4", table, **settings)
    ((readings, _, held, doses),) = ld.plot.fit(model, table)
    bars = np.array(of_kind(readings, LineCollection)[0].get_segments())[..., 1]
    np.testing.assert_allclose(bars.T, [(table["$x$"] + side * table.sd)[1:] for side in (-1, 1)])
    assert [line.get_xydata().tolist() for line in readings.lines if line.get_marker() == "v"] == [[[0, 0.5]]]
    np.testing.assert_allclose(held.lines[0].get_xydata()[:10], table[["time", "u"]])
    np.testing.assert_allclose(doses.collections[0].get_segments(), [[[6, 0], [6, 2]]])
    time, fitted = curves(readings)[0].T
    assert np.interp(6.001, time, fitted) - np.interp(6, time, fitted) == pytest.approx(2, abs=0.01)
    assert readings.get_ylabel() == r"\$x\$"


def test_runs_of_different_days_are_drawn_from_their_own_starts():
    table = decays([1, 2])
    table["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(table.time + 240 * table.heat, "h")
    ((above, _),) = ld.plot.fit(typed(DECAY, table, time_unit="1h"), table)
    np.testing.assert_allclose(points(above)[:, 0], np.tile(TIME, 2))
    assert above.figure.get_supxlabel() == "time since the run's start (h)"


@may_warn(PATTERNED_RESIDUALS)
def test_increments_are_fitted_over_their_own_periods_and_counts_per_unit_of_exposure():
    time, exposure = np.array([0.0, 1, 3, 4, 8]), np.array([1.0, 50, 400, 900, 200])
    table = pd.DataFrame({"time": time, "x": [np.nan, 2.01, 3.99, 2.0, 8.0]})
    changes = typed("x' = k; x(0) = 0; k = 1", table, increments="x")
    np.testing.assert_allclose(curves(ld.plot.fit(changes, table)[0, 0])[0], table[1:], atol=0.02)
    table = table.assign(x=20 * exposure, hours=exposure)
    counts = typed("x' = 0 * x", table, counts="x", exposure="hours", likelihood="poisson")
    panel = ld.plot.fit(counts, table)[0, 0]
    np.testing.assert_allclose([points(panel)[:, 1], curves(panel)[0][:, 1]], 20, atol=0.1)


def test_names_that_the_data_lack_are_refused(decay):
    table = decays([1, 2])
    for call in (ld.plot.fit, ld.plot.phase):
        with pytest.raises(ld.DataError, match="series= must name some of"):
            call(decay, table, series="r7")
    with pytest.raises(ld.DataError, match="channels= must name"):
        ld.plot.fit(decay, table, channels=["y"])
    with pytest.raises(ld.DataError, match="no series 'r7'"):
        ld.plot.forecast(decay.predict(table, TIME), series=["r0", "r7"])


def test_a_forecast_of_several_series_draws_each_with_its_name(decay):
    table = decays([1, 2, 4])
    result = decay.predict(table, TIME)
    (panel,) = ld.plot.forecast(result, table, series=["r2", "r0"])
    drawn = {line.get_label(): line.get_ydata() for line in panel.lines}
    for name in ("r2", "r0"):
        np.testing.assert_allclose(drawn[name], result.x.sel(series=name, statistic="q50"))
    np.testing.assert_allclose(points(panel), table.set_index("series").loc[["r2", "r0"], ["time", "x"]])


def test_a_lone_state_has_a_rate_for_each_condition(decay):
    panel = ld.plot.phase(decay, decays([1, 4, 1]))
    drawn = {line.get_label(): line.get_xydata().T for line in panel.lines}
    for label, heat in (("r0, r2: heat = 1", 1), ("r1: heat = 4", 4)):
        np.testing.assert_allclose(drawn[label][1], -decay.parameters_["k"] * heat * drawn[label][0])


@pytest.fixture(scope="module")
@may_warn(PATTERNED_RESIDUALS)
def circles():
    """Few readings of circles about the point (heat, 0)."""
    table = runs([1, 2, 3], lambda heat: {"x": heat + np.cos(TIME), "y": np.sin(TIME)})
    return typed("x' = -w * y; y' = w * (x - heat); w = 1.05", table), table


def test_each_condition_has_its_own_field_smooth_path_and_centre(circles):
    panels = ld.plot.phase(*circles).figure.axes
    for heat, panel in zip([1, 2, 3], panels, strict=True):
        assert (panel.get_title("left"), legend(panel)) == (f"heat = {heat}", [f"r{heat - 1}: heat = {heat}", "centre"])
        path = curves(panel)[0]
        np.testing.assert_allclose(np.hypot(*((path[1:] + path[:-1]) / 2 - [heat, 0]).T), 1, atol=0.02)
        (arrows,) = of_kind(panel, Quiver)
        np.testing.assert_allclose((arrows.X - heat) * arrows.U + arrows.Y * arrows.V, 0, atol=1e-9)
        centre = next(line for line in panel.lines if line.get_label() == "centre")
        np.testing.assert_allclose(centre.get_xydata(), [[heat, 0]], atol=1e-6)


def test_one_panel_for_several_conditions_has_no_field(circles):
    panel = ld.plot.phase(*circles, axes=plt.subplots()[1])
    assert (len(curves(panel)), of_kind(panel, Quiver)) == (3, [])
    assert len(of_kind(ld.plot.phase(*circles, series="r1", axes=plt.subplots()[1]), Quiver)) == 1


@may_warn(PATTERNED_RESIDUALS)
def test_conditions_that_do_not_move_the_field_share_it_and_a_changing_input_is_named(circles):
    table = circles[1].assign(x=circles[1].x - circles[1].heat, u=np.tile(TIME, 3))
    model = typed("x' = -w * y + 0 * heat * u; y' = w * x; w = 1.05", table)
    (panel,) = ld.plot.phase(model, table).figure.axes
    assert panel.get_title("left").startswith("field at the mean of u = ")
    assert len(curves(panel)) == 3


def test_a_dose_is_a_dotted_jump_and_paths_from_one_start_have_their_names_apart():
    table = runs(range(1, 9), lambda dose: {"x": dose * TIME * np.exp(-TIME)})
    table["dose"] = table.pop("heat").where(table.time == 0)
    text = "gut' = dose - k * gut; x' = k * (gut - x); gut(0) = 0; x(0) = 0; k = 0.8"
    panel = ld.plot.phase(typed(text, table, impulses="dose"), table)
    jumps = [line.get_xydata() for line in panel.lines if line.get_linestyle() == ":"]
    np.testing.assert_allclose(jumps, [[[0, 0], [dose, 0]] for dose in range(1, 9)], atol=1e-3)
    assert all(np.nanmax(np.diff(path[:, 0])) < 1e-6 for path in curves(panel))
    assert [name.get_text() for name in panel.texts] == [f"r{number}" for number in range(8)]
    assert distance.pdist([name.xy for name in panel.texts]).min() > 0.2
