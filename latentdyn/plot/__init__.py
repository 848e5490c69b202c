"""Pictures of fits, forecasts, states, training and calibration. Each function returns its axes."""

from latentdyn.plot.diagnostics import calibration, training
from latentdyn.plot.runs import fit
from latentdyn.plot.series import components, forecast, imputed
from latentdyn.plot.states import latent, phase, remainder

__all__ = ["calibration", "components", "fit", "forecast", "imputed", "latent", "phase", "remainder", "training"]
