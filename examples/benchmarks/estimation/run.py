"""Fit published equations from rough starts, beside CasADi and SciPy. Needs `pip install casadi`.

The readings are simulated from each problem's values, with 3% of each channel's spread as noise. A start takes each
value times its own factor between 1/10 and 10. A fit has solved its problem if, by SciPy's solver, its log-likelihood
is within 2 of that of the true values, or better. Each rival is one run of SciPy's least squares on the logs, with
CVODES' sensitivities or with differences of LSODA's solutions. Times are median CPU-seconds, without any compiling.
"""

import argparse
import contextlib
import io
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import casadi
import numpy as np
import pandas as pd
from scipy.integrate import odeint
from scipy.optimize import least_squares

import latentdyn as ld

NOISE = 0.03  # the second is the factor about its true value within which a parameter is bounded
REACH = 1e4


@dataclass
class Problem:
    """By state its `rates` and its `starts`; the true `values`; the `times`; and the states that are `read`."""

    rates: dict[str, str]
    starts: list[float]
    values: dict[str, float]
    times: np.ndarray
    read: list[str]

    @cached_property
    def field(self) -> Callable:
        """The rates of (states, time, values), which may be numbers or CasADi's symbols."""
        states, values, rates = (", ".join(part) for part in (self.rates, self.values, self.rates.values()))
        function = eval(f"lambda {states}, {values}: [{rates}]")
        return lambda state, _, given: function(*state, *given)

    @cached_property
    def columns(self) -> list[int]:
        return [list(self.rates).index(name) for name in self.read]

    def solved(self, values: np.ndarray) -> np.ndarray:
        path = odeint(self.field, self.starts, self.times, (values,), rtol=1e-8, atol=1e-12, mxstep=5000)
        return path[1:, self.columns]

    @cached_property
    def truth(self) -> np.ndarray:
        return np.array(list(self.values.values()))

    @cached_property
    def readings(self) -> np.ndarray:
        exact = self.solved(self.truth)
        return exact + NOISE * exact.std(0) * np.random.default_rng(0).standard_normal(exact.shape)

    def misfit(self, values: np.ndarray) -> float:
        """Minus the log-likelihood, but for a constant, with the likeliest noise for each channel."""
        misses = np.nan_to_num(self.solved(values) - self.readings, nan=1e9)
        return len(misses) * np.log((misses**2).mean(0)).sum() / 2


PROBLEMS = {
    "methanol": Problem(  # Floudas and others 1999, as in COPS
        {
            "a": "-(2*k2 - k1*b/((k2 + k5)*a + b) + k3 + k4)*a",
            "b": "k1*a*(k2*a - b)/((k2 + k5)*a + b) + k3*a",
            "c": "k1*a*(b + k5*a)/((k2 + k5)*a + b) + k4*a",
        },
        [1, 0, 0],
        {"k1": 1.78, "k2": 2.17, "k3": 1.86, "k4": 1.8, "k5": 0.1},
        np.linspace(0, 1.1, 17),
        ["a", "b", "c"],
    ),
    "robertson": Problem(  # Robertson 1966
        {"a": "k3*b*c - k1*a", "b": "k1*a - k3*b*c - k2*b**2", "c": "k2*b**2"},
        [1, 0, 0],
        {"k1": 0.04, "k2": 3e7, "k3": 1e4},
        np.append(0, np.geomspace(1e-4, 1e4, 40)),
        ["a", "b", "c"],
    ),
    "hires": Problem(  # Schäfer 1975
        {
            "a": "-k1*a + k2*b + k6*c + 0.0007",
            "b": "k1*a - (k2 + k3)*b",
            "c": "-(k1 + k6)*c + k2*d + k5*e",
            "d": "k3*b + k1*c - (k2 + k4)*d",
            "e": "-(k1 + k5)*e + k2*(f + g)",
            "f": "-k7*f*h + k4*d + k1*e - k2*f + k4*g",
            "g": "k7*f*h - (k2 + 2*k4)*g",
            "h": "-k7*f*h + (k2 + 2*k4)*g",
        },
        [1, 0, 0, 0, 0, 0, 0, 0.0057],
        {"k1": 1.71, "k2": 0.43, "k3": 8.32, "k4": 0.69, "k5": 0.035, "k6": 8.32, "k7": 280},
        np.append(0, np.geomspace(0.05, 320, 30)),
        ["a", "d", "f", "h"],
    ),
    "predators": Problem(  # Lotka 1925, Volterra 1926
        {"x": "a*x - b*x*y", "y": "d*x*y - c*y"},
        [30, 4],
        {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024},
        np.linspace(0, 30, 61),
        ["x", "y"],
    ),
    "nerve": Problem(  # FitzHugh 1961, as in Ramsay and others 2007
        {"v": "c*(v - v**3/3 + r)", "r": "-(v - a + b*r)/c"},
        [-1, 1],
        {"a": 0.2, "b": 0.2, "c": 3},
        np.linspace(0, 20, 81),
        ["v"],
    ),
    "clock": Problem(  # Goodwin 1965
        {"m": "k1/(1 + (r/half)**10) - k2*m", "p": "k3*m - k4*p", "r": "k5*p - k6*r"},
        [0.1, 0.2, 2.5],
        {"k1": 1, "k2": 0.1, "k3": 1, "k4": 0.1, "k5": 1, "k6": 0.1, "half": 1},
        np.linspace(0, 160, 41),
        ["m", "r"],
    ),
    "immune": Problem(  # after Crauste and others 2017
        {
            "n": "-mu_n*n - d_ne*n*p",
            "e": "d_ne*n*p + rho_e*e*p - mu_ee*e**2 - d_el*e",
            "l": "d_el*e - mu_ll*l**2 - mu_le*e*l - d_lm*l",
            "m": "d_lm*l",
            "p": "rho_p*p**2 - mu_pe*e*p - mu_pl*l*p - mu_p*p",
        },
        [8090, 0, 0, 0, 1],
        {"mu_n": 0.74, "d_ne": 0.012, "rho_e": 0.51, "mu_ee": 3.9e-5, "d_el": 0.52, "mu_ll": 8.1e-6, "mu_le": 1e-8}
        | {"d_lm": 0.023, "rho_p": 0.126, "mu_pe": 1e-8, "mu_pl": 3.6e-5, "mu_p": 1e-5},
        np.array([0, 4, 5, 6, 7, 8, 10, 13, 15, 22, 28.0]),
        ["n", "e", "l", "m"],
    ),
}


