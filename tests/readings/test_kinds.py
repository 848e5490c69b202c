"""Each kind of reading against SciPy's distributions, and in a whole model."""

import dataclasses
import math

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import integrate, signal, stats

import latentdyn as ld
from latentdyn import readings
from latentdyn.api.settings import fitted_model
from latentdyn.cli import main
from latentdyn.data.panel import Observed
from latentdyn.data.sources import open_source
from latentdyn.models.likelihood import ChannelLikelihood
from latentdyn.readings import Angle, Bounded, Column, Continuous, Count, Declared, MostlyZero, OnOff
from latentdyn.readings.base import Asked
from latentdyn.readings.mixture import Mixture
from support.doubts import NO_SKILL, OUTSIDE_RANGE, UNCHECKED_LEAD, may_warn

LEVELS = np.array([0.001, 0.05, 0.3, 0.5, 0.95])


def column(values):
    return Column("x", np.asarray(values, float), np.zeros(len(values), int), np.arange(len(values), dtype=float))


def one(location, scale, degrees=1e6):
    return Mixture.single(np.array([location], float), np.array([scale**2], float), degrees)


def summary(reading, *predicted):
    asked = Asked(column([]), np.zeros(1, int), np.zeros(1), np.ones(1), True)
    return reading.summary(predicted, asked, LEVELS)[:, 0]


def observed(value, error=0.0, censoring=0.0):
    return Observed(*np.array([[value], [error], [1], [censoring], [0]], float))


def trained_density(channel, seen, location, scale):
    given = [torch.tensor([own], dtype=torch.float64) for own in (location, scale)]
    return (
        ChannelLikelihood([channel])
        .double()(Observed(*map(torch.from_numpy, seen)), torch.zeros(1).long(), *given)
        .item()
    )


def test_a_mixture_with_two_modes_has_scipys_mean_quantiles_and_density():
    parts, weights = (stats.t(40, -1, 0.2), stats.t(40, 2, 0.7)), np.array([0.7, 0.3])
    mixture = Mixture(weights[:, None], np.array([[-1.0], [2]]), np.array([[0.04], [0.49]]), 40)
    channel = Continuous(name="x", family="student", centre=10, scale=3)
    mean, std, *quantiles = summary(channel, mixture)
    assert mean == pytest.approx(10 + 3 * -0.1)
    assert std == pytest.approx(3 * math.sqrt(weights @ [own.moment(2) for own in parts] - 0.01), rel=0.01)
    np.testing.assert_allclose(weights @ [own.cdf((np.array(quantiles) - 10) / 3) for own in parts], LEVELS, rtol=2e-3)
    assert channel.log_density(mixture, observed(0.4)) == pytest.approx(
        np.log(weights @ [own.pdf(0.4) for own in parts] / 3)
    )


def test_the_log_link_is_a_shifted_log_normal():
    channel, exact = (
        Continuous(name="x", family="gaussian", link="log", shift=0.01, top=1e3),
        stats.lognorm(0.4, -0.01, math.e),
    )
    np.testing.assert_allclose(
        summary(channel, one(1, 0.4)), [exact.mean(), exact.std(), *exact.ppf(LEVELS)], rtol=0.01
    )
    assert channel.log_density(one(1, 0.4), observed(math.log(2.01))) == pytest.approx(exact.logpdf(2), abs=1e-4)


def test_an_error_bar_is_a_standard_deviation_under_the_student_t():
    channel = Continuous(name="x", family="student")
    exact = stats.t(7.1, 0, 0.5 / stats.t(7.1).std())
    assert trained_density(channel, observed(0.3, 0.5), 0, 1e-9) == pytest.approx(exact.logpdf(0.3), abs=1e-5)
    assert channel.log_density(one(0, 1e-9, 7.1), observed(0.3, 0.5)) == pytest.approx(exact.logpdf(0.3))


