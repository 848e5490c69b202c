"""The model files of every release open and answer as they did, and damaged ones are refused."""

import errno
import json
import os
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
import xarray as xr
from sklearn.base import clone

import latentdyn as ld
from latentdyn.storage import container
from support.doubts import NO_SKILL, OUTSIDE_RANGE, may_warn
from support.saved_models import EVERYTHING, FOLDER, SERIES, answers, details, load

SAVED = sorted(FOLDER.glob("v*/*.ldm"))


def test_every_format_version_has_a_file_of_each_estimator():
    for version in range(1, container.FORMAT_VERSION + 1):
        names = {path.stem for path in SAVED if path.parent.name == f"v{version}"}
        assert names >= {"LatentODE", "LatentSDE", "ODENetClassifier", "CNF"}


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
@may_warn(OUTSIDE_RANGE, "standard deviations from the fitted")
def test_saved_models_still_answer_alike_also_after_pickling_and_saving_again(path, tmp_path):
    model, expected = load(path), json.loads((path.parent / "answers.json").read_text())[path.stem]
    model.save(tmp_path / path.name)
    joblib.dump(model, tmp_path / "model.joblib")
    for copy in (model, joblib.load(tmp_path / "model.joblib"), load(tmp_path / path.name)):
        np.testing.assert_allclose(answers(copy), expected, rtol=2e-3, atol=1e-4)
    assert repr(clone(model)) == repr(model)
    assert type(model).__name__ in model._repr_html_()


OLDER_SURPRISE = json.loads((FOLDER / "surprise_of_older_files.json").read_text())
DETAILED = [path for path in SAVED if path.stem in json.loads((path.parent / "details.json").read_text())]


@pytest.mark.parametrize("path", DETAILED, ids=lambda path: f"{path.parent.name}-{path.stem}")
@may_warn(OUTSIDE_RANGE, "standard deviations from the fitted")
def test_saved_series_models_answer_every_question_alike(path):
    """Before format 4, `surprise` had only the nearest lead, and the features of "alone" were untrained noise.

    So the surprise of older files is held to what the release of format 4 gave for them. The further leads take 30%
    of the false alarms, which lowers no score by more than log10(0.7) from the one that was saved with the file.
    """
    model = load(path)
    found, saved = details(model), json.loads((path.parent / "details.json").read_text())[path.stem]
    if path.parent.name < "v4":
        assert (np.array(found["surprise"]) > np.array(saved["surprise"]) + np.log10(0.7) - 0.01).all()
        saved["surprise"] = OLDER_SURPRISE[f"{path.parent.name}/{path.stem}"]
    for question, expected in saved.items():
        if (path.parent.name, path.stem, question) == ("v3", "alone", "transform"):
            assert len(found[question]) == 2 * len(model.get_feature_names_out())
            continue
        rtol, atol = (0.06, 0.06) if "sample" in question else (2e-3, 2e-4)
        if question == "predict":  # Before the first reading, rounding grows with the size of a channel.
            by_channel = np.abs(np.reshape(expected, (2 * len(model.predict(EVERYTHING, EVERYTHING.time[:1])), -1)))
            atol = np.maximum(atol, 2e-5 * by_channel.max(1)).repeat(by_channel.shape[1])
        assert np.isclose(found[question], expected, rtol, atol, equal_nan=True).all(), question


def test_an_sdes_past_does_not_depend_on_whether_a_gap_is_asked_about_too():
    model, at = load(SAVED[0].with_name("LatentSDE.ldm")), ["2023-12-31 20:00", "2024-01-03 01:00"]
    together, alone = (model.predict(SERIES, own).level.sel(statistic="q50")[:, 0] for own in (at, at[:1]))
    np.testing.assert_allclose(together, alone, rtol=0.1)


def test_a_loaded_model_is_the_saved_one(model, waves, tmp_path):
    model.save(tmp_path / "model.ldm")
    loaded = ld.load(tmp_path / "model.ldm")
    assert loaded.forecast(waves).identical(model.forecast(waves))
    assert loaded.history_.equals(model.history_)


