"""The files that the commands read and write."""

from pathlib import Path
from typing import Any

import latentdyn as ld
from latentdyn.errors import DataError
from latentdyn.io.atomic import check_writable

Paths = tuple[str, ...]


def tidy(data: Paths, reading: dict[str, Any], estimator: Any = None) -> Any:
    """The data and the account of their reading, with the reading options of a fitted `estimator` if there is one."""
    from latentdyn.io import reading as reader

    remembered_options = {}
    if estimator is not None:
        from latentdyn.api.settings import fit_of

        remembered_options = dict(fit_of(estimator).remembered_options)
    return reader.tidy(data[0] if len(data) == 1 else list(data), reading, remembered_options)


def dataset(data: Paths, reading: dict[str, Any], estimator: Any = None) -> Any:
    """As `tidy`, but only the Dataset."""
    return tidy(data, reading, estimator).with_options()


def check_outputs(outputs: list[str | None], inputs: list[str | None]) -> None:
    """Refuse, before any work is done, an output that cannot be written or that is also an input."""
    taken = [Path(name) for name in inputs if name]
    taken += [inner for path in taken if path.is_dir() for inner in path.iterdir()]
    for name in filter(None, outputs):
        check_writable(name, taken)
        taken.append(Path(name))


def series_model(path: str, device: str) -> Any:
    """The `LatentODE` or `LatentSDE` in a model file."""
    model = ld.load(path, device=device)
    if not hasattr(model, "forecast"):
        raise DataError(f"{path} holds a {type(model).__name__}, which does not forecast; use it from Python")
    return model
