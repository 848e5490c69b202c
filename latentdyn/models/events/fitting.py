"""A `PointProcess` by maximum likelihood: first its Hawkes process, and then the networks that correct it."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from latentdyn.data.events import Watch
from latentdyn.errors import DataError
from latentdyn.models.events.history import History
from latentdyn.models.events.process import PointProcess, Scales, feature_count
from latentdyn.models.training import Training
from latentdyn.nn.hawkes import Correction, Hawkes, Situation
from latentdyn.training import loop
from latentdyn.training.run import Run
from latentdyn.training.schedules import Schedule, WhileImproving
from latentdyn.training.seeding import seeded

Array = np.ndarray
FIT_QUADRATURE_NODES = 6  # Gauss-Legendre nodes for the integral of the intensity over each piece
MOST_RATES = 16  # of decay, for each kind of event
HELD_STATE_NUMBERS = 25_000_000  # the most that a fit holds at once
FEWEST_PIECES = 2000  # that a fit reads, however large their states are
HAWKES_RIDGE = 0.5  # on the Hawkes weights, which could otherwise silence a rare kind for good
EXPONENTS = (-0.5, 0.3, 0.6, 1.0)  # that are tried for each channel's marks, per standard deviation
EVIDENCE_FOR_MARKS = 5.0  # in nats; the gain in log-likelihood from which marks count
FEW_EVENTS = 3  # so many of the largest marks say too little of how the effect grows, so it levels off at them
MARK_EXAMPLES = 400  # of each kind
PIECES_PER_STEP = 384  # of training
CORRECTION_LEARNING_RATE = 1e-2  # of the networks that correct the Hawkes process
EVENT_FOLDS = 5  # of which each network holds out one
BLOCKS = 40  # of neighbouring pieces, which are dealt to the folds in turn


class Pieces(NamedTuple):
    """The terms of the likelihood. Each piece has its nodes and then its end, so fields are (pieces, NODES + 1, ...).

    `weight` is a node's in the integral, and `counts` (pieces, kinds) holds the events at a piece's end.
    """

    situation: Situation
    weight: Tensor
    counts: Tensor

    @classmethod
    def of(cls, history: History, scales: Scales, most: int) -> "Pieces":
        """Up to `most` pieces, chosen at random and kept in order."""
        nodes = history.nodes(FIT_QUADRATURE_NODES, scales.finest)
        following = np.minimum(nodes.moment + 1, len(history.counts) - 1)
        ends_gap = (np.diff(nodes.moment, append=-1) != 0) & (following > nodes.moment) & ~history.opens[following]
        time = np.column_stack([nodes.time, np.where(ends_gap, history.moments.time[following], nodes.time[:, -1])])
        kept = np.sort(np.random.default_rng(0).permutation(len(time))[:most])
        situation = scales.situation_at(history, scales.states(history), nodes.moment[kept], time[kept])
        counts = np.where(ends_gap[:, None], history.counts[following], 0)[kept]
        return cls(
            situation,
            *(torch.from_numpy(part).float() for part in (np.pad(nodes.weight[kept], ((0, 0), (0, 1))), counts)),
        )

    def where(self, pieces: Array) -> "Pieces":
        """Some of the pieces."""
        return Pieces(Situation(*(part[pieces] for part in self.situation)), self.weight[pieces], self.counts[pieces])

    def misfit(self, log_intensity: Tensor) -> Tensor:
        """Minus the log-likelihood: ∫ λ dt - Σ log λ."""
        return (self.weight[..., None] * log_intensity.exp()).sum() - (self.counts * log_intensity[:, -1]).sum()


def fit_point_process(training: Training, earlier: PointProcess | None) -> tuple[PointProcess, bool]:
    """The process, and whether Ctrl-C left its fit complete. That of an `earlier` one goes on from it."""
    spec = training.spec
    records = training.records
    history = History.of(training.schema, records, Watch.of(records, spec.columns.observed))
    scales = earlier.scales if earlier else _with_exponents(history, _scales(history, np.zeros(history.marks.shape[1])))
    pieces = Pieces.of(
        history, scales, max(HELD_STATE_NUMBERS // (scales.gains.size * (FIT_QUADRATURE_NODES + 1)), FEWEST_PIECES)
    )
    hawkes_process = earlier.hawkes_process if earlier else _fit_hawkes(pieces, 120)[0]
    with torch.no_grad():
        hawkes = hawkes_process(pieces.situation)
    kinds = hawkes.shape[-1]
    fold = np.arange(len(hawkes)) * BLOCKS // len(hawkes) % EVENT_FOLDS
    runs = []
    for number in range(len(earlier.corrections) if earlier else spec.members or 3):
        with seeded(spec.seed, number, 1):
            network = Correction(feature_count(scales, pieces.situation.context.shape[-1], kinds), kinds)
        objective = _Likelihood(pieces, hawkes, hawkes_process.rates.log(), fold == number * 2 % EVENT_FOLDS)
        schedule = (
            Schedule(spec.steps, CORRECTION_LEARNING_RATE, longest_side=128)
            if spec.steps
            else WhileImproving.with_effort(4.0 if spec.thorough else 1.0, 1, CORRECTION_LEARNING_RATE, 128, 0.0)
        )
        runs.append(
            Run(
                copy.deepcopy(earlier.corrections[number]) if earlier else network,
                objective,
                schedule,
                (spec.seed, number),
            )
        )
    process = PointProcess(scales, hawkes_process, tuple(run.best for run in runs))
    try:
        loop.train(runs, training.progress, label="events")
    except KeyboardInterrupt:
        return process, False
    return process, True


@dataclass(frozen=True)
class _Likelihood:
    """The objective of one network, which is validated on the pieces that are `held` out."""

    pieces: Pieces
    hawkes: Tensor
    log_rates: Tensor
    held: Array

    def _misfit(self, network: Correction, chosen: Array) -> Tensor:
        part = self.pieces.where(chosen)
        hawkes = self.hawkes[chosen]
        return part.misfit(hawkes + network(part.situation, hawkes - self.log_rates)) / len(chosen)

    def loss(self, network: Correction, step: int, rng: np.random.Generator) -> Tensor:
        usable = np.flatnonzero(~self.held | self.held.all())
        return self._misfit(network, rng.choice(usable, min(PIECES_PER_STEP, len(usable)), replace=False))

    def score(self, network: Correction) -> float | None:
        """The geometric mean of the inverse likelihoods, relative to the Hawkes process's."""
        held = np.flatnonzero(self.held)
        if not len(held):
            return None
        alone = self.pieces.where(held).misfit(self.hawkes[held]) / len(held)
        return float((self._misfit(network, held) - alone).exp())


