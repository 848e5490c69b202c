"""From each released format of the model file to the next.

A migration works on the plain document and tensors, and uses no other code of the package, so it cannot drift.
"""

import ast
import keyword
import math
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

Document = dict[str, Any]


def _reading_of_format_1(channel: Document, bins_per_span: float) -> Document:
    shared = {name: channel[name] for name in ("name", "family", "centre", "scale", "spread")}
    if channel["link"] == "count":
        count = {"kind": "count", "shift": channel["shift"], "lift": channel["lift"]}
        return (
            shared
            | count
            | ({"kind": "events", "bins_per_span": bins_per_span} if shared["family"] == "events" else {})
        )
    if channel["link"] in ("cos", "sin"):
        return shared
    scale = {name: channel[name] for name in ("link", "shift", "error", "floored")}
    return shared | scale | {"kind": "continuous", "top": channel["high"], "error_is_scale": True}


def _latent_draws_of_format_1(design: Document) -> np.ndarray:
    """Format 1 made these anew from a seed for each prediction."""
    half = math.ceil(design["draws"] / design["members"] / 2)
    size = design["latent"]
    draws = []
    if not (0 < half <= 2048 and 0 < size <= 1024 and design["members"] <= 64):
        raise ValueError("it states impossible sizes")
    for member in range(design["members"]):
        side = max(size, half)
        rotation = np.linalg.qr(np.random.default_rng(member).standard_normal((side, side)))[0][:half, :size]
        draws.append(np.concatenate([rotation, -rotation]) / np.sqrt((rotation**2).mean(0)))
    return np.array(draws)


def _from_1_to_2(document: Document, tensors: dict[str, np.ndarray]) -> None:
    """Format 2 has kinds of reading, coupled channels and a fitted prior, and holds what were constants of format 1."""
    if document["estimator"] not in ("LatentODE", "LatentSDE"):
        return
    state = document["state"]
    schema = state["schema"]
    design = state["design"]
    channels = state["schema"].pop("channels")
    bins_per_span = (86_400.0 if schema["clock"]["calendar"] else 1.0) / (schema["bin_width"] or 1.0)
    schema |= {"readings": [], "familiar": {}, "network": None}
    for channel in channels:
        reading = _reading_of_format_1(channel, bins_per_span)
        if channel["link"] == "cos":
            reading = {
                "kind": "angle",
                "name": reading["name"],
                "cosine": reading,
                "start": channel["low"],
                "turn": channel["high"],
            }
        if channel["link"] == "sin":
            schema["readings"][-1]["sine"] = reading
        else:
            schema["readings"].append(reading)
    schema["plan"] |= {"step": 0.25, "calendar": {}}
    del design["anchored"]
    design |= {"components": 1, "shared": False, "before": [3 * schema["plan"]["window"], 0], "after": [0, 0]}
    design |= {"behind": 0.0, "ahead": None, "longest_gap": 500.0, "normal_prior": True}
    state["background"] |= {"groups": [], "levels": None}
    state |= {"model": "neural", "checked": state["calibration"].pop("checked")}
    tensors["noise"] = _latent_draws_of_format_1(design)
    for member in range(design["members"] * design["hybrid"]):
        tensors[f"{member}.readout.narrowing"] = np.full(len(channels), 0.1)


def _is_declared(name: str, settings: Document) -> bool:
    """Whether the settings name the kind, the link or the bounds of a channel, or of its column in a network."""
    for option in ("kinds", "link", "bounds"):
        setting = settings.get(option)
        columns = [column for column, _ in setting["items"]] if isinstance(setting, dict) else []
        if isinstance(setting, str) or any(name == column or name.startswith(f"{column} at ") for column in columns):
            return True
    return False


def _component(name: str, kind: str, rate: float, covariance: Any, frequency: float = 0.0) -> Document:
    time = (math.sqrt(3) if kind == "smooth" else 1) / rate
    period = 2 * math.pi / frequency if frequency else math.inf
    jumps = name in ("rough", "level")
    return {"name": name, "kind": kind, "time": time, "covariance": covariance, "period": period, "jumps": jumps}


