"""`SeriesClassifier`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from latentdyn.api.base import Estimator
from latentdyn.data.panel import Panel
from latentdyn.data.sources import Source, open_source
from latentdyn.errors import DataError, warn
from latentdyn.io.table import Names, listed
from latentdyn.labels import given, views
from latentdyn.labels.learners import MANY_SERIES, Ridge, Stack, Trees
from latentdyn.labels.lengths import Lengths, Opinion
from latentdyn.labels.spectra import Spectra
from latentdyn.schema.columns import Columns
from latentdyn.schema.schema import Schema
from latentdyn.storage import codec

Array = np.ndarray
VIEWS = (
    "trees on summaries",
    "regression on summaries",
    "regression on convolutions",
    "regression on spectra",
    "ODE-RNN",
)


@dataclass(frozen=True, kw_only=True)
class _Fitted:
    """The parts in the order of `VIEWS`. `readers` are None, or a torch module that the codec holds as weights.

    A file of format 4 has no `spectra`, and so no `on_spectra` and no `lengths`.
    """

    schema: Schema
    remembered_options: Mapping[str, Any]
    classes: list[Any]
    trees: Trees
    on_summaries: Ridge
    kernels: views.Kernels
    on_convolutions: Ridge
    spectra: Spectra | None
    on_spectra: Ridge | None
    readers: Any
    stack: Stack
    lengths: Lengths | None
    validation: Mapping[str, float]

    def chances(self, panel: Panel) -> Array:
        """Those (series, classes) of series of any length."""
        chances = self._of_wholes(panel).chances
        if self.spectra and self.lengths and len(unusual := self.lengths.unusual(panel)):
            warn(
                f"{len(unusual)} series are shorter or longer than those of the fit, so their labels are less sure; "
                "fit on series of their length for better ones"
            )
            chances[unusual] = self.lengths.chances(panel, unusual, self.spectra, self._of_wholes)
        return chances

    def _of_wholes(self, panel: Panel) -> Opinion:
        """The opinion of all views. Spectra add nothing to its novelty, because theirs follows the rate of sampling."""
        summaries = views.summaries(panel)
        convolutions = self.kernels.features(panel)
        scores = [self.trees.scores(summaries), self.on_summaries.scores(summaries)]
        scores.append(self.on_convolutions.scores(convolutions))
        if self.spectra and self.on_spectra:
            scores.append(self.on_spectra.scores(self.spectra.features(panel)))
        if self.readers is not None:
            series = np.arange(len(summaries))
            scores.append(np.mean([reader.scores(panel, series) for reader in self.readers], 0))
        novelty = (self.on_summaries.novelty(summaries) + self.on_convolutions.novelty(convolutions)) / 2
        return Opinion(self.stack.chances(np.array(scores)), novelty)


@dataclass(kw_only=True, repr=False, eq=False)
class SeriesClassifier(ClassifierMixin, Estimator):
    """A classifier of whole irregular series, with calibrated probabilities. It takes any data that `LatentODE` does.

    It weighs several views of the series by their held-out evidence: summaries of each channel, random convolutions,
    spectra, and an ODE-RNN that is trained on the labels. That one joins from 500 series on, or if `steps` is given.

    Args:
        targets: As for `LatentODE`, like `static`, `counts` and `angles`.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        validation_: The held-out log loss of each view alone, and of the `model`.
    """

    targets: Names = None
    static: Names = None
    counts: Names = None
    angles: Names = None

    def fit(self, data: Any, y: Any) -> Self:
        """Learn the labels `y`: a Series or a mapping by series, a list in the series' order, or one for each row.

        Beside series without names, as in an array, a Series goes by position. The labels' own column is left out.
        """
        self._check_settings()
        if self.warm_start or self.checkpoint:
            raise DataError("a SeriesClassifier is always fitted afresh; leave out warm_start= and checkpoint=")
        source = open_source(data)
        rng = np.random.default_rng(self.seed)
        as_given = given.by_series(source, y)
        labels, classes = pd.factorize(as_given, sort=True)
        if len(classes) < 2 or np.bincount(labels).min() < 2 or len(labels) < 6:
            counts = dict(zip(classes.tolist()[:10], np.bincount(labels).tolist()))
            raise DataError(f"a classifier needs six series, two classes and two series of each class; y has {counts}")
        columns = Columns(targets=self.targets, static=self.static, counts=self.counts, angles=self.angles, periods=[])
        declared = [*listed(self.targets), *listed(self.static), *listed(self.counts), *listed(self.angles)]
        records = given.without_labels(source.records, as_given, getattr(y, "name", None), declared)
        schema = Schema.fit(records, columns)
        panel = schema.panel(records)
        summaries = views.summaries(panel)
        kernels = views.Kernels.drawn(len(labels), len(schema.channels), rng)
        trees, by_trees = Trees.fit(summaries, labels, self.seed)
        on_summaries, by_summaries = Ridge.fit(summaries, labels)
        on_convolutions, by_convolutions = Ridge.fit(kernels.features(panel), labels)
        spectra = Spectra.of(panel)
        on_spectra, by_spectra = Ridge.fit(spectra.features(panel), labels)
        held_out = [by_trees, by_summaries, by_convolutions, by_spectra]
        readers = None
        self.history_ = pd.DataFrame(columns=["member", "step", "loss", "validation"])
        if self.steps or len(labels) >= MANY_SERIES:
            from latentdyn.labels import network
            from latentdyn.training import loop

            readers = self._readers(schema, len(classes))
            scores, runs = network.trained(readers, panel, labels, self.steps, self.seed, self.progress)
            held_out = [*held_out, scores]
            self.history_ = loop.history(runs)
        each = {name: np.array([scores]) for name, scores in zip(VIEWS, held_out)} | {"model": np.array(held_out)}
        stacks = {name: Stack.fit(scores, labels) for name, scores in each.items()}
        hits = {name: stacks[name].chances(scores)[np.arange(len(labels)), labels] for name, scores in each.items()}
        self._fitted = _Fitted(
            schema=schema,
            remembered_options=source.tidy.options,
            classes=classes.tolist(),
            trees=trees,
            on_summaries=on_summaries,
            kernels=kernels,
            on_convolutions=on_convolutions,
            spectra=spectra,
            on_spectra=on_spectra,
            readers=readers,
            stack=stacks["model"],
            lengths=Lengths.fit(panel, labels, spectra, rng),
            validation={name: -float(np.log(chance).mean()) for name, chance in hits.items()},
        )
        self._end_fit(complete=True, continued=False)
        return self

    def _readers(self, schema: Schema, classes: int) -> Any:
        import torch

        from latentdyn.labels.network import new_readers

        readers = new_readers(len(schema.channels), schema.drive_size, classes, self.seed)
        return readers.to(self.device, getattr(torch, self._dtype))

    @property
    def classes_(self) -> Array:
        check_is_fitted(self)
        return np.array(self._fitted.classes)

    @property
    def validation_(self) -> dict[str, float]:
        check_is_fitted(self)
        return dict(self._fitted.validation)

    def _source(self, data: Any) -> Source:
        check_is_fitted(self)
        return open_source(data, self._fitted.remembered_options, self._fitted.schema)

    def predict_proba(self, data: Any) -> Array:
        """The chances (series, classes), with the series in the order in which they first appear."""
        records = self._source(data).records
        return self._fitted.chances(self._fitted.schema.panel(records))

    def predict(self, data: Any) -> Array:
        """The likeliest label of each series."""
        return self.classes_[self.predict_proba(data).argmax(1)]

    def score(self, data: Any, y: Any) -> float:
        """The share of the series that get their label, which is given as in `fit`."""
        return float(np.mean(self.predict(data) == given.by_series(self._source(data), y)))

    def _saved(self) -> tuple[dict[str, Any], codec.Arrays, pd.DataFrame]:
        if not all(isinstance(label, str | int | float) for label in self._fitted.classes):
            raise DataError("a model file holds labels that are text or numbers; convert y, and fit again")
        arrays: codec.Arrays = {}
        return codec.encode(self._fitted, arrays, "fit"), arrays, self.history_

    def _restore(self, state: dict[str, Any], tensors: codec.Arrays, history: pd.DataFrame) -> None:
        self._fitted = codec.decode(_Fitted, state, tensors, readers=None)
        self.history_ = history
        if state["readers"] is not None:
            readers = self._readers(self._fitted.schema, len(self._fitted.classes))
            readers = codec.with_weights(readers, tensors, f"{state['readers'][codec.MODULE]}.")
            self._fitted = dataclasses.replace(self._fitted, readers=readers.eval())
