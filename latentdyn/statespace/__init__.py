"""The state-space engine: a linear Gaussian model, and inference as plain functions of it."""

from latentdyn.statespace.components import Component, Process
from latentdyn.statespace.filtering import TargetMoments, estimate
from latentdyn.statespace.gradient import Gradient, likelihood_gradient
from latentdyn.statespace.model import Readings, StateSpace, Targets
from latentdyn.statespace.simulation import draw_errors

__all__ = [
    "Component",
    "Gradient",
    "Process",
    "Readings",
    "StateSpace",
    "TargetMoments",
    "Targets",
    "draw_errors",
    "estimate",
    "likelihood_gradient",
]