def _background_of_format_2(background: Document) -> Document:
    """Format 2 held each channel's process as rows of (variance, second variance, rate, second rate)."""
    groups = []
    coupled = []
    for channel, ((first, smooth, trend, *cycles), noise) in enumerate(
        zip(background["blocks"], background["nuggets"])
    ):
        parts = [_component("rough", "rough", first[2], first[0]), _component("level", "rough", first[3], first[1])]
        parts += [_component(name, "smooth", row[2], row[0]) for name, row in (("smooth", smooth), ("trend", trend))]
        parts += [_component("cycle", "cycle", row[2], row[0], row[3]) for row in cycles]
        groups.append({"channels": [channel], "components": parts, "noise": [noise], "outlier": 5.0})
    for channels, rates, covariances, noise in background["groups"]:
        parts = [_component("shared", "rough", rate, covariance) for rate, covariance in zip(rates, covariances)]
        coupled.append({"channels": channels, "components": parts, "noise": noise, "outlier": 5.0})
    kept = {name: background[name] for name in ("shapes", "levels")}
    return kept | {"groups": groups} | ({"coupled": coupled} if coupled else {})


def _from_2_to_3(document: Document, tensors: dict[str, np.ndarray]) -> None:
    """Format 3 has named components and optional parts, tells guesses from facts, and holds more of its constants."""
    if document["estimator"] not in ("LatentODE", "LatentSDE"):
        return
    state = document["state"]
    for reading in state["schema"]["readings"]:
        if reading["kind"] not in ("angle", "count", "events"):
            reading["guessed"] = not _is_declared(reading["name"], document["settings"])
    if state["model"] != "neural":
        return
    design = state["design"]
    state["background"] = _background_of_format_2(state["background"])
    scatter = design.pop("noise", None)
    normal_prior = design.pop("normal_prior")
    _ = design.pop("shared")
    bare = (
        {"noise": np.square(scatter).tolist(), "most_white": 0.999} if scatter else {"noise": None, "most_white": 0.95}
    )
    design["basis"] = (
        ["background", {"widest": 1.25}] if design.pop("hybrid") else ["bare", bare | {"widest": math.inf}]
    )
    design["pooling"] = "paths" if document["estimator"] == "LatentSDE" else "variance"
    design["from_first_row"] = document["settings"].get("objective") == "elbo" and not document["settings"]["dynamics"]
    design |= {"fading": 2.0, "before": [*design["before"], 100_000], "after": [*design["after"], 100_000]}
    refinement = {"iterations": 6, "nudge": 0.02, "trusted": 1.5, "distrusted": 2.5, "handover": 0.2}
    state["trajectory"] = scatter and {"scatter": scatter, **refinement}
    state["prior"] = "fitted" if "prior.states" in tensors else "normal" if normal_prior else None
    if state["prior"] == "fitted":
        constants = {"scatter": scatter or [], "bandwidth": 0.3, "alike": 12}
        tensors |= {f"prior.{name}": np.array(value, float) for name, value in constants.items()}
    state["networks"] = True
    state["gains"] = {}
    state["dependence"] = {"rough": 0.0, "smooth": 0.0, "whiteness": 1.0, "degrees": 12.0}


