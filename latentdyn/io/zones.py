"""Time zones, as the names that are kept in an attribute."""

import datetime
import re
import zoneinfo

ZONE = "timezone"


def zone_name(zone: datetime.tzinfo) -> str:
    """An IANA name, "UTC", or a fixed offset such as "UTC-05:00"."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    offset = zone.utcoffset(None)
    return "UTC" if offset is None else str(datetime.timezone(offset))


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
