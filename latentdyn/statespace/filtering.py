"""The Kalman filter and the modified Bryson-Frazier smoother, which take one reading at a time.

Two kinds of reading are not Gaussian. A censored one updates the state by matching moments. A lone outlier is
discounted; a second in the same direction is a jump of the state, and from the third on they are believed.
"""

import math
from typing import NamedTuple

import numpy as np

from latentdyn.compilation import clear, inner_vectorised, vectorised
from latentdyn.statespace.model import (
    Readings,
    StateSpace,
    Targets,
    Transition,
    add,
    add_symmetric,
    carry,
    dot,
    multiply,
    prepare,
    turn_vector,
)

Array = np.ndarray
FARTHEST_LIMIT = 8.0  # in standard deviations; the normal's tail is not evaluated further out
LONE = 1  # outlier in a row is a spike,
JUMP = 2  # and so many are a jump of the level.


class TargetMoments(NamedTuple):
    """The `mean` and the `variance` (targets,) of each target, and what the filter found at each reading.

    Attributes:
        misfit: Minus the log-likelihood.
        error: (readings,) the error of the prediction from the earlier readings, which had the `error_variance`.
        score: (readings,) that error in standard deviations, or its expectation for a censored reading.
    """

    mean: Array
    variance: Array
    misfit: float
    error: Array
    error_variance: Array
    score: Array


class Trace(NamedTuple):
    """What the filter leaves for a backward pass over one sequence.

    An update is mean += scaled innovation covariance, and excess -= weight covariance covarianceᵀ.

    Attributes:
        covariance: (readings, size) of the state with each reading; `scaled_innovation`, `weight`, `jump` (the variance
            that the state gained), `outliers` (how many in a row), `error`, `error_variance` and `score` are (all
            readings,).
        target_covariance: (targets, size) of the state with each smoothed target.
        predicted: (times, size + 1, size) if it has rows, the mean and the excess before each time's readings.
        state: (size + 1, size) the mean and the excess as the filter leaves them. A backward pass uses it too.
        streak: (rows,) the outliers in a row of each kind of reading, with their sign.
        vectors: (2, size) a workspace.
    """

    covariance: Array
    scaled_innovation: Array
    weight: Array
    jump: Array
    outliers: Array
    error: Array
    error_variance: Array
    score: Array
    target_covariance: Array
    predicted: Array
    state: Array
    streak: Array
    vectors: Array
    step: Transition

    @classmethod
    def workspace(cls, model: StateSpace, readings: Readings, targets: int = 0, times: int = 0) -> "Trace":
        """Arrays for the longest sequence, with up to so many `targets` and distinct `times`."""
        size = len(model.prior)
        count = len(readings.time)
        scaled_innovation, weight, jump, outliers, error, error_variance, score = np.zeros((7, count))
        covariance = np.empty((np.diff(readings.edges).max(initial=0), size))
        tables = np.empty((targets, size)), np.empty((times, size + 1, size)), np.empty((size + 1, size))
        rest = np.zeros(len(model.loading)), np.empty((2, size)), Transition.workspace(model)
        return cls(covariance, scaled_innovation, weight, jump, outliers, error, error_variance, score, *tables, *rest)


NO_TARGETS = Targets(np.empty(0, int), np.empty(0), np.empty(0, int), np.empty(0, int), np.empty(0, bool))


def estimate(model: StateSpace, readings: Readings, targets: Targets = NO_TARGETS) -> TargetMoments:
    """The distribution of each target, and the likelihood of the readings. The cost is linear in both."""
    return traced(model, readings, targets)[0]


def traced(model: StateSpace, readings: Readings, targets: Targets) -> tuple[TargetMoments, Trace]:
    """As `estimate`, with the trace of the last sequence."""
    place = targets.known + targets.sequence
    order = np.argsort(place, kind="stable") if len(model.generators) else np.lexsort((targets.time, place))
    ordered = Targets(*(np.asarray(part, like.dtype)[order] for part, like in zip(targets, NO_TARGETS)))
    edges = np.searchsorted(ordered.sequence, np.arange(len(readings.edges)))
    trace = Trace.workspace(model, readings, np.diff(edges).max(initial=0))
    moments, unsorted = np.empty((2, 2, len(order)))
    misfit = _estimate(model, readings, ordered, edges, trace, moments)
    unsorted[:, order] = moments
    return TargetMoments(unsorted[0], unsorted[1], misfit, trace.error, trace.error_variance, trace.score), trace


