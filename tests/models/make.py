"""Save a small model of each estimator in the current format, with its answers.

Run this once for each new format version. The files of released versions are never changed.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import latentdyn as ld
from latentdyn.training.storage import FORMAT_VERSION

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


def answers(model):
    if isinstance(model, ld.CNF):
        return model.score_samples(ROWS[:5])
    if isinstance(model, ld.ODENetClassifier):
        return model.predict_proba(ROWS[:5]).ravel()
    result = model.predict(SERIES, ["2024-01-03 01:00"]), model.forecast(SERIES, "6h", origin="2024-01-06")
    return np.concatenate([part.sel(statistic=["mean", "std"]).to_dataarray().values.ravel() for part in result])


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir()
    small = {"counts": "cars", "inputs": "pump", "static": "kind", "steps": 30, "members": 1, "latent_size": 4}
    models = [
        ld.LatentODE(**small, background=True).fit(SERIES),
        ld.LatentSDE(**small, background=False).fit(SERIES),
        ld.ODENetClassifier(width=4, steps=30).fit(ROWS, np.where(ROWS[:, 0] > 0, "up", "down")),
        ld.CNF(width=4, stages=1, steps=30).fit(ROWS),
    ]
    for model in models:
        model.save(folder / f"{type(model).__name__}.ldm")
    (folder / "answers.json").write_text(
        json.dumps({type(model).__name__: answers(model).tolist() for model in models})
    )
