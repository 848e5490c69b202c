"""Readings written as "<0.05" or ">400": the truth is known only to lie beyond a limit.

Such a cell is a gap in its channel. Its limit travels in a coordinate beside the channel.
"""

from collections.abc import Mapping
from typing import Any

SIDES = {"below": "<", "above": ">"}
LIMIT = "latentdyn_limit"  # the attribute that marks such a coordinate; its value is the side


def limit_name(channel: str, side: str) -> str:
    """The name of the coordinate that holds a channel's limits on one side."""
    return f"{channel}_{side}"


def limits_of(channel: str, attributes: Mapping[Any, Mapping[Any, Any]]) -> dict[str, str]:
    """By side, the names of a channel's coordinates of limits. `attributes` are those of all variables."""
    names = {side: limit_name(channel, side) for side in SIDES}
    return {side: name for side, name in names.items() if LIMIT in attributes.get(name, ())}
