"""From the user's columns and choices to fitted kinds of reading."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentdyn.data.events import BIN_SHARE
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.errors import DataError, warn
from latentdyn.io.limits import limits_of
from latentdyn.io.table import Names
from latentdyn.readings import READING_KINDS, Column, Declared, Reading, fit_reading
from latentdyn.readings.continuous import LINKS, Continuous
from latentdyn.readings.count import Count

SAMPLE = 200_000  # readings, about, on which scales are judged
SAMPLE_RUN = 500  # They are taken in runs of so many, which show how they change.
ERROR_BARS = "error_bars"  # the likelihood whose noise is only the stated errors

Bounds = Mapping[str, tuple[float | None, float | None]]


@dataclass(kw_only=True, repr=False, eq=False)
class Columns:
    """The settings that say what the data mean. None needs to be given.

    Args:
        horizon: How far ahead forecasts should be good: "24h" for dates, else a number.
        targets: The channels to model; by default every numeric column without another role.
        counts: Channels of counts, which get a Poisson or negative binomial likelihood by their dispersion.
        angles: Channels that wrap, in degrees (or radians, if their `units` attribute says so).
        inputs: Columns that drive the system, each held until its next value.
        impulses: Columns of doses, which act at an instant; blank means none.
        static: Numeric or categorical covariates, one value per series.
        errors: For a channel, the column with its readings' standard deviations.
        exposure: The column of exposures by which counts are rates.
        events: Columns that mark events (1, or how many at once), modelled as Poisson processes.
        observed: The (start, end) between which events were watched for; by default each series' own rows.
        periods: Known cycles. By default a day, a week and a year, as far as dated records support them.
        likelihood: "student", "gaussian", "poisson" or "negative_binomial", for all channels or by name. With your own
            equations, "error_bars" is Gaussian noise that is no more than the `errors`, as in a chi-square fit.
        link: "identity" or "log", for all channels or by name; by default log for skewed positive ones.
        kinds: "continuous", "bounded", "mostly_zero", "on_off", "total", "count" or "angle", for all channels or by
            name. By default the first five are recognised from the readings.
        bounds: By name, the (low, high) that a channel cannot pass, with None for an open side.
        below: For a channel, its lower limit of detection: a number or a column. A reading at or under it says only
            that the truth is no higher.
        above: Likewise an upper limit.
        network: Whether the series are stations of one network, which inform each other.
    """

    horizon: Any = None
    targets: Names = None
    counts: Names = None
    angles: Names = None
    inputs: Names = None
    impulses: Names = None
    static: Names = None
    errors: Mapping[str, str] | None = None
    exposure: str | None = None
    events: Names = None
    observed: tuple[Any, Any] | None = None
    periods: Sequence[Any] | None = None
    likelihood: str | Mapping[str, str] | None = None
    link: str | Mapping[str, str] | None = None
    kinds: str | Mapping[str, str] | None = None
    bounds: Bounds | None = None
    below: Mapping[str, float | str] | None = None
    above: Mapping[str, float | str] | None = None
    network: bool = False


def read_column(records: Records, roles: Roles, name: str) -> Column:
    """A target's readings with their error bars, exposures and limits, once it is sure that they make sense."""
    values, censoring = _with_limits(records, roles, name)
    errors = exposures = None
    if name in roles.counts:
        records.refuse(values < 0, name, "a negative count; if it marks a gap, declare it with missing=")
        records.refuse(values % 1 > 0, name, "a count that is not a whole number; drop it from counts=")
        if roles.exposure:
            exposures = records.numbers(roles.exposure)
            lacking = ~np.isnan(values) & ~(exposures > 0)
            records.refuse(lacking, roles.exposure, "no positive exposure beside a count; give one")
    elif name in roles.events:
        exposures = records.numbers(BIN_SHARE)
    elif name in roles.errors:
        errors = records.numbers(roles.errors[name])
        records.refuse(errors < 0, roles.errors[name], "a negative error bar; give standard deviations")
    return Column(name, values, records.series, records.time, errors, exposures, censoring, records.attributes[name])


