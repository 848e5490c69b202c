import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import latentdyn
from latentdyn.models.base import MODEL_KINDS

PACKAGE = Path(latentdyn.__file__).parent
MAY_IMPORT = {
    "compilation": "",
    "noise_limits": "",
    "solver_settings": "",
    "units": "",
    "io": "units",
    "solve": "solver_settings",
    "kernels": "compilation",
    "statespace": "compilation",
    "datasets": "io",
    "storage": "io",
    "data": "io units compilation",
    "nn": "solve kernels noise_limits",
    "training": "io storage",
    "readings": "data units compilation noise_limits",
    "schema": "readings data io units storage",
    "splits": "readings data training",
    "labels": "data nn training",
    "models": "splits schema readings data io training storage nn solve solver_settings statespace compilation "
    "noise_limits",
    "api": "models labels schema readings data io training storage solver_settings compilation",
    "paper": "api readings training storage nn solve",
    "evaluation": "api models splits schema readings data io solver_settings",
    "plot": "api models data io units",
    "cli": "evaluation api training io",
}
ONLY_IN = {
    "torchdiffeq": {"solve"},
    "torchsde": {"solve"},
    "numba": {"compilation"},
    "cf_units": {"units"},
    "torch": {"solve", "kernels", "nn", "training", "storage", "labels", "models", "api", "paper"},
    "xarray": {"io", "data", "datasets", "api", "evaluation", "plot"},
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
    assert {name[1] for name in found if name[0] == "latentdyn" and name[1:]} <= {
        *MAY_IMPORT[layer].split(),
        layer,
        "errors",
        "_version",
    }
    assert not {name[0] for name in found if layer not in ONLY_IN.get(name[0], {layer})}


def test_a_table_passes_through_the_folders_of_io_in_one_direction():
    steps = ["cf", "times", "delimited", "formats", "shapes", "columns"]
    assert {path.parent.name for path in PACKAGE.glob("io/*/*.py")} == set(steps)
    for place, step in enumerate(steps):
        used = {name[2] for name in imports(f"io/{step}") if name[:2] == ["latentdyn", "io"]}
        assert not used & {*steps[place + 1 :], "frames", "grids", "joining", "reading"}, step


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


@pytest.mark.parametrize("layer", ["evaluation", "cli", "plot", "labels", "splits", "schema"])
def test_nothing_outside_the_estimators_uses_private_members(layer):
    public = {"_replace", "_asdict", "_fields"}
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and node.attr not in public:
                assert ast.unparse(node.value) == "self", f"{path.name} uses {ast.unparse(node)}"


@pytest.mark.parametrize("layer", ["api", "evaluation", "cli", "plot"])
def test_the_upper_layers_ask_for_protocols_and_never_for_a_kind_of_model(layer):
    classes = {place.rpartition(".")[2] for place in MODEL_KINDS.values()}
    assert not classes & {name[-1] for name in imports(layer) if name[:2] == ["latentdyn", "models"]}
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr == "kind":
                assert "model" not in ast.unparse(node.value).rpartition(".")[2], f"{path.name}: {ast.unparse(node)}"
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("part", "part_of_any_member"):
                assert ast.unparse(node.args[0]).startswith("Has"), f"{path.name}: {ast.unparse(node)}"


def test_typed_equations_load_no_torch(tmp_path):
    script = (
        "import sys, latentdyn as ld; table = ld.datasets.predator_prey()[:40];"
        "text = 'd hare/dt = a * hare - b * hare * lynx; d lynx/dt = -c * lynx + ...; a = 0.5; b = 0.03; c = 1';"
        "ld.LatentSDE(dynamics=ld.LatentODE(dynamics=text).fit(table).equations_).fit(table).save('model.ldm');"
        "model = ld.load('model.ldm'); model.forecast(table); model.fixed_points(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_a_fit_and_a_forecast_without_networks_load_no_torch(record, tmp_path):
    record[:150].to_csv(tmp_path / "record.csv")
    script = (
        "import sys, latentdyn as ld; ld.LatentODE().fit('record.csv').save('model.ldm');"
        "ld.load('model.ldm').forecast('record.csv'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_no_two_classes_or_constants_share_a_name():
    homes = collections.defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.name)
            if isinstance(node, ast.Assign | ast.AnnAssign):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                for name in re.findall(r"\b[A-Z][A-Z_\d]+\b", ast.unparse(target)):
                    homes[name].append(path.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
