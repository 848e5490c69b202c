"""Time zones, as the names that are kept in an attribute."""

import datetime
import re
import zoneinfo

from latentdyn.errors import warn

ZONE = "timezone"
TICK = "seconds_per_unit"  # the attribute of times that were read from epoch numbers or as elapsed hours
ENDS = "closes_interval"  # the attribute of times that each end the interval which their reading covers
_AMERICAN = {"AST": -4, "ADT": -3, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_AMERICAN |= {"PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10, "HDT": -9, "HAST": -10, "HADT": -9}
_EUROPEAN = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_PACIFIC = {"JST": 9, "AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
OFFSETS = {name: f"{hours:+03d}:00" for name, hours in (_AMERICAN | _EUROPEAN | _PACIFIC).items()}
WITH_SUMMER_TIME = {"WET/WEST": "Europe/Lisbon", "GMT/BST": "Europe/London", "CET/CEST": "Europe/Berlin"}
WITH_SUMMER_TIME |= {"EET/EEST": "Europe/Helsinki", "AST/ADT": "America/Halifax", "EST/EDT": "America/New_York"}
WITH_SUMMER_TIME |= {"CST/CDT": "America/Chicago", "MST/MDT": "America/Denver", "PST/PDT": "America/Los_Angeles"}
WITH_SUMMER_TIME |= {"AKST/AKDT": "America/Anchorage", "AEST/AEDT": "Australia/Sydney", "NZST/NZDT": "Pacific/Auckland"}
WITH_SUMMER_TIME |= {"MEZ/MESZ": "Europe/Berlin"}
WITH_SUMMER_TIME |= {"/".join(pair.split("/")[::-1]): zone for pair, zone in WITH_SUMMER_TIME.items()}


def zone_name(zone: datetime.tzinfo) -> str:
    """An IANA name, "UTC", or a fixed offset such as "UTC-05:00"."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    if file := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?([^/].*)'\)", repr(zone)):  # dateutil's
        return file[1]
    warn(f"the time zone {zone!r} has no name, so daily cycles follow UTC; convert the times to a named zone")
    return "UTC"


def as_zone(name: str) -> datetime.tzinfo:
    """The inverse of `zone_name`. Raises `ValueError` for an unknown name."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return datetime.UTC
    if offset := re.fullmatch(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?", name):
        size = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return datetime.timezone(size if offset[1] == "+" else -size)
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, OSError) as error:
        raise ValueError(f"unknown time zone {name!r}") from error
