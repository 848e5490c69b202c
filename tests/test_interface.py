"""The released interface only grows. After adding to it, record it: python tests/test_interface.py"""

import inspect
import json
from pathlib import Path

from models.make import load

import latentdyn as ld
from latentdyn.cli.commands import commands

RECORD = Path(__file__).with_name("interface.json")
ATTRIBUTES = """parameters_ vector_field validation_ history_ module_ interrupted_ classes_ n_features_in_ evaluations_
    correlation_ estimates_ estimate_correlation_ series_estimates_ log_likelihood_ aic_ remainder_
    noise_ diffusion_""".split()


def arguments(function):
    """Positional ones with their place, defaults, and required ones marked, so that any change shows."""
    found = inspect.signature(function).parameters.values()
    required = [f"requires {p.name}" for p in found if p.default is p.empty and "VAR" not in p.kind.name]
    defaults = [f"{p.name}={p.default!r}" for p in found if p.default is not p.empty]
    places = [p.name if p.kind is p.KEYWORD_ONLY else f"{p.name} at {k}" for k, p in enumerate(found)]
    return places + defaults + required


def interface():
    found = {
        f"latentdyn {name}": [flag for option in command.params for flag in option.opts + option.secondary_opts]
        for name, command in commands.commands.items()
    }
    for module in (ld, ld.datasets, ld.nn, ld.plot, ld.solve):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            plain = not callable(value) or (inspect.isclass(value) and issubclass(value, Exception))
            found[path] = [] if plain else arguments(value)
            for member, method in inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ():
                if member[0] != "_" and method.__module__.startswith("latentdyn"):
                    found[f"{path}.{member}"] = arguments(method)
    for path in sorted(RECORD.parent.glob("models/v*/*.ldm")):
        model = load(path)
        found[f"attributes of {path.stem} in {path.parent.name}"] = [
            name for name in ATTRIBUTES if hasattr(model, name)
        ]
    return found


def test_every_released_name_argument_and_flag_is_still_there():
    now = interface()
    for name, released in json.loads(RECORD.read_text()).items():
        assert {entry for entry in released if not entry.startswith("requires")} <= set(now[name]), name
        assert {entry for entry in now[name] if entry.startswith("requires")} <= set(released), name


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entries)}" for name, entries in interface().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
