"""One training step of a CNF in 10 dimensions, beside zuko's of the same size and tolerance. Needs 'peers'."""

import timeit

import torch
import zuko

from latentdyn.nn import ContinuousFlow, MLPField
from latentdyn.solve import Solver

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    points = torch.randn(256, 10)
    field = MLPField(10, 64)
    field.last.reset_parameters()  # as lively a field as zuko starts with
    flows = {
        "latentdyn": ContinuousFlow(10, [field], Solver(rtol=1e-5, atol=1e-6)),
        "zuko": zuko.flows.CNF(10, hidden_features=(64, 64), rtol=1e-5, atol=1e-6, activation=torch.nn.Tanh),
    }
    for name, flow in flows.items():
        seconds = timeit.repeat(lambda flow=flow: flow().log_prob(points).mean().backward(), number=1, repeat=5)
        print(f"{name}: {1000 * min(seconds):.0f} ms")
