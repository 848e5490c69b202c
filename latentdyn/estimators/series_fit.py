"""Fitting, as `LatentODE` and `LatentSDE` share it."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from latentdyn.background.process import Background
from latentdyn.data import ragged
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel, Schema
from latentdyn.data.records import Records
from latentdyn.data.roles import Roles
from latentdyn.data.sources import open_source
from latentdyn.errors import DataError, warn
from latentdyn.estimators.base import Estimator, check_count, seeded
from latentdyn.io.table import Names, listed
from latentdyn.latent import fitting
from latentdyn.latent.batches import row_size
from latentdyn.latent.calibration import Calibration
from latentdyn.latent.ensemble import Design, Ensemble
from latentdyn.latent.objective import VariationalObjective
from latentdyn.nn.decoders import BackgroundReadout, DirectReadout, MLPDecoder
from latentdyn.nn.dynamics import LinearCoreDynamics
from latentdyn.nn.encoders import NeuralFlow, ODERNNEncoder, RNNEncoder
from latentdyn.nn.latent import LatentModel, Posterior
from latentdyn.nn.likelihoods import Likelihood
from latentdyn.training import distributed, workers
from latentdyn.training.run import Run, Schedule

logger = logging.getLogger("latentdyn")
Factory = Callable[[int, int], nn.Module]
ENCODERS: dict[str, Factory] = {
    "ode-rnn": ODERNNEncoder,
    "rnn": RNNEncoder,
    "neural-ode-rnn": lambda features, hidden: ODERNNEncoder(features, hidden, NeuralFlow(hidden)),
}
MOST_MEMBERS, MOST_LATENT = 64, 1024


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesFitter(Estimator):
    """The settings and the `fit` method of `LatentODE` and `LatentSDE`. None needs to be given.

    Args:
        horizon: How far ahead forecasts should be good: "24h" for dates, else a number.
        targets: The channels to model; by default every numeric column without another role.
        counts: Channels of counts, which get a Poisson or negative binomial likelihood by their dispersion.
        angles: Channels that wrap, in degrees (or radians, if their `units` attribute says so).
        inputs: Columns that drive the system, each held until its next value.
        impulses: Columns of doses, which act at an instant; blank means none.
        static: Numeric or categorical covariates, one value per series.
        errors: For a channel, the column with its readings' standard deviations.
        exposure: The column of exposures by which counts are rates.
        events: Columns that mark events (1, or how many at once), modelled as Poisson processes.
        observed: The (start, end) between which events were watched for; by default each series' own rows.
        periods: Known cycles. By default a day, a week and a year, as far as dated records support them.
        likelihood: "student", "gaussian", "poisson" or "negative_binomial", for all channels or by name.
        link: "identity" or "log", for all channels or by name; by default log for skewed positive ones.
        background: Whether to add the background process; by default validation decides.
        calibrate: Whether to scale intervals so that they cover held-out readings as they claim.
        latent_size: Size of the latent state.
        members: Models in the ensemble.
        encoder: "ode-rnn" (a linear flow between readings), "neural-ode-rnn", "rnn", or a function from
            (features, hidden) to your own encoder.
        decoder: A function from (features, outputs) to your own decoder, such as `torch.nn.Linear`.

    Attributes:
        validation_: Mean absolute error of held-out forecasts, in units of each channel's spread, for the
            model and its rivals.
    """

    horizon: Any = None
    targets: Names = None
    counts: Names = None
    angles: Names = None
    inputs: Names = None
    impulses: Names = None
    static: Names = None
    errors: Mapping[str, str] | None = None
    exposure: str | None = None
    events: Names = None
    observed: tuple[Any, Any] | None = None
    periods: Sequence[Any] | None = None
    likelihood: str | Mapping[str, str] | None = None
    link: str | Mapping[str, str] | None = None
    background: bool | None = None
    calibrate: bool = True
    latent_size: int | None = None
    members: int | None = None
    encoder: str | Factory = "ode-rnn"
    decoder: Factory | None = None

    if TYPE_CHECKING:
        _design: Design = dataclasses.field(init=False)
        _habits: dict[str, Any] = dataclasses.field(init=False)

    def fit(self, data: Any, y: Any = None) -> Self:
        """Learn from a path, a DataFrame, a Dataset or DataArray, or arrays `(times, values)`."""
        self._check_settings()
        if y is not None and isinstance(data, np.ndarray | pd.Index) and data.ndim == 1:
            raise DataError("give times and values as one pair: fit((times, values))")
        continuing = self._continuing
        job, steps = self._prepare(data)
        del data  # under torchrun, a rank now holds only its own share
        if not continuing and self.background is None and self._design.hybrid:
            hybrid, run, complete = job.race(self._design, self._member, steps[True], self.progress)
            self._design = dataclasses.replace(self._design, hybrid=hybrid)
            if not complete:
                self._design = dataclasses.replace(self._design, members=1)
                self._finish(nn.ModuleList([run.best]), [run], complete)
                return self._assess([run])
        module = self._placed(self.module_) if continuing else self._fresh_module()
        schedule = Schedule(steps[self._design.hybrid], fitting.RATE * (0.3 if continuing else 1))
        runs = [job.run(model, self._design, member, schedule) for member, model in enumerate(module)]
        self._train(module, runs, job.panel.time, job.panel.values, job.panel.drive.held, job.panel.static)
        return self._assess(runs)

    def _prepare(self, data: Any) -> tuple[fitting.Fitting, dict[bool, int]]:
        """Fit all that comes before training. Gives this rank's data, and the steps with and without background."""
        source = open_source(data, self._habits if self._continuing else {"events": listed(self.events) or None})
        records = source.records
        if not self._continuing:
            asked = self._asked(records)
            schema = Schema.fit(records, Roles.assign(records, asked), asked)
            panel = schema.panel(records, Watch.of(records, self.observed))
            self.__dict__.pop("module_", None)
            self._schema, self._habits = schema, source.tidy.options
            self._design = self._choose_design(panel)
            with workers.pool() as pool:
                self._process = Background.fit(panel, schema, pool.map)
            logger.info("%s; %s", schema.plan, self._design)
        else:
            panel = self._panel(records)
        if np.isnan(panel.values).all():
            raise DataError(f"{records.source} has no readings of {self._schema.roles.targets}")
        steps = {hybrid: self.steps or self._default_steps(panel, hybrid) for hybrid in (False, True)}
        panel = self._panel(_share(records, panel)) if distributed.size() > 1 else panel
        return fitting.Fitting(self._schema, self._process, panel, self.seed, self._objective()), steps

    def _panel(self, records: Records) -> Panel:
        return self._schema.panel(records, Watch.of(records, self.observed))

    def _asked(self, records: Records) -> dict[str, Any]:
        """The settings that shape the schema."""
        return self.get_params(deep=False)

    def _default_steps(self, panel: Panel, hybrid: bool) -> int:
        return fitting.default_steps(panel, hybrid)

    def _choose_design(self, panel: Panel) -> Design:
        usual = fitting.default_design(panel)
        sizes: dict[str, Any] = {"latent": self.latent_size or usual.latent, "members": self.members or usual.members}
        return dataclasses.replace(usual, hybrid=self.background is not False, **sizes)

    def _assess(self, runs: Sequence[Run]) -> Self:
        self._calibration = Calibration.none(0.0)
        calibration, self.validation_ = fitting.assess(runs, self._schema, self._ensemble.degrees())
        self._calibration = calibration if self.calibrate else Calibration.none(calibration.checked)
        logger.info("%s", self.summary())
        rivals = {name: error for name, error in self.validation_.items() if name != "model"}
        if rivals and self.validation_["model"] >= min(rivals.values()) and not self.interrupted_:
            best = min(rivals, key=rivals.__getitem__)
            warn(f"on validation data the model forecast no better than '{best}'; see what `backtest` says")
        return self

    def summary(self) -> str:
        """One line on how the model did against simple forecasts on validation data."""
        check_is_fitted(self)
        if not self.validation_:
            return "too few readings to validate"
        errors = ", ".join(f"{name} {error:.3f}" for name, error in self.validation_.items())
        reach = self._schema.spell(self._calibration.checked)
        return f"validation error up to {reach} ahead (lower is better): {errors}"

    @property
    def _ensemble(self) -> Ensemble:
        check_is_fitted(self)
        return Ensemble(self._schema, self._process, self._design, list(self.module_), self._calibration)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("latent_size", self.latent_size)
        check_count("members", self.members)
        if (self.members or 0) > MOST_MEMBERS or (self.latent_size or 0) > MOST_LATENT:
            raise DataError(f"members must be at most {MOST_MEMBERS}, and latent_size at most {MOST_LATENT}")
        if self.background not in (None, True, False):
            raise DataError(f"background must be True, False or None, got {self.background!r}")
        if self.encoder not in ENCODERS and not _is_factory(self.encoder):
            raise DataError(f"encoder must be one of {', '.join(ENCODERS)}, or a function (features, hidden) -> module")
        if self.decoder is not None and not _is_factory(self.decoder):
            raise DataError("decoder must be a class or function (features, outputs) -> module, not a module itself")

    def _objective(self) -> type[VariationalObjective]:
        raise NotImplementedError

    def _paths(self, design: Design) -> nn.Module:
        raise NotImplementedError

    def _learned_field(self, design: Design) -> nn.Module:
        """One pair of states starts by turning at the data's own cycle."""
        plan, frequencies = self._schema.plan, torch.linspace(0, 1.5, design.latent // 2)
        if plan.cyclic:
            frequencies[-2:-1] = min(2 * math.pi / plan.cycle, 5.0)
        return LinearCoreDynamics(design.latent, self._schema.drive_size, frequencies=frequencies)

    def _readout(self, design: Design) -> nn.Module:
        return (BackgroundReadout if design.hybrid else DirectReadout)(len(self._schema.channels))

    def _decoder(self, design: Design) -> nn.Module:
        return (self.decoder or MLPDecoder)(design.latent + self._schema.context_size, 3 * len(self._schema.channels))

    def _network(self, design: Design) -> LatentModel:
        channels, features = self._schema.channels, row_size(self._schema, design.hybrid)
        encoder = ENCODERS[self.encoder] if isinstance(self.encoder, str) else self.encoder
        posterior = Posterior(
            encoder(features, design.hidden), encoder(features, design.hidden), design.hidden, design.latent
        )
        likelihood = Likelihood(*zip(*((channel.family, channel.base, channel.scale) for channel in channels)))
        return LatentModel(posterior, self._paths(design), self._decoder(design), self._readout(design), likelihood)

    def _member(self, design: Design) -> LatentModel:
        with seeded(self.seed):
            return self._placed(self._network(design))

    def _build(self) -> nn.Module:
        return nn.ModuleList(self._network(self._design) for _ in range(self._design.members))

    def _describe(self) -> dict[str, Any]:
        return {
            "schema": dataclasses.asdict(self._schema),
            "design": dataclasses.asdict(self._design),
            "calibration": dataclasses.asdict(self._calibration),
            "background": {name: array.tolist() for name, array in vars(self._process).items()},
            "reading": self._habits,
            "validation": self.validation_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._schema = Schema.from_json(state["schema"])
        self._design = Design(**state["design"])
        self._process = Background.from_json(state["background"], self._schema)
        self._calibration = Calibration(**state["calibration"])
        self._habits, self.validation_ = state["reading"], state["validation"]
        if not (
            0 < self._design.members <= MOST_MEMBERS and self._design.draws <= 4096 and self._schema.plan.window <= 4096
        ):
            raise ValueError("it states impossible sizes")


def _is_factory(part: Any) -> bool:
    return callable(part) and not isinstance(part, nn.Module)


def _share(records: Records, panel: Panel) -> Records:
    """This rank's series. With too few series to deal out, every rank keeps them all."""
    readings = np.bincount(panel.series, ~np.isnan(panel.values).all(1))
    if (readings > 1).sum() < 8 * distributed.size():
        return records
    mine = np.sort(np.argsort(-readings, kind="stable")[distributed.rank() :: distributed.size()])
    return records.take(ragged.ranges(records.offsets[mine], records.offsets[mine + 1]))