@vectorised
def _estimate(
    model: StateSpace, readings: Readings, targets: Targets, edges: Array, trace: Trace, moments: Array
) -> float:
    misfit = 0.0
    for sequence in range(len(edges) - 1):
        first = edges[sequence]
        stop = edges[sequence + 1]
        misfit += run_filter(model, readings, sequence, targets, first, stop, trace, moments)
        _run_smoother(model, readings, sequence, targets, first, stop, trace, moments)
    return misfit


@inner_vectorised
def update_rule(error: float, variance: float, side: float, outlier: float) -> tuple[float, float, float]:
    """Minus the log-likelihood of a reading, and the scaled innovation and the weight of its update.

    For a reading on one `side` of a limit, they match the first two moments of the true posterior.
    """
    spread = math.sqrt(variance)
    if side:
        inside = min(max(-side * error / spread, -FARTHEST_LIMIT), FARTHEST_LIMIT)
        chance = 0.5 * math.erfc(-inside / math.sqrt(2))
        hazard = math.exp(-0.5 * inside * inside) / math.sqrt(2 * math.pi) / chance
        return -math.log(chance), side * hazard / spread, min(max(hazard * (hazard + inside), 1e-14), 1.0) / variance
    misfit = 0.5 * math.log(2 * math.pi * variance)
    far = abs(error) / spread / outlier
    if far <= 1:
        return misfit + 0.5 * error * error / variance, error / variance, 1 / variance
    return misfit + outlier**2 * (0.5 + math.log(far)), error / (variance * far * far), 1 / (variance * far * far)


@inner_vectorised
def _update(model: StateSpace, readings: Readings, n: int, covariance: Array, trace: Trace) -> float:
    """Condition the state on reading `n`, and give its misfit."""
    mean = trace.state[0]
    excess = trace.state[1:]
    row = readings.row[n]
    side = readings.censoring[n]
    multiply(excess, model.loading[row], covariance)
    add(1.0, model.loaded_prior[row], covariance)
    error = readings.value[n] - dot(model.loading[row], mean)
    variance = max(dot(model.loading[row], covariance), 0.0) + readings.noise[n]
    misfit, scaled_innovation, weight = update_rule(error, variance, side, model.outlier)
    if side or error * error <= model.outlier**2 * variance:
        trace.streak[row] = 0
    else:
        trace.streak[row] = math.copysign(1 + max(math.copysign(1, error) * trace.streak[row], 0), error)
    outliers = abs(trace.streak[row])
    jump = 0.0
    if outliers == JUMP and dot(model.jumping[row], model.loading[row]) > 0:
        jump = 1 / weight - variance
        for i in range(len(mean)):
            excess[i, i] += jump * model.jumping[row, i]
        add(jump, model.jumping[row], covariance)
    elif outliers > LONE:
        scaled_innovation = error / variance
        weight = 1 / variance
    add(scaled_innovation, covariance, mean)
    for i in range(len(mean)):
        factor = weight * covariance[i]
        for j in range(len(mean)):
            excess[i, j] -= factor * covariance[j]
    trace.scaled_innovation[n] = scaled_innovation
    trace.weight[n] = weight
    trace.jump[n] = jump
    trace.outliers[n] = outliers
    trace.error[n] = error
    trace.error_variance[n] = variance
    trace.score[n] = (scaled_innovation * variance if side else error) / math.sqrt(variance)
    return misfit


@inner_vectorised
def _predict(model: StateSpace, row: int, lead: float, trace: Trace, covariance: Array) -> tuple[float, float]:
    """The mean and the variance of a target that lies `lead` ahead. Also writes its covariance with the state then."""
    view = trace.vectors[0]
    for i in range(len(view)):
        view[i] = model.loading[row, i]
    if lead > 0:
        prepare(model.generators, lead, trace.step)
        turn_vector(trace.step.entries, 1, view)
    multiply(trace.state[1:], view, covariance)
    if lead > 0:
        turn_vector(trace.step.entries, 0, covariance)
    add(1.0, model.loaded_prior[row], covariance)
    return dot(view, trace.state[0]), dot(model.loading[row], covariance)


