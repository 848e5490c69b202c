"""`Counted`: which readings a likelihood is of, so that fits can be compared without keeping their data."""

import hashlib
from typing import NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.schema.schema import Schema


class Counted(NamedTuple):
    """The number of `readings`, and a `digest` of their values in the user's units.

    The digest does not depend on the names of the channels and the series, the order of the rows, or the unit of time.
    """

    readings: int
    digest: str

    @classmethod
    def of(cls, schema: Schema, records: Records, panel: Panel) -> "Counted":
        """Those of the `panel` of some records."""
        is_counted = panel.is_counted()
        digests = []
        for place, channel in enumerate(schema.channels):
            rows = np.flatnonzero(is_counted[:, place])
            values = schema.column(records, channel.name).values[panel.source[rows]]
            censoring = panel.observed(rows, place).censoring
            order = np.lexsort((censoring, values, panel.stamps[rows]))
            # In single precision, readings that were written to a file and read again are the same.
            cells = np.column_stack([values, censoring])[order].astype(np.float32) + 0.0
            digests.append(hashlib.sha256(cells.astype("<f4").tobytes()).digest())
        return cls(int(is_counted.sum()), hashlib.sha256(b"".join(sorted(digests))).hexdigest())
