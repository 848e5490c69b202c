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
from latentdyn.models.laws.setting import is_seasonal
from latentdyn.models.laws.sparse import SparseLaw
from latentdyn.models.select import Candidate, Gain, Result, select
from latentdyn.models.structural.fit import StructuralFit, structural_of
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.storage.codec import UNSAVED
from latentdyn.training import distributed

# On a shorter record without inputs, held-out rows are too few to show what networks add. To seasons they add less.
FEW_ROWS, FEW_SEASONAL_ROWS = 1500, 4000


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
    spec = training.spec
    shaped = spec.latent_size or spec.decoder or spec.encoder != "ode-rnn"
    takes_laws = distributed.size() == 1 and not (shaped or spec.steps or training.solver)
    if spec.equations is not None:
        from latentdyn.models.equations.fit import candidate

        yield candidate(training) or next(_networks(training, ["bare"]))
    elif spec.discover:
        yield SparseLaw(training)
    elif spec.background is not None or spec.variant == "elbo":
        if takes_laws and spec.variant == "sde" and not spec.background:
            yield SparseLaw(training)
        yield from _networks(training, ["background" if spec.background else "bare"])
    elif shaped:
        yield from _networks(training, _bases(training))
        yield StructuralFit(training)
    else:
        yield StructuralFit(training)
        if takes_laws:
            yield SparseLaw(training)
        if takes_laws and neural.may_suit(training):
            yield neural.NeuralField(training)
        if spec.steps or spec.thorough or _networks_may_gain(training):
            yield from _networks(training, _bases(training))


def _networks_may_gain(training: Training) -> bool:
    """Whether the data hold something that the structural model lacks, or are enough to show a small gain."""
    schema, rows = training.schema, max(distributed.gather(len(training.panel.time)))
    if schema.roles.targets == schema.roles.events:
        return False
    switching = any(channel.kind == "on_off" for channel in schema.channels)  # A linear filter only approximates it.
    is_long = rows > (FEW_SEASONAL_ROWS if is_seasonal(training) else FEW_ROWS)
    return bool(holds_out_series(training.panel) or schema.drive.scale or switching or is_long)


def _bases(training: Training) -> list[str]:
    """Bare dynamics also hold over many leads, so they win a tie on held-out series.

    A long record drifts out of the range that its blocks can test, so there the structural basis wins it.
    """
    if training.schema.roles.events:
        return ["background"]
    return ["bare", "background"] if holds_out_series(training.panel) else ["background", "bare"]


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