def test_a_file_holds_the_fitted_settings_whatever_was_set_since(quick, waves, tmp_path):
    model = quick().fit(waves)
    before = model.forecast(waves)
    model.set_params(encoder="rnn", latent_size=3, targets="a").save(tmp_path / "model.ldm")
    assert ld.load(tmp_path / "model.ldm").forecast(waves).identical(before)
    assert model.forecast(waves).identical(before)


def test_the_document_is_strict_json_and_keeps_what_is_not_finite(tmp_path):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    document = {"a": [np.nan, np.float64("inf"), {"b": (-np.inf, 1.5, "nan")}]}
    container.write(tmp_path / "model.ldm", document, {"x": np.zeros(1)})
    with safetensors.safe_open(tmp_path / "model.ldm", "np") as file:
        json.loads(file.metadata()["document"], parse_constant=refuse)
    read = container.read(tmp_path / "model.ldm")[0]
    np.testing.assert_equal(read["a"], [np.nan, np.inf, {"b": [-np.inf, 1.5, "nan"]}])


@pytest.mark.parametrize("settings", [{}, {"background": True, "steps": 3, "members": 1, "inputs": "pump"}])
@may_warn(NO_SKILL)
def test_a_networks_file_holds_no_names_and_still_knows_its_stations(settings, tmp_path):
    table = SERIES.assign(series=SERIES.series.map({0: "Elm Road", 1: "Elm Road 2"}), bar=0.1)
    model = ld.LatentODE(network=True, targets="level", errors={"level": "bar"}, **settings).fit(table)
    model.save(tmp_path / "first.ldm")
    ld.load(tmp_path / "first.ldm").save(tmp_path / "model.ldm")
    assert b"Elm" not in (tmp_path / "first.ldm").read_bytes()
    assert list(model.describe().index) == ["level at Elm Road", "level at Elm Road 2"]
    loaded, backwards, day = (
        ld.load(tmp_path / "model.ldm"),
        table[::-1],
        {"start": "2024-01-07", "origin": "2024-01-07"},
    )
    xr.testing.assert_equal(loaded.predict(backwards, ["2024-01-03"]), model.predict(backwards, ["2024-01-03"]))
    sums = [each.aggregate(backwards, "6h", horizon="6h", **day).level.sel(statistic="q50") for each in (loaded, model)]
    np.testing.assert_allclose(*sums)
    with pytest.raises(ld.DataError, match=r"'Elm' .* is not a station"):
        loaded.forecast(table.replace("Elm Road", "Elm"))


def test_a_loaded_network_samples_its_numbered_stations():
    paths = load(SAVED[-1].with_name("network.ldm")).sample(at=["2024-01-03"], n=2)
    assert [name[:3] for name in paths.series.values] == ["#1:", "#2:"]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: raw[: len(raw) // 2], "truncated"),
        (lambda raw: raw[:-1] + bytes([raw[-1] ^ 1]), "checksum"),
        (lambda raw: (2**60).to_bytes(8, "little") + raw[8:], "damaged"),
        (lambda raw: pickle.dumps(Payload()), "not a latentdyn model"),
        (lambda raw: safetensors.torch.save({"w": torch.ones(1)}), "not a latentdyn model"),
        (lambda raw: raw.replace(b'"format_version":"1"', b'"format_version":"9"'), "newer.*upgrade"),
    ],
)
def test_bad_files_are_refused_and_run_no_code(damage, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bad.ldm").write_bytes(damage(SAVED[0].read_bytes()))
    with pytest.raises(ld.ModelFileError, match=f"bad.ldm.*{message}"):
        ld.load("bad.ldm")
    assert os.listdir() == ["bad.ldm"]


@pytest.mark.parametrize("size", ["hidden", "latent", "members"])
def test_claimed_sizes_are_checked_before_anything_is_allocated(size, tmp_path):
    document, tensors = container.read(SAVED[-1].with_name("LatentODE.ldm"))
    document["state"]["model"]["ensemble"]["design"][size] = 2_000_000
    container.write(tmp_path / "huge.ldm", document, tensors)
    with pytest.raises(ld.ModelFileError, match="sizes"):
        ld.load(tmp_path / "huge.ldm")


def test_a_full_disk_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "model.ldm").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ld.DataError, match="No space"):
        model.save(tmp_path / "model.ldm")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
