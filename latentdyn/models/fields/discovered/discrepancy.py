"""`Discrepancy`: the allowance for a law's form being wrong, which the errors of its weights do not cover.

A wrong form drifts away from the truth. So each channel of a forecast gets one more error, with the standard deviation

    min(rate * lead, 1) * spread * (1 + distance)

`spread` is that of the training states, and `distance` is how many spreads the forecast and its inputs lie outside
their range. The `rate` comes from what the trial fit missed on the held-out rows. All is on the model's scale.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from latentdyn.data.panel import Panel
from latentdyn.models.extent import Extent, Leads, drive_of, mean_over
from latentdyn.readings.mixture import Mixture
from latentdyn.schema.schema import Schema
from latentdyn.splits.held_out import HeldOut
from latentdyn.splits.validation import Validation

Array = np.ndarray
DISCREPANCY_CELLS = 500  # of a channel, from which its rate is fitted
DISCREPANCY_GRID = np.geomspace(
    1e-3, 1.5, 20
)  # what the rate times the longest held-out lead may be, all as likely beforehand
POINTS_PER_FORECAST = 3  # the errors along one forecast run together, and say as much as so many independent ones


@dataclass(frozen=True)
class Discrepancy:
    """The `rates` (channels,) per unit of model time, and what the training data covered.

    Attributes:
        channels: On the model's scale.
        inputs: With the covariates, in the user's units.
    """

    rates: Array
    channels: Extent
    inputs: Extent

    @classmethod
    def none(cls, schema: Schema, panel: Panel) -> "Discrepancy":
        """No allowance yet, for a law that was fitted to the `panel`."""
        channels = Extent.of(panel.values)
        return cls(np.zeros(len(schema.channels)), channels, Extent.of(drive_of(schema, panel)))

    def _input_distance(self, schema: Schema, panel: Panel, leads: Leads) -> Array:
        """How far (queries,) the drive lies outside its range, in its own spreads, on average over each lead."""
        if not len(self.inputs.low):
            return np.zeros(len(leads.series))
        return mean_over(leads, panel, self.inputs.distance(drive_of(schema, panel)).max(1))

    def scales(self, schema: Schema, panel: Panel, leads: Leads, centre: Array, variance: Array) -> Array:
        """The most (queries, channels) that the error can be, for paths with this `centre` and `variance`.

        It fades as the paths themselves spread so far, so that a long run of chaos keeps to its attractor.
        """
        distance = self.channels.distance(centre) + self._input_distance(schema, panel, leads)[:, None]
        scale = self.channels.spread * (1 + distance)
        return scale * np.sqrt((1 - 2 * variance / scale**2).clip(min=0))

    def deviations(self, schema: Schema, panel: Panel, leads: Leads, centre: Array, variance: Array) -> Array:
        """The standard deviations (queries, channels) of the error."""
        shares = np.minimum(self.rates * (leads.end - leads.start)[:, None], 1)
        return shares * self.scales(schema, panel, leads, centre, variance)

    def likely_rates(self, schema: Schema, validation: Validation, cells: HeldOut, factor: Array) -> Array:
        """The posterior mean rates (channels,), given what the trial fit with these ranges predicted of the `cells`.

        Its spreads are first widened by the calibration's `factor` (cells,). Long leads count the most.
        """
        panel = validation.panel
        rates = np.zeros(len(self.rates))
        forecasts = np.flatnonzero(cells.forecast)
        forecasts = forecasts[:: 1 + len(forecasts) // (DISCREPANCY_CELLS * len(rates))]
        cells = cells.where(forecasts)
        factor = factor[forecasts]
        points = POINTS_PER_FORECAST * validation.stretches
        for places, channel, predicted, observed in cells.by_channel():
            row = cells.row[places]
            column = cells.channel[places[0]]
            leads = Leads(panel.series[row], panel.time[cells.origin[places]], panel.time[row])
            lead = leads.end - leads.start
            centre = np.median(predicted.location, 0)
            _, between, within = predicted.pooled()
            of_paths = between + within - cells.components[3][:, places].mean(0)
            scale = self.scales(schema, panel, leads, centre[:, None], of_paths[:, None])[:, column]
            own = Mixture.single(centre, factor[places] ** 2 * (between + within))
            options = DISCREPANCY_GRID / lead.max()
            widened = (own.with_noise((np.minimum(rate * lead, 1) * scale) ** 2) for rate in options)
            log_densities = np.array([channel.log_density(mixture, observed) for mixture in widened]).clip(min=-1e6)
            rates[column] = special.softmax(points * np.average(log_densities, 1, lead)) @ options
        return rates
