"""A document of nested objects and lists, as JSON holds, to its one plain table.

Any other shape is refused with the line of pandas that flattens it.
"""

import json
import re
from pathlib import Path
from typing import Any

from latentdyn.errors import DataError
from latentdyn.io.account import refuse_loss
from latentdyn.io.formats.flattening import line_for, part_at, refuse, refuse_several
from latentdyn.io.formats.nesting import (
    Document,
    count_in_frame,
    count_settings,
    count_values,
    has_time,
    inner_list,
    is_lone_record,
    is_nested,
    keyed_by_numbers,
    tables_in,
)
from latentdyn.io.table import Table, from_frame

JSON_OPENING = re.compile(r'\{\s*"|\[\s*[{[]')


def read_json(text: str, path: Path) -> Table:
    """The table in a JSON document, or in JSON Lines."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            name = next(name for name, value in pairs if sum(other == name for other, _ in pairs) > 1)
            raise DataError(f"{path} has the field {name!r} twice in one object; give each a name of its own")
        return fields

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    opened = f"open({str(path)!r}, 'rb')"
    try:
        content = decoder.decode(text)
        expression = f"json.load({opened})"
    except json.JSONDecodeError:
        content = []
        expression = f"[json.loads(line) for line in {opened} if line.strip()]"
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
    elif all(isinstance(part, dict) and not any(map(is_nested, part.values())) for part in content.values()):
        orient = "index" if all(key[:1].isdigit() for key in content) else "columns"
    else:
        return
    refuse(document, "holds a table in one of pandas' own forms", f"pandas.read_json({document.source!r}, {orient=})")


def table_of(document: Document) -> Table:
    """The one table that has a time. Nested objects give columns such as "wind.speed"."""
    for keys in keyed_by_numbers(document.content, ()):
        line = f"pandas.DataFrame.from_dict({part_at(document, keys)}, orient='index').rename_axis('time')"
        refuse(document, "holds rows as the fields of an object", line)
    every = list(tables_in(document.content, ())) or list(tables_in([document.content], ()))
    tables = [found for found in every if not is_lone_record(found, every)] or every
    timed = [found for found in tables if has_time(found)] or tables
    if not timed:
        refuse(document, "holds no list of records", f"pandas.json_normalize({document.expression})")
    if timed[1:]:
        refuse_several(document, timed)
    (main,) = timed
    if main.records and (inner := inner_list(main.records)):
        refuse(document, f"holds its readings in lists under {inner[-1]!r}", line_for(document, main))
    table = from_frame(main.frame, document.source, from_file=True)
    for found in (found for found in tables if found is not main):
        table.lose(f"the {len(found.frame)} rows under {'.'.join(found.keys)!r} have no time, and are left out")
    settings = count_settings(document.content)
    if settings and len(main.frame) > 1:
        table.notes.append(f"{settings} values outside the table are taken as its settings")
    placed = settings + sum(count_in_frame(found.frame) for found in tables)
    remedy = f"they lie outside the table of {line_for(document, main)}, so add them to that and give it"
    refuse_loss(count_values(document.content) - placed, document.source, remedy)
    return table
