"""Units of measurement, as far as data state them: their spellings, their prefixes, and the scales of temperature."""

import re
import unicodedata

PREFIXES = {"": 1.0, "n": 1e-9, "u": 1e-6, "m": 1e-3, "c": 1e-2, "d": 0.1, "h": 1e2, "k": 1e3, "M": 1e6, "g": 1e9}
BASES = ("m", "g", "l", "s", "pa", "bar", "w", "wh", "j", "v", "a", "n", "hz", "mol", "c", "k", "f")
KELVINS = {"k": (1.0, 0.0), "c": (1.0, 273.15), "f": (5 / 9, 459.67 * 5 / 9)}


def plain_unit(unit: object) -> str:
    """One spelling for the usual ways to write a unit. The case of its first letter tells milli from mega."""
    text = re.sub(r"(?i)deg(?:rees?)?[ _]?|°|[\s^*_]", "", unicodedata.normalize("NFKC", str(unit)).replace("μ", "u"))
    text = {"celsius": "C", "kelvin": "K", "fahrenheit": "F", "percent": "%"}.get(text.lower(), text)
    return text[:1] + text[1:].lower() if text[:1] in "mM" and text[1:] else text.lower()


def conversion(unit: str, wanted: str) -> tuple[float, float] | None:
    """The factor and then the offset that take a value from one unit to another; None if they are not known."""
    parsed = []
    for text in map(plain_unit, (unit, wanted)):
        if not (match := re.fullmatch(rf"({'|'.join(PREFIXES)})({'|'.join(BASES)})(/.*)?", text)):
            return None
        size, zero = KELVINS.get(match[2], (1.0, 0.0))
        parsed.append(
            (PREFIXES[match[1]] * size, zero * (not match[3]), ("k" if match[2] in KELVINS else match[2], match[3]))
        )
    (size, zero, kind), (wanted_size, wanted_zero, wanted_kind) = parsed
    return (size / wanted_size, (zero - wanted_zero) / wanted_size) if kind == wanted_kind else None
