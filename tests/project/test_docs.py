"""The code and commands in the README and the manual run, with training cut short."""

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
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, record, tmp_path, monkeypatch):
    check, names = Estimator._check_settings, {}
    monkeypatch.setattr(Estimator, "_check_settings", lambda model: check(model.set_params(steps=1)))
    monkeypatch.setattr(fitting, "ITERATIONS", 2)
    monkeypatch.setattr(fitting, "JOINT_ITERATIONS", 2)
    monkeypatch.chdir(tmp_path)
    record.to_csv("logger.csv")
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for script in re.findall(r"^python (examples/\S+)$", code, re.MULTILINE):
            runpy.run_path(ROOT / script, run_name="__main__")
        for line in re.findall(r"^latentdyn (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(line))
            assert not stop.value.code, line
    plt.close("all")


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}


def test_the_api_reference_is_that_of_the_docstrings():
    writer = runpy.run_path(ROOT / "docs" / "write_api.py")
    assert writer["PAGE"].read_text() == writer["page"](), "run: python docs/write_api.py"