def _with_limits(records: Records, roles: Roles, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The values with each censored reading at its limit, and the side on which its truth lies."""
    values = records.numbers(name)
    written = limits_of(name, records.attributes)
    if name in roles.counts + roles.angles + roles.events or not (written or name in roles.below | roles.above):
        return values, None
    censoring = np.zeros(len(values), np.int8)
    for side, sign, declared in (("below", -1, roles.below), ("above", 1, roles.above)):
        if name in declared:
            given = declared[name]
            limit = records.numbers(given) if isinstance(given, str) else np.full(len(values), float(given))
            beyond = sign * (values - limit) >= 0
            values = np.where(beyond, limit, values)
            censoring[beyond] = sign
        if side in written:
            limit = records.numbers(written[side])
            beyond = np.isnan(values) & ~np.isnan(limit)
            values = np.where(beyond, limit, values)
            censoring[beyond] = sign
    return values, censoring


def fit_readings(records: Records, roles: Roles, asked: Columns) -> list[Reading]:
    """One fitted kind of reading for each target."""
    _check_choices(roles, asked)
    return [reading_of(read_column(records, roles, name), roles, asked) for name in roles.targets]


def reading_of(column: Column, roles: Roles, asked: Columns) -> Reading:
    """The fitted kind of reading of a column that has some."""
    rows = np.flatnonzero(~np.isnan(column.values))
    rows = rows[(np.arange(len(rows)) // SAMPLE_RUN) % math.ceil(len(rows) / SAMPLE) == 0]
    return fit_reading(column.take(rows), _choice(roles, asked, column.name))


def _for(setting: Any, name: str) -> Any:
    """A setting is None, one word for all channels, or a mapping by channel."""
    return setting.get(name) if isinstance(setting, Mapping) else setting


def _choice(roles: Roles, asked: Columns, name: str) -> Declared:
    bounds = _for(asked.bounds, name)
    family = _for(asked.likelihood, name)
    by_role = {"count": roles.counts, "angle": roles.angles, "events": roles.events}
    kind = next((kind for kind, names in by_role.items() if name in names), _for(asked.kinds, name))
    if bounds is not None:
        bounds = tuple(None if end is None else float(end) for end in bounds)
    if isinstance(asked.link, Mapping) and name in asked.link and kind not in (None, "continuous", "bounded"):
        warn(f"link= has no effect on {name!r}, whose kind {kind!r} has a scale of its own")
    return Declared(
        kind, family if family in READING_KINDS[kind or "continuous"].families else None, _for(asked.link, name), bounds
    )


def _check_choices(roles: Roles, asked: Columns) -> None:
    allowed = {
        "likelihood": Continuous.families + Count.families,
        "link": LINKS,
        "kinds": tuple(kind for kind in READING_KINDS if kind != "events"),
    }
    for option in (*allowed, "bounds", "below", "above"):
        setting = getattr(asked, option)
        for name, word in setting.items() if isinstance(setting, Mapping) else [(None, setting)]:
            if name is not None and name not in roles.targets:
                raise DataError(f"{option}= names {name!r}, which is not among the modelled channels {roles.targets}")
            if option == "likelihood" and word == ERROR_BARS:
                raise DataError(f"likelihood={ERROR_BARS!r} is for your own equations; give those, or leave it out")
            if option in allowed and word is not None and word not in allowed[option]:
                raise DataError(f"{option} must be one of {', '.join(allowed[option])}, got {word!r}")
            if option == "likelihood":
                _check_family(roles, name, word)
            elif option != "kinds" and option != "link" and name in roles.counts + roles.angles + roles.events:
                raise DataError(f"{option}= is for continuous channels, and {name!r} is a count, an angle or an event")


def _check_family(roles: Roles, name: str | None, family: str | None) -> None:
    if family in Count.families and not (name in roles.counts if name else roles.counts):
        raise DataError(f"the {family} likelihood is for counts; name the columns with counts=")
    if family in Continuous.families and name in roles.counts:
        raise DataError(f"{name!r} is a count, so its likelihood must be one of {', '.join(Count.families)}")
