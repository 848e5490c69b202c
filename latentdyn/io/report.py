"""What `latentdyn inspect` shows."""

import numpy as np
import pandas as pd

from latentdyn.io.text import printable
from latentdyn.io.tidy import Tidy

MOST_NOTES = 60


def report(found: Tidy) -> str:
    data = found.data
    table = pd.DataFrame({"series": data.series.values, "time": data.time.values})
    sizes = table.groupby("series", sort=False).size()
    gaps = table.groupby("series", sort=False).time.diff().dropna()
    positive = gaps[gaps > gaps.min() * 0] if len(gaps) else gaps
    names = ", ".join(map(str, sizes.index[:5])) + ", ..." * (len(sizes) > 5)
    lines = [
        f"{data.attrs.get('source', 'data')}: {len(table):,} rows",
        f"time:   {table.time.min()} to {table.time.max()}" + " UTC" * ("timezone" in data.time.attrs),
        f"series: {len(sizes):,} ({names})" + f", of {sizes.min():,} to {sizes.max():,} rows" * (len(sizes) > 1),
    ]
    if len(positive):
        usual, longest = (
            f"{gap:.6g}" if isinstance(gap, float) else str(gap).removeprefix("0 days ")
            for gap in (positive.median(), positive.max())
        )
        long = (positive > 5 * positive.median()).sum()
        lines.append(
            f"gaps:   usually {usual}, at most {longest}; {long:,} over five times the usual; "
            f"{len(gaps) - len(positive):,} repeated times"
        )
    notes = [f"- {note}" for note in found.notes[:MOST_NOTES]] + [f"- and {len(found.notes) - MOST_NOTES} more"] * (
        len(found.notes) > MOST_NOTES
    )
    return "\n".join([*map(printable, lines), "", _channels(found), "", *map(printable, notes)])


def _channels(found: Tidy) -> str:
    rows = []
    for name, variable in found.data.data_vars.items():
        read = variable.values[~np.isnan(variable.values)]
        extremes = [f"{measure(read):.6g}" if len(read) else "" for measure in (np.min, np.median, np.max)]
        rows.append([printable(name), len(read), *extremes, printable(variable.attrs.get("units", ""))])
    return pd.DataFrame(rows, columns=["channel", "readings", "min", "median", "max", "unit"]).to_string(index=False)
