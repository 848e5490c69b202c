"""Peak memory of one gradient against solver steps, each in a fresh process (Linux or macOS)."""

import multiprocessing
import resource
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import torch

from latentdyn.nn import DenseField, ODEBlock
from latentdyn.solve import Solver

STEPS = (10, 100, 1000)


def peak_megabytes(steps, adjoint):
    block = ODEBlock(DenseField(64, 128), Solver("rk4", step=1 / steps, adjoint=adjoint))
    block(torch.ones(256, 64)).sum().backward()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    figure, axes = plt.subplots(figsize=(4.5, 3), layout="constrained")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, adjoint in (("backpropagation", False), ("adjoint", True)):
            peaks = [pool.apply(peak_megabytes, (steps, adjoint)) for steps in STEPS]
            print(name, {steps: round(peak) for steps, peak in zip(STEPS, peaks)})
            axes.semilogx(STEPS, peaks, "o-", label=name)
    axes.set(xlabel="solver steps", ylabel="peak memory of the process (MB)", ylim=(0, None))
    axes.legend()
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/adjoint_memory.png", dpi=80)
