"""Training that diverges, is interrupted, resumes, starts warm or runs in several processes."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import latentdyn as ld
from latentdyn.cli import main
from latentdyn.models import calibration
from latentdyn.models.neural.fit import Networks
from latentdyn.nn.latent import LatentModel
from latentdyn.training import loop
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule, WhileImproving
from support.doubts import INTERRUPTED, NO_SKILL, OUTSIDE_RANGE, UNCHECKED_LEAD, may_warn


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


@pytest.fixture
def ctrl_c():
    """A shell makes its background jobs ignore SIGINT, so the usual handler is set here."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)

    def press(*_, **__):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.3)  # Only a worker comes here, and leaves the main thread time to notice.

    yield press
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("background", [False, None])
def test_ctrl_c_keeps_the_best_model_so_far(waves, monkeypatch, background, ctrl_c):
    at_step(monkeypatch, 5, ctrl_c)
    with pytest.warns(ld.LatentdynWarning, match="interrupted"):
        model = ld.LatentODE(steps=400, members=2, background=background, latent_size=4).fit(waves)
    assert model.interrupted_
    assert not (model.history_.step > 200).any()
    assert np.isfinite(model.forecast(waves).a).all()


@may_warn(INTERRUPTED)
def test_an_early_ctrl_c_keeps_the_background_if_the_networks_are_still_worse(record, monkeypatch, ctrl_c):
    at_step(monkeypatch, 1, ctrl_c)
    model = ld.LatentODE(horizon="24h", steps=60, members=1, decoder=torch.nn.Linear).fit(record)
    assert model.interrupted_
    assert model.validation_["model"] == pytest.approx(model.validation_["background"], rel=0.01)


@pytest.mark.parametrize("moment", ["just after the race", "during calibration"])
@may_warn(INTERRUPTED)
def test_a_late_ctrl_c_keeps_what_was_trained(waves, monkeypatch, moment, ctrl_c):
    if moment == "during calibration":
        presses, calibrated = [ctrl_c], calibration.calibrated
        monkeypatch.setattr(
            calibration, "calibrated", lambda *given: presses.pop()() if presses else calibrated(*given)
        )
    else:
        monkeypatch.setattr(Networks, "complete", lambda racer: (racer.advance(), racer.advance(), ctrl_c()))
    model = ld.LatentODE(steps=20, members=2, background=True).fit(waves)
    assert model.interrupted_
    assert model.history_.step.max() >= 6
    assert np.isfinite(model.forecast(waves).a).all()


@may_warn(INTERRUPTED)
def test_ctrl_c_in_a_resumed_fit_keeps_the_checkpoints_model_and_the_earlier_file(waves, tmp_path, monkeypatch, ctrl_c):
    monkeypatch.chdir(tmp_path)
    waves.to_csv("waves.csv", index=False)
    line = "fit waves.csv -o m.ldm --steps 60 --members 1 --background --checkpoint state".split()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 45, sys.exit)
        main(line)
    (tmp_path / "m.ldm").write_text("a better model")
    monkeypatch.setattr(Run, "take_step", ctrl_c)
    with pytest.raises(SystemExit, match="130"):
        main(line)
    assert (tmp_path / "m.ldm").read_text() == "a better model"
    assert ld.load("m.interrupted.ldm").history_.step.max() == 30


def test_ctrl_c_before_any_training_leaves_the_fitted_model_as_it_was(quick, waves, monkeypatch, ctrl_c):
    model = quick().fit(waves)
    before = model.forecast(waves)
    monkeypatch.setattr(Run, "score_start", ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        model.fit(waves.assign(a=-waves.a))
    assert model.forecast(waves).identical(before)


def test_a_checkpoint_belongs_to_its_error_bars_and_to_its_target_density(quick, waves, tmp_path):
    barred = quick(errors={"a": "bar"}, checkpoint=tmp_path / "bars").fit(waves.assign(bar=0.1))
    with pytest.raises(ld.ModelFileError, match="not a checkpoint of this fit"):
        barred.fit(waves.assign(bar=0.5))
    flow = ld.CNF(steps=2, stages=1, width=4, checkpoint=tmp_path / "flow")
    flow.fit_density(lambda z: -((z - 3) ** 2).sum(1), 2).fit_density(lambda z: -((z - 3) ** 2).sum(1), 2)
    with pytest.raises(ld.ModelFileError, match="your own code"):
        flow.fit_density(lambda z: -((z + 3) ** 2).sum(1), 2)


def test_a_checkpoint_that_cannot_be_written_is_only_a_warning(quick, waves, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(ld.LatentdynWarning, match="without a fresh checkpoint"):
        assert not quick(checkpoint=tmp_path / "state").fit(waves).interrupted_


@pytest.mark.parametrize(("power", "steps"), [(0.0, 78), (0.1, 525), (0.2, 1050)])
def test_members_train_together_for_as_long_as_their_mean_score_pays_for_the_steps(power, steps):
    """A score that falls as a power of the step gains 1 - 2^-power in each doubling, at a price of 2% per 100 steps."""
    schedule, runs = WhileImproving(2000, 0.1, cost=2), []
    for luck in (-0.05, 0.05):
        runs.append(run := Run(torch.nn.Linear(1, 1), Towards(lambda step: False), schedule, (0,)))
        run.objective.score = lambda _, run=run, luck=luck: (run.step + 1) ** -power + luck * np.sin(run.step)
    loop.train(runs)
    assert [run.step for run in runs] == [steps, steps]


@may_warn(INTERRUPTED)
def test_an_early_ctrl_c_keeps_a_model_as_good_as_the_background(record, monkeypatch, ctrl_c):
    at_step(monkeypatch, 2, ctrl_c)
    model = ld.LatentODE(horizon="24h", thorough=True).fit(record)
    assert model.interrupted_
    assert model.validation_["model"] < 1.05 * model.validation_["background"]


def test_training_further_on_a_calm_stretch_does_not_narrow_the_intervals(quick, rng):
    rough, calm = (pd.DataFrame({"time": np.arange(600.0), "x": rng.normal(0, size, 600)}) for size in (1, 0.25))
    model = quick(horizon=5, steps=40).fit(rough)
    with pytest.warns(ld.LatentdynWarning, match="intervals stay as wide"):
        model.set_params(warm_start=True).fit(calm)
    low, high = model.forecast(rough).x.sel(statistic=["q05", "q95"]).mean("time")
    assert (high - low) / 2 > 0.8 * 1.645


@may_warn(NO_SKILL, UNCHECKED_LEAD)
@pytest.mark.usefixtures("unshared_fits")
def test_fits_in_threads_give_the_model_of_their_seed(quick, waves):
    def forecast(seed):
        return quick(steps=2, members=2, background=False, seed=seed).fit(waves[:50]).forecast(waves).a.values

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(forecast, range(3))), list(map(forecast, range(3))), atol=1e-6)


