"""The likeliest weights and noises of one form of law, by Fisher scoring on the filter's errors."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentdyn.models.fields.discovered.factors import ABSOLUTE, PLAIN
from latentdyn.models.fields.discovered.field import Field
from latentdyn.models.fields.discovered.filtering import OUTLIER, Dynamics, Innovations, Track, filtered
from latentdyn.models.fields.discovered.forms import Form
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.newton import Quadratic, minimised
from latentdyn.schema.starts import FEWEST_STARTS

Array = np.ndarray
LOG_STD_DIFFERENCE = 1e-4  # the step of the finite differences in a log standard deviation
LEAST_LAW_STD = 1e-7  # keeps every variance positive
RATE_PRIOR = 300.0  # the standard deviation of a rate times the time scale; it only keeps the information regular
PARAMETER_PRIOR = 2.0  # the standard deviation of a factor's own parameter
SLIGHT = 0.15  # process noise over a time scale that counts as none, as a share of the sensors' noise
MOST_RISE = 8.0  # in the cost at two standard errors, where a parabola rises by 2
SHORTENING = 0.7  # the factor by which an axis of the weights' errors is shortened until it keeps to that,
MOST_SHORTENINGS = 20  # down to about a thousandth
LOG_STD_RIDGE = 0.02  # the curvature that keeps the log of a vanished standard deviation finite
PASSES_PER_JACOBIAN = 3  # A pass of the filter with the Jacobian takes about as long as so many without.
LONGEST_LOG_STEP = 1.5  # in a log standard deviation, because the likelihood is far from quadratic in it
# Of the level. With more noise than this, a state that stays next to zero could pass for any readings at all.
MOST_PROPORTIONAL = 1.0


class NoiseParts(NamedTuple):
    """Views of a vector that has an entry for each standard deviation of a law.

    Attributes:
        diffusion: (states,) the process noise per root of time.
        sensor: (channels,) the fixed part of a reading's noise.
        proportional: (channels,) the part per unit of the level.
        hidden_start: (hidden,) of the hidden states at a series' start.
        effects: (effects,) between series.
    """

    diffusion: Array
    sensor: Array
    proportional: Array
    hidden_start: Array
    effects: Array

    @classmethod
    def of(cls, form: Form, vector: Array) -> "NoiseParts":
        """Writing to a part writes to the `vector`."""
        ends = list(itertools.accumulate([0, form.size, form.channels, form.channels, form.hidden]))
        return cls(*(vector[start:end] for start, end in zip(ends, [*ends[1:], None])))


@dataclass(frozen=True, eq=False)
class Fit:
    """A `form` of law with its numbers.

    Attributes:
        log_stds: The logs of its standard deviations, in the order of `NoiseParts`.
        step: The solver's longest step.
        cost: Minus the log-likelihood, on the law's scale, of the readings after each series' first row.
        covariance: (free weights + log_stds, the same) of the errors of the estimates.
        root: (weights, columns) what turns standard normal draws into offsets of the weights; None for no draws.
    """

    form: Form
    weights: Array
    log_stds: Array
    step: float
    cost: float = math.inf
    covariance: Array | None = None
    root: Array | None = None

    def __post_init__(self) -> None:
        sizes = (self.form.weights,), (2 * self.form.size + self.form.channels,)
        drawn = self.root is None or (self.root.ndim == 2 and len(self.root) == len(self.weights))
        if (self.weights.shape, self.log_stds.shape) != sizes or not (drawn and self.step > 0):
            raise ValueError("its law has impossible sizes")

    def noise(self) -> NoiseParts:
        """The `log_stds` by name."""
        return NoiseParts.of(self.form, self.log_stds)

    def with_own_noise(self) -> "Fit":
        """A copy whose `noise` may be written to."""
        return dataclasses.replace(self, log_stds=self.log_stds.copy())

    def with_scaled_noise(self, log_factor: float) -> "Fit":
        """The fit whose process noise and sensors' noise are all multiplied by one factor."""
        scaled = self.with_own_noise()
        noise = scaled.noise()
        for part in (noise.diffusion, noise.sensor, noise.proportional):
            part += log_factor
        return scaled

    def in_units(self, old: LawUnits, new: LawUnits) -> "Fit":
        """A start for the same law on another scale. It is exact for products of variables whose centres stay."""
        form = self.form
        ratio = new.scale / old.scale
        order, channel = np.divmod(np.arange(form.moving), form.channels)
        states = ratio[channel] * (old.time_scale / new.time_scale) ** order
        variables = np.append(states, ratio[form.channels :])
        fit = Fit(form, self.weights.copy(), self.log_stds.copy(), self.step)
        for place, term in enumerate(form.all_terms):
            plain = [factor.variable for factor in term.factors if factor.kind in (PLAIN, ABSOLUTE)]
            fit.weights[place] *= variables[plain].prod() / states[term.target]
        noise = fit.noise()
        noise.diffusion[: form.moving] -= np.log(states)
        noise.sensor[:] -= np.log(states[: form.channels])
        return fit

    def dynamics(self, units: LawUnits, field: Field | None = None) -> Dynamics:
        """The law as the compiled code takes it."""
        form = self.form
        stds = NoiseParts.of(form, np.exp(self.log_stds) + LEAST_LAW_STD)
        hidden = slice(form.channels, form.moving)
        start = np.zeros((2, form.size))
        start[:, : form.channels] = units.start
        start[1, hidden] = stds.hidden_start
        start[0, form.moving :] = 1
        start[1, form.moving :] = stds.effects
        follows = np.full(form.size, -1)
        if not form.is_chain:
            follows[hidden] = np.arange(form.hidden) % form.channels
        return Dynamics(
            field=field or form.field(units),
            weights=self.weights,
            diffusion=stds.diffusion,
            noise=np.array([stds.sensor + units.resolution, np.minimum(stds.proportional, MOST_PROPORTIONAL)]),
            zero=(-units.centre / units.scale)[: form.channels],
            start=start,
            follows=follows,
            step=self.step,
            trusted=np.empty((2, 0)),
        )


