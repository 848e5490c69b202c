"""The code and the commands in the README and the manual run, and print what those pages show."""

import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from latentdyn.api.base import Estimator
from latentdyn.cli import main
from latentdyn.models.structural import fitting

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"\d+\.?\d*")
CUT_SHORT = ("forecasting.md", "pipelines.md", "toolbox.md", "events.md")  # These show no output, and train networks.
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, record, tmp_path, monkeypatch, capsys):
    check, names = Estimator._check_settings, {}
    if page.name in CUT_SHORT:
        monkeypatch.setattr(Estimator, "_check_settings", lambda model: check(model.set_params(steps=1)))
        monkeypatch.setattr(fitting, "ITERATIONS", 2)
        monkeypatch.setattr(fitting, "JOINT_ITERATIONS", 2)
    monkeypatch.chdir(tmp_path)
    record.to_csv("logger.csv")
    for language, code, shown in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for script in re.findall(r"^python (examples/\S+)$", code, re.MULTILINE):
            runpy.run_path(ROOT / script, run_name="__main__")
        for line in re.findall(r"^latentdyn (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(line))
            assert not stop.value.code, line
        output = capsys.readouterr().out
        assert not [line for line in shown.splitlines() if line.strip(".") and not is_printed(line, output)], output
    plt.close("all")


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}


def test_the_api_reference_is_that_of_the_docstrings():
    writer = runpy.run_path(ROOT / "docs" / "write_api.py")
    assert writer["PAGE"].read_text() == writer["page"](), "run: python docs/write_api.py"
