"""Which candidates a call tries, and why it leaves out the others."""

from collections.abc import Iterator
from typing import Any

from latentdyn.models.base import Model
from latentdyn.models.fields.discovered import neural, setting
from latentdyn.models.fields.discovered.linear import LinearSystem
from latentdyn.models.fields.discovered.neural import NeuralField
from latentdyn.models.fields.discovered.sparse import SparseLaw
from latentdyn.models.select import Candidate
from latentdyn.models.structural.fit import StructuralFit
from latentdyn.models.training import Training
from latentdyn.models.weighing import AtOnce, Weighed
from latentdyn.splits.sampling import holds_out_series
from latentdyn.training import distributed

ROWS_FOR_NETWORKS = 1500  # On a shorter record without inputs, held-out rows are too few to show what networks add.
NETWORKS = "latent networks"


def candidates(training: Training) -> Iterator[Candidate]:
    """What the settings and the data allow, with the one that wins a tie first. Each is imported when it is reached."""
    spec = training.spec
    if spec.equations is not None:
        from latentdyn.models.fields.stated.fit import candidate

        yield candidate(training) or next(_networks(training, ["bare"]))
    elif spec.discover:
        yield Weighed(training, [SparseLaw(training, contested=False)])
    elif not spec.leaves_choice:
        if not spec.insists_on_networks and not _against_laws(training):
            yield Weighed(training, [SparseLaw(training, contested=False)])
        yield from _networks(training, ["background" if spec.background else "bare"])
    elif spec.shapes_networks:
        yield from _networks(training, _bases(training))
        yield Weighed(training, [StructuralFit(training)])
    else:
        yield Weighed(training, [StructuralFit(training), *_laws(training)])
        if not _against_field(training):
            yield NeuralField(training)
        if not _against_networks(training):
            yield from _networks(training, _bases(training))


def not_tried(training: Training, settled: bool) -> dict[str, str]:
    """By kind of model that a free choice left out, the reason. The race may have been `settled` before its turn."""
    if not training.spec.leaves_choice:
        return {}
    early = "the law leaves only the sensors' noise in the held-out rows" if settled else None
    reasons = {
        SparseLaw.name: _against_laws(training),
        LinearSystem.name: _against_laws(training) if training.schema.roles.inputs else None,
        NeuralField.name: _against_field(training) or early,
        NETWORKS: _against_networks(training) or early,
    }
    return {name: reason for name, reason in reasons.items() if reason}


def tries_course(training: Training) -> bool:
    """Whether there are many series, and the settings allow a course that they share."""
    spec = training.spec
    return spec.leaves_choice and not (spec.steps or spec.shapes_networks) and holds_out_series(training.panel)


def _laws(training: Training) -> list[AtOnce]:
    if _against_laws(training):
        return []
    if not training.schema.roles.inputs:
        return [SparseLaw(training)]
    linear = LinearSystem(training)
    return [linear, SparseLaw(training, linear=linear)]


def _against_laws(training: Training) -> str | None:
    if training.spec.shapes_networks or training.spec.steps:
        return "steps=, latent_size=, encoder= and decoder= ask for networks"
    return "it is not fitted under torchrun" if distributed.size() > 1 else setting.obstacle(training)


def _against_field(training: Training) -> str | None:
    return _against_laws(training) or neural.obstacle(training)


def _against_networks(training: Training) -> str | None:
    """None if the data hold something that the structural model lacks, or are enough to show a small gain."""
    spec = training.spec
    schema = training.schema
    if spec.steps or spec.thorough or spec.shapes_networks:
        return None
    if schema.roles.targets == schema.roles.events:
        return "the point process has networks of its own"
    switching = any(channel.kind == "on_off" for channel in schema.channels)  # A linear filter only approximates it.
    if holds_out_series(training.panel) or schema.drive.scale or switching:
        return None
    if max(distributed.gather(len(training.panel.time))) > ROWS_FOR_NETWORKS:
        return None
    return f"they need eight series, inputs or over {ROWS_FOR_NETWORKS:,} rows; thorough=True tries them anyway"


def _bases(training: Training) -> list[str]:
    """Bare dynamics also hold over many leads, so they win a tie on held-out series.

    A long record drifts out of the range that its held-out rows can test, and so do series that each have a size of
    their own. There the structural basis wins it.
    """
    if training.schema.roles.events:
        return ["background"]
    may_drift = any(getattr(channel, "relative", False) for channel in training.schema.channels)
    return ["bare", "background"] if holds_out_series(training.panel) and not may_drift else ["background", "bare"]


def _networks(training: Training, bases: list[str], start: Model | None = None) -> Iterator[Candidate]:
    from latentdyn.models.neural.bases import Bare, OnStructural
    from latentdyn.models.neural.fit import Networks

    return (Networks(training, Bare() if basis == "bare" else OnStructural(), start) for basis in bases)


def continued(training: Training, start: Model) -> Candidate:
    """The candidate that fits a model further. Of a mixture, that is the one that made its heaviest member."""
    model: Any = getattr(start, "readings", start)
    model = model.members[0] if model.kind == "with_course" else model
    members: list[Any] = getattr(model, "members", [model])
    model = members[0]
    if _is_at_once(model):
        members = sorted(filter(_is_at_once, members), key=lambda member: member.kind != "structural")
        return Weighed(training, [_continued_member(training, member, members[0]) for member in members])
    if model.kind == "law":
        return NeuralField(training, model)
    if model.kind == "neural":
        return next(_networks(training, [model.ensemble.design.basis.kind], model))
    from latentdyn.models.fields.stated.fit import candidate

    return candidate(training, model)


def _is_at_once(model: Any) -> bool:
    return bool(model.kind == "structural" or (model.kind == "law" and model.is_sparse))


def _continued_member(training: Training, member: Any, first: Model) -> AtOnce:
    if member.kind == "structural":
        return StructuralFit(training, member)
    return (LinearSystem if member.is_linear_system else SparseLaw)(training, member, first.kind == "structural")
