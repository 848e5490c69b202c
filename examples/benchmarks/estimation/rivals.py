"""One run of SciPy's bounded least squares on the logs of the parameters, with two sources of derivatives."""

import contextlib
import io

import casadi
import numpy as np
from problem import REACH
from scipy.optimize import least_squares


def by_least_squares(problem, start, solved, sensitivities=None):
    """With several channels, the fit is repeated twice with each weighted by its latest noise."""
    is_read = np.isfinite(problem.readings)
    published = np.log(problem.equations.published.to_numpy())
    bounds = published - np.log(REACH), published + np.log(REACH)

    def residuals(logs, noise):
        return np.nan_to_num((solved(np.exp(logs)) - problem.readings) / noise, nan=1e6).clip(-1e6, 1e6)[is_read]

    def jacobian(logs, noise):
        return np.nan_to_num(sensitivities(np.exp(logs)) * np.exp(logs) / noise[:, None])[is_read]

    logs = np.log(start)
    noise = np.nanstd(problem.readings, axis=0)
    derivatives = jacobian if sensitivities else "2-point"
    for _ in range(1 if len(problem.channels) == 1 else 3):
        logs = least_squares(
            residuals, logs, derivatives, bounds, ftol=1e-5, diff_step=1e-5, max_nfev=100, args=[noise]
        ).x
        noise = problem.noise(solved(np.exp(logs)))
    return np.exp(logs)


def with_scipy(problem, start):
    """The derivatives are differences of LSODA's solutions."""
    return by_least_squares(problem, start, problem.solved)


def with_casadi(problem, start):
    """The derivatives are CVODES' forward sensitivities."""
    states = casadi.SX.sym("states", len(problem.equations.rates))
    time = casadi.SX.sym("t")
    constants = casadi.SX.sym("constants", len(start) + len(problem.covariates))
    rates, starts, channels = (
        casadi.vcat(function(casadi.vertsplit(states), time, casadi.vertsplit(constants)))
        for function in problem.functions(casadi)
    )
    system = {"x": states, "t": time, "p": constants, "ode": rates}
    first_states = casadi.Function("first_states", [constants], [starts])
    observe = casadi.Function("observe", [states, time, constants], [channels])
    options = {"reltol": 1e-7, "abstol": 1e-9, "max_num_steps": 5000, "disable_internal_warnings": True}

    values = casadi.MX.sym("values", len(start))
    runs = []
    for times, covariates in problem.runs:
        own = casadi.vertcat(values, *covariates)
        path = casadi.integrator("solver", "cvodes", system, 0, times, options)(x0=first_states(own), p=own)["xf"]
        runs.append(observe.map(len(times))(path, times[None], own))
    solution = casadi.vec(casadi.hcat(runs))

    def as_function(result, shape):
        function = casadi.Function("function", [values], [result], {"ad_weight": 0})

        def call(at):
            silence = io.StringIO()
            with contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence):
                try:
                    return np.array(function(at)).reshape(shape)
                except RuntimeError:
                    return np.full(shape, np.nan)

        return call

    shape = problem.readings.shape
    jacobian = casadi.jacobian(solution, values, {"allow_reverse": False})
    return by_least_squares(problem, start, as_function(solution, shape), as_function(jacobian, (*shape, len(start))))
