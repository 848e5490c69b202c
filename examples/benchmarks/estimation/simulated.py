"""Seven published systems, with readings that are simulated from their published values."""

import numpy as np
import pandas as pd
from problem import Equations, Problem

NOISE = 0.03  # as a share of each channel's standard deviation


def simulated(rates, starts, values, times, read):
    """The problem whose states `read` are read at all `times` but the first. Its `best` is that of the true values."""
    lines = [f"d {name}/dt = {rate}" for name, rate in rates.items()]
    lines += [f"{name}(0) = {start}" for name, start in zip(rates, starts)]
    lines += [f"{name} = {value}" for name, value in values.items()]
    equations = Equations("\n".join(lines))
    table = pd.DataFrame({"series": 0, "time": times} | dict.fromkeys(read, np.nan))
    exact = Problem(equations, table).solved(equations.published)[1:]
    table.loc[1:, read] = np.random.default_rng(0).normal(exact, NOISE * exact.std(0))
    problem = Problem(equations, table)
    problem.best = problem.misfit(equations.published)
    return problem


PROBLEMS = {
    "methanol": simulated(  # Floudas and others 1999, as in COPS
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
    "robertson": simulated(  # Robertson 1966
        {"a": "k3*b*c - k1*a", "b": "k1*a - k3*b*c - k2*b**2", "c": "k2*b**2"},
        [1, 0, 0],
        {"k1": 0.04, "k2": 3e7, "k3": 1e4},
        np.append(0, np.geomspace(1e-4, 1e4, 40)),
        ["a", "b", "c"],
    ),
    "hires": simulated(  # Schäfer 1975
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
    "predators": simulated(  # Lotka 1925, Volterra 1926
        {"x": "a*x - b*x*y", "y": "d*x*y - c*y"},
        [30, 4],
        {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024},
        np.linspace(0, 30, 61),
        ["x", "y"],
    ),
    "nerve": simulated(  # FitzHugh 1961, as in Ramsay and others 2007
        {"v": "c*(v - v**3/3 + r)", "r": "-(v - a + b*r)/c"},
        [-1, 1],
        {"a": 0.2, "b": 0.2, "c": 3},
        np.linspace(0, 20, 81),
        ["v"],
    ),
    "clock": simulated(  # Goodwin 1965
        {"m": "k1/(1 + (r/half)**10) - k2*m", "p": "k3*m - k4*p", "r": "k5*p - k6*r"},
        [0.1, 0.2, 2.5],
        {"k1": 1, "k2": 0.1, "k3": 1, "k4": 0.1, "k5": 1, "k6": 0.1, "half": 1},
        np.linspace(0, 160, 41),
        ["m", "r"],
    ),
    "immune": simulated(  # after Crauste and others 2017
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
