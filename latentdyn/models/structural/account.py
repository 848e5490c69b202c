"""What the structural model has learned, in terms that a reader of a paper would know. All is on the model's scale."""

import math

import numpy as np

from latentdyn.data.clock import DAY, YEAR
from latentdyn.data.plan import Plan
from latentdyn.io.table import distinct
from latentdyn.models.structural import seasons, windows
from latentdyn.models.structural.process import StructuralProcess
from latentdyn.models.structural.terms import CYCLE
from latentdyn.models.structural.windows import Requests, Sequences
from latentdyn.schema.schema import Schema
from latentdyn.statespace import Component, Process, estimate

Array = np.ndarray
NAMED_PERIODS = {"day": DAY, "week": 7 * DAY, "year": YEAR}
TREND = "trend"
LEAST_AMPLITUDE = 0.1  # of a season that is named, in standard deviations of what else happens within a period
LEAST_COHERENCE = 2.0  # periods, for which a drifting season must keep its phase to be named
INFORMING_CORRELATION = 0.2  # of two channels' surprises, from which one is said to inform the other


def period_name(plan: Plan, period: float, dated: bool) -> str:
    """What users call a cycle: "day", "week" or "year", or else its period in their own units of time."""
    length = period * plan.unit
    known = (name for name, seconds in NAMED_PERIODS.items() if dated and math.isclose(length, seconds, rel_tol=1e-3))
    return next(known, f"{length / DAY:.4g}d" if dated else f"{length:.4g}")


def _owners(process: Process, plan: Plan, dated: bool) -> list[str | None]:
    """For each component, the part of the account to which it belongs, or None if it belongs to the rest."""
    waves = [part.period for part in process.components if part.kind == "cycle"]
    found_period = max((part.period for part in process.components if part.name == CYCLE), default=math.inf)
    longest = max([*plan.periods, *waves], default=plan.lead)

    def owner(part: Component) -> str | None:
        if part.kind != "cycle":
            return TREND if part.time > longest / 2 else None
        multiples = [
            period
            for period in plan.periods
            if math.isclose(period / part.period, round(period / part.period), rel_tol=1e-4)
        ]
        return period_name(plan, min(multiples, default=found_period), dated)

    return [owner(part) for part in process.components]


def part_names(structural_process: StructuralProcess, plan: Plan, dated: bool) -> list[str]:
    """The trend, and then the cycles of any channel."""
    cycles = (
        name
        for channel in range(len(structural_process.shapes))
        for name in amplitudes(structural_process, plan, dated, channel)
    )
    return list(dict.fromkeys([TREND, *cycles]))


def parts(
    structural_process: StructuralProcess, plan: Plan, dated: bool, sequences: Sequences, requests: Requests
) -> Array:
    """The expected value (parts, cells) of each of the `part_names`."""
    names = part_names(structural_process, plan, dated)
    _, rows, channels = sequences.value.shape
    result = np.zeros((len(names), len(requests.time)))
    turns = plan.turns(requests.time)
    for number, period in enumerate(plan.periods):
        if (name := period_name(plan, period, dated)) in names:
            shapes = structural_process.shapes[:, [number]]
            result[names.index(name)] += seasons.evaluate(shapes, turns[:, [number]], requests.channel)
    for (members, process), (cells, member) in zip(
        structural_process.groups, windows.by_group(structural_process.groups, requests.channel, channels)
    ):
        readings, read = sequences.readings(members, process.noise)
        for number, owner in enumerate(_owners(process, plan, dated)):
            if owner in names:
                first_row = len(members) + process.states.index((number, 0, 0))
                targets = requests.where(cells).targets(first_row + member, read, rows)
                result[names.index(owner), cells] += estimate(process.itemised, readings, targets).mean
    return result


def noise(process: Process, gap: float) -> float:
    """A channel's standard deviation that is new at each reading, for readings that are `gap` apart."""
    fleeting = [part for part in process.components if part.kind != "cycle" and part.time < gap]
    return math.sqrt(
        process.noise.item() + sum(part.covariance.item() * (1 - part.correlation(np.array(gap))) for part in fleeting)
    )


def amplitudes(structural_process: StructuralProcess, plan: Plan, dated: bool, channel: int) -> dict[str, float]:
    """By cycle, half of its usual range from trough to peak. Cycles that are too small to notice are left out."""
    process = structural_process.marginals[channel]
    variances = dict[str | None, float]()
    for part, owner in zip(process.components, _owners(process, plan, dated)):
        if part.kind == "cycle" and part.name != CYCLE and part.time < LEAST_COHERENCE * part.period:
            owner = None  # A season that forgets its phase so soon is only more noise.
        variances[owner] = variances.get(owner, 0.0) + part.covariance.item()
    trend = [part for part, owner in zip(process.components, _owners(process, plan, dated)) if owner == TREND]
    sizes = {name: math.sqrt(2 * variance) for name, variance in variances.items() if name and name != TREND}
    for period, shape in zip(plan.periods, structural_process.shapes[channel]):
        wandering = sum(part.unforeseen(period) * part.covariance.item() for part in trend)
        scatter = math.sqrt(variances.get(None, 0.0) + process.noise.item() + wandering)
        name = period_name(plan, period, dated)
        fixed = float(np.ptp(shape)) / 2
        if fixed > LEAST_AMPLITUDE * scatter:
            sizes[name] = fixed
        elif sizes.get(name, 0.0) <= scatter:  # Drifting harmonics take up some of any wandering.
            sizes.pop(name, None)
    return sizes


def memory(process: Process, plan: Plan, dated: bool) -> float:
    """The lag at which what is neither trend, cycle nor noise has lost all but 1/e of its correlation; else 0."""
    rest = [part for part, owner in zip(process.components, _owners(process, plan, dated)) if owner is None]
    if sum(part.covariance.item() for part in rest) < 0.05 * process.noise.item():
        # Departures that outlast a cycle count as trend, but they fade too.
        rest = [part for part in process.components if part.name in ("rough", "smooth")]
        if not (rest := [part for part in rest if part.covariance.item() > 0.5 * process.noise.item()][:1]):
            return 0.0
    lags = np.geomspace(min(part.time for part in rest) / 2, 2 * max(part.time for part in rest), 200)
    covariance = np.sum([part.covariance.item() * part.correlation(lags) for part in rest], 0)
    return float(lags[np.argmax(covariance < sum(part.covariance.item() for part in rest) / math.e)])


def informants(structural_process: StructuralProcess, plan: Plan) -> list[list[int]]:
    """For each channel, the others whose readings inform it, the most closely related first."""
    strength = np.abs(structural_process.correlation(plan.lead)) - np.eye(len(structural_process.shapes))
    return [[int(k) for k in np.argsort(-row) if row[k] > INFORMING_CORRELATION] for row in strength]


def state_names(structural_process: StructuralProcess, schema: Schema) -> list[str]:
    """A name for each state of each group's process, such as "level: trend slope"."""
    names = []
    plan = schema.plan
    for members, process in structural_process.groups:
        for number, side, member in process.states:
            part = process.components[number]
            name = f"{part.name}{' slope' * side}"
            if part.kind == "cycle":
                name = f"{period_name(plan, part.period, schema.clock.calendar)} {('cosine', 'sine')[side]}"
            names.append(f"{schema.channels[members[member]].name}: {name}")
    return distinct(names)
