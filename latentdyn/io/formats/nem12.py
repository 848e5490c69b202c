"""NEM12, the format of Australia's interval meters."""

import csv
import re

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.table import Table, from_frame

NEM12_OPENING = re.compile(r"100,NEM12\b|200,.*\n300,\d{8},")
OTHER_RECORDS = ("100", "500", "900")  # the header, a transaction's details and the end


def read(text: str, source: str) -> Table:
    """A line 200 opens a meter's channel, and each line 300 is a day of it. Lines 400 flag some of a day's readings."""
    days: list[pd.DataFrame] = []
    for number, line in enumerate(csv.reader(text.splitlines()), 1):
        kind, *cells = line or [""]
        if kind == "200":
            keys = {"series": cells[0], "channel": cells[3], "unit": cells[6]}
            minutes = int(cells[7])
        elif kind == "300":
            count = 1440 // minutes
            values = cells[1 : 1 + count]
            quality = "".join(cells[1 + count : 2 + count])
            if not quality[:1].isalpha():
                raise DataError(
                    f"{source}, line {number}, lacks the {count} readings and the flag of a day of {minutes} minute "
                    "intervals; mend it, or the interval in the line 200 above"
                )
            time = pd.date_range(cells[0], periods=count, freq=f"{minutes}min")
            days.append(pd.DataFrame(keys | {"time": time, "value": values, "null": quality[0] == "N"}))
        elif kind == "400":
            days[-1].loc[int(cells[0]) - 1 : int(cells[1]) - 1, "null"] = cells[2].startswith("N")
        elif kind not in OTHER_RECORDS and any(line):
            raise DataError(f"{source}, line {number}, is no record of NEM12; mend or remove it")
    rows = pd.concat(days, ignore_index=True)
    table = from_frame(rows.drop(columns="null"), source, from_file=True)
    table.notes.append("NEM12; all but its readings, their days and their meters are taken as settings")
    table.clear_cells("value", rows["null"], "are flagged as null, and are left out")
    return table
