"""The choice of model: it is made on rows that no trial fit saw, and no gate or setting overrules it."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, signal, stats

import latentdyn as ld
from latentdyn.api.settings import fit_of, fitted_model
from latentdyn.data.panel import Query
from latentdyn.models import calibration, entrants
from latentdyn.models.base import Model, Posterior, Predicted
from latentdyn.models.extent import Extent, Leads
from latentdyn.models.fields.discovered.discrepancy import Discrepancy
from latentdyn.models.fields.discovered.model import Law
from latentdyn.models.fields.discovered.sparse import SparseLaw
from latentdyn.models.mixed import mixed
from latentdyn.models.neural.bases import Bare
from latentdyn.models.neural.fit import Networks
from latentdyn.models.select import Candidate, Result, select
from latentdyn.models.structural.fit import StructuralFit
from latentdyn.models.weighing import AtOnce, Weighed
from support.doubts import NO_SKILL, UNCHECKED_LEAD, may_warn
from support.fitting import fit_among, fit_only, structural, training_of


def cooling(rng, rows=60):
    time = np.arange(float(rows))
    return pd.DataFrame({"time": time, "y": 20 + 60 * np.exp(-3 * time / rows) + rng.normal(0, 0.3, rows)})


def waves(rng, series, rows):
    time = np.arange(float(rows)) + rng.uniform(0, 0.5, (series, rows))
    values = np.sin(time / 3 + rng.uniform(0, 6, (series, 1))) + rng.normal(0, 0.2, (series, rows))
    return pd.DataFrame({"series": np.arange(series).repeat(rows), "time": time.ravel(), "y": values.ravel()})


def quantiles(model, table, at):
    return model.predict(table, at).y.sel(statistic=["q05", "q50", "q95"]).values.reshape(3, -1)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Lookup(Model):
    """Knows the rows of its `panel` by heart, by their time, and says 0 of any other."""

    kind = "lookup"
    panel: object
    spread: float = 0.02

    def condition(self, panel, solver=None):
        return Recalled(self, panel)

    def in_words(self):
        return "a lookup table"


class Recalled(Posterior):
    def marginals(self, query):
        known = dict(zip(self.model.panel.time, self.model.panel.values[:, 0]))
        location = np.array([known.get(time, 0.0) for time in query.time])[None, :, None]
        variance = np.full(location.shape, self.model.spread**2)
        return Predicted(np.ones_like(variance), location, variance, variance)


class Memoriser(AtOnce):
    name = "a lookup table"

    def fit_trial(self):
        return Lookup(schema=self.training.schema, panel=self.training.earlier)

    def fit_all(self):
        return Lookup(schema=self.training.schema, panel=self.training.panel)

    def calibrated(self, model):
        return model


@pytest.mark.parametrize(("series", "rows"), [(1, 200), (12, 30)])
def test_a_candidate_that_only_memorises_its_rows_loses(rng, series, rows):
    training = training_of(waves(rng, series, rows), horizon=8)
    structural, memoriser = StructuralFit(training), Memoriser(training)
    weighed = Weighed(training, [structural, memoriser])
    assert select([weighed]).result.model.in_words() == structural.model.in_words()
    assert weighed.weights[1] < 0.1
    on_rows_that_it_saw = training.forward.losses(memoriser.model.held_out(training.forward))
    assert on_rows_that_it_saw.sum() < 0.6 * structural.losses.sum()


@pytest.mark.parametrize(("series", "rows"), [(1, 60), (3, 40), (12, 20)])
def test_no_trial_fit_depends_on_a_held_out_row(rng, series, rows):
    table = pd.concat([cooling(rng, rows).assign(series=number) for number in range(series)])
    clean = training_of(table)
    values = np.where(clean.held_out[:, None], rng.normal(size=clean.panel.values.shape), clean.panel.values)
    panel = dataclasses.replace(clean.panel, readings=clean.panel.readings._replace(values=values.astype(np.float32)))
    spoiled = dataclasses.replace(clean, panel=panel, shared={})
    assert 0.2 < clean.held_out.mean() < 0.45
    for kind in (StructuralFit, SparseLaw):
        first, second = (kind(training).fit_trial().held_out(clean.forward) for training in (clean, spoiled))
        np.testing.assert_array_equal(first.components, second.components)
        assert clean.held_out[first.row].all()


def test_one_record_is_forecast_from_where_the_trials_rows_end_or_later(rng):
    training = training_of(cooling(rng), horizon=30)
    cells = StructuralFit(training).fit_trial().held_out(training.forward)
    assert np.flatnonzero(training.held_out).tolist() == list(range(42, 60))
    assert cells.origin[cells.forecast].min() == 41
    assert (cells.row - cells.origin).max() == 18


@may_warn(NO_SKILL, "so the intervals stay")
def test_the_summary_gives_the_trial_fits_error_and_says_what_was_passed_over(rng):
    table = cooling(rng)
    table.loc[42:, "y"] += 3 * np.arange(18)  # The earlier rows cannot foretell this.
    model = ld.LatentODE(horizon=18).fit(table)
    assert model.validation_["model"] > 0.5 * model.validation_["last value"]
    assert "passed over a neural field: it needs 500 rows" in model.summary()
    assert "passed over latent networks: they need eight series" in model.summary()
    assert "held-out error up to 18 ahead" in model.summary()
    assert "no held-out figures" in model.set_params(warm_start=True).fit(table).summary()


def test_a_mixture_has_its_members_chances_in_proportion(rng):
    training = training_of(cooling(rng))
    members = [Lookup(schema=training.schema, panel=training.panel, spread=spread) for spread in (1e-3, 1e9)]
    model, query = mixed(members, np.array([0.2, 0.8])), Query(np.zeros(1, int), np.array([1e3]))
    weight, location, variance, _ = (part[..., 0] for part in model.condition(training.panel).marginals(query))
    found = model.mixture(weight, location, variance, 1e6).quantiles(np.array([[0.1], [0.55]])).ravel()
    np.testing.assert_allclose(found, [1e9 * stats.norm.ppf(0.125), 1e-3 * stats.norm.ppf(0.75)], rtol=0.02)
    assert model.members[0].spread == 1e9


class Biased(Candidate):
    """Predicts each held-out reading with a bias and the spread 1."""

    def __init__(self, training, bias):
        super().__init__(training)
        self.name, self.model = f"off by {bias}", Lookup(schema=training.schema, panel=training.panel, spread=1.0)
        cells = self.model.held_out(training.forward)
        cells.components[1] = cells.observed[0] + bias
        self.own = cells

    def advance(self):
        self.finished = True

    def has_model(self):
        return self.finished

    def cells(self):
        return self.own

    def result(self):
        return Result(self.model, self.own)


@pytest.mark.parametrize(("bias", "weights"), [(-0.5, [0.5, 0.5]), (0.55, None)])
def test_the_winner_takes_a_partner_only_if_their_errors_cancel(rng, bias, weights):
    training = training_of(waves(rng, 1, 200))
    model = select([Biased(training, 0.5), Biased(training, bias)]).result.model
    assert (model.weights.round(3).tolist() if model.kind == "mixed" else None) == weights


@pytest.mark.parametrize(("rows", "bias", "is_kept"), [(20, 0.75, True), (20, 2.0, False), (3000, 0.75, False)])
def test_a_beaten_cheaper_candidate_stays_in_until_enough_rows_rule_it_out(rng, rows, bias, is_kept):
    training = training_of(waves(rng, 1, rows), horizon=4)
    model = select([Biased(training, bias), Biased(training, 0.5)]).result.model
    assert (model.kind == "mixed") == is_kept


def test_a_mixture_reports_its_own_error_and_its_gain_on_each_member(rng):
    candidates = [functools.partial(Biased, bias=bias) for bias in (0.5, -0.5)]
    model = fit_among(candidates, ld.LatentODE(), waves(rng, 1, 200))
    assert model.validation_["model"] < 0.01  # Each member alone is off by 0.5.
    assert set(fit_of(model).over) == {"off by 0.5", "off by -0.5"}
    assert all(gain.share > 0.05 for gain in fit_of(model).over.values())
    assert "than off by 0.5 alone" in model.summary()


def test_quick_candidates_are_judged_as_their_mixture(rng):
    class Shifted(Memoriser):
        def fit(self):
            biased = Biased(self.training, self.start)
            self.model, self.cells, self.losses = biased.model, biased.own, biased.losses()

    training = training_of(waves(rng, 1, 200))
    result = select([Weighed(training, [Shifted(training, 0.5), Shifted(training, -0.5)])]).result
    assert result.cells.errors().max() < 0.01


def test_each_half_of_the_held_out_rows_is_judged_by_the_state_that_the_other_chose(rng, monkeypatch):
    networks = Networks(training_of(waves(rng, 12, 20), horizon=4), Bare())
    networks.advance()
    trial, cells = networks.trial.objective, networks.cells()
    is_odd = trial.validation.blocks(cells) % 2
    for biases in (np.where(is_odd, 0.1, 0.0), np.where(is_odd, 0.0, 0.2)):  # Each state is right on one half.
        components = (
            np.ones_like(cells.components) * np.array([1 / len(cells.components[0]), 0, 1e-4, 0])[:, None, None]
        )
        components[1] = cells.observed[0] + biases
        monkeypatch.setattr(trial, "cells_of", lambda _, own=components: dataclasses.replace(cells, components=own))
        trial.score(networks.trial.best)
    np.testing.assert_allclose(networks.cells().components[1, 0] - cells.observed[0], np.where(is_odd, 0.1, 0.2), 1e-4)


@pytest.mark.parametrize("series", [1, 12])
@may_warn(NO_SKILL)
def test_networks_are_first_calibrated_on_the_held_out_rows_and_no_others(rng, series, monkeypatch):
    table, seen = waves(rng, series, 120 // series + 10), []
    fit = calibration.Calibration.fit
    monkeypatch.setattr(calibration.Calibration, "fit", lambda cells, *rest: seen.append(cells) or fit(cells, *rest))
    ld.LatentODE(background=True, steps=2, members=3).fit(table)
    assert training_of(table, background=True).held_out[seen[0].row].all()


@pytest.mark.parametrize(("by_folds", "served"), [(0.5, [0.5, 0.5]), (0.2, [0.2, 0.3]), (-0.4, [0.1, 0.3])])
def test_the_other_members_folds_widen_the_intervals_and_never_narrow_them(rng, monkeypatch, by_folds, served):
    curve = [[1.0, 0.1], [2.0, 0.3]]
    found = iter([calibration.Calibration(curve, curve), calibration.Calibration.constant(by_folds)])
    monkeypatch.setattr(calibration.Calibration, "fit", lambda *_: next(found))
    model = fitted_model(ld.LatentODE(background=True, steps=2, members=2).fit(waves(rng, 12, 20)))
    factor = model.ensemble.calibration.factor(np.array([1.0, 2.0, 1.0, 2.0]), np.arange(4) > 1)
    np.testing.assert_allclose(np.log(factor), served * 2)


@pytest.mark.parametrize(("rows_ahead", "share"), [(1, 3000 / 3300), (1000, 0.5)])
def test_a_few_long_forecasts_move_the_structural_models_spread_only_halfway(rng, rows_ahead, share):
    training, count = training_of(waves(rng, 1, 200)), 3000
    cells = StructuralFit(training).fit_trial().held_out(training.forward).where(np.zeros(count, int))
    cells.components[:] = np.array([1.0, 0.0, 1.0, 0.0])[:, None, None]
    cells.observed[0] = 2 * stats.t.ppf(rng.permutation(count) / count + 0.5 / count, cells.degrees[0])
    cells = dataclasses.replace(cells, row=np.arange(count), origin=np.arange(count) - rows_ahead)
    found = np.mean(calibration.curve(cells, calibration.ESTIMATED), 0)[1]
    assert found == pytest.approx(share * np.log(2), abs=0.03)


def test_the_served_structural_model_keeps_the_correlations_that_its_trial_found(rng):
    quick, slow = (
        signal.lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.standard_normal(3000)) for keep in (0.5, 0.99)
    )
    readings = np.column_stack([quick + slow, quick - slow, slow]) + rng.normal(0, 0.1, (3000, 3))
    training = training_of(pd.DataFrame(readings, columns=list("abc")).assign(time=np.arange(3000.0)))
    fit, panel, plan = StructuralFit(training), training.panel, training.schema.plan
    trial, served = (model.structural_process.misfits(panel, plan).sum() for model in (fit.fit_trial(), fit.fit_all()))
    assert served < trial + 10


def test_the_served_structural_model_is_as_well_fitted_as_its_trial(rng):
    level = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal(6000))
    model = StructuralFit(training_of(pd.DataFrame({"time": np.arange(6000.0), "y": level}), horizon=30)).fit_all()
    assert model.structural_process.marginals[0].variances().sum() == pytest.approx(
        1, abs=0.1
    )  # The readings are standardised.


def test_a_law_is_found_though_its_cycle_looks_like_the_week(rng):
    pace = 7.63 / 7.1  # The cycle of this van der Pol oscillator lasts 7.1 days.

    def field(_, state):
        return np.array([state[1], 2 * (1 - state[0] ** 2) * state[1] - state[0]]) * pace

    day = np.arange(0, 70, 0.25)
    states = integrate.solve_ivp(field, (0, 70), [2, 0], t_eval=day, rtol=1e-9).y + rng.normal(0, 0.03, (2, len(day)))
    table = pd.DataFrame({"time": pd.Timestamp("2024") + pd.to_timedelta(day, "D"), "x": states[0], "v": states[1]})
    model = ld.LatentODE(horizon="7D", time_unit="1D").fit(table)
    np.testing.assert_allclose(np.sort(model.estimates_.value), pace * np.array([-2, -1, 1, 2]), rtol=0.05)


def test_networks_mixed_with_a_law_answer_sample_and_load_as_one_model(rng, tmp_path, quick):
    table = cooling(rng)
    model, law = quick(horizon=10).fit(table), ld.LatentODE(horizon=10, dynamics="discover").fit(table)
    both = mixed([fitted_model(law), fitted_model(model)], np.array([0.6, 0.4]))
    model._fitted = dataclasses.replace(fit_of(model), model=both)
    levels = model.predict(table, [66.0], quantiles=(0.1, 0.5, 0.9)).y[2:]
    below = (model.sample(table, [66.0], n=3000).y < levels).mean("sample")
    np.testing.assert_allclose(below.values.ravel(), [0.1, 0.5, 0.9], atol=0.04)
    assert model.equations_ == law.equations_
    model.save(tmp_path / "both.ldm")
    assert ld.load(tmp_path / "both.ldm").forecast(table).equals(model.forecast(table))


@may_warn(NO_SKILL)
def test_daily_dates_do_not_keep_a_curve_from_its_law(rng):
    day = np.arange(100.0)
    values = 50 / (1 + np.exp(-0.1 * (day - 65))) + rng.normal(0, 0.5, 100)
    table = pd.DataFrame({"time": pd.date_range("2023-05-01", periods=100), "y": values})
    model = ld.LatentODE(horizon="30d", time_unit="1d").fit(table)
    np.testing.assert_allclose(model.estimates_.value, [0.1, -0.002], rtol=0.05)


@may_warn(UNCHECKED_LEAD)
def test_clean_growth_keeps_its_law_at_any_horizon_and_follows_it_however_far(rng):
    time = np.linspace(0, 8, 80)
    table = pd.DataFrame({"time": time, "y": 3 * np.exp(0.5 * time) + rng.normal(0, 0.3, 80)})
    for horizon in (2, 40):
        model = ld.LatentODE(horizon=horizon).fit(table)
        assert model.estimates_.value.to_dict() == pytest.approx({"y: y": 0.5}, rel=0.01)
    low, middle, high = quantiles(model, table, [30.0]).ravel()
    assert low < 3 * np.exp(15) < high
    assert middle == pytest.approx(3 * np.exp(15), rel=0.2)


def test_a_solver_does_not_change_the_model_and_settings_without_effect_are_named(rng):
    table = cooling(rng)
    with pytest.warns(ld.LatentdynWarning, match="solver= had no effect"):
        named = ld.LatentODE(solver=ld.solve.Solver("dopri5")).fit(table)
    assert named.equations_ == ld.LatentODE().fit(table).equations_
    with pytest.warns(ld.LatentdynWarning, match="members=, steps= had no effect, because dynamics='discover'"):
        ld.LatentODE(dynamics="discover", steps=50, members=3).fit(table)


@pytest.fixture(scope="module")
def plant():
    """A heater with two lags in a draught, its fit, and the true step response 40 after a step to `level`."""
    rng, time, lags = np.random.default_rng(4), np.arange(240.0), ([0.3], np.polymul([25, 1], [4, 1]))
    power = rng.uniform(0, 100, 12).repeat(20)
    draught = signal.lfilter([1], [1, -0.9], rng.normal(0, 0.03, 240))
    warmth = 20 + signal.lsim(lags, power, time, interp=False)[1] + draught + rng.normal(0, 0.03, 240)
    table = pd.DataFrame({"time": time, "power": power, "y": warmth})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entrants, "_against_networks", lambda training: "this is quicker")
        model = ld.LatentODE(inputs="power", horizon=40).fit(table)

    def step(level):
        rows = pd.DataFrame({"time": [-6.0, -4, -2, 0, 40], "power": [0, 0, 0, level, level], "y": [20] * 4 + [None]})
        return quantiles(model, rows, [40.0]).ravel(), 20 + level * signal.step(lags, T=np.arange(41.0))[1][-1]

    return model, step


def test_a_linear_plant_gets_a_linear_system_with_its_time_constants_and_step_response(plant):
    model, step = plant
    assert model.summary().startswith("served: a linear system with 1 hidden state")
    np.testing.assert_allclose(-1 / model.fixed_points().eigenvalues[0].real, [25, 4], rtol=0.15)
    (low, middle, high), truth = step(60)
    assert low < truth < high
    assert middle == pytest.approx(truth, abs=0.6)


def test_the_allowance_for_a_wrong_form_grows_beyond_the_inputs_of_the_training_data(plant):
    model, step = plant
    law, fit = fitted_model(model).part(Law), fit_of(model)
    added = []
    for level in (60, 600):
        model._fitted = dataclasses.replace(fit, model=law)
        with_it = np.ptp(step(level)[0])
        model._fitted = dataclasses.replace(fit, model=dataclasses.replace(law, discrepancy=None))
        added.append(np.sqrt(with_it**2 - np.ptp(step(level)[0]) ** 2))
        model._fitted = fit
    assert added[1] > 10 * added[0] > 0


def test_the_allowance_counts_the_time_that_an_input_spends_outside_its_range():
    time = np.arange(21.0)
    table = pd.DataFrame({"time": time, "y": np.sin(time), "power": np.where(time < 15, 0.5 * (time % 2), 7.0)})
    training = training_of(table, inputs="power")
    schema, panel, unit = training.schema, training.panel, Extent(np.zeros(1), np.ones(1), np.full(1, 2.0))
    leads = Leads(np.zeros(2, int), panel.time[[0, 10]], panel.time[[10, 20]])
    discrepancy = Discrepancy(np.array([0.01 * schema.plan.unit]), unit, unit)
    found = discrepancy.deviations(schema, panel, leads, np.full((2, 1), 0.5), np.zeros((2, 1)))
    np.testing.assert_allclose(found.ravel(), [0.1 * 2, 0.1 * 2 * (1 + 3 / 2)])  # 3 spreads out, for half of the lead


@pytest.mark.parametrize("with_allowance", [True, False])
@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_a_curve_of_another_form_is_covered_only_with_the_allowance_for_that(with_allowance, monkeypatch):
    if not with_allowance:
        monkeypatch.setattr(Discrepancy, "likely_rates", lambda discrepancy, *_: discrepancy.rates)
    time, covered = np.arange(1.0, 121), []
    for seed in range(4):
        stretched = 100 * np.exp(-((time / 30) ** (0.5 + seed / 10)))
        table = pd.DataFrame({"time": time, "y": stretched + np.random.default_rng(seed).normal(0, 0.05, 120)})
        low, _, high = quantiles(ld.LatentODE(horizon=80, dynamics="discover").fit(table[:40]), table[:40], time[40:])
        covered.append((low < table.y[40:]) & (table.y[40:] < high))
    assert (np.mean(covered, 1).min() > 0.5) == with_allowance


@may_warn(NO_SKILL, UNCHECKED_LEAD)
def test_eight_rows_of_a_familiar_curve_get_its_law_and_intervals_that_cover(rng):
    time, covered, errors, logistic = np.arange(12.0), [], [], 0
    curve = 100 / (1 + np.exp(-0.9 * (time - 4.5)))
    for _ in range(10):
        table = pd.DataFrame({"time": time, "y": curve + rng.normal(0, 1.5, 12)})
        model = ld.LatentODE(horizon=4).fit(table[:8])
        low, middle, high = quantiles(model, table[:8], time[8:])
        covered.append((low < table.y[8:]) & (table.y[8:] < high))
        errors.append(np.abs(middle - curve[8:]).mean())
        logistic += "sparse law" in model.summary().splitlines()[0] and list(model.estimates_.index) == [
            "y: y",
            "y: y**2",
        ]
    assert logistic >= 7
    assert np.mean(covered) > 0.85
    assert np.median(errors) < 5


@may_warn(UNCHECKED_LEAD)
def test_six_noisy_rows_of_early_growth_are_not_taken_to_grow_for_ever(rng):
    time = np.arange(16.0)
    curve = 700 / (1 + np.exp(-0.7 * (time - 6)))
    tables = [pd.DataFrame({"time": time[:6], "y": curve[:6] * rng.lognormal(0, 0.12, 6)}) for _ in range(6)]
    ends = [quantiles(ld.LatentODE(horizon=10).fit(table), table, [15.0])[1, 0] for table in tables]
    assert np.median(ends) < 5 * curve[-1]  # An exponential through them gives over 100 times it.


@pytest.mark.parametrize("settings", [{"dynamics": "discover"}, {"background": True, "steps": 2, "members": 1}, None])
def test_series_that_are_drawn_without_data_start_as_the_training_ones_do(rng, settings):
    time, first = np.arange(10.0), rng.normal(40, 1, (10, 1))
    growth = first * np.exp(rng.normal(0.2, 0.02, (10, 1)) * time) + rng.normal(0, 0.3, (10, 10))
    model, data = ld.LatentODE(**settings or {}), (time, growth[..., None])
    model = fit_only(structural, model, data) if settings is None else model.fit(data)
    drawn = model.sample(at=[0.0, 5.0], n=400).x0.sel(time=0)
    assert drawn.mean() == pytest.approx(first.mean(), abs=0.6)
    assert 0.5 * first.std() < drawn.std() < 3 * first.std()


@pytest.mark.parametrize(("large", "sign"), [((1e3, 9e3), 1), ((1e2, 1e6), 1), ((1e2, 1e6), -1)])
@may_warn(NO_SKILL)
def test_a_small_series_among_large_ones_is_forecast_at_its_own_size(rng, large, sign):
    levels = np.append([1.0, sign * 0.7], np.geomspace(*large, 18) * sign ** np.arange(18))
    paths = levels[:, None] * np.exp(rng.normal(0, 0.04, (20, 22)).cumsum(1))
    data = np.arange(20.0), paths[:, :20, None]
    model = fit_only(structural, ld.LatentODE(horizon=2), data)
    found = model.predict(data, [21.0]).x0.sel(statistic=["q05", "q50", "q95"])
    np.testing.assert_allclose(found.values[:, :2, 0], np.tile(paths[:2, -1], (3, 1)), rtol=0.35)


def test_each_series_of_a_collection_is_judged_by_its_own_size(rng):
    table = waves(rng, 40, 20)
    training = training_of(table.assign(y=(3 + table.y) * 10.0 ** (table.series % 4)), horizon=5)
    losses = training.forward.losses(StructuralFit(training).fit_trial().held_out(training.forward))
    assert losses.max() < 30 * losses.min()
