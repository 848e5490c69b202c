import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import latentdyn as ld
from latentdyn.training import loop
from latentdyn.training.run import Run, Schedule


class Towards:
    """Pulls a weight to 3, except on the steps where it diverges."""

    def __init__(self, diverges):
        self.diverges = diverges

    def loss(self, module, step, rng):
        if self.diverges(step) and step % 2:
            raise ld.SolverError("blow-up")
        return (module.weight - 3).square().sum() * (np.nan if self.diverges(step) else 1)

    def score(self, module):
        return (module.weight - 3).abs().item()


@pytest.mark.parametrize("diverges", [lambda step: step % 3 == 0, lambda step: 40 <= step < 100])
def test_diverging_steps_are_skipped_or_rolled_back(diverges):
    module = torch.nn.Linear(1, 1, bias=False)
    loop.train([Run(module, Towards(diverges), Schedule(300, 0.3, weight_decay=0), (0,))])
    assert module.weight.item() == pytest.approx(3, abs=0.05)


def test_a_fit_with_no_finite_step_is_an_error():
    with pytest.raises(ld.SolverError, match="blow-up"):
        loop.train([Run(torch.nn.Linear(1, 1), Towards(lambda step: True), Schedule(40, 0.1), (0,))])


def at_step(monkeypatch, step, action):
    take_step = Run.take_step

    def hooked(run):
        if run.step == step and run.seed[-1] == 0:
            action()
        take_step(run)

    monkeypatch.setattr(Run, "take_step", hooked)


@pytest.mark.parametrize("background", [False, None])
def test_ctrl_c_keeps_the_best_model_so_far(waves, monkeypatch, background):
    at_step(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.warns(ld.LatentdynWarning, match="interrupted"):
        model = ld.LatentODE(steps=400, members=2, background=background).fit(waves)
    assert model.interrupted_
    assert not (model.history_.step > 200).any()
    assert np.isfinite(model.forecast(waves).a).all()


def test_a_killed_fit_resumes_and_ends_where_an_unbroken_one_would(quick, waves, tmp_path, monkeypatch):
    settings = {"steps": 40, "members": 2, "background": False}
    unbroken = quick(**settings).fit(waves)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 23, sys.exit)
        quick(**settings, checkpoint=tmp_path / "state").fit(waves)
    at_step(monkeypatch, 3, sys.exit)  # a resumed fit never comes by here
    assert (
        quick(**settings, checkpoint=tmp_path / "state").fit(waves).forecast(waves).identical(unbroken.forecast(waves))
    )
    with pytest.raises(ld.ModelFileError, match="not a checkpoint of this fit"):
        quick(**settings, checkpoint=tmp_path / "state").fit(waves[1:])


def test_a_fitted_model_trains_further_on_new_data(quick, waves):
    model = quick(background=False, steps=20).fit(waves)
    new = waves.assign(b=waves.b + 4)
    before = model.score(new)
    scratch = quick(background=False, steps=20).fit(new).score(new)
    assert model.set_params(warm_start=True, steps=60).fit(new).score(new) > max(before, scratch)


RANK = """
import sys, torch, latentdyn as ld
from latentdyn.cli import main
from latentdyn.latent.fitting import Fitting
save, run = ld.LatentODE.save, Fitting.run
def run_and_count(job, *arguments):
    torch.save(len(job.panel.offsets) - 1, f"series{torch.distributed.get_rank()}.pt")
    return run(job, *arguments)
Fitting.run = run_and_count
def save_with_weights(model, path):
    rank = torch.distributed.get_rank()
    torch.save(model.module_.state_dict(), f"rank{rank}.pt")
    save(model, path if rank == 0 else "second.ldm")
ld.LatentODE.save = save_with_weights
main(sys.argv[1:])
"""


def test_two_ranks_end_with_equal_weights_and_score_like_one_process(quick, waves, tmp_path):
    data = ld.read([part.drop(columns="series") for _ in range(2) for _, part in waves.groupby("series")])
    data.to_netcdf(tmp_path / "data.nc")
    (tmp_path / "rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} rank.py"
    flags = "fit data.nc -o model.ldm --steps 30 --members 1 --background"
    subprocess.run([sys.executable, *launch.split(), *flags.split()], cwd=tmp_path, check=True, timeout=250)
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)
    assert [torch.load(tmp_path / f"series{rank}.pt") for rank in (0, 1)] == [12, 12]
    assert not (tmp_path / "second.ldm").exists()
    assert ld.load(tmp_path / "model.ldm").score(data) == pytest.approx(quick(steps=30).fit(data).score(data), abs=0.1)
