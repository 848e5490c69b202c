"""The container of models and checkpoints: safetensors with one JSON document, never a pickle."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from latentdyn._version import __version__
from latentdyn.errors import ModelFileError
from latentdyn.io.atomic import PathLike, replacing

FORMAT_VERSION = 5
FLOAT_TAG = "$float"  # JSON has no NaN and no infinity, so they are written as {"$float": "nan"}, "inf" or "-inf".


def _strict(value: Any) -> Any:
    """A part of the document, with each number that is not finite spelled out."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {FLOAT_TAG: str(float(value))}
    return value


def _float_if_spelled(record: dict[str, Any]) -> Any:
    """The inverse of `_strict`, for one object of the JSON."""
    return float(record[FLOAT_TAG]) if isinstance(record.get(FLOAT_TAG), str) else record


def _checksum(document: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(document.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def write(path: PathLike, document: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    copies = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    text = json.dumps(_strict(document), allow_nan=False)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "latentdyn_version": __version__,
        "document": text,
        "sha256": _checksum(text, copies),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(copies, metadata))


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document, with its `format_version` added, and the tensors. safetensors checks each claimed size."""
    if not os.path.isfile(path):
        raise ModelFileError(f"{path}: no such model file; check the path, or make one with `latentdyn fit`")
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            names = file.keys()
            tensors = {name: file.get_tensor(name).copy() for name in names}
        if _checksum(metadata["document"], tensors) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        document = json.loads(metadata["document"], object_hook=_float_if_spelled)
        return dict(document, format_version=int(metadata["format_version"])), tensors
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path, error) from error


def damaged(path: PathLike, reason: object) -> ModelFileError:
    return ModelFileError(
        f"{path} is truncated, damaged or not a latentdyn model file ({reason}); copy it again or fit again"
    )


def _check_version(path: PathLike, metadata: Mapping[str, str]) -> None:
    if "latentdyn_version" not in metadata:
        raise ModelFileError(f"{path} is not a latentdyn model file; give a file that `fit` or `save` wrote")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has the newer format version {int(metadata['format_version'])}, and this release "
            f"reads up to {FORMAT_VERSION}; upgrade latentdyn"
        )
