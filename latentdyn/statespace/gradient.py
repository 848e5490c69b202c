"""The gradient of a stationary model's likelihood, by running the filter in reverse."""

from typing import NamedTuple

import numpy as np

from latentdyn.compilation import clear, inner_vectorised, vectorised
from latentdyn.statespace.filtering import LONE, NO_TARGETS, Trace, run_filter, update_rule
from latentdyn.statespace.model import Readings, StateSpace, Targets, add, add_symmetric, carry, dot, multiply

Array = np.ndarray
UPDATE_DIFFERENCE = 1e-6  # the relative step for the derivatives of an update that is not Gaussian


class Gradient(NamedTuple):
    """Derivatives of minus the log-likelihood.

    Attributes:
        loaded_prior: (rows, size); that for the prior itself is `loading.T @ loaded_prior`.
        generators: (blocks, 2, 2). It holds for changes that commute with the block, such as those of its time scales.
        noise: (rows,) for a variance that is added to all readings of one kind.
    """

    loaded_prior: Array
    generators: Array
    noise: Array


def likelihood_gradient(model: StateSpace, readings: Readings) -> tuple[float, Gradient]:
    """Minus the log-likelihood, and its gradient. The size of a jump is taken as fixed."""
    gradient = Gradient(np.zeros_like(model.loading), np.zeros_like(model.generators), np.zeros(len(model.loading)))
    times = np.append(0, np.cumsum(np.diff(readings.time, prepend=-np.inf) > 0))
    trace = Trace.workspace(model, readings, times=np.diff(times[readings.edges]).max(initial=0))
    return _sequences(model, readings, NO_TARGETS, trace, np.empty((2, 0)), gradient), gradient


@vectorised
def _sequences(
    model: StateSpace, readings: Readings, targets: Targets, trace: Trace, moments: Array, out: Gradient
) -> float:
    misfit = 0.0
    none = len(targets.time)
    for sequence in range(len(readings.edges) - 1):
        misfit += run_filter(model, readings, sequence, targets, none, none, trace, moments)
        start = readings.edges[sequence]
        end = readings.edges[sequence + 1]
        times = 0
        for n in range(start + 1, end):
            times += readings.time[n] > readings.time[n - 1]
        clear(trace.state)  # From here on it holds the derivatives in the mean and in the excess.
        for n in range(end - 1, start - 1, -1):
            _reverse_update(model, readings, n, trace.covariance[n - start], trace, out)
            if n > start and readings.time[n] > readings.time[n - 1]:
                times -= 1
                _add_time_scales(
                    readings.time[n] - readings.time[n - 1], trace.state, trace.predicted[times], out.generators
                )
                carry(model, readings.time[n], readings.time[n - 1], trace.step, trace.state[0], trace.state[1:])
    return misfit


@inner_vectorised
def _reverse_update(
    model: StateSpace, readings: Readings, n: int, covariance: Array, trace: Trace, out: Gradient
) -> None:
    by_mean = trace.state[0]
    by_excess = trace.state[1:]
    by_covariance = trace.vectors[0]
    row = readings.row[n]
    error = trace.error[n]
    variance = trace.error_variance[n]
    side = readings.censoring[n]
    multiply(by_excess, covariance, by_covariance)
    by_scaled_innovation = dot(by_mean, covariance)
    by_weight = -dot(covariance, by_covariance)
    if side or trace.outliers[n]:
        shift = UPDATE_DIFFERENCE * np.sqrt(variance)
        stretch = UPDATE_DIFFERENCE * variance
        here = update_rule(error, variance, side, model.outlier)
        shifted = update_rule(error + shift, variance, side, model.outlier)
        stretched = update_rule(error, variance + stretch, side, model.outlier)
        by_error = (shifted[0] - here[0]) / shift
        by_variance = (stretched[0] - here[0]) / stretch
        if trace.outliers[n] <= LONE or trace.jump[n]:
            by_error += (by_scaled_innovation * (shifted[1] - here[1]) + by_weight * (shifted[2] - here[2])) / shift
            by_variance += (
                by_scaled_innovation * (stretched[1] - here[1]) + by_weight * (stretched[2] - here[2])
            ) / stretch
    else:
        by_error = error / variance
        by_variance = 0.5 * (1 - error * error / variance) / variance
    if not side and (not trace.outliers[n] or (trace.outliers[n] > LONE and not trace.jump[n])):
        by_error += by_scaled_innovation / variance
        by_variance -= (by_scaled_innovation * error + by_weight) / variance**2
    loading = model.loading[row]
    for i in range(len(loading)):
        direct = (trace.scaled_innovation[n] * by_mean[i] + by_variance * loading[i]) / 2
        by_covariance[i] = direct - trace.weight[n] * by_covariance[i]
    add_symmetric(loading, by_covariance, by_excess)
    add(2.0, by_covariance, out.loaded_prior[row])
    add(-by_error, loading, by_mean)
    out.noise[row] += by_variance


@inner_vectorised
def _add_time_scales(gap: float, derivatives: Array, predicted: Array, out: Array) -> None:
    """Add the derivative that comes through one transition. Both arrays hold a mean and then an excess."""
    pairs = derivatives.shape[1] // 2
    for pair in range(pairs):
        block = pair * len(out) // pairs
        for i in range(2):
            for j in range(2):
                first = i * pairs + pair
                second = j * pairs + pair
                through_excess = 2 * dot(derivatives[1 + first], predicted[1 + second])
                out[block, i, j] += gap * (derivatives[0, first] * predicted[0, second] + through_excess)
