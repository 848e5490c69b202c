"""`Law`: a mixture of the fields that the readings cannot tell apart, the likeliest first."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel, Query
from latentdyn.errors import DataError, warn
from latentdyn.io.text import identifier
from latentdyn.models import starting
from latentdyn.models.base import Model, Paths, Posterior, Predicted, Sampling, VectorField, white_noise
from latentdyn.models.calibration import Calibration
from latentdyn.models.extent import Leads
from latentdyn.models.fields import tape
from latentdyn.models.fields.discovered import strays, wording
from latentdyn.models.fields.discovered.discrepancy import Discrepancy
from latentdyn.models.fields.discovered.field import BLOWN_UP
from latentdyn.models.fields.discovered.filtering import Dynamics, Track
from latentdyn.models.fields.discovered.fitting import Fit
from latentdyn.models.fields.discovered.posterior import LawDraws
from latentdyn.models.fields.discovered.report import LawEstimates
from latentdyn.models.fields.discovered.units import LawUnits
from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.tape import Node, Tape, TapeField
from latentdyn.solver_settings import Solver
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import Validation
from latentdyn.storage.codec import UNSAVED

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
LAW_DRAWS = 256  # of paths behind an answer
FEW_DRAWS = 24  # of paths behind a held-out score, which must be quick
MOST_COMPONENTS = 16  # of the mixture that sums the paths up
DRAWS_PER_COMPONENT = 6  # the fewest from which a component's variance is taken
SIMULATED_STATES = 8_000_000  # draws times queries times states at a time, which bounds the memory
ODDS_TO_BE_NAMED = 0.1  # the odds against the likeliest law from which another is named beside it


@dataclass(frozen=True, kw_only=True, eq=False)
class Law(Model):
    """Each of the `fits` has the chance in `chances` (fits,) of being the true one.

    Attributes:
        log_likelihood: Of the training readings under the first, if that is sparse, with its `freedom`.
        wanders: Whether the first needs its process noise.
        draws: The fixed paths behind a prediction.
        discrepancy: The allowance for a wrong form, if it has one.
        changes: By the place of a weight of the first, the value that a what-if question gives it.
        starts: If they are set for a scenario, the first state (moving states,) under each law, on its own scale. A
            hidden state of a network that is NaN begins as those of the training series did.
        training: The data of the fit, to which a profile fits again. A file does not hold them.
    """

    kind: ClassVar[str] = "law"

    units: LawUnits
    fits: list[Fit]
    chances: Array
    log_likelihood: float | None = None
    freedom: float | None = None
    wanders: bool = True
    draws: int = LAW_DRAWS
    calibration: Calibration = field(default_factory=Calibration.constant)
    discrepancy: Discrepancy | None = None
    changes: Mapping[int, float] = field(default_factory=dict)
    starts: list[Array] | None = field(default=None, metadata=UNSAVED)
    training: Panel | None = field(default=None, metadata=UNSAVED)

    def __post_init__(self) -> None:
        sizes = {(fit.form.channels, fit.form.inputs) for fit in self.fits}
        if sizes != {(len(self.schema.channels), self.schema.drive_size)} or self.draws not in (LAW_DRAWS, FEW_DRAWS):
            raise ValueError("its law has impossible sizes")

    def condition(self, panel: Panel, solver: Solver | None = None) -> "Followed":
        return Followed(self, panel)

    def started(self, start: Mapping[str, Any], panel: Panel) -> "Law":
        """A less likely law that cannot take this start, as one with other hidden states, is left out."""
        starts = {0: self._first_state(start, panel)}
        for number, fit in enumerate(self.fits[1:], 1):
            with contextlib.suppress(DataError):
                starts[number] = dataclasses.replace(self, fits=[fit], chances=np.ones(1))._first_state(start, panel)
        fits = [self.fits[number] for number in starts]
        chances = self.chances[list(starts)]
        return dataclasses.replace(self, fits=fits, chances=chances / chances.sum(), starts=list(starts.values()))

    def _first_state(self, start: Mapping[str, Any], panel: Panel) -> Array:
        """That of the likeliest law, on its own scale. A network's hidden states follow its channels."""
        form = self.fits[0].form
        left_open = range(form.channels, form.moving) if start and not self.is_sparse else ()
        state = starting.first_state(self, start, panel, left_open)
        hidden = state[form.channels :] / self.variables.scale[form.channels : form.moving]
        return np.append(self.units.states(state[: form.channels]), hidden)

    def dynamics(self, fit: Fit) -> Dynamics:
        """One of the laws as the compiled code takes it, with its start if that is set."""
        dynamics = fit.dynamics(self.units)
        if self.starts is not None:
            start = self.starts[self.fits.index(fit)]
            known = np.flatnonzero(~np.isnan(start))
            dynamics.start[0, known] = start[known]
            dynamics.start[1, known] = 0.0
            dynamics.follows[known] = -1
        return dynamics

    def read_states(self) -> Mapping[int, int]:
        """As in `HasStates`."""
        return {channel: channel for channel in range(len(self.schema.channels))}

    def outputs(self) -> VectorField:
        """As in `HasStates`."""
        return lambda time, states, drive: states[:, : len(self.schema.channels)]

    def jumps(self, state: Array) -> Array:
        """As in `HasStates`. Only a network has any."""
        form = self.fits[0].form
        scale = self.variables.scale
        if self.is_sparse:
            return np.zeros((form.moving, form.inputs))
        weights = self.served.weights[form.taped :][: form.size * form.inputs].reshape(form.size, form.inputs)
        of_channels = self.units.values(self.units.states(state[: form.channels]))[1]
        of_states = np.append(of_channels, scale[form.channels : form.moving])
        return weights[: form.moving] * of_states[:, None] / scale[form.moving :]

    def delayed_inputs(self) -> list[str]:
        """As in `HasStates`."""
        return []

    @cached_property
    def variables(self) -> wording.Variables:
        """The names and the units of the likeliest law."""
        return wording.Variables.of(self.fits[0].form, self.units, self.schema)

    @property
    def is_sparse(self) -> bool:
        """Whether the field is only a few terms, without a network."""
        return not self.fits[0].form.units

    @property
    def is_linear_system(self) -> bool:
        """Whether inputs drive it, and each of its laws is linear and the same for all series."""
        forms = [fit.form for fit in self.fits]
        is_linear = all(term.rank <= 1 for form in forms for term in form.terms)
        is_plain = not any(form.varies or form.second_order or form.units for form in forms)
        return bool(self.schema.roles.inputs) and is_linear and is_plain

    def in_words(self) -> str:
        form = self.fits[0].form
        if not self.is_sparse:
            return f"a neural field on {form.moving} states, {form.hidden} of them hidden"
        if self.is_linear_system:
            return "a linear system" + (
                f" with {form.hidden} hidden state{'s' * (form.hidden > 1)}" * bool(form.hidden)
            )
        return "a sparse law" + (", whose rates differ between series" if form.varies else "")

    @cached_property
    def served(self) -> Fit:
        """The likeliest law, with the what-if changes made."""
        weights = self.fits[0].weights.copy()
        weights[list(self.changes)] = list(self.changes.values())
        return dataclasses.replace(self.fits[0], weights=weights)

    def parts(self) -> tuple[Any, ...]:
        return (self, LawEstimates(self)) if self.is_sparse else (self,)

    def details(self) -> list[str]:
        if not self.is_sparse:
            return []
        as_good = [fit for fit, chance in zip(self.fits, self.chances) if chance >= ODDS_TO_BE_NAMED * self.chances[0]]
        laws = [
            wording.equations(fit, wording.Variables.of(fit.form, self.units, self.schema))
            for fit in (self.served, *as_good[1:])
        ]
        best, *others = ([f"d {identifier(name)}/dt = {text}" for name, text in law.items()] for law in laws)
        if self.schema.clock.calendar:
            best.append(f"time is in units of {self.schema.clock.spell(self.schema.time_unit)}")
        best += LawEstimates(self).estimates().in_words()
        if others:
            best.append(f"{len(others) + 1} laws fit about equally well, and forecasts mix them; the others are:")
        return best + [f"  {'; '.join(law)}" for law in others]

    @property
    def state_names(self) -> Sequence[Any]:
        return self.variables.names[: self.fits[0].form.moving]

    @property
    def feature_names(self) -> list[str]:
        form = self.fits[0].form
        return [*self.state_names, *(f"effect {number}" for number in range(form.size - form.moving))]

    def state_range(self) -> Array:
        hidden = np.outer([-2.0, 2.0], np.ones(self.fits[0].form.hidden))
        return self.in_users_units(np.hstack([self.units.span, hidden]))

    def in_users_units(self, states: Array) -> Array:
        """The `states` (points, states) of the likeliest law. Effects stay as they are."""
        form = self.fits[0].form
        result = states.copy()
        result[:, : form.moving] *= self.variables.scale[: form.moving]
        result[:, : form.channels] = self.units.values(states)[0]
        return result

    @property
    def components(self) -> int:
        return min(self.draws // DRAWS_PER_COMPONENT, MOST_COMPONENTS)

    def shares(self, draws: int) -> Array:
        """How many of so many draws each law gets, in pairs."""
        return 2 * np.diff(np.round(np.append(0, self.chances.cumsum()) * draws / 2)).astype(int)

    def _noise(self, fit: Fit, states: Array) -> Array:
        """The sensors' standard deviations (..., channels) at some `states`, on the law's scale."""
        dynamics = fit.dynamics(self.units)
        return np.hypot(dynamics.noise[0], dynamics.noise[1] * (states[..., : fit.form.channels] - dynamics.zero))

    def on_model_scale(self, fit: Fit, states: Array) -> tuple[Array, Array]:
        """The locations (..., channels) of some `states` (..., states), and the variances of readings about them."""
        signals, stretch = self.units.values(states)
        locations = []
        variances = []
        noise = stretch * self._noise(fit, states)
        for k, channel in enumerate(self.schema.channels):
            signal = signals[..., k]
            spread = noise[..., k]
            if channel.kind == "count":
                signal = np.maximum(signal, 0.1 * channel.shift)  # type: ignore[attr-defined]
                derivative = 1 / (channel.scale * (signal + spread))
            else:
                derivative = channel.derivative(np.maximum(np.abs(signal), spread))  # type: ignore[attr-defined]
            locations.append(channel.location_of(signal))
            variances.append((derivative * spread) ** 2)
        return np.stack(locations, -1), np.stack(variances, -1)

    def sensor_noise(self) -> Array:
        typical = np.array([channel.signal_at(np.array(0.0)) for channel in self.schema.channels])
        return np.sqrt(self.on_model_scale(self.fits[0], self.units.states(typical))[1])

    def vector_field(self) -> TapeField:
        """Its parameters are the weights on the law's own scale. A series' own effects are taken as 1."""
        form = self.fits[0].form
        _, centre, scale, tick = self.variables
        point = tape.variables(form.moving + form.inputs)
        weights = tape.variables(form.weights)
        linked = list(point)
        stretch = [tape.as_node(size / tick) for size in scale]
        for channel in np.flatnonzero(self.units.shift):
            shifted = (point[channel] + self.units.shift[channel]).clipped(self.units.shift[channel] / 10)
            linked[channel], stretch[channel] = Node(Operation.LOG, shifted), stretch[channel] * shifted
        scaled = [(node - middle) / size for node, middle, size in zip(linked, centre, scale)]
        states = [*scaled[: form.moving], *[tape.as_node(1)] * (form.size - form.moving)]
        rates = form.rates(
            states, scaled[form.moving :], weights, (self.units.centre.tolist(), self.units.scale.tolist())
        )
        if form.units:
            rates = [rate + added for rate, added in zip(rates, form.network(scaled, weights))]
        outputs = [rate * factor for rate, factor in zip(rates[: form.moving], stretch)]
        return TapeField(Tape.of(outputs, [Node(), *point, *weights]), self.served.weights)

    def torch_field(self) -> "FittedField":
        from latentdyn.models.fields.torch_tape import TapeModule

        return TapeModule(self.vector_field(), self.schema.drive_units()[0])

    def held_out(self, validation: Validation) -> HeldOut:
        return Model.held_out(dataclasses.replace(self, draws=FEW_DRAWS), validation)


class Followed(Posterior):
    """Paths of each law from its filtered state, in numbers that follow its chance."""

    model: Law

    @cached_property
    def _track(self) -> Track:
        return self.model.units.track(self.model.schema, self.panel)

    def draws(self, fit: Fit, count: int, rng: np.random.Generator | None = None) -> LawDraws:
        """So many draws under one of the laws."""
        root = np.zeros((len(fit.weights), 0)) if fit.root is None else fit.root
        model = self.model
        dynamics = self.model.dynamics(fit)
        if not model.is_sparse and model.discrepancy:
            dynamics = strays.with_doubt(dynamics, model.units)
        return LawDraws(
            dynamics, root, self._track, count, rng, model.changes, bool(model.changes) and not model.wanders
        )

    def excursions(self, query: Query) -> Array:
        """How far (paths, queries) some paths of the likeliest law lie beyond the data's range, in widths of it.

        One that has blown up lies infinitely far.
        """
        low, high = self.model.units.span
        states = self.draws(self.model.fits[0], 32).states(query)[..., : len(low)]
        beyond = np.maximum(low - states, states - high).clip(min=0) / (high - low + 1e-6)
        return np.where(np.abs(states) < BLOWN_UP / 2, beyond, np.inf).max(-1)

    def _drawn(self, query: Query, counts: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """The locations and the noise's variances (draws, queries, channels), from so many draws of each law."""
        model = self.model
        channels = len(self.model.schema.channels)
        fits = [(fit, count) for fit, count in zip(model.fits, counts) if count]
        states = np.concatenate([self.draws(fit, count, rng).states(query)[..., :channels] for fit, count in fits])
        if model.is_sparse:
            strayed = strays.of_sparse_law(states, model.units.span)
            if model.draws == LAW_DRAWS and (np.abs(np.median(states, 0)) > BLOWN_UP / 4).any():
                warn("the law blows up before some of these times, so its huge results there stand for infinity")
        else:
            bounds = strays.network_range(model.units.span, self._track, query)
            strayed = strays.outside(states, bounds)
            # A file of format 4 has no allowance for a wrong form, and holds its strays at the edge.
            unknown = strays.anywhere(bounds, len(states)) if model.discrepancy else states.clip(*bounds)
            states = np.where(strayed[..., None], unknown, states)
        by_law = np.split(states, np.cumsum([count for _, count in fits])[:-1])
        parts = [model.on_model_scale(fit, drawn) for (fit, _), drawn in zip(fits, by_law)]
        location, variance = map(np.concatenate, zip(*parts))
        if not strayed.any():
            return location, variance
        chosen = strays.stand_ins(strayed)[..., None]
        return np.take_along_axis(location, chosen, 0), np.take_along_axis(variance, chosen, 0)

    def _widening(self, query: Query, location: Array) -> tuple[Array, Array]:
        """The calibration's factor and the discrepancy's standard deviation, each (queries, channels).

        The factor only widens. It fades as the draws of the `location` (draws, queries, channels) spread as far as the
        data do, so that a long run keeps to its attractor.
        """
        model = self.model
        panel = self.panel
        variance = location.var(0)
        first = panel.offsets[query.series]
        last = panel.last_rows(query.series)
        after = panel.first_after(query.series, query.time if query.origin is None else query.origin)
        since = np.abs(query.time - panel.time[np.maximum(after - 1, first)])
        until = panel.time[np.minimum(after, last)] - query.time
        in_gap = (after > first) & (after <= last) & (query.origin is None)
        distance = np.where(in_gap, since * until / np.where(in_gap, since + until, 1), since)
        excess = np.maximum(model.calibration.factor(distance, in_gap) - 1, 0)
        factor = 1 + excess[:, None] * (1 - 2 * variance).clip(min=0)
        if model.discrepancy is None or not model.discrepancy.rates.any():
            return factor, np.zeros_like(factor)
        leads = Leads(query.series, query.time - distance, query.time)
        return factor, model.discrepancy.deviations(model.schema, panel, leads, np.median(location, 0), variance)

    def marginals(self, query: Query) -> Predicted:
        """The draws are sorted into equal shares, and each share becomes a Gaussian."""
        model = self.model
        size = max(fit.form.size for fit in self.model.fits)
        counts = model.shares(model.draws)
        result = np.zeros((4, model.components, len(query.time), len(model.schema.channels)))
        order = np.lexsort((query.time, query.series))
        for part in np.array_split(order, -(-len(order) * size * model.draws // SIMULATED_STATES)):
            location, noise = self._drawn(query.where(part), counts, None)
            factor, deviation = self._widening(query.where(part), location)
            ranks = np.argsort(location, 0)
            location, noise = (
                np.take_along_axis(table, ranks, 0).reshape(model.components, -1, *ranks.shape[1:])
                for table in (location, noise)
            )
            middle = np.median(location, (0, 1))
            white = noise.mean(1)
            centres = middle + factor * (location.mean(1) - middle)
            result[:, :, part] = (
                np.isfinite(centres) / model.components,
                centres,
                factor**2 * (location.var(1) + white) + deviation**2,
                factor**2 * white,
            )
        return Predicted(*np.nan_to_num(result)).with_usual_spread()

    def expected(self, query: Query) -> Predicted:
        """A law knows nothing of a series before its first row, so that row is judged by the fitted path."""
        model = self.model
        fit = self.model.fits[0]
        location, noise = model.on_model_scale(fit, self.draws(fit, 1).states(query))
        about_path = Predicted(np.ones_like(noise), location, noise, noise)
        if not model.wanders:
            return about_path
        foreseen = super().expected(query)
        is_first = (query.time <= self.panel.time[self.panel.offsets[query.series]])[:, None]
        about_path = about_path._replace(weight=about_path.weight / model.components)
        return Predicted(*(np.where(is_first, first, later) for first, later in zip(about_path, foreseen)))

    def paths(self, query: Query, sampling: Sampling) -> Paths:
        rng = sampling.rng
        location, noise = self._drawn(query, rng.multinomial(sampling.paths, self.model.chances), rng)
        usual = self._drawn(query, self.model.shares(FEW_DRAWS), None)[0]
        factor, deviation = self._widening(query, usual)
        middle = np.median(usual, 0)
        location = middle + factor * (location - middle)
        if deviation.any() and not sampling.without_data:
            series = np.unique(query.series, return_inverse=True)[1]
            location += deviation * rng.standard_normal((sampling.paths, series.max() + 1, noise.shape[2]))[:, series]
        drawn = Predicted(*np.array([np.ones_like(noise), location, factor**2 * noise, factor**2 * noise])[:, None])
        return Paths(drawn, special.ndtr(white_noise(query, noise.shape, rng)))

    def _likeliest(self, query: Query) -> Array:
        """The states (queries, states) of the likeliest law, with the moving ones in the user's units."""
        return self.model.in_users_units(self.draws(self.model.fits[0], 1).states(query)[0])

    def states(self, query: Query) -> Array:
        return self._likeliest(query)[:, : len(self.model.state_names)]

    def features(self) -> Array:
        """The last state of each series, with its own effects."""
        return self._likeliest(self.last_readings())
