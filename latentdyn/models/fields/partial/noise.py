"""Noise that grows with the level of a reading. A search that took it for even would spend terms on the peaks."""

import dataclasses
import math

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.models.fields.stated.estimation import Estimation

Array = np.ndarray
PROPORTIONAL_SHARES = np.linspace(
    0, 0.99, 34
)  # of the variance at the usual level, that may be in proportion to the level


def with_proportional_noise(panel: Panel, fit: Estimation) -> Panel:
    """The panel with error bars for the part of a fit's noise that is in proportion to the level; or the same panel.

    That part is kept only if it raises the likelihood by more than the BIC penalty.
    """
    problem = fit.problem
    location = fit.point.location
    errors = np.zeros(panel.values.shape)
    for column, channel in enumerate(problem.system.schema.channels):
        cells = (problem.channel == column) & (problem.observed.censoring == 0) & (problem.observed.error == 0)
        if channel.kind != "continuous" or channel.explosive or cells.sum() < 2:
            continue
        level = np.abs(location[cells] - channel.location_of(np.zeros(1)))
        squares = (problem.observed.value[cells] - location[cells]) ** 2
        relative = level**2 / np.mean(level**2)
        shapes = 1 - PROPORTIONAL_SHARES[:, None] + PROPORTIONAL_SHARES[:, None] * relative
        variances = (squares / shapes).mean(1)
        misfits = (len(level) * np.log(variances) + np.log(shapes).sum(1)) / 2
        best = int(misfits.argmin())
        if misfits[best] < misfits[0] - math.log(len(level)) / 2:
            errors[problem.row[cells], column] = np.sqrt(variances[best] * PROPORTIONAL_SHARES[best] * relative)
    if not errors.any():
        return panel
    given = 0.0 if panel.readings.errors is None else panel.readings.errors
    return dataclasses.replace(panel, readings=panel.readings._replace(errors=errors + given))
