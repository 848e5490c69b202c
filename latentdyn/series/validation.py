"""`Validation`: held-out cuts, and how well a predictor or a simple rival answers them."""

from dataclasses import dataclass

import numpy as np

from latentdyn.data.panel import Panel
from latentdyn.data.plan import Plan
from latentdyn.series import rivals
from latentdyn.series.cuts.batches import GAP_SHARE, Assembled
from latentdyn.series.cuts.cut import Kind
from latentdyn.series.cuts.sampling import holds_out_series
from latentdyn.series.ensemble import Ensemble
from latentdyn.series.held_out import HeldOut
from latentdyn.series.model import Predicted

Array = np.ndarray


def held_out(ensemble: Ensemble, assembled: Assembled, predicted: Predicted) -> HeldOut:
    """A batch's cells, beside what the ensemble `predicted` of them."""
    cut, route, truth = assembled.cut, assembled.route, assembled.cut.scored()
    kind, point = cut.points.kind, cut.point
    origin = cut.windows.rows[cut.points.window, np.where(kind == Kind.THROUGH, -1, cut.points.anchor)]
    return HeldOut(
        channels=ensemble.schema.channels,
        degrees=ensemble.degrees().tolist(),
        mixture=ensemble.pooling.mixture,
        components=np.array(predicted[:3]),
        observed=np.array(truth.observed),
        channel=cut.channel,
        row=truth.row,
        origin=origin[point],
        distance=route.distance[point],
        channel_distance=assembled.background().distance,
        in_gap=route.closed[route.leg][point],
        forecast=np.isin(kind, [Kind.AHEAD, Kind.THROUGH])[point],
    )


@dataclass(frozen=True)
class Validation:
    """One member's held-out `batches` of the `panel`. They are assembled once, with the background."""

    panel: Panel
    batches: list[Assembled]

    @property
    def rows(self) -> int:
        """How many distinct rows are scored."""
        return len(np.unique([row for batch in self.batches for row in np.unique(batch.cut.scored().row)]))

    def cells(self, ensemble: Ensemble) -> HeldOut:
        """What the ensemble predicts of all held-out cells."""
        return HeldOut.joined(
            [held_out(ensemble, batch, ensemble.at_cells(self.panel, batch)) for batch in self.batches]
        )

    def score(self, ensemble: Ensemble) -> float:
        """The mean loss of forecasts plus a share of that in gaps; NaN if a prediction is not finite."""
        cells = self.cells(ensemble)
        if not np.isfinite(cells.components).all():
            return np.nan
        losses = cells.losses()
        # Bare dynamics are slow to fill one channel from the others, and on many series that should not rule them out.
        gaps = cells.in_gap & (cells.distance > 0) if holds_out_series(self.panel) else cells.in_gap
        parts = (1, cells.forecast), (GAP_SHARE, gaps)
        return float(sum(weight * losses[part].mean() for weight, part in parts if part.any()))

    def errors(self, model: HeldOut, alone: HeldOut, plan: Plan) -> dict[str, Array]:
        """By forecaster, the absolute errors of the held-out forecasts in units of each channel's spread.

        `model` and `alone` are the `cells` of the model and of its background.
        """
        model, alone, panel = model.where(model.forecast), alone.where(alone.forecast), self.panel
        series, origin, time = panel.series[model.origin], panel.time[model.origin], panel.time[model.row]
        naive = rivals.naive(panel, plan, series, origin, time, model.channel)
        return {
            "model": model.errors(),
            **{name: model.errors(guess) for name, guess in naive.items()},
            "background": alone.errors(),
        }
