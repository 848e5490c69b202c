"""Pictures of forecasts, latent paths, training and calibration. Each function returns its axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from latentdyn import units
from latentdyn.api.settings import fitted_model
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError
from latentdyn.io.text import printable
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.zones import ZONE

__all__ = ["calibration", "components", "forecast", "imputed", "latent", "phase", "remainder", "training"]
MOST_CHANNELS, MOST_PATHS, FEWEST_ROWS = 8, 30, 20
LEGEND_INCHES = 1.35  # the width of one entry


def _text(text: object) -> str:
    """Escaped, so that matplotlib takes no dollar sign for mathematics."""
    return printable(text).replace("$", r"\$")


def _axes(given: Axes | None) -> Axes:
    return given or plt.subplots(figsize=(6, 4), layout="constrained")[1]


def _one_series(result: xr.Dataset, series: Any) -> tuple[xr.Dataset, str]:
    if "obs" in result.dims:
        names = result.series.values.astype(str)
        name = names[0] if series is None else str(series)
        if name not in names:
            raise DataError(f"the result has no series {name!r}")
        return result.isel(obs=names == name), name
    dims = next(iter(result.data_vars.values())).dims[1:-1]
    result = result.assign_coords({dim: result[dim] for dim in dims})  # One without a coordinate gets numbers.
    if series is None:
        one = result.isel(dict.fromkeys(dims, 0))
    else:
        one = result.sel(dict(zip(dims, series if isinstance(series, tuple) else (series,))))
    return one, "/".join(str(one[dim].values) for dim in dims) or ONLY_SERIES


def forecast(
    result: xr.Dataset,
    data: Any = None,
    *,
    series: Any = None,
    channels: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
    title: str | None = None,
    threshold: float | Mapping[str, float] | None = None,
) -> list[Axes]:
    """One series of a result of `forecast` or `predict`, with bands, a panel per channel.

    Args:
        result: With a `statistic` dimension.
        data: Readings to draw too, from three times the result's length before it.
        series: Its name, or a tuple for several dimensions; by default the first.
        channels: By default the first eight.
        axes: One per channel, to draw on.
        title: By default the series' name.
        threshold: A level to draw as a line, in all panels or by channel.
    """
    one, name = _one_series(result, series)
    channels = list(channels or map(str, list(one.data_vars)[:MOST_CHANNELS]))
    clock = _clock(one[channels[0]])
    one, time = one.isel({clock.dims[0]: np.argsort(clock.values)}), np.sort(clock.values)
    readings = None if data is None else _recent(open_source(data).tidy.data, name, time)
    levels = threshold if isinstance(threshold, Mapping) else dict.fromkeys(channels, threshold)
    if unknown := [key for key, level in levels.items() if key not in one.data_vars or isinstance(level, str)]:
        raise DataError(f"the threshold for {unknown[0]!r} must be a number, for one of {list(one.data_vars)}")
    panels = _panels(axes, len(channels))
    for panel, channel in zip(panels, channels):
        _draw_channel(panel, time, one[channel], readings)
        if (level := levels.get(channel)) is not None:
            panel.axhline(level, color="C3", linestyle="--", linewidth=1, label="threshold")
    return _labelled(panels, clock, title or _title(name, len(channels), len(one.data_vars)))


def components(
    result: xr.Dataset,
    *,
    series: Any = None,
    channel: str | None = None,
    axes: Sequence[Axes] | None = None,
    title: str | None = None,
) -> list[Axes]:
    """One channel of one series of what `components` gives, with a panel per component.

    Args:
        result: With a `component` dimension.
        series: As in `forecast`, like `title`.
        channel: By default the first.
        axes: One per component, to draw on.
    """
    if "component" not in result.dims:
        raise DataError("plot.components draws the result of model.components(data)")
    one, name = _one_series(result, series)
    if (channel := channel or str(next(iter(one.data_vars)))) not in one.data_vars:
        raise DataError(f"the result has no channel {channel!r}; it has {list(one.data_vars)}")
    clock = _clock(one[channel])
    order, panels = np.argsort(clock.values), _panels(axes, one.sizes["component"])
    for panel, part in zip(panels, one[channel].transpose("component", ...)):
        panel.plot(clock.values[order], part.values[order], linewidth=1, label=_text(channel))
        panel.set_ylabel(_text(part.component.item()))
    return _labelled(panels, clock, title or _title(name, 1, 1))


def imputed(
    filled: Any,
    data: Any,
    *,
    series: Any = None,
    channels: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
    title: str | None = None,
) -> list[Axes]:
    """One series of what `impute` made of `data`, with the filled values marked. The rest is as in `forecast`."""
    (after, name), (before, _) = (_one_series(open_source(table).tidy.data, series) for table in (filled, data))
    channels = list(channels or map(str, list(before.data_vars)[:MOST_CHANNELS]))
    panels = _panels(axes, len(channels))
    for panel, channel in zip(panels, channels):
        gaps = ~np.isin(after.time, before.time[before[channel].notnull()])
        panel.plot(before.time, before[channel], ".", color="0.2", markersize=3, label="readings")
        panel.plot(
            after.time[gaps], after[channel][gaps], "o", color="C1", markersize=3, fillstyle="none", label="filled"
        )
        _name_channel(panel, before[channel])
    return _labelled(panels, before.time, title or _title(name, len(channels), len(before.data_vars)))


def _panels(given: Sequence[Axes] | None, count: int) -> list[Axes]:
    if given is not None:
        return list(given)
    figure = plt.figure(figsize=(9, 1.6 + 1.9 * count), layout="constrained")
    return list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])


def _title(series: str, shown: int, channels: int) -> str:
    return ", ".join(
        [f"series {series}"] * (series != ONLY_SERIES) + [f"{shown} of {channels} channels"] * (shown < channels)
    )


def _labelled(panels: list[Axes], clock: xr.DataArray, title: str) -> list[Axes]:
    """The legend has rows of its own above the first panel, and the title stands above those."""
    entries = {label: handle for panel in panels for handle, label in zip(*panel.get_legend_handles_labels())}
    inches = panels[0].get_window_extent().width / panels[0].figure.dpi
    columns = max(int(inches / LEGEND_INCHES), 1)
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0, "frameon": False}
    panels[0].legend(entries.values(), entries, ncols=columns, fontsize="small", **place)
    panels[0].set_title(_text(title), loc="left", pad=10 + 13 * -(-len(entries) // columns))
    panels[-1].set_xlabel(_text(clock.name) + " (UTC)" * (ZONE in clock.attrs))
    if clock.dtype.kind == "M":
        axis = panels[-1].xaxis
        axis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(axis.get_major_locator()))
    return panels


def _clock(summary: xr.DataArray) -> xr.DataArray:
    """The coordinate of times, whatever the caller named it. Along `obs` there are others beside it."""
    along = summary.dims[-1]
    coords = {key: coord for key, coord in summary.coords.items() if coord.dims == (along,) and key != "lead"}
    dated = [coord for key, coord in coords.items() if key == "time" or coord.dtype.kind == "M"]
    return dated[0] if dated else list(coords.values())[-1]


def _recent(readings: xr.Dataset, series: str, time: np.ndarray) -> xr.Dataset:
    so_far = (readings.series.values.astype(str) == series) & (readings.time.values <= time[-1])
    recent = so_far & (readings.time.values >= time[0] - 3 * (time[-1] - time[0]))
    recent[np.flatnonzero(so_far)[-FEWEST_ROWS:]] = True
    return readings.isel(obs=recent)


def _draw_channel(panel: Axes, time: np.ndarray, summary: xr.DataArray, readings: xr.Dataset | None) -> None:
    levels = sorted((float(name[1:]), name) for name in summary.statistic.values if name.startswith("q"))
    for k, ((low, below), (high, above)) in enumerate(zip(levels[: len(levels) // 2], levels[::-1])):
        lower, upper = (summary.sel(statistic=name).values for name in (below, above))
        style: dict[str, Any] = {"color": "C0", "alpha": 0.18 + 0.1 * k, "linewidth": 6 * (len(time) == 1)}
        wraps, ends = lower > upper, summary.drop_sel(statistic="std").values  # an angle's band may pass north
        panel.fill_between(time, lower, np.where(wraps, ends.max(), upper), label=f"{high - low:g}% interval", **style)
        panel.fill_between(time, ends.min(), upper, wraps, **style)
    middle = "q50" if "q50" in summary.statistic else "mean"
    label = "median" if middle == "q50" else "mean"
    panel.plot(time, summary.sel(statistic=middle), "o" if len(time) == 1 else "-", color="C0", label=label)
    if readings is not None and summary.name in readings:
        given, shown = units.unit_of(readings[summary.name].attrs), units.unit_of(summary.attrs)
        factor, offset = units.conversion(given, shown) or units.SAME  # A result is in the units of its model.
        panel.plot(
            readings.time, factor * readings[summary.name] + offset, ".", color="0.2", markersize=3, label="readings"
        )
    _name_channel(panel, summary)


def _name_channel(panel: Axes, channel: xr.DataArray) -> None:
    unit = units.unit_of(channel.attrs)
    lines = [channel.name] if unit in str(channel.name) else [channel.name, f"({unit})"]
    panel.set_ylabel("\n".join(map(_text, lines)))


def latent(model: Any, data: Any, *, axes: Axes | None = None) -> Axes:
    """Latent paths at the readings, over the vector field, in the plane where the paths vary most.

    With two states the plane is the states' own. A dot marks the start of each path.
    """
    paths = model.latent(data)
    states, names = paths.latent.values.T, [_text(name) for name in paths.state.values]
    if states.shape[1] < 2:
        raise DataError("a picture of latent paths needs at least two states; see plot.phase")
    centre, plane, axes = np.zeros(2), np.eye(2), _axes(axes)
    if states.shape[1] > 2:
        centre, names = states.mean(0), ["first principal component", "second principal component"]
        plane = np.linalg.eigh(np.cov(states.T))[1][:, :-3:-1].T
    _draw_plane(axes, model, paths, centre, plane, (states - centre) @ plane.T)
    axes.set(xlabel=names[0], ylabel=names[1])
    return axes


def _slopes(model: Any, states: np.ndarray) -> np.ndarray:
    return model.vector_field(fitted_model(model).schema.start_time, states.T).T


def _draw_plane(
    axes: Axes, model: Any, paths: xr.Dataset, centre: np.ndarray, plane: np.ndarray, shown: np.ndarray
) -> None:
    """The field and the paths in a `plane` (2, states) through a `centre`, around the points `shown` (points, 2)."""
    margin, series = 0.08 * np.ptp(shown, axis=0) + 1e-12, pd.factorize(paths.series.values)[0]
    sides = np.linspace(shown.min(0) - margin, shown.max(0) + margin, 18)
    grid = np.reshape(np.meshgrid(*sides.T), (2, -1))
    slopes, flat = _slopes(model, centre + grid.T @ plane) @ plane.T, (paths.latent.values.T - centre) @ plane.T
    slopes /= np.linalg.norm(slopes / margin, axis=1, keepdims=True) + 1e-300
    axes.quiver(*grid, *slopes.T, color="0.75", angles="xy", scale_units="xy", scale=1.6, width=0.003)
    for number in range(min(series.max() + 1, MOST_PATHS)):
        axes.plot(*flat[series == number][-500:].T, linewidth=1, marker="o", markevery=[0], markersize=3)


def phase(model: Any, data: Any, *, states: Sequence[Any] | None = None, axes: Axes | None = None) -> Axes:
    """The field of two `states`, by default the first, with the fitted paths, the readings and the fixed points.

    Other states are held at their means. A lone state is drawn against its rate of change.
    """
    paths, points, readings = model.latent(data), model.fixed_points(), open_source(data).tidy.data
    names, values = paths.state.values.tolist(), paths.latent.values.T
    chosen = list(states or names[:2])
    if set(chosen) - set(names) or len(set(chosen)) != min(len(names), 2):
        raise DataError(f"states must be two of {names}, got {chosen}")
    places, axes = [names.index(name) for name in chosen], _axes(axes)
    distance = np.abs(points[names].to_numpy() - values.mean(0)) / (np.ptp(values, axis=0) + 1e-300)
    points = points[distance[:, places].max(1) < 2]
    shown = np.vstack([values[:, places], points[chosen]])
    if len(names) == 1:
        line = np.linspace(shown.min() - 0.1 * np.ptp(shown), shown.max() + 0.1 * np.ptp(shown), 200)[:, None]
        axes.axhline(0, color="0.75", linewidth=1)
        axes.plot(line, _slopes(model, line))
        axes.plot(values, _slopes(model, values), ".", color="0.2", markersize=3, label="at the readings")
    else:
        centre = np.where(np.isin(names, chosen), 0, values.mean(0))
        _draw_plane(axes, model, paths, centre, np.eye(len(names))[places], shown)
        if all(name in readings for name in chosen):
            axes.plot(*(readings[name] for name in chosen), ".", color="0.2", markersize=3, label="readings")
    for stable, group in points.groupby("stable"):
        style: dict[str, Any] = {"color": "C3", "fillstyle": "full" if stable else "none"}
        height = group[chosen[1]] if len(chosen) > 1 else np.zeros(len(group))
        axes.plot(group[chosen[0]], height, "o", label="stable" if stable else "not stable", **style)
    axes.set(xlabel=_text(chosen[0]), ylabel=_text(chosen[1] if len(chosen) > 1 else f"d {chosen[0]}/dt"))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small")
    return axes


def remainder(model: Any, data: Any, *, axes: Any = None) -> np.ndarray:
    """What the network adds to the slope of each state (a row) against each state (a column), at the readings.

    Inputs and covariates are held at their means. `axes` is an array (states, states) to draw on.
    """
    latent = model.latent(data).latent
    names, added = [_text(name) for name in latent.state.values], model.remainder_(0.0, latent.values)
    if axes is None:
        figure = plt.figure(figsize=(1 + 2.8 * len(names), 0.5 + 2.4 * len(names)), layout="constrained")
        axes = figure.subplots(len(names), len(names), sharex="col", sharey="row", squeeze=False)
    for (row, column), panel in np.ndenumerate(axes):
        panel.plot(latent.values[column], added[row], ".", markersize=3)
        panel.set(xlabel=names[column], ylabel=f"added to d {names[row]}/dt")
        panel.label_outer()
    return axes


def training(model: Any, *, axes: Axes | None = None) -> Axes:
    """The training loss of any fitted estimator, with its validation score on a second scale."""
    axes, history = _axes(axes), model.history_
    second = axes.twinx() if history.validation.notna().any() else None
    for _, member in history.groupby("member"):
        axes.plot(member.step, member.loss, ".-", color="C0")
        if second:
            second.plot(member.step, member.validation, ".--", color="C1")
            second.set_ylabel("validation score", color="C1")
    axes.set_xlabel("step")
    axes.set_ylabel("training loss", color="C0")
    return axes


def calibration(scores: xr.Dataset, *, axes: Axes | None = None) -> Axes:
    """From `backtest`: how often each method's 90% interval held the reading, by lead, over all channels."""
    axes, dated = _axes(axes), scores.lead.dtype.kind == "m"
    coverage = scores.coverage.weighted(scores["count"]).mean("channel")
    for method in scores.forecaster.values:
        lead = scores.lead / np.timedelta64(1, "h") if dated else scores.lead
        axes.plot(lead, coverage.sel(forecaster=method), "o-", label=method, linewidth=2.5 if method == "model" else 1)
    axes.axhline(0.9, color="0.5", linestyle=":")
    axes.set(xlabel="lead" + " (hours)" * dated, ylabel="coverage of the 90% interval", ylim=(0, 1.02))
    axes.legend()
    return axes
