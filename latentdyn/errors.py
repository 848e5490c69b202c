"""The exceptions and the warning that latentdyn raises on purpose."""

import functools
import inspect
import os
import warnings


class LatentdynError(Exception):
    """Base of every error that names a cause and a remedy."""


class DataError(LatentdynError, ValueError):
    """The data, a file or an option cannot be used as given."""


class ModelFileError(LatentdynError, ValueError):
    """A model file is damaged, foreign or from a newer release."""


class SolverError(LatentdynError, RuntimeError):
    """A differential equation could not be solved: NaN, blow-up, stiffness or too many steps."""


class TooManySteps(SolverError):
    """A solve spent its budget of steps."""


class MissingExtraError(LatentdynError, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def naming(cls, purpose: str, extra: str) -> "MissingExtraError":
        return cls(f"{purpose} needs the '{extra}' extra: in latentdyn's folder, run pip install \".[{extra}]\"")


class LatentdynWarning(UserWarning):
    """A result stands, but something about it deserves a look."""


def warn(message: str) -> None:
    """Issue a `LatentdynWarning` that points at the caller's line, not at ours."""
    package = os.path.dirname(__file__)
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith((package, functools.__file__)):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, LatentdynWarning, stacklevel=level)
