"""The line of pandas that makes a table of a document which is refused."""

from typing import NoReturn

from latentdyn.errors import DataError
from latentdyn.io.formats.nesting import Document, Found, Keys, fields_of, inner_list


def refuse(document: Document, problem: str, line: str) -> NoReturn:
    """Refuse a document with the `line` that makes a table of it."""
    raise DataError(f"{document.source} {problem}; make one table of it in Python, and give that: {line}")


def refuse_several(document: Document, tables: list[Found]) -> NoReturn:
    """Tables of the same fields, whose keys differ in one place, are series. Of any others, the user must choose."""
    problem = f"holds several tables, under {['.'.join(found.keys) for found in tables[:10]]}"
    longest = max(tables, key=lambda found: len(found.frame))
    line = line_for(document, longest)
    places = [place for place, keys in enumerate(zip(*(found.keys for found in tables))) if len(set(keys)) > 1]
    are_alike = all(set(found.frame) == set(longest.frame) and len(found.keys) == len(longest.keys) for found in tables)
    if not are_alike or len(places) != 1:
        refuse(document, f"{problem}, and only one can be read", line)
    above = part_at(document, longest.keys[: places[0]])
    line = line.replace(f"{above}[{longest.keys[places[0]]!r}]", f"{above}[name]")
    names = [found.keys[places[0]] for found in tables]
    refuse(document, problem, f"pandas.concat({line}.assign(series=name) for name in {names})")


def line_for(document: Document, found: Found) -> str:
    """The line of pandas that gives a row for each item of the innermost lists, with the fields around it."""
    if found.records is None:
        return f"pandas.DataFrame({part_at(document, found.keys)}, columns={list(found.frame)})"
    line = f"pandas.json_normalize({part_at(document, found.keys)})"
    records = found.records
    outer = ""
    while inner := inner_list(records):
        fields = [field for record in records for field in fields_of(record)]
        items = [item for keys, value in fields if keys == inner and isinstance(value, list) for item in value]
        name = outer + ".".join(inner)
        if all(isinstance(item, list) for item in items):
            spread = f"lambda rows: rows.join(pandas.DataFrame(rows.pop({name!r}).tolist()))"
            return f"{line}.explode({name!r}, ignore_index=True).pipe({spread})"
        if not all(isinstance(item, dict) for item in items):
            lists = [outer + ".".join(keys) for keys, value in fields_of(records[0]) if isinstance(value, list)]
            return f"{line}.explode({lists})"
        line = f"pandas.json_normalize({line}.explode({name!r}).to_dict('records'))"
        records = items
        outer = f"{name}."
    return line


def part_at(document: Document, keys: Keys) -> str:
    """The Python expression of a part of a document."""
    return document.expression + "".join(f"[{key!r}]" for key in keys)
