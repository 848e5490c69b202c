"""Foresee each event from the earlier ones: python examples/benchmarks/event_times.py FOLDER...

A folder has `train.csv.gz` and `test.csv.gz`, with `series`, `time`, and perhaps a `kind` or a `magnitude`. Its
`task.json` gives the spans `train_observed` and `test_observed`. Test events up to `history_until`, and the first of
each series, are history only. The score is the log-likelihood per event, with the intensity integrated by quadrature.

The rival is a Hawkes process whose kernels are free sums of exponentials, so it can follow Omori's law as ETAS does.
An event's effect grows exponentially with its magnitude. It is fitted with and without inhibition. A second rival
is a renewal process.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import stats

import latentdyn as ld

NODES = 24
DECAY_RATES = 12
RIDGE = 0.01  # on signed weights, which could otherwise silence a kind for good


class Record:
    """Events, and the gap after each that is scored. The last gap of a series ends where the observation does.

    Attributes:
        times: (gaps, NODES + 1), each gap's quadrature nodes and then its end.
        weights: (gaps, NODES), those of the nodes.
        earlier: (gaps,), the row of the event that opens each gap.
        ending: (gaps,), the number of the kind that closes it, or -1.
    """

    def __init__(self, path, observed, history_until=0.0):
        table = pd.read_csv(path, dtype={"series": str})
        self.events = table if "kind" in table else table.assign(kind="event")
        self.kind, self.kinds = pd.factorize(self.events.kind, sort=True)
        following = self.events.assign(kind=self.kind).groupby("series")[["time", "kind"]].shift(-1)
        start = np.maximum(table.time.to_numpy(), history_until)
        end = following.time.fillna(observed[1]).to_numpy()
        self.earlier = np.flatnonzero(end > start)
        self.ending = following.kind.fillna(-1).to_numpy(int)[self.earlier]
        start = start[self.earlier, None]
        end = end[self.earlier, None]
        self.usual_gap = np.median(end - start)

        # The intensity changes fastest just after an event, so the nodes are even in log(lag + offset).
        offset = self.usual_gap / 1000
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        half_range = np.log((end - start + offset) / offset) / 2
        shifted_lags = offset * np.exp(half_range * (nodes + 1))
        self.times = np.hstack([start + shifted_lags - offset, end])
        self.weights = weights * half_range * shifted_lags

    def log_likelihood(self, intensity):
        """The log-likelihood per event, from a tensor (gaps, NODES + 1, kinds) of intensities at the `times`."""
        closed = np.flatnonzero(self.ending >= 0)
        at_events = intensity[closed, -1, self.ending[closed]].log().sum()
        integral = (intensity[:, :-1].sum(2) * torch.from_numpy(self.weights)).sum()
        return (at_events - integral) / len(closed)


def with_latentdyn(training, test, task):
    model = ld.LatentODE(events="kind", observed=tuple(task["train_observed"])).fit(training.events)
    series = test.events.series.to_numpy()[test.earlier].repeat(NODES + 1)
    asked = pd.DataFrame({"series": series, "time": test.times.ravel()})
    answer = model.set_params(observed=tuple(task["test_observed"])).intensity(test.events, asked)
    values = np.column_stack([answer[kind].values for kind in test.kinds])
    return test.log_likelihood(torch.from_numpy(values.reshape(*test.times.shape, -1)))


def decayed_sums(record, rates, productivity):
    """Just after each event, the sums (events, kinds, rates) of the decayed sizes of its series' events so far."""
    events = record.events
    magnitude = events.get("magnitude", 0 * events.time)
    sizes = np.exp(productivity * (magnitude - magnitude.min())).to_numpy()
    gaps = events.groupby("series").time.diff().fillna(np.inf).to_numpy()
    sums = np.zeros((len(events), len(record.kinds), len(rates)))
    for row, (gap, kind, size) in enumerate(zip(gaps, record.kind, sizes)):
        sums[row] = sums[row - 1] * np.exp(-rates * gap)
        sums[row, kind] += size
    return torch.from_numpy(sums)


def hawkes_scores(training, test, productivity, inhibits):
    """The log-likelihoods per event of the training and the test record, after a fit by L-BFGS."""
    kinds = len(training.kinds)
    rates = np.geomspace(1e-3 if productivity else 0.03, 3e3 if productivity else 100, DECAY_RATES) / training.usual_gap
    mean_rate = (training.ending >= 0).sum() / training.weights.sum() / kinds
    weights = torch.full((kinds, DECAY_RATES, kinds), 0.0 if inhibits else -4.0, dtype=float, requires_grad=True)
    background = torch.zeros(kinds, dtype=float, requires_grad=True)

    def scorer(record):
        sums = decayed_sums(record, rates, productivity)[record.earlier]
        lags = record.times - record.events.time.to_numpy()[record.earlier, None]
        kernels = torch.from_numpy(rates / mean_rate * np.exp(-rates * lags[..., None]))

        def score():
            effects = torch.einsum("gjr,jrk->grk", sums, weights if inhibits else weights.exp())
            relative = background.exp() + kernels @ effects
            if inhibits:
                relative = torch.nn.functional.softplus(relative, beta=5) + 1e-3
            return record.log_likelihood(mean_rate * relative)

        return score

    on_training = scorer(training)
    optimiser = torch.optim.LBFGS([weights, background], max_iter=300, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        ridge = RIDGE * weights.square().sum() / len(training.ending) if inhibits else 0
        value = ridge - on_training()
        value.backward()
        return value

    optimiser.step(loss)
    return on_training().item(), scorer(test)().item()


def with_hawkes(training, test, inhibits):
    """The test score at the productivity of magnitudes that is likeliest in training."""
    productivities = (0.5, 1.0, 1.5, 2.0) if "magnitude" in training.events else (0.0,)
    return max(hawkes_scores(training, test, productivity, inhibits) for productivity in productivities)[1]


def with_renewal(training, test):
    """Independent log-normal gaps, for events of one kind."""

    def lags(record):
        return record.times - record.events.time.to_numpy()[record.earlier, None]

    gaps = stats.lognorm(*stats.lognorm.fit(lags(training)[training.ending >= 0, -1], floc=0))
    hazard = np.exp(gaps.logpdf(lags(test)) - gaps.logsf(lags(test)))
    return test.log_likelihood(torch.from_numpy(hazard[..., None]))


def with_constant_rate(training, test):
    rates = np.bincount(training.ending[training.ending >= 0]) / training.weights.sum()
    return test.log_likelihood(torch.from_numpy(rates).expand(*test.times.shape, -1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    for folder in parser.parse_args().folders:
        spans = json.loads((folder / "task.json").read_text())
        records = (
            Record(folder / "train.csv.gz", spans["train_observed"]),
            Record(folder / "test.csv.gz", spans["test_observed"], spans["history_until"]),
        )
        print(f"{folder.name}: constant rate {with_constant_rate(*records):.3f}")
        if len(records[0].kinds) == 1:
            print(f"{folder.name}: renewal {with_renewal(*records):.3f}")
        print(f"{folder.name}: Hawkes {with_hawkes(*records, inhibits=False):.3f}")
        print(f"{folder.name}: Hawkes with inhibition {with_hawkes(*records, inhibits=True):.3f}")
        print(f"{folder.name}: latentdyn {with_latentdyn(*records, spans):.3f}", flush=True)