def _arrays(tensors: dict[str, np.ndarray], prefix: str) -> Document:
    """References to the arrays whose names start with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): {"$array": name} for name in tensors if name.startswith(prefix)}


def _stored(tensors: dict[str, np.ndarray], array: np.ndarray) -> Document:
    name = f"migrated.{len(tensors)}"
    tensors[name] = array
    return {"$array": name}


def _background_of_format_3(background: Document, schema: Document, tensors: dict[str, np.ndarray]) -> Document:
    def group(fields: Document) -> Document:
        size = len(fields["noise"])
        components = [
            part | {"covariance": _stored(tensors, np.array(part["covariance"], float).reshape(size, size))}
            for part in fields["components"]
        ]
        noise = _stored(tensors, np.array(fields["noise"], float).ravel())
        process = {"components": components, "noise": noise, "outlier": fields["outlier"]}
        return {"channels": _stored(tensors, np.array(fields["channels"], int)), "process": process}

    shapes = np.array(background["shapes"], float).reshape(
        len(background["shapes"]), len(schema["plan"]["periods"]), 1024
    )
    return {
        "$kind": "blended" if "coupled" in background else "joint",
        "groups": [group(fields) for fields in background["groups"]],
        "coupled": [group(fields) for fields in background.get("coupled", ())],
        "shapes": _stored(tensors, shapes),
        "levels": background["levels"] and _stored(tensors, np.array(background["levels"], float)),
    }


def _neural_of_format_3(state: Document, tensors: dict[str, np.ndarray]) -> Document:
    """Where the background stood alone, format 3 also held networks that had not been trained. Those are dropped."""
    design = state["design"]
    background = _background_of_format_3(state["background"], state["schema"], tensors)
    reach = {side: dict(zip(("dense", "sparse", "reach"), design.pop(side))) for side in ("before", "after")}
    reach["longest_gap"] = design.pop("longest_gap")
    shared = {"background": background, "calibration": state["calibration"]}
    if not state["networks"]:
        return {"$kind": "structural", "reach": reach, "dependence": state["dependence"], **shared}
    design |= {"reach": reach, "basis": {"$kind": design["basis"][0], **design["basis"][1]}}
    for name in [name for name in tensors if name[0].isdigit()]:
        tensors[f"members.{name}"] = tensors.pop(name)
    members = [{"$module": f"members.{number}"} for number in range(min(design["members"], 64))]
    prior = state["prior"] and {"$kind": state["prior"], **_arrays(tensors, "prior.")}
    ensemble = {"design": design, "members": members, "noise": {"$array": "noise"}, "prior": prior, **shared}
    return {
        "$kind": "neural",
        "ensemble": ensemble,
        "trajectory": state["trajectory"],
        "dependence": state["dependence"],
    }


def _equations_of_format_3(state: Document, tensors: dict[str, np.ndarray]) -> Document:
    report = {name.replace(" ", "_"): value for name, value in state["report"].items()}
    model = {
        "$kind": "diffusion" if "own.diffusion" in tensors else "equations",
        "system": {"module": {"$module": "equations"}, "hidden": {"$array": "hidden"}},
        "likelihood": {"$module": "likelihood"},
        "report": report,
        "rung": state["rung"],
        "changes": {str(place): value for place, value in state["changes"]},
        **{name: {"$array": name} for name in ("x", "covariance", "noise")},
        **{name: _arrays(tensors, f"{name}.") for name in ("spreads", "coordinates")},
        **_arrays(tensors, "own."),
    }
    if training := _arrays(tensors, "training."):
        training |= {name: _arrays(tensors, f"training.{name}.") for name in ("readings", "drive", "jumps")}
        if rows := _arrays(tensors, "training.all_rows."):
            schema = state["schema"]
            places = (schema["roles"]["targets"].index(name) for name in schema["roles"]["increments"])
            training["periods"] = {str(place): rows for place in places}
        model["training"] = training
    return model


def _from_3_to_4(document: Document, tensors: dict[str, np.ndarray]) -> None:
    """Format 4 holds one model of any kind, in the form that the codec gives it."""
    if document["estimator"] not in ("LatentODE", "LatentSDE"):
        return
    state = document["state"]
    for reading in state["schema"]["readings"]:
        reading["$kind"] = reading.pop("kind")
    model = (_neural_of_format_3 if state["model"] == "neural" else _equations_of_format_3)(state, tensors)
    if scales := _arrays(tensors, "events.scales."):
        networks = sum(name.startswith("events.") and name.endswith(".last.bias") for name in tensors)
        modules = [{"$module": f"events.{number}"} for number in range(1 + networks)]
        process = {"scales": scales, "background": modules[0], "corrections": modules[1:]}
        model = {"$kind": "events", "readings": model, "process": process}
    kept = {name: state[name] for name in ("schema", "validation", "checked")}
    document["state"] = kept | {"habits": state["reading"], "gains": state.get("gains", {}), "model": model}


class _LogicOfFormat4(ast.NodeTransformer):
    """Format 4 bound & and | as tightly as Python does, and took any number but 0 for true. Both are spelled out."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not isinstance(node.op, ast.BitAnd | ast.BitOr):
            return self.generic_visit(node)
        return self.visit(
            ast.BoolOp(ast.And() if isinstance(node.op, ast.BitAnd) else ast.Or(), [node.left, node.right])
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return ast.BoolOp(node.op, [self._truth(operand) for operand in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return ast.UnaryOp(node.op, (self._truth if isinstance(node.op, ast.Not) else self.visit)(node.operand))

    def _truth(self, operand: ast.expr) -> ast.expr:
        operand = self.visit(operand)
        is_arithmetic = isinstance(operand, ast.BinOp | ast.UnaryOp)
        return ast.Compare(operand, [ast.NotEq()], [ast.Constant(0)]) if is_arithmetic else operand


def _statement_of_format_4(statement: str) -> str:
    """In format 4, x(0) held at the first row, and arithmetic on numbers was a constant and no parameter."""
    left, _, right = (part.strip() for part in statement.partition("="))
    tree = ast.parse(right.replace("^", "**").replace("\u2212", "-"), mode="eval").body
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions}
    is_signed = isinstance(tree, ast.UnaryOp) and not isinstance(tree.op, ast.Not)
    is_plain = isinstance(tree.operand if is_signed else tree, ast.Constant)  # type: ignore[attr-defined]
    right = ast.unparse(_LogicOfFormat4().visit(tree))
    if re.fullmatch(r"\w+", left) and names <= {"pi"} and not is_plain:
        right = f"fixed({right})"
    elif isinstance(tree, ast.Compare):
        right = f"where({right}, 1, 0)"
    return re.sub(r"\s*\(\s*0\s*\)", "(start)", left) + f" = {right}"


def _text_of_format_4(dynamics: str | Document) -> str:
    """The text that means today what this one did. The numbers in a mapping of rates were fixed, as in any text."""
    if not isinstance(dynamics, str):
        dynamics = "\n".join(f"d {_identifier_of_format_4(str(key))}/dt = {rate}" for key, rate in dynamics["items"])
    lines = (line.partition("#")[0] for line in unicodedata.normalize("NFKC", dynamics).splitlines())
    return "\n".join(_statement_of_format_4(part) for line in lines for part in line.split(";") if part.strip())


def _identifier_of_format_4(name: str) -> str:
    word = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).strip("_")
    return word if word.isidentifier() and not keyword.iskeyword(word) else f"x_{word}"


def _add_units_to_format_4(schema: Document) -> None:
    """Format 4 knew the units of its channels alone, and that elapsed times are in hours."""
    network = schema["network"]
    attributes = schema["attributes"]
    columns = {name: name for name in attributes}
    if network:
        columns = {f"{column} at {station}": column for column in network["columns"] for station in network["stations"]}
    stated = {columns[name]: str(own.get("units", "")).strip() for name, own in attributes.items()}
    schema["units"] = {column: unit for column, unit in stated.items() if unit}
    if not schema["clock"]["calendar"] and schema["clock"].get("tick") == 3600:
        schema["clock"]["unit"] = "h"


def _rename_fields_of_format_4(model: Document) -> None:
    """Format 5 calls these fields by their standard names."""
    if model["$kind"] == "events":
        model["process"]["hawkes_process"] = model["process"].pop("background")
        _rename_fields_of_format_4(model["readings"])
    elif model["$kind"] == "structural":
        model["structural_process"] = model.pop("background")
    elif model["$kind"] == "neural":
        model["ensemble"]["structural_process"] = model["ensemble"].pop("background")
        if model["trajectory"]:
            model["trajectory"]["difference_step"] = model["trajectory"].pop("nudge")
    elif model["$kind"] == "law":
        model["units"]["time_scale"] = model["units"].pop("tempo")
        for fit in model["fits"]:
            fit["log_stds"] = fit.pop("spreads")
    else:
        model["stds"] = model.pop("spreads")


def _from_4_to_5(document: Document, tensors: dict[str, np.ndarray]) -> None:
    """Format 5 has mixtures and a law's allowance for a wrong form, and judges models on rows that they have not seen.

    What it adds to a law or a channel defaults to what format 4 did. Typed equations are no torch module any more, and
    some of their spellings have another meaning.
    """
    if "schema" in document["state"]:
        _add_units_to_format_4(document["state"]["schema"])
        document["state"]["remembered_options"] = document["state"].pop("habits")
    if document["estimator"] == "SeriesClassifier":
        document["state"] |= {"spectra": None, "on_spectra": None, "lengths": None}
        document["state"]["kernels"]["most_readings"] = math.inf
    if document["estimator"] not in ("LatentODE", "LatentSDE"):
        return
    document["state"]["is_held_out"] = False
    model = document["state"]["model"]
    settings = document["settings"]
    if model["$kind"] in ("equations", "diffusion"):
        model["spreads"]["log_degrees"] = {"$array": model.pop("likelihood")["$module"] + ".log_degrees"}
        if settings["dynamics"] != {"$": "user part"}:
            settings["dynamics"] = _text_of_format_4(settings["dynamics"])
            del model["system"]["module"]
    law = model.get("readings", model)
    if law["$kind"] == "law" and (covariance := law["fits"][0]["covariance"]):
        law["freedom"] = len(tensors[covariance["$array"]])
    _rename_fields_of_format_4(model)


MIGRATIONS: dict[int, Callable[[Document, dict[str, np.ndarray]], None]] = {
    1: _from_1_to_2,
    2: _from_2_to_3,
    3: _from_3_to_4,
    4: _from_4_to_5,
}


def migrate(document: Document, tensors: dict[str, np.ndarray]) -> None:
    """Bring a model's document and tensors to the current format, in place."""
    while document["format_version"] in MIGRATIONS:
        MIGRATIONS[document["format_version"]](document, tensors)
        document["format_version"] += 1