def test_a_warm_start_takes_up_a_new_horizon_and_names_what_it_cannot(quick, waves):
    model = quick(horizon=2).fit(waves).set_params(warm_start=True, horizon=5, encoder="rnn")
    with pytest.warns(ld.LatentdynWarning, match="keeps the fitted encoder"):
        assert model.fit(waves).forecast(waves).lead[-1] == 5


@may_warn(NO_SKILL, UNCHECKED_LEAD)
@pytest.mark.usefixtures("unshared_fits")
def test_a_killed_fit_resumes_and_ends_where_an_unbroken_one_would(quick, waves, tmp_path, monkeypatch):
    settings, waves = {"steps": 50, "members": 2, "background": False}, waves[:100]
    unbroken = quick(**settings).fit(waves)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        at_step(patch, 28, sys.exit)
        quick(**settings, checkpoint=tmp_path / "state").fit(waves)
    at_step(monkeypatch, 3, sys.exit)  # a resumed fit never comes by here
    for _ in range(2):  # The second fit finds the training done, and scores no state itself.
        resumed = quick(**settings, checkpoint=tmp_path / "state").fit(waves)
        assert resumed.forecast(waves).identical(unbroken.forecast(waves))
        assert resumed.validation_ == unbroken.validation_
    with pytest.raises(ld.ModelFileError, match="not a checkpoint of this fit"):
        quick(**settings, checkpoint=tmp_path / "state").fit(waves[1:])


@may_warn(NO_SKILL, OUTSIDE_RANGE)
def test_a_fitted_model_trains_further_on_new_data(quick, waves):
    model = quick(background=False, steps=20).fit(waves)
    new = waves.assign(b=waves.b + 4)
    before = model.score(new)
    scratch = quick(background=False, steps=20).fit(new).score(new)
    assert model.set_params(warm_start=True, steps=60).fit(new).score(new) > max(before, scratch)


RANK = """
import sys, torch, latentdyn as ld
from latentdyn.cli import main
from latentdyn.models.neural.fit import Networks
save, complete = ld.LatentODE.save, Networks.complete
def count_and_complete(networks):
    torch.save(len(networks.training.panel.offsets) - 1, f"series{torch.distributed.get_rank()}.pt")
    complete(networks)
Networks.complete = count_and_complete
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


@may_warn(UNCHECKED_LEAD)
def test_dynamics_that_start_slowly_still_win_the_race():
    """On dense readings the background is good at short leads, but it cannot carry a spiral on: that scores 0.9."""
    given, truth = ld.datasets.spirals(20, 100, noise=0.1, seed=1, starts=(200, 700))
    future = truth[["time", "x", "y"]].to_numpy().reshape(20, -1, 3)[:, 200:]
    model = ld.LatentODE(horizon=1.9, steps=150, members=1).fit(ld.datasets.spirals(300, 100, noise=0.1, seed=0)[0])
    mean = model.predict(given, future[0, :, 0]).sel(statistic="mean")
    assert np.sqrt(np.mean((np.stack([mean.x, mean.y], -1) - future[..., 1:]) ** 2)) < 0.4


@may_warn(NO_SKILL)
def test_a_fit_runs_its_networks_on_one_core_each_and_gives_the_threads_back(quick, waves, monkeypatch):
    """OpenMP's threads spin while they wait, so two fits on one machine would take several times as long."""
    allowed = []
    forward = LatentModel.forward

    def counting(*arguments, **keywords):
        allowed.append(torch.get_num_threads())
        return forward(*arguments, **keywords)

    monkeypatch.setattr(LatentModel, "forward", counting)
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        quick(steps=2, members=2, background=False).fit(waves[:100])
        assert set(allowed) == {1}
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(usual)
