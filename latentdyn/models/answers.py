"""From a model's predictions on its own scale to numbers in the user's units, one array per column."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Observed, Panel, Query
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.models.base import Model, Posterior, Predicted, Sampling
from latentdyn.readings import Reading, guesses
from latentdyn.readings.base import Asked
from latentdyn.readings.mixture import Mixture
from latentdyn.schema.starts import Starts

Array = np.ndarray
MIXTURE_NUMBERS = 4_000_000  # components times queries times channels at a time, which bounds the memory
FIRST_READINGS = 50  # that are drawn for the paths of a new series
FARTHEST_LEVEL = 1e-6  # no sample is drawn further out in a tail


class Question(NamedTuple):
    """What is known, as `records` and the `posterior` given them, and the queries with `time` as the user counts it.

    If `noise` is False, the signal is wanted and not a new reading of it. `since` is as in `Query`.
    """

    records: Records
    posterior: Posterior
    series: Array
    time: Array
    exposure: Array
    noise: bool = True
    since: Array | None = None

    def where(self, keep: Array) -> "Question":
        """The same for some of the queries."""
        since = None if self.since is None else self.since[keep]
        return self._replace(series=self.series[keep], time=self.time[keep], exposure=self.exposure[keep], since=since)

    @property
    def query(self) -> Query:
        """The queries as a model takes them."""
        return Query(self.series, self.posterior.model.schema.plan.model_time(self.time), since=self.since)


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
    size = max(MIXTURE_NUMBERS // (model.components * len(model.schema.channels)), 1)
    return np.array_split(np.lexsort((time, series)), -(-len(time) // size))


def _channel(predicted: Predicted, channel: int, noise: bool) -> tuple[Array, Array, Array]:
    """The weights, the locations and the variances of one channel."""
    variance = predicted.variance[..., channel] - (0 if noise else predicted.white[..., channel])
    return predicted.weight[..., channel], predicted.location[..., channel], variance.clip(min=1e-30)


def _asked(model: Model, question: Question, reading: Reading) -> Asked:
    known = model.schema.column(question.records, reading.name)
    return Asked(known, question.series, question.time, question.exposure, question.noise)


def summarise(model: Model, question: Question, levels: Array) -> dict[str, Array]:
    """By column, the mean, the standard deviation and the quantiles: (2 + levels, queries)."""
    result = {reading.name: np.empty((2 + len(levels), len(question.time))) for reading in model.schema.readings}
    degrees = model.degrees()
    for places in _parts(model, question.series, question.time):
        part = question.where(places)
        predicted = part.posterior.marginals(part.query)
        for reading, channels in model.schema.by_reading():
            asked = _asked(model, part, reading)
            for server, queries in guesses.serving(reading, asked.known, asked.series):
                mixtures = [
                    model.mixture(*_channel(predicted, k, part.noise), degrees[k]).where(queries) for k in channels
                ]
                result[reading.name][:, places[queries]] = server.summary(mixtures, asked.where(queries), levels)
    return result


def simulate(model: Model, question: Question, count: int, seed: int, without_data: bool = False) -> dict[str, Array]:
    """By column, samples (count, queries). A path has one draw of the latent path and one path of errors about it.

    Each series has a random stream of its own, so its paths do not depend on which other series are asked about.
    """
    if without_data and not model.knows_starts and (starts := model.schema.starts):
        return _from_starts(model, question, starts, count, np.random.default_rng(seed))
    result = {reading.name: np.empty((count, len(question.time))) for reading in model.schema.readings}
    order = np.argsort(question.series, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(question.series[order])) + 1):
        alone = _alone(model, question.where(places))
        rng = np.random.default_rng([seed, _digest(model, alone.records)])
        at_once = max(MIXTURE_NUMBERS // (len(places) * len(model.schema.channels)), 1)
        for done in range(0, count, at_once):
            for name, paths in _simulate(model, alone, min(at_once, count - done), rng, without_data).items():
                result[name][done : done + at_once, places] = paths
        if alone.posterior is not question.posterior:
            question.posterior.evaluations.forward += alone.posterior.evaluations.forward
    return result


def _from_starts(
    model: Model, question: Question, starts: Starts, count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Samples of new series, as forecasts from first readings that are drawn like those of the training series."""
    records = question.records
    panel = question.posterior.panel
    parts = []
    for paths in np.array_split(np.arange(count), min(count, FIRST_READINGS)):
        values = panel.values.copy()
        columns = dict(records.columns)
        for place, first in zip(starts.channels, starts.drawn(len(records.names), rng).T):
            values[panel.offsets[:-1], place] = first
            if (channel := model.schema.channels[place]).kind == "total":  # It never falls below a known reading.
                columns[channel.name] = np.full(len(records.time), np.nan)
                columns[channel.name][records.offsets[:-1]] = channel.decode(first)
        read = dataclasses.replace(panel, readings=panel.readings._replace(values=values))
        posterior = model.condition(read, question.posterior.solver)
        begun = question._replace(records=dataclasses.replace(records, columns=columns), posterior=posterior)
        parts.append(simulate(model, begun, len(paths), int(rng.integers(2**32))))
    order = rng.permutation(count)
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _alone(model: Model, question: Question) -> Question:
    """A question about one series, as if the data held no other."""
    records = question.records
    posterior = question.posterior
    series = int(question.series[0])
    if len(records.names) == 1:
        return question
    return question._replace(
        records=records.take(np.arange(records.offsets[series], records.offsets[series + 1])),
        posterior=model.condition(posterior.panel.of_series(series), posterior.solver),
        series=np.zeros_like(question.series),
    )


