"""`Training`: the data and the settings that a fit works on."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentdyn.cuts import sampling
from latentdyn.cuts.cut import Reach
from latentdyn.cuts.validation import Validation
from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.training import distributed

Array = np.ndarray
Factory = Callable[[int, int], Any]
MOST_MEMBERS, MOST_LATENT = 64, 1024
FEW_READINGS = 3000  # Little data is easily overfitted, so it is validated on more folds, and gets more members.


@dataclass(frozen=True)
class Spec:
    """The estimator's settings of these names, checked and copied, so that later changes do not reach the fit.

    Attributes:
        variant: The kind of latent model: "anchored", "elbo" or "sde".
        equations: The user's own `Equations`, or None. With `discover`, a sparse law is insisted on.
    """

    columns: Columns
    variant: str
    adjoint: bool
    equations: Any
    discover: bool
    time_unit: Any
    background: bool | None
    latent_size: int | None
    members: int | None
    encoder: str | Factory
    decoder: Factory | None
    dtype: str
    steps: int | None
    calibrate: bool
    thorough: bool
    seed: int
    device: str


@dataclass(frozen=True, eq=False)
class Training:
    """This rank's `records` and their `panel`. `readings` counts those of all ranks.

    Attributes:
        progress: Whether to show a bar.
        checkpoint: Makes the fit's checkpoint, or None, from the arrays that it trains on.
        shared: What several candidates need alike, by name, so that it is computed once.
    """

    spec: Spec
    schema: Schema
    solver: Solver | None
    progress: bool | None
    checkpoint: Callable[[Sequence[Array | None]], Any]
    records: Records
    panel: Panel
    readings: int
    shared: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec, schema: Schema, records: Records, **session: Any) -> "Training":
        """The training of a model with this schema on all the records. `session` holds the other fields."""
        records = schema.network.joined(records)[0] if schema.network else schema.with_all_kinds(records)
        panel = schema.panel(records, Watch.of(records, spec.columns.observed))
        if not (readings := int(np.isfinite(panel.values).sum())):
            raise DataError(f"{records.source} has no readings of {schema.roles.targets}")
        return cls(spec, schema, records=records, panel=panel, readings=readings, **session)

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
    def folds(self) -> Array:
        """Each row's fold; -1 for a row without readings."""
        folds = sampling.folds(self.panel, self.schema.plan, self.spec.seed)
        return np.where(np.isnan(self.panel.values).all(1), -1, folds)

    @property
    def members(self) -> int:
        """The usual size of an ensemble. Each member is validated on a fold of its own."""
        return self.spec.members or (4 if self.readings < FEW_READINGS else 2)

    def fold_of(self, member: int, members: int) -> int:
        """The fold of one of so many members. They lie evenly apart, and the first has the newest rows."""
        return member * max(sampling.FOLDS // members, 1) % sampling.FOLDS

    def checkpoint_file(self) -> Any:
        """The fit's `Checkpoint`, if one was asked for."""
        panel = self.panel
        return self.checkpoint([panel.offsets, panel.time, *panel.readings, panel.drive.held, panel.static])

    def validation(self, fold: int) -> Validation:
        """The held-out cuts of a fold, which are the same for all candidates."""
        if fold not in self._validations:
            plan, held = self.schema.plan, np.flatnonzero(self.folds == fold)
            reach, driven = Reach.of(plan.window), bool(self.schema.drive.scale)
            sampler = sampling.Sampler(self.panel, plan, held, asks_past=not driven, margins=reach[:2])
            self._validations[fold] = Validation.drawn(sampler, self.spec.seed)
        return self._validations[fold]

    @cached_property
    def _validations(self) -> dict[int, Validation]:
        return {}

    def validations(self) -> Mapping[int, Validation]:
        """By fold, the cuts on which a model is judged that is not an ensemble. Folds without any are left out."""
        count = 4 if self.readings < FEW_READINGS else 2
        folds = (self.fold_of(number, count) for number in range(count))
        return {fold: self.validation(fold) for fold in folds if self.validation(fold).cuts}
