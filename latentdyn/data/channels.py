"""Channels: how a column's readings become numbers near the standard normal, and back."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from latentdyn.data.events import BIN_SHARE
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError, warn
from latentdyn.io.table import spell_option

CONTINUOUS, COUNTS = ("student", "gaussian"), ("poisson", "negative_binomial")
LINKS = ("identity", "log")
COUNT_SHIFT = 0.5
SAMPLE = 200_000  # readings from which scales are judged


@dataclass(frozen=True)
class Channel:
    """One modelled quantity. An angle is two: its cosine, then its sine.

    The log link is log(y + shift) from `low` to `high`, and goes on straight beyond them. So it takes
    any reading, and no forecast grows exponentially outside the range that was seen.
    """

    name: str
    family: str
    link: str = "identity"
    centre: float = 0.0
    scale: float = 1.0
    spread: float = 1.0  # of the readings in their own units, to weigh channels against each other
    shift: float = 0.0
    low: float = 0.0  # for an angle, where its range starts
    high: float = 0.0  # for an angle, a full turn
    error: float = 0.0  # the usual error bar, on the model's scale
    floored: bool = False  # readings pile up at zero and never go below, so no forecast does
    lift: float = 0.0  # undoes the bias that the shifted log of a small count has as a log rate

    @property
    def base(self) -> float:
        """For counts, the log rate where the model's location is 0."""
        return self.centre + self.lift

    @property
    def discrete(self) -> bool:
        return self.family not in CONTINUOUS

    def encode(self, readings: np.ndarray) -> np.ndarray:
        if self.link == "log":
            inside = np.clip(readings, self.low, self.high)
            readings = np.log(inside + self.shift) + (readings - inside) / (inside + self.shift)
        elif self.link == "count":
            readings = np.log(readings + self.shift)
        elif self.link != "identity":
            readings = getattr(np, self.link)(readings * (2 * math.pi / self.high))
        return (readings - self.centre) / self.scale

    def decode(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `encode`; for an angle, back to its cosine or sine."""
        linked = self.centre + self.scale * np.asarray(values, float)
        if self.link == "count":
            return np.exp(linked) - self.shift
        if self.link != "log":
            return np.maximum(linked, 0) if self.floored else linked
        inside = np.clip(linked, math.log(self.low + self.shift), math.log(self.high + self.shift))
        return np.maximum(np.exp(inside) * (1 + linked - inside) - self.shift, 0)

    def slope(self, readings: np.ndarray) -> np.ndarray:
        """The derivative of `encode`."""
        stretch = np.clip(readings, self.low, self.high) + self.shift if self.link == "log" else np.ones_like(readings)
        return 1 / (self.scale * stretch)


def checked_readings(records: Records, roles: Roles, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """A target's readings, per unit of exposure for counts, and its error bars or exposures if it has any."""
    values = records.numbers(name)
    if name in roles.counts:
        records.refuse(values < 0, name, "a negative count; if it marks a gap, declare it with missing=")
        records.refuse(values % 1 > 0, name, "a count that is not a whole number; drop it from counts=")
    if name in roles.events:
        return values / records.numbers(BIN_SHARE), records.numbers(BIN_SHARE)
    source = roles.exposure if name in roles.counts else roles.errors.get(name)
    if source is None:
        return values, None
    extra = records.numbers(source)
    if name in roles.counts:
        records.refuse(~np.isnan(values) & ~(extra > 0), source, "no positive exposure beside a count; give one")
        return values / np.where(extra > 0, extra, 1), extra
    records.refuse(extra < 0, source, "a negative error bar; give standard deviations")
    return values, extra


def fit_channels(records: Records, roles: Roles, likelihood: Any, link: Any) -> list[Channel]:
    """`likelihood` and `link` are the user's choices: None, one word for all, or a mapping by channel."""
    _check_choice("likelihood", likelihood, CONTINUOUS + COUNTS, roles)
    _check_choice("link", link, LINKS, roles)
    channels = []
    for name in roles.targets:
        values, extra = checked_readings(records, roles, name)
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[(np.arange(len(rows)) // 500) % math.ceil(len(rows) / SAMPLE) == 0]
        values = values[rows]
        series = records.series[rows]
        extra = None if extra is None else extra[rows]
        family = _choice(likelihood, name, COUNTS if name in roles.counts else CONTINUOUS)
        if name in roles.angles:
            channels += _angle(name, family or "student", values, records.attributes[name])
        elif name in roles.counts or name in roles.events:
            channels.append(_count(name, "events" if name in roles.events else family, values, series, extra))
        else:
            asked = _choice(link, name, LINKS)
            plain = Channel(name, family or "student", floored=asked is None and _rests_on_zero(values))
            channel = _continuous(plain, asked, values, series)
            if asked is None and _wraps(values, series):
                warn(f"{name!r} jumps between 360 and 0; if it is a direction, name it with {spell_option('angles')}")
            if extra is not None and not np.isnan(extra).all():
                channel = dataclasses.replace(channel, error=float(np.nanmedian(extra * channel.slope(values))))
            channels.append(channel)
    return channels


def _check_choice(option: str, choice: Any, allowed: tuple[str, ...], roles: Roles) -> None:
    for name, word in choice.items() if isinstance(choice, Mapping) else [(None, choice)]:
        if word is not None and word not in allowed:
            raise DataError(f"{option} must be one of {', '.join(allowed)}, got {word!r}")
        if name is not None and name not in roles.targets:
            raise DataError(f"{option}= names {name!r}, which is not among the modelled channels {roles.targets}")
        if word in COUNTS and not (name in roles.counts if name else roles.counts):
            raise DataError(f"the {word} likelihood is for counts; name the columns with counts=")
        if word in CONTINUOUS and name in roles.counts:
            raise DataError(f"{name!r} is a count, so its likelihood must be one of {', '.join(COUNTS)}")


def _choice(choice: Any, name: str, suitable: tuple[str, ...]) -> str | None:
    word = choice.get(name) if isinstance(choice, Mapping) else choice
    return word if word in suitable else None


def centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation, with gross errors pulled in to the bulk of the data."""
    low, lower, upper, high = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
    reach = 3 * (upper - lower) or math.inf
    for tame in (np.clip(values, max(low, lower - reach), min(high, upper + reach)), values):
        if tame.std() > 1e-12 * abs(tame.mean()):
            return float(tame.mean()), float(tame.std())
    return float(values.mean()), 1e-4 * (abs(float(values.mean())) or 1.0)


def _scaled(channel: Channel, values: np.ndarray) -> Channel:
    centre, scale = centre_and_scale(channel.encode(values))
    scale = max(scale, 0.05) if channel.discrete else scale
    return dataclasses.replace(channel, centre=centre, scale=scale, spread=centre_and_scale(values)[1])


def _rests_on_zero(values: np.ndarray) -> bool:
    """Unlike a quantity that merely touched zero, as a temperature may, which has fewer zeros than its next value."""
    levels, counts = np.unique(values, return_counts=True)
    return bool(len(levels) > 1 and levels[0] == 0 and counts[0] >= max(5, counts[1]))


def _wraps(values: np.ndarray, series: np.ndarray) -> bool:
    """Whether changes of nearly a full turn are common, and commoner than those of about half a turn."""
    changes = np.abs(np.diff(values))[np.diff(series) == 0]
    full, half = (changes > 315).sum(), (np.abs(changes - 180) < 22.5).sum()
    return bool(values.min() >= 0 and values.max() <= 360 and full >= max(5, half))


def _angle(name: str, family: str, values: np.ndarray, attributes: Mapping[str, Any]) -> list[Channel]:
    turn = 2 * math.pi if str(attributes.get("units", "")).lower().startswith("rad") else 360.0
    start = -turn / 2 if values.min() < 0 else 0.0
    parts = [_scaled(Channel(name, family, link, low=start, high=turn), values) for link in ("cos", "sin")]
    return [dataclasses.replace(part, spread=1.0) for part in parts]


def _count(name: str, family: str | None, rates: np.ndarray, series: np.ndarray, exposure: Any) -> Channel:
    """Poisson unless each count strays from the mean of its two neighbours by more than chance explains."""
    exposure = np.ones_like(rates) if exposure is None else exposure
    if family is None:
        stray = (rates[1:-1] - (rates[:-2] + rates[2:]) / 2) ** 2
        chance = (rates[:-2] + rates[1:-1] + rates[2:]) / 3 * (1 / exposure[1:-1] + 0.5 / exposure[2:])
        inside = (series[:-2] == series[2:]) & (chance > 0)
        dispersion = np.minimum(stray[inside] / chance[inside], 10).mean() if inside.any() else math.inf
        family = "poisson" if dispersion < 1.3 else "negative_binomial"
    shift = COUNT_SHIFT / float(np.median(exposure))
    lift = 0.0
    if 0 < np.mean(rates * exposure) < 3:
        smooth = ndimage.uniform_filter1d(np.log(rates + shift), 9)
        lift = math.log(np.average(rates, weights=exposure) / np.exp(smooth).mean())
    return _scaled(Channel(name, family, "count", shift=shift, lift=lift), rates)


def _continuous(plain: Channel, link: str | None, values: np.ndarray, series: np.ndarray) -> Channel:
    """A skewed positive channel takes the shifted log under which its changes are the most even in size."""
    if link == "log" and not (values.min() >= 0 and values.max() > 0):
        raise DataError(f"{plain.name!r} has negative or only zero readings, so it cannot take link='log'")
    lowest, low, middle, high, highest = np.quantile(values, [0.002, 0.05, 0.5, 0.95, 0.999])
    skewed = lowest >= 0 and high - middle > 1.5 * (middle - low) and high > 4 * low  # else a log is nearly straight
    if link is None and not (skewed and len(values) >= 20):
        link = "identity"
    if link == "identity":
        return _scaled(plain, values)
    usual = float(np.median(values[values > 0]))
    shares = (0.1, 0.3, 1.0) if low <= 0 else (0.003, 0.03, 0.1, 0.3, 1.0)
    top = 2 * max(float(highest), usual)
    options = [dataclasses.replace(plain, link="log", shift=share * usual, high=top) for share in shares]
    same = np.diff(series) == 0
    tame = np.clip(values, max(lowest, 0), highest)

    def misfit(channel: Channel) -> float:
        changes = np.abs(np.diff(channel.encode(tame))[same]).mean() if same.any() else 1.0
        return math.log(changes + 1e-300) - np.log(channel.slope(tame)).mean() + 0.02 * (channel.link == "log")

    return _scaled(min(options if link else [plain, *options], key=misfit), values)
