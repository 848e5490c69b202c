"""The fit of equations with process noise."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, warn
from latentdyn.models.fields import starts
from latentdyn.models.fields.stated import diagnostics
from latentdyn.models.fields.stated.diffusion import DiffusionModel
from latentdyn.models.fields.stated.estimation import FLAT_PRIOR, VAGUE_START
from latentdyn.models.fields.stated.flow import Accuracy
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.inference import StandardDeviations
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Smoother, Stepper
from latentdyn.models.fields.stated.model import Report
from latentdyn.models.fields.stated.restarts import Restarts
from latentdyn.models.fields.stated.system import System
from latentdyn.models.training import Training
from latentdyn.readings import Channel, Continuous
from latentdyn.solver_settings import Evaluations
from latentdyn.statespace import estimate

Array = np.ndarray
DIFFUSION_DRAWS = 1024  # of paths behind an answer
DIFFUSION_TOLERANCE = 1e-6  # of the solver
BENDING = 0.3  # the most that the Jacobian may vary, times a step
MOST_STEPS_PER_GAP = 8  # into which a usual gap is cut, to keep to that
SECONDS_PER_PASS = 5e-4  # of the filter, roughly; work is counted and not timed, so that a fit can be repeated
SECONDS_PER_ROW = 1e-6  # of the filter, for each state
NO_QUERIES = np.empty(0, int), np.empty(0)


def takes_process_noise(channel: Channel) -> bool:
    """Whether the filter can take a channel's readings."""
    return (
        isinstance(channel, Continuous) and channel.kind in ("continuous", "bounded") and channel.family == "gaussian"
    )


def starting(guess: Guess, stepper: Stepper, step: float) -> InnovationFit:
    """The fit that begins at a guess, with this longest `step`."""
    system, coordinates, x = guess
    smoother = Smoother.of(stepper, step, *NO_QUERIES)
    point = np.append(x[: len(system.parameters)], _first_log_stds(stepper.panel, system))
    return InnovationFit(smoother, coordinates, x, point, smoother.first_path(coordinates.values(x)))


