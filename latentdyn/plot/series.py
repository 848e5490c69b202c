"""Pictures of results against time: forecasts, their components, and filled gaps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from latentdyn import units
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.io.times.zones import ZONE
from latentdyn.plot.labels import as_text, left_out, of_run, with_short_dates, with_unit

MOST_DRAWN_CHANNELS = 8  # by default
FEWEST_DRAWN_ROWS = 20  # of the history before a forecast
SEVERAL = list | np.ndarray | pd.Index | xr.DataArray  # of series; a tuple names one series of a grid
LEGEND_INCHES = 1.35  # the width of one entry


class Look(NamedTuple):
    """The `colour` of a series' bands, the `ink` of its readings, and its `name` if it is one of several."""

    colour: str
    ink: str
    name: str | None


def _one_series(result: xr.Dataset, series: Any) -> tuple[xr.Dataset, str]:
    if isinstance(series, SEVERAL):
        raise DataError(f"this picture shows one series at a time; give one name, and not {list(series)}")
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
        keys = series if isinstance(series, tuple) else (series,)
        try:
            one = result.sel(dict(zip(dims, keys, strict=bool(dims))))
        except (KeyError, ValueError) as error:
            raise DataError(f"the result has no series {series!r}; give a label of each of {list(dims)}") from error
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
    """A result of `forecast`, `predict` or `simulate`, with bands, a panel per channel.

    Args:
        result: With a `statistic` dimension.
        data: Readings to draw too, from three times the result's length before it.
        series: The name of one, or a tuple for several dimensions; or a list of those. By default the first.
        channels: By default the first eight.
        axes: One per channel, to draw on.
        title: By default the series' name.
        threshold: A level to draw as a line, in all panels or by channel.
    """
    several = np.asarray(series).tolist() if isinstance(series, xr.DataArray) else series
    chosen = [_one_series(result, name) for name in (several if isinstance(several, SEVERAL) else [several])]
    channels = list(channels or map(str, list(result.data_vars)[:MOST_DRAWN_CHANNELS]))
    if not chosen or set(channels) - set(result.data_vars):
        raise DataError(f"give at least one series, and channels among {list(result.data_vars)}")
    levels = threshold if isinstance(threshold, Mapping) else dict.fromkeys(channels, threshold)
    if unknown := [key for key, level in levels.items() if key not in result.data_vars or isinstance(level, str)]:
        raise DataError(f"the threshold for {unknown[0]!r} must be a number, for one of {list(result.data_vars)}")
    given = None if data is None else open_source(data).tidy.data
    panels = _panels(axes, len(channels))
    for number, (one, name) in enumerate(chosen):
        clock = _clock(one[channels[0]])
        in_order = one.isel({clock.dims[0]: np.argsort(clock.values)})
        time = np.sort(clock.values)
        readings = None if given is None else _recent(given, name, time)
        look = Look(f"C{number}", f"C{number}", of_run(name)) if len(chosen) > 1 else Look("C0", "0.2", None)
        for panel, channel in zip(panels, channels):
            _draw_channel(panel, time, in_order[channel], readings, look)
    for panel, channel in zip(panels, channels):
        if (level := levels.get(channel)) is not None:
            colour = "C3" if len(chosen) == 1 else "black"
            panel.axhline(level, color=colour, linestyle="--", linewidth=1, label="threshold")
    name = chosen[0][1] if len(chosen) == 1 else ONLY_SERIES
    return _labelled(panels, clock, title or _title(name, len(channels), len(result.data_vars)))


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
        series: The name of one, as in `forecast`, like `title`.
        channel: By default the first.
        axes: One per component, to draw on.
    """
    if "component" not in result.dims:
        raise DataError("plot.components draws the result of model.components(data)")
    one, name = _one_series(result, series)
    if (channel := channel or str(next(iter(one.data_vars)))) not in one.data_vars:
        raise DataError(f"the result has no channel {channel!r}; it has {list(one.data_vars)}")
    clock = _clock(one[channel])
    order = np.argsort(clock.values)
    panels = _panels(axes, one.sizes["component"])
    for panel, part in zip(panels, one[channel].transpose("component", ...)):
        panel.plot(clock.values[order], part.values[order], linewidth=1, label=as_text(channel))
        panel.set_ylabel(as_text(part.component.item()))
        panel.ticklabel_format(axis="y", useOffset=False)  # An offset would lie under the legend.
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
    channels = list(channels or map(str, list(before.data_vars)[:MOST_DRAWN_CHANNELS]))
    panels = _panels(axes, len(channels))
    for panel, channel in zip(panels, channels):
        gaps = ~np.isin(after.time, before.time[before[channel].notnull()])
        panel.plot(before.time, before[channel], ".", color="0.2", markersize=3, label="readings")
        panel.plot(
            after.time[gaps], after[channel][gaps], "o", color="C1", markersize=3, fillstyle="none", label="filled"
        )
        panel.set_ylabel(with_unit(channel, before[channel].attrs))
    return _labelled(panels, before.time, title or _title(name, len(channels), len(before.data_vars)))


def _panels(given: Sequence[Axes] | None, count: int) -> list[Axes]:
    if given is not None:
        return list(given)
    figure = plt.figure(figsize=(9, 1.6 + 1.9 * count), layout="constrained")
    return list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])


def _title(series: str, shown: int, channels: int) -> str:
    named = [] if series == ONLY_SERIES else [f"series {series}"]
    return ", ".join(named + left_out(shown, channels, "channels"))


def _labelled(panels: list[Axes], clock: xr.DataArray, title: str) -> list[Axes]:
    """The legend has rows of its own above the first panel, and the title stands above those."""
    entries = {label: handle for panel in panels for handle, label in zip(*panel.get_legend_handles_labels())}
    inches = panels[0].get_window_extent().width / panels[0].figure.dpi
    columns = max(int(inches / LEGEND_INCHES), 1)
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0, "frameon": False}
    panels[0].legend(entries.values(), entries, ncols=columns, fontsize="small", **place)
    panels[0].set_title(as_text(title), loc="left", pad=10 + 13 * -(-len(entries) // columns))
    panels[-1].set_xlabel(as_text(clock.name) + " (UTC)" * (ZONE in clock.attrs))
    if clock.dtype.kind == "M":
        with_short_dates(panels[-1])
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
    recent[np.flatnonzero(so_far)[-FEWEST_DRAWN_ROWS:]] = True
    return readings.isel(obs=recent)


def draw_band(
    panel: Axes, time: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str = "", **style: Any
) -> None:
    """The band between two quantiles. That of an angle may pass north, and is then drawn in two parts."""
    wraps = lower > upper
    ends = np.append(lower, upper)
    if wraps.any():
        panel.fill_between(time, ends.min(), upper, wraps, **style)
    panel.fill_between(time, lower, np.where(wraps, ends.max(initial=-np.inf), upper), label=label, **style)


def _draw_channel(
    panel: Axes, time: np.ndarray, summary: xr.DataArray, readings: xr.Dataset | None, look: Look
) -> None:
    levels = sorted((float(name[1:]), name) for name in summary.statistic.values if name.startswith("q"))
    for k, ((low, below), (high, above)) in enumerate(zip(levels[: len(levels) // 2], levels[::-1])):
        lower, upper = (summary.sel(statistic=name).values for name in (below, above))
        style: dict[str, Any] = {"color": look.colour, "alpha": 0.18 + 0.1 * k, "linewidth": 6 * (len(time) == 1)}
        draw_band(panel, time, lower, upper, f"{high - low:g}% interval" if look.colour == "C0" else "", **style)
    middle = "q50" if "q50" in summary.statistic else "mean"
    label = look.name or ("median" if middle == "q50" else "mean")
    panel.plot(time, summary.sel(statistic=middle), "o" if len(time) == 1 else "-", color=look.colour, label=label)
    if readings is not None and summary.name in readings:
        given = units.unit_of(readings[summary.name].attrs)
        shown = units.unit_of(summary.attrs)
        factor, offset = units.conversion(given, shown) or units.NO_CONVERSION  # A result is in the units of its model.
        values = factor * readings[summary.name] + offset
        panel.plot(readings.time, values, ".", color=look.ink, markersize=3, label="" if look.name else "readings")
    panel.set_ylabel(with_unit(summary.name, summary.attrs))
