"""From the state and the tensors in a model file back to a `NeuralModel`, which is the inverse of its `saved`."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from latentdyn.background.process import Background
from latentdyn.errors import ModelFileError
from latentdyn.legacy.blend import BlendedBackground
from latentdyn.legacy.prior import NormalPrior
from latentdyn.series.calibration import Calibration
from latentdyn.series.dependence import Dependence
from latentdyn.series.design import MOST_DRAWS, Design
from latentdyn.series.ensemble import BackgroundAlone, Ensemble
from latentdyn.series.neural import NeuralModel
from latentdyn.series.prior import Prior
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.series.trajectory import Trajectory
from latentdyn.series.variants.ode import Variant, new_member

PRIORS: dict[str, Any] = {Prior.name: Prior, NormalPrior.name: NormalPrior}


def neural_model(
    spec: Spec, variant: Variant, state: Mapping[str, Any], tensors: dict[str, Tensor], **shared: Any
) -> NeuralModel:
    """The saved model. `shared` holds the fields of `Model`."""
    schema: Schema = shared["schema"]
    design, kind = (
        Design.from_json(state["design"]),
        BlendedBackground if "coupled" in state["background"] else Background,
    )
    background = kind.from_json(state["background"], len(schema.channels), len(schema.plan.periods))
    noise, members = tensors.pop("noise").numpy(), []
    prior = {
        name.removeprefix("prior."): tensors.pop(name).numpy() for name in list(tensors) if name.startswith("prior.")
    }
    for number in range(design.members):  # One at a time, so that a false claim takes little memory.
        members.append(new_member(variant, spec, schema, background, design, number).eval())
        shapes = {f"{number}.{name}": tensor.shape for name, tensor in members[-1].state_dict().items()}
        if shapes != {name: tensor.shape for name, tensor in tensors.items() if name.startswith(f"{number}.")}:
            raise ModelFileError("its weights do not fit the sizes it states, or the parts that were passed")
    if noise.shape[::2] != (design.members, design.latent) or not 0 < schema.plan.window <= MOST_DRAWS:
        raise ValueError("it states impossible sizes")
    nn.ModuleList(members).load_state_dict(tensors)
    ensemble = (Ensemble if state["networks"] else BackgroundAlone)(
        schema=schema,
        background=background,
        design=design,
        members=members,
        noise=noise,
        calibration=Calibration(**state["calibration"]),
        prior=state["prior"] and PRIORS[state["prior"]](**prior),
    )
    trajectory, dependence = (
        state["trajectory"] and Trajectory(**state["trajectory"]),
        Dependence(**state["dependence"]),
    )
    return NeuralModel(
        spec=spec,
        variant=variant,
        fitted=ensemble,
        trajectory=trajectory,
        dependence=dependence,
        gains=state["gains"],
        **shared,
    )
