"""Events at exact times: a Poisson process."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from latentdyn.data.events import BINS_PER_SPAN
from latentdyn.data.panel import Observed
from latentdyn.readings.base import Asked, Column, Declared
from latentdyn.readings.count import Count


@dataclass(frozen=True, kw_only=True)
class Events(Count):
    """An intensity, whose log is the location.

    The encoders and the structural model read events as counts in bins, whose exposure is the share of a whole bin.
    Training scores the exact times. `bins_per_span` turns a rate per bin into one per day or per unit of time.
    """

    kind: ClassVar[str] = "events"
    families: ClassVar[tuple[str, ...]] = ("events",)
    bins_per_span: float = 1.0

    @classmethod
    def fit(cls, column: Column, choice: Declared) -> "Count":
        fields = dataclasses.asdict(super().fit(column, choice._replace(family="events")))
        return cls(**fields | {"bins_per_span": column.attributes[BINS_PER_SPAN]})

    def expected(self, asked: Asked) -> Observed[np.ndarray]:
        return Observed.blank(np.full(len(asked.time), self.bins_per_span))

    def _wants_rates(self, asked: Asked) -> bool:
        return True
