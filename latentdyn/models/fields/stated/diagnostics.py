"""The warnings of a direct fit: no convergence, unknowns that cannot be told apart, and residuals with a pattern."""

import numpy as np
from scipy import special

from latentdyn.errors import warn
from latentdyn.models.fields.stated.estimation import Estimation
from latentdyn.models.fields.stated.standard_deviations import LEAST_NOISE, by_channel, scatter
from latentdyn.models.fields.stated.system import System

Array = np.ndarray
MATERIAL_CORRELATION = 0.15  # of successive residuals, below which standard errors are hardly affected
STRONG_CORRELATION = 0.5  # of successive residuals, which suggests a poor optimum
CORRELATION_Z_SCORE = 2.33  # in standard errors, for a one-sided test at 1%
UNLIKELY_SCATTER = 1e-3  # the chance of a chi-square so large, under which error bars cannot be all of the noise
COLLINEAR_ESTIMATES = 2e-3  # an eigenvalue of the information's correlation matrix; for a pair, a correlation of 0.998
LOOSE = 0.3  # the standard error of a coordinate that is known to about a third of its size
UNIDENTIFIED = 20.0  # the standard error of a coordinate of which the data say nothing


def correlations(fit: Estimation) -> Array:
    """That of successive residuals (channels,), where it is material and more than noise would give; else 0.

    As in Durbin and Watson's test, each smooth function that was fitted lowers the expected correlation by one over n.
    """
    problem = fit.problem
    residual = fit.normal().residual.clip(-4, 4)
    unknowns = min(len(problem.system.names), 3)
    found = np.zeros(len(fit.stds.noise))
    noise = scatter(problem.system.schema.channels, fit.stds.noise)
    for column in range(len(found)):
        cells = (problem.channel == column) & (problem.observed.censoring == 0)
        values = residual[cells]
        successive = np.diff(problem.series[cells]) == 0
        if (pairs := successive.sum()) > 3 and noise[column] > 1000 * LEAST_NOISE:
            correlation = (values[1:] * values[:-1])[successive].mean() / (values**2).mean()
            if correlation > max(MATERIAL_CORRELATION, min(CORRELATION_Z_SCORE / pairs**0.5 - unknowns / pairs, 0.7)):
                found[column] = min(correlation + (1 + unknowns * correlation) / pairs, 1 - 2 / pairs)
    return found


def inflations(fit: Estimation) -> Array:
    """How many readings (channels,) say as much as one would by itself, if errors follow an autoregression."""
    correlation = correlations(fit)
    return (1 + correlation) / (1 - correlation)


def confounded(names: list[str], covariance: Array) -> list[str]:
    """The unknowns that have no effect, or whose effect others can undo. `covariance` is that of their coordinates."""
    error = np.sqrt(np.diag(covariance))
    information = np.linalg.pinv(covariance / np.outer(error, error), rcond=1e-15, hermitian=True)
    inflated = np.diag(information) > 1 / (2 * COLLINEAR_ESTIMATES)
    return [name for name, size, tied in zip(names, error, inflated) if size > UNIDENTIFIED or (tied and size > LOOSE)]


def check_optimum(system: System, converged: bool, unknowns: list[str], covariance: Array) -> None:
    """Warn if the search did not end, or if it ended on a ridge."""
    if not converged:
        warn("the fit of the equations did not converge; start their parameters nearer to the truth, or bound them")
    if unknowns and (names := confounded(unknowns, covariance)):
        warn(
            f"the data cannot tell {', '.join(map(repr, names))} {'apart' if names[1:] else 'at all'}, so those values "
            f"mean little; {system.equations.how_to_fix}, or read more states"
        )


def check(fit: Estimation, reported: Array) -> None:
    """Warn of whatever the fit cannot stand behind. `reported` holds the places of the unknowns that users see."""
    system = fit.problem.system
    covariance = fit.normal().eliminated().covariance[np.ix_(reported, reported)]
    check_optimum(system, fit.converged, [system.names[k] for k in reported], covariance)
    if names := [channel.name for channel, found in zip(system.schema.channels, correlations(fit)) if found]:
        warn(
            f"the residuals of {', '.join(map(repr, names))} follow a pattern, for which the standard errors allow: "
            "the errors are correlated, the equations miss something, or the fit ended in a poor optimum; check the "
            "equations and the starting values, add process noise with LatentSDE, or add remainder=True"
        )


def check_error_bars(fit: Estimation, freedom: float) -> None:
    """Warn if readings scatter by more than the error bars that were taken for all of their noise."""
    problem = fit.problem
    readings = by_channel(problem, np.ones(len(problem.row)))
    chi_squares = by_channel(problem, problem.misses(fit.point.location, fit.stds) ** 2)
    degrees = np.maximum(readings * (1 - freedom / readings.sum()), 1)
    for channel, chi_square, own in zip(problem.system.schema.channels, chi_squares, degrees):
        if channel.errors_are_whole and special.chdtrc(own, chi_square) < UNLIKELY_SCATTER:
            warn(
                f"the readings of {channel.name!r} scatter {np.sqrt(chi_square / own):.2g} times as far as their error "
                "bars, so the standard errors are too small; check the equations, or use likelihood='gaussian'"
            )
