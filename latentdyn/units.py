"""Units of measurement, by way of UDUNITS. It is loaded only when two units are spelled differently."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# Everyday spellings that UDUNITS lacks or takes for something else. To it, C is the coulomb and mph a milliphot.
EVERYDAY = {
    r"(?i)^(?:deg(?:rees?)?[ _.]?|[°o] ?)?(C|F|K|Celsius|Fahrenheit|Kelvin)$": lambda match: f"deg{match[1][0]}",
    r"(?i)\bdeg\b": "degree",
    r"\bmb\b": "mbar",
    r"(?i)\bmph\b": "(mile/h)",
    r"(?i)\bkph\b": "(km/h)",
    r"(?i)\bcfs\b": "(ft3/s)",
    r"(?i)\b(hr|min|sec)s\b": r"\1",
    r"(?i)\b([hk])pa\b": lambda match: f"{match[1].lower()}Pa",
    r"(?i)\bk([wvaj])\b": lambda match: f"k{match[1].upper()}",
    r"(?i)\bkwh\b": "kWh",
    r"\b([mMG]?|k)Wh\b": r"(\1W.h)",
    r"\b([munp])M\b": r"(\1mol/L)",
}
# In capitals, M may be milli or mega, but for the usual MW and MJ. "ppt" may be parts per thousand or per trillion.
AMBIGUOUS = re.compile(r"\b(M(?![WJ]\b)[A-Z]+|ppt)\b")


class Conversion(NamedTuple):
    """A value in one unit, times the `factor` and plus the `offset`, is that value in another."""

    factor: float = 1.0
    offset: float = 0.0


NO_CONVERSION = Conversion()


def unit_of(attributes: Mapping[Any, Any]) -> str:
    """The unit that a variable's attributes state, or "" if they state none."""
    return str(attributes.get("units", "")).strip()


def are_same(unit: str, other: str) -> bool:
    """Whether two spellings are of one unit."""
    return conversion(unit, other) == NO_CONVERSION


@functools.lru_cache(maxsize=1024)
def conversion(given: str, wanted: str) -> Conversion | None:
    """From the unit `given` to the one `wanted`; None if they are of different kinds, unknown or ambiguous.

    Examples:
        >>> conversion("W", "kW"), conversion("m s-1", "m/s"), conversion("MW", "mW")
        (Conversion(factor=0.001, offset=0.0), Conversion(factor=1.0, offset=0.0), None)
    """
    if _letters(given) == _letters(wanted):
        return NO_CONVERSION
    source = _parsed(given)
    target = _parsed(wanted)
    found = None if source is None or target is None else _between(source, target)
    if _letters(given).casefold() != _letters(wanted).casefold() or found == NO_CONVERSION:
        return found
    # The two differ only in their case. If both are units of one kind, as mW and MW are, either may be meant.
    is_unknown = (source is None or target is None) and given.count("M") == wanted.count("M")
    is_careless = is_unknown or given.isupper() or wanted.isupper()
    return NO_CONVERSION if is_careless and found is None else None


def _normalised(unit: str) -> str:
    """With plain digits and signs in place of raised ones, and with u for micro."""
    return unicodedata.normalize("NFKC", unit).replace("\u03bc", "u").replace("\u2212", "-").strip()


def _letters(unit: str) -> str:
    return re.sub(r"[\s^_]", "", _normalised(unit))


def _parsed(unit: str) -> Any:
    """The unit as UDUNITS has it, or None."""
    try:
        import cf_units
    except ImportError:  # It has no wheel for Linux on ARM. Without it, units that differ are refused.
        return None

    text = _normalised(unit)
    for pattern, spelling in EVERYDAY.items():
        text = re.sub(pattern, spelling, text)  # type: ignore[call-overload]
    if AMBIGUOUS.search(text):
        return None
    try:
        parsed = cf_units.Unit(text)
    except ValueError:
        return None
    return None if parsed.is_unknown() or parsed.is_no_unit() or parsed.is_time_reference() else parsed


def _between(source: Any, target: Any) -> Conversion | None:
    """UDUNITS also converts a unit to its reciprocal, and takes Hz for radians per second. Both are left out."""
    if not source.is_convertible(target) or ("rad" in source.definition) != ("rad" in target.definition):
        return None
    zero, one, many = source.convert(np.array([0.0, 1.0, 1e12]), target).tolist()
    factor = (many - zero) / 1e12
    if not math.isclose(one, zero + factor, rel_tol=1e-9) or not math.isfinite(zero):
        return None
    return Conversion(float(f"{factor:.15g}"), float(f"{zero:.13g}"))  # The rest is the library's rounding.