@pytest.mark.parametrize(("family", "exact"), [("gaussian", stats.norm(1, 0.5)), ("student", stats.t(7.1, 1, 0.5))])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_censored_reading_has_the_chance_of_its_tail(family, exact, side):
    channel, wanted = Continuous(name="x", family=family), exact.logcdf(0.2) if side < 0 else exact.logsf(0.2)
    assert trained_density(channel, observed(0.2, censoring=side), 1, 0.5) == pytest.approx(wanted, rel=0.03)
    predicted = one(1, 0.5, 7.1 if family == "student" else 1e6)
    assert channel.log_density(predicted, observed(0.2, censoring=side)) == pytest.approx(wanted, rel=1e-4)


def test_a_bounded_reading_is_a_clipped_normal():
    channel, exact = Bounded(name="x", family="gaussian", high=1.0), stats.norm(0.8, 0.5)
    mean, _, *quantiles = summary(channel, one(0.8, 0.5))
    assert mean == pytest.approx(exact.expect(ub=1) + exact.sf(1), abs=2e-3)
    np.testing.assert_allclose(quantiles, exact.ppf(LEVELS).clip(max=1), atol=1e-4)
    assert channel.encode(column([0.3, 1.0, 1.2])).censoring.tolist() == [0, 1, 1]


def test_an_on_off_reading_is_a_probit():
    channel, chance = OnOff(name="x", family="gaussian", threshold=0.3), stats.norm.sf(0.3, 0.1, 0.8)
    exact = stats.bernoulli(chance)
    np.testing.assert_allclose(
        summary(channel, one(0.1, 0.8)), [exact.mean(), exact.std(), *exact.ppf(LEVELS)], atol=1e-5
    )
    assert trained_density(channel, observed(0.3, censoring=1), 0.1, 0.8) == pytest.approx(exact.logpmf(1))


def test_mostly_zero_readings_get_back_their_own_distribution_from_a_standard_normal(rng):
    amounts = stats.gamma(0.8, scale=3)
    channel = MostlyZero.fit(column(amounts.rvs(100_000, rng) * (rng.random(100_000) < 0.2)), Declared())
    mean, _, *quantiles = summary(channel, one(0, 1))
    assert mean == pytest.approx(0.2 * amounts.mean(), rel=0.05)
    np.testing.assert_allclose(quantiles, [0, 0, 0, 0, amounts.ppf(0.75)], rtol=0.05)
    dry = channel.encode(column([0.0]))
    assert channel.log_density(one(0, 1), observed(dry.limits[0], censoring=-1)) == pytest.approx(
        math.log(0.8), abs=0.01
    )


def test_quantiles_and_densities_of_counts_are_scipys(rng):
    channel, levels = Count(name="n", family="negative_binomial"), LEVELS[:, None]
    log_mean, spread = rng.uniform(-4, 9, 500), np.exp(rng.uniform(-5, 1, 500))
    exact = stats.nbinom(spread**-2, 1 / (1 + spread**2 * np.exp(log_mean)))
    found = channel.quantiles(Mixture.single(log_mean, spread**2), Observed.blank(np.ones(500)), levels)
    np.testing.assert_array_equal(found, exact.ppf(levels))
    assert trained_density(channel, observed(7), 1.5, 0.5) == pytest.approx(
        stats.nbinom.logpmf(7, 4, 4 / (4 + math.exp(1.5)))
    )


@may_warn(NO_SKILL)
def test_large_counts_stay_exact():
    data = pd.DataFrame({"time": np.arange(30), "n": 123_456_789 + 3 * np.arange(30) % 7})
    model = ld.LatentODE(counts="n", steps=1, members=1, background=True).fit(data)
    panel = fitted_model(model).schema.panel(open_source(data).records)
    np.testing.assert_array_equal(panel.observed(np.arange(30), 0).value, data.n)


@pytest.mark.parametrize("scale", [0.03, 0.8])
def test_the_density_of_an_angle_is_per_degree(scale):
    plain = Continuous(name="x", family="student")
    angle, degrees = Angle(name="x", cosine=plain, sine=plain, start=0, turn=360), np.linspace(0, 360, 1441)
    seen = [Observed.blank(np.ones(1441))._replace(value=part(np.radians(degrees))) for part in (np.cos, np.sin)]
    predicted = [Mixture.single(np.full(1441, centre), np.full(1441, scale**2), 9) for centre in (0.6, 0.7)]
    density = np.exp(angle.log_densities(predicted, seen))
    assert integrate.trapezoid(density, degrees) == pytest.approx(1, abs=0.01)
    assert degrees[density.argmax()] == pytest.approx(math.degrees(math.atan2(0.7, 0.6)), abs=2)