def with_latentdyn(problem: Problem, start: np.ndarray) -> np.ndarray:
    lines = [f"d {name}/dt = {rate}" for name, rate in problem.rates.items()]
    lines += [f"{name}(0) = {value}" for name, value in zip(problem.rates, problem.starts)]
    lines += [f"{name} = {value}" for name, value in zip(problem.values, start)]
    table = pd.DataFrame(problem.readings, columns=problem.read).assign(time=problem.times[1:])
    bounds = {name: (value / REACH, value * REACH) for name, value in problem.values.items()}
    model = ld.LatentODE(dynamics="\n".join(lines), likelihood="gaussian", bounds=bounds).fit(table)
    return np.array(list(model.parameters_.values()))


def by_least_squares(problem: Problem, start: np.ndarray, solved: Callable, derivatives: Callable | None) -> np.ndarray:
    spread = problem.readings.std(0)
    centre = np.log(problem.truth)

    def misses(logs: np.ndarray) -> np.ndarray:
        return np.nan_to_num((solved(np.exp(logs)) - problem.readings) / spread, nan=1e6).clip(-1e6, 1e6).ravel()

    def jacobian(logs: np.ndarray) -> np.ndarray:
        return np.nan_to_num(derivatives(np.exp(logs)) * np.exp(logs) / spread[:, None]).reshape(-1, len(logs))

    bounds = centre - np.log(REACH), centre + np.log(REACH)
    how = jacobian if derivatives else "2-point"
    return np.exp(least_squares(misses, np.log(start), how, bounds, ftol=1e-5, diff_step=1e-5, max_nfev=100).x)


def with_scipy(problem: Problem, start: np.ndarray) -> np.ndarray:
    return by_least_squares(problem, start, problem.solved, None)


def with_casadi(problem: Problem, start: np.ndarray) -> np.ndarray:
    state = casadi.SX.sym("state", len(problem.rates))
    given = casadi.SX.sym("given", len(start))
    rates = casadi.vcat(problem.field(casadi.vertsplit(state), 0, casadi.vertsplit(given)))
    options = {"reltol": 1e-7, "abstol": 1e-11, "max_num_steps": 5000, "disable_internal_warnings": True}
    solver = casadi.integrator(
        "solver", "cvodes", {"x": state, "p": given, "ode": rates}, 0, problem.times[1:], options
    )
    values = casadi.MX.sym("values", len(start))
    path = casadi.vec(solver(x0=problem.starts, p=values)["xf"][problem.columns, :])

    def as_function(result: casadi.MX, shape: tuple[int, ...]) -> Callable:
        function = casadi.Function("function", [values], [result], {"ad_weight": 0})

        def call(at: np.ndarray) -> np.ndarray:
            silence = io.StringIO()
            with contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence):
                try:
                    return np.array(function(at)).reshape(shape)
                except RuntimeError:
                    return np.full(shape, np.nan)

        return call

    shape = problem.readings.shape
    jacobian = casadi.jacobian(path, values, {"allow_reverse": False})
    return by_least_squares(problem, start, as_function(path, shape), as_function(jacobian, (*shape, len(start))))


def scored(method: Callable, problem: Problem, starts: int) -> dict[str, float]:
    """The share of the starts that a method solves, and its median time."""
    solved = []
    seconds = []
    for seed in range(starts):
        start = problem.truth * 10 ** np.random.default_rng(seed).uniform(-1, 1, len(problem.truth))
        began = time.process_time()
        try:
            found = method(problem, start)
        except ld.LatentdynError:
            found = start
        seconds.append(time.process_time() - began)
        solved.append(problem.misfit(found) < problem.misfit(problem.truth) + 2)
    return {"solved": np.mean(solved), "seconds": np.median(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=f"of {', '.join(PROBLEMS)}")
    parser.add_argument("--starts", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    methods = {"latentdyn": with_latentdyn, "casadi": with_casadi, "scipy": with_scipy}
    for method in methods.values():
        method(PROBLEMS["predators"], PROBLEMS["predators"].truth)
    rows = {
        (problem, name): scored(method, PROBLEMS[problem], arguments.starts)
        for problem in arguments.problems
        for name, method in methods.items()
    }
    table = pd.DataFrame(rows).T.unstack(sort=False)
    table.loc["all"] = [*table.solved.mean(), *np.exp(np.log(table.seconds).mean())]
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