def _digest(model: Model, records: Records) -> int:
    """A number that stands for one series' name and readings, so that other series get other noise from one seed."""
    readings = np.nan_to_num([model.schema.column(records, name).values for name in model.schema.roles.targets])
    return zlib.crc32(readings.tobytes(), zlib.crc32(str(records.names[0]).encode(errors="replace")))


def _simulate(
    model: Model, question: Question, count: int, rng: np.random.Generator, without_data: bool
) -> dict[str, Array]:
    series = question.series
    time = question.time
    degrees = model.degrees()
    drawn, levels = question.posterior.paths(question.query, Sampling(count, rng, question.noise, without_data))
    levels = levels.clip(FARTHEST_LEVEL, 1 - FARTHEST_LEVEL)
    # The paths of a mixture come in the order of its members.
    shuffle = rng.permutation(count)
    result = {}
    for reading, channels in model.schema.by_reading():
        asked = _asked(model, question, reading)
        paths = np.empty((count, len(time)))
        for server, queries in guesses.serving(reading, asked.known, series):
            mixtures = [Mixture(*_channel(drawn, k, question.noise), degrees[k]).where(queries) for k in channels]
            paths[:, queries] = server.paths(
                mixtures, asked.where(queries), [levels[:, queries, k] for k in channels], rng
            )
        result[reading.name] = paths[shuffle]
    return result


def from_the_past(records: Records, posterior: Posterior, rows: Array, lead: float = 0.0) -> Iterator[Judged]:
    """The readings in some `rows` of the panel, beside their distribution given those over a `lead` before them.

    With a lead, rows share origins that lie half of it apart, so that few solves are needed.
    """
    panel = posterior.panel
    time = posterior.panel.time[rows]
    origin = (np.floor(2 * time / lead) - 2) * lead / 2 if lead else np.nextafter(time, -np.inf)
    query = Query(panel.series[rows], time, origin)
    yield from _judged(
        records, panel, posterior.model, posterior.marginals, posterior.model.schema.readings, rows, query
    )


def as_expected(records: Records, posterior: Posterior) -> Iterator[Judged]:
    """All readings of the panel, beside the distribution from which their residuals are taken."""
    model = posterior.model
    panel = posterior.panel
    rows = np.arange(len(panel.time))
    query = Query(panel.series, panel.time)
    yield from _judged(records, panel, model, posterior.expected, model.schema.readings, rows, query)


def from_the_others(records: Records, posterior: Posterior, rows: Array) -> Iterator[Judged]:
    """The readings in some `rows` of the panel, beside their distribution given only the other columns."""
    model = posterior.model
    panel = posterior.panel
    for reading, channels in model.schema.by_reading():
        values = panel.values.copy()
        values[:, channels] = np.nan
        others = model.condition(
            dataclasses.replace(panel, readings=panel.readings._replace(values=values)), posterior.solver
        )
        query = Query(panel.series[rows], panel.time[rows])
        yield from _judged(records, panel, model, others.marginals, [reading], rows, query)


def _judged(
    records: Records,
    panel: Panel,
    model: Model,
    predict: Callable[[Query], Predicted],
    readings: Sequence[Reading],
    rows: Array,
    query: Query,
) -> Iterator[Judged]:
    degrees = model.degrees()
    chosen = [(reading, channels) for reading, channels in model.schema.by_reading() if reading in readings]
    first_channels = np.array([channels[0] for _, channels in chosen], int)
    wanted = np.asarray(~np.isnan(panel.values[np.ix_(rows, first_channels)]).all(1))
    rows = rows[wanted]
    query = query.where(wanted)
    for part in _parts(model, query.series, query.time) if len(rows) else ():
        prediction = predict(query.where(part))
        for reading, channels in chosen:
            read = np.flatnonzero(~np.isnan(panel.values[rows[part], channels[0]]))
            column = model.schema.column(records, reading.name)
            for server, served in guesses.serving(reading, column, panel.series[rows[part][read]]):
                predicted = [
                    model.mixture(*_channel(prediction, k, True), degrees[k]).where(read[served]) for k in channels
                ]
                judged = rows[part][read[served]]
                yield Judged(server, judged, predicted, [panel.observed(judged, k) for k in channels])
