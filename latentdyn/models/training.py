"""`Training`: the data and the settings that a fit works on."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentdyn.cuts import forward, sampling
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
FORWARD = -1  # the fold of the held-out rows
MOST_SEEN = 0.8  # of the readings
MOST_MEMBERS, MOST_LATENT = 64, 1024
FEW_READINGS = 3000  # Little data is easily overfitted, so it gets more members.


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

    @property
    def leaves_choice(self) -> bool:
        """Whether the user has named no kind of model, so that the data choose among them."""
        return self.equations is None and not self.discover and self.background is None and self.variant != "elbo"

    @property
    def insists_on_networks(self) -> bool:
        """Whether the settings leave no other kind of model to choose."""
        takes_laws = self.variant == "sde" and not (self.background or self.steps or self.shapes_networks)
        return not (self.discover or takes_laws or self.leaves_choice)

    @property
    def shapes_networks(self) -> bool:
        """Whether the user has said what the networks are to be like."""
        return bool(self.latent_size or self.decoder or self.encoder != "ode-rnn")


@dataclass(frozen=True, eq=False)
class Training:
    """This rank's `records` and their `panel`. `readings` counts those of all ranks.

    Attributes:
        held_out: (rows,) whether each row is kept from the trial fits, which are judged on those rows.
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
    held_out: Array
    shared: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec, schema: Schema, records: Records, **session: Any) -> "Training":
        """The training of a model with this schema on all the records. `session` holds the other fields."""
        records = schema.network.joined(records)[0] if schema.network else schema.with_all_kinds(records)
        panel = schema.panel(records, Watch.of(records, spec.columns.observed))
        if not (readings := int(np.isfinite(panel.values).sum())):
            raise DataError(f"{records.source} has no readings of {schema.roles.targets}")
        # Networks never learn from their held-out rows, so where they have no rival those are few.
        share = forward.LEAST_SHARE if spec.insists_on_networks else forward.MOST_SHARE
        held_out = forward.held_out_rows(panel, schema.plan, spec.seed, share)
        return cls(spec, schema, records=records, panel=panel, readings=readings, held_out=held_out, **session)

    def of_this_rank(self) -> "Training":
        """The same with only this rank's series. With too few series to deal out, every rank keeps them all."""
        rows, ranks = np.bincount(self.panel.series, ~np.isnan(self.panel.values).all(1)), distributed.size()
        if ranks == 1 or (rows > 1).sum() < sampling.FOLDS * ranks:
            return self
        mine, offsets = np.sort(np.argsort(-rows, kind="stable")[distributed.rank() :: ranks]), self.records.offsets
        records = self.records.take(ragged.ranges(offsets[mine], offsets[mine + 1]))
        panel = self.schema.panel(records, Watch.of(records, self.spec.columns.observed))
        held_out = self.held_out[ragged.ranges(self.panel.offsets[mine], self.panel.offsets[mine + 1])]
        return dataclasses.replace(self, records=records, panel=panel, held_out=held_out)

    @cached_property
    def earlier(self) -> Panel:
        """The rows that the trial fits see."""
        return forward.without(self.panel, self.held_out)

    @cached_property
    def trial_schema(self) -> Schema:
        """The schema of the trial fits, whose cycles are searched for in the `earlier` rows alone."""
        earlier, declared = self.earlier, self.spec.columns.periods is not None
        if not self.held_out.any() or len(earlier.time) < len(earlier.offsets):
            return self.schema
        plan = self.schema.plan.with_cycles_of(earlier.offsets, earlier.time, earlier.values, declared)
        return dataclasses.replace(self.schema, plan=plan)

    @property
    def trial_sees_most(self) -> bool:
        """Whether the trial fits see so much of every channel that the served ones may go on from them."""
        read = np.isfinite(self.panel.values)
        return bool((read[~self.held_out].sum(0) >= MOST_SEEN * read.sum(0)).all())

    @cached_property
    def forward(self) -> Validation:
        """The cuts on the `held_out` rows, by which all candidates are judged."""
        return self._drawn(forward.ForwardSampler, FORWARD, forward.reach(self.schema.plan))

    def rows_of(self, fold: int) -> Array:
        """Whether each row (rows,) is in a fold. `FORWARD` has the held-out rows, and the others spread evenly."""
        if fold == FORWARD:
            return self.held_out
        return (self._folds == fold) & ~np.isnan(self.panel.values).all(1)

    @cached_property
    def _folds(self) -> Array:
        return sampling.folds(self.panel, self.schema.plan, self.spec.seed)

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
        """The cuts on the rows of a fold."""
        return self.forward if fold == FORWARD else self._drawn(sampling.Sampler, fold, 1.0)

    def _drawn(self, kind: type[sampling.Sampler], fold: int, reach: float) -> Validation:
        plan, scored, driven = self.schema.plan, np.flatnonzero(self.rows_of(fold)), bool(self.schema.drive.scale)
        sampler = kind(self.panel, plan, scored, asks_past=not driven, margins=Reach.of(plan.window)[:2], reach=reach)
        return Validation.drawn(sampler, self.spec.seed)
