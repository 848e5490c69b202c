"""A document of nested objects and lists, as JSON holds, to its one plain table.

Any other shape is refused with the line of pandas that flattens it.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pandas as pd

from latentdyn.errors import DataError
from latentdyn.io import roles
from latentdyn.io.account import filled, refuse_loss
from latentdyn.io.table import Table, from_frame
from latentdyn.io.times.spelling import DATED

OPENING = re.compile(r'\{\s*"|\[\s*[{[]')
LONGEST_SETTING = 4  # items in a list, such as the corners of a box
Keys = tuple[str, ...]


class Document(NamedTuple):
    """The `content` of a file, its `source`, and the Python `expression` that loads it."""

    content: Any
    source: str
    expression: str


class _Found(NamedTuple):
    """A table at some `keys` of a document: its `frame`, and its `records` if it is a list of such."""

    keys: Keys
    frame: pd.DataFrame
    records: list[dict[str, Any]] | None = None


def read_json(text: str, path: Path) -> Table:
    """The table in a JSON document, or in JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            name = next(name for name, value in pairs if sum(other == name for other, _ in pairs) > 1)
            raise DataError(f"{path} has the field {name!r} twice in one object; give each a name of its own")
        return fields

    decoder, opened = json.JSONDecoder(object_pairs_hook=without_repeats), f"open({str(path)!r}, 'rb')"
    try:
        content, expression = decoder.decode(text), f"json.load({opened})"
    except json.JSONDecodeError:
        content, expression = [], f"[json.loads(line) for line in {opened} if line.strip()]"
        for number, line in enumerate(text.split("\n"), 1):
            try:
                content += [decoder.decode(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise DataError(f"{path} is no whole JSON, at line {number} or later; save it again") from error
    document = Document(content, str(path), expression)
    _refuse_pandas_own(document)
    return table_of(document)


def _refuse_pandas_own(document: Document) -> None:
    """`DataFrame.to_json` writes an object of objects, or its parts under three names. pandas reads those back."""
    content = document.content
    if not isinstance(content, dict):
        return
    if content.keys() == {"columns", "index", "data"}:
        orient = "split"
    elif all(isinstance(part, dict) and not any(map(_is_nested, part.values())) for part in content.values()):
        orient = "index" if all(key[:1].isdigit() for key in content) else "columns"
    else:
        return
    _refuse(document, "holds a table in one of pandas' own forms", f"pandas.read_json({document.source!r}, {orient=})")


def table_of(document: Document) -> Table:
    """The one table that has a time. Nested objects give columns such as "wind.speed"."""
    tables = [found for found in _tables(document.content, ()) if len(found.frame) > 1 or _has_lists(found)]
    tables = tables or list(_tables(document.content, ()))
    timed = [found for found in tables if _has_time(found)] or tables
    if not timed:
        _refuse(document, "holds no list of records", f"pandas.json_normalize({document.expression})")
    if timed[1:]:
        _refuse_several(document, timed)
    (main,) = timed
    if main.records and (inner := _inner_list(main.records)):
        _refuse(document, f"holds its readings in lists under {inner[-1]!r}", _flattening(document, main))
    table = from_frame(main.frame, document.source, from_file=True)
    for found in (found for found in tables if found is not main):
        table.lose(f"the {len(found.frame)} rows under {'.'.join(found.keys)!r} have no time, and are left out")
    if settings := _count_settings(document.content):
        table.notes.append(f"{settings} values outside the table are taken as its settings")
    placed = settings + sum(_count_in_frame(found.frame) for found in tables)
    remedy = f"they lie outside the table of {_flattening(document, main)}, so add them to that and give it"
    refuse_loss(count_values(document.content) - placed, document.source, remedy)
    return table


def _is_nested(node: Any) -> bool:
    return isinstance(node, list | dict)


def _is_column(node: Any) -> bool:
    return isinstance(node, list) and not any(map(_is_nested, node))


def count_values(node: Any) -> int:
    """The number of plain values in a part of a document, other than null."""
    if not _is_nested(node):
        return int(node is not None and node == node)
    return sum(map(count_values, node.values() if isinstance(node, dict) else node))


def _count_in_frame(frame: pd.DataFrame) -> int:
    objects = frame.select_dtypes(object, exclude="str" if pd.__version__ >= "3" else None)
    return filled(frame) - filled(objects) + count_values(objects.to_numpy().tolist())


def _count_settings(node: Any) -> int:
    """The number of values that stand in no table: alone, in a lone record, or in a short or wordy list."""
    if isinstance(node, dict):
        columns = _columns(node)
        return sum(_count_settings(part) for key, part in node.items() if key not in columns)
    if _is_column(node):
        is_setting = len(node) <= LONGEST_SETTING or not any(re.match(r"[-+.]?\d", str(item)) for item in node)
        return count_values(node) if is_setting else 0
    if isinstance(node, list):
        return _count_settings(node[0]) if len(node) == 1 else 0
    return count_values(node)


def _columns(node: dict[str, Any]) -> dict[str, list[Any]]:
    """The longest lists of plain values in an object, if there are several of that length."""
    lists = {key: part for key, part in node.items() if _is_column(part)}
    length = max(map(len, lists.values()), default=0)
    longest = {key: part for key, part in lists.items() if len(part) == length}
    return longest if len(longest) > 1 and length > 1 else {}


def _tables(node: Any, keys: Keys, names: list[str] | None = None) -> Iterator[_Found]:
    """The lists of records, the lists of rows, and the objects whose lists are columns. Rows may have `names`."""
    if isinstance(node, dict):
        if columns := _columns(node):
            yield _Found(keys, pd.DataFrame(columns))
        names = next((node[key] for key in ("columns", "columnNames", "fields") if _is_column(node.get(key))), None)
        for key, part in node.items():
            yield from _tables(part, (*keys, key), names)
    elif isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        yield _Found(keys, pd.json_normalize(node), node)
    elif isinstance(node, list) and node and all(map(_is_column, node)):
        frame = pd.DataFrame(node)
        numbered = [f"column {number + 1}" for number in frame]  # type: ignore[operator]
        yield _Found(keys, frame.set_axis(names if names and len(names) == len(numbered) else numbered, axis=1))


def _has_lists(found: _Found) -> bool:
    return bool(found.records and _inner_list(found.records))


def _has_time(found: _Found) -> bool:
    first = found.frame.iloc[0]
    dated = any(isinstance(cell, str) and DATED.match(cell) for cell in first)
    return dated or any(roles.names_time(str(name)) for name in first.index) or _has_lists(found)


def _fields(record: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The keys and the value of each field of a record, and of the objects in it."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, (*keys, key))
        else:
            yield (*keys, key), value


def _inner_list(records: list[dict[str, Any]]) -> Keys:
    """The keys of the fullest list in the records, if their lists hold more values than their other fields."""
    in_lists: dict[Keys, int] = {}
    plain = 0
    for keys, value in (field for record in records for field in _fields(record)):
        if isinstance(value, list):
            in_lists[keys] = in_lists.get(keys, 0) + count_values(value) * (len(value) > 1)
        else:
            plain += 1
    return max(in_lists, key=in_lists.__getitem__) if sum(in_lists.values()) > plain else ()


def _at(document: Document, keys: Keys) -> str:
    return document.expression + "".join(f"[{key!r}]" for key in keys)


def _flattening(document: Document, found: _Found) -> str:
    """The line of pandas that gives a row for each item of the innermost lists, with the fields around it."""
    if found.records is None:
        return f"pandas.DataFrame({_at(document, found.keys)}, columns={list(found.frame)})"
    line, records, outer = f"pandas.json_normalize({_at(document, found.keys)})", found.records, ""
    while inner := _inner_list(records):
        fields = [field for record in records for field in _fields(record)]
        items = [item for keys, value in fields if keys == inner and isinstance(value, list) for item in value]
        if not all(isinstance(item, dict) for item in items):
            lists = [outer + ".".join(keys) for keys, value in _fields(records[0]) if isinstance(value, list)]
            return f"{line}.explode({lists})"
        line = f"pandas.json_normalize({line}.explode({outer + '.'.join(inner)!r}).to_dict('records'))"
        records, outer = items, f"{outer}{'.'.join(inner)}."
    return line


def _refuse_several(document: Document, tables: list[_Found]) -> NoReturn:
    """Tables of the same fields, whose keys differ in one place, are series. Of any others, the user must choose."""
    problem = f"holds several tables, under {['.'.join(found.keys) for found in tables[:10]]}"
    longest = max(tables, key=lambda found: len(found.frame))
    line = _flattening(document, longest)
    places = [place for place, keys in enumerate(zip(*(found.keys for found in tables))) if len(set(keys)) > 1]
    are_alike = all(set(found.frame) == set(longest.frame) and len(found.keys) == len(longest.keys) for found in tables)
    if not are_alike or len(places) != 1:
        _refuse(document, f"{problem}, and only one can be read", line)
    above = _at(document, longest.keys[: places[0]])
    line = line.replace(f"{above}[{longest.keys[places[0]]!r}]", f"{above}[name]")
    names = [found.keys[places[0]] for found in tables]
    _refuse(document, problem, f"pandas.concat({line}.assign(series=name) for name in {names})")


def _refuse(document: Document, problem: str, line: str) -> NoReturn:
    raise DataError(f"{document.source} {problem}; make one table of it in Python, and give that: {line}")
