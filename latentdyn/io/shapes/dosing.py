"""NONMEM's tables of doses and observations, in which codes say what each row's `DV` and `AMT` mean."""

from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled
from latentdyn.io.numbers import as_numbers, is_text
from latentdyn.io.shapes import day_times
from latentdyn.io.table import Home, Table, listed

NONMEM_COLUMNS = ("MDV", "EVID", "CMT", "DVID", "YTYPE", "SS", "II", "ADDL", "RATE", "CENS")
DV_SYNONYMS = ("CONC", "CP", "COBS", "OBS", "Y")  # of DV
NOT_READINGS = ("ID", "TIME", "AMT", "DATE", "DAT1", "DAT2", "DAT3", "TAD", "TAFD")
MOST_DOSES = 5_000_000  # that ADDL may unfold to; more are a mistake, and would not fit in memory
PIECES = 16  # the fewest in which an infusion is given


def interpret(table: Table, declared_time: Any) -> None:
    """Blank the placeholders in `DV`, add the doses that `ADDL` stands for, and part what codes tell apart."""
    amount = table.find("AMT")
    if not _is_nonmem(table):
        return
    table.codes |= set(filter(None, map(table.find, NONMEM_COLUMNS)))
    _drop_comments(table)
    observed = table.find("DV") or _dependent_variable(table)
    unread = (_code(table, "MDV") != 0) | (_code(table, "EVID") != 0)
    unread |= (_code(table, "AMT") != 0) & (pd.to_numeric(table.frame[observed], errors="coerce") == 0).to_numpy()
    table.clear_cells(observed, unread, "are placeholders on doses or unread rows, and are left out")
    if declared_time is None or [name.upper() for name in listed(declared_time)] == ["TIME"]:
        day_times.translate(table)
    if _code(table, "SS").any():
        raise DataError(f"{table.source}: SS marks a steady state, which is not solved for; write its doses with ADDL")
    if (_code(table, "RATE") < 0).any():
        raise DataError(f"{table.source}: a negative RATE is a parameter of the model; write the rate itself")
    if (side := _code(table, "CENS") * ~unread).any():
        cells = table.frame[observed].astype(object)
        table.frame[observed] = cells.mask(side != 0, np.where(side > 0, "<", ">") + cells.map(str).to_numpy(object))
    _part_occasions(table)
    if amount is not None:
        _add_doses(table)
        _spread_infusions(table, amount)
        _part(table, amount, _code(table, "AMT") != 0, ["CMT"])
    _part(table, observed, table.frame[observed].notna().to_numpy(), ["DVID", "YTYPE", "CMT"])


def _is_nonmem(table: Table) -> bool:
    """Whether there are NONMEM's codes, or doses in rows of their own. A voltage dV and an amount have neither."""
    has_codes = any(map(table.find, ("MDV", "EVID", "DVID")))
    if table.find("DV") is None:
        return bool(table.find("AMT")) and (has_codes or bool(table.find("ADDL")))
    if has_codes or table.find("AMT") is None:
        return has_codes
    return bool(((_code(table, "AMT") != 0) & (_code(table, "DV") != 0)).mean() <= 0.5)


def _drop_comments(table: Table) -> None:
    """Clear the rows that open with C, which is how a data set marks those for `IGNORE=C`."""
    name = table.frame.columns[0]
    first = table.frame.iloc[:, 0]
    if not is_text(first):
        return
    cells = first.astype("string").str.strip()
    is_marked = cells.str.match("C" if name.upper() == "C" else r"C\d*$", case=name.upper() != "C").fillna(False)
    are_others_plain = cells[~is_marked].dropna().str.fullmatch(r"[\d.]*").all()  # and no labels such as B7 beside C7
    if is_marked.any() and not is_marked.all() and are_others_plain:
        note = f"{is_marked.sum()} rows are marked 'C' as comments, and are left out"
        table.clear_rows(is_marked.to_numpy(bool), note, costly=True)
    if name.upper() == "C" and are_others_plain:
        table.drop_columns([name], f"{name!r} only marks comments, and is left out")


def _dependent_variable(table: Table) -> str:
    """The column that stands for `DV`: it has readings, and on the doses nothing but placeholders."""
    is_dose = _code(table, "AMT") != 0
    names = [name for name in table.frame if name not in table.codes and name.upper() not in NOT_READINGS]
    names = [name for name in names if _code(table, name).any()]
    usual = [name for name in names if name.upper() in DV_SYNONYMS]
    fitting = usual or [name for name in names if not _code(table, name)[is_dose].any()]
    if len(fitting) != 1:
        raise DataError(
            f"{table.source} has NONMEM's codes, but no column DV; call the column of readings so"
            + (f", which may be any of {fitting}" if fitting else "")
        )
    table.notes.append(f"{fitting[0]!r} is taken as NONMEM's DV")
    return fitting[0]


