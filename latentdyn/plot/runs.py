"""The picture of a fit: every run against time, with its readings, its band, its residuals and its inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from latentdyn.api.runs import Runs
from latentdyn.api.series import inquiry_of
from latentdyn.errors import DataError
from latentdyn.plot import labels
from latentdyn.plot.series import MOST_DRAWN_CHANNELS, draw_band

Array = np.ndarray
MOST_TOGETHER = 6  # runs that share their panels
MOST_RUNS = 96  # that are drawn by default, as many as on a plate
MOST_DRAWN_INPUTS = 4  # Each has a panel.
MOST_VECTOR_POINTS = 5000  # of a panel; more are drawn as pixels, or a PDF would be slow to open
CROWDED = 15  # readings per inch, from which they are drawn small
BURIED = 100  # readings per inch, from which they are drawn under the fit
MARKERS = {0: "o", -1: "v", 1: "^"}  # by censoring
INK = "0.15"  # of the readings of a run that has panels of its own


class Sizes(NamedTuple):
    """In inches: the `width` of a column, the heights of its panels, and the room `above` each stack of those.

    `font` is in points, and `points` is the fewest on a curve.
    """

    width: float
    channel: float
    strip: float
    above: float
    font: float
    points: int


LARGE = Sizes(6.0, 2.1, 0.7, 0.08, 9, 300)
SMALL = Sizes(1.35, 0.85, 0.32, 0.3, 7, 80)
BETWEEN_PANELS = 0.07  # in inches
BETWEEN_COLUMNS = 0.12  # in inches
POINTS_PER_INCH = 72  # of type
LETTER = 0.55  # the width of a letter, in sizes of its font
HANDLE = 0.6  # the inches that an entry of the legend takes beside its label
ROUND_STEPS = [1, 2, 5, 10]  # between ticks
LEFT = 0.85  # This margin and the next two are in inches.
RIGHT = 0.2
BOTTOM = 0.6
LINE = 0.22  # the height of a line of the legend, in inches


class Row(NamedTuple):
    """One panel of a stack: the "readings" or the "residuals" of a channel, or an "input"."""

    shows: str
    name: str


def fit(
    model: Any, data: Any, *, series: Any = None, channels: Sequence[str] | None = None, title: str | None = None
) -> np.ndarray:
    """Every run against time: its readings with their error bars, the fit with its 90% band, residuals and inputs.

    Up to six runs share their panels. More get panels of their own, on common scales. The residuals are those of
    `residuals`, and a triangle is a reading at a limit. The axes are an array (stacks, panels), in which a stack is
    that of one run or of all, and holds each channel and its residuals, and then the inputs that change.

    Args:
        model: A fitted `LatentODE` or `LatentSDE`.
        data: The readings.
        series: The names of the runs to draw; by default the first 96.
        channels: By default the first eight.
        title: Of the figure.
    """
    runs = Runs.of(inquiry_of(model, data), series, MOST_RUNS)
    chosen = [channels] if isinstance(channels, str) else list(channels or runs.channels[:MOST_DRAWN_CHANNELS])
    if not chosen or set(chosen) - set(runs.channels):
        raise DataError(f"channels= must name some of the channels with readings, {runs.channels}; got {chosen}")
    return Picture(runs, chosen, title).drawn()


@dataclass(frozen=True, eq=False)
class Picture:
    """That of some `channels` of the `runs`. It lays out its own panels, because matplotlib is slow on hundreds."""

    runs: Runs
    channels: list[str]
    title: str | None

    @cached_property
    def stacks(self) -> list[list[int]]:
        """The runs in each stack of panels."""
        chosen = self.runs.chosen.tolist()
        return [chosen] if len(chosen) <= MOST_TOGETHER else [[run] for run in chosen]

    @cached_property
    def rows(self) -> list[Row]:
        """The panels of a stack, from the top."""
        of_channels = [Row(shows, name) for name in self.channels for shows in ("readings", "residuals")]
        return of_channels + [Row("input", name) for name in self.runs.changing_inputs[:MOST_DRAWN_INPUTS]]

    @property
    def sizes(self) -> Sizes:
        return LARGE if len(self.stacks) == 1 else SMALL

    @cached_property
    def heights(self) -> Array:
        """Those (panels,) of a stack's panels."""
        return np.array([self.sizes.channel if row.shows == "readings" else self.sizes.strip for row in self.rows])

    @cached_property
    def stack_height(self) -> float:
        """With the room above it and between its panels."""
        return self.sizes.above + self.heights.sum() + BETWEEN_PANELS * (len(self.rows) - 1)

    @cached_property
    def columns(self) -> int:
        """Of stacks. The figure is about square, and has no gaps in its last row if that can be helped."""
        count = len(self.stacks)
        square = min(math.sqrt(count * self.stack_height / self.sizes.width), count)
        near = range(max(math.ceil(square), 1), max(math.ceil(1.25 * square), 1) + 1)
        return min(min(near, key=lambda columns: -count % columns), count)

    @cached_property
    def readings(self) -> dict[str, pd.DataFrame]:
        return {name: self.runs.readings(name) for name in self.channels}

    @cached_property
    def bands(self) -> dict[str, pd.DataFrame]:
        return self.runs.bands(self.sizes.points)

    @cached_property
    def inputs(self) -> dict[str, pd.DataFrame]:
        return {row.name: self.runs.given(row.name) for row in self.rows if row.shows == "input"}

    @cached_property
    def spans(self) -> pd.DataFrame:
        """By run, the `min` and the `max` of its times."""
        records = self.runs.records
        return pd.Series(records.time).groupby(records.series).agg(["min", "max"]).loc[self.runs.chosen]

    @cached_property
    def from_own_start(self) -> bool:
        """Whether the runs were made at such different times that each is drawn from its own start."""
        spans = self.spans
        return spans["max"].max() - spans["min"].min() > 2 * (spans["max"] - spans["min"]).max() > 0

    @cached_property
    def time_axis(self) -> tuple[str, float | None]:
        """Its label; and for dates that are drawn from each run's start, the seconds in its unit."""
        clock = self.runs.records.clock
        name = self.runs.inquiry.source.tidy.options.get("time")
        name = name if isinstance(name, str) and not clock.calendar else "time"
        label = labels.as_text(name if (clock.unit or "") in name else f"{name} ({clock.unit})")
        if not self.from_own_start:
            return label + (" (UTC)" if clock.zone else ""), None
        if not clock.calendar:
            return f"{label} since the run's start", None
        longest = (self.spans["max"] - self.spans["min"]).max()
        sizes = {"d": 86_400.0, "h": 3600.0, "min": 60.0}
        unit = next((unit for unit, size in sizes.items() if longest >= 3 * size), "s")
        return f"time since the run's start ({unit})", sizes.get(unit, 1.0)

    @property
    def shows_dates(self) -> bool:
        return self.runs.records.clock.calendar and not self.from_own_start

    def along_axis(self, run: int, time: Any) -> Array:
        """Some times of a run, as numbers on the time axis."""
        clock = self.runs.records.clock
        time = np.asarray(time, float)
        if self.shows_dates:
            return matplotlib.dates.date2num(clock.labels(time))
        if self.from_own_start:
            time = time - self.spans["min"][run]
        return time / seconds if (seconds := self.time_axis[1]) else clock.lengths(time)

    def drawn(self) -> np.ndarray:
        """The axes (stacks, panels) of a new figure."""
        figure, axes = self._laid_out()
        names = labels.of_runs(self.runs, ": " if len(self.stacks) == 1 else "\n")
        for stack, panels in zip(self.stacks, axes):
            for number, run in enumerate(stack):
                for row, panel in zip(self.rows, panels):
                    self._draw(panel, row, run, f"C{number}", f"C{number}" if len(stack) > 1 else INK)
            if len(self.stacks) > 1:
                panels[0].set_title(names[stack[0]], fontsize=self.sizes.font - 1, loc="left", pad=2, y=1)
        for row, panels in zip(self.rows, axes.T):
            _share_scale(panels, row)
        self._label_axes(figure, axes)
        return axes

    def _laid_out(self) -> tuple[Figure, np.ndarray]:
        """A figure with its title, its legend and its empty panels."""
        sizes = self.sizes
        lines = math.ceil(len(self.stacks) / self.columns)
        width = LEFT + self.columns * (sizes.width + BETWEEN_COLUMNS) - BETWEEN_COLUMNS + RIGHT
        entries = self._legend_entries()
        title = self._title()
        inches = [HANDLE + len(label) * LETTER * LARGE.font / POINTS_PER_INCH for label, _ in entries]
        across = len(entries) if sum(inches) < width - LEFT else max(int((width - LEFT) / max(inches)), 1)
        top = 0.1 + LINE * (math.ceil(len(entries) / across) + bool(title))
        height = top + lines * self.stack_height + BOTTOM
        figure = plt.figure(figsize=(width, height))
        axes = np.empty((len(self.stacks), len(self.rows)), object)
        bottoms = sizes.above + self.heights.cumsum() + BETWEEN_PANELS * np.arange(len(self.rows))
        for stack, place in np.ndindex(axes.shape):
            line, column = divmod(stack, self.columns)
            left = LEFT + column * (sizes.width + BETWEEN_COLUMNS)
            bottom = height - top - line * self.stack_height - bottoms[place]
            box = (left / width, bottom / height, sizes.width / width, self.heights[place] / height)
            axes[stack, place] = figure.add_axes(box)
        if title:
            figure.suptitle(title, x=LEFT / width, y=1 - 0.06 / height, ha="left", fontsize=11)
        corner = (LEFT / width, 1 - top / height)
        style: dict[str, Any] = {"frameon": False, "fontsize": LARGE.font, "borderaxespad": 0, "borderpad": 0}
        texts, handles = zip(*entries)
        figure.legend(handles, texts, loc="lower left", bbox_to_anchor=corner, ncols=across, **style)
        return figure, axes

    def _title(self) -> str:
        runs = self.runs
        parts = [self.title] if self.title else []
        parts += labels.left_out(len(runs.chosen), runs.available, "runs")
        parts += labels.left_out(len(self.channels), len(runs.channels), "channels")
        parts += labels.left_out(len(self.inputs), len(runs.changing_inputs), "inputs")
        return labels.as_text(", ".join(parts))

    def _legend_entries(self) -> list[tuple[str, Artist]]:
        is_shared = len(self.stacks[0]) > 1
        colour = "0.4" if is_shared else "C0"
        names = labels.of_runs(self.runs)
        of_runs = [(names[run], Line2D([], [], color=f"C{k}", linewidth=3)) for k, run in enumerate(self.stacks[0])]
        is_alone = len(self.runs.chosen) == 1 and bool(of_runs[0][0])
        return [
            *(of_runs if is_shared or is_alone else ()),
            ("readings", Line2D([], [], color=INK, marker="o", markersize=3, linestyle="none")),
            ("fit", Line2D([], [], color=colour)),
            ("90% of readings", Patch(color=colour, alpha=0.2, linewidth=0)),
        ]

    def _draw(self, panel: Axes, row: Row, run: int, colour: str, ink: str) -> None:
        """One run in one panel, with its curves in the `colour` and its readings in the `ink`."""
        if row.shows == "input":
            self._draw_input(panel, row.name, run, colour)
            return
        readings = self.readings[row.name]
        own = readings[readings.run == run]
        size = 3.5 if len(own) < CROWDED * self.sizes.width else 2.0
        style: dict[str, Any] = {"color": ink, "markersize": size * self.sizes.font / LARGE.font, "markeredgewidth": 0}
        style |= {"linestyle": "none", "rasterized": len(own) > MOST_VECTOR_POINTS, "zorder": 3}
        for side, points in own.groupby("censoring"):
            height = points.value if row.shows == "readings" else points.residual
            larger = {"markersize": 1.6 * style["markersize"]} if side else {}
            panel.plot(self.along_axis(run, points.time), height, marker=MARKERS[int(side)], **style | larger)
        if row.shows == "readings":
            band = self.bands[row.name]
            barred = own[(own.error > 0) & (own.censoring == 0)]
            band = band[band.run == run]
            time = self.along_axis(run, band.time)
            draw_band(panel, time, band.low.to_numpy(), band.high.to_numpy(), color=colour, alpha=0.2, linewidth=0)
            would_be_hidden = len(own) > BURIED * self.sizes.width
            panel.plot(
                time,
                self._with_gaps(row.name, band.middle.to_numpy()),
                color=colour,
                linewidth=self.sizes.font / 8,
                zorder=4 if would_be_hidden else 2,
            )
            if len(barred):
                ends = barred.value - barred.error, barred.value + barred.error
                panel.vlines(self.along_axis(run, barred.time), *ends, color=ink, linewidth=0.7)

    def _with_gaps(self, channel: str, middle: Array) -> Array:
        """The fitted curve, with a gap wherever an angle passes north."""
        return np.where(np.abs(np.diff(middle, prepend=middle[:1])) > self.runs.turn(channel) / 2, np.nan, middle)

    def _draw_input(self, panel: Axes, name: str, run: int, colour: str) -> None:
        own = self.inputs[name][self.inputs[name].run == run]
        if self.runs.is_dose(name):
            time = self.along_axis(run, own.time)
            panel.vlines(time, 0, own.value, color=colour, linewidth=1.5)
        elif len(own):
            time = self.along_axis(run, np.append(own.time, self.spans["max"][run]))
            panel.step(time, np.append(own.value, own.value.iloc[-1]), where="post", color=colour, linewidth=1)

    def _label_axes(self, figure: Figure, axes: np.ndarray) -> None:
        """Only the outer panels have numbers on their axes."""
        ends = np.concatenate([self.along_axis(run, span) for run, span in self.spans.iterrows()])
        margin = 0.03 * np.ptp(ends) or 0.5
        font = self.sizes.font
        is_small = len(self.stacks) > 1
        for (stack, place), panel in np.ndenumerate(axes):
            row = self.rows[place]
            is_left = stack % self.columns == 0
            is_lowest = place == len(self.rows) - 1 and stack + self.columns >= len(self.stacks)
            panel.set_xlim(ends.min() - margin, ends.max() + margin)
            panel.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelsize=font - 1, length=2.5, labelleft=is_left, labelbottom=is_lowest)
            if is_small and not is_lowest:
                panel.set_xticks([])
            elif self.shows_dates:
                panel.xaxis.set_major_locator(
                    matplotlib.dates.AutoDateLocator(minticks=2, maxticks=5 if is_small else 9)
                )
                labels.with_short_dates(panel)
                panel.xaxis.get_offset_text().set(visible=is_lowest, fontsize=font - 1)
            else:
                panel.xaxis.set_major_locator(MaxNLocator(3 if is_small else 8, steps=ROUND_STEPS))
            if is_left:
                letters = int((self.heights[place] + BETWEEN_PANELS) * POINTS_PER_INCH / (LETTER * font))
                own_label = labels.with_unit(row.name, self.runs.records.attributes[row.name], letters)
                panel.set_ylabel("residual\n(SD)" if row.shows == "residuals" else own_label, fontsize=font - is_small)
                panel.yaxis.set_label_coords(-0.5 / self.sizes.width, 0.5)
                panel.yaxis.get_offset_text().set_fontsize(font - 1)
            else:
                panel.set_yticks([])
        width, height = figure.get_size_inches()
        figure.supxlabel(self.time_axis[0], x=(LEFT + width - RIGHT) / 2 / width, y=0.08 / height, fontsize=LARGE.font)


def _share_scale(panels: np.ndarray, row: Row) -> None:
    """Give one kind of panel the same scale in all stacks. That of residuals is even about 0, and shaded within ±2."""
    ends = np.array([panel.dataLim.intervaly for panel in panels])
    ends = ends[np.isfinite(ends)] if np.isfinite(ends).any() else np.zeros(1)
    low = ends.min()
    high = ends.max()
    if row.shows == "residuals":
        high = max(-low, high, 3.0)
        low = -high
    margin = 0.06 * (high - low) or 0.5
    for panel in panels:
        panel.set_ylim(low - margin, high + margin)
        if row.shows == "residuals":
            panel.set_yticks(np.array([-1, 0, 1]) * (2 if high < 4 else int(0.75 * high)))
            panel.axhspan(-2, 2, color="0.93", linewidth=0, zorder=0)
            panel.axhline(0, color="0.6", linewidth=0.6, zorder=1)
        else:
            panel.yaxis.set_major_locator(MaxNLocator("auto" if row.shows == "readings" else 3, steps=ROUND_STEPS))
