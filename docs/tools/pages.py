"""Run the code that a page of the manual shows. The tests check what it prints, and `draw.py` keeps its pictures."""

import re
import runpy
import shlex
from pathlib import Path
from typing import NamedTuple

from latentdyn.cli import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
INCLUDED = re.compile(r'^--8<-- "(.*)"\n', re.MULTILINE)  # a line that stands for a file of the repository
PICTURE = re.compile(r"^!\[.*\]\(.*figures/(.*)\)$", re.MULTILINE)


class Block(NamedTuple):
    """Some code, the output that the page shows right under it, and the pictures that come before the next code."""

    language: str
    code: str
    shown: str
    pictures: list[str]


def blocks(page):
    text = INCLUDED.sub(lambda line: (ROOT / line[1]).read_text(), page.read_text())
    found = list(BLOCK.finditer(text))
    ends = [match.start() for match in found[1:]] + [len(text)]
    return [Block(*match.groups(""), PICTURE.findall(text, match.end(), end)) for match, end in zip(found, ends)]


def run(block, names):
    """Run a block in the present folder. `names` holds the Python variables that the blocks of a page share."""
    if block.language == "python":
        exec(block.code, names)
        return
    for script in re.findall(r"^python (examples/\S+)$", block.code, re.MULTILINE):
        runpy.run_path(ROOT / script, run_name="__main__")
    for line in re.findall(r"^latentdyn (.*)", block.code, re.MULTILINE):
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"`latentdyn {line}` failed") from stop