def _code(table: Table, key: str) -> np.ndarray:
    """A column's numbers, with 0 where it is blank or absent."""
    numbers = as_numbers(table, name, report=False) if (name := table.find(key)) else None
    return np.zeros(len(table.frame)) if numbers is None else np.nan_to_num(numbers)


def _part_occasions(table: Table) -> None:
    """A reset by `EVID` 3 or 4 starts a new series. So does an `ID` that comes back with an earlier time."""
    if (name := table.find("ID")) is None:
        if np.isin(_code(table, "EVID")[1:], (3, 4)).any():
            raise DataError(f"{table.source}: EVID 3 or 4 starts a new occasion; give each an ID")
        return
    ids = table.frame[name]
    time = pd.Series(_code(table, "TIME"))
    returns = (ids != ids.ffill().shift()) & (time.groupby(ids).diff() < 0)
    starts = (returns | np.isin(_code(table, "EVID"), (3, 4))) & ids.duplicated() & ids.notna()
    if starts.any():
        occasion = starts.groupby(ids, dropna=False).cumsum() + 1
        labels = ids.convert_dtypes().astype(str)
        table.frame[name] = labels.where(occasion == 1, labels + "/" + occasion.astype(str)).where(ids.notna())
        table.notes.append(f"{starts.sum()} resets or returns of an {name} start series of their own")


def _set_times(table: Table, name: str, times: np.ndarray) -> None:
    """Make a column of times plain numbers, so that more can be appended."""
    table.clear_cells(name, np.isnan(times), "are no times, and are left out")
    table.frame = table.frame.assign(**{name: times})


def _append(table: Table, rows: np.ndarray, changes: dict[str, np.ndarray]) -> None:
    """Append doses like those in some `rows`. They have no readings and no covariates of their own."""
    kept = [name for name in map(table.find, ("ID", "series", "AMT", *NONMEM_COLUMNS)) if name]
    kept += [name for name in table.frame if roles.names_series(name) and name not in kept]
    table.reshape(pd.concat([table.frame, table.frame[kept].iloc[rows].assign(**changes)], ignore_index=True))
    if table.origin is not None:
        table.origin = np.append(table.origin, table.origin[rows])


def _spread_infusions(table: Table, amount: str) -> None:
    """Give each dose that has a `RATE` in small pieces, of which just the right amount comes before each reading."""
    amounts = _code(table, "AMT")
    rates = _code(table, "RATE")
    time = table.find("TIME")
    if not len(infused := np.flatnonzero((rates > 0) & (amounts > 0))):
        return
    if time is None or (times := as_numbers(table, time, report=False)) is None:
        raise DataError(f"{table.source}: RATE needs TIME in plain numbers; convert it")
    ids = pd.factorize(table.frame[name])[0] if (name := table.find("ID")) else np.zeros(len(times))
    own_times = {key: group.to_numpy() for key, group in pd.Series(times).groupby(ids)}
    pieces = []
    for row in infused:
        start = times[row]
        end = times[row] + amounts[row] / rates[row]
        others = own_times[ids[row]]
        edges = np.union1d(np.linspace(start, end, PIECES + 1), others[(start < others) & (others < end)])
        pieces.append([np.full(len(edges) - 1, row), (edges[1:] + edges[:-1]) / 2, rates[row] * np.diff(edges)])
    rows, middles, parts = np.hstack(pieces)
    _set_times(table, time, times)
    table.frame = table.frame.assign(**{amount: table.frame[amount].mask(rates > 0, 0)})
    _append(table, rows.astype(int), {time: middles, amount: parts})
    table.notes.append(f"{len(infused)} infusions are given in {len(rows)} small doses, as RATE says")


def _add_doses(table: Table) -> None:
    """Append a row for each of the `ADDL` further doses, which follow the written one `II` apart."""
    count = _code(table, "ADDL") * (_code(table, "AMT") != 0)
    gap = _code(table, "II")
    time = table.find("TIME")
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
    _set_times(table, time, times)
    _append(table, rows.to_numpy(), {time: later})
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
    table.moved |= {part: [Home(name, np.where(own, np.arange(len(own)), -1))] for part, own in rows.items()}
    in_no_part = filled(column[~np.any(list(rows.values()), 0)])
    note = f"{key!r} parts {name!r} into {list(rows)}"
    table.leave_out(in_no_part, note + (f"; {in_no_part} zeros of other rows are left out" if in_no_part else ""))
