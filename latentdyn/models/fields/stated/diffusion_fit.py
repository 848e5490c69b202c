"""From the user's equations and the training data to a `DiffusionModel`."""

import dataclasses
import math

import numpy as np

from latentdyn.errors import DataError, warn
from latentdyn.models.fields.stated import diagnostics
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.diffusion import DiffusionModel
from latentdyn.models.fields.stated.estimation import FLAT, VAGUE
from latentdyn.models.fields.stated.inference import Spreads
from latentdyn.models.fields.stated.innovations import InnovationFit
from latentdyn.models.fields.stated.linearised import Smoother, Stepper
from latentdyn.models.fields.stated.model import Report
from latentdyn.models.fields.stated.solution import Accuracy
from latentdyn.models.fields.stated.system import System
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.models.training import Training
from latentdyn.readings import Continuous
from latentdyn.solver_settings import Evaluations
from latentdyn.statespace import estimate

Array = np.ndarray
DRAWS, TOLERANCE = 1024, 1e-6
BENDING, MOST_SUBSTEPS = 0.3, 8  # the most that the Jacobian may vary, times a step; and the steps to a usual gap


def fitted(
    training: Training, system: System, coordinates: Coordinates, x: Array, counter: Evaluations
) -> tuple[InnovationFit, float]:
    """The fit from `x`, and its longest step. Equations that are far from linear are fitted again with shorter ones."""
    schema = training.schema
    for channel in schema.channels:
        if (
            not isinstance(channel, Continuous)
            or channel.kind not in ("continuous", "bounded")
            or channel.family != "gaussian"
        ):
            raise DataError(
                f"equations with process noise take continuous readings with Gaussian noise, and {channel.name!r} has "
                "another kind or likelihood; leave that setting out, or use LatentODE"
            )
    stepper, step = (
        Stepper(system, training.panel, Accuracy(TOLERANCE, solver=training.solver), counter),
        schema.plan.gap,
    )
    smoother = Smoother.of(stepper, step, np.empty(0, int), np.empty(0))
    path = smoother.first_path(coordinates.values(x))
    point = np.append(x[: len(system.parameters)], _first_spreads(training, system))
    fit = InnovationFit(smoother, coordinates, x, point, path).optimised()
    jacobian = smoother.linearised(coordinates.values(fit.parts(fit.point)[0])[None], fit.path).steps.jacobian[0]
    bending = np.quantile(np.abs(np.linalg.eigvals(jacobian - np.median(jacobian, 0))).max(1), 0.9)
    if (substeps := min(math.ceil(bending * step / BENDING), MOST_SUBSTEPS)) > 1:
        step /= substeps
        finer = Smoother.of(stepper, step, np.empty(0, int), np.empty(0))
        fit = dataclasses.replace(
            fit, smoother=finer, path=fit.path[smoother.node(finer.series, finer.nodes.time)]
        ).optimised()
    return fit, step


def _first_spreads(training: Training, system: System) -> Array:
    """The logs of the diffusions and of the noises from which the search starts, from the readings' changes."""
    changes = np.array(
        [
            np.abs(np.diff(column[~np.isnan(column)])).mean() if np.isfinite(column).sum() > 1 else 1.0
            for column in training.panel.values.T
        ]
    ).clip(min=1e-3)
    spread = np.array(system.equations.units(system.schema).scale) / system.sizes
    read = np.isin(np.arange(len(spread)), list(system.equations.read_states(system.schema).values()))
    diffusion = (
        np.where(read, spread, spread[read].mean() if read.any() else 0.3)
        * changes.mean()
        / math.sqrt(system.schema.plan.gap)
    )
    return np.log(0.3 * np.append(diffusion, changes))


def model(training: Training, fit: InnovationFit, step: float) -> DiffusionModel:
    """The model of a finished fit."""
    system, panel, count = fit.smoother.stepper.system, training.panel, fit.parameters
    (x, diffusion, noise), best = fit.parts(fit.point), fit.curvature(fit.point)
    everything, covariance = np.linalg.inv(best.information), np.zeros((len(x), len(x)))
    covariance[:count, :count], errors = everything[:count, :count], np.sqrt(np.diag(everything))[count:]
    diagnostics.check_optimum(fit.converged, system.parameters, everything[:count, :count])
    system.adopt(fit.coordinates.values(x))
    (row, column), observed = np.nonzero(~np.isnan(panel.values)), fit.smoother.cells[2]
    _warn_of_patterns(fit, system, column)
    slopes = sum(
        channel.log_slopes(observed.where(column == k)).sum() for k, channel in enumerate(system.schema.channels)
    )
    report = Report(
        log_likelihood=float(slopes - best.cost),
        freedom=len(fit.point),
        residual_freedom=max(len(row) - len(fit.point), 1),
        diffusion_errors=errors[: len(diffusion)].tolist(),
        noise_errors=errors[len(diffusion) :].tolist(),
        reported=list(range(count)),
        learned=[False] * len(system.varied),
        series=[str(name) for name in training.records.names],
        individuals={},
    )
    half = np.random.default_rng(0).standard_normal((DRAWS // 2, len(x) + len(diffusion)))
    half = np.linalg.qr(half)[0] * math.sqrt(len(half))
    return DiffusionModel(
        schema=training.schema,
        system=system,
        coordinates=fit.coordinates,
        likelihood=ChannelLikelihood(system.schema.channels).double(),
        x=x,
        covariance=covariance,
        spreads=Spreads(noise, np.full(len(system.varied), VAGUE), np.full(len(x), FLAT)),
        noise=np.concatenate([half, -half]),
        rung=0,
        report=report,
        training=panel,
        diffusion=diffusion,
        step=np.array(step),
    )


def _warn_of_patterns(fit: InnovationFit, system: System, column: Array) -> None:
    """Under the right equations, successive errors of the filter are independent."""
    x, diffusion, noise = fit.parts(fit.point)
    about = fit.smoother.linearised(fit.coordinates.values(x)[None], fit.path)
    scores = estimate(*fit.smoother.model(about, 0, diffusion, noise)).score.clip(-4, 4)
    for k, channel in enumerate(system.schema.channels):
        errors = scores[column == k]
        least = max(2 * diagnostics.MATERIAL_CORRELATION, diagnostics.SIGNIFICANCE / math.sqrt(max(len(errors), 1)))
        if len(errors) > 10 and errors[1:] @ errors[:-1] > least * errors @ errors:
            warn(
                f"the one-step errors of {channel.name!r} follow a pattern, so the equations miss a state or an input, "
                "and the standard errors are too small"
            )
