"""The readings' residuals, in standard deviations."""

from typing import Any

import numpy as np

from latentdyn.api.inquiry import Inquiry
from latentdyn.data import sources
from latentdyn.errors import DataError
from latentdyn.models import answers

Array = np.ndarray


def by_row(inquiry: Inquiry) -> dict[str, Array]:
    """By target, the residuals in the rows of the inquiry's records; NaN where there is no reading."""
    roles = inquiry.model.schema.roles
    records = inquiry.records
    panel = inquiry.panel
    residuals = {name: np.full(len(records.time), np.nan) for name in roles.targets if name not in roles.events}
    if not residuals:
        raise DataError("events have no residuals; surprise() gives their rescaled gaps")
    for reading, rows, predicted, observed in answers.as_expected(records, inquiry.posterior):
        if reading.name in residuals:
            residuals[reading.name][panel.source[rows]] = reading.residuals(predicted, observed)
    for channel in panel.periods:
        without_start = panel.source[~panel.is_counted()[:, channel]]
        residuals[inquiry.model.schema.channels[channel].name][without_start] = np.nan
    return residuals


def as_given(inquiry: Inquiry) -> Any:
    """As `LatentODE.residuals`."""
    return sources.with_values(inquiry.source, inquiry.along_rows(by_row(inquiry)))
