"""Flags, and which of their meanings say that a value is no reading (CF 3.5)."""

import enum
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn.errors import DataError, warn

# CF has no vocabulary for meanings, so each is judged by its words.
NEGATIONS = {"no", "not", "non", "without", "never"}
GOOD = set("good ok pass passed valid nominal normal usable reliable trusted trustworthy working functional".split())
GOOD |= set("functioning operating operational responding available measured recorded signal data value".split())
BAD = set("bad fail failed failure fault faulty invalid missing erroneous error errors broken malfunction".split())
BAD |= set("nonfunctional unusable unreliable untrustworthy unavailable rejected corrupt corrupted".split())
BEYOND = set("above below over under less greater outside out beyond exceed exceeds exceeded exceeding".split())
LIMITS = set("valid range min max minimum maximum".split())
ONLY_DOUBT = set("correctable warn warning suspect".split())
PLAINLY_GOOD = set("good ok pass passed valid nominal normal unknown".split())


class FlagMeaning(enum.Enum):
    """What a meaning says of its readings."""

    GOOD = enum.auto()
    BAD = enum.auto()
    UNKNOWN = enum.auto()


def is_flag(variable: xr.Variable) -> bool:
    """Whether the variable holds codes with stated meanings."""
    return bool({"flag_values", "flag_masks"} & set(variable.attrs))


def flagged_bad(data: xr.Dataset, variable: xr.Variable, where: str) -> xr.Variable | bool:
    """Where one of the variable's own flags has a value or a bit whose stated meaning is bad."""
    wrong: xr.Variable | bool = False
    for name in str(variable.attrs.get("ancillary_variables", "")).split():
        flag = data.variables.get(name)
        if flag is None or not is_flag(flag) or not set(flag.dims) <= set(variable.dims):
            continue
        assessments = _listed(flag.attrs.get("flag_assessments", ""))  # ARM's, one for each meaning
        for place, (meaning, raised) in enumerate(_meanings(flag, f"{where} has the flag {name!r}")):
            verdict = FlagMeaning.BAD if assessments[place : place + 1] == ["bad"] else _verdict(meaning)
            if verdict is FlagMeaning.BAD:
                wrong = wrong | raised
            elif verdict is FlagMeaning.UNKNOWN and (count := int((raised & variable.notnull()).sum())):
                warn(f"{where} has {count} readings that {name!r} flags as {meaning!r}; they are kept")
    return wrong


def _verdict(meaning: str) -> FlagMeaning:
    """A negation turns the verdict on the words after it: "not_reliable" is bad, and "no_bad_samples" is good."""
    words = re.findall(r"[a-z]+", meaning)
    negation = next((place for place, word in enumerate(words) if word in NEGATIONS), len(words))
    said = set(words[:negation])
    denied = words[negation + 1 :]
    if said & ONLY_DOUBT:
        return FlagMeaning.UNKNOWN
    if said & BAD or (said & BEYOND and said & LIMITS):
        return FlagMeaning.BAD
    if denied:
        subject = [word for word in denied if word not in ("to", "be", "in", "within")]
        is_lacking = bool(subject) and subject[0] in GOOD | {"range"} and not {*subject} & (BAD | BEYOND | {"qc"})
        return FlagMeaning.BAD if is_lacking else FlagMeaning.GOOD
    return FlagMeaning.GOOD if said & PLAINLY_GOOD else FlagMeaning.UNKNOWN


def _listed(attribute: Any) -> list[str]:
    """The items of a list, which may be written as one text."""
    return re.findall(r"[^\s,]+", " ".join(map(str, np.ravel(attribute))).lower())


def _meanings(flag: xr.Variable, where: str) -> Iterator[tuple[str, xr.Variable]]:
    """Each meaning of a flag, and where it is raised. Codes may be characters, or numbers that are written as text."""
    meanings = _listed(flag.attrs.get("flag_meanings", ""))
    masks, values = (_listed(flag.attrs.get(key, "")) for key in ("flag_masks", "flag_values"))
    if flag.dtype.kind not in "biuf":
        letters = np.char.lower(np.char.strip(flag.values.astype(str)))
        yield from ((meaning, xr.Variable(flag.dims, letters == value)) for meaning, value in zip(meanings, values))
        return
    codes = flag.fillna(0).astype(int)
    masks, values = (_whole_numbers(items, where) for items in (masks, values))
    for k, meaning in enumerate(meanings[: max(len(masks), len(values))]):
        bits = codes & masks[k] if k < len(masks) else codes
        yield meaning, flag.notnull() & (bits == values[k] if k < len(values) else bits != 0)


def _whole_numbers(items: list[str], where: str) -> list[Any]:
    numbers = pd.to_numeric(pd.Series([item.rstrip("bsul") for item in items], dtype=object), errors="coerce")
    if numbers.isna().any():  # The letters are the types of CDL, as in "0b, 1b".
        raise DataError(f"{where}, whose codes {items} are no numbers; mend its attributes with xarray")
    return [int(number) for number in numbers]
