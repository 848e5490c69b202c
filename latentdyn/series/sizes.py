"""The sizes that a fit takes from the amount of data."""

from latentdyn.series.bases import Basis
from latentdyn.series.design import Design, Margin
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.solve.knots import MAX_STEPS

FEW_READINGS, MANY_CHANNELS = 3000, 12
LONGEST_GAP_STEPS = 2000


def default_design(spec: Spec, schema: Schema, basis: Basis, readings: int) -> Design:
    """The usual design. Little data is easily overfitted, so it gets more members.

    Without inputs, a horizon of more steps than can be solved is left to the background beyond the trained lead.
    So is the past of a driven system: it forgets its start, and training it backward spoils its forecasts. Beside
    the background the state matters less, and fewer draws of it do.
    """
    wide, plan = len(schema.channels) > MANY_CHANNELS, schema.plan
    endless = plan.horizon / plan.unit / plan.step > MAX_STEPS / 2 and not schema.drive.scale
    return Design(
        basis=basis,
        latent=spec.latent_size or (32 if wide else 16),
        hidden=96 if wide else 64,
        members=spec.members or (4 if readings < FEW_READINGS else 2),
        draws=4 if basis.uses_background else 32,
        components=2,
        before=Margin(3 * plan.window, 32),
        after=Margin(plan.window // 2, 32),
        behind=0.0 if schema.drive.scale else 1.5 * plan.lead,
        ahead=plan.lead if endless else None,
        longest_gap=LONGEST_GAP_STEPS * plan.step,
    )