def _scales(history: History, exponents: Array) -> Scales:
    """Decay rates that span the record's time scales, with gains under which each part of the state averages 1."""
    waits = np.diff(history.moments.time)[~history.opens[1:]]
    spans = history.end - history.moments.time[history.opens]
    if not len(waits):
        raise DataError("all events lie at the start of their series, so there is no rate to learn; give observed=")
    shortest = np.quantile(waits, 0.002) / 2
    longest = np.median(spans[spans > 0]) / 4
    count = int(np.clip(1.2 * math.log(max(longest / shortest, 1)) + 2, 2, MOST_RATES))
    decays = 1 / np.geomspace(min(shortest, longest / 2), longest, count)
    scales = Scales(
        decays,
        exponents,
        np.array(np.quantile(history.marks @ exponents, 1 - min(FEW_EVENTS / len(history.marks), 0.5))),
        np.empty(0),
        _typical_marks(history),
    )
    rates = scales.sizes(history.counts, history.marks, history.opens).sum(0).clip(min=1) / spans.sum()
    gains = decays / rates[:, None]
    gains[history.counts.shape[1]] = decays * np.median(waits) < 1  # The start of a watch has only slow effects.
    return scales._replace(gains=gains)


def _typical_marks(history: History) -> Array:
    """Kinds, each beside quantiles of its marks in a random order, so that the model holds no event's own readings."""
    rng = np.random.default_rng(0)
    tables = []
    levels = (np.arange(MARK_EXAMPLES) + 0.5) / MARK_EXAMPLES
    for kind in np.flatnonzero(history.counts.any(0)):
        quantiles = np.quantile(history.marks[history.counts[:, kind] > 0], levels, axis=0).reshape(MARK_EXAMPLES, -1)
        tables.append(np.column_stack([np.full(MARK_EXAMPLES, kind), rng.permuted(quantiles, axis=0)]))
    return np.vstack(tables)


