"""The lines above a table, read once as keys and values. An instrument's own words for a setting are synonyms here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

SETTING_SYNONYMS = {
    "names": "fields, columns, column names, names, variables",
    "name": "identification, channel name, column name, column, variable name",
    "units": "units, unit, plot unit",
    "missing": "nodata, no data, novalue, missing, missing value, missing values, fill value, bad flag, nodata value",
    "zone": "tz, timezone, time zone, utc offset",
    "start": "start, start time, starting time, start date time, t0, x0",
    "interval": "increment, interval, sample interval, sampling interval, time step, delta x, dt",
    "rate": "sample rate, sampling rate, sampling frequency, sample frequency",
    "scale": "units multiplier, multiplier, scale factor, scale factors",
}
MEANINGS = {
    spelling.replace(" ", ""): meaning
    for meaning, spellings in SETTING_SYNONYMS.items()
    for spelling in spellings.split(", ")
}
SETTING = re.compile(r'[\s#*%/"]*([^\W\d][^=:,;\t"]*?)"?\s*(?::[,;\t]|[=:,;\t])(.*)')


@dataclass(frozen=True)
class Preamble:
    """The `settings` whose meaning is known, as (meaning, unit of the key, value) in the order of the file."""

    settings: list[tuple[str, str, str]]

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Preamble":
        """The settings in some lines."""
        settings = []
        for match in filter(None, map(SETTING.match, lines)):
            key = match[1]
            value = match[2].strip(' \t,;"')
            if value and (meaning := MEANINGS.get(re.sub(r"[(\[].*|[\W_]", "", key).lower())):
                settings.append((meaning, "".join(re.findall(r"[(\[](.*)[)\]]", key)), value))
        return cls(settings)

    def values(self, meaning: str) -> list[str]:
        """The values of all settings with this meaning."""
        return [value for other, _, value in self.settings if other == meaning]

    def quantity(self, meaning: str) -> str | None:
        """The first cell of the last such setting, followed by the unit that its key may state."""
        stated = [(unit, value) for other, unit, value in self.settings if other == meaning]
        return " ".join([re.split(r"[;\t]|,(?!\d+$)", stated[-1][1])[0], stated[-1][0]]).strip() if stated else None

    def by_column(self, listed: str, single: str, columns: int, readings: int) -> list[str]:
        """A word for each of the `columns`, of which the last `readings` hold no time; or none.

        They come from one setting that is `listed`, or from a `single` setting for each column of readings.
        """
        lists = (_items(value) for value in self.values(listed))
        for items in (*lists, self.values(single)[-max(readings, 1) :]):
            if readings and readings <= len(items) <= columns:
                return [""] * (columns - len(items)) + items
        return []


def _items(value: str) -> list[str]:
    return [item.strip(' "') for item in re.split(r"[,;\t]" if re.search(r"[,;\t]", value) else r"\s+", value)]
