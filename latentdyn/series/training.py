"""`Training`: the data and the settings that a fit works on."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.series.cuts import sampling
from latentdyn.series.model import Model
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.solve import Evaluations, Solver
from latentdyn.training import distributed
from latentdyn.training.checkpoint import Checkpoint


class Session(NamedTuple):
    """How a fit is run, which does not change its result. `checkpoint` makes one from the arrays that it trains on."""

    progress: bool | None
    checkpoint: Callable[[Sequence[np.ndarray | None]], Checkpoint | None]


class Fitted(NamedTuple):
    """A model, whether its fit was `complete` or ended by Ctrl-C, and the `evaluations` of the dynamics in training."""

    model: Model
    complete: bool
    evaluations: Evaluations


@dataclass(frozen=True)
class Training:
    """This rank's `records` and their `panel`. `readings` counts those of all ranks."""

    spec: Spec
    schema: Schema
    habits: Mapping[str, Any]
    solver: Solver | None
    records: Records
    panel: Panel
    readings: int

    @classmethod
    def of(
        cls, spec: Spec, schema: Schema, records: Records, habits: Mapping[str, Any], solver: Solver | None
    ) -> "Training":
        """The training of a model with this schema on all the records."""
        records = schema.network.joined(records)[0] if schema.network else schema.with_all_kinds(records)
        panel = schema.panel(records, Watch.of(records, spec.columns.observed))
        if not (readings := int(np.isfinite(panel.values).sum())):
            raise DataError(f"{records.source} has no readings of {schema.roles.targets}")
        return cls(spec, schema, habits, solver, records, panel, readings)

    def of_this_rank(self) -> "Training":
        """The same with only this rank's series. With too few series to deal out, every rank keeps them all."""
        rows, ranks = np.bincount(self.panel.series, ~np.isnan(self.panel.values).all(1)), distributed.size()
        if ranks == 1 or (rows > 1).sum() < sampling.FOLDS * ranks:
            return self
        mine, offsets = np.sort(np.argsort(-rows, kind="stable")[distributed.rank() :: ranks]), self.records.offsets
        records = self.records.take(ragged.ranges(offsets[mine], offsets[mine + 1]))
        panel = self.schema.panel(records, Watch.of(records, self.spec.columns.observed))
        return dataclasses.replace(self, records=records, panel=panel)

    @cached_property
    def folds(self) -> np.ndarray:
        """Each row's fold. Every member is validated on a fold of its own, so together they learn from every row."""
        return sampling.folds(self.panel, self.schema.plan, self.spec.seed)

    def shared_fields(self) -> dict[str, Any]:
        """The fields that every kind of `Model` takes from its training."""
        return {"spec": self.spec, "schema": self.schema, "habits": self.habits, "solver": self.solver}