@pytest.fixture(scope="module")
def station():
    rng, hours = np.random.default_rng(0), np.arange(24 * 30)
    weather = signal.lfilter([0.45], [1, -0.9], rng.standard_normal((4, len(hours))))
    columns = {
        "rain": (2 * (weather[0] - 1)).clip(min=0).round(2),
        "humidity": (90 + 12 * weather[1]).clip(max=100).round(1),
        "pump": 1.0 * (rng.random(len(hours)) < np.where((hours % 24 >= 8) & (hours % 24 < 17), 0.85, 0.05)),
        "meter": (5000 + rng.gamma(2, 1, len(hours)).cumsum()).round(2),
        "nitrate": np.exp(weather[2]).round(3).clip(min=0.5),
        "level": weather[3],
    }
    return pd.DataFrame({"time": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"), **columns})


@pytest.fixture(scope="module", params=[ld.LatentODE, ld.LatentSDE])
def mixed(request, quick, station):
    return quick(request.param, horizon="12h", below={"nitrate": 0.5}, kinds={"nitrate": "continuous"}).fit(station)


def test_kinds_are_recognised_and_reported(mixed):
    said = fitted_model(mixed).schema.describe()
    assert all(
        part in said for part in ("rain (mostly zero)", "(at most 100)", "(on/off)", "(running total)", "censored")
    )


def test_forecasts_and_samples_keep_to_each_kind(mixed, station):
    ahead = mixed.forecast(station)
    paths = mixed.sample(station, ahead.time, 300)
    for result in (ahead.drop_sel(statistic="std"), paths):
        assert (result.rain.min(), result.humidity.max()) == (0, 100)
        assert result.meter.min() >= station.meter.iloc[-1]
    assert set(np.unique(paths.pump)) == {0, 1}
    assert (paths.meter.diff("time") >= 0).all()
    np.testing.assert_allclose(ahead.pump.sel(statistic="mean")[[2, 10]], [0.05, 0.85], atol=0.13)
    assert ahead.nitrate.sel(statistic="q05").min() < 0.45


def test_every_other_question_is_answered_for_all_kinds(mixed, station):
    holed = station.mask(
        (np.arange(len(station)) % 9 == 4)[:, None] & (station.columns != "time") & (station.columns != "level")
    )
    filled = mixed.impute(holed[:100])
    assert filled.meter.is_monotonic_increasing
    assert set(filled.pump) == {0, 1}
    assert np.isfinite(mixed.score(station[:100]))
    assert mixed.surprise(station[:100]).to_dataarray().max() < 6
    assert ld.backtest(mixed, station[-150:], origins=3, refit=False).crps.notnull().all()


def test_sampled_rain_has_the_records_total_and_its_wet_spells(quick, station):
    paths = quick(horizon="48h").fit(station[["time", "rain"]]).sample(at=station.time[:200], n=200).rain.values
    wet, real = paths > 0, station.rain.values > 0
    assert paths.mean() == pytest.approx(station.rain.mean(), rel=0.35)
    assert wet[:, 1:][wet[:, :-1]].mean() == pytest.approx(real[1:][real[:-1]].mean(), abs=0.12)


def test_a_total_is_forecast_from_its_last_reset(quick, station):
    data = station[["time", "meter"]].assign(meter=station.meter - station.meter[699] * (station.index > 699))
    found = quick(horizon="12h").fit(data).forecast(data).meter.sel(statistic="q50")
    assert found[-1] == pytest.approx(data.meter.iloc[-1] + 24, abs=8)


@may_warn("beyond its declared bounds")
def test_a_kind_can_be_overruled_or_declared(quick, station):
    data = station[["time", "pump", "level"]]
    ahead = quick(kinds={"pump": "continuous"}, bounds={"level": (-0.2, 0.2)}, link="identity").fit(data).forecast(data)
    assert ahead.pump.sel(statistic="q05").min() < 0
    assert abs(ahead.level.drop_sel(statistic="std")).max() == 0.2


def test_limits_written_in_a_file_travel_through_convert_and_enter_the_likelihood(quick, rng, tmp_path):
    values = rng.normal(0, 1, 400)
    pd.DataFrame({"time": range(400), "x": np.where(values < 0, "<0", values.round(3).astype(str))}).to_csv(
        tmp_path / "lab.csv", index=False
    )
    for name in ("tidy.csv", "tidy.nc"):
        with pytest.raises(SystemExit):
            main(["convert", str(tmp_path / "lab.csv"), "-o", str(tmp_path / name)])
        data = ld.read(tmp_path / name)
        assert (data.x.count(), data.x_below.count(), list(data)) == ((values >= 0).sum(), (values < 0).sum(), ["x"])
    found = quick(horizon=5).fit(data).forecast(data).x.mean("time")
    np.testing.assert_allclose(found.sel(statistic=["q25", "q50", "q75"]), [-0.67, 0, 0.67], atol=0.25)


def test_an_overwide_network_cannot_make_the_mean_of_a_log_scale_explode(quick, rng):
    table = pd.DataFrame({"time": np.arange(400.0), "x": rng.lognormal(0, 1, 400)})
    model = quick(horizon=5, link="log", likelihood="gaussian").fit(table)
    with torch.no_grad():
        fitted_model(model).ensemble.members[0].readout.last.bias[1] += 2
    mean = model.forecast(table).x.sel(statistic="mean")
    assert np.exp(0.5) < mean.mean() < 2 * np.exp(0.5)


def test_a_tiny_variation_on_a_large_offset_is_forecast(quick, rng):
    wave = np.sin(np.arange(312) / 3)
    data = np.arange(300), 1e7 + 1e-6 * (wave[:300] + rng.normal(0, 0.1, 300))
    np.testing.assert_allclose(
        1e6 * (quick().fit(data).forecast(data, 12).x0.sel(statistic="q50") - 1e7), wave[300:], atol=0.3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(temp=d.temp.assign_attrs(units="K")), "'temp' is converted from 'K'"),
        (lambda d: d.assign(temp=d.temp.copy(data=1000 * d.temp.values)), "'temp' lies near.*outside the fitted range"),
        (lambda d: d.assign(spare=d.temp.drop_attrs()), "'spare' was stuck"),
    ],
)
@may_warn(OUTSIDE_RANGE, UNCHECKED_LEAD)
def test_data_unlike_the_training_data_are_pointed_out(quick, change, message):
    data = xr.Dataset(
        {"temp": ("time", 15 + np.sin(np.arange(80.0)), {"units": "degC"}), "spare": ("time", np.full(80, 7.5))}
    )
    model = quick(steps=1).fit(data)
    with pytest.warns(ld.LatentdynWarning, match=message):
        model.forecast(change(data))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Share(Continuous):
    """The recipe of docs/architecture.md: a share that lies strictly between 0 and 1, on the logit scale."""

    kind = "share"

    @classmethod
    def fit(cls, column, choice):
        return cls(name=column.name, family="student").fitted(column, "identity")

    def scaled(self, readings):
        return (np.log(readings / (1 - readings)) - self.centre) / self.scale

    def decode(self, values):
        return stats.logistic.cdf(self.centre + self.scale * values)

    def derivative(self, readings):
        return 1 / (self.scale * readings * (1 - readings))


def test_a_new_kind_of_reading_is_one_class(quick, rng, monkeypatch, tmp_path):
    monkeypatch.setitem(readings.READING_KINDS, "share", Share)
    logits = rng.normal(2, 2, 500)
    data = pd.DataFrame({"time": range(500), "x": stats.logistic.cdf(logits)})
    quick(kinds={"x": "share"}).fit(data).save(tmp_path / "share.ldm")
    model = ld.load(tmp_path / "share.ldm")
    assert 0 < model.sample(data, [505], 500).x.min() < model.forecast(data).x.sel(statistic="q95").max() < 1
    exact = stats.norm.logpdf(logits, 2, 2) - np.log(data.x * (1 - data.x))
    assert model.score(data) == pytest.approx(exact.mean(), abs=0.06)
