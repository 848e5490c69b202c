"""The one codec: dataclasses and named tuples to JSON with arrays beside it, and back by their type annotations.

A class with a `kind` of its own is tagged with it, so that a field may hold any subclass of its annotation. A torch
module is saved as its weights. Its owner builds it anew and hands it to `decode`, because a file holds no code.
"""

import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from latentdyn.errors import ModelFileError

Arrays = dict[str, np.ndarray]
KIND = "$kind"
ARRAY = "$array"
MODULE = "$module"
UNSAVED = {"saved": False}  # the metadata of a field that the file does not hold


def _field_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def encode(value: Any, arrays: Arrays, path: str) -> Any:
    """The value as JSON. Its arrays are added to `arrays`, under names that start with the `path`."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {ARRAY: path}
    if hasattr(value, "state_dict"):
        arrays |= weights_of(value, f"{path}.")
        return {MODULE: path}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = _field_names(type(value))
        declared = getattr(value, "__dataclass_fields__", {})
        saved = [name for name in names if name not in declared or declared[name].metadata != UNSAVED]
        tag = {KIND: value.kind} if isinstance(vars(type(value)).get("kind"), str) else {}
        return tag | {name: encode(getattr(value, name), arrays, f"{path}.{name}") for name in saved}
    if isinstance(value, Mapping):
        return {str(key): encode(item, arrays, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, arrays, f"{path}.{number}") for number, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def decode(hint: Any, value: Any, arrays: Arrays, /, **given: Any) -> Any:
    """The inverse of `encode`, for a value of the type `hint`. Fields that are `given` by name are not read."""
    container = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if value is None or hint is Any:
        return value
    if isinstance(value, dict) and ARRAY in value:
        return arrays[value[ARRAY]]
    if container in (types.UnionType, typing.Union) or _field_names(hint):
        return _record(arguments or (hint,), value, arrays, given) if isinstance(value, dict) else value
    if container in (dict, Mapping):
        return {arguments[0](key): decode(arguments[1], item, arrays, **given) for key, item in value.items()}
    if container in (list, tuple, Sequence):
        items = [decode(arguments[0], item, arrays, **given) for item in value]
        return tuple(items) if container is tuple else items
    return value


def _record(allowed: Sequence[Any], value: dict[str, Any], arrays: Arrays, given: Mapping[str, Any]) -> Any:
    """An instance of one of the `allowed` classes, or of the subclass that its tag names."""
    kind = allowed[0]
    if KIND in value:
        kind = {vars(option).get("kind"): option for option in _with_subclasses(allowed)}[value[KIND]]
    hints = typing.get_type_hints(kind)
    fields = {}
    for name in _field_names(kind):
        if name in given:
            fields[name] = given[name]
        elif name in value:
            fields[name] = decode(hints[name], value[name], arrays, **given)
    return kind(**fields)


def _with_subclasses(kinds: Sequence[type]) -> Iterator[type]:
    for kind in kinds:
        yield kind
        yield from _with_subclasses(kind.__subclasses__())


def weights_of(module: Any, prefix: str = "") -> Arrays:
    """The state of a torch module as arrays."""
    return {prefix + name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def check_weights(module: Any, arrays: Arrays, prefix: str = "") -> Arrays:
    """The saved weights of a module, once it is sure that they have its shapes."""
    saved = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    wanted = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    if wanted != {name: array.shape for name, array in saved.items()}:
        raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
    return saved


def with_weights(module: Any, arrays: Arrays, prefix: str = "") -> Any:
    """The module, with the saved weights whose names start with the `prefix`."""
    import torch

    saved = check_weights(module, arrays, prefix)
    module.load_state_dict({name: torch.from_numpy(array) for name, array in saved.items()})
    return module
