"""The rival on real trajectories: SciPy's least squares, told the formula that a textbook gives for the record.

Each entry of `FORMULAS` takes times (rows,) that run from 0 to 1, and readings (rows, channels). Angles are in radians.
It returns the fitted curve, as a function from rising times to values (times, channels).
"""

import itertools
from functools import partial

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import least_squares
from scipy.signal import lombscargle
from scipy.special import expit

RATES = (0.3, 1, 3, 10)  # first guesses, per length of the record
MIDPOINTS = (0.25, 0.6, 1.2)


def separable_fit(basis, guesses, times, readings):
    """Variable projection. `basis(times, *parameters)` lists the functions that get linear weights."""

    def design(parameters, at):
        return np.nan_to_num(np.column_stack(np.broadcast_arrays(*basis(at, *parameters)))).clip(-1e50, 1e50)

    def curve(parameters, at):
        return design(parameters, at) @ np.linalg.lstsq(design(parameters, times), readings)[0]

    def residuals(parameters):
        return (curve(parameters, times) - readings).ravel()

    fits = [least_squares(residuals, guess) for guess in itertools.product(*guesses)]
    return partial(curve, min(fits, key=lambda fit: fit.cost).x)


def shooting_fit(rates, start, guess, times, readings):
    """Fit `rates(state, time, *parameters)` and its start, on ever longer beginnings so that no cycle is skipped."""

    def curve(unknowns, at):
        state, parameters = np.split(unknowns, [len(start)])
        path = odeint(rates, state, np.append(0, at), tuple(parameters), mxstep=50_000)
        return np.nan_to_num(path[1:, : readings.shape[1]]).clip(-100, 100)

    def residuals(unknowns, rows):
        return (curve(unknowns, times[:rows]) - readings[:rows]).ravel()

    def jacobian(unknowns, rows):
        step = 1e-5  # well above the solver's tolerance
        moved = [residuals(unknowns + step * unit, rows) for unit in np.eye(len(unknowns))]
        return (np.array(moved) - residuals(unknowns, rows)).T / step

    unknowns = np.append(start, guess)
    for rows in np.unique(np.minimum(40 * 3 ** np.arange(5), len(times))):
        unknowns = least_squares(residuals, unknowns, jacobian, args=(rows,), max_nfev=25).x
    return partial(curve, unknowns)


def scaled_shooting_fit(rates, guess, times, readings):
    """As `shooting_fit`, for states that are all read, in units of the largest reading."""
    size = readings.max()
    curve = shooting_fit(rates, readings[0] / size, guess, times, readings / size)
    return lambda at: size * curve(at)


def strongest_frequency(times, readings):
    """The angular frequency at the peak of the first channel's periodogram."""
    frequencies = np.arange(3, len(times), 0.2)
    signal = readings[:, 0] - readings[:, 0].mean()
    return frequencies[lombscargle(times, signal, frequencies).argmax()]


def damped_wave(times, readings):
    def basis(at, frequency, damping):
        envelope = np.exp(-damping * at)
        return 1, envelope * np.cos(frequency * at), envelope * np.sin(frequency * at)

    return separable_fit(basis, [[strongest_frequency(times, readings)], [0]], times, readings)


def pendulum(times, readings):
    """A pendulum with viscous, quadratic and dry friction. Time is counted in radians of its swing."""

    def rates(state, _, gravity, rest, viscous, quadratic, dry):
        angle, speed = state
        friction = viscous * speed + quadratic * speed * abs(speed) + dry * np.tanh(30 * speed)
        return speed, -gravity * np.sin(angle - rest) - friction

    frequency = strongest_frequency(times, readings)
    phases = frequency * times
    start = readings[0, 0], (readings[1, 0] - readings[0, 0]) / phases[1]
    curve = shooting_fit(rates, start, [1, 0, 0, 0, 0], phases, readings)
    return lambda at: curve(frequency * at)


def predation(times, readings):
    def rates(state, _, birth, loss, gain, death):
        prey, predators = state
        return prey * (birth - loss * predators), predators * (gain * prey - death)

    return scaled_shooting_fit(rates, [8, 16, 16, 8], times, readings)


def pinene(times, readings):
    """The five first-order reactions of Fuguitt and Hawkins."""

    def rates(state, _, k1, k2, k3, k4, k5):
        source, _, middle, _, dimer = state
        exchange = k4 * middle - k5 * dimer
        return -(k1 + k2) * source, k1 * source, k2 * source - k3 * middle - exchange, k3 * middle, exchange

    return scaled_shooting_fit(rates, [1, 1, 1, 5, 1], times, readings)


FORMULAS = {
    "exponential": partial(separable_fit, lambda t, a: [np.exp(-a * t)], [RATES]),
    "relaxation": partial(separable_fit, lambda t, a: [1, np.exp(-a * t)], [RATES]),
    "two_exponentials": partial(separable_fit, lambda t, a, b: [np.exp(-a * t), np.exp(-b * t)], [RATES[:3], (1, 20)]),
    "two_relaxations": partial(separable_fit, lambda t, a, b: [1, np.exp(-a * t), np.exp(-b * t)], [RATES, (2, 20)]),
    "logistic": partial(separable_fit, lambda t, a, middle: [expit(a * (t - middle))], [RATES, MIDPOINTS]),
    "one_mode": damped_wave,
    "pendulum": pendulum,
    "predation": predation,
    "pinene": pinene,
}
