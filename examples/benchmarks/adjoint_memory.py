"""Peak memory against solver steps, of one gradient and of a fit, each in a fresh process (Linux or macOS)."""

import multiprocessing
import resource
import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import torch

import latentdyn as ld
from latentdyn.nn import DenseField, ODEBlock
from latentdyn.solve import Solver


def one_gradient(steps, adjoint):
    block = ODEBlock(DenseField(64, 128), Solver("rk4", step=1 / steps, adjoint=adjoint))
    block(torch.ones(256, 64)).sum().backward()


def a_fit(steps, adjoint):
    """A training forecast of these series is 24 knots long, and the knots are 0.25 apart in model time."""
    warnings.simplefilter("ignore", ld.LatentdynWarning)
    solver = Solver("rk4", step=0.25 * 24 / steps, adjoint=adjoint, max_steps=100_000)
    ld.LatentODE(horizon=1.9, solver=solver, steps=1, members=1, background=False).fit(ld.datasets.spirals(7)[0])


def peak_megabytes(job, *arguments):
    job(*arguments)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    figure, axes = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    jobs = (one_gradient, "one gradient of an ODE block", (10, 100, 1000)), (a_fit, "a fit of LatentODE", (24, 96, 384))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(a_fit, (24, False))  # This fills the cache of compiled code, since compiling takes memory too.
        for panel, (job, title, counts) in zip(axes, jobs):
            for name, adjoint in (("backpropagation", False), ("adjoint", True)):
                peaks = [pool.apply(peak_megabytes, (job, steps, adjoint)) for steps in counts]
                print(title, name, {steps: round(peak) for steps, peak in zip(counts, peaks)}, flush=True)
                panel.semilogx(counts, peaks, "o-", label=name)
            panel.set(title=title, xlabel="solver steps", ylabel="peak memory (MB)", ylim=(0, None))
            panel.set_xticks(counts, map(str, counts))
            panel.minorticks_off()
    axes[0].legend()
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/adjoint_memory.png", dpi=80)
