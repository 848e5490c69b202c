"""Save a small model of each estimator and of each kind of part in the current format, with its answers.

Run `python -m support.saved_models` in `tests`, once for each new format version.
The files of released versions are never changed.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import latentdyn as ld
from latentdyn.api.settings import fitted_model
from latentdyn.labels import learners, views
from latentdyn.models.fields.discovered.neural import NeuralField
from latentdyn.storage.container import FORMAT_VERSION
from support.fitting import fit_only, linear, structural
from support.modules import Decay

FOLDER = Path(__file__).parents[1] / "models"
STEP = np.arange(120)
ROWS = np.column_stack([np.sin(STEP), np.cos(2.1 * STEP)])
SERIES = pd.DataFrame(
    {
        "series": STEP // 60,
        "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(3 * (STEP % 60), "h"),
        "level": np.exp(2 * ROWS[:, 0]),
        "cars": STEP % 7,
        "pump": STEP // 9 % 2,
        "kind": np.where(STEP < 60, "north", "south"),
    }
)
MARKED = SERIES.assign(
    wind=STEP * 37 % 360,
    dose=np.where(STEP % 20 == 3, 2.0, np.nan),
    bar=0.1 + STEP % 3,
    hours=1 + STEP % 2,
    alarm=STEP % 5 // 3,
)
KINDS = {
    "rain": (3 * ROWS[:, 1]).clip(min=0),
    "humidity": (95 + 10 * np.sin(STEP / 4)).clip(max=100),
    "neighbour": np.sin(STEP) + 0.05 * ROWS[:, 1],
    "valve": STEP // 5 % 2,
    "meter": np.cumsum(1.5 + ROWS[:, 0]),
}
EVERYTHING = MARKED.assign(**KINDS)
PIECES = SERIES.assign(series=STEP // 10)
TRIAL = pd.DataFrame(
    {"series": STEP // 10, "time": STEP % 10, "level": np.cos(STEP % 10) + np.sin(STEP // 10) / 2 + ROWS[:, 1] / 9}
)
IMAGES = np.sin(np.arange(120 * 36)).reshape(120, 1, 6, 6)


def load(path):
    return ld.load(path, **({"dynamics": Decay()} if path.stem in ("equations", "population", "diffusion") else {}))


def has_course(model):
    """Such a model has numbers for times, so it is asked about the `TRIAL`."""
    return fitted_model(model).kind == "with_course"


def answers(model):
    if isinstance(model, ld.SeriesClassifier):
        return model.predict_proba(PIECES).ravel()
    if isinstance(model, ld.CNF):
        return model.score_samples(ROWS[:5], context=STEP[:5] % 2 if model.field == "planar" else None)
    if isinstance(model, ld.ODENetClassifier):
        return model.predict_proba((ROWS if model.n_features_in_ == 2 else IMAGES)[:5]).ravel()
    if has_course(model):
        return model.predict(TRIAL[TRIAL.time < 5], [-1, 2.5, 7, 9.5, 12]).level.values.ravel()
    result = model.predict(EVERYTHING, ["2024-01-03 01:00"]), model.forecast(EVERYTHING, "6h", origin="2024-01-06")
    return np.concatenate([part.sel(statistic=["mean", "std"]).to_dataarray().values.ravel() for part in result])


def details(model):
    """By question, more answers of a series model. Samples are held to their mean and spread, not draw by draw."""
    data, at = EVERYTHING.assign(level=MARKED.level.mask(STEP % 11 > 7)), ["2023-12-31 20:00", "2024-01-03 01:00"]
    if isinstance(model, ld.LatentSDE) and model.dynamics:  # With process noise, nothing comes before the first row.
        at[0] = "2024-01-01 01:00"
    paths = np.arcsinh(model.sample(data, ["2024-01-03 01:00", "2024-01-08 09:00"], n=4000).level)
    by_question = {
        "forecast": model.forecast(data, "9h", origin="2024-01-06").to_dataarray(),
        "signal": model.forecast(data, "9h", origin="2024-01-06", noise=False).to_dataarray(),
        "predict": [model.predict(data, [time]).to_dataarray() for time in at],
        "impute": model.impute(data).level[data.level.isna()],
        "score": model.score(data.drop(columns="wind").assign(wind=np.nan)),
        "surprise": model.surprise(data).to_dataarray()[:, ::7].fillna(-1),
        "transform": model.transform(data),
        "sample mean": paths.mean("sample"),
        "sample spread": paths.std("sample"),
    }
    if "alarm" in model.describe().index:
        by_question["intensity"] = model.intensity(data, data.time[5:60:9].values).alarm
    return {name: np.ravel(values).tolist() for name, values in by_question.items()}


@mock.patch.object(learners, "TREES", 5)
@mock.patch.object(views, "MOST_KERNELS", 32)
def models():
    by_error_bars = {"errors": {"level": "bar"}, "likelihood": "error_bars", "time_unit": "1d"}
    small = {"steps": 30, "members": 1}
    usual = {"counts": "cars", "inputs": "pump", "static": "kind", "latent_size": 4, **small}
    marks = {"angles": "wind", "impulses": "dose", "errors": {"level": "bar"}, "exposure": "hours", "events": "alarm"}
    equations = {"dynamics": Decay(), "states": ["level"], "remainder": True, "positive": "rate"}
    noise = SERIES.assign(level=np.random.default_rng(0).normal(2, 1, len(STEP)))
    walk = noise.assign(level=9 + 0.1 * (noise.level - 2).cumsum())
    labels = np.where(ROWS[:, 0] > 0, "up", "down")
    return {
        "LatentODE": ld.LatentODE(**usual, background=True).fit(SERIES),
        "LatentSDE": ld.LatentSDE(**usual, background=False).fit(SERIES),
        "ODENetClassifier": ld.ODENetClassifier(width=4, steps=30).fit(ROWS, labels),
        "CNF": ld.CNF(width=4, stages=1, steps=30).fit(ROWS),
        "roles": ld.LatentODE(**usual, **marks, encoder="neural-ode-rnn", background=False).fit(MARKED),
        "elbo": ld.LatentODE(**usual, objective="elbo", encoder="rnn", likelihood="gaussian").fit(SERIES),
        "equations": ld.LatentODE(**equations, **small).fit(SERIES),
        "population": ld.LatentODE(dynamics=Decay(), states=["level"], targets="level", varies="rate").fit(SERIES),
        "diffusion": ld.LatentSDE(dynamics=Decay(), states=["level"], targets="level", positive="rate").fit(SERIES),
        "events": ld.LatentODE(targets="level", events="alarm", **small).fit(MARKED),
        "alone": ld.LatentODE(targets="level").fit(noise),
        "kinds": ld.LatentODE(targets=["level", *KINDS], background=True, **small).fit(EVERYTHING),
        "network": ld.LatentODE(targets="level", network=True, background=True, **small).fit(SERIES),
        "law": ld.LatentODE(targets="level", dynamics="discover").fit(SERIES),
        "field": fit_only(NeuralField, ld.LatentODE(targets="level", inputs="pump", members=2), SERIES),
        "mixed": ld.LatentODE(targets="level").fit(walk),
        "linear": fit_only(linear, ld.LatentODE(targets="level", inputs="pump"), SERIES),
        "course": fit_only(structural, ld.LatentODE(), TRIAL),
        "text": ld.LatentODE(dynamics="level' = rate * (pump - level); rate = 1", time_unit="1d").fit(SERIES),
        "completed": ld.LatentODE(dynamics="level' = -rate * level + ...; rate = 1", time_unit="1d").fit(walk),
        "error_bars": ld.LatentODE(dynamics="level' = -rate * level; rate = 1", **by_error_bars).fit(MARKED),
        "SeriesClassifier": ld.SeriesClassifier(static="kind", targets="level", steps=5).fit(PIECES, STEP[:12] % 2),
        "images": ld.ODENetClassifier(width=4, steps=30).fit(IMAGES, labels),
        "planar": ld.CNF(field="planar", width=4, stages=1, steps=30).fit(ROWS, context=STEP % 2),
    }


if __name__ == "__main__":
    folder = FOLDER / f"v{FORMAT_VERSION}"
    saved = models()
    folder.mkdir()
    for name, model in saved.items():
        model.save(folder / f"{name}.ldm")
    (folder / "answers.json").write_text(json.dumps({name: answers(model).tolist() for name, model in saved.items()}))
    series = {name: model for name, model in saved.items() if hasattr(model, "forecast") and not has_course(model)}
    (folder / "details.json").write_text(json.dumps({name: details(model) for name, model in series.items()}))
