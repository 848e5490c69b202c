"""The code and the commands in the README and the manual run, and print what those pages show."""

import re

import draw
import matplotlib.pyplot as plt
import pages
import pytest
from pages import ROOT

from latentdyn.api.base import Estimator
from latentdyn.models.structural import fitting
from support.doubts import NO_SKILL, PATTERNED_RESIDUALS, UNCHECKED_LEAD, may_warn

NUMBER = re.compile(r"\d+\.?\d*")
# These show no output, so their fits are cut short.
CUT_SHORT = ("forecasting.md", "pipelines.md", "toolbox.md", "events.md", "model-structural.md")
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GALLERY = sorted(ROOT.glob("docs/gallery/*.md"))
WITH_CODE = [page for page in MANUAL + GALLERY if pages.blocks(page)]


def is_printed(line, output):
    """Whether a line of the output has the same words, and numbers that are equal to within 5% and the last digit."""
    words, numbers = NUMBER.sub("#", line).split(), NUMBER.findall(line)
    return any(
        NUMBER.sub("#", other).split() == words
        and all(
            abs(float(shown) - float(found))
            <= 0.05 * float(shown) + 10.0 ** -len(shown.partition(".")[2]) * ("." in shown)
            for shown, found in zip(numbers, NUMBER.findall(other))
        )
        for other in output.splitlines()
    )


@pytest.mark.pages
@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
@may_warn(NO_SKILL, PATTERNED_RESIDUALS, UNCHECKED_LEAD)
def test_a_page_runs_and_prints_what_it_shows(page, record, tmp_path, monkeypatch, capsys):
    if page.name in CUT_SHORT:
        check = Estimator._check_settings
        monkeypatch.setattr(Estimator, "_check_settings", lambda model: check(model.set_params(steps=1)))
        monkeypatch.setattr(fitting, "ITERATIONS", 2)
        monkeypatch.setattr(fitting, "JOINT_ITERATIONS", 2)
    monkeypatch.chdir(tmp_path)
    record.to_csv("logger.csv")
    names = {}
    for block in pages.blocks(page):
        pages.run(block, names)
        output = capsys.readouterr().out
        shown = [line for line in block.shown.splitlines() if line.strip(".")]
        assert not [line for line in shown if not is_printed(line, output)], output
    plt.close("all")


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_every_picture_is_shown_and_can_be_drawn_again():
    files = {path.name for path in draw.FIGURES.iterdir()}
    shown = {picture for page in MANUAL + GALLERY for picture in pages.PICTURE.findall(page.read_text())}
    drawn = {picture for pictures in (draw.FROM_PAGES | draw.FROM_EXAMPLES).values() for picture in pictures}
    assert files == shown == drawn


@pytest.mark.parametrize("page", draw.FROM_PAGES)
def test_a_picture_that_its_page_draws_follows_some_code(page):
    assert set(draw.FROM_PAGES[page]) <= {picture for block in pages.blocks(ROOT / page) for picture in block.pictures}
