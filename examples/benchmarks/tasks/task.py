"""A benchmark task on disk, and the score of a prediction for it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

KEY = ["series", "time"]
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
QUANTILES = ["q05", "q25", "q50", "q75", "q95"]


def read(path):
    """Read a table, spelling its keys so that they compare equal after a trip through text."""
    table = pd.read_csv(path, dtype={"series": str})
    numeric = pd.api.types.is_numeric_dtype(table.time)
    table["time"] = table.time.astype(float).round(6) if numeric else pd.to_datetime(table.time).dt.as_unit("us")
    return table


class Task:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.meta = json.loads((self.folder / "task.json").read_text())
        self.train, self.given, self.hidden = (read(self.folder / f"{p}.csv.gz") for p in ("train", "given", "hidden"))
        self.channels = [c for c in self.hidden if c not in KEY]
        self.truth = self.hidden.melt(KEY, var_name="channel", value_name="truth").dropna(ignore_index=True)
        values = self.train[self.channels]
        tame = values.clip(values.quantile(0.005), values.quantile(0.995), axis=1)
        self.centre = tame.mean()
        self.scale = tame.std().replace(0, 1)

    def score(self, prediction):
        """Score a long table with series, time, channel, mean and the five quantiles."""
        keys = [*KEY, "channel"]
        rows = self.truth.merge(prediction.drop_duplicates(keys), on=keys, how="left")
        unanswered = int((~np.isfinite(rows[["mean", *QUANTILES]])).any(axis=1).sum())
        if unanswered:
            raise ValueError(f"{unanswered} of {len(rows)} hidden values have no finite prediction")
        scale = rows.channel.map(self.scale).to_numpy()
        miss = (rows.truth.to_numpy()[:, None] - rows[QUANTILES].to_numpy()) / scale[:, None]
        return self._ranged_mse(rows) | {
            "pinball": float(2 * np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean()),
            "rmse": float(np.sqrt((((rows.truth - rows["mean"]) / scale) ** 2).mean())),
            "raw_rmse": float(np.sqrt(((rows.truth - rows["mean"]) ** 2).mean())),
            "cover90": float(((rows.q05 <= rows.truth) & (rows.truth <= rows.q95)).mean()),
        }

    def _ranged_mse(self, rows):
        """The published PhysioNet measure times 1000: errors in units of a channel's raw range, by channel first."""
        if not (self.folder / "ranges.csv").exists():
            return {}
        ranges = pd.read_csv(self.folder / "ranges.csv", index_col="channel")
        scaled = (rows["mean"] - rows.truth) / rows.channel.map((ranges["max"] - ranges["min"]).replace(0, 1))
        return {"ranged_mse": float(1e3 * (scaled**2).groupby(rows.channel).mean().mean())}
