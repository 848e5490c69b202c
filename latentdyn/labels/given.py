"""The labels as the user gives them: which series each belongs to, and whether the data hold them too."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentdyn.data.records import Records
from latentdyn.data.sources import Source
from latentdyn.errors import DataError

Array = np.ndarray


def by_series(source: Source, y: Any) -> Array:
    """The label of each series, in the order of the records.

    A pandas Series or a mapping goes by name. Beside series that have no names, a Series goes by position, as
    scikit-learn's `shuffle` and `train_test_split` leave it.
    """
    records = source.records
    names = source.records.names.astype(str)
    is_by_name = isinstance(y, Mapping) or _has_names(source)
    y = y.to_series() if hasattr(y, "to_series") else pd.Series(y) if isinstance(y, Mapping) else y
    if np.ndim(y) != 1:
        raise DataError("y must hold one label for each series, best as a pandas Series that is indexed by series")
    if isinstance(source.given, pd.DataFrame) and len(y) == len(source.given) > len(names):
        labels = _from_rows(source, y)
    elif isinstance(y, pd.Series) and is_by_name:
        labels = _from_names(records, y)
    elif len(y) == len(names):
        labels = pd.Series(np.asarray(y))
    else:
        raise DataError(f"y has {len(y)} labels, but {records.source} has {len(names)} series; give one for each")
    if (missing := labels.isna().to_numpy()).any():
        raise DataError(f"series {names[missing.argmax()]!r} has no label in y; give it one, or leave its rows out")
    return np.array(labels.tolist())


def _has_names(source: Source) -> bool:
    """Whether the user named the series. Those of an array, a list or a dimension without labels are only counted."""
    if not source.records.names.equals(pd.RangeIndex(len(source.records.names))):
        return True
    if isinstance(source.given, np.ndarray | tuple):
        return False
    if isinstance(source.given, list):
        return bool(source.tidy.options.get("series"))
    return source.tidy.grid is None or bool(set(source.layout.sizes) & set(source.layout.coords))


def _from_rows(source: Source, y: Any) -> pd.Series:
    records = source.records
    place = source.tidy.place
    series = records.series[np.argsort(records.order)][place]
    grouped = pd.Series(np.asarray(y, object))[place >= 0].groupby(series[place >= 0])
    if (several := grouped.nunique() > 1).any():
        raise DataError(f"series {str(records.names[several.idxmax()])!r} has several labels in y; give it one")
    return grouped.first()


def _from_names(records: Records, y: pd.Series) -> pd.Series:
    names = records.names.astype(str)
    y = y.set_axis(["/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in y.index])
    if len(unknown := y.index.difference(names)) or not y.index.is_unique:
        fault = f"the series {unknown[0]!r}, which {records.source} lacks" if len(unknown) else "a series twice"
        raise DataError(
            f"y labels {fault}; index y by the names of the series, such as {list(names[:3])}, or if it is in their "
            "order, give y.to_numpy()"
        )
    return y.reindex(names)


def without_labels(records: Records, labels: Array, y_name: Any, declared: Collection[str]) -> Records:
    """The records without the column that the `labels` (series,) came from, as a channel.

    That is a column with one value per series that equals the labels, or has the name of y. Any other that sorts the
    series just as the labels do may be their code, or a true covariate, and so must be `declared`.
    """
    copies = []
    for name in (name for name in records.columns if name in records.channels or name in declared):
        if not records.is_constant(name):
            continue
        pairs = pd.DataFrame({"value": records.first_values(name).to_numpy(), "label": labels}).dropna()
        is_copy = len(pairs) > 0 and (pairs.value.astype(object) == pairs.label.astype(object)).all()
        is_code = len(pairs.drop_duplicates()) == pairs.value.nunique() == pairs.label.nunique() > 1
        if name in declared and name == y_name and is_code:
            raise DataError(f"{name!r} holds the labels themselves; take it out of static= and targets=")
        if name in declared:
            continue
        if is_copy or name == y_name:
            copies.append(name)
        elif is_code and len(pairs) > len(labels) / 2:
            raise DataError(
                f"column {name!r} of {records.source} sorts the series exactly as y does. If it is a code for the "
                "labels, drop it; if new series will have it before their label is known, name it in static="
            )
    return dataclasses.replace(records, channels=tuple(name for name in records.channels if name not in copies))
