"""Static covariates: one row of numbers per series."""

from dataclasses import dataclass

import numpy as np

from latentdyn.data.records import Records
from latentdyn.errors import DataError, warn
from latentdyn.readings.base import centre_and_scale

MOST_CATEGORIES = 200  # A column with more is an id, and would overfit.


@dataclass(frozen=True)
class Covariate:
    """A number, standardised, or one of `categories`. A series without a value gets zeros."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    categories: list[str] | None = None

    @classmethod
    def fit(cls, records: Records, name: str) -> "Covariate":
        values = records.first_values(name).dropna()
        if values.empty:
            raise DataError(f"static column {name!r} of {records.source} is empty; leave it out")
        if records.column(name).dtype.kind in "biuf":
            records.numbers(name)
            centre, scale = centre_and_scale(values.to_numpy(float))
            return cls(name, centre, scale if values.nunique() > 1 else abs(centre) or 1.0)
        categories = sorted(set(values.astype(str)))
        if len(categories) > MOST_CATEGORIES:
            raise DataError(f"static column {name!r} has over {MOST_CATEGORIES} categories; group them or leave it out")
        return cls(name, categories=categories)

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    def as_given(self, records: Records) -> np.ndarray:
        """The covariate (series, width) in its own units, or as indicators of the categories."""
        if self.categories is None:
            records.numbers(self.name)
            return records.first_values(self.name).to_numpy(float)[:, None]
        return 1.0 * (
            records.first_values(self.name).astype(str).to_numpy(object)[:, None] == np.array(self.categories, object)
        )

    def encode(self, records: Records) -> np.ndarray:
        """The covariate (series, width) as the networks take it."""
        if self.categories is None:
            return np.nan_to_num((self.as_given(records) - self.centre) / self.scale).clip(-6, 6)
        if new := sorted(set(records.first_values(self.name).dropna().astype(str)) - set(self.categories)):
            warn(f"static column {self.name!r} has categories {new[:5]} that the fit never saw; treated as unknown")
        return self.as_given(records)
