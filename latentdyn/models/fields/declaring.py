"""From the setting `dynamics` to the equations that it states."""

import copy
from collections.abc import Mapping
from typing import Any, NoReturn

from latentdyn.errors import DataError
from latentdyn.models.fields import returned
from latentdyn.models.fields.stated.declared import Equations
from latentdyn.models.fields.stated.typed import TypedEquations
from latentdyn.models.fields.text import NO_SBML, SBML


def equations_of(dynamics: Any, **settings: Any) -> Equations:
    """From text, a mapping of rates or a torch module, and the other `settings`. Only a module loads torch."""
    if isinstance(dynamics, str | Mapping):
        return TypedEquations.of(dynamics if isinstance(dynamics, str) else returned.text_of(dynamics), **settings)
    from latentdyn.models.fields.stated.module import ModuleEquations

    return ModuleEquations(module=copy.deepcopy(dynamics), **settings)


def refuse_path(path: str) -> NoReturn:
    """Say what to give in place of a file's name."""
    raise DataError(NO_SBML if SBML.match(path) else "dynamics takes the text itself; give path.read_text()")
