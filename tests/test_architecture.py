import ast
from pathlib import Path

import pytest

import latentdyn

PACKAGE = Path(latentdyn.__file__).parent
MAY_IMPORT = {
    "io": set(),
    "solve": set(),
    "kernels": set(),
    "datasets": {"io"},
    "data": {"io"},
    "background": {"data"},
    "nn": {"solve", "kernels"},
    "training": {"nn", "solve", "io"},
    "latent": {"training", "nn", "solve", "background", "data"},
    "estimators": {"latent", "training", "nn", "solve", "background", "data", "io"},
    "evaluation": {"estimators", "latent", "data", "io"},
    "plot": {"data", "io"},
    "cli": {"evaluation", "training", "io"},
}
ONLY_IN = {
    "torchdiffeq": {"solve"},
    "torchsde": {"solve"},
    "torch": set(MAY_IMPORT) - {"io", "data", "background", "datasets"},
}
ONLY_IN["xarray"] = {"io", "data", "datasets", "estimators", "evaluation", "plot"}


def imports(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]:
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
