"""A problem of parameter estimation: equations as latentdyn reads them, and a table of readings.

The text is also turned into plain Python, so that SciPy judges every fit and the rivals solve the same equations.
It is run as code, so give only files that you trust.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import odeint

REACH = 1e4  # Each parameter is bounded within this factor of its published value.


class Equations:
    """The lines of a text, sorted by what they define. Each is a mapping from names to expressions."""

    def __init__(self, text):
        self.rates = {}
        self.starts = {}
        self.expressions = {}
        published = {}
        for left, right in re.findall(r"^\s*(.+?) = (.+)$", text, re.MULTILINE):
            if rate := re.fullmatch(r"d (\w+)/dt", left):
                self.rates[rate[1]] = right
            elif left.endswith("(0)"):
                self.starts[left.removesuffix("(0)")] = right
            elif re.fullmatch(r"[\d.]+(e[+-]?\d+)?", right):
                published[left] = float(right)
            else:
                self.expressions[left] = right
        self.published = pd.Series(published)

    def text_from(self, values):
        """The text again, with these first guesses of the parameters."""
        lines = [f"d {name}/dt = {rate}" for name, rate in self.rates.items()]
        lines += [f"{name}(0) = {start}" for name, start in self.starts.items()]
        lines += [f"{name} = {expression}" for name, expression in self.expressions.items()]
        lines += [f"{name} = {value:.6g}" for name, value in zip(self.published.index, values)]
        return "\n".join(lines)

    def written_out(self, expression):
        """An expression in which each named expression is replaced by its definition."""

        def definition(match):
            name = match[0]
            return f"({self.written_out(self.expressions[name])})" if name in self.expressions else name

        return re.sub(r"\b[A-Za-z_]\w*", definition, expression)


@dataclass
class Problem:
    """`best` is the least known `misfit`. The `table` has `series`, `time` from 0, channels, and any covariates."""

    equations: Equations
    table: pd.DataFrame
    best: float = np.nan

    @classmethod
    def from_folder(cls, folder: Path):
        equations = Equations((folder / "equations.txt").read_text())
        return cls(equations, pd.read_csv(folder / "readings.csv"), float((folder / "best.txt").read_text()))

    @cached_property
    def channels(self):
        return [name for name in self.table if name in self.equations.rates | self.equations.expressions]

    @cached_property
    def covariates(self):
        return list(self.table.columns.drop(["series", "time", *self.channels]))

    @cached_property
    def readings(self):
        return self.table[self.channels].to_numpy(float)

    @cached_property
    def runs(self):
        """The times and the covariates of each series."""
        by_series = self.table.groupby("series", sort=False)
        return [(rows.time.to_numpy(float), list(rows[self.covariates].iloc[0])) for _, rows in by_series]

    def functions(self, library):
        """The rates, the starts and the channels, as functions of (states, t, constants) in NumPy or in CasADi."""
        equations = self.equations
        names = ", ".join([*equations.rates, "t", *equations.published.index, *self.covariates])
        scope = {"exp": library.exp, "log": library.log}

        def function(expressions):
            flat = eval(f"lambda {names}: [{', '.join(map(equations.written_out, expressions))}]", scope)
            return lambda states, t, constants: flat(*states, t, *constants)

        starts = [equations.starts[name] for name in equations.rates]
        return function(equations.rates.values()), function(starts), function(self.channels)

    @cached_property
    def numpy_functions(self):
        return self.functions(np)

    def solved(self, values):
        """The channels (rows, channels) at the table's times, by LSODA."""
        rates, starts, channels = self.numpy_functions
        parts = []
        for times, covariates in self.runs:
            constants = [*values, *covariates]
            start = starts([None] * len(self.equations.rates), 0, constants)
            path = odeint(rates, start, times, (constants,), rtol=1e-8, atol=1e-11, mxstep=5000)
            parts.append(np.column_stack(channels(path.T, times, constants)))
        return np.vstack(parts)

    def noise(self, solved):
        """The likeliest standard deviation (channels,) of the readings about a solution."""
        return np.sqrt(np.nanmean((np.nan_to_num(solved, nan=1e9) - self.readings) ** 2, axis=0))

    def misfit(self, values):
        """The negative log-likelihood, with the likeliest Gaussian noise for each channel."""
        counts = np.isfinite(self.readings).sum(0)
        return counts @ np.log(2 * np.pi * np.e * self.noise(self.solved(values)) ** 2) / 2
