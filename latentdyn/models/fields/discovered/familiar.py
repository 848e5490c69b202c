"""The laws that textbooks teach. They are likelier beforehand than other sets of terms, which matters on few rows."""

from collections.abc import Iterator, Mapping

from latentdyn.models.fields.discovered import factors as kinds
from latentdyn.models.fields.discovered.forms import Factor, Form, Term

Familiar = Mapping[Term, int]  # by term, the sign that its weight must have, or 0 for either


def familiar_laws(base: Form) -> list[Familiar]:
    """Those with the states of the `base` form. Inputs are left to the search."""
    if base.second_order and base.channels == 1:
        return list(_oscillators_and_compartments())
    if base.hidden or base.channels > 2:
        return []
    return list(_curves() if base.channels == 1 else _pairs())


def _term(target: int, *variables: int) -> Term:
    """A product of plain variables."""
    return Term(target, tuple(Factor(kinds.PLAIN, variable) for variable in variables))


def _curves() -> Iterator[Familiar]:
    constant = _term(0)
    linear = _term(0, 0)
    square = _term(0, 0, 0)
    yield {constant: 0}  # a straight line
    yield {linear: 0}  # exponential growth or decay
    yield {constant: 0, linear: -1}  # relaxation, as in Newton's law of cooling
    yield {square: -1}  # a reaction of the second order
    yield {linear: 1, square: -1}  # logistic growth
    yield {linear: 0, Term(0, (Factor(kinds.PLAIN, 0), Factor(kinds.LOG, 0))): -1}  # Gompertz's growth


def _oscillators_and_compartments() -> Iterator[Familiar]:
    """State 0 is the channel, and state 1 its rate. A damped oscillator has the terms of two compartments."""
    spring = _term(1, 0)
    gravity = Term(1, (Factor(kinds.SINE, 0),))
    viscous = _term(1, 1)
    quadratic = Term(1, (Factor(kinds.PLAIN, 1), Factor(kinds.ABSOLUTE, 1)))
    dry = Term(1, (Factor(kinds.SIGN, 1),))
    for force in (spring, gravity):
        for rest in ({}, {_term(1): 0}):
            yield {force: -1, **rest}
            for friction in (viscous, quadratic, dry):
                yield {force: -1, friction: -1, **rest}


def _pairs() -> Iterator[Familiar]:
    growth = (_term(0, 0), _term(1, 1))
    crowding = (_term(0, 0, 0), _term(1, 1, 1))
    meeting = _term(0, 0, 1), _term(1, 0, 1)
    for first, second in ((0, 1), (1, 0)):
        yield {growth[first]: 1, meeting[first]: -1, growth[second]: -1, meeting[second]: 1}  # Lotka and Volterra
        yield {growth[first]: -1, _term(second, first): 1, growth[second]: -1}  # consecutive reactions
    yield {growth[0]: -1, growth[1]: -1, _term(0, 1): 1, _term(1, 0): 1}  # two compartments
    yield dict.fromkeys(growth, 1) | dict.fromkeys(crowding + meeting, -1)  # competition
