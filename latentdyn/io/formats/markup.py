"""XML to a table: the tracks of GPX, or else the one list of records in the document."""

import re
from collections import Counter
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import pandas as pd
import xmltodict

from latentdyn.errors import DataError
from latentdyn.io.account import refuse_loss
from latentdyn.io.formats.documents import table_of
from latentdyn.io.formats.nesting import Document, count_values
from latentdyn.io.table import Table, from_frame

XML_OPENING = re.compile(r"<(\?xml|gpx)")
OF_GPX = ("trk", "trkseg", "trkpt", "rte", "wpt")


def read_xml(text: str, path: Path) -> Table:
    """An element's attributes and children are its fields, and children that share a tag are a list."""
    try:
        content = xmltodict.parse(text.lstrip(), force_list=OF_GPX)
    except (ExpatError, ValueError) as error:
        raise DataError(f"{path} is no whole XML ({error}); save it again") from error
    if "gpx" in content:
        table = _tracks(content["gpx"] or {}, str(path))
    else:
        table = table_of(Document(content, str(path), f"xmltodict.parse(open({str(path)!r}, 'rb'))"))
    table.rename(_short_names(list(table.frame)))
    return table


def _tracks(gpx: dict[str, Any], source: str) -> Table:
    """Each track is a series. Routes and waypoints are plans and places, and no readings."""
    tracks = [track for track in gpx.get("trk", ()) if track]
    parts = []
    names = [str(track.get("name") or "") for track in tracks]
    for number, (track, name) in enumerate(zip(tracks, names), 1):
        points = [point for segment in track.get("trkseg", ()) if segment for point in segment.get("trkpt", ())]
        is_own = name and names.count(name) == 1
        parts.append((name if is_own else f"{name or 'track'} {number}", points))
    if not any(points for _, points in parts):
        raise DataError(
            f"{source} is GPX without a track. If its waypoints have times, give the table of "
            f"pandas.read_xml({source!r}, xpath='.//{{*}}wpt', parser='etree')"
        )
    frame = pd.concat([pd.json_normalize(points) for _, points in parts], ignore_index=True)
    lost = count_values([points for _, points in parts]) - count_values(frame.to_numpy(object).tolist())
    refuse_loss(lost, source, "give each field of a point a name of its own")
    if parts[1:]:
        frame["series"] = [name for name, points in parts for _ in points]
    table = from_frame(frame, source, from_file=True)
    if others := [f"{len(gpx[tag])} {what}" for tag, what in (("rte", "routes"), ("wpt", "waypoints")) if tag in gpx]:
        table.notes.append(f"the {' and the '.join(others)} are left out")
    table.notes.append("GPX; all but the points of its tracks are taken as settings")
    return table


def _short_names(names: list[str]) -> dict[str, str]:
    """Each column is called by its innermost tag, without a namespace, or by its whole path if another is too."""
    paths = {
        name: [re.sub(r"^@|.*:", "", tag) for tag in name.split(".") if tag != "#text"] or ["value"] for name in names
    }
    innermost = Counter(tags[-1] for tags in paths.values())
    short = {name: tags[-1] if innermost[tags[-1]] == 1 else ".".join(tags) for name, tags in paths.items()}
    return short if len(set(short.values())) == len(names) else {}
