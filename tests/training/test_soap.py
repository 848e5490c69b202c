"""The optimiser, against torch's AdamW."""

import numpy as np
import torch

from latentdyn.training.soap import Soap


def descend(optimizer, weight, loss, rate, steps):
    for _ in range(steps):
        optimizer.step(torch.autograd.grad(loss(), [weight]), rate)
    return loss().item()


def test_soap_without_preconditioning_is_torchs_adamw():
    start, target = torch.randn(2, 5, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    descend(Soap([ours], 0.1, 0), ours, lambda: (ours - target).pow(4).sum(), 0.05, 30)
    adam = torch.optim.AdamW([theirs], 0.05, betas=(0.9, 0.99), weight_decay=0.1)
    for _ in range(30):
        adam.zero_grad()
        (theirs - target).pow(4).sum().backward()
        adam.step()
    torch.testing.assert_close(ours, theirs)


def test_soap_solves_a_regression_on_nearly_collinear_features_that_adam_does_not():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((8, 8)))[0]
    features = torch.tensor(rng.standard_normal((200, 8)) * np.geomspace(0.1, 3, 8) @ turn)
    truth = torch.tensor(rng.standard_normal((3, 8)))

    def distance(longest_side):
        weight = torch.zeros_like(truth, requires_grad=True)
        optimizer = Soap([weight], 0, longest_side)
        descend(optimizer, weight, lambda: (features @ (weight - truth).T).square().mean(), 0.05, 200)
        return (weight - truth).norm().item()

    assert distance(8) < 0.1 * distance(0)
