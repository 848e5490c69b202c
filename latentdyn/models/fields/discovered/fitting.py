"""The likeliest weights and noises of one form of law, by Fisher scoring on the filter's errors."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentdyn.models.fields.discovered.factors import ABSOLUTE, PLAIN
from latentdyn.models.fields.discovered.field import Field
from latentdyn.models.fields.discovered.filtering import OUTLIER, Dynamics, Track, filtered
from latentdyn.models.fields.discovered.forms import Form
from latentdyn.models.fields.discovered.units import Units
from latentdyn.models.newton import Quadratic, minimised
from latentdyn.schema.starts import FEWEST_STARTS

Array = np.ndarray
NUDGE = 1e-4  # of the log of a spread
LEAST_SPREAD = 1e-7
WEIGHT_PRIOR = 300.0  # standard deviations of a rate times the tempo, and of a parameter
PARAMETER_PRIOR = 2.0
SLIGHT = 0.15  # process noise over a tempo, as a share of the sensors' noise
MOST_RISE = 8.0  # in the cost at two standard errors, where a parabola rises by 2
SPREAD_PRIOR = 0.02  # the curvature that keeps the log of a vanished spread finite
# Of the level. With more noise than this, a state that stays next to zero could pass for any readings at all.
MOST_PROPORTIONAL = 1.0


@dataclass(frozen=True, eq=False)
class Fit:
    """A `form` of law with its numbers.

    Attributes:
        spreads: The logs of the diffusions, of the sensors' fixed and proportional noise, and of the spreads of the
            unread states at a series' start.
        step: The solver's longest step.
        cost: Minus the log-likelihood, on the law's scale, of the readings after each series' first row.
        covariance: (free weights + spreads, the same) of the errors of the estimates.
        root: (weights, columns) what turns standard normal draws into offsets of the weights; None for no draws.
    """

    form: Form
    weights: Array
    spreads: Array
    step: float
    cost: float = math.inf
    covariance: Array | None = None
    root: Array | None = None

    def __post_init__(self) -> None:
        sizes = (self.form.weights,), (2 * self.form.size + self.form.channels,)
        drawn = self.root is None or (self.root.ndim == 2 and len(self.root) == len(self.weights))
        if (self.weights.shape, self.spreads.shape) != sizes or not (drawn and self.step > 0):
            raise ValueError("its law has impossible sizes")

    def in_units(self, old: Units, new: Units) -> "Fit":
        """A start for the same law on another scale. It is exact for products of variables whose centres stay."""
        form = self.form
        ratio = new.scale / old.scale
        order, channel = np.divmod(np.arange(form.moving), form.channels)
        states = ratio[channel] * (old.tempo / new.tempo) ** order
        variables = np.append(states, ratio[form.channels :])
        weights = self.weights.copy()
        for place, term in enumerate(form.all_terms):
            plain = [factor.variable for factor in term.factors if factor.kind in (PLAIN, ABSOLUTE)]
            weights[place] *= variables[plain].prod() / states[term.target]
        spreads = self.spreads.copy()
        spreads[: form.moving] -= np.log(states)
        spreads[form.size :][: form.channels] -= np.log(states[: form.channels])
        return Fit(form, weights, spreads, self.step)

    def dynamics(self, units: Units, field: Field | None = None) -> Dynamics:
        """The law as the compiled code takes it."""
        form = self.form
        spreads = np.exp(self.spreads) + LEAST_SPREAD
        size = form.size
        channels = form.channels
        start = np.zeros((2, size))
        follows = np.full(size, -1)
        start[:, :channels] = units.start
        start[0, form.moving :], start[1, channels:] = 1, spreads[size + 2 * channels :]
        if not form.is_chain:
            follows[channels : form.moving] = np.arange(form.hidden) % channels
        noise = spreads[size : size + 2 * channels].reshape(2, -1)
        zero = (-units.centre / units.scale)[:channels]
        noise[0] += units.resolution
        noise[1] = np.minimum(noise[1], MOST_PROPORTIONAL)
        field = field or form.field(units)
        everywhere = np.empty((2, 0))
        return Dynamics(field, self.weights, spreads[:size], noise, zero, start, follows, self.step, everywhere)


@dataclass(frozen=True, eq=False)
class Problem:
    """The readings on a `track`, to which laws are fitted.

    The `tally` (1,) of the solver's steps times the states measures the work that its fits have taken.
    """

    units: Units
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
        """The law of a form whose free weights are 0. Its noises are guessed from the readings' changes."""
        weights = np.zeros(form.weights)
        tempo = self.units.tempo
        weights[len(form.terms) : len(form.all_terms)] = 1 / tempo
        weights[len(form.all_terms) :][: len(form.parametric)] = [factor.start for factor in form.parametric]
        columns = (np.abs(np.diff(column[np.isfinite(column)])) for column in self.track.value.T)
        changes = np.array([column.mean() if len(column) else 0.1 for column in columns]).clip(min=1e-4)
        diffusion = np.full(form.size, 1e-3 / math.sqrt(tempo))
        diffusion[: form.channels] = changes / math.sqrt(self.step) * (0.03 if form.hidden and form.is_chain else 0.5)
        if form.hidden and form.is_chain:
            diffusion[form.hidden : form.moving] = 0.3 / math.sqrt(tempo)
        starts = [1.0] * form.hidden + [0.2] * (form.size - form.moving)
        return Fit(form, weights, np.log([*diffusion, *changes / 2, *changes / 3, *starts]), self.step)

    def moved(self, fit: Fit, form: Form) -> Fit:
        """The law of another form with the same moving states, which keeps what the two have in common."""
        new = self.blank(form)
        old = fit.form
        names = [*old.all_terms, *old.parametric]
        for place, name in enumerate([*form.all_terms, *form.parametric]):
            if name in names:
                new.weights[place] = fit.weights[names.index(name)]
        shared = min(old.size, form.size, form.moving + 1)
        new.spreads[:shared] = fit.spreads[:shared]
        new.spreads[form.size :][: shared + form.channels] = fit.spreads[old.size :][: shared + form.channels]
        return new

    def prior(self, form: Form) -> tuple[Array, Array]:
        """The means and the precisions (free weights,) of a vague prior."""
        mean = np.zeros(len(form.free))
        spread = np.full(len(form.free), WEIGHT_PRIOR / self.units.tempo)
        places = len(form.terms) + np.arange(len(form.parametric))
        mean[places] = [factor.start for factor in form.parametric]
        spread[places] = PARAMETER_PRIOR
        return mean, spread**-2.0

    def cost(self, fit: Fit, field: Field | None = None) -> float:
        """The `Fit.cost` of any weights and spreads."""
        return float(filtered(fit.dynamics(self.units, field), self.track).cells[0, self.scored].sum())

    def tightened(self, fit: Fit) -> Fit:
        """The fit with all its noises shrunk to suit its errors, which Fisher scoring does only slowly."""
        _, error, _, pull, _ = filtered(fit.dynamics(self.units), self.track).cells[:, self.scored]
        share = float(np.mean(pull * error)) if len(error) else 1.0
        is_noise = np.arange(len(fit.spreads)) < fit.form.size + 2 * fit.form.channels
        shift = math.log(max(share, LEAST_SPREAD)) / 2 if share < 1 else 0.0
        return dataclasses.replace(fit, spreads=fit.spreads + shift * is_noise)

    def is_deterministic(self, fit: Fit) -> bool:
        """Whether nothing is left to explain: the readings are as likely without process noise, or that is slight."""
        form = fit.form
        spreads = np.exp(fit.spreads)
        wandering = spreads[: form.size] * math.sqrt(self.units.tempo)
        sensors = spreads[form.size :][: form.channels]
        if form.size == form.channels and self.units.tempo > self.step and (wandering < SLIGHT * sensors).all():
            return True  # Under chaos, even the solver's error needs some.
        without = np.where(np.arange(len(spreads)) < form.size, -np.inf, fit.spreads)
        return self.cost(Fit(form, fit.weights, without, fit.step)) < fit.cost + math.log(len(self.scored))

    def leaves_only_noise(self, fit: Fit) -> bool:
        """Whether a law that was fitted to other readings needs no process noise here, and errs as noise would.

        Its errors must be no larger than it expects, and each channel's uncorrelated, within three standard errors.
        """
        misfit, error, variance, _, _ = filtered(fit.dynamics(self.units), self.track).cells[:, self.scored]
        standard = (error / np.sqrt(variance)).clip(-OUTLIER, OUTLIER)
        in_turn = standard[np.argsort(self.cells[1][self.scored], kind="stable")]
        chance = 3 / math.sqrt(len(standard))
        is_white = abs(in_turn[1:] @ in_turn[:-1]) < chance * (standard @ standard)
        is_small = np.mean(standard**2) < 1 + math.sqrt(2) * chance
        return bool(is_white and is_small and self.is_deterministic(dataclasses.replace(fit, cost=float(misfit.sum()))))

    def with_any_start(self, fit: Fit) -> Fit:
        """The fit whose hidden states may start at any of their usual sizes, unless many series show how they start."""
        form = fit.form
        rows = len(self.track.time)
        if not (form.hidden and form.is_chain) or len(self.track.offsets) > FEWEST_STARTS:
            return fit
        states = filtered(fit.dynamics(self.units), self.track, keep=np.arange(rows)).kept[..., 0]
        usual = np.sqrt(np.mean(states[:, form.channels : form.moving] ** 2, 0))
        spreads = fit.spreads.copy()
        starts = spreads[form.size + 2 * form.channels :][: form.hidden]
        starts[:] = np.maximum(starts, np.log(usual + LEAST_SPREAD))
        return dataclasses.replace(fit, spreads=spreads)

    def _unbiased(self, fit: Fit, covariance: Array) -> Fit:
        """The fit with its noises and its errors widened by √(n / (n - k)), for k weights fitted to n readings."""
        readings = int(self.scored.sum())
        form = fit.form
        factor = math.sqrt(readings / max(readings - len(form.free) - form.hidden, 1))
        is_noise = np.arange(len(fit.spreads)) < form.size + 2 * form.channels
        scales = np.where(np.arange(len(covariance)) < len(form.free), factor, 1)
        spreads = fit.spreads + math.log(factor) * is_noise
        return dataclasses.replace(fit, spreads=spreads, covariance=covariance * np.outer(scales, scales))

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
            for _ in range(20):
                ends = (Fit(fit.form, fit.weights + side * axis, fit.spreads, fit.step) for side in (-2, 2))
                if all(self.cost(end, field) < lowest + MOST_RISE for end in ends):
                    break
                axis *= 0.7
        return dataclasses.replace(fit, root=root)

    def quadratic(self, fit: Fit, free: Array, field: Field | None = None, spreads: bool = True) -> Quadratic:
        """The likelihood about a fit, in its weights at the places `free` and then, if asked, in its `spreads`."""
        field = field or fit.form.field(self.units)
        run = filtered(fit.dynamics(self.units, field), self.track, slopes=len(free) > 0)
        self.tally[0] += run.steps[0] * fit.form.size * (3 + len(fit.spreads) * spreads)
        misfit, error, variance, pull, weight = run.cells * self.scored
        by_error, by_variance = np.zeros((2, len(error), len(fit.spreads) * spreads))
        with np.errstate(all="ignore"):
            for number in range(by_error.shape[1]):
                nudged = Fit(fit.form, fit.weights, fit.spreads + NUDGE * np.eye(len(fit.spreads))[number], fit.step)
                cells = filtered(nudged.dynamics(self.units, field), self.track).cells
                by_error[:, number] = (cells[1] - run.cells[1]) / NUDGE
                by_variance[:, number] = np.log(cells[2] / run.cells[2]) / NUDGE
            slopes = np.hstack([-run.slopes[:, free], by_error])
            gradient = pull @ slopes
            rooted = slopes * np.sqrt(weight)[:, None]
            information = rooted.T @ rooted
            count = len(free)
            exact = self.scored & (self.track.censoring[self.cells] == 0)
            gradient[count:] += (exact - (pull * error).clip(max=OUTLIER**2)) @ by_variance / 2
            information[count:, count:] += (by_variance.T * exact) @ by_variance / 2
            information[count:, count:] += SPREAD_PRIOR * np.eye(len(gradient) - count)
        sound = np.isfinite(information).all() and np.isfinite(gradient).all() and variance.min() >= 0
        if not (sound and np.isfinite(misfit).all()):
            return Quadratic(math.inf, np.zeros(len(gradient)), np.eye(len(gradient)))
        return Quadratic(float(misfit.sum()), gradient, information)

    def fitted(self, start: Fit, iterations: int, tolerance: float = 0.05, held: int | None = None) -> Fit:
        """The likeliest fit of the form of a `start`, with the weight at the place `held` left as it is.

        Of a network only the spreads are fitted here.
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
            np.append(start.weights[free], start.spreads),
            tolerance=tolerance,
            iterations=iterations,
            longest=np.append(np.full(count, np.inf), np.full(len(start.spreads), 1.5)),
            cost=lambda point: self.cost(at(point), field) + penalty(point),
        )
        return dataclasses.replace(at(point), cost=there.cost - penalty(point), covariance=there.covariance())
