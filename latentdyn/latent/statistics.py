"""From the ensemble's answers to numbers in the user's units, one array per column."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from latentdyn.background.simulation import standard_errors
from latentdyn.data.channels import Channel
from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.latent.batches import Assembled
from latentdyn.latent.ensemble import Ensemble
from latentdyn.latent.marginals import Continuous, Marginal, Rates, marginal
from latentdyn.latent.sampling import scored_values

Array = np.ndarray


def _columns(channels: Sequence[Channel]) -> Iterator[tuple[int, Channel]]:
    """Each of the user's columns, with its first channel. An angle's sine comes right after its cosine."""
    return ((index, channel) for index, channel in enumerate(channels) if channel.link != "sin")


def by_column(channels: Sequence[Channel], values: Sequence[Array]) -> dict[str, Array]:
    """From decoded values per channel to the user's columns, which joins an angle's cosine and sine."""
    return {
        channel.name: _in_range(np.arctan2(values[k + 1], values[k]), channel) if channel.link == "cos" else values[k]
        for k, channel in _columns(channels)
    }


def _marginals(
    ensemble: Ensemble, location: Array, variance: Array, exposure: Array | float, noise: bool
) -> list[Marginal]:
    found = []
    for k, (channel, degrees) in enumerate(zip(ensemble.schema.channels, ensemble.degrees())):
        extra = exposure if channel.discrete else channel.error * noise
        if channel.family == "events":
            extra = ensemble.schema.rate_span / (ensemble.schema.bin_width or 1.0)
        make = Rates if channel.discrete and (not noise or channel.family == "events") else marginal
        found.append(make(channel, degrees, location[..., k], np.sqrt(variance[..., k]), extra))
    return found


def summarise(
    ensemble: Ensemble, panel: Panel, series: Array, time: Array, levels: Array, noise: bool, exposure: Array | float
) -> dict[str, Array]:
    """(2 + levels, queries) per column: the mean, the standard deviation and the quantiles."""
    location, variance, white = ensemble.moments(panel, series, time)
    spreads = _marginals(ensemble, location, variance if noise else variance - white, exposure, noise)
    result = {}
    for k, channel in _columns(ensemble.schema.channels):
        if channel.link == "cos":
            result[channel.name] = _angle_summary(spreads[k], spreads[k + 1], levels)  # type: ignore[arg-type]
        else:
            result[channel.name] = np.vstack([*spreads[k].moments(), spreads[k].quantile(levels[:, None])])
    return result


def _in_range(radians: Array, channel: Channel) -> Array:
    return (radians * channel.high / (2 * math.pi) - channel.low) % channel.high + channel.low


def _angle_summary(cosine: Continuous, sine: Continuous, levels: Array) -> Array:
    """Quantiles are offsets from the mean direction, so an interval may run from 350 through 0 to 10."""
    (x, x_sd), (y, y_sd) = cosine.moments(), sine.moments()
    direction, length = np.arctan2(y, x), np.hypot(x, y) + 1e-9
    across = np.hypot(x_sd * np.sin(direction), y_sd * np.cos(direction))
    offset = across / length * special.ndtri(levels)[:, None]
    uniform = math.pi * np.abs(2 * levels - 1)[:, None]
    sd = np.minimum(across / length, math.pi / math.sqrt(3)) * cosine.channel.high / (2 * math.pi)
    return np.vstack(
        [
            _in_range(direction, cosine.channel),
            sd,
            _in_range(direction + offset.clip(-uniform, uniform), cosine.channel),
        ]
    )


def simulate(
    ensemble: Ensemble,
    panel: Panel,
    series: Array,
    time: Array,
    count: int,
    seed: int,
    noise: bool,
    exposure: Array | float,
    prior: bool = False,
) -> dict[str, Array]:
    """(count, queries) per column. A path has one member, one latent draw and one path of errors."""
    rng = np.random.default_rng(seed)
    location, variance, share = _drawn(ensemble, panel, series, time, count, rng, prior)
    normal = np.sqrt(1 - share) * _correlated(ensemble, panel, series, time, count, rng)
    if noise:
        repeated = np.unique(np.stack([series, time]), axis=1, return_inverse=True)[1].ravel()
        normal += np.sqrt(share) * rng.standard_normal(normal.shape)[:, repeated]
    level, values = special.ndtr(normal).clip(1e-6, 1 - 1e-6), []
    for k, spread in enumerate(_marginals(ensemble, location, variance, exposure, noise)):
        if isinstance(spread, Continuous):
            values.append(spread.quantile(level[..., k]))
        else:
            rate = Rates(**vars(spread)).quantile(level[..., k])
            values.append(rate if isinstance(spread, Rates) else rng.poisson(rate.clip(max=1e15)).astype(float))
    # All series were given the same latent draws, so each gets its paths in an order of its own.
    shuffle = rng.random((count, series.max() + 1)).argsort(0)[:, series]
    columns = by_column(ensemble.schema.channels, values)
    return {name: np.take_along_axis(paths, shuffle, 0) for name, paths in columns.items()}


def _drawn(
    ensemble: Ensemble, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, prior: bool
) -> tuple[Array, Array, Array]:
    """Location and noise variance (count, queries, channels), and the white share of that variance."""
    noises = np.array_split(rng.standard_normal((count, ensemble.design.latent)), len(ensemble.models))
    seed = int(rng.integers(2**31))
    total = np.zeros((2 * count + 1, len(time), len(ensemble.schema.channels)))

    def draw(made: Assembled) -> Array:
        location, variance = ensemble.drawn(made, noises, seed, prior)
        return np.vstack([location, variance, ensemble.white_share(made, variance.mean(0))])

    ensemble.gathered(panel, ensemble.answers(panel, series, time), time, count, draw, total)
    return total[:count], total[count:-1], total[-1].clip(0, 1)


def _correlated(
    ensemble: Ensemble, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator
) -> Array:
    background, margin = ensemble.background, 2 * ensemble.schema.plan.window
    normal = np.empty((count, len(time), len(background.nuggets)))
    order = np.argsort(series, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
        number, after = series[own[0]], panel.first_after(series[own], time[own])
        rows = slice(
            max(after.min() - margin, panel.offsets[number]), min(after.max() + margin, panel.offsets[number + 1])
        )
        for k, (blocks, nugget) in enumerate(zip(background.blocks, background.nuggets)):
            read = panel.time[rows][~np.isnan(panel.values[rows, k])]
            normal[:, own, k] = standard_errors(
                blocks, nugget + ensemble.schema.channels[k].error ** 2, read, time[own], count, rng
            )
    return normal


def one_step_ahead(ensemble: Ensemble, panel: Panel) -> Iterator[tuple[Channel, Array, Marginal, Array]]:
    """Per channel: the panel rows that read it, their distribution given earlier readings, and their values."""
    location, variance, _ = ensemble.moments(panel, panel.series, panel.time, causal=True)
    for k, (channel, degrees) in enumerate(zip(ensemble.schema.channels, ensemble.degrees())):
        rows = np.flatnonzero(~np.isnan(panel.values[:, k]))
        value, extra = scored_values(panel, ensemble.schema, rows, np.full(len(rows), k))
        yield (channel, rows, marginal(channel, degrees, location[rows, k], np.sqrt(variance[rows, k]), extra), value)


def statistic_names(quantiles: Sequence[float]) -> tuple[np.ndarray, list[str]]:
    levels = np.atleast_1d(np.asarray(quantiles, float))
    if not ((levels > 0) & (levels < 1)).all() or len(np.unique(levels)) < len(levels):
        raise DataError(f"quantiles must be distinct and lie between 0 and 1, such as 0.05; got {levels.tolist()}")
    return levels, ["mean", "std", *(f"q{100 * level:02.10g}" for level in levels)]
