"""`EquationModel`: fitted equations, whose forecasts are solutions for draws of the unknowns."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor, nn

from latentdyn.data.panel import Panel, Query
from latentdyn.data.records import Records
from latentdyn.errors import DataError, ModelFileError, SolverError, warn
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling, white_noise
from latentdyn.models.fields.estimates import Estimates, with_errors
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.estimation import FIXED, Estimation, tolerance
from latentdyn.models.fields.stated.inference import Normal, Point, Problem, Spreads
from latentdyn.models.fields.stated.solution import Accuracy, solve
from latentdyn.models.fields.stated.system import System
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.models.training import Spec
from latentdyn.nn.fitted import FittedField
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.storage import codec

Array = np.ndarray
WIDEST = 1.0  # the largest standard deviation of a draw, in a coordinate that the data leave open
STRAIGHT = 0.05  # the standard deviation up to which a coordinate is as good as linear
EARLY_READINGS, FAR_FROM_PATH = 3, 6.0  # the second is in standard deviations of the noise
UNUSED_INCREMENT = "an increment in a series' first row has no start, and is not used; add an empty row before it"
MOST_LISTED = 20  # estimates in a summary
MOST_STATES = 20_000_000  # draws times queries times states in one solve


def _given(covariance: Array, known: Array) -> Array:
    """The covariance of a Gaussian once the entries at the places `known` are fixed."""
    gain = np.linalg.lstsq(covariance[np.ix_(known, known)], covariance[known], None)[0]
    return covariance - covariance[:, known] @ gain


@dataclass(frozen=True, kw_only=True)
class Report:
    """What only users read of a fit.

    Attributes:
        freedom: Of the fit, and `residual_freedom` that of its residuals.
        reported: The places of the unknowns that users see. `learned` (effects,) says which spreads were fitted.
        inflation: The most by which correlated errors have widened the covariance.
        noise_errors: (channels,) relative standard errors, like the `diffusion_errors` (states,).
        individuals: By unknown that differs between series, each training series' value.
        series: The names of those series, which a file does not hold.
    """

    log_likelihood: float
    freedom: float
    residual_freedom: float
    reported: list[int]
    learned: list[bool]
    inflation: float = 1.0
    noise_errors: list[float] | None = None
    diffusion_errors: list[float] | None = None
    individuals: dict[str, list[float]] = field(default_factory=dict)
    series: list[str] | None = field(default=None, metadata=codec.UNSAVED)


@dataclass(frozen=True, kw_only=True, eq=False)
class EquationModel(Model):
    """The unknowns are laid out as `System` says.

    Attributes:
        x: (unknowns,) the estimate in its `coordinates`, with the `covariance` (unknowns, unknowns).
        spreads: Of the noise, and of the effects of a series that the fit has not seen.
        noise: (draws, unknowns + effects) the fixed draws behind a prediction.
        rung: The solver that suited the fit.
        changes: By the place of an unknown, the value that a what-if question gives it.
        training: The data of the fit, to which a profile fits again. A file does not hold them.
    """

    kind: ClassVar[str] = "equations"

    system: System
    coordinates: Coordinates
    likelihood: ChannelLikelihood
    x: Array
    covariance: Array
    spreads: Spreads
    noise: Array
    rung: int
    report: Report
    changes: Mapping[int, float] = field(default_factory=dict)
    training: Panel | None = field(default=None, metadata=codec.UNSAVED)

    @property
    def components(self) -> int:
        return len(self.noise)

    @property
    def state_names(self) -> Sequence[Any]:
        return list(self.system.equations.sizes)

    def state_range(self) -> Array:
        return np.outer([-1.0, 2.0], self.system.sizes)

    def condition(self, panel: Panel, solver: Solver | None = None) -> "Solved":
        return Solved(self, panel, solver)

    def torch_field(self) -> FittedField:
        return _EquationField(self)

    def in_words(self) -> str:
        return "your own equations"

    def details(self) -> list[str]:
        table = self.estimates().table.head(MOST_LISTED)
        return [f"{name} = {value:.5g} ± {std:.2g}" for name, value, std in zip(table.index, table.value, table["std"])]

    def sensor_noise(self) -> Array:
        degrees = self.degrees()
        return self.spreads.noise * np.sqrt(degrees / (degrees - 2))

    def degrees(self) -> Array:
        return self.likelihood.degrees()

    def values(self, point: Array | None = None) -> Array:
        """From coordinates (..., unknowns), by default the estimate, to values with the what-if changes made.

        A series keeps its own offset from a changed value that differs between series.
        """
        point, wanted = np.array(self.x if point is None else point), self.coordinates.values(self.x)
        wanted[list(self.changes)] = list(self.changes.values())
        moved = self.coordinates.values(
            point + self.coordinates.of(wanted) - self.coordinates.of(self.coordinates.values(self.x))
        )
        for place in set(self.changes) - set(self.system.varied):
            moved[..., place] = wanted[place]
        return moved

    def changed(self, values: Mapping[str, float]) -> "EquationModel":
        """The model in which some parameters have other values. Each series' own start is still inferred as fitted."""
        changes = dict(self.changes)
        for name, value in values.items():
            if name not in self.system.parameters:
                raise DataError(f"{name!r} is not a fitted parameter; those are {self.system.parameters}")
            low, high = self.system.bounds(name)
            if not (np.isfinite(value) and low <= value <= high):
                raise DataError(f"{name!r} must be a number between {low:g} and {high:g}, got {value!r}")
            changes[self.system.parameters.index(name)] = float(value)
        return dataclasses.replace(self, changes=changes)

    def estimates(self) -> Estimates:
        """The report on the unknowns that users see."""
        error, value = np.sqrt(np.diag(self.covariance)), self.coordinates.values(self.x)
        std, reach = (
            error * np.abs(self.coordinates.slopes(self.x)),
            special.stdtrit(self.report.residual_freedom, 0.975),
        )
        between, varied = np.full(len(value), np.nan), self.system.varied
        between[varied] = self.spreads.between * np.where(self.coordinates.bounded, 1, self.coordinates.size)[varied]
        between[varied[~np.array(self.report.learned, bool)]] = np.nan
        table = {"value": value, "std": std, "between": between}
        for name, side in (("lower", -reach), ("upper", reach)):
            table[name] = np.where(
                self.coordinates.bounded, self.coordinates.values(self.x + side * error), value + side * std
            )
        reported, channels = self.report.reported, self.schema.channels
        noise = self.sensor_noise() * [np.nan if channel.family == "poisson" else channel.scale for channel in channels]
        return Estimates(
            pd.DataFrame(table).iloc[reported].set_axis(pd.Index(self.system.names, name="parameter")[reported]),
            self.covariance[np.ix_(reported, reported)],
            with_errors(
                noise, np.array(self.report.noise_errors, float), [channel.name for channel in channels], "channel"
            ),
            None,
            self.report.log_likelihood,
            self.report.freedom,
        )

    def misfit_with(self, place: int, panel: Panel, solver: Solver | None) -> Callable[[float], float]:
        """Minus the log-likelihood of the training data as a function of one coordinate, with all else fitted again."""
        likelihood = copy.deepcopy(self.likelihood)
        problem = Problem.of(self.system, self.coordinates, likelihood, panel, Evaluations())
        best = Estimation.starting(problem, self.x, solver)
        best.point = best.point._replace(x=self.x, rung=self.rung)
        if best.learned.any() or len(problem.panel.offsets) > 2:
            best.spreads, best.point = self.spreads, self.condition(panel, solver).likeliest[1]
        prior = np.where(np.arange(len(self.x)) == place, FIXED, best.spreads.prior)
        best.spreads = best.spreads._replace(noise=self.spreads.noise, prior=prior)
        fits = {self.x[place]: dataclasses.replace(best, restricted=False)}

        def misfit(coordinate: float) -> float:
            nearest = fits[min(fits, key=lambda known: abs(known - coordinate))]
            x = np.where(np.arange(len(self.x)) == place, coordinate, nearest.point.x)
            fit = dataclasses.replace(nearest, point=nearest.point._replace(x=x), centre=x, history=[])
            fit.run()
            fits[coordinate] = fit
            return -fit.log_likelihood() / self.report.inflation

        return misfit

    def root(self) -> Array:
        """A root of the covariance, without the far reaches of directions that the data leave open."""
        caps = np.minimum(self.spreads.prior, WIDEST)
        caps[self.system.weights] = self.spreads.prior[self.system.weights]
        sizes, directions = np.linalg.eigh(_given(self.covariance, self._replaceable()) / np.outer(caps, caps))
        return caps[:, None] * directions * np.sqrt(sizes.clip(0, 1))

    def _replaceable(self) -> Array:
        """The places of the parameters that are uncertain mainly because the remainder could do their work.

        Such a trade leaves the rates as they are. But it is curved in our coordinates, so Gaussian draws would miss it.
        """
        places = np.arange(len(self.x))
        variance, alone = np.diag(self.covariance), np.diag(_given(self.covariance, places[self.system.weights]))
        return places[(places < len(self.system.parameters)) & (variance > STRAIGHT**2) & (alone < variance / 10)]

    def noise_variance(self) -> Array:
        return self.spreads.noise**2 * [channel.family != "poisson" for channel in self.schema.channels]

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
        module, likelihood = System.of(spec.equations, schema, 0).module, ChannelLikelihood(schema.channels).double()
        codec.with_weights(module, arrays, f"{state['system']['module'][codec.MODULE]}.")
        codec.with_weights(likelihood, arrays, f"{state['likelihood'][codec.MODULE]}.")
        parts = {"equations": spec.equations, "module": module, "likelihood": likelihood}
        model = codec.decode(cls, state, arrays, schema=schema, **parts)
        if len(model.x) != model.system.weights.stop:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        if model.training is not None:
            model.training.check()
        return model


