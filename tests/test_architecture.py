import ast
import graphlib
from pathlib import Path

import pytest

import latentdyn

PACKAGE = Path(latentdyn.__file__).parent
MAY_IMPORT = {
    "compilation": set(),
    "io": set(),
    "solve": set(),
    "kernels": {"compilation"},
    "datasets": {"io"},
    "data": {"io", "compilation"},
    "statespace": {"compilation"},
    "background": {"statespace", "data", "compilation"},
    "nn": {"solve", "kernels"},
    "readings": {"nn", "data", "io", "compilation"},
    "training": {"nn", "solve", "io"},
    "series": {"statespace", "readings", "training", "nn", "solve", "background", "data", "io", "compilation"},
    "legacy": {"series", "background", "data"},
    "estimators": {
        "legacy",
        "background",
        "series",
        "readings",
        "training",
        "nn",
        "solve",
        "data",
        "io",
        "compilation",
    },
    "evaluation": {"estimators", "series", "readings", "data", "io"},
    "plot": {"estimators", "data", "io"},
    "cli": {"evaluation", "estimators", "training", "io"},
}
ONLY_IN = {
    "torchdiffeq": {"solve"},
    "torchsde": {"solve"},
    "numba": {"compilation"},
    "torch": set(MAY_IMPORT) - {"io", "data", "statespace", "background", "datasets"},
    "xarray": {"io", "data", "datasets", "estimators", "evaluation", "plot"},
}


def imports(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (
                    f"{getattr(node, 'module', None) or ''}.{name.name}".strip(".").split(".") for name in node.names
                )


def test_every_layer_is_listed():
    assert {path.stem for path in PACKAGE.iterdir() if path.name[0] != "_"} == {*MAY_IMPORT, "errors", "py"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_down(layer):
    found = list(imports(layer))
    assert {name[1] for name in found if name[0] == "latentdyn" and name[1:]} <= MAY_IMPORT[layer] | {
        layer,
        "errors",
        "_version",
    }
    assert not {name[0] for name in found if layer not in ONLY_IN.get(name[0], {layer})}


def test_no_modules_import_each_other_in_a_circle():
    """A package counts as its `__init__`, which may not be imported from the modules that it gathers."""
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items() if name != "latentdyn.__init__"}
    needs = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for name in node.names if isinstance(node, ast.ImportFrom) else ():
                needs[module].add(full if (full := f"{node.module}.{name.name}") in paths else node.module)
    assert set(graphlib.TopologicalSorter(needs).static_order()) >= set(paths)


@pytest.mark.parametrize("layer", ["evaluation", "cli", "plot", "series"])
def test_nothing_outside_the_estimators_uses_private_members(layer):
    public = {"_replace", "_asdict", "_fields"}
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and node.attr not in public:
                assert ast.unparse(node.value) == "self", f"{path.name} uses {ast.unparse(node)}"
