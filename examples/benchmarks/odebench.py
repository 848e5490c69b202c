"""Learn a law from one noisy trajectory of each system of ODEBench (d'Ascoli and others 2024).

python examples/benchmarks/odebench.py SYSTEMS.json [--method sindy]

The file lists the systems. Each has a `number`, a `field` with one NumPy expression in x, y, z and w for each state,
two `starts`, and whether it is `chaotic`. The trajectory from the first start is read at 150 random times up to 10,
with 3% noise. The model continues it to time 15, and also runs from the second start, which it has not seen.

The rival is PySINDy, from the `peers` extra. Each set of terms that it finds is refined by least squares on the
trajectory, and BIC chooses among them.
"""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import odeint
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares
from scores import LEVELS, MEDIAN, coverage, quantiles_of

import latentdyn as ld

STATES = "xyzw"
RELATIVE_NOISE = 0.03
LATER = np.linspace(10.1, 15, 50)
FROM_SECOND_START = np.linspace(0.1, 10, 100)
GOOD_ERROR = 0.1  # as a share of the trajectory's standard deviation
GOOD_R2 = 0.9


class Answers(NamedTuple):
    continued: np.ndarray  # (levels, LATER, states)
    restarted: np.ndarray  # (FROM_SECOND_START, states), the median


def solution(rates, start, times):
    """The states (times, states) from `start` at the first time. A path that blows up is held at a large number."""
    path = odeint(lambda state, _: rates(state), start, times, rtol=1e-9, atol=1e-11, mxstep=2000)
    return np.nan_to_num(path, nan=1e4).clip(-1e4, 1e4)


def with_latentdyn(times, readings, second_start):
    channels = list(STATES[: readings.shape[1]])
    table = pd.DataFrame(readings, columns=channels).assign(time=times)
    first_row = pd.DataFrame([second_start], columns=channels).assign(time=0.0)
    model = ld.LatentODE(horizon=5).fit(table)
    continued = quantiles_of(model.predict(table, LATER), channels)
    restarted = quantiles_of(model.predict(first_row, FROM_SECOND_START), channels)
    return Answers(continued, restarted[MEDIAN])


class Polynomial(NamedTuple):
    powers: np.ndarray  # (terms, states)
    weights: np.ndarray  # (states, terms)
    start: np.ndarray  # (states,)

    def path(self, times):
        return solution(lambda state: self.weights @ np.prod(state**self.powers, axis=1), self.start, times)


def sindy_fields(times, readings):
    """The different fields that thresholded least squares finds on the smoothed readings."""
    import pysindy

    grid = np.linspace(0, times[-1], 400)
    smooth = np.column_stack([make_smoothing_spline(times, column)(grid) for column in readings.T])
    fields = {}
    for degree, threshold in itertools.product((1, 2, 3), np.geomspace(0.01, 3, 8)):
        model = pysindy.SINDy(pysindy.STLSQ(threshold, alpha=1e-4), pysindy.PolynomialLibrary(degree))
        weights = model.fit(smooth, t=grid).coefficients()
        fields[degree, (weights != 0).tobytes()] = Polynomial(model.feature_library.powers_, weights, smooth[0])
    return list(fields.values())


def with_sindy(times, readings, second_start):
    scale = np.abs(readings).max(0)
    scaled = readings / scale
    noise = np.abs(scaled) + 0.05 * scaled.std(0)  # in proportion to the level, but never zero

    def residuals(field):
        return ((field.path(times) - scaled) / noise).ravel()

    def bic(field):
        variance = np.mean(residuals(field) ** 2)
        return scaled.size * np.log(variance) + np.count_nonzero(field.weights) * np.log(scaled.size)

    def refined(field):
        used = field.weights != 0

        def with_unknowns(unknowns):
            start, values = np.split(unknowns, [len(field.start)])
            weights = np.zeros(used.shape)
            weights[used] = values
            return Polynomial(field.powers, weights, start)

        first = np.append(field.start, field.weights[used])
        fit = least_squares(lambda unknowns: residuals(with_unknowns(unknowns)), first, diff_step=1e-5, max_nfev=15)
        return with_unknowns(fit.x)

    promising = sorted(sindy_fields(times, scaled), key=bic)[:8]
    best = min(map(refined, promising), key=bic)
    continued = scale * best.path(np.append(0, LATER))[1:]
    restarted = scale * best._replace(start=second_start / scale).path(np.append(0, FROM_SECOND_START))[1:]
    return Answers(np.stack([continued] * len(LEVELS)), restarted)


def scored(system, method):
    first_start, second_start = np.array(system["starts"], float)
    field = eval(f"lambda {', '.join(STATES[: len(first_start)])}: [{', '.join(system['field'])}]", dict(vars(np)))
    rng = np.random.default_rng(system["number"])
    times = np.append(0, np.sort(rng.uniform(0, 10, 149)))
    truth = solution(lambda state: field(*state), first_start, np.append(times, LATER))
    past, future = np.split(truth, [len(times)])
    readings, later_readings = np.split(truth * rng.normal(1, RELATIVE_NOISE, truth.shape), [len(times)])
    second_run = solution(lambda state: field(*state), second_start, np.append(0, FROM_SECOND_START))[1:]

    began = time.process_time()
    answers = method(times, readings, second_start)
    spread = np.sqrt(truth.var(0).mean())
    return {
        "system": system["number"],
        "chaotic": system["chaotic"],
        "moving": np.sqrt(np.mean((future - past[-1]) ** 2)) >= GOOD_ERROR * spread,
        "error": np.sqrt(np.mean((future - answers.continued[MEDIAN]) ** 2)) / spread,
        "coverage": coverage(answers.continued, later_readings),
        "r2": 1 - np.mean((second_run - answers.restarted) ** 2) / second_run.var(0).mean(),
        "seconds": time.process_time() - began,
    }


if __name__ == "__main__":
    methods = {"latentdyn": with_latentdyn, "sindy": with_sindy}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", type=Path)
    parser.add_argument("--method", choices=methods, default="latentdyn")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    systems = json.loads(arguments.systems.read_text())
    table = pd.DataFrame([scored(system, methods[arguments.method]) for system in systems])
    regular = table[~table.chaotic]
    print(table.round(3).to_string(index=False))
    print(f"continued: {np.mean(regular.error < GOOD_ERROR):.0%}")
    print(f"continued, of those still moving: {np.mean(regular.error[regular.moving] < GOOD_ERROR):.0%}")
    print(f"from the second start: {np.mean(table.r2 > GOOD_R2):.0%}")
    print(f"coverage: {table.coverage.mean():.0%}, and at least {table.coverage.min():.0%}")
    print(f"median CPU time: {table.seconds.median():.1f} s")
