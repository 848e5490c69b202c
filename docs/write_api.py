"""Write api.md from the docstrings, so that it reads as well in a checkout as on the site: python docs/write_api.py"""

import inspect
from pathlib import Path

import griffe

import latentdyn as ld
from latentdyn.api.base import Estimator
from latentdyn.api.equations import EquationEstimator
from latentdyn.api.settings import SeriesSettings
from latentdyn.schema.columns import Columns

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API reference

`ld` is `latentdyn`. `help()` has the details of each name, and `latentdyn COMMAND --help` the flags. \
`python docs/write_api.py` writes this page from the docstrings."""


def described(value):
    """The first paragraph of a docstring. For `read` and the estimators, its arguments and attributes follow."""
    text = inspect.getdoc(value) or ""
    yield " ".join(text.split("\n\n")[0].split())
    if value in (ld.read, Columns) or (inspect.isclass(value) and issubclass(value, Estimator)):
        for section in griffe.Docstring(text).parse("google", warnings=False):
            if isinstance(section, griffe.DocstringSectionParameters | griffe.DocstringSectionAttributes):
                yield "\n".join(f"- `{item.name}`: {' '.join(item.description.split())}" for item in section.value)


def call(name, function):
    """How it is called, without the annotations."""
    arguments = [
        p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"
    ]
    return f"`{name}{inspect.Signature(arguments)}`"


def entry(name, value):
    yield f"### {name}"
    if not (inspect.isclass(value) and issubclass(value, Exception | Estimator)):
        yield call(name, value)
    yield from described(value)
    if value is ld.nn.VariationalODE:
        yield from members(value)
    elif callable(getattr(value, "forward", None)):
        yield f"**{call('forward', value.forward)}**: {next(described(value.forward))}"


def members(*classes):
    """The public methods and properties that these classes define themselves."""
    for name, value in (item for kind in classes for item in vars(kind).items()):
        if name[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)):
            yield f"**{call(name, value) if callable(value) else f'`{name}`'}**: {next(described(value))}"


def of_module(module):
    for name in module.__all__:
        if name not in ld.__all__:
            yield from entry(f"ld.{module.__name__.split('.')[1]}.{name}", getattr(module, name))


def paragraphs():
    yield from (HEAD, "## Data", *entry("ld.read", ld.read), *of_module(ld.datasets), "## Series")
    for kind in (ld.LatentODE, ld.LatentSDE):
        yield from (*entry(f"ld.{kind.__name__}", kind), *members(kind))
    yield from (
        "### Settings of both",
        *described(Columns),
        *described(SeriesSettings),
        *described(EquationEstimator),
        "### Methods of both",
    )
    yield from members(*reversed(EquationEstimator.__mro__[: EquationEstimator.__mro__.index(Estimator)]))
    yield from (
        *entry("ld.compare", ld.compare),
        *entry("ld.backtest", ld.backtest),
        "## Plots",
        *of_module(ld.plot),
        "## Labels and densities",
    )
    for kind in (ld.SeriesClassifier, ld.ODENetClassifier, ld.CNF):
        yield from (*entry(f"ld.{kind.__name__}", kind), *members(kind))
    yield from ("## All estimators", *described(Estimator), *members(Estimator), *entry("ld.load", ld.load))
    yield "## Errors"
    for name in ("LatentdynError", "DataError", "ModelFileError", "SolverError", "LatentdynWarning"):
        yield from entry(f"ld.{name}", getattr(ld, name))
    yield from ("## Solvers", *of_module(ld.solve), "## Torch modules", *of_module(ld.nn))


def page():
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
