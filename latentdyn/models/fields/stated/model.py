"""`EquationModel`: fitted equations, whose forecasts are solutions for draws of the unknowns."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError, ModelFileError
from latentdyn.models import starting
from latentdyn.models.base import Model, VectorField
from latentdyn.models.fields import returned
from latentdyn.models.fields.estimates import Estimates, noise_by_channel, place_of, training_panel
from latentdyn.models.fields.profile import Profile
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.densities import degrees_of
from latentdyn.models.fields.stated.estimation import Estimation
from latentdyn.models.fields.stated.inference import StandardDeviations
from latentdyn.models.fields.stated.restarts import Confirmation
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.models.fields.stated.solved import EquationPosterior
from latentdyn.models.fields.stated.system import System
from latentdyn.models.fields.text import Text
from latentdyn.models.training import Spec
from latentdyn.readings.mixture import GAUSSIAN_DEGREES
from latentdyn.schema.schema import Schema
from latentdyn.solver_settings import Solver
from latentdyn.storage import codec

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
WIDEST_DRAW = 1.0  # the largest standard deviation of a draw, in a coordinate that the data leave open
PROFILED = 1e-5  # the promised fall in cost at which the fit at one point of a profile ends
STRAIGHT = 0.05  # the standard deviation up to which a coordinate is as good as linear
SAVED = ("hidden", "reached")  # the arrays of a system


def _given(covariance: Array, known: Array) -> Array:
    """The covariance of a Gaussian once the entries at the places `known` are fixed."""
    gain = np.linalg.lstsq(covariance[np.ix_(known, known)], covariance[known], None)[0]
    return covariance - covariance[:, known] @ gain


@dataclass(frozen=True, kw_only=True)
class Report:
    """What only users read of a fit.

    Attributes:
        freedom: Of the fit, and `residual_freedom` that of its residuals.
        reported: The places of the unknowns that users see. `learned` (effects,) says which standard deviations were
            fitted.
        inflation: The most by which correlated errors have widened the covariance.
        widening: (reported,) the factor by which they have widened each standard error, if that is known.
        noise_errors: (channels,) relative standard errors, like the `diffusion_errors` (states,).
        confirmation: How often the best optimum was reached, if that is known.
        individuals: By unknown that differs between series, each training series' value.
        series: The names of those series, which a file does not hold.
    """

    log_likelihood: float
    freedom: float
    residual_freedom: float
    reported: list[int]
    learned: list[bool]
    inflation: float = 1.0
    widening: Sequence[float] = ()
    noise_errors: list[float] | None = None
    diffusion_errors: list[float] | None = None
    confirmation: Confirmation | None = None
    individuals: dict[str, list[float]] = field(default_factory=dict)
    series: list[str] | None = field(default=None, metadata=codec.UNSAVED)


@dataclass(frozen=True, kw_only=True, eq=False)
class EquationModel(Model):
    """The unknowns are laid out as `System` says.

    Attributes:
        x: (unknowns,) the estimate in its `coordinates`, with the `covariance` (unknowns, unknowns).
        standard deviations: Of the noise, and of the effects of a series that the fit has not seen.
        noise: (draws, unknowns + effects) the fixed draws behind a prediction.
        rung: The solver that suited the fit.
        changes: By the place of an unknown, the value that a what-if question gives it.
        completed: If terms had to be found, the text that has them. `rivals` spells others that fit as well.
        training: The data of the fit, to which a profile fits again. A file does not hold them.
    """

    kind: ClassVar[str] = "equations"
    is_solved_directly: ClassVar[bool] = True
    forgets: ClassVar[bool] = False

    system: System
    coordinates: Coordinates
    x: Array
    covariance: Array
    stds: StandardDeviations
    noise: Array
    rung: int
    report: Report
    changes: Mapping[int, float] = field(default_factory=dict)
    completed: str | None = None
    rivals: Sequence[str] = ()
    training: Panel | None = field(default=None, metadata=codec.UNSAVED)

    @property
    def components(self) -> int:
        return len(self.noise)

    @property
    def state_names(self) -> Sequence[Any]:
        return self.system.states

    @property
    def knows_starts(self) -> bool:
        """Open starts are vague unless their spread was learned, which takes several series."""
        is_start = self.system.varied >= len(self.system.parameters)
        return bool(np.array(self.report.learned, bool)[is_start].all())

    def state_range(self) -> Array:
        return np.outer([-1.0, 2.0], self.system.sizes)

    def condition(self, panel: Panel, solver: Solver | None = None) -> "EquationPosterior":
        return EquationPosterior(self, panel, solver)

    def state_bounds(self) -> Array:
        return self.system.state_bounds

    def started(self, start: Mapping[str, Any], panel: Panel) -> "EquationModel":
        """A declared start that reads a column needs its value, unless that state is named."""
        declared = [place for place in range(len(self.system.states)) if place not in self.system.open_starts]
        system = self.system.started(starting.first_state(self, start, panel, declared), at_first_row=bool(start))
        first = system.first_states(panel, Segments.of(self.schema, panel), self.values()[None, None])[0, 0]
        if lacking := [name for name, value in zip(system.states, first) if not np.isfinite(value)]:
            columns = [name for name in self.schema.roles.starts or () if name not in self.schema.roles.targets]
            remedy = f", or give the columns {columns} in inputs=" if columns else ""
            raise DataError(f"the declared starts of {lacking} have no value here; name them in start={remedy}")
        return dataclasses.replace(self, system=system)

    def read_states(self) -> Mapping[int, int]:
        """As in `HasStates`."""
        return self.system.read_states

    def outputs(self) -> VectorField:
        """As in `HasStates`."""
        return self.system.outputs(self.values())

    def jumps(self, state: Array) -> Array:
        """As in `HasStates`."""
        return np.zeros((len(self.system.states), self.schema.drive_size))

    def delayed_inputs(self) -> list[str]:
        """As in `HasStates`."""
        return self.system.delayed_inputs

    def vector_field(self) -> VectorField:
        return self.system.vector_field(self.values())

    def torch_field(self) -> "FittedField":
        return self.system.torch_field(self.values())

    def remainder(self) -> VectorField:
        """What a network adds to the equations."""
        return self.system.remainder_field(self.values())

    def in_words(self) -> str:
        return "your own equations" + (", with terms that were found" if self.completed else "")

    def details(self) -> list[str]:
        text = self.system.fitted_text(self.values())
        confirmation = self.report.confirmation
        changed = ", ".join(f"{self.system.names[place]} = {value:.5g}" for place, value in self.changes.items())
        clock = self.schema.clock
        return [
            *(returned.as_shown(text) if text else ()),
            *(["a small network adds to each rate; see remainder_"] if self.system.equations.remainder else ()),
            *([f"time is in units of {clock.spell(self.schema.time_unit)}"] if clock.calendar else ()),
            *self.estimates().in_words(),
            *([f"what_if has set {changed}"] if changed else ()),
            *([self._widening_in_words()] if self.report.inflation > 1 else ()),
            *([confirmation.in_words()] if confirmation else ()),
            *(["other terms fit about as well, and the intervals do not allow for them:"] if self.rivals else ()),
            *(f"  {rival}" for rival in self.rivals),
        ]

    def _widening_in_words(self) -> str:
        """The factors by which the standard errors exceed those that independent residuals would give."""
        factors = {
            self.system.names[k]: f"{factor:.3g}" for k, factor in zip(self.report.reported, self.report.widening)
        }
        if not factors:
            how = f"a factor of up to {math.sqrt(self.report.inflation):.3g}"
        elif len(set(factors.values())) == 1:
            how = f"a factor of {next(iter(factors.values()))}"
        else:
            how = "factors of " + ", ".join(f"{factor} for {name}" for name, factor in factors.items())
        return f"successive residuals are correlated, so the standard errors were widened by {how}"

    def equations(self) -> dict[str, str]:
        """By state, its rate of change."""
        if (text := self.system.fitted_text(self.values())) is None:
            raise AttributeError("the equations are a module, which has no text; see parameters_ and vector_field")
        if self.system.equations.remainder:
            raise AttributeError("the rates hold a network, which has no text; see parameters_ and remainder_")
        return returned.rates_of(text, self.system.states)

    def parameter_values(self) -> dict[str, Array]:
        """The parameters by name."""
        return self.system.named(self.values())

    def sensor_noise(self) -> Array:
        degrees = self.degrees()
        has_own = [not channel.errors_are_whole for channel in self.schema.channels]
        return has_own * self.stds.noise * np.sqrt(degrees / (degrees - 2))

    def degrees(self) -> Array:
        is_student = [channel.family == "student" for channel in self.schema.channels]
        return np.where(is_student, degrees_of(self.stds.log_degrees.astype(float)), GAUSSIAN_DEGREES)

    def values(self, point: Array | None = None) -> Array:
        """From coordinates (..., unknowns), by default the estimate, to values with the what-if changes made.

        A series keeps its own offset from a changed value that differs between series.
        """
        point = self.x if point is None else point
        coordinates = self.coordinates
        fitted = coordinates.values(self.x)
        wanted = coordinates.values(self.x)
        wanted[list(self.changes)] = list(self.changes.values())
        moved = coordinates.values(point + coordinates.of(wanted) - coordinates.of(fitted))
        for place in set(self.changes) - set(self.system.varied):
            moved[..., place] = wanted[place]
        return moved

    def changed(self, values: Mapping[str, float]) -> "EquationModel":
        """The model in which some parameters have other values. Each series' own start is still inferred as fitted."""
        changes = dict(self.changes)
        for name, value in values.items():
            place = place_of(name, self.system.parameters)
            low, high = self.system.bounds(name)
            if not (np.isfinite(value) and low <= value <= high):
                raise DataError(f"{name!r} must be a number between {low:g} and {high:g}, got {value!r}")
            changes[place] = float(value)
        return dataclasses.replace(self, changes=changes)

    def estimates(self) -> Estimates:
        """The report on the unknowns that users see."""
        error = np.sqrt(np.diag(self.covariance))
        value = self.coordinates.values(self.x)
        std = error * np.abs(self.coordinates.derivatives(self.x))
        reach = special.stdtrit(self.report.residual_freedom, 0.975)
        between = np.full(len(value), np.nan)
        varied = self.system.varied
        between[varied] = self.stds.between * np.where(self.coordinates.bounded, 1, self.coordinates.size)[varied]
        between[varied[~np.array(self.report.learned, bool)]] = np.nan
        table = {"value": value, "std": std, "between": between}
        for name, side in (("lower", -reach), ("upper", reach)):
            table[name] = np.where(
                self.coordinates.bounded, self.coordinates.values(self.x + side * error), value + side * std
            )
        reported = self.report.reported
        names = pd.Index(self.system.names, name="parameter")
        return Estimates(
            table=pd.DataFrame(table).iloc[reported].set_axis(names[reported]),
            covariance=self.covariance[np.ix_(reported, reported)],
            noise=self.noise_table(),
            diffusion=None,
            log_likelihood=self.report.log_likelihood,
            freedom=self.report.freedom,
            by_series=pd.DataFrame(self.report.individuals, self.report.series).rename_axis("series"),
        )

    def noise_table(self) -> pd.DataFrame:
        """As `Estimates.noise`."""
        return noise_by_channel(self, np.array(self.report.noise_errors, float))

    def profile(self, name: str, panel: Panel | None, solver: Solver | None) -> Profile:
        """The profile of an unknown that users see."""
        place = self.report.reported[place_of(name, [self.system.names[k] for k in self.report.reported])]
        return Profile(
            name=name,
            best=float(self.x[place]),
            error=math.sqrt(self.covariance[place, place]),
            misfit=self.misfit_with(place, training_panel(panel, self.training), solver),
            value=lambda coordinate: self.coordinates.values(np.full(len(self.x), coordinate))[place],
            bounds=(self.coordinates.low[place], self.coordinates.high[place]),
        )

    def misfit_with(self, place: int, panel: Panel, solver: Solver | None) -> Callable[[float], float]:
        """Minus the log-likelihood of the training data as a function of one coordinate, with all else fitted again."""
        posterior = self.condition(panel, solver)
        best = Estimation.starting(posterior.problem, self.x, keeps_starts=True)
        if len(best.problem.varied):
            best.stds, best.point = self.stds, posterior.likeliest[1]
        else:
            best.stds = self.stds._replace(between=best.stds.between)
        best.point = best.point._replace(rung=self.rung)
        best.reach[place] = 0.0
        best.restricted = False
        fits = {self.x[place]: best}

        def misfit(coordinate: float) -> float:
            nearest = fits[min(fits, key=lambda known: abs(known - coordinate))]
            x = np.where(np.arange(len(self.x)) == place, coordinate, nearest.point.x)
            fit = dataclasses.replace(nearest, point=nearest.point._replace(x=x), history=[])
            fit.run(done=PROFILED)
            fits[coordinate] = fit
            return fit.misfit() / self.report.inflation

        return misfit

    def root(self) -> Array:
        """A root of the covariance, without the far reaches of directions that the data leave open."""
        caps = np.minimum(self.stds.prior, WIDEST_DRAW)
        caps[self.system.weights] = self.stds.prior[self.system.weights]
        sizes, directions = np.linalg.eigh(_given(self.covariance, self._replaceable()) / np.outer(caps, caps))
        return caps[:, None] * directions * np.sqrt(sizes.clip(0, 1))

    def _replaceable(self) -> Array:
        """The places of the parameters that are uncertain mainly because the remainder could do their work.

        Such a trade leaves the rates as they are. But it is curved in our coordinates, so Gaussian draws would miss it.
        """
        places = np.arange(len(self.x))
        variance = np.diag(self.covariance)
        alone = np.diag(_given(self.covariance, places[self.system.weights]))
        return places[(places < len(self.system.parameters)) & (variance > STRAIGHT**2) & (alone < variance / 10)]

    def noise_variance(self) -> Array:
        return self.stds.noise**2 * [channel.family != "poisson" for channel in self.schema.channels]

    @classmethod
    def restored(cls, state: dict[str, Any], arrays: codec.Arrays, schema: Schema, spec: Spec) -> Model:
        equations = spec.equations
        if completed := state.get("completed"):
            equations = dataclasses.replace(equations, text=Text.parsed(completed))
        saved = state["system"]
        system = equations.system(schema, **{name: codec.decode(Array, saved.get(name), arrays) for name in SAVED})
        if "module" in saved:
            codec.with_weights(system.module, arrays, f"{saved['module'][codec.MODULE]}.")
        model = codec.decode(cls, state, arrays, schema=schema, system=system)
        if len(model.x) != model.system.weights.stop:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
        if model.training is not None:
            model.training.check()
        return model
