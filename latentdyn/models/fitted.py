"""From the training data to the served model: which candidates a call tries, and how the winner did."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.cuts import rivals
from latentdyn.cuts.sampling import holds_out_series
from latentdyn.models.base import Model
from latentdyn.models.laws import neural
from latentdyn.models.laws.sparse import SparseLaw
from latentdyn.models.select import Candidate, Gain, Result, select
from latentdyn.models.structural.fit import StructuralFit, structural_of
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.storage.codec import UNSAVED
from latentdyn.training import distributed

FEW_ROWS = 1500  # On a shorter record without inputs, held-out rows are too few to show what networks add.


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The served `model`, and the account of its fit.

    Attributes:
        habits: The reading options of the training data, which later data are read with too.
        validation: The held-out error of the model and of its simple rivals.
        checked: The longest lead, in model time, at which forecasts were compared with readings.
        over: By candidate that lost, the winner's gain on it.
        gains: By column, the share by which the model lowers the structural model's held-out loss.
        history: The training loss and the validation score by member and step.
        complete: False if Ctrl-C ended the fit.
        evaluations: Of the dynamics, in training.
    """

    model: Model
    habits: Mapping[str, Any]
    validation: Mapping[str, float]
    checked: float
    over: Mapping[str, Gain] = field(default_factory=dict)
    gains: Mapping[str, float] = field(default_factory=dict)
    history: pd.DataFrame = field(metadata=UNSAVED)
    complete: bool = field(default=True, metadata=UNSAVED)
    evaluations: Evaluations = field(default_factory=Evaluations, metadata=UNSAVED)


def candidates(training: Training) -> Iterator[Candidate]:
    """What the settings and the data allow, with the one that wins a tie first. Each is imported when it is reached."""
    spec, schema = training.spec, training.schema
    if spec.equations is not None:
        from latentdyn.models.equations.fit import candidate

        yield candidate(training) or next(_networks(training, ["bare"]))
        return
    if spec.discover:
        yield SparseLaw(training)
        return
    shaped = spec.latent_size or spec.decoder or spec.encoder != "ode-rnn"
    if spec.background is not None or spec.variant == "elbo":
        if spec.variant == "sde" and not (spec.background or shaped or spec.steps or distributed.size() > 1):
            yield SparseLaw(training)
        yield from _networks(training, ["background" if spec.background else "bare"])
        return
    # Bare dynamics also hold over many leads, so they win a tie on held-out series, and where inputs drive the data.
    # Any other long record drifts out of the range that its blocks can test, so there the structural basis wins it.
    many_series = holds_out_series(training.panel)
    driven = bool(schema.drive.scale)
    bases = (
        ["background"]
        if schema.roles.events
        else ["bare", "background"]
        if many_series or driven
        else ["background", "bare"]
    )
    if shaped:
        yield from _networks(training, bases)
        yield StructuralFit(training)
        return
    yield StructuralFit(training)
    if distributed.size() == 1 and not (spec.steps or training.solver):
        yield SparseLaw(training)
        if neural.may_suit(training):
            yield neural.NeuralField(training)
    switching = any(channel.kind == "on_off" for channel in schema.channels)  # A linear filter only approximates it.
    enough = many_series or driven or switching or max(distributed.gather(len(training.panel.time))) > FEW_ROWS
    if spec.steps or spec.thorough or (enough and schema.roles.targets != schema.roles.events):
        yield from _networks(training, bases)


def _networks(training: Training, bases: list[str], start: Model | None = None) -> Iterator[Candidate]:
    from latentdyn.models.neural.bases import Bare, OnBackground
    from latentdyn.models.neural.fit import Networks

    return (Networks(training, Bare() if basis == "bare" else OnBackground(), start) for basis in bases)


def _continued(training: Training, start: Model) -> Candidate:
    """The candidate that fits a model further."""
    model: Any = getattr(start, "readings", start)
    if model.kind == "structural":
        return StructuralFit(training, model)
    if model.kind == "law":
        return (SparseLaw if model.is_sparse else neural.NeuralField)(training, model)
    if model.kind == "neural":
        return next(_networks(training, [model.ensemble.design.basis.kind], model))
    from latentdyn.models.equations.fit import candidate

    return candidate(training, model)


def fit(training: Training, habits: Mapping[str, Any], start: Model | None) -> Fitted:
    """The best model of the training data, or a model to `start` from fitted further."""
    entrants = candidates(training) if start is None else iter([_continued(training, start)])
    if (checkpoint := training.checkpoint_file()) and (stored := checkpoint.stored()):
        entrants = (candidate for candidate in entrants if candidate.name == stored[0]["choice"])
    result, over, complete = select(entrants)
    model = result.model
    if complete and training.schema.roles.events and training.spec.variant != "elbo":
        from latentdyn.models.events.fitting import fit_point_process
        from latentdyn.models.events.model import EventModel, PointProcess

        process, complete = fit_point_process(training, start.part(PointProcess) if start else None)
        model = EventModel(schema=model.schema, readings=model, process=process)
    shared: dict[str, Any] = {"history": result.history, "evaluations": result.evaluations}
    return Fitted(model=model, habits=habits, over=over, complete=complete, **shared, **_judged(training, result))


def _judged(training: Training, result: Result) -> dict[str, Any]:
    """The `validation`, the lead that was `checked` and the `gains` of a result."""
    if result.validation:
        return {"validation": result.validation, "checked": np.inf}
    schema, errors, losses, leads = training.schema, [], [], [0.0]
    column = np.array([number for number, (_, channels) in enumerate(schema.by_reading()) for _ in channels])
    for validation, served in result.cells:
        alone = structural_of(training).held_out(validation)
        forecasts = served.where(served.forecast)
        by_rival = rivals.errors(forecasts, validation.panel, schema.plan)
        errors.append({"model": forecasts.errors(), **by_rival, "background": alone.where(alone.forecast).errors()})
        losses.append([np.bincount(column[cells.channel], cells.losses(), column[-1] + 1) for cells in (served, alone)])
        leads.append(float(served.distance[~served.in_gap].max(initial=0)))
    if not (errors := distributed.joined_lists(errors)):
        return {"validation": {}, "checked": 0.0}
    by_name = {name: np.concatenate([part[name] for part in errors]) for name in errors[0]}
    served_loss, alone_loss = np.sum(distributed.joined_lists(losses), 0)
    gains = (1 - served_loss / np.where(alone_loss, alone_loss, np.nan)) * (result.model.kind != "structural")
    return {
        "validation": {name: float(error.mean()) for name, error in by_name.items() if len(error)},
        "checked": max(distributed.joined_lists(leads)),
        "gains": dict(zip(schema.roles.targets, gains.tolist())),
    }
