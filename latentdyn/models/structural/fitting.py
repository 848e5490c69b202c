"""A group's process by penalised maximum likelihood, with the components that the evidence supports.

The channels are first fitted as if they were independent, which is cheap and settles the components. Then their
correlations are fitted too.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

from latentdyn.data import ragged
from latentdyn.data.plan import Plan
from latentdyn.models.structural.terms import CYCLE, LEVEL, SEASON, CandidateComponent, Range, candidates
from latentdyn.statespace import Component, Process, Readings, estimate, likelihood_gradient

Array = np.ndarray
STRETCH = 1000  # rows; the readings are taken in stretches of at most so many
THINNED_PER_LEAD = 4  # readings that the thinned record keeps within the training lead
THINNED_WEIGHT = 3.0  # of its likelihood, against that of the dense readings, which cares only about the next one
FIRMNESS = 0.04  # the prior's precision for each logarithm, which is a standard deviation of 5
MIXING_FIRMNESS = 1.0  # the prior's precision for the factors of the correlations
PERIOD_STRETCH = 10.0  # the likelihood is so much sharper in the log of a period than in the other logs
EVIDENCE_FOR_COMPONENT = 1.0  # in nats, that an optional component must add
CYCLE_PENALTY = 0.5  # in nats, for a cycle of unknown period, beyond the log of the number of readings
WANDERING_PENALTY = 2.5  # and for its second harmonic and the drift of its phase
ITERATIONS = 50  # of the optimiser, for one channel
JOINT_ITERATIONS = 22  # for each of the two fits of a group
FURTHER_EFFORT = 0.3  # the share of those that a fit takes from an earlier process
COLLINEAR_CHANNELS = 0.06  # an eigenvalue of the correlations, below which their fit converges ever more slowly
WORST_TRIAL_POINT = (
    0.3  # in nats per reading; a trial point that is so much worse than the start counts as no worse than that
)
FEW_SHARED_ROWS = 400  # with fewer, the eigenvalues of the correlations are bounded as if there were so many
FIRST_LEVEL_VARIANCE = 30.0  # on a short record, which cannot show that its level stays put
LEVEL_TILT = 0.35  # in nats; what the prior pays there for each e-fold of that variance
SHORT_RECORD = 1500  # the most rows of a short record
FEW_SERIES = 3  # the most series of a short record


class Residuals(NamedTuple):
    """What the seasonal shapes leave of a group's readings, with the series end to end at their `offsets`.

    `time` is (rows,). `value` (NaN where unread), the `noise` variance of the error bars and `censoring` are
    (rows, channels).
    """

    offsets: Array
    time: Array
    value: Array
    noise: Array
    censoring: Array

    @property
    def is_short(self) -> bool:
        """Whether this is a short record, and neither a long one nor many series."""
        return len(self.time) <= SHORT_RECORD and int(np.count_nonzero(np.diff(self.offsets))) <= FEW_SERIES

    def readings(self, rows: Array, edges: Array) -> Readings:
        """The readings in some `rows`, which form sequences between the `edges`."""
        place, channel = np.nonzero(~np.isnan(self.value[rows]))
        cell = rows[place], channel
        parts = self.time[rows[place]], channel, self.value[cell], self.noise[cell], self.censoring[cell]
        return Readings.of(*parts, np.searchsorted(place, edges))


class _Sample(NamedTuple):
    """Readings whose likelihood counts with some `weight`."""

    weight: float
    readings: Readings

    def of_channel(self, channel: int) -> "_Sample":
        kept = np.flatnonzero(self.readings.row == channel)
        edges, time, row, *rest = self.readings
        return _Sample(
            self.weight,
            Readings(np.searchsorted(kept, edges), time[kept], 0 * row[kept], *(part[kept] for part in rest)),
        )

    def with_noise(self, process: Process) -> Readings:
        return self.readings._replace(noise=self.readings.noise + process.noise[self.readings.row])


class _Parameters(NamedTuple):
    """The logs of the `noise` (channels,), the `variance` (terms, channels), and the `time` and `period` (names,).

    A term's covariance is R Rᵀ with R = diag(√variance) S F, where S is a root of the channels' plain correlation and
    F is lower triangular. `mixing` (terms, entries) holds F, with the logs of its diagonal.
    """

    noise: Array
    variance: Array
    time: Array
    period: Array
    mixing: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])

    def filled(self, flat: Array) -> "_Parameters":
        parts = np.split(flat, np.cumsum([part.size for part in self])[:-1])
        return _Parameters(*(part.reshape(like.shape) for part, like in zip(parts, self)))


@dataclass(frozen=True)
class _Family:
    """The processes that some `terms` allow. Without a `correlation_root` the channels are independent.

    The `nuisance` components count in the likelihood, and are no part of the result.
    """

    terms: Sequence[CandidateComponent]
    noise: Range
    channels: int
    correlation_root: Array | None = None
    nuisance: tuple[Component, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(term.name for term in self.terms))

    def limit(self, which: int) -> _Parameters:
        """The start (0), the lower bounds (1) or the upper bounds (2)."""
        named = list({term.name: term for term in self.terms}.values())
        entries = 0 if self.correlation_root is None else self.channels * (self.channels + 1) // 2
        return _Parameters(
            np.full(self.channels, math.log(self.noise[which])),
            np.log([[term.variance[which]] * self.channels for term in self.terms]),
            np.log([term.time[which] for term in named]),
            PERIOD_STRETCH * np.log([term.period[which] if term.kind == "cycle" else 1 for term in named]),
            np.full((len(self.terms), entries), (0.0, -9.0, 9.0)[which]),
        )

    def near(self, process: Process) -> _Parameters:
        """The parameters of the terms that an earlier process has too. The others start small."""
        at = self.limit(0)._replace(noise=np.log(process.noise))
        at.variance[:] -= 3
        for number, term in enumerate(self.terms):
            alike = [part for part in process.components if part.name == term.name]
            if len(alike) >= term.harmonic:
                covariance = alike[term.harmonic - 1].covariance
                at.variance[number] = np.log(np.diag(covariance) + 1e-30)
                at.time[self.names.index(term.name)] = math.log(alike[0].time)
                at.mixing[number] = self._mixing_of(covariance)
        return at.filled(at.flat().clip(self.limit(1).flat(), self.limit(2).flat()))

    def _mixing_of(self, covariance: Array) -> Array:
        """The `mixing` (entries,) with which a term has the correlations of this `covariance`."""
        if self.correlation_root is None:
            return np.empty(0)
        size = np.sqrt(np.diag(covariance) + 1e-30)
        root = np.linalg.cholesky(covariance / np.outer(size, size) + 1e-9 * np.eye(self.channels))
        factor = np.linalg.solve(self.correlation_root, root)
        np.fill_diagonal(factor, np.log(np.diag(factor)))
        return factor[np.tri(self.channels, dtype=bool)]

    def roots(self, at: _Parameters) -> tuple[Array, Array]:
        """diag(√variance) S and F, each (terms, channels, channels)."""
        factors = np.tile(np.eye(self.channels), (len(self.terms), 1, 1))
        size = np.exp(at.variance / 2)[..., None]
        if self.correlation_root is None:
            return size * factors, factors
        diagonal = np.eye(self.channels, dtype=bool)
        factors[:, np.tri(self.channels, dtype=bool)] = at.mixing
        factors[:, diagonal] = np.exp(factors[:, diagonal])
        return size * self.correlation_root, factors

    def process(self, at: _Parameters) -> Process:
        components = []
        names = self.names
        for term, root in zip(self.terms, np.matmul(*self.roots(at))):
            number = names.index(term.name)
            period = math.exp(at.period[number] / PERIOD_STRETCH) / term.harmonic if term.kind == "cycle" else math.inf
            components.append(
                Component(term.name, term.kind, math.exp(at.time[number]), root @ root.T, period, term.jumps)
            )
        return Process(tuple(components), np.exp(at.noise))

    def parts(self, process: Process, samples: Sequence[_Sample]) -> list[tuple[slice, Process, Sequence[_Sample]]]:
        """The independent parts of the likelihood: their channels, their process and their readings."""
        process = Process(process.components + self.nuisance, process.noise)
        if self.correlation_root is not None or self.channels == 1:
            return [(slice(None), process, samples)]
        return [
            (slice(k, k + 1), process.alone(k), [sample.of_channel(k) for sample in samples])
            for k in range(self.channels)
        ]

    def misfit(self, process: Process, samples: Sequence[_Sample]) -> float:
        """Minus the weighted log-likelihood."""
        return sum(
            sample.weight * estimate(part.model, sample.with_noise(part)).misfit
            for _, part, readings in self.parts(process, samples)
            for sample in readings
        )

    def misfit_and_gradient(self, at: _Parameters, samples: Sequence[_Sample]) -> tuple[float, _Parameters]:
        misfit = 0.0
        total_gradient = at.filled(np.zeros(len(at.flat())))
        by_covariance = np.zeros((len(self.terms), self.channels, self.channels))
        name = [self.names.index(term.name) for term in self.terms]
        for members, part, readings in self.parts(self.process(at), samples):
            for sample in readings:
                part_misfit, gradient = likelihood_gradient(part.model, sample.with_noise(part))
                covariance, time, period = (
                    sample.weight * np.array(column) for column in zip(*part.by_component(gradient)[: len(self.terms)])
                )
                misfit += sample.weight * part_misfit
                total_gradient.noise[members] += sample.weight * gradient.noise * part.noise
                by_covariance[:, members, members] += covariance
                np.add.at(total_gradient.time, name, time)
                np.add.at(total_gradient.period, name, period / PERIOD_STRETCH)
        scaled, factors = self.roots(at)
        by_root = 2 * by_covariance @ scaled @ factors
        total_gradient.variance[:] = (by_root * (scaled @ factors)).sum(2) / 2
        if self.correlation_root is not None:
            by_factor = scaled.swapaxes(1, 2) @ by_root * np.where(np.eye(self.channels), factors, 1)
            total_gradient.mixing[:] = by_factor[:, np.tri(self.channels, dtype=bool)]
        return misfit, total_gradient

    def best(self, start: _Parameters, samples: Sequence[_Sample], iterations: int) -> _Parameters:
        """The parameters of the highest penalised likelihood."""
        centre = self.limit(0)
        count = sum(sample.weight * len(sample.readings.time) for sample in samples)
        precisions = (FIRMNESS, FIRMNESS, FIRMNESS, 0.0, MIXING_FIRMNESS)
        firmness = np.concatenate([np.full(part.size, precision) for part, precision in zip(centre, precisions)])

        # No record can show that a cycle of unknown period stays in phase for ever, and no short one that its level
        # stays put. So their priors avoid those boundaries.
        tilts = centre.filled(np.zeros(len(firmness)))._replace(time=0.5 * (np.array(self.names) == CYCLE))
        tilts.variance[[term.name == LEVEL for term in self.terms]] = -LEVEL_TILT * (
            bool(self.nuisance) and self.channels == 1
        )
        tilt = tilts.flat()

        def cost(flat: Array) -> tuple[float, Array]:
            misfit, total_gradient = self.misfit_and_gradient(start.filled(flat), samples)
            away = flat - centre.flat()
            value = (misfit + (0.5 * firmness * away + tilt) @ away) / count
            if not (value < ceiling and np.isfinite(total_gradient.flat()).all()):
                return ceiling, np.zeros_like(flat)  # The true cliff would end the line search at once.
            return value, (total_gradient.flat() + firmness * away + tilt) / count

        ceiling = math.inf
        ceiling = cost(start.flat())[0] + WORST_TRIAL_POINT
        bounds = np.transpose([self.limit(1).flat(), self.limit(2).flat()])
        options = {"maxiter": iterations, "maxfun": iterations * 4 // 3, "ftol": 1e-7}
        return start.filled(
            optimize.minimize(cost, start.flat(), jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        )


def fit_process(
    residuals: Residuals, variance: float, plan: Plan, budget: int, start: Process | None = None
) -> Process:
    """The process of residuals with about this `variance`, from about `budget` of their readings.

    The likelihood of dense readings cares only about the next one. So that of thinned readings, a few to a forecast's
    lead, is added to it. From a `start`, fewer steps are taken.
    """
    channels = residuals.value.shape[1]
    if not len(residuals.time):  # A trial fit may end before a sensor's first reading.
        unread = _Family(candidates(plan, plan.gap, plan.lead, variance, channels), Range(*[variance] * 3), channels)
        return unread.process(unread.limit(0))
    most_rows = int(budget * len(residuals.time) / np.isfinite(residuals.value).sum())
    rows, edges = stretches(residuals.offsets, STRETCH // min(channels, 2), most_rows)
    gaps = np.delete(np.diff(residuals.time[rows]), edges[1:-1] - 1)
    gap = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else plan.gap
    span = gap * max(min(float(np.diff(residuals.offsets).max()), STRETCH), 4)
    samples = [_Sample(1.0, residuals.readings(rows, edges))]
    short = residuals.is_short
    if (stride := int(plan.lead / gap / THINNED_PER_LEAD)) > (3 if short else 1):
        samples.append(_Sample(THINNED_WEIGHT, residuals.readings(*_thinned(residuals.offsets, stride, most_rows))))
    variance = max(variance, 1e-4)
    family = _Family(candidates(plan, gap, span, variance, channels), Range(0.05 * variance, 1e-8, 4), channels)
    iterations = ITERATIONS if channels == 1 else JOINT_ITERATIONS
    if short:
        family = dataclasses.replace(family, nuisance=_unknown_means(family.terms, channels))
    # In a group, a level that may be anywhere would hide one channel's drift from the rest.
    if short and channels == 1:
        wandering = Range(FIRST_LEVEL_VARIANCE * variance, 0.02, 1e4)
        terms = [term._replace(variance=wandering) if term.name == LEVEL else term for term in family.terms]
        family = dataclasses.replace(family, terms=terms)
    effort = 1.0 if start is None else FURTHER_EFFORT
    fitted = family.best(family.limit(0) if start is None else family.near(start), samples, round(effort * iterations))
    family, fitted = _without_false_cycle(family, fitted, samples, round(effort * iterations), start)
    family, fitted = _supported(family, fitted, samples)
    if channels > 1:
        root = _correlation_root(residuals.value[rows])
        slowness = np.clip(COLLINEAR_CHANNELS / np.linalg.eigvalsh(root @ root.T)[0], 1, 3)
        family = dataclasses.replace(family, correlation_root=root)
        first = fitted._replace(mixing=family.limit(0).mixing)
        if start is not None:
            first = family.near(start)._replace(period=fitted.period)
        fitted = family.best(first, samples, round(effort * slowness * JOINT_ITERATIONS))
    return family.process(fitted)


def log_likelihood(residuals: Residuals, process: Process, plan: Plan) -> float:
    """The log-likelihood of all residuals under a process that was fitted to them, restricted if they are few."""
    gap = float(np.median(np.abs(np.diff(residuals.time)))) or plan.gap
    channels = len(process.noise)
    nuisance = _unknown_means(candidates(plan, gap, gap, 1.0, channels), channels) if residuals.is_short else ()
    whole = Process(process.components + nuisance, process.noise)
    sample = _Sample(1.0, residuals.readings(np.arange(len(residuals.time)), residuals.offsets))
    return -estimate(whole.model, sample.with_noise(whole)).misfit


def _unknown_means(terms: Sequence[CandidateComponent], channels: int) -> tuple[Component, ...]:
    """Vague constants in place of the mean and the seasonal harmonics, which gives the restricted likelihood.

    Those were fitted to these very readings. On a short record, taking them as known would hide how far they drift.
    """
    vague = np.eye(channels)
    forever = 1e12
    seasons = [term.period.start / term.harmonic for term in terms if term.name.startswith(SEASON)]
    return Component("", "rough", forever, 1e3 * vague), *(
        Component("", "cycle", forever, vague, period) for period in seasons
    )


def _without_false_cycle(
    family: _Family, fitted: _Parameters, samples: Sequence[_Sample], iterations: int, start: Process | None
) -> tuple[_Family, _Parameters]:
    """The fit without the cycle that was found in the data, unless that pays for the search among all periods.

    The penalty grows with the readings. It is higher for a cycle that may wander, which fits noise more easily.
    So one that falls short gets a second chance as a steady wave. Only the plain likelihood judges them: each thinned
    series tells the same story again, so theirs is no evidence.
    """
    if CYCLE not in family.names:
        return family, fitted
    plain = dataclasses.replace(family, terms=[term for term in family.terms if term.name != CYCLE])
    first = plain.limit(0)
    if start is not None and all(part.name != CYCLE for part in start.components):
        first = plain.near(start)
    refitted = plain.best(first, samples, iterations)
    whole = samples[:1]
    gain = plain.misfit(plain.process(refitted), whole) - family.misfit(family.process(fitted), whole)
    penalty = CYCLE_PENALTY + math.log(len(samples[0].readings.time))
    if gain > penalty + WANDERING_PENALTY or (
        gain > EVIDENCE_FOR_COMPONENT and _steady_gain(family, plain, refitted, whole) > penalty
    ):
        return family, fitted
    return plain, refitted


def _steady_gain(family: _Family, plain: _Family, start: _Parameters, samples: Sequence[_Sample]) -> float:
    """The nats by which one wave of fixed size and phase improves on the `plain` family, whose fit has this `start`."""
    wave = next(term for term in family.terms if term.name == CYCLE)
    steady = dataclasses.replace(plain, terms=[*plain.terms, wave._replace(time=Range(*[wave.time.high] * 3))])
    first = steady.limit(0)
    first.variance[[term.name == "smooth" for term in steady.terms]] -= 3  # That term would take the wave's place.
    without = plain.misfit(plain.process(plain.best(start, samples, JOINT_ITERATIONS)), samples)
    return without - steady.misfit(steady.process(steady.best(first, samples, JOINT_ITERATIONS)), samples)


def _supported(family: _Family, fitted: _Parameters, samples: Sequence[_Sample]) -> tuple[_Family, _Parameters]:
    """The family and its parameters without the optional terms that add too little to the likelihood."""
    process = family.process(fitted)
    kept = list(range(len(family.terms)))
    misfit = family.misfit(process, samples)
    least = EVIDENCE_FOR_COMPONENT * family.channels * sum(sample.weight for sample in samples)
    for number in reversed(range(len(kept))):
        if family.terms[number].optional:
            others = [other for other in kept if other != number]
            without = family.misfit(
                Process(tuple(process.components[other] for other in others), process.noise), samples
            )
            if without < misfit + least:
                kept = others
                misfit = without
    smaller = dataclasses.replace(family, terms=[family.terms[number] for number in kept])
    named = [family.names.index(name) for name in smaller.names]
    return smaller, _Parameters(
        fitted.noise, fitted.variance[kept], fitted.time[named], fitted.period[named], fitted.mixing[kept]
    )


def correlation(table: Array) -> tuple[Array, Array]:
    """The correlations (channels, channels) about zero over the rows that each pair shares, and their number."""
    read = 1.0 * ~np.isnan(table)
    values = np.nan_to_num(table)
    squares = (values**2).T @ read
    return values.T @ values / np.sqrt(squares * squares.T + 1e-30), read.T @ read


def _correlation_root(table: Array) -> Array:
    """A root of the channels' correlations, whose eigenvalues are no smaller than their own sampling error."""
    plain, shared_rows = correlation(table.clip(-5, 5))
    sizes, directions = np.linalg.eigh(plain)
    least = 1 / math.sqrt(max(shared_rows.min(), FEW_SHARED_ROWS))
    root = np.linalg.cholesky((directions * sizes.clip(min=least)) @ directions.T)
    return root / np.linalg.norm(root, axis=1, keepdims=True)


def _thinned(offsets: Array, stride: int, most: int) -> tuple[Array, Array]:
    """The `stretches` after each series is dealt out at random into `stride` sparser ones."""
    hands = ragged.owners(offsets) * stride + np.random.default_rng(0).integers(stride, size=offsets[-1])
    rows, edges = stretches(np.unique(ragged.offsets_of(hands, 0)), STRETCH, most)
    return np.argsort(hands, kind="stable")[rows], edges


def stretches(offsets: Array, longest: int, most: int) -> tuple[Array, Array]:
    """About `most` rows in evenly chosen stretches of up to `longest`, and the edges between the stretches."""
    pieces = -(-np.diff(offsets) // longest)
    starts = np.repeat(offsets[:-1], pieces) + longest * ragged.ranges(np.zeros_like(pieces), pieces)
    stops = np.append(starts[1:], offsets[-1])
    count = math.ceil(len(starts) * min(1, most / offsets[-1]))
    chosen = np.unique(np.linspace(len(starts) - 1, 0, count).astype(int))
    return ragged.ranges(starts[chosen], stops[chosen]), np.concatenate([[0], np.cumsum((stops - starts)[chosen])])
