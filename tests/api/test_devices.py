"""Fits and answers in another precision and on another device."""

import numpy as np
import pytest
import torch

import latentdyn as ld

GPU = pytest.param("cuda", "float32", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
PLACES = pytest.mark.parametrize(("device", "dtype"), [("cpu", "float64"), GPU])


def moved(model, tmp_path):
    weight = next(model.module_.parameters())
    assert (weight.device.type, str(weight.dtype)) == (model.device, f"torch.{model.dtype}")
    model.save(tmp_path / "model.ldm")
    return ld.load(tmp_path / "model.ldm", device="cpu")


@PLACES
@pytest.mark.parametrize("kind", [ld.LatentODE, ld.LatentSDE])
def test_series_models_fit_anywhere_and_load_on_the_cpu(quick, waves, tmp_path, kind, device, dtype):
    data = waves.assign(n=np.arange(300) % 4, u=np.sin(waves.time))
    model = quick(kind, steps=3, counts="n", inputs="u", device=device, dtype=dtype).fit(data)
    here, there = (own.predict(data[:50], [-1.0, 5.0]).a for own in (model, moved(model, tmp_path)))
    np.testing.assert_allclose(here, there, atol=1e-3)
    assert np.isfinite(model.sample(data[:50], [5.0], 3).a).all()
    assert np.isfinite(model.transform(data[:50])).all()


@PLACES
def test_the_other_estimators_do_too(rng, tmp_path, device, dtype):
    rows, images = rng.standard_normal((40, 2)), rng.standard_normal((8, 1, 6, 6))
    flow = ld.CNF(steps=3, stages=1, device=device, dtype=dtype).fit(rows)
    np.testing.assert_allclose(flow.score_samples(rows), moved(flow, tmp_path).score_samples(rows), atol=1e-6)
    classifier = ld.ODENetClassifier(steps=3, width=4, device=device, dtype=dtype).fit(images, np.arange(8) % 2)
    np.testing.assert_allclose(
        classifier.predict_proba(images), moved(classifier, tmp_path).predict_proba(images), atol=1e-2
    )


def test_an_absent_device_is_named(waves):
    with pytest.raises(ld.DataError, match="cuda:99"):
        ld.LatentODE(device="cuda:99").fit(waves)


def test_mps_is_refused_with_the_reason(waves):
    with pytest.raises(ld.DataError, match="no float64"):
        ld.LatentODE(device="mps").fit(waves)
