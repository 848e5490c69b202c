"""The terms that may complete typed equations. They are those of a sparse law, in the states and the drive."""

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from latentdyn.errors import DataError
from latentdyn.io.text import identifier
from latentdyn.models.fields import expression, returned
from latentdyn.models.fields.discovered import forms
from latentdyn.models.fields.discovered.factors import PARAMETRIC
from latentdyn.models.fields.discovered.forms import Form, Term
from latentdyn.models.fields.discovered.units import LawUnits, scales_of, time_scale_of
from latentdyn.models.fields.discovered.wording import Variables
from latentdyn.models.fields.stated.coordinates import Coordinates
from latentdyn.models.fields.stated.guess import Guess
from latentdyn.models.fields.stated.taped import TapedSystem

Array = np.ndarray
MOST_VARIABLES = 12  # states and columns, whose products a search can go through in seconds


class MissingTerm(NamedTuple):
    """A term for the rate of a `state`, as a `tree` with its weight in it.

    Attributes:
        weight: The name of that parameter.
        unit: The weight with which the term would move its state much within the time scale of the readings.
        constants: The starting values of the term's other parameters, by name.
    """

    state: str
    tree: ast.expr
    weight: str
    unit: float
    constants: dict[str, float]


@dataclass(frozen=True, eq=False)
class Library:
    """The `candidates` for the equations of a `base` guess, and the same as the `terms` of a law."""

    base: Guess
    terms: list[Term]
    candidates: list[MissingTerm]

    @classmethod
    def of(cls, base: Guess, path: Array, drive: Array) -> "Library":
        """For states that take a `path` (points, states) under a `drive` (segments, columns). Doses get no terms."""
        system = taped(base)
        schema = system.schema
        text = system.text
        own = {*text.rates, *text.parameters, *text.named, "t", "pi"}
        inputs = {
            name: column
            for name, column in zip(schema.drive_names, drive.T)
            if np.ptp(column) > 0 and identifier(name) not in own
        }
        if len(system.states) + len(inputs) > MOST_VARIABLES:
            raise DataError(
                f"terms can be found in at most {MOST_VARIABLES} states, inputs and covariates; write them out, or "
                "give remainder=True in place of '...'"
            )
        centre, scale = scales_of([*path.T, *inputs.values()], centred=False)
        span = (np.quantile(path, [0.005, 0.995], 0) - centre[: path.shape[1]]) / scale[: path.shape[1]]
        units = LawUnits(centre, scale, np.zeros(path.shape[1]), span, span, time_scale_of(schema))
        all_terms = forms.library(Form(len(system.states), len(inputs)), units)
        terms = [term for term in all_terms if system.states[term.target] in text.open_rates]
        # The states are spelled by place, because their own names may be words that Python does not take.
        names = [*system.states, *map(identifier, inputs)]
        variables = Variables([f"v{place}" for place in range(len(names))], centre, scale, system.clock[1])
        meanings = {spelling: ast.Name(name) for spelling, name in zip(variables.names, names)}
        new_names = returned.unused_names([*own])
        candidates = []
        for term in terms:
            constants = {factor: next(new_names) for factor in term.factors if factor.kind in PARAMETRIC}
            product, multiple = variables.product(term.factors, constants)
            weight = next(new_names)
            tree = ast.parse(f"{weight}*{product}" if product else weight, mode="eval").body
            candidates.append(
                MissingTerm(
                    state=system.states[term.target],
                    tree=expression.replaced(tree, lambda node: meanings.get(getattr(node, "id", ""))),
                    weight=weight,
                    unit=scale[term.target] / (multiple * variables.tick * units.time_scale),
                    constants={
                        name: variables.parameter(factor, factor.start)[0] for factor, name in constants.items()
                    },
                )
            )
        return cls(base, terms, candidates)

    def guess(self, chosen: Sequence[int], values: Mapping[str, float], guarded: bool = False) -> Guess:
        """The equations with some terms, whose weights come first among the unknowns, in their own `unit`s.

        `values` holds those of any unknowns, by the names that `values_of` gives. Other weights start at 0. If
        the terms are `guarded`, none gives NaN where a state is negative, which would spoil all the others.
        """
        system = taped(self.base)
        candidates = [self.candidates[place] for place in chosen]
        rates = dict(system.text.rates)
        for state in system.text.open_rates:
            known = [(sign, term) for sign, term in expression.terms(rates[state].tree) if ast.unparse(term) != "0"]
            trees = (candidate.tree for candidate in candidates if candidate.state == state)
            found = [(1, expression.replaced(tree, _guard) if guarded else tree) for tree in trees]
            rates[state] = rates[state]._replace(tree=_balanced([*known, *found]))
        weights = {candidate.weight: 0.0 for candidate in candidates}
        constants = {name: start for candidate in candidates for name, start in candidate.constants.items()}
        starts = weights | constants | values_of(self.base, self.base.x)
        starts = {name: float(values.get(name, start)) for name, start in starts.items()}
        parameters = {name: starts[name] for name in (*weights, *constants, *system.text.parameters)}
        text = dataclasses.replace(system.text, rates=rates, parameters=parameters, open_rates=())
        added = len(weights) + len(constants)
        base = self.base.coordinates
        coordinates = Coordinates(
            low=np.append(np.full(added, -np.inf), base.low),
            high=np.append(np.full(added, np.inf), base.high),
            size=np.array([*(own.unit for own in candidates), *(abs(k) / 2 for k in constants.values()), *base.size]),
            linear=np.append(np.arange(added) < len(weights), base.linear),
        )
        return Guess(system.with_text(text), coordinates, coordinates.of(np.array(list(starts.values()))))


def taped(guess: Guess) -> TapedSystem:
    """The system of a guess of typed equations."""
    return cast(TapedSystem, guess.system)


def values_of(guess: Guess, x: Array) -> dict[str, float]:
    """The unknowns at some coordinates, by their names in the text."""
    system = taped(guess)
    names = [*system.text.parameters, *system.names[len(system.parameters) :]]
    return dict(zip(names, guess.coordinates.values(x).tolist()))


def _guard(node: ast.expr) -> ast.expr | None:
    if not isinstance(node, ast.Call) or expression.called(node) not in ("log", "sqrt"):
        return None
    return ast.Call(node.func, [ast.Call(ast.Name("maximum"), [node.args[0], ast.Constant(1e-300)], [])], [])


def _balanced(terms: list[tuple[int, ast.expr]]) -> ast.expr:
    """The sum of some terms. That of a whole library is bracketed, so that it does not nest too deeply to be walked."""
    if len(terms) <= expression.DEEPEST // 2:
        return expression.summed(terms)
    return ast.BinOp(_balanced(terms[: len(terms) // 2]), ast.Add(), _balanced(terms[len(terms) // 2 :]))