class DiffusionFit(Restarts[InnovationFit]):
    """The fit to a `panel`, from the user's start and others. `on_step` is called at each step."""

    def __init__(
        self, training: Training, panel: Panel, guess: Guess, counter: Evaluations, on_step: Callable[[], object]
    ) -> None:
        super().__init__(guess, training.spec.seed)
        for channel in training.schema.channels:
            if not takes_process_noise(channel):
                raise DataError(
                    f"equations with process noise take continuous readings with Gaussian noise, and {channel.name!r} "
                    "has another kind or likelihood; leave that setting out, or use LatentODE"
                )
        self.training = training
        self.counter = counter
        self.on_step = on_step
        self.steps = 0
        self.evaluations_before = counter.forward
        self.step = training.schema.plan.gap
        flow = guess.system.flow(panel, training.solver, counter)
        self.stepper = Stepper(guess.system, panel, flow, Accuracy(DIFFUSION_TOLERANCE))
        self.start = dataclasses.replace(starting(guess, self.stepper, self.step), on_step=self._count_step)

    def _count_step(self) -> None:
        self.steps += 1
        self.on_step()

    def fitted(self, x: Array, in_stages: bool) -> tuple[InnovationFit, Array, float]:
        """The filter follows the readings, so it needs no stages. Only the parameters begin anew."""
        point = self.start.point.copy()
        point[: self.start.parameters] = x[: self.start.parameters]
        fit = dataclasses.replace(self.start, point=point).optimised()
        return fit, fit.parts(fit.point)[0], fit.history[-1]

    def pattern_of(self, fit: InnovationFit) -> float:
        return 1 if fit.converged else 2

    def seconds(self) -> float:
        per_pass = SECONDS_PER_PASS + SECONDS_PER_ROW * self.start.path.size
        per_evaluation = self.guess.system.seconds_per_evaluation(self.training.solver)
        evaluations = self.counter.forward - self.evaluations_before
        return evaluations * per_evaluation + self.steps * len(self.start.point) * per_pass

    def complete(self) -> None:
        """Find the best optimum. Equations that are far from linear are then fitted again with shorter steps."""
        fit = self.run()
        jacobian = fit.linearised().steps.jacobian[0]
        bending = np.quantile(np.abs(np.linalg.eigvals(jacobian - np.median(jacobian, 0))).max(1), 0.9)
        if (substeps := min(math.ceil(bending * self.step / BENDING), MOST_STEPS_PER_GAP)) > 1:
            finer = Smoother.of(self.stepper, self.step / substeps, *NO_QUERIES)
            path = fit.path[fit.smoother.node(finer.series, finer.nodes.time)]
            self.best, self.step = dataclasses.replace(fit, smoother=finer, path=path).optimised(), self.step / substeps

    def history(self) -> list[float]:
        """The cost per reading after each round of the best fit."""
        return [cost / self.training.readings for cost in self.best.history] if self.best else []

    def model(self) -> DiffusionModel:
        """The model of the best fit so far."""
        fit: InnovationFit = self.best  # type: ignore[assignment]
        system = self.guess.system
        count = fit.parameters
        x, diffusion, noise = fit.parts(fit.point)
        best = fit.curvature(fit.point)
        everything = np.linalg.inv(best.information)
        covariance = np.zeros((len(x), len(x)))
        covariance[:count, :count], errors = everything[:count, :count], np.sqrt(np.diag(everything))[count:]
        diagnostics.check_optimum(system, fit.converged, system.parameters, everything[:count, :count])
        _, column, observed = fit.smoother.cells
        _warn_of_patterns(fit, system, column)
        to_users_units = sum(
            channel.log_derivatives(observed.where(column == k)).sum()
            for k, channel in enumerate(system.schema.channels)
        )
        own_starts = _estimated_starts(fit, system)
        report = Report(
            log_likelihood=float(to_users_units - best.cost + own_starts.log_likelihood),
            freedom=float((1 - fit.floor * np.diag(everything)).sum() + own_starts.freedom),
            residual_freedom=max(len(column) - len(fit.point), 1),
            diffusion_errors=errors[: len(diffusion)].tolist(),
            noise_errors=errors[len(diffusion) :].tolist(),
            reported=list(range(count)),
            learned=[False] * len(system.varied),
            confirmation=self.confirmation,
            series=[str(name) for name in self.training.records.names],
        )
        half = np.random.default_rng(0).standard_normal((DIFFUSION_DRAWS // 2, len(x) + len(diffusion)))
        half = np.linalg.qr(half)[0] * math.sqrt(len(half))
        return DiffusionModel(
            schema=self.training.schema,
            system=system,
            coordinates=fit.coordinates,
            x=x,
            covariance=covariance,
            stds=StandardDeviations(
                noise, np.full(len(system.varied), VAGUE_START), np.full(len(x), FLAT_PRIOR), np.zeros(len(noise))
            ),
            noise=np.concatenate([half, -half]),
            rung=0,
            report=report,
            training=self.stepper.panel,
            diffusion=diffusion,
            step=np.array(self.step),
        )


def _first_log_stds(panel: Panel, system: System) -> Array:
    """The logs of the diffusions and of the noises from which the search starts, from the readings' changes."""
    changes = np.array(
        [
            np.abs(np.diff(column[~np.isnan(column)])).mean() if np.isfinite(column).sum() > 1 else 1.0
            for column in panel.values.T
        ]
    ).clip(min=1e-3)
    spread = np.array(system.units.scale) / system.sizes
    read = np.isin(np.arange(len(spread)), list(system.read_states.values()))
    diffusion = (
        np.where(read, spread, spread[read].mean() if read.any() else 0.3)
        * changes.mean()
        / math.sqrt(system.schema.plan.gap)
    )
    return np.log(0.3 * np.append(diffusion, changes))


def _estimated_starts(fit: InnovationFit, system: System) -> starts.Estimated:
    """The filter gives each open start a prior that is as wide as its state's typical size."""
    _, diffusion, noise = fit.parts(fit.point)
    about = fit.linearised()
    smoother = fit.smoother
    mean, covariance = smoother.joint(*smoother.model(about, 0, diffusion, noise), smoother.nodes.offsets[:-1])
    places = system.open_starts
    wandering = diffusion**2 * system.schema.plan.gap
    offset = (mean - about.start[0])[:, places]
    covariance = covariance[:, places][:, :, places]
    return starts.estimated(offset, covariance, np.ones(len(places)), wandering[places])


def _warn_of_patterns(fit: InnovationFit, system: System, column: Array) -> None:
    """Under the right equations, successive errors of the filter are independent."""
    _, diffusion, noise = fit.parts(fit.point)
    scores = estimate(*fit.smoother.model(fit.linearised(), 0, diffusion, noise)).score.clip(-4, 4)
    for k, channel in enumerate(system.schema.channels):
        errors = scores[column == k]
        least = max(
            2 * diagnostics.MATERIAL_CORRELATION, diagnostics.CORRELATION_Z_SCORE / math.sqrt(max(len(errors), 1))
        )
        if len(errors) > 10 and errors[1:] @ errors[:-1] > least * errors @ errors:
            warn(
                f"the one-step errors of {channel.name!r} follow a pattern, so the equations miss a state or an input, "
                "and the standard errors are too small"
            )
