"""Several tables of one file, stacked into one. `columns.overlaps` later sorts out those that share times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io.account import Account, filled
from latentdyn.io.table import Table, spell_option
from latentdyn.io.times.finding import time_if_any
from latentdyn.units import are_same, unit_of

CHOOSE = f"to read one of the tables alone, give its number with {spell_option('table')}"


def stacked(tables: list[Table], source: str, options: Mapping[str, Any]) -> Table:
    """The fullest table that has a time, with all the others that have the same columns of time."""
    if len(tables) == 1:
        tables[0].source = source
        return tables[0]
    times = [time_if_any(table, table.aliased(options.get("time"))) for table in tables]
    main = max(range(len(tables)), key=lambda k: (bool(times[k]), filled(tables[k].frame)))
    for k, own in enumerate(times):
        if own != times[main] and list(map(str.lower, own)) == list(map(str.lower, times[main])):
            tables[k].rename(dict(zip(own, times[main])))
            times[k] = times[main]
    kept = [k for k in range(len(tables)) if k == main or (times[k] and times[k] == times[main])]
    whole = _end_to_end({k: tables[k] for k in kept}, source) if kept[1:] else tables[main]
    whole.source = source
    whole.notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    for k in (k for k in range(len(tables)) if k not in kept):
        whole.account += tables[k].account
        whole.leave_out(
            filled(tables[k].frame),
            f"table {k + 1} of {len(tables)}, with {len(tables[k].frame)} rows of {list(tables[k].frame)[:6]}, is left "
            f"out, because it lacks the time of table {main + 1}; {CHOOSE}",
            costly=True,
        )
    return whole


def _end_to_end(tables: Mapping[int, Table], source: str) -> Table:
    """The rows of all `tables`, which are keyed by their places in the file."""
    parts = list(tables.values())
    for table in parts:
        table.rename(table.shared_names)
    first = parts[0]
    whole = Table(pd.concat([table.frame for table in parts], ignore_index=True), source, hints=first.hints)
    whole.account = sum((table.account for table in parts), Account())
    whole.origin = np.repeat(list(tables), [len(table.frame) for table in parts])
    whole.titles = [tables[k].title if k in tables else "" for k in range(max(tables) + 1)]
    whole.preamble = first.preamble
    whole.aliases = first.aliases
    whole.decimal = min(table.decimal for table in parts)  # A table of whole numbers shows no comma.
    for table in parts:
        whole.numeric |= table.numeric
        whole.codes |= table.codes
        for name, attributes in table.attributes.items():
            if not are_same(unit_of(whole.attributes.setdefault(name, attributes)), unit_of(attributes)):
                raise DataError(f"{name!r} has different units in the tables of {source}; {CHOOSE}")
        for meaning in ("scale", "zone"):
            if table.preamble.values(meaning) and table.preamble.values(meaning) != first.preamble.values(meaning):
                raise DataError(f"the tables of {source} state different settings of {meaning}; {CHOOSE}")
    return whole