@inner_vectorised
def run_filter(
    model: StateSpace,
    readings: Readings,
    sequence: int,
    targets: Targets,
    first: int,
    stop: int,
    trace: Trace,
    moments: Array,
) -> float:
    """Filter one sequence, predict its targets `first:stop`, and give its misfit."""
    start = readings.edges[sequence]
    end = readings.edges[sequence + 1]
    stepwise = not len(model.generators)
    mean = trace.state[0]
    excess = trace.state[1:]
    now = 0.0 if stepwise else math.inf
    target = first
    times = 0
    misfit = 0.0
    clear(trace.state)
    for row in range(len(trace.streak)):
        trace.streak[row] = 0
    for n in range(start, end + 1):
        while target < stop and targets.known[target] <= n:
            if stepwise and targets.time[target] > now:
                carry(model, now, targets.time[target], trace.step, mean, excess)
                now = targets.time[target]
            lead = targets.time[target] - now
            covariance = trace.target_covariance[target - first]
            moments[0, target], moments[1, target] = _predict(model, targets.row[target], lead, trace, covariance)
            target += 1
        if n == end:
            break
        if readings.time[n] > now:
            carry(model, now, readings.time[n], trace.step, mean, excess)
            for i in range(len(trace.state) if len(trace.predicted) else 0):
                for j in range(len(mean)):
                    trace.predicted[times, i, j] = trace.state[i, j]
            times += 1
        now = readings.time[n]
        misfit += _update(model, readings, n, trace.covariance[n - start], trace)
    return misfit


@inner_vectorised
def _run_smoother(
    model: StateSpace,
    readings: Readings,
    sequence: int,
    targets: Targets,
    first: int,
    stop: int,
    trace: Trace,
    moments: Array,
) -> None:
    """Add what the later readings say of each smoothed target, going back no further than the earliest."""
    start = readings.edges[sequence]
    end = readings.edges[sequence + 1]
    stepwise = not len(model.generators)
    earliest = first
    while earliest < stop and not targets.smoothed[earliest]:
        earliest += 1
    if earliest == stop or targets.known[earliest] == end:
        return
    scaled_innovation = trace.state[0]
    information = trace.state[1:]
    product = trace.vectors[0]
    change = trace.vectors[1]
    target = stop - 1
    now = readings.time[end - 1]
    clear(trace.state)
    for n in range(end - 1, targets.known[earliest] - 1, -1):
        if readings.time[n] < now:
            carry(model, now, readings.time[n], trace.step, scaled_innovation, information)
            now = readings.time[n]
        loading = model.loading[readings.row[n]]
        covariance = trace.covariance[n - start]
        weight = trace.weight[n]
        multiply(information, covariance, product)
        reading_information = weight * (1 + weight * dot(covariance, product))
        for i in range(len(change)):
            change[i] = reading_information / 2 * loading[i] - weight * product[i]
        add_symmetric(loading, change, information)
        add(trace.scaled_innovation[n] - weight * dot(covariance, scaled_innovation), loading, scaled_innovation)
        while target >= first and targets.known[target] >= n:
            if targets.known[target] == n and targets.smoothed[target]:
                time = targets.time[target]
                covariance = change
                for i in range(len(change)):
                    covariance[i] = trace.target_covariance[target - first, i]
                if stepwise and time < now:
                    carry(model, now, time, trace.step, scaled_innovation, information)
                    now = time
                elif time < now:
                    prepare(model.generators, now - time, trace.step)
                    turn_vector(trace.step.entries, 0, covariance)
                if trace.jump[n] and targets.row[target] == readings.row[n] and now > readings.time[n - 1]:
                    # A jump builds up evenly between two readings.
                    jump = trace.jump[n] * (time - readings.time[n - 1]) / (now - readings.time[n - 1])
                    add(jump, model.jumping[readings.row[n]], covariance)
                    moments[1, target] += jump
                multiply(information, covariance, product)
                moments[0, target] += dot(covariance, scaled_innovation)
                moments[1, target] -= dot(covariance, product)
            target -= 1
