"""From a model's predictions on its own scale to numbers in the user's units, one array per column."""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from latentdyn.data.panel import Observed, Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.readings import Reading, guesses
from latentdyn.readings.base import Asked
from latentdyn.readings.mixture import Mixture
from latentdyn.series.model import Model, Predicted

Array = np.ndarray
MOST_NUMBERS = 4_000_000  # components times queries times channels at a time
FARTHEST_LEVEL = 1e-6  # no sample is drawn further out in a tail


class Question(NamedTuple):
    """What is known, as `records` and their `panel`, and the queries (queries,) with `time` as the user counts it.

    If `noise` is False, the signal is wanted and not a new reading of it.
    """

    records: Records
    panel: Panel
    series: Array
    time: Array
    exposure: Array
    noise: bool = True

    def where(self, keep: Array) -> "Question":
        """The same for some of the queries."""
        return self._replace(series=self.series[keep], time=self.time[keep], exposure=self.exposure[keep])


class Judged(NamedTuple):
    """The panel `rows` in which a column was read, and for each of its channels the prediction and the reading."""

    reading: Reading
    rows: Array
    predicted: list[Mixture]
    observed: list[Observed[Array]]


def statistic_names(quantiles: Sequence[float]) -> tuple[Array, list[str]]:
    """The levels as an array, and the labels of what `summarise` gives."""
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if not ((levels > 0) & (levels < 1)).all() or len(np.unique(levels)) < len(levels):
        raise DataError(f"quantiles must be distinct and lie between 0 and 1, such as 0.05; got {levels.tolist()}")
    return levels, ["mean", "std", *(f"q{100 * level:02.10g}" for level in levels)]


def _parts(model: Model, series: Array, time: Array) -> list[Array]:
    """The queries in order of series and time, in parts whose predictions fit in memory."""
    size = max(MOST_NUMBERS // (model.components * len(model.schema.channels)), 1)
    return np.array_split(np.lexsort((time, series)), -(-len(time) // size))


def _channel(found: Predicted, k: int, noise: bool) -> tuple[Array, Array, Array]:
    """The weights, the locations and the variances of channel `k`."""
    variance = found.variance[..., k] - (0 if noise else found.white[..., k])
    return found.weight[..., k], found.location[..., k], variance.clip(min=1e-30)


def _asked(model: Model, question: Question, reading: Reading) -> Asked:
    known = model.schema.column(question.records, reading.name)
    return Asked(known, question.series, question.time, question.exposure, question.noise)


def summarise(model: Model, question: Question, levels: Array) -> dict[str, Array]:
    """By column, the mean, the standard deviation and the quantiles: (2 + levels, queries)."""
    result = {reading.name: np.empty((2 + len(levels), len(question.time))) for reading in model.schema.readings}
    degrees = model.degrees()
    for part in _parts(model, question.series, question.time):
        own = question.where(part)
        found = model.predicted(own.panel, own.series, model.schema.plan.model_time(own.time))
        for reading, channels in model.schema.by_reading():
            predicted = [model.mixture(*_channel(found, k, own.noise), degrees[k]) for k in channels]
            asked = _asked(model, own, reading)
            for server, queries in guesses.serving(reading, asked.known, asked.series):
                mixtures = [mixture.where(queries) for mixture in predicted]
                result[reading.name][:, part[queries]] = server.summary(mixtures, asked.where(queries), levels)
    return result


def simulate(model: Model, question: Question, count: int, seed: int, prior: bool = False) -> dict[str, Array]:
    """By column, samples (count, queries). A path has one draw of the latent path and one path of errors about it."""
    rng, cells = np.random.default_rng([seed, _digest(question)]), len(question.time) * len(model.schema.channels)
    size, result = max(MOST_NUMBERS // cells, 1), {}
    for done in range(0, count, size):
        for name, paths in _simulate(model, question, min(size, count - done), rng, prior).items():
            if name not in result:
                result[name] = np.empty((count, len(question.time)))
            result[name][done : done + size] = paths
    return result


def _digest(question: Question) -> int:
    """A number that stands for the series and their readings, so that other series get other noise from one seed."""
    panel, names = question.panel, "\0".join(map(str, question.records.names))
    return zlib.crc32(np.ascontiguousarray(panel.values).data, zlib.crc32(names.encode(errors="replace")))


def _simulate(model: Model, question: Question, count: int, rng: np.random.Generator, prior: bool) -> dict[str, Array]:
    series, time = question.series, model.schema.plan.model_time(question.time)
    found, degrees = model.drawn(question.panel, series, time, count, rng, prior), model.degrees()
    white = (found.white[0] / (found.variance[0] + 1e-30)).mean(0).clip(0, 1) * question.noise
    scores = model.scores(question.panel, series, time, white, count, rng)
    levels = special.ndtr(scores).clip(FARTHEST_LEVEL, 1 - FARTHEST_LEVEL)
    # All series were given the same latent draws, so each gets its paths in an order of its own.
    shuffle, result = rng.random((count, series.max() + 1)).argsort(0)[:, series], {}
    for reading, channels in model.schema.by_reading():
        predicted = [Mixture(*_channel(found, k, question.noise), degrees[k]) for k in channels]
        asked, paths = _asked(model, question, reading), np.empty((count, len(time)))
        for server, queries in guesses.serving(reading, asked.known, series):
            mixtures, drawn = (
                [mixture.where(queries) for mixture in predicted],
                [levels[:, queries, k] for k in channels],
            )
            paths[:, queries] = server.paths(mixtures, asked.where(queries), drawn, rng)
        result[reading.name] = np.take_along_axis(paths, shuffle, 0)
    return result


def from_the_past(model: Model, records: Records, panel: Panel) -> Iterator[Judged]:
    """Every reading, beside its distribution given the earlier ones."""
    yield from _judged(model, records, panel, panel, model.schema.readings, causal=True)


def from_the_others(model: Model, records: Records, panel: Panel) -> Iterator[Judged]:
    """Every reading, beside its distribution given only the other columns."""
    for reading, channels in model.schema.by_reading():
        values = panel.values.copy()
        values[:, channels] = np.nan
        others = dataclasses.replace(panel, readings=panel.readings._replace(values=values))
        yield from _judged(model, records, panel, others, [reading], causal=False)


def _judged(
    model: Model, records: Records, panel: Panel, seen: Panel, readings: Sequence[Reading], causal: bool
) -> Iterator[Judged]:
    chosen = [(reading, channels) for reading, channels in model.schema.by_reading() if reading in readings]
    rows = np.flatnonzero(~np.isnan(panel.values[:, [channels[0] for _, channels in chosen]]).all(1))
    degrees = model.degrees()
    for part in _parts(model, panel.series[rows], panel.time[rows]) if len(rows) else ():
        found = model.predicted(seen, panel.series[rows[part]], panel.time[rows[part]], causal)
        for reading, channels in chosen:
            read = np.flatnonzero(~np.isnan(panel.values[rows[part], channels[0]]))
            column = model.schema.column(records, reading.name)
            for server, served in guesses.serving(reading, column, panel.series[rows[part][read]]):
                predicted = [model.mixture(*_channel(found, k, True), degrees[k]).where(read[served]) for k in channels]
                judged = rows[part][read[served]]
                yield Judged(server, judged, predicted, [panel.observed(judged, k) for k in channels])
