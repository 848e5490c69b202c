"""`Training`: the data and the settings that a fit works on."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError
from latentdyn.models import trial_scales
from latentdyn.models.structural.links import with_likeliest_links
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema
from latentdyn.schema.starts import Starts
from latentdyn.solver_settings import Solver
from latentdyn.splits import forward, sampling
from latentdyn.splits.split import Reach
from latentdyn.splits.validation import Validation
from latentdyn.training import distributed

Array = np.ndarray
Factory = Callable[[int, int], Any]
FORWARD = -1  # the fold of the held-out rows
MOST_SEEN = 0.8  # of the readings
MOST_MEMBERS = 64  # that a user may ask for
MOST_LATENT = 1024  # the largest latent state that a user may ask for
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
        trial_schema: That of the trial fits, with the kinds, the scales and the cycles of the other rows.
        is_blind: Whether nothing of the trial fits comes from a held-out reading.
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
    trial_schema: Schema
    is_blind: bool
    shared: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec, schema: Schema, records: Records, is_further: bool, **session: Any) -> "Training":
        """The training of a model with this schema on all the records. `session` holds the other fields.

        If the fit `is_further`, the schema is that of the earlier fit, and the trial fits go on from that one too.
        """
        given = records
        keeps_schema = is_further or spec.equations is not None  # Equations bring their own kinds and links.
        records = schema.network.joined(records)[0] if schema.network else schema.with_all_kinds(records)
        panel = schema.panel(records, Watch.of(records, spec.columns.observed))
        if not (readings := int(np.isfinite(panel.values).sum())):
            raise DataError(f"{records.source} has no readings of {schema.roles.targets}")
        # Networks never learn from their held-out rows, so where they have no rival those are few.
        share = forward.LEAST_HELD_OUT_SHARE if spec.insists_on_networks else forward.MOST_HELD_OUT_SHARE
        held_out = forward.held_out_rows(panel, schema.plan, spec.seed, share)
        training = cls(
            spec=spec,
            schema=schema,
            records=records,
            panel=panel,
            readings=readings,
            held_out=held_out,
            trial_schema=schema,
            is_blind=not keeps_schema,
            **session,
        )
        return training if keeps_schema else training._with_scales_sought(given)

    def _with_scales_sought(self, records: Records) -> "Training":
        """The same with the likeliest links, and with trial fits that have a schema of their own."""
        asked = self.spec.columns
        if not self.held_out.any():
            served = self._under(with_likeliest_links(self.schema, records, asked))
            return dataclasses.replace(served, trial_schema=served.schema)
        trial_schema, is_blind = trial_scales.of_earlier_rows(self.schema, records, asked, self.panel, self.held_out)
        training = dataclasses.replace(self, trial_schema=trial_schema, is_blind=is_blind)
        sees_enough = self.trial_sees_enough
        linked = with_likeliest_links(self.schema, records, asked, trial_schema if sees_enough else None)
        training = training._under(linked)
        if sees_enough and training.trial_distance < trial_scales.SAME_CENTRE:
            sharing = training._under(trial_scales.shared(training.schema, trial_schema))
            return sharing if sharing.trial_distance < trial_scales.SAME_CENTRE else training
        return training

    def _under(self, schema: Schema) -> "Training":
        """The same rows under a schema with other scales."""
        if schema.readings == self.schema.readings:
            return dataclasses.replace(self, schema=schema)
        encoded = schema.panel(self.records, Watch.of(self.records, self.spec.columns.observed)).readings
        schema = dataclasses.replace(schema, starts=Starts.fit(self.panel.offsets, encoded.values))
        return dataclasses.replace(self, schema=schema, panel=dataclasses.replace(self.panel, readings=encoded))

    def of_this_rank(self) -> "Training":
        """The same with only this rank's series. With too few series to deal out, every rank keeps them all."""
        rows = np.bincount(self.panel.series, ~np.isnan(self.panel.values).all(1))
        ranks = distributed.size()
        if ranks == 1 or (rows > 1).sum() < sampling.FOLDS * ranks:
            return self
        mine = np.sort(np.argsort(-rows, kind="stable")[distributed.rank() :: ranks])
        offsets = self.records.offsets
        records = self.records.take(ragged.ranges(offsets[mine], offsets[mine + 1]))
        panel = self.schema.panel(records, Watch.of(records, self.spec.columns.observed))
        held_out = self.held_out[ragged.ranges(self.panel.offsets[mine], self.panel.offsets[mine + 1])]
        return dataclasses.replace(self, records=records, panel=panel, held_out=held_out)

    @cached_property
    def trial(self) -> "Training":
        """The same rows under the `trial_schema`. Trial fits are made and judged there."""
        if self.trial_schema is self.schema:
            return self
        trial = self._under(self.trial_schema)
        return dataclasses.replace(trial, schema=self.trial_schema)

    @cached_property
    def earlier(self) -> Panel:
        """The rows that the trial fits see, on their scales."""
        return forward.without(self.trial.panel, self.held_out)

    @cached_property
    def trial_distance(self) -> float:
        """How far the trial's scales lie from the served ones; infinitely far under other periods or likelihoods."""
        families = [[channel.family for channel in schema.channels] for schema in (self.schema, self.trial_schema)]
        if families[0] != families[1] or not self.schema.plan.has_periods_of(self.trial_schema.plan):
            return math.inf
        return trial_scales.distance(self.panel, self.trial.panel)

    @property
    def trial_sees_most(self) -> bool:
        """Whether the trial fits see so much of every channel that the served ones may go on from them."""
        read = np.isfinite(self.panel.values)
        return bool((read[~self.held_out].sum(0) >= MOST_SEEN * read.sum(0)).all())

    @property
    def trial_sees_enough(self) -> bool:
        """Whether the trial fits see most rows, or whole series like the held-out ones."""
        return self.trial_sees_most or sampling.holds_out_series(self.panel)

    @cached_property
    def forward(self) -> Validation:
        """The splits on the `held_out` rows, by which all candidates are judged."""
        if self.trial is not self:
            return self.trial.forward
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
        """The splits on the rows of a fold."""
        return self.forward if fold == FORWARD else self._drawn(sampling.Sampler, fold, 1.0)

    def _drawn(self, kind: type[sampling.Sampler], fold: int, reach: float) -> Validation:
        plan = self.schema.plan
        scored = np.flatnonzero(self.rows_of(fold))
        driven = bool(self.schema.drive.scale)
        sampler = kind(self.panel, plan, scored, asks_past=not driven, margins=Reach.of(plan.window)[:2], reach=reach)
        return Validation.drawn(sampler, self.spec.seed)