def _with_exponents(history: History, scales: Scales) -> Scales:
    """The scales with the likeliest weight of each channel's marks, one channel after another."""
    marked = np.flatnonzero(history.marks.any(0))[:4]
    least = (
        _fit_hawkes(Pieces.of(history, scales, 3 * FEWEST_PIECES), 25)[1] - EVIDENCE_FOR_MARKS if len(marked) else 0.0
    )
    for channel in marked:
        for exponent in EXPONENTS:
            tried = _scales(history, np.where(np.arange(len(scales.exponents)) == channel, exponent, scales.exponents))
            if (misfit := _fit_hawkes(Pieces.of(history, tried, 3 * FEWEST_PIECES), 25)[1]) < least:
                scales = tried
                least = misfit
    return scales


def _fit_hawkes(pieces: Pieces, iterations: int) -> tuple[Hawkes, float]:
    """The likeliest Hawkes process and its penalised misfit. The search runs in coordinates that whiten the state."""
    state, context, _ = pieces.situation
    kinds = pieces.counts.shape[1]
    total = pieces.counts.sum().clamp(min=1)
    hawkes = Hawkes(state.shape[-1], context.shape[-1], kinds)
    hawkes.rates.copy_(pieces.counts.sum(0).clamp(min=0.5) / pieces.weight.sum())
    design = torch.nn.functional.pad(state, (1, 0), value=1.0).flatten(0, 1)
    weighted = design * (pieces.weight.flatten()[:, None] * total / pieces.weight.sum()).sqrt()
    root = torch.linalg.cholesky(weighted.T.double() @ weighted.double() + HAWKES_RIDGE * torch.eye(design.shape[1]))
    share = (pieces.counts.sum(0).clamp(min=1) / total).sqrt()
    whiten = torch.linalg.inv(root).T.float()
    start = hawkes.weights.detach().clone()
    white = (design @ whiten).view(*state.shape[:2], -1)
    at_rest = (design @ start).view(*state.shape[:2], -1)

    def unpacked(flat: Tensor) -> tuple[Tensor, Tensor]:
        moves, modulation = (flat.view(-1, kinds) / share).split([len(start), len(hawkes.modulation)])
        return moves, modulation / total.sqrt()

    def cost(free: Array) -> tuple[float, Array]:
        with torch.enable_grad():
            flat = torch.tensor(free, dtype=torch.float32, requires_grad=True)
            moves, modulation = unpacked(flat)
            log_intensity = hawkes.from_drive(at_rest + white @ moves, context @ modulation)
            penalty = HAWKES_RIDGE * (whiten @ moves)[1:].square().sum() + 4 * modulation.square().sum()
            misfit = pieces.misfit(log_intensity) + penalty / 2
            return misfit.item(), torch.autograd.grad(misfit, flat)[0].double().numpy()

    free = np.zeros((len(start) + len(hawkes.modulation)) * kinds)
    result = optimize.minimize(cost, free, jac=True, method="L-BFGS-B", options={"maxiter": iterations, "ftol": 1e-7})
    moves, modulation = unpacked(torch.tensor(result.x, dtype=torch.float32))
    hawkes.load_state_dict({"rates": hawkes.rates, "weights": start + whiten @ moves, "modulation": modulation})
    return hawkes.requires_grad_(False), float(result.fun)
