"""`EquationModel`: fitted equations, whose forecasts are solutions for draws of the unknowns."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor, nn

from latentdyn.data.panel import Panel
from latentdyn.data.records import Records
from latentdyn.errors import DataError, ModelFileError, SolverError, warn
from latentdyn.series.equations.coordinates import Coordinates
from latentdyn.series.equations.declared import Equations
from latentdyn.series.equations.estimation import FIXED, Estimation, tolerance
from latentdyn.series.equations.inference import Normal, Point, Problem, Spreads
from latentdyn.series.equations.solution import Accuracy, solve
from latentdyn.series.equations.system import System
from latentdyn.series.likelihood import ChannelLikelihood
from latentdyn.series.model import Model, Predicted, VectorField, white_noise
from latentdyn.series.spec import Spec

Array = np.ndarray
WIDEST = 1.0  # the largest standard deviation of a draw, in a coordinate that the data leave open
STRAIGHT = 0.05  # the standard deviation up to which a coordinate is as good as linear
EARLY_READINGS, FAR_FROM_PATH = 3, 6.0  # the second is in standard deviations of the noise
UNUSED_INCREMENT = "an increment in a series' first row has no start, and is not used; add an empty row before it"
MOST_STATES = 20_000_000  # draws times queries times states in one solve


def _given(covariance: Array, known: Array) -> Array:
    """The covariance of a Gaussian once the entries at the places `known` are fixed."""
    gain = np.linalg.lstsq(covariance[np.ix_(known, known)], covariance[known], None)[0]
    return covariance - covariance[:, known] @ gain


@dataclass(frozen=True, kw_only=True, eq=False)
class EquationModel(Model):
    """The unknowns are laid out as `System` says.

    Attributes:
        x: (unknowns,) the estimate in its `coordinates`, with the `covariance` (unknowns, unknowns).
        spreads: Of the noise, and of the effects of a series that the fit has not seen.
        noise: (draws, unknowns + effects) the fixed draws behind a prediction.
        rung: The solver that suited the fit.
        report: What only users read: the `log likelihood`, the `freedom` of the fit and of its residuals, the places of
            the unknowns that are `reported`, the spreads that were `learned`, and the `individuals`' values.
        changes: By the place of an unknown, the value that a what-if question gives it.
        training: The data of the fit, to which a profile fits again. Files of format 2 lack them.
    """

    extra_arrays: ClassVar[tuple[str, ...]] = ()  # the further fields of a subclass that its file holds

    system: System
    coordinates: Coordinates
    likelihood: ChannelLikelihood
    x: Array
    covariance: Array
    spreads: Spreads
    noise: Array
    rung: int
    report: Mapping[str, Any]
    changes: Mapping[int, float] = field(default_factory=dict)
    training: Panel | None = None

    @property
    def module(self) -> nn.Module:
        return nn.ModuleDict({"equations": self.system.module, "likelihood": self.likelihood})

    @property
    def components(self) -> int:
        return len(self.noise)

    @property
    def state_names(self) -> Sequence[Any]:
        return list(self.system.equations.sizes)

    def in_words(self) -> str:
        return "your own equations, which have no separate cycles, memory or networks to report; see estimates_"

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

    def estimates(self) -> pd.DataFrame:
        """The value, the standard error, the spread between series and the 95% interval of each reported unknown."""
        error, value = np.sqrt(np.diag(self.covariance)), self.coordinates.values(self.x)
        std, reach = (
            error * np.abs(self.coordinates.slopes(self.x)),
            special.stdtrit(self.report["residual freedom"], 0.975),
        )
        between, varied = np.full(len(value), np.nan), self.system.varied
        between[varied] = self.spreads.between * np.where(self.coordinates.bounded, 1, self.coordinates.size)[varied]
        between[varied[~np.array(self.report["learned"], bool)]] = np.nan
        table = {"value": value, "std": std, "between": between}
        for name, side in (("lower", -reach), ("upper", reach)):
            table[name] = np.where(
                self.coordinates.bounded, self.coordinates.values(self.x + side * error), value + side * std
            )
        return pd.DataFrame(table).iloc[self.report["reported"]].set_axis(self._reported())

    def _reported(self) -> pd.Index:
        return pd.Index([self.system.names[k] for k in self.report["reported"]], name="parameter")

    def estimate_correlation(self) -> pd.DataFrame:
        """The correlations of the errors of the reported estimates."""
        covariance = self.covariance[np.ix_(self.report["reported"], self.report["reported"])]
        return pd.DataFrame(
            covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))), self._reported(), self._reported()
        )

    def misfit_with(self, place: int) -> Callable[[float], float]:
        """Minus the log-likelihood of the training data as a function of one coordinate, with all else fitted again."""
        likelihood = copy.deepcopy(self.likelihood)
        problem = Problem.of(self.system, self.coordinates, likelihood, self.training_data(), self.evaluations)
        best = Estimation.starting(problem, self.x, self.solver)
        best.point = best.point._replace(x=self.x, rung=self.rung)
        if best.learned.any() or len(problem.panel.offsets) > 2:
            best.spreads, best.point = self.spreads, self._conditioned(problem.panel)[1]
        prior = np.where(np.arange(len(self.x)) == place, FIXED, best.spreads.prior)
        best.spreads = best.spreads._replace(noise=self.spreads.noise, prior=prior)
        fits = {self.x[place]: dataclasses.replace(best, restricted=False)}

        def misfit(coordinate: float) -> float:
            nearest = fits[min(fits, key=lambda known: abs(known - coordinate))]
            x = np.where(np.arange(len(self.x)) == place, coordinate, nearest.point.x)
            fit = dataclasses.replace(nearest, point=nearest.point._replace(x=x), centre=x, history=[])
            fit.run()
            fits[coordinate] = fit
            return -fit.log_likelihood()

        return misfit

    def training_data(self) -> Panel:
        """The `training` panel of a model that has one."""
        if self.training is None:
            raise DataError("this model's file is of an earlier format, which lacks the training data; fit it again")
        return self.training

    def _accuracy(self) -> Accuracy:
        return Accuracy(min(tolerance(self.spreads.noise), 1e-6), self.rung, solver=self.solver)

    def _conditioned(self, panel: Panel) -> tuple[Problem, Point, Normal]:
        """The likeliest effects of each series of the panel, given its own readings."""
        problem = Problem.of(self.system, self.coordinates, self.likelihood, panel, self.evaluations)
        if len(problem.row) and len(self.system.varied):
            return problem, *problem.best_effects(self.x, self.spreads, self._accuracy())
        problem = dataclasses.replace(problem, row=problem.row[:0], channel=problem.channel[:0])
        effects = np.zeros((len(panel.offsets) - 1, len(self.system.varied)))
        point = Point(self.x, effects, np.empty(0), np.empty((0, len(self.x))), self.rung)
        return problem, point, problem.normal(point, self.spreads, self.x)

    def doubts(self, records: Records, panel: Panel) -> Iterator[str]:
        """Also whether a series lies far from every solution that its declared start allows."""
        yield from super().doubts(records, panel)
        problem, point, _ = self._conditioned(panel)
        problem = Problem.of(self.system, self.coordinates, self.likelihood, panel, self.evaluations)
        if len(problem.row) < np.isfinite(panel.values).sum():
            yield UNUSED_INCREMENT
        if not len(problem.row):
            return
        if not len(point.location):
            point = problem.at(self.x, point.effects, self._accuracy(), np.empty(0, int))
        misses = pd.Series(problem.misses(point.location, self.spreads.noise))
        by_series = misses.groupby([problem.series, problem.channel])
        early = by_series.head(EARLY_READINGS)
        at_start = early.groupby([problem.series[early.index], problem.channel[early.index]]).median()
        miss = np.maximum(by_series.median(), at_start.where(by_series.size() > 1, at_start / 2))
        if miss.max() > FAR_FROM_PATH:
            series, column = miss.idxmax()
            yield (
                f"{self.schema.channels[column].name!r} of series {str(records.names[series])!r} lies {miss.max():.0f} "
                "standard deviations from the fitted equations' path, which its results follow; check initial= and "
                "the inputs, or leave the start open"
            )

    def _solutions(self, panel: Panel, series: Array, time: Array, noise: Array) -> Predicted:
        """One component (draws, queries, channels) for each row of normal `noise` (draws, unknowns + effects)."""
        problem, point, normal = self._conditioned(panel)
        effect_covariance = np.linalg.inv(normal.effect_hessian)
        moves = noise[:, : len(self.x)] @ self._root().T
        offsets = np.einsum("sef,df->dse", np.linalg.cholesky(effect_covariance), noise[:, len(self.x) :])
        offsets -= np.einsum("seu,du->dse", effect_covariance @ normal.cross, moves)
        pieces = np.array_split(
            np.arange(len(noise)),
            -(-len(noise) * (len(time) + len(panel.drive.time)) * len(self.system.sizes) // MOST_STATES),
        )
        for share in (1.0, 0.5, 0.25):
            coordinates = problem.series_coordinates(self.x + share * moves, point.effects + share * offsets)
            values, accuracy = self.values(coordinates), self._accuracy()
            try:
                locations = [problem.locations(values[k], series, time, accuracy, True)[0] for k in pieces if len(k)]
                break
            except SolverError:
                if share == 0.25:
                    raise
                warn("the equations cannot be solved for all plausible parameters, so the intervals are too narrow")
        location = np.concatenate(locations)
        variance = np.broadcast_to(self._noise_variance(), location.shape)
        return Predicted(np.full(location.shape, 1 / len(noise)), location, variance, variance)

    def _root(self) -> Array:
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

    def _noise_variance(self) -> Array:
        return self.spreads.noise**2 * [channel.family != "poisson" for channel in self.schema.channels]

    def predicted(self, panel: Panel, series: Array, time: Array, causal: bool = False) -> Predicted:
        return self._from_the_past(panel, series, time) if causal else self._solutions(panel, series, time, self.noise)

    def _from_the_past(self, panel: Panel, series: Array, time: Array) -> Predicted:
        """Each series' effects are updated reading by reading, in the model linearised about its likeliest path."""
        (problem, point, _), varied = self._conditioned(panel), self.system.varied
        location, slopes, _ = problem.linearised(
            self.x, point.effects, series, time, self._accuracy(), np.arange(len(self.x))
        )
        _, slope, curvature = problem.quadratic(point.location, self.spreads.noise)
        effect_slopes = point.slopes[:, varied]
        pulled = curvature * (effect_slopes * point.effects[problem.series]).sum(1) - slope
        first = np.searchsorted(problem.row, panel.offsets[series])
        stop = np.searchsorted(problem.row, panel.first_after(series, np.nextafter(time, -np.inf)))

        def earlier(terms: Array) -> Array:
            totals = np.concatenate([np.zeros((1, *terms.shape[1:])), terms.cumsum(0, np.longdouble)])
            return (totals[stop] - totals[first]).astype(float)

        cross = earlier(curvature[:, None, None] * effect_slopes[:, :, None] * point.slopes[:, None])
        covariance = np.linalg.inv(cross[..., varied] + np.diag(self.spreads.between**-2.0))
        effects = np.einsum("qef,qf->qe", covariance, earlier(pulled[:, None] * effect_slopes)) - point.effects[series]
        total = slopes - slopes[..., varied] @ covariance @ cross
        unsure = ((slopes[..., varied] @ covariance) * slopes[..., varied]).sum(2) + (
            (total @ self.covariance) * total
        ).sum(2)
        location, white = location + np.einsum("qce,qe->qc", slopes[..., varied], effects), self._noise_variance()
        return Predicted(*(part[None] for part in np.broadcast_arrays(1.0, location, unsure + white, white)))

    def drawn(
        self, panel: Panel, series: Array, time: Array, count: int, rng: np.random.Generator, without_data: bool
    ) -> Predicted:
        solved = self._solutions(panel, series, time, rng.standard_normal((count, self.noise.shape[1])))
        return Predicted(*(part[None] for part in solved._replace(weight=count * solved.weight)))

    def levels(
        self, panel: Panel, series: Array, time: Array, white: Array, count: int, rng: np.random.Generator
    ) -> Array:
        return special.ndtr(white_noise(series, time, (count, *white.shape), rng))

    def states(self, panel: Panel, series: Array, time: Array) -> Array:
        problem, point, _ = self._conditioned(panel)
        values = self.values(problem.series_coordinates(self.x, point.effects))[None]
        return solve(self.system, panel, values, series, time, self._accuracy(), self.evaluations).states[0]

    def vector_field(self) -> VectorField:
        values = torch.from_numpy(self.values())

        @torch.no_grad()
        def slopes(time: Array, states: Array, drive: Array) -> Array:
            return self.system.field(values.expand(len(time), -1))(*map(torch.tensor, (time, states, drive))).numpy()

        return slopes

    def remainder(self) -> VectorField:
        values = torch.from_numpy(self.values())
        return lambda _, states, drive: self.system.remainder(
            values.repeat(len(states), 1), *map(torch.tensor, (states, drive))
        ).numpy()

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state, tensors = super().saved()
        arrays = {"x": self.x, "covariance": self.covariance, "noise": self.noise, "hidden": self.system.hidden}
        arrays |= {f"spreads.{name}": array for name, array in self.spreads._asdict().items()}
        arrays |= {f"coordinates.{name}": array for name, array in vars(self.coordinates).items()}
        arrays |= {
            f"training.{name}": array for name, array in (self.training.to_arrays() if self.training else {}).items()
        }
        arrays |= {f"own.{name}": np.asarray(getattr(self, name)) for name in self.extra_arrays}
        state |= {"model": "equations", "rung": self.rung, "report": self.report, "changes": list(self.changes.items())}
        return state, tensors | {name: torch.tensor(array) for name, array in arrays.items()}

    @classmethod
    def restored(
        cls, spec: Spec, equations: Equations, state: Mapping[str, Any], tensors: dict[str, Tensor], **shared: Any
    ) -> "EquationModel":
        """The inverse of `saved`. `shared` holds the fields of `Model`."""

        def taken(prefix: str) -> dict[str, Any]:
            return {name[len(prefix) :]: tensors.pop(name).numpy() for name in list(tensors) if name.startswith(prefix)}

        system = System.of(equations, shared["schema"], 0)
        parts: dict[str, Any] = {name: tensors.pop(name).numpy() for name in ("x", "covariance", "noise", "hidden")}
        system = dataclasses.replace(system, hidden=parts.pop("hidden"))
        parts |= {"spreads": Spreads(**taken("spreads.")), "coordinates": Coordinates(**taken("coordinates."))}
        training, likelihood = taken("training."), ChannelLikelihood(system.schema.channels).double()
        parts |= taken("own.") | {"training": Panel.from_arrays(training) if training else None}
        rest = {"rung": state["rung"], "report": state["report"], "changes": dict(state["changes"])}
        model = cls(spec=spec, system=system, likelihood=likelihood, **parts, **rest, **shared)
        shapes = [
            {name: tensor.shape for name, tensor in each.items()} for each in (model.module.state_dict(), tensors)
        ]
        if shapes[0] != shapes[1] or len(model.x) != system.weights.stop:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        model.module.load_state_dict(tensors)
        return model
