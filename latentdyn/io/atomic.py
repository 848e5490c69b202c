"""Writing a file so that a crash or a full disk leaves the old one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from latentdyn.errors import DataError

PathLike = str | os.PathLike[str]


def _beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")


def check_writable(path: PathLike, sources: Iterable[PathLike] = ()) -> None:
    """Raise `DataError` now if `path` cannot be written later, or if it is one of `sources`."""
    target = Path(os.path.realpath(path))
    for source in sources:
        same = target == Path(os.path.realpath(source))
        if same or (target.exists() and os.path.exists(source) and target.samefile(source)):
            raise DataError(f"{path} is also an input or another output; choose a different output path")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise DataError(f"cannot write {path}: it is a folder, a device or read-only; choose another path")
    probe = _beside(target)
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}; use an existing, writable folder") from error


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch path to write, and move it over `path` only once it is complete and on disk."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    scratch = _beside(target)
    try:
        yield scratch
        with open(scratch, "rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        reason = error.strerror or error
        raise DataError(f"cannot write {path}: {reason}; any earlier file there is unchanged") from error
    finally:
        scratch.unlink(missing_ok=True)
