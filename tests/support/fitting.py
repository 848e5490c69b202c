"""Short ways to a fit, and to a fit whose candidates are chosen."""

from unittest import mock

import latentdyn as ld
from latentdyn.data.sources import open_source
from latentdyn.models import entrants
from latentdyn.models.fields.discovered.linear import LinearSystem
from latentdyn.models.structural.fit import StructuralFit
from latentdyn.models.training import Training
from latentdyn.models.weighing import Weighed
from latentdyn.schema.schema import Schema


def fit_among(candidates, model, data):
    """The fit whose race has only these `candidates`, each of which is made from the training data."""
    with mock.patch.object(entrants, "candidates", lambda training: (make(training) for make in candidates)):
        return model.fit(data)


def fit_only(candidate, model, data):
    return fit_among([candidate], model, data)


def training_of(table, **settings):
    """What the candidates of a fit with these settings are made from."""
    model = ld.LatentODE(**settings)
    records, spec = open_source(table).records, model._spec()
    schema = Schema.fit(records, spec.columns)
    return Training.of(spec, schema, records, False, solver=None, progress=False, checkpoint=lambda _: None)


def linear(training):
    return Weighed(training, [LinearSystem(training, contested=False)])


def structural(training):
    return Weighed(training, [StructuralFit(training)])


def typed(text, table, kind=ld.LatentODE, **settings):
    """The fit of equations that are typed as `text`, with Gaussian noise unless the settings say otherwise."""
    return kind(dynamics=text, **{"likelihood": "gaussian"} | settings).fit(table)
