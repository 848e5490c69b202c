"""NONMEM's tables of doses and observations, in which codes say what each row's `DV` and `AMT` mean."""

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.numbers import as_numbers
from latentdyn.io.table import Table

CODES = ("MDV", "EVID", "CMT", "DVID", "YTYPE", "SS", "II", "ADDL")
MOST_DOSES = 5_000_000


def interpret(table: Table) -> None:
    """Blank the placeholders in `DV`, add the doses that `ADDL` stands for, and part what codes tell apart."""
    observed, amount = table.find("DV"), table.find("AMT")
    if observed is None or not any(map(table.find, ("MDV", "EVID", "AMT", "DVID"))):
        return
    table.codes |= set(filter(None, map(table.find, CODES)))
    unread = (_code(table, "MDV") != 0) | (_code(table, "EVID") != 0)
    unread |= (_code(table, "AMT") != 0) & (pd.to_numeric(table.frame[observed], errors="coerce") == 0).to_numpy()
    table.frame = table.frame.assign(**{observed: table.frame[observed].mask(unread)})
    table.notes.append(
        f"{unread.sum()} cells of {observed!r} are placeholders on doses or unread rows, and are left out"
    )
    if _code(table, "SS").any():
        table.lose("SS marks doses at steady state, which are read as single doses; write the earlier ones with ADDL")
    if np.isin(_code(table, "EVID"), (3, 4)).any():
        table.lose("EVID 3 or 4 resets a subject, which is not done here; give each occasion an ID of its own")
    if amount is not None:
        _add_doses(table, observed)
        _part(table, amount, _code(table, "AMT") != 0, ["CMT"])
    _part(table, observed, table.frame[observed].notna().to_numpy(), ["DVID", "YTYPE", "CMT"])


def _code(table: Table, key: str) -> np.ndarray:
    """A column's numbers, with 0 where it is blank or absent."""
    numbers = as_numbers(table, name, report=False) if (name := table.find(key)) else None
    return np.zeros(len(table.frame)) if numbers is None else np.nan_to_num(numbers)


def _add_doses(table: Table, observed: str) -> None:
    """Append a row for each of the `ADDL` further doses, which follow the written one `II` apart."""
    count, gap, time = _code(table, "ADDL") * (_code(table, "AMT") != 0), _code(table, "II"), table.find("TIME")
    if not count.any():
        return
    times = as_numbers(table, time, report=False) if time else None
    if (
        time is None
        or times is None
        or (count % 1).any()
        or count.min() < 0
        or count.sum() > MOST_DOSES
        or (gap[count > 0] <= 0).any()
    ):
        raise DataError(
            f"{table.source}: ADDL must be a whole number beside a positive II, with TIME in plain numbers; "
            "mend that, or write each dose on a row of its own"
        )
    rows = pd.Series(np.repeat(np.arange(len(count)), count.astype(int)))
    later = times[rows] + gap[rows] * (rows.groupby(rows).cumcount().to_numpy() + 1)
    frame = table.frame.assign(**{time: times})
    table.frame = pd.concat([frame, frame.iloc[rows].assign(**{time: later, observed: np.nan})], ignore_index=True)
    table.notes.append(f"{len(rows)} doses are added, as ADDL and II say")


def _part(table: Table, name: str, used: np.ndarray, keys: list[str]) -> None:
    """Replace a column by one for each code, if the first of the `keys` in the table varies in the `used` rows."""
    key = next(filter(None, map(table.find, keys)), None)
    if key is None or (codes := table.frame[key].convert_dtypes())[used].nunique() < 2:
        return
    column = table.frame[name]
    rows = {
        f"{name}_{code}": (codes == code).fillna(False).to_numpy(bool) for code in sorted(codes[used].dropna().unique())
    }
    if codes[used].isna().any():
        raise DataError(f"column {key!r} of {table.source} is blank beside {name!r}; give each row a code")
    table.frame = table.frame.drop(columns=name).assign(**{part: column.where(where) for part, where in rows.items()})
    table.parted |= {part: (name, where) for part, where in rows.items()}
    table.notes.append(f"{key!r} parts {name!r} into {list(rows)}")
