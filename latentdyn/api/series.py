"""The questions that a fitted `LatentODE` or `LatentSDE` answers."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from latentdyn._version import __version__
from latentdyn.api import account, crossings, event_answers, monitoring, operating_points, residuals, scenarios, totals
from latentdyn.api.base import check_count
from latentdyn.api.crossings import Limits
from latentdyn.api.inquiry import Inquiry, unseen_series
from latentdyn.api.lazy import chunkwise
from latentdyn.api.settings import SeriesSettings
from latentdyn.data import sources
from latentdyn.errors import DataError
from latentdyn.io.limits import limits_of
from latentdyn.models.base import Model, VectorField

if TYPE_CHECKING:
    from scipy import signal

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
SAMPLED_PATHS = 1000  # behind a chance or a total


class SeriesEstimator(SeriesSettings):
    """The methods of `LatentODE` and `LatentSDE`.

    `data` is anything that `fit` takes. Each series is answered from its own rows only, unless the model is of a
    network. Results are Datasets with one variable per channel, in its own units, and with the caller's dimensions.
    On a Dask-backed grid they are lazy.
    """

    @chunkwise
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
        """The distribution past the last reading of each series: (statistic, *series, time).

        Where series end at different times the last dimension is `lead`, with `time` as a coordinate.

        Args:
            data: The readings so far, and any inputs up to the end of the forecast.
            horizon: How far ahead; by default the fitted horizon.
            origin: Start here instead, and use no later reading.
            every: The spacing; by default about the data's own, on their own calendar.
            quantiles: Levels to report after `mean` and `std`, named like `q05`.
            noise: If False, describe the noise-free signal and not a new reading of it.
        """
        inquiry = self._inquiry(data, origin)
        return inquiry.summary(inquiry.ahead(horizon, every), quantiles, noise)

    @chunkwise
    def predict(
        self, data: Any, at: Any = None, *, quantiles: Sequence[float] = QUANTILES, noise: bool = True
    ) -> xr.Dataset:
        """The distribution at any times before, inside or after the record, using the readings on both sides.

        Args:
            data: The known readings.
            at: Times for every series, giving (statistic, *series, time); or a table of series and times,
                giving (statistic, obs) row for row; by default the data's own rows. Inputs, doses and covariates in
                that table are added to the data's, and refused where they contradict them.
            quantiles: As in `forecast`.
            noise: As in `forecast`.
        """
        inquiry, asked = self._inquiry(data).asking(at)
        return inquiry.summary(asked, quantiles, noise)

    @chunkwise
    def sample(
        self, data: Any = None, at: Any = None, n: int = 100, *, noise: bool = True, seed: int | None = None
    ) -> xr.Dataset:
        """`n` whole paths, like `predict` but with a `sample` dimension.

        Errors are correlated along a path and between channels, so sums and extremes get honest intervals. Without
        data, the paths are new series like the training ones; `at` may then be a table with inputs and covariates.
        `seed` defaults to the model's.
        """
        inquiry, asked = self._inquiry(unseen_series(self._fit, at) if data is None else data).asking(at)
        return inquiry.result(
            asked, inquiry.paths(asked, n, noise, self._seed(seed), data is None), "sample", np.arange(n)
        )

    def simulate(
        self,
        times: Any,
        start: Mapping[str, float] | None = None,
        inputs: Mapping[str, Any] | None = None,
        *,
        quantiles: Sequence[float] = QUANTILES,
        noise: bool = True,
    ) -> xr.Dataset:
        """The distribution (statistic, time) of a run that was never made, from its start and its planned inputs.

        Args:
            times: When it is wanted; or a table of times, whose other columns are planned inputs.
            start: By name, the states at the first time. The others start at their declared value, or else at rest,
                where the first inputs would settle them. Latent networks take it as a first row of readings.
            inputs: By name, each input and covariate: a number, or a pandas Series by time that is held until its next
                value. A dose acts at its time, or if it is a number, at the start.
            quantiles: As in `forecast`.
            noise: As in `forecast`.
        """
        settings = {"observed": None, "solver": self._solver, "provenance": provenance(self)}
        inquiry, at = scenarios.inquiry_of(self._fit, times, start, inputs, **settings)
        return inquiry.summary(inquiry.asking(at)[1], quantiles, noise)

    def residuals(self, data: Any) -> Any:
        """Your own table or Dataset, with each reading replaced by its residual in standard deviations.

        If the fitted path solves the equations, a residual is the distance from that path over the reading's noise.
        With process noise or latent states, it is the error of the prediction from the earlier readings. A count, a
        reading at a limit and the like get the normal score of their place in that distribution.
        """
        return residuals.as_given(self._inquiry(data))

    @chunkwise
    def impute(self, data: Any) -> Any:
        """Your own table or Dataset, with each gap in a channel filled by its median and the readings untouched."""
        inquiry = self._inquiry(data)
        schema = inquiry.model.schema
        asked = inquiry.own_rows()
        given = inquiry.source.tidy.data
        names = [name for name in schema.columns if name not in schema.roles.events]
        inquiry.panel  # noqa: B018  # Missing columns are refused here.
        stated = inquiry.source.records.attributes
        empty = {
            name: np.all([given[part].isnull() for part in (name, *limits_of(name, stated).values())], 0)
            for name in names
        }
        gaps = np.any(list(empty.values()), 0)
        fills = {name: np.full(len(gaps), np.nan) for name in names}
        if gaps.any():
            exposure = np.broadcast_to(asked.exposure, gaps.shape)[gaps]
            asked = dataclasses.replace(asked, series=asked.series[gaps], time=asked.time[gaps], exposure=exposure)
            statistics = inquiry.statistics(asked, np.array([0.5]))
            for name, fill in fills.items():
                fill[empty[name]] = statistics[name][-1][empty[name][gaps]]
        return sources.imputed(inquiry.source, fills)

    @chunkwise
    def crossing(
        self,
        data: Any,
        horizon: Any = None,
        *,
        above: Limits = None,
        below: Limits = None,
        origin: Any = None,
        every: Any = None,
        n: int = SAMPLED_PATHS,
        seed: int | None = None,
    ) -> xr.Dataset:
        """The chance that a reading has passed a threshold by each time; at the last time, within the horizon.

        The result is like that of `forecast`, with the one statistic `chance`. With several channels, the variable
        `any` is the chance that one of them has.

        Args:
            data: As in `forecast`, like `horizon`, `origin` and `every`.
            above: The threshold for all channels, or a mapping by channel.
            below: Likewise a threshold on the way down.
            n: The number of sampled paths, drawn with the `seed`.
        """
        watched = crossings.Watched(above, below, horizon, every, True, n, self._seed(seed))
        return crossings.crossing(self._inquiry(data, origin), watched)

    @chunkwise
    def crossing_time(
        self,
        data: Any,
        horizon: Any = None,
        *,
        above: Limits = None,
        below: Limits = None,
        origin: Any = None,
        every: Any = None,
        quantiles: Sequence[float] = QUANTILES,
        noise: bool = True,
        n: int = SAMPLED_PATHS,
        seed: int | None = None,
    ) -> xr.Dataset:
        """Quantiles (statistic, *series) of the first time from now on at which a threshold is passed.

        One that lies beyond the horizon is infinite, or NaT for dates. With `noise=False` it is the signal that must
        pass, and not a reading. The rest is as in `crossing`.
        """
        watched = crossings.Watched(above, below, horizon, every, noise, n, self._seed(seed))
        return crossings.crossing_time(self._inquiry(data, origin), watched, quantiles)

    @chunkwise
    def aggregate(
        self,
        data: Any,
        period: Any,
        how: str = "sum",
        horizon: Any = None,
        *,
        origin: Any = None,
        start: Any = None,
        quantiles: Sequence[float] = QUANTILES,
        n: int = SAMPLED_PATHS,
        seed: int | None = None,
    ) -> xr.Dataset:
        """The distribution of the "sum", "mean", "max" or "min" of the readings in each `period`, such as "1d".

        A mean is over time, and the sum of a running total is its rise. A period holds the readings that the
        series gives at its own usual spacing. Those that were made are kept, and the missing and the coming ones are
        sampled. Periods follow the local calendar, and `time` is the start of each. Angles and events are left out.

        Args:
            data: As in `forecast`, like `horizon`, `origin` and `quantiles`.
            period: The length of each period.
            how: What to take of its readings.
            start: Begin with the period that holds this time, and give the past and the current periods too. By
                default only the coming whole periods are given, as many as the horizon holds.
            n: The number of sampled paths, drawn with the `seed`.
        """
        inquiry = self._inquiry(data, origin)
        return totals.aggregate(inquiry, totals.Periods(period, horizon, start), how, quantiles, n, self._seed(seed))

    @chunkwise
    def components(self, data: Any, at: Any = None) -> xr.Dataset:
        """The `trend`, each cycle and the `rest`, which add up to the noise-free median.

        The result is like that of `predict`, with a dimension `component`. A cycle is called `day`, `week` or `year`,
        or else by its period. On a log scale, each part is what it adds to those before it. Bare dynamics and your
        own equations have the one component `dynamics`.
        """
        return account.components(self._inquiry(data), at)

    def describe(self) -> pd.DataFrame:
        """What the model has learned, as a table by channel. Its `attrs["model"]` says what kind of model it is.

        The columns are the `kind` of reading; the sensor's `noise`, as a standard deviation at a typical level; the
        `cycles`, each with half of its range; the `memory`, after which a departure from the trend and the cycles has
        shrunk to 37%; the channels that it is `informed_by`; and the `network_gain`, the share by which the networks
        lower the structural model's held-out loss. What does not apply is NaN.
        """
        return account.describe(self._fit)

    @chunkwise
    def surprise(self, data: Any, *, against: str = "past", start: Any = None) -> xr.Dataset:
        """Per reading, -log10 of the chance of one so far out. The result has the shape of the data.

        A score of 3 should be reached by one reading in a thousand. An event gets its rescaled gap instead: the events
        of its kind that were expected since the last one, which is standard exponential if the model is right.

        Args:
            data: The readings.
            against: "past" judges each from the earlier readings, at several leads, which finds spikes, jumps and slow
                departures. "others" judges it from the other channels alone, and finds a sensor that sticks.
            start: Score only the readings from this time on, at a cost that follows their number.
        """
        return monitoring.surprise(self._inquiry(data), against, start)

    def score(self, data: Any, y: None = None) -> float:
        """The mean log density of each reading given the earlier ones, in the data's units. Higher is better.

        Events count by their log-likelihood Σ log λ - ∫ λ dt, so for events alone this is the log-likelihood per event.
        """
        return monitoring.score(self._inquiry(data))

    @chunkwise
    def latent(self, data: Any, at: Any = None) -> xr.Dataset:
        """The likeliest path of the model's own states: a variable `latent`, like `predict` but by `state`."""
        inquiry, asked = self._inquiry(data).asking(at)
        states = inquiry.states(asked)
        coords = {**asked.coords, "state": inquiry.model.state_names}
        return xr.Dataset({"latent": asked.shaped(states.T, "state")}, coords, inquiry.attributes())

    def transform(self, data: Any) -> np.ndarray:
        """One row of features per series, in their order in the data: the model's state at the last reading."""
        return self._inquiry(data).posterior.features()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        return np.array(self._model.feature_names, object)

    def fit_transform(self, data: Any, y: None = None) -> np.ndarray:
        """`fit`, then `transform`."""
        return self.fit(data).transform(data)

    def set_output(self, *, transform: str | None = None) -> "SeriesEstimator":
        """Accepted so that a scikit-learn pipeline can be set as a whole. `transform` still gives an array."""
        return self

    @property
    def correlation_(self) -> xr.DataArray:
        """The fitted correlation (channel, other) of what channels do, over the horizon, that could not be foreseen."""
        model = self._model
        first = [channels[0] for _, channels in model.schema.by_reading()]
        names = model.schema.roles.targets
        return xr.DataArray(
            model.correlation()[np.ix_(first, first)], {"channel": names, "other": names}, name="correlation"
        )

    @property
    def vector_field(self) -> Callable[..., np.ndarray]:
        """The model's dynamics as a plain function `(t, y, inputs=None)`, for SciPy's `solve_ivp`.

        It gives d state/dt per unit of your time (per second for dates, or per `time_unit`). `y` holds states as
        `latent` gives them: (states,), or (states, points). `inputs` holds the inputs, then the impulses as rates, then
        the covariates, in their own units, or some of them by name; by default their means.
        """
        return as_scipy_function(self._model, self._model.vector_field())

    def fixed_points(self, inputs: Any = None) -> pd.DataFrame:
        """The equilibria of `vector_field` in and around the range of the data: a column for each state.

        `eigenvalues` are those of the Jacobian there, per unit of time. A point is `stable` if all their real parts are
        negative. Of a line or a plane of them some points are given. The `inputs` are held, and are as in
        `vector_field`, such as `{"pump": 2}`.
        """
        return operating_points.fixed_points(operating_points.held_field(self._model, inputs))

    def linearize(self, inputs: Any = None, *, state: Any = None) -> "signal.StateSpace":
        """The equations or the law about an operating point, as a `scipy.signal.StateSpace` of the deviations from it.

        Its states and inputs are those of `vector_field`, and its outputs are the channels, all in your units.

        Args:
            inputs: Those of the operating point, as in `fixed_points`.
            state: A mapping by name, or a row of `fixed_points`. States that it does not name are at rest. By default
                it is the one stable equilibrium under the inputs.
        """
        return operating_points.linearize(operating_points.held_field(self._model, inputs), state)

    def intensity(self, data: Any, at: Any = None) -> xr.Dataset:
        """Each kind of event's intensity, from the events strictly before each time; per day for dates.

        `at` is as in `predict`, and the result is like that of `predict` without its `statistic`.
        """
        return event_answers.intensity(self._inquiry(data), at)

    def expected_events(self, data: Any, start: Any, end: Any) -> xr.Dataset:
        """The mean number of each kind's events from `start` to `end`, per series, as `sample_events` draws them."""
        return event_answers.expected(self._inquiry(data), start, end, self.seed)

    def sample_events(self, data: Any, start: Any, end: Any, n: int = 1, *, seed: int | None = None) -> pd.DataFrame:
        """`n` simulated records of events from `start` to `end`, as rows of sample, series, time and kind.

        They go on from the events up to `start`, and each simulated event acts on the later ones.
        """
        return event_answers.sampled(self._inquiry(data), start, end, n, self._seed(seed))

    def _seed(self, seed: int | None) -> int:
        check_count("seed", seed, 0)
        return self.seed if seed is None else seed

    def _inquiry(self, data: Any, origin: Any = None) -> Inquiry:
        source = (
            data
            if isinstance(data, sources.Source)
            else sources.open_source(data, self._fit.remembered_options, self._model.schema)
        )
        return Inquiry(self._fit, source, self.observed, self._solver, provenance(self), origin)


