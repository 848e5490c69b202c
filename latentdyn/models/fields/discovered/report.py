"""What a sparse law says of its weights. These are the questions that stated equations answer too."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.models.base import Model
from latentdyn.models.fields.discovered import factors, wording
from latentdyn.models.fields.discovered.fitting import Fit, LawProblem, NoiseParts
from latentdyn.models.fields.estimates import Estimates, place_of, training_panel, with_errors
from latentdyn.models.fields.profile import Profile
from latentdyn.solver_settings import Solver

Array = np.ndarray
LINEAR_ERRORS = 4.0  # standard errors about its estimate, beyond which a profile moves a weight by factors


@dataclass(frozen=True)
class LawEstimates:
    """The `HasEstimates` of a `Law`. All is about the likeliest of its laws, and takes that one's terms as given."""

    law: Any

    def equations(self) -> dict[str, str]:
        """By state, its rate of change."""
        return wording.equations(self.law.served, self.law.variables)

    def parameter_values(self) -> dict[str, Array]:
        """The weights of the likeliest law by name."""
        law = self.law
        names, values, _ = wording.weights(law.served, law.variables)
        return dict(zip(names, map(np.array, values)))

    def changed(self, values: Mapping[str, float]) -> Model:
        """The likeliest law alone, in which some weights have other values."""
        law = self.law
        fit = law.served
        changes = dict(law.changes)
        names, _, derivatives = wording.weights(fit, law.variables)
        for name, value in values.items():
            number = place_of(name, names)
            factor = fit.form.parametric[number - len(fit.form.terms)] if number >= len(fit.form.terms) else None
            lowest = 0 if factor and factor.kind != factors.EXPONENTIAL else -math.inf
            if not lowest < value < math.inf:
                raise DataError(f"{name!r} must be a number between {lowest:g} and inf, got {value!r}")
            weight = law.variables.own_parameter(factor, value) if factor else value / derivatives[number]
            changes[int(fit.form.free[number])] = float(weight)
        return dataclasses.replace(law, fits=law.fits[:1], chances=np.ones(1), changes=changes)

    def profile(self, name: str, panel: Panel | None, solver: Solver | None) -> Profile:
        """The profile of a weight, with the terms taken as given. Its coordinate is 0 at the estimate."""
        law = self.law
        number = place_of(name, list(self.parameter_values()))
        best = law.fits[0]
        problem = LawProblem(law.units, law.units.track(law.schema, training_panel(panel, law.training)), best.step)
        place = best.form.free[number]
        error = math.sqrt(np.asarray(best.covariance)[number, number])
        fits = {0.0: best}

        def moved(fit: Fit, coordinate: float) -> Fit:
            weights = fit.weights.copy()
            weights[place] = best.weights[place] + LINEAR_ERRORS * error * math.sinh(coordinate)
            return dataclasses.replace(fit, weights=weights)

        def misfit(coordinate: float) -> float:
            nearest = fits[min(fits, key=lambda known: abs(known - coordinate))]
            fits[coordinate] = problem.fitted(moved(nearest, coordinate), 50, 1e-4, held=place)
            return min(fits[coordinate].cost, fits[0.0].cost + 1e6)  # It may have blown up.

        def value(coordinate: float) -> float:
            return wording.weights(moved(best, coordinate), law.variables)[1][number]

        return Profile(name, 0.0, 1 / LINEAR_ERRORS, misfit, value)

    def noise_table(self) -> pd.DataFrame:
        """As `Estimates.noise`. Its error is that of the better known of its two parts."""
        law = self.law
        form = law.served.form
        errors = NoiseParts.of(form, np.sqrt(np.diag(np.asarray(law.served.covariance)))[len(form.free) :])
        channels = law.schema.channels
        noise = law.sensor_noise() * [channel.scale for channel in channels]
        relative = np.minimum(errors.sensor, errors.proportional)
        return with_errors(noise, relative, [channel.name for channel in channels], "channel")

    def estimates(self) -> Estimates:
        """The report on the likeliest law, which takes its terms as given."""
        law = self.law
        fit = law.fits[0]
        form = law.served.form
        variables = law.variables
        covariance = np.asarray(fit.covariance)
        names, value, derivative = wording.weights(fit, variables)
        count = len(names)
        error = np.sqrt(np.diag(covariance))
        stds = NoiseParts.of(form, np.exp(fit.log_stds))
        std = error[:count] * np.abs(derivative)
        between = np.full(count, np.nan)
        if form.varies:
            effects = stds.effects
            between[: len(form.terms)] = np.hypot(effects[0], effects[1:] if form.varies == "terms" else 0)
        columns = {
            "value": value,
            "std": std,
            "between": between,
            "lower": value - 1.96 * std,
            "upper": value + 1.96 * std,
        }
        diffusion = (stds.diffusion[: form.moving] * variables.scale[: form.moving]) / math.sqrt(variables.tick)
        return Estimates(
            table=pd.DataFrame(columns, pd.Index(names, name="parameter")),
            covariance=covariance[:count, :count] * np.outer(derivative, derivative),
            noise=self.noise_table(),
            diffusion=with_errors(diffusion, error[count:][: form.moving], list(law.state_names), "state"),
            log_likelihood=law.log_likelihood,
            freedom=law.freedom,
        )