class Solved(Posterior):
    """Solutions for draws of the unknowns, with each series' effects inferred from its own readings."""

    model: EquationModel

    @property
    def accuracy(self) -> Accuracy:
        """How precisely the equations are solved."""
        return Accuracy(min(tolerance(self.model.spreads.noise), 1e-6), self.model.rung, solver=self.solver)

    @cached_property
    def likeliest(self) -> tuple[Problem, Point, Normal]:
        """The likeliest effects of each series of the panel, given its own readings."""
        problem = Problem.of(
            self.model.system, self.model.coordinates, self.model.likelihood, self.panel, self.evaluations
        )
        if len(problem.row) and len(self.model.system.varied):
            return problem, *problem.best_effects(self.model.x, self.model.spreads, self.accuracy)
        problem = dataclasses.replace(problem, row=problem.row[:0], channel=problem.channel[:0])
        effects = np.zeros((len(self.panel.offsets) - 1, len(self.model.system.varied)))
        point = Point(self.model.x, effects, np.empty(0), np.empty((0, len(self.model.x))), self.model.rung)
        return problem, point, problem.normal(point, self.model.spreads, self.model.x)

    def doubts(self, records: Records) -> Iterator[str]:
        """Also whether a series lies far from every solution that its declared start allows."""
        yield from super().doubts(records)
        problem, point, _ = self.likeliest
        problem = Problem.of(
            self.model.system, self.model.coordinates, self.model.likelihood, self.panel, self.evaluations
        )
        if len(problem.row) < np.isfinite(self.panel.values).sum():
            yield UNUSED_INCREMENT
        if not len(problem.row):
            return
        if not len(point.location):
            point = problem.at(self.model.x, point.effects, self.accuracy, np.empty(0, int))
        misses = pd.Series(problem.misses(point.location, self.model.spreads.noise))
        by_series = misses.groupby([problem.series, problem.channel])
        early = by_series.head(EARLY_READINGS)
        at_start = early.groupby([problem.series[early.index], problem.channel[early.index]]).median()
        miss = np.maximum(by_series.median(), at_start.where(by_series.size() > 1, at_start / 2))
        if miss.max() > FAR_FROM_PATH:
            series, column = miss.idxmax()
            yield (
                f"{self.model.schema.channels[column].name!r} of series {str(records.names[series])!r} lies "
                f"{miss.max():.0f} standard deviations from the fitted equations' path, which its results follow; "
                "check initial= and the inputs, or leave the start open"
            )

    def _solutions(self, query: Query, noise: Array) -> Predicted:
        """One component (draws, queries, channels) for each row of normal `noise` (draws, unknowns + effects)."""
        problem, point, normal = self.likeliest
        effect_covariance = np.linalg.inv(normal.effect_hessian)
        moves = noise[:, : len(self.model.x)] @ self.model.root().T
        offsets = np.einsum("sef,df->dse", np.linalg.cholesky(effect_covariance), noise[:, len(self.model.x) :])
        offsets -= np.einsum("seu,du->dse", effect_covariance @ normal.cross, moves)
        pieces = np.array_split(
            np.arange(len(noise)),
            -(
                -len(noise)
                * (len(query.time) + len(self.panel.drive.time))
                * len(self.model.system.sizes)
                // MOST_STATES
            ),
        )
        for share in (1.0, 0.5, 0.25):
            coordinates = problem.series_coordinates(self.model.x + share * moves, point.effects + share * offsets)
            values, accuracy = self.model.values(coordinates), self.accuracy
            try:
                locations = [problem.locations(values[k], query, accuracy)[0] for k in pieces if len(k)]
                break
            except SolverError:
                if share == 0.25:
                    raise
                warn("the equations cannot be solved for all plausible parameters, so the intervals are too narrow")
        location = np.concatenate(locations)
        variance = np.broadcast_to(self.model.noise_variance(), location.shape)
        return Predicted(np.full(location.shape, 1 / len(noise)), location, variance, variance)

    def marginals(self, query: Query) -> Predicted:
        return (
            self._solutions(query, self.model.noise)
            if query.origin is None
            else self._from_the_past(query.series, query.time, query.origin)
        )

    def _from_the_past(self, series: Array, time: Array, origin: Array) -> Predicted:
        """Each series' effects are updated reading by reading, in the model linearised about its likeliest path."""
        (problem, point, _), varied = self.likeliest, self.model.system.varied
        location, slopes, _ = problem.linearised(
            self.model.x, point.effects, series, time, self.accuracy, np.arange(len(self.model.x))
        )
        _, slope, curvature = problem.quadratic(point.location, self.model.spreads.noise)
        effect_slopes = point.slopes[:, varied]
        pulled = curvature * (effect_slopes * point.effects[problem.series]).sum(1) - slope
        first = np.searchsorted(problem.row, self.panel.offsets[series])
        stop = np.searchsorted(problem.row, self.panel.first_after(series, origin))

        def earlier(terms: Array) -> Array:
            totals = np.concatenate([np.zeros((1, *terms.shape[1:])), terms.cumsum(0, np.longdouble)])
            return (totals[stop] - totals[first]).astype(float)

        cross = earlier(curvature[:, None, None] * effect_slopes[:, :, None] * point.slopes[:, None])
        covariance = np.linalg.inv(cross[..., varied] + np.diag(self.model.spreads.between**-2.0))
        effects = np.einsum("qef,qf->qe", covariance, earlier(pulled[:, None] * effect_slopes)) - point.effects[series]
        total = slopes - slopes[..., varied] @ covariance @ cross
        unsure = ((slopes[..., varied] @ covariance) * slopes[..., varied]).sum(2) + (
            (total @ self.model.covariance) * total
        ).sum(2)
        location, white = location + np.einsum("qce,qe->qc", slopes[..., varied], effects), self.model.noise_variance()
        return Predicted(*(part[None] for part in np.broadcast_arrays(1.0, location, unsure + white, white)))

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        solved = self._solutions(query, sampling.rng.standard_normal((sampling.paths, self.model.noise.shape[1])))
        drawn = Predicted(*(part[None] for part in solved._replace(weight=sampling.paths * solved.weight)))
        return Paths(drawn, special.ndtr(white_noise(query, solved.location.shape, sampling.rng)))

    def states(self, query: Query) -> Array:
        problem, point, _ = self.likeliest
        values = self.model.values(problem.series_coordinates(self.model.x, point.effects))[None]
        return solve(
            self.model.system, self.panel, values, query.series, query.time, self.accuracy, self.evaluations
        ).states[0]


class _EquationField(FittedField):
    """The fitted equations. Their `unknowns` are one parameter, in the order of `System.names`."""

    def __init__(self, model: EquationModel) -> None:
        super().__init__(len(model.state_names), model.schema.drive_units()[0])
        self.system, self.unknowns = model.system, nn.Parameter(torch.from_numpy(model.values()))

    def slopes(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        return self.system.field(self.unknowns.expand(len(time), -1))(time, states, inputs)

    def remainder(self, time: Tensor, states: Tensor, inputs: Tensor) -> Tensor:
        """What a network adds to the user's equations."""
        return self.system.remainder(self.unknowns.repeat(len(time), 1), states, inputs)
