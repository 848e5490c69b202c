"""From the training data to the served model: the race is run, and the winner's account is drawn up."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.models.base import Model
from latentdyn.models.counted import Counted
from latentdyn.models.fields.estimates import HasEstimates
from latentdyn.models.select import Gain, Result, select
from latentdyn.models.structural.fit import structural_of, trial_structural
from latentdyn.models.training import Training
from latentdyn.solver_settings import Evaluations
from latentdyn.splits import rivals
from latentdyn.storage.codec import UNSAVED
from latentdyn.training import distributed


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """The served `model`, and the account of its fit.

    Attributes:
        habits: The reading options of the training data, which later data are read with too.
        validation: The error of the model and of its simple rivals.
        is_held_out: Whether no part of the fit saw the rows behind the `validation`, `over` and `gains`.
        checked: The longest lead, in model time, at which forecasts were compared with readings.
        over: By candidate that lost, the winner's gain on it.
        passed_over: By kind of model that was not tried or was given up, the reason.
        gains: By column, the share by which the model lowers the structural model's held-out loss.
        counted: For equations and sparse laws, the readings that their likelihood is of.
        history: The training loss and the validation score by member and step.
        complete: False if Ctrl-C ended the fit.
        evaluations: Of the dynamics, in training.
    """

    model: Model
    remembered_options: Mapping[str, Any]
    validation: Mapping[str, float]
    is_held_out: bool
    checked: float
    over: Mapping[str, Gain] = field(default_factory=dict)
    passed_over: Mapping[str, str] = field(default_factory=dict)
    gains: Mapping[str, float] = field(default_factory=dict)
    counted: Counted | None = None
    history: pd.DataFrame = field(metadata=UNSAVED)
    complete: bool = field(default=True, metadata=UNSAVED)
    evaluations: Evaluations = field(default_factory=Evaluations, metadata=UNSAVED)

    @cached_property
    def module(self) -> Any:
        """The model's field as a torch module for the user to keep. It shares no weights with the model."""
        return copy.deepcopy(self.model.torch_field())


def of_this_rank(training: Training, start: Model | None) -> Training:
    """Under torchrun, this rank's share of the training data, once the structural model has seen all of them."""
    if distributed.size() == 1 or training.spec.equations is not None:
        return training
    structural_of(training, start)
    return training.of_this_rank()


def fit(training: Training, remembered_options: Mapping[str, Any], start: Model | None) -> Fitted:
    """The best model of the training data, or a model to `start` from fitted further."""
    # A command that only loads a model need not import every kind of candidate.
    from latentdyn.models import entrants
    from latentdyn.models.course import fit as course

    entered = entrants.candidates(training) if start is None else iter([entrants.continued(training, start)])
    if (checkpoint := training.checkpoint_file()) and (stored := checkpoint.stored()):
        entered = (candidate for candidate in entered if candidate.name == stored[0]["choice"])
    result, over, remarks, settled, complete = select(entered)
    model = result.model
    passed_over = remarks | (entrants.not_tried(training, settled) if start is None else {})
    if complete and entrants.tries_course(training):
        model, reason = course.with_course(training, result)
        passed_over |= {course.COURSE_NAME: reason} if reason else {}
    elif start is not None:
        model = course.with_earlier_course(model, start)
    if complete and training.schema.roles.events and training.spec.variant != "elbo":
        from latentdyn.models.events.fitting import fit_point_process
        from latentdyn.models.events.model import EventModel, PointProcess

        process, complete = fit_point_process(training, start.part(PointProcess) if start else None)
        model = EventModel(schema=model.schema, readings=model, process=process)
    has_likelihood = model.part(HasEstimates) is not None
    return Fitted(
        model=model,
        remembered_options=remembered_options,
        is_held_out=training.is_blind and not result.validation,
        over=over,
        passed_over=passed_over,
        counted=Counted.of(training.schema, training.records, training.panel) if has_likelihood else None,
        complete=complete,
        history=result.history,
        evaluations=result.evaluations,
        **_judged(training, result),
    )


def _judged(training: Training, result: Result) -> dict[str, Any]:
    """The `validation`, the lead that was `checked` and the `gains` of a result."""
    if result.validation:
        return {"validation": result.validation, "checked": np.inf}
    schema = training.schema
    errors = []
    losses = []
    leads = [0.0]
    column = np.array([number for number, (_, channels) in enumerate(schema.by_reading()) for _ in channels])
    if (served := result.cells) is not None:
        alone = trial_structural(training).held_out(training.forward)
        forecasts = served.where(served.forecast)
        by_rival = rivals.errors(forecasts, training.trial.panel, training.trial_schema.plan)
        errors.append({"model": forecasts.errors(), **by_rival, "background": alone.where(alone.forecast).errors()})
        losses.append([np.bincount(column[cells.channel], cells.losses, column[-1] + 1) for cells in (served, alone)])
        leads.append(float(served.distance[~served.in_gap].max(initial=0)))
    if not (errors := distributed.joined_lists(errors)):
        return {"validation": {}, "checked": 0.0}
    by_name = {name: np.concatenate([part[name] for part in errors]) for name in errors[0]}
    served_loss, alone_loss = np.sum(distributed.joined_lists(losses), 0)
    gains = 1 - served_loss / np.where(alone_loss, alone_loss, np.nan)
    return {
        "validation": {name: float(error.mean()) for name, error in by_name.items() if len(error)},
        "checked": max(distributed.joined_lists(leads)),
        "gains": dict(zip(schema.roles.targets, gains.tolist())),
    }