def provenance(estimator: SeriesSettings) -> dict[str, Any]:
    """The attributes that say where a result came from."""
    return {"model": type(estimator).__name__, "latentdyn_version": __version__, "seed": int(estimator.seed)}


def inquiry_of(estimator: SeriesEstimator, data: Any) -> Inquiry:
    """An estimator's inquiry about some data, for the rest of the package to work with."""
    return estimator._inquiry(data)


def as_scipy_function(model: Model, field: VectorField) -> Callable[..., np.ndarray]:
    """A field of the model as a function `(t, y, inputs=None)`."""
    size = len(model.state_names)
    usual = np.array(model.schema.drive_units()[0])

    def function(t: float, y: Any, inputs: Any = None) -> np.ndarray:
        if getattr(y, "requires_grad", False):
            raise DataError("this function is for NumPy arrays; for gradients, call model.module_(t, state)")
        states = np.asarray(y, float)
        drive = usual if inputs is None else operating_points.drive_of(model.schema, inputs)
        if states.shape[:1] != (size,):
            raise DataError(f"the field takes {size} states, got {states.shape}")
        rows = states.reshape(size, -1).T
        return field(np.full(len(rows), float(t)), rows, np.tile(drive, (len(rows), 1))).T.reshape(states.shape)

    return function