@dataclass(frozen=True, eq=False)
class LawProblem:
    """The readings on a `track`, to which laws are fitted.

    The `tally` (1,) of the solver's steps times the states measures the work that its fits have taken.
    """

    units: LawUnits
    track: Track
    step: float
    tally: Array = dataclasses.field(default_factory=lambda: np.zeros(1))

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The row and the channel of each reading."""
        row, channel = np.nonzero(np.isfinite(self.track.value))
        return row, channel

    @cached_property
    def scored(self) -> Array:
        """Whether each reading counts. In a series' first row nothing is foreseen."""
        return ~np.isin(self.cells[0], self.track.offsets)

    def blank(self, form: Form) -> Fit:
        """The law of a form whose free weights are 0.

        Its noises are only rough shares of the readings' usual changes, from which Fisher scoring starts.
        """
        time_scale = self.units.time_scale
        weights = np.zeros(form.weights)
        weights[len(form.terms) : len(form.all_terms)] = 1 / time_scale
        weights[len(form.all_terms) : form.taped] = [factor.start for factor in form.parametric]

        columns = (np.abs(np.diff(column[np.isfinite(column)])) for column in self.track.value.T)
        changes = np.array([column.mean() if len(column) else 0.1 for column in columns]).clip(min=1e-4)
        diffusion = np.full(form.size, 1e-3 / math.sqrt(time_scale))
        if form.hidden and form.is_chain:  # The noise enters at the end of the chain, and the channels are smooth.
            diffusion[: form.channels] = changes / math.sqrt(self.step) * 0.03
            diffusion[form.hidden : form.moving] = 0.3 / math.sqrt(time_scale)
        else:
            diffusion[: form.channels] = changes / math.sqrt(self.step) * 0.5
        stds = NoiseParts(
            diffusion=diffusion,
            sensor=changes / 2,
            proportional=changes / 3,
            hidden_start=np.ones(form.hidden),
            effects=np.full(form.size - form.moving, 0.2),
        )
        return Fit(form, weights, np.log(np.concatenate(stds)), self.step)

    def moved(self, fit: Fit, form: Form) -> Fit:
        """The law of another form with the same moving states, which keeps what the two have in common."""
        moved = self.blank(form)
        names = [*fit.form.all_terms, *fit.form.parametric]
        for place, name in enumerate([*form.all_terms, *form.parametric]):
            if name in names:
                moved.weights[place] = fit.weights[names.index(name)]

        old = fit.noise()
        new = moved.noise()
        new.diffusion[: form.moving] = old.diffusion[: form.moving]
        new.sensor[:] = old.sensor
        new.proportional[:] = old.proportional
        new.hidden_start[:] = old.hidden_start
        if form.varies and fit.form.varies:  # The first effect is a series' pace, whatever the terms are.
            new.diffusion[form.moving] = old.diffusion[form.moving]
            new.effects[0] = old.effects[0]
        return moved

    def prior(self, form: Form) -> tuple[Array, Array]:
        """The means and the precisions (free weights,) of a vague prior."""
        mean = np.zeros(len(form.free))
        spread = np.full(len(form.free), RATE_PRIOR / self.units.time_scale)
        places = len(form.terms) + np.arange(len(form.parametric))
        mean[places] = [factor.start for factor in form.parametric]
        spread[places] = PARAMETER_PRIOR
        return mean, spread**-2.0

    def innovations(self, fit: Fit, field: Field | None = None) -> Innovations:
        """Those of the filter under a fit. A `field` spares making that of its form again."""
        return filtered(fit.dynamics(self.units, field), self.track).innovations

    def cost(self, fit: Fit, field: Field | None = None) -> float:
        """The `Fit.cost` of any weights and noises."""
        return float(self.innovations(fit, field).misfit[self.scored].sum())

    def tightened(self, fit: Fit) -> Fit:
        """The fit with all its noises shrunk to suit its errors, which Fisher scoring does only slowly."""
        found = self.innovations(fit)
        squares = (found.scaled * found.error)[self.scored]
        mean_square = float(np.mean(squares)) if len(squares) else 1.0
        return fit.with_scaled_noise(math.log(max(mean_square, LEAST_LAW_STD)) / 2 if mean_square < 1 else 0.0)

    def is_deterministic(self, fit: Fit) -> bool:
        """Whether nothing is left to explain: the readings are as likely without process noise, or that is slight."""
        form = fit.form
        stds = NoiseParts.of(form, np.exp(fit.log_stds))
        if form.size == form.channels and self.units.time_scale > self.step:
            wandering = stds.diffusion * math.sqrt(self.units.time_scale)
            if (wandering < SLIGHT * stds.sensor).all():
                return True  # Under chaos, even the solver's error needs some.
        without = fit.with_own_noise()
        without.noise().diffusion[:] = -np.inf
        return self.cost(without) < fit.cost + math.log(len(self.scored))

    def leaves_only_noise(self, fit: Fit) -> bool:
        """Whether a law that was fitted to other readings needs no process noise here, and errs as noise would.

        Its errors must be no larger than it expects, and each channel's uncorrelated, within three standard errors.
        """
        found = self.innovations(fit)
        standard = (found.error[self.scored] / np.sqrt(found.variance[self.scored])).clip(-OUTLIER, OUTLIER)
        by_channel = standard[np.argsort(self.cells[1][self.scored], kind="stable")]
        limit = 3 / math.sqrt(len(standard))
        is_white = abs(by_channel[1:] @ by_channel[:-1]) < limit * (standard @ standard)
        is_small = np.mean(standard**2) < 1 + math.sqrt(2) * limit
        here = dataclasses.replace(fit, cost=float(found.misfit[self.scored].sum()))
        return bool(is_white and is_small and self.is_deterministic(here))

    def with_any_start(self, fit: Fit) -> Fit:
        """The fit whose hidden states may start at any of their usual sizes, unless many series show how they start."""
        form = fit.form
        if not (form.hidden and form.is_chain) or len(self.track.offsets) > FEWEST_STARTS:
            return fit
        states = filtered(fit.dynamics(self.units), self.track, keep=np.arange(len(self.track.time))).kept.mean
        usual = np.sqrt(np.mean(states[:, form.channels : form.moving] ** 2, 0))
        fit = fit.with_own_noise()
        starts = fit.noise().hidden_start
        starts[:] = np.maximum(starts, np.log(usual + LEAST_LAW_STD))
        return fit

    def _unbiased(self, fit: Fit, covariance: Array) -> Fit:
        """The fit with its noises and its errors widened by √(n / (n - k)), for k weights fitted to n readings."""
        readings = int(self.scored.sum())
        free = len(fit.form.free)
        factor = math.sqrt(readings / max(readings - free - fit.form.hidden, 1))
        scales = np.where(np.arange(len(covariance)) < free, factor, 1)
        widened = fit.with_scaled_noise(math.log(factor))
        return dataclasses.replace(widened, covariance=covariance * np.outer(scales, scales))

    def with_draws(self, fit: Fit) -> Fit:
        """The fit with the `root` of its weights' errors.

        Gaussian draws would leave a ridge that curves. So each axis is shortened until two standard errors along it
        cost not much more than they should.
        """
        free = fit.form.free
        field = fit.form.field(self.units)
        if fit.covariance is None or not len(free):
            return fit
        fit = self._unbiased(fit, fit.covariance)
        lowest = self.cost(fit, field)
        root = np.zeros((len(fit.weights), len(free)))
        covariance = np.asarray(fit.covariance)[: len(free), : len(free)]
        spread = np.sqrt(np.diag(covariance))
        sizes, directions = np.linalg.eigh(covariance / np.outer(spread, spread))
        root[free] = spread[:, None] * directions * np.sqrt(sizes.clip(min=0))
        for axis in root.T:
            for _ in range(MOST_SHORTENINGS):
                ends = (Fit(fit.form, fit.weights + side * axis, fit.log_stds, fit.step) for side in (-2, 2))
                if all(self.cost(end, field) < lowest + MOST_RISE for end in ends):
                    break
                axis *= SHORTENING
        return dataclasses.replace(fit, root=root)

    def _noise_derivatives(self, fit: Fit, field: Field, found: Innovations, count: int) -> tuple[Array, Array]:
        """Those (readings, count) of the errors and of the logs of their variances, in the first `count` log_stds."""
        by_error, by_log_variance = np.zeros((2, len(found.error), count))
        for number, step in enumerate(LOG_STD_DIFFERENCE * np.eye(count)):
            perturbed = self.innovations(Fit(fit.form, fit.weights, fit.log_stds + step, fit.step), field)
            by_error[:, number] = (perturbed.error - found.error) / LOG_STD_DIFFERENCE
            by_log_variance[:, number] = np.log(perturbed.variance / found.variance) / LOG_STD_DIFFERENCE
        return by_error, by_log_variance

    @np.errstate(all="ignore")
    def quadratic(self, fit: Fit, free: Array, field: Field | None = None, with_noise: bool = True) -> Quadratic:
        """The cost about a fit, in its weights at the places `free` and then, if asked, in its `log_stds`.

        A reading with the error e and the variance v costs (e² / v + log v) / 2. For the derivatives ∂e and ∂log v,

            gradient = Σ ∂e e / v + ∂log v (1 - e² / v) / 2
            Fisher information = Σ ∂e ∂eᵀ / v + ∂log v ∂log vᵀ / 2
        """
        field = field or fit.form.field(self.units)
        noises = len(fit.log_stds) if with_noise else 0
        run = filtered(fit.dynamics(self.units, field), self.track, jacobian=len(free) > 0)
        self.tally[0] += run.steps[0] * fit.form.size * (PASSES_PER_JACOBIAN + noises)
        found = run.innovations
        scaled = found.scaled * self.scored
        by_error, by_log_variance = self._noise_derivatives(fit, field, found, noises)

        jacobian = np.hstack([-found.jacobian[:, free], by_error])
        whitened = jacobian * np.sqrt(found.weight * self.scored)[:, None]
        gradient = scaled @ jacobian
        information = whitened.T @ whitened

        of_noise = slice(len(free), None)
        is_exact = self.scored & (self.track.censoring[self.cells] == 0)
        squares = (scaled * found.error).clip(max=OUTLIER**2)
        gradient[of_noise] += (is_exact - squares) @ by_log_variance / 2
        information[of_noise, of_noise] += (by_log_variance.T * is_exact) @ by_log_variance / 2
        information[of_noise, of_noise] += LOG_STD_RIDGE * np.eye(noises)

        misfit = found.misfit * self.scored
        is_finite = all(np.isfinite(part).all() for part in (misfit, gradient, information))
        if not (is_finite and (found.variance * self.scored).min() >= 0):
            return Quadratic(math.inf, np.zeros(len(gradient)), np.eye(len(gradient)))
        return Quadratic(float(misfit.sum()), gradient, information)

    def fitted(self, start: Fit, iterations: int, tolerance: float = 0.05, held: int | None = None) -> Fit:
        """The likeliest fit of the form of a `start`, with the weight at the place `held` left as it is.

        Of a network only the noises are fitted here.
        """
        form = start.form
        field = start.form.field(self.units)
        is_fitted = (form.free != held) & (not form.units)
        free = form.free[is_fitted]
        count = int(is_fitted.sum())
        mean, precision = (part[is_fitted] for part in self.prior(form))

        def at(point: Array) -> Fit:
            weights = start.weights.copy()
            weights[free] = point[:count]
            return Fit(form, weights, point[count:], start.step)

        def penalty(point: Array) -> float:
            return float(precision @ (point[:count] - mean) ** 2) / 2

        def quadratic(point: Array) -> Quadratic:
            misfit, gradient, information = self.quadratic(at(point), free, field)
            gradient[:count] += precision * (point[:count] - mean)
            information[np.arange(count), np.arange(count)] += precision
            return Quadratic(misfit + penalty(point), gradient, information)

        point, there = minimised(
            quadratic,
            np.append(start.weights[free], start.log_stds),
            tolerance=tolerance,
            iterations=iterations,
            longest=np.append(np.full(count, np.inf), np.full(len(start.log_stds), LONGEST_LOG_STEP)),
            cost=lambda point: self.cost(at(point), field) + penalty(point),
        )
        return dataclasses.replace(at(point), cost=there.cost - penalty(point), covariance=there.covariance())
