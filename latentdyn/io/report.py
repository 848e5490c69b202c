"""What `latentdyn inspect` shows."""

import numpy as np
import pandas as pd

from latentdyn.io.account import Account
from latentdyn.io.text import printable
from latentdyn.io.tidy import Tidy
from latentdyn.io.times.zones import ZONE


def report(tidy: Tidy) -> str:
    data = tidy.data
    table = pd.DataFrame({"series": data.series.values, "time": data.time.values})
    times = table.groupby("series", sort=False).time
    zone = " UTC" if ZONE in data.time.attrs else ""
    lines = [
        f"{data.attrs.get('source', 'data')}: {len(table):,} rows",
        f"time:   {table.time.min()} to {table.time.max()}{zone}",
        f"series: {_series(times.size())}",
        f"gaps:   {_gaps(times.diff().dropna())}",
    ]
    if tidy.account.due:
        lines.append(f"cells:  {_cells(tidy.account)}")
    notes = [f"- {note}" for note in tidy.notes]
    return "\n".join([*map(printable, lines), "", _channels(tidy), "", *map(printable, notes)])


def _cells(account: Account) -> str:
    counts = {
        "readings": account.readings,
        "times and names": account.keys,
        "kept beside the channels": account.beside,
        "words for a gap": account.blank,
        "left out as listed below": account.left_out,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _series(sizes: pd.Series) -> str:
    if len(sizes) == 1:
        return f"1 ({sizes.index[0]})"
    names = ", ".join(map(str, sizes.index[:5])) + (", ..." if len(sizes) > 5 else "")
    return f"{len(sizes):,} ({names}), of {sizes.min():,} to {sizes.max():,} rows"


def _gaps(gaps: pd.Series) -> str:
    positive = gaps[gaps > 0 * gaps]
    if positive.empty:
        return "no series has two different times"
    usual = positive.median()
    long = (positive > 5 * usual).sum()
    return (
        f"usually {_length(usual)}, at most {_length(positive.max())}; {long:,} over five times the usual; "
        f"{len(gaps) - len(positive):,} repeated times"
    )


def _length(gap: float | pd.Timedelta) -> str:
    return f"{gap:.6g}" if isinstance(gap, float) else str(gap).removeprefix("0 days ")


def _channels(tidy: Tidy) -> str:
    rows = []
    for name, variable in tidy.data.data_vars.items():
        read = variable.values[~np.isnan(variable.values)]
        extremes = [f"{measure(read):.6g}" if len(read) else "" for measure in (np.min, np.median, np.max)]
        rows.append([printable(name), len(read), *extremes, printable(variable.attrs.get("units", ""))])
    return pd.DataFrame(rows, columns=["channel", "readings", "min", "median", "max", "unit"]).to_string(index=False)
