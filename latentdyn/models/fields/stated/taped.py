"""`TapedSystem`: typed equations, compiled to tapes."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.errors import DataError
from latentdyn.io.text import identifier
from latentdyn.models.fields import expression, tape
from latentdyn.models.fields.interpreter import Operation
from latentdyn.models.fields.lowering import Scope, value_of
from latentdyn.models.fields.solver.layout import Program
from latentdyn.models.fields.stated.compiled_flow import CompiledFlow
from latentdyn.models.fields.stated.flow import Flow
from latentdyn.models.fields.stated.segments import Segments
from latentdyn.models.fields.stated.system import System
from latentdyn.models.fields.tape import Node, Tape, TapeField, as_node, columns
from latentdyn.models.fields.text import Expression, Text
from latentdyn.solver_settings import Evaluations, Solver
from latentdyn.storage.codec import UNSAVED

if TYPE_CHECKING:
    from latentdyn.nn.fitted import FittedField

Array = np.ndarray
SECONDS_PER_INSTRUCTION = 4e-10  # in one lane, roughly
INSTRUCTIONS_PER_CALL = 100  # what any evaluation costs beside its own instructions


def meant_by(name: str, column_names: Sequence[str]) -> list[int]:
    """The places of the columns that a name in the text may mean."""
    return [place for place, column in enumerate(column_names) if name in (column, identifier(column))]


class TapeVariables(NamedTuple):
    """Those of a tape, in their order. `drives` has a copy of the drive for each dead time, of which the first is 0."""

    time: Node
    states: list[Node]
    drives: list[list[Node]]
    unknowns: list[Node]

    def tape(self, outputs: Sequence[Node]) -> Tape:
        """The tape of some outputs."""
        drives = [column for drive in self.drives for column in drive]
        return Tape.of(outputs, [self.time, *self.states, *drives, *self.unknowns])


@dataclass(frozen=True, kw_only=True, eq=False)
class TapedSystem(System):
    """Terms that the `text` leaves to be found count as 0."""

    text: Text = dataclasses.field(metadata=UNSAVED)

    def with_text(self, text: Text) -> "TapedSystem":
        """The system of another text with the same states and columns."""
        equations = dataclasses.replace(self.equations, text=text)  # type: ignore[call-arg]
        return dataclasses.replace(self, equations=equations, text=text)

    def started(self, start: Array, at_first_row: bool) -> System:
        system = self.with_text(dataclasses.replace(self.text, at_zero=())) if at_first_row else self
        return dataclasses.replace(system, start=start)

    @property
    def delayed_inputs(self) -> list[str]:
        return list(self.text.delays)

    @cached_property
    def starting_values(self) -> dict[str, Array]:
        return dict(zip(self.equations.parameters, map(np.array, self.text.parameters.values())))

    def number_at_start(self, name: str) -> float:
        start = self.text.starts.get(name)
        return 0.0 if start is None or set(start.names) - {"pi"} else value_of(start.tree)

    def fitted_text(self, values: Array) -> Text:
        return dataclasses.replace(self.text, parameters=dict(zip(self.text.parameters, values.tolist())))

    @cached_property
    def reads_time(self) -> bool:
        return 0 in self._field.used

    @cached_property
    def _lags(self) -> dict[str, Expression]:
        """The distinct dead times, by their text."""
        return {expression.spelled(lag.tree): lag for _, lag in self.text.delays.values()}

    def _variables(self, with_lags: bool = True) -> TapeVariables:
        drives = [tape.variables(self.schema.drive_size) for _ in range(1 + (len(self._lags) if with_lags else 0))]
        return TapeVariables(Node(), tape.variables(len(self.states)), drives, tape.variables(self.weights.stop))

    def _columns(self, nodes: Sequence[Node], column_names: Sequence[str]) -> dict[str, Node]:
        """The nodes of some columns under each name that may mean them."""
        return {name: node for column, node in zip(column_names, nodes) for name in (column, identifier(column))}

    def _scope(self, variables: TapeVariables, states: Sequence[Node], typical: Scope | None = None) -> Scope:
        """The names that do not need defining. Without a copy of the drive for its lag, an input acts at once."""
        drive_names = self.schema.drive_names
        lags = list(self._lags)
        names = self._columns(variables.drives[0], drive_names)
        names |= {"t": variables.time, **dict(zip(self.states, states))}
        names |= dict(zip(self.text.parameters, variables.unknowns))
        delayed = {}
        for call, (name, lag) in self.text.delays.items():
            copy = min(1 + lags.index(expression.spelled(lag.tree)), len(variables.drives) - 1)
            delayed[call] = variables.drives[copy][meant_by(name, drive_names)[0]]
        return Scope(names, delayed, typical, set(self.states))

    def _nodes(self, scope: Scope, parts: Sequence[Expression]) -> list[Node]:
        for name, part in self.text.needed(parts).items():
            scope.define(name, part.tree)
        return [scope.node(part.tree) for part in parts]

    def _bounded(self, variables: TapeVariables) -> list[Node]:
        return [state.clipped(*bounds) for state, bounds in zip(variables.states, self.state_bounds.T)]

    def _rates(self, variables: TapeVariables, typical: Scope | None = None) -> list[Node]:
        states = self._bounded(variables)
        rates = self._nodes(self._scope(variables, states, typical), list(self.text.rates.values()))
        if not self.equations.remainder:
            return rates
        return [rate + added for rate, added in zip(rates, self._added(variables, states))]

    def _added(self, variables: TapeVariables, states: Sequence[Node]) -> list[Node]:
        """What the remainder adds to each rate."""
        centre, spread, layer, bias, pace = self.remainder
        point = [
            (node - middle) * (1 / size) for node, middle, size in zip([*states, *variables.drives[0]], centre, spread)
        ]
        totals = (
            tape.total([own, *(node * weight for node, weight in zip(point, row))]) for own, row in zip(bias, layer.T)
        )
        units = [*(Node(Operation.TANH, total) for total in totals), as_node(1.0)]
        weights = iter(variables.unknowns[self.weights])
        return [tape.total(next(weights) * unit for unit in units) * own for own in pace]

    @cached_property
    def program(self) -> Program:
        """The rates as the compiled solver takes them."""
        variables = self._variables()
        # Unequal shares of their sizes keep the difference of two typical states from being 0.
        typical = np.linspace(0.53, 0.87, len(self.sizes)) * self.sizes
        rates = self._rates(variables, self._scope(variables, [as_node(value) for value in typical]))
        lags = self._nodes(self._scope(variables, variables.states), list(self._lags.values()))
        return Program.of(variables.tape([*rates, as_node(0.0), *lags]), len(self.states))

    @cached_property
    def _field(self) -> Tape:
        """The rates, with each input acting at once."""
        variables = self._variables(with_lags=False)
        return variables.tape(self._rates(variables))

    @cached_property
    def _delayed_field(self) -> Tape:
        variables = self._variables()
        return variables.tape(self._rates(variables))

    @cached_property
    def _dead_times(self) -> Tape:
        variables = self._variables(with_lags=False)
        return variables.tape(self._nodes(self._scope(variables, variables.states), list(self._lags.values())))

    @cached_property
    def _readings(self) -> Tape:
        return self._tape_of_readings(self._variables())

    def _tape_of_readings(self, variables: TapeVariables) -> Tape:
        scope = self._scope(variables, variables.states)
        named = [source for source in self.sources if source in self.text.named]
        read = scope.names | dict(zip(named, self._nodes(scope, [self.text.named[name] for name in named])))
        return variables.tape([read[source] for source in self.sources])

    @cached_property
    def _starts(self) -> Tape:
        """The starts, from the first values of their columns, the first drive and the unknowns."""
        start_names = self.schema.roles.starts or []
        firsts, drive, unknowns = map(tape.variables, (len(start_names), self.schema.drive_size, self.weights.stop))
        names = self._columns(drive, self.schema.drive_names) | self._columns(firsts, start_names)
        starts = {f"{self.states[k]}(0)": node for k, node in zip(self.open_starts, unknowns[len(self.parameters) :])}
        starts |= {f"{name}(0)": as_node(value) for name, value in self.set_starts.items()}
        scope = Scope(names | dict(zip(self.text.parameters, unknowns)), starts)
        for name, part in self.text.named_in_starts.items():
            scope.define(name, part.tree)
        for name in self.text.starts_in_order():
            starts.setdefault(f"{name}(0)", scope.node(self.text.starts[name].tree))
        return Tape.of([starts[f"{name}(0)"] for name in self.states], [*firsts, *drive, *unknowns])

    def first_states(self, panel: Panel, segments: Segments, values: Array) -> Array:
        given = [*columns(self.start_columns(panel)), *columns(segments.drive[segments.first]), *columns(values)]
        return np.broadcast_to(self._starts(given), (*values.shape[:2], len(self.states)))

    def _point(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> list[Array]:
        """The values of the `TapeVariables`, from arrays that broadcast against the `states` (..., states)."""
        before = [self.own_time(time), *columns(states)]
        drive = columns(segments.drive_at(series, time))
        if self._lags:
            for lag in columns(self._dead_times([*before, *drive, *columns(values)])):
                drive += columns(segments.drive_at(series, time - lag / self.clock[1]))
        return [*before, *drive, *columns(values)]

    def functions(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> Array:
        return self._readings(self._point(values, segments, series, time, states))

    def jacobians(self, values: Array, segments: Segments, series: Array, time: Array, states: Array) -> Array:
        """The derivatives (..., states, states) of the rates in the states. The arguments are as in `signals`."""
        return self._delayed_field.jacobians(
            self._point(values, segments, series, time, states), 1, 1 + len(self.states)
        )

    def flow(self, panel: Panel, solver: Solver | None, counter: Evaluations) -> Flow:
        segments = self._segments(panel)
        if solver is None:
            return CompiledFlow(self, segments, counter)
        if self._lags:
            raise DataError("solver= does not go with a dead time; leave it out")
        from latentdyn.models.fields.stated.torch_flow import TorchFlow

        return TorchFlow(self, segments, solver, counter)

    def _segments(self, panel: Panel) -> Segments:
        """The panel's segments, from time 0 if the starts hold there. Dates have no such time."""
        segments = Segments.of(self.schema, panel)
        text = self.text
        plan = self.schema.plan
        zero = plan.model_time(np.zeros(1))[0]
        first = segments.starts.time[segments.first]
        if not text.at_zero or self.schema.clock.calendar or (first == zero).all():
            return segments
        is_driven = np.zeros(len(first), bool)
        is_driven[segments.series[(segments.drive != segments.drive[segments.first[segments.series]]).any(1)]] = True
        obstacles = {
            "its rows begin before that": first < zero,
            "its inputs are not known from then on": (first > zero) & is_driven,
            "other starts hold at its first row": (first > zero) & (len(text.starts) > len(text.at_zero)),
        }
        for obstacle, applies in obstacles.items():
            if applies.any():
                name = text.at_zero[0]
                time = plan.origin + plan.unit * first[applies][0]
                remedy = "drop its earlier rows" if time < 0 else "add a row at time 0"
                raise DataError(
                    f"{name}(0) holds at time 0, but a series has its first row at {time:.6g}, and {obstacle}; write "
                    f"{name}(start) for a start at the first row, or {remedy}"
                )
        return segments.reaching_back(zero)

    def seconds_per_evaluation(self, solver: Solver | None) -> float:
        instructions = len(self.program.moving) + len(self.states) ** 2
        if solver is not None:
            from latentdyn.models.fields.stated.torch_flow import SECONDS_PER_CALL

            return SECONDS_PER_CALL
        return SECONDS_PER_INSTRUCTION * (instructions + INSTRUCTIONS_PER_CALL) * (self.weights.stop + 4)

    def torch_rates(self, values: Any) -> Any:
        from latentdyn.models.fields import torch_tape

        return functools.partial(torch_tape.rates, self._field, parameters=values)

    def vector_field(self, values: Array) -> TapeField:
        return TapeField(self._field, values)

    def outputs(self, values: Array) -> TapeField:
        return TapeField(self._tape_of_readings(self._variables(with_lags=False)), values)

    def remainder_field(self, values: Array) -> TapeField:
        variables = self._variables(with_lags=False)
        return TapeField(variables.tape(self._added(variables, variables.states)), values)

    def torch_field(self, values: Array) -> "FittedField":
        from latentdyn.models.fields.torch_tape import TapeModule

        return TapeModule(self.vector_field(values), self.schema.drive_units()[0])
