"""The questions that a fitted `LatentODE` or `LatentSDE` answers."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from latentdyn._version import __version__
from latentdyn.data import queries, sources
from latentdyn.data.events import Watch
from latentdyn.data.panel import Panel
from latentdyn.data.queries import Queries
from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError, warn
from latentdyn.estimators import event_answers
from latentdyn.estimators.base import check_count
from latentdyn.estimators.lazy import lazy_forecast
from latentdyn.estimators.series_fit import SeriesFitter
from latentdyn.estimators.vector_field import in_user_units
from latentdyn.io.tidy import ONLY_SERIES
from latentdyn.latent import statistics

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
STALE_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "actual_range", "coordinates")


class SeriesEstimator(SeriesFitter):
    """The methods of `LatentODE` and `LatentSDE`.

    `data` is anything that `fit` takes. Each series is answered from its own rows only. Results are
    Datasets with one variable per channel, in its own units, and with the caller's dimensions.
    """

    def forecast(
        self,
        data: Any,
        horizon: Any = None,
        *,
        origin: Any = None,
        every: Any = None,
        quantiles: Sequence[float] = QUANTILES,
        noise: bool = True,
    ) -> xr.Dataset:
        """Past the last reading of each series: (statistic, *series, time).

        Where series end at different times the last dimension is `lead`, with `time` as a coordinate.
        A Dask-backed Dataset is forecast lazily.

        Args:
            data: The readings so far, and any inputs up to the end of the forecast.
            horizon: How far ahead; by default the fitted horizon.
            origin: Start here instead, and use no later reading.
            every: The spacing; by default about the data's own, with at most 200 points.
            quantiles: Levels to report after `mean` and `std`, named like `q05`.
            noise: If False, describe the noise-free signal and not a new reading of it.
        """
        if isinstance(data, xr.Dataset | xr.DataArray) and data.chunks:
            settings = {"horizon": horizon, "origin": origin, "every": every, "quantiles": quantiles, "noise": noise}
            if (lazy := lazy_forecast(self, data, settings)) is not None:
                return lazy
        source = self._open(data)
        lead = queries.leads(self._schema, horizon, every)
        panel, start = self._up_to(source.records, origin)
        return self._summary(source, panel, queries.ahead(source, start, lead), quantiles, noise)

    def predict(
        self, data: Any, at: Any = None, *, quantiles: Sequence[float] = QUANTILES, noise: bool = True
    ) -> xr.Dataset:
        """At any times before, inside or after the record, using the readings on both sides.

        Args:
            data: The known readings.
            at: Times for every series, giving (statistic, *series, time); or a table of series and times,
                giving (statistic, obs) row for row; by default the data's own rows.
            quantiles: As in `forecast`.
            noise: As in `forecast`.
        """
        source = self._open(data)
        return self._summary(source, self._panel(source.records), self._at(source, at), quantiles, noise)

    def sample(
        self, data: Any = None, at: Any = None, n: int = 100, *, noise: bool = True, seed: int | None = None
    ) -> xr.Dataset:
        """`n` whole paths, like `predict` but with a `sample` dimension. Without data, from the prior.

        Errors are correlated along a path, so sums and means over time get honest intervals.
        `seed` defaults to the model's.
        """
        source = self._unseen(at) if data is None else self._open(data)
        return self._sample(source, self._at(source, at), n, noise, seed, prior=data is None)

    def impute(self, data: Any) -> Any:
        """Your own table or Dataset, with each gap in a channel filled by its median and the readings untouched."""
        source = self._open(data)
        panel, asked = self._panel(source.records), self._at(source, None)
        names = [name for name in self._schema.roles.targets if name not in self._schema.roles.events]
        gaps = np.any([source.tidy.data[name].isnull().values for name in names], 0)
        fills = {name: np.full(len(gaps), np.nan) for name in names}
        if gaps.any():
            exposure = np.broadcast_to(asked.exposure, gaps.shape)[gaps]
            asked = dataclasses.replace(asked, series=asked.series[gaps], time=asked.time[gaps], exposure=exposure)
            medians = self._statistics(source, panel, asked, np.array([0.5]), True)
            for name, fill in fills.items():
                fill[gaps] = medians[name][2]
        return sources.imputed(source, fills)

    def surprise(self, data: Any) -> xr.Dataset:
        """Per reading, -log10 of the chance of one so far out, judged from earlier readings only.

        A score of 3 should be reached by one reading in a thousand. The result lies along `obs`.
        """
        source = self._open(data)
        panel = self._panel(source.records)
        scores: dict[str, np.ndarray] = {}
        for channel, rows, spread, value in statistics.one_step_ahead(self._ensemble, panel):
            below, above = spread.tails(value)
            chance = 2 * np.minimum(below, above) + np.maximum(1 - below - above, 0) * channel.discrete
            score = scores.setdefault(channel.name, np.full(len(source.records.time), np.nan))
            if channel.family != "events":
                own = source.records.order[panel.source[rows]]
                score[own] = np.fmax(score[own], -np.log10(chance.clip(1e-300, 1)))
        variables = {name: ("obs", score) for name, score in scores.items() if name not in self._schema.roles.events}
        return xr.Dataset(variables, self._at(source, None).coords, self._provenance)

    def score(self, data: Any, y: None = None) -> float:
        """The mean log density of each reading given the earlier ones, in the data's units. Higher is better."""
        panel = self._panel(self._open(data).records)
        parts = statistics.one_step_ahead(self._ensemble, panel)
        densities = np.concatenate([spread.log_density(value) for _, _, spread, value in parts])
        if not len(densities):
            raise DataError("the data have no readings to score")
        return float(densities.mean())

    def latent(self, data: Any, at: Any = None) -> xr.Dataset:
        """The first member's mean latent path: a variable `latent`, like `predict` but by `state`."""
        source = self._open(data)
        panel, asked = self._panel(source.records), self._at(source, at)
        states = self._ensemble.states(
            panel, asked.series, self._checked_times(source, panel, asked, self._design.latent)
        )
        names, centre, scale = self._state_units()
        return xr.Dataset(
            {"latent": asked.shaped((centre + scale * states).T, "state")},
            {**asked.coords, "state": names},
            self._provenance,
        )

    def transform(self, data: Any) -> np.ndarray:
        """One row of features per series, in their order in the data: every member's state at the last reading."""
        panel = self._panel(self._open(data).records)
        last = panel.offsets[1:] - 1
        return self._ensemble.states(panel, panel.series[last], panel.time[last], self._design.members)

    def fit_transform(self, data: Any, y: None = None) -> np.ndarray:
        """`fit`, then `transform`."""
        return self.fit(data).transform(data)

    @property
    def vector_field(self) -> Callable[..., np.ndarray]:
        """The first member's dynamics as a plain function `(t, y, inputs=None)`, for SciPy's `solve_ivp`.

        It gives d state/dt per unit of your time (per second for dates). `y` holds states as `latent` gives
        them: (states,), or (states, points). `inputs` holds the inputs, then the impulses as rates, then the
        covariates, in their own units; by default their means.
        """
        field = self._ensemble.models[0].paths.field
        return in_user_units(field, self._schema, *self._state_units()[1:])  # type: ignore[arg-type]

    def expected_events(self, data: Any, start: Any, end: Any) -> xr.Dataset:
        """The integral of each kind's intensity from `start` to `end`, per series."""
        source = self._open(data)
        time, length = event_answers.midpoints(source, self._schema.bin_width, start, end)
        asked = queries.for_every_series(source, time)
        rates = self._summary(source, self._panel(source.records), asked, (), True)[self._schema.roles.events]
        counts = rates.sel(statistic="mean", drop=True).sum([source.layout.time]) * (length / self._schema.rate_span)
        return counts.drop_attrs().assign_attrs(self._provenance)

    def sample_events(self, data: Any, start: Any, end: Any, n: int = 1, *, seed: int | None = None) -> pd.DataFrame:
        """`n` simulated records of events from `start` to `end`, as rows of sample, series, time and kind."""
        source = self._open(data)
        time, length = event_answers.midpoints(source, self._schema.bin_width, start, end)
        rates = self._sample(source, queries.for_every_series(source, time), n, True, seed)[self._schema.roles.events]
        rng = np.random.default_rng([self.seed if seed is None else seed, 1])
        return event_answers.scattered(source, rates * (length / self._schema.rate_span), time, length, rng)

    def _state_units(self) -> tuple[Sequence[Any], np.ndarray, np.ndarray]:
        """The states' names, centres and scales."""
        return range(self._design.latent), np.zeros(self._design.latent), np.ones(self._design.latent)

    def _open(self, data: Any) -> Source:
        check_is_fitted(self)
        return sources.open_source(data, self._habits)

    def _up_to(self, records: Records, origin: Any) -> tuple[Panel, np.ndarray]:
        """What a forecast may know, and each series' origin: by default its last reading, or else its last row."""
        if origin is not None:
            start = queries.shared_origin(records, origin)
            watch = Watch.of(records, self.observed)
            known = queries.until(records, self._schema, start)
            return self._schema.panel(known, Watch(watch.start, np.minimum(watch.end, start))), start
        panel = self._panel(records)
        last = panel.offsets[1:] - 1
        unread = np.isnan(panel.values[last]).all(1) & (not panel.drive.held.shape[1])
        return panel, np.where(unread, records.time[records.offsets[1:] - 1], panel.stamps[last])

    def _unseen(self, at: Any) -> Source:
        """A series without readings that starts at the first of the times `at`."""
        schema = self._ensemble.schema
        if at is None or isinstance(at, pd.DataFrame | xr.Dataset):
            raise DataError("to sample without data, give at= a list of times")
        if driven := schema.roles.inputs + schema.roles.impulses:
            raise DataError(f"the model is driven by {driven}; pass data with those columns, and with empty channels")
        roles = schema.roles
        names = [*roles.targets, *roles.static, *roles.errors.values(), *filter(None, [roles.exposure])]
        start = schema.clock.labels(schema.clock.numbers(at).min(keepdims=True))
        coords = {"time": ("obs", start), "series": ("obs", [ONLY_SERIES])}
        return sources.open_source(xr.Dataset({name: ("obs", [np.nan]) for name in names}, coords))

    def _at(self, source: Source, at: Any) -> Queries:
        return queries.at_times(source, at, self._schema, self._habits)

    def _checked_times(self, source: Source, panel: Panel, asked: Queries, values_per_cell: int) -> np.ndarray:
        """Model times, once it is sure that the result fits in memory and the inputs reach that far."""
        schema, records = self._schema, source.records
        queries.check_size(len(asked.time) * len(schema.channels) * values_per_cell)
        time = schema.plan.model_time(asked.time)
        unknown = time[:, None] > panel.drive.known_until[asked.series] + 1.5 * schema.plan.gap
        lead = time - panel.time[panel.offsets[asked.series + 1] - 1]
        for query, column in np.argwhere(unknown & (lead > 0)[:, None])[-1:]:
            raise DataError(
                f"input {schema.roles.inputs[column]!r} of series {str(records.names[asked.series[query]])!r} ends "
                f"before {records.spell_time(asked.time[query])}; add rows to {records.source} with its future "
                "values up to that time and the channels left empty, or shorten the horizon"
            )
        return time

    def _warn_if_unchecked(self, panel: Panel, series: np.ndarray, time: np.ndarray) -> None:
        plan, checked = self._schema.plan, self._calibration.checked
        lead = (time - panel.time[panel.offsets[series + 1] - 1]).max()
        if lead > 1.15 * checked + plan.gap:
            asked, known = self._schema.spell(lead), self._schema.spell(checked)
            warn(
                f"this looks {asked} ahead, but forecasts could be checked only up to {known}; beyond that the "
                "intervals rest on the model's own uncertainty"
            )

    def _statistics(
        self, source: Source, panel: Panel, asked: Queries, levels: np.ndarray, noise: bool
    ) -> dict[str, np.ndarray]:
        time = self._checked_times(source, panel, asked, 2 + len(levels))
        found = self._summarise(self._ensemble, panel, asked.series, time, levels, noise, asked.exposure)
        self._warn_if_unchecked(panel, asked.series, time)
        return found

    _summarise = staticmethod(statistics.summarise)

    def _summary(
        self, source: Source, panel: Panel, asked: Queries, quantiles: Sequence[float], noise: bool
    ) -> xr.Dataset:
        levels, names = statistics.statistic_names(quantiles)
        return self._result(source, asked, self._statistics(source, panel, asked, levels, noise), "statistic", names)

    def _sample(
        self, source: Source, asked: Queries, n: int, noise: bool, seed: int | None, prior: bool = False
    ) -> xr.Dataset:
        check_count("n", n)
        panel = self._panel(source.records)
        time = self._checked_times(source, panel, asked, 3 * n)
        seed = self.seed if seed is None else seed
        paths = statistics.simulate(self._ensemble, panel, asked.series, time, n, seed, noise, asked.exposure, prior)
        return self._result(source, asked, paths, "sample", np.arange(n))

    def _result(
        self, source: Source, asked: Queries, values: Mapping[str, np.ndarray], dim: str, labels: Any
    ) -> xr.Dataset:
        variables: dict[Hashable, xr.Variable] = {}
        for name, flat in values.items():
            if name in asked.coords or name in (dim, "obs"):
                raise DataError(f"channel {name!r} has the name of a dimension of the result; rename the column")
            attributes = {**self._schema.attributes[name], **source.records.attributes.get(name, {})}
            variables[name] = asked.shaped(flat, dim)
            variables[name].attrs = {key: value for key, value in attributes.items() if key not in STALE_ATTRIBUTES}
        return xr.Dataset(variables, {**asked.coords, dim: labels}, self._provenance)

    @property
    def _provenance(self) -> dict[str, Any]:
        return {"model": type(self).__name__, "latentdyn_version": __version__, "seed": int(self.seed)}
