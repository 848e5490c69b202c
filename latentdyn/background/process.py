"""`Background`: an independent Gaussian process and seasonal shape per channel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdyn.background import seasons, windows
from latentdyn.background.fitting import fit_process
from latentdyn.data import ragged
from latentdyn.data.panel import Panel, Schema

Array = np.ndarray


@dataclass(frozen=True)
class Background:
    """`blocks` (channels, blocks, 4) as in `kalman`, white variances, and shapes (channels, periods, bins)."""

    blocks: Array
    nuggets: Array
    shapes: Array

    @classmethod
    def fit(cls, panel: Panel, schema: Schema, each: Callable[..., Iterable[Any]] = map) -> "Background":
        """`each` maps over the channels, and may do so in parallel."""

        def fit_channel(column: int) -> tuple[Array, float, Array]:
            rows = np.flatnonzero(~np.isnan(panel.values[:, column]))
            offsets = ragged.offsets_of(panel.series[rows], len(panel.offsets) - 1)
            time, values = panel.time[rows], panel.values[rows, column].astype(float)
            shapes = seasons.fit_shapes(offsets, time, values, schema.plan)
            values -= seasons.evaluate(shapes, schema.plan.periods, time)
            known = known_noise(schema, None if panel.extras is None else panel.extras[rows])
            noise = known[:, column].astype(float) if known.size else np.zeros(len(rows))
            return *fit_process(offsets, time, values, noise, schema.plan, cycles), shapes

        cycles = bool(schema.plan.periods) or schema.plan.cyclic
        blocks, nuggets, shapes = zip(*each(fit_channel, range(len(schema.channels))))
        return cls(np.array(blocks), np.array(nuggets), np.array(shapes))

    @classmethod
    def from_json(cls, state: dict[str, Any], schema: Schema) -> "Background":
        """Shapes are checked here, because the compiled code does not check its indices."""
        count, periods = len(schema.channels), len(schema.plan.periods)
        blocks = np.array(state["blocks"], float).reshape(count, -1, 4)
        if not blocks.size or blocks.shape[1] > 8:
            raise ValueError("its background process has an impossible size")
        shapes = np.array(state["shapes"], float).reshape(count, periods, seasons.BINS)
        return cls(blocks, np.array(state["nuggets"], float).reshape(count), shapes)

    def diffusions(self) -> Array:
        """Per channel, the standard deviation that its rough parts gain per root of time."""
        return np.sqrt(2 * (self.blocks[:, 0, :2] * self.blocks[:, 0, 2:]).sum(1))

    def condition(
        self, schema: Schema, readings: tuple[Array, Array, Array | None, Array], cells: tuple[Array, ...]
    ) -> tuple[Array, Array]:
        """`windows.condition` for (time, values, extras, length) and (window, channel, time, anchor, smooth)."""
        time, values, extras, length = readings
        window, channel, *asked = cells
        key = window * len(self.nuggets) + channel
        order = np.argsort(key, kind="stable")
        edges = ragged.offsets_of(key, len(time) * len(self.nuggets))
        noise = known_noise(schema, extras)
        model = self.blocks, self.nuggets, self.shapes, np.array(schema.plan.periods, float), schema.plan.gap
        found, surprises = windows.condition(
            *model, time, values, noise, length, edges, *(part[order] for part in asked)
        )
        local = np.empty_like(found)
        local[order] = found
        return local, surprises


def known_noise(schema: Schema, extras: Array | None) -> Array:
    """Variances from the error bars; empty if there are none."""
    if extras is None:
        return np.empty((0, 0, 0), np.float32)
    return (extras * [not channel.discrete for channel in schema.channels]).astype(np.float32) ** 2
