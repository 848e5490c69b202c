"""The sizes and the training budget that a fit takes from the amount of data."""

from latentdyn.background.process import Background
from latentdyn.series.design import Design, Margin
from latentdyn.series.schema import Schema
from latentdyn.series.spec import Spec
from latentdyn.solve.knots import MAX_STEPS

FEWEST_READINGS, FEW_READINGS, MANY_READINGS = 100, 3000, 100_000
MANY_CHANNELS = 12
THOROUGH = 8  # times the usual steps
LONGEST_GAP_STEPS = 2000


def default_design(spec: Spec, schema: Schema, background: Background, readings: int) -> Design:
    """Little data is quickly learned and easily overfitted, so it gets more members and fewer steps.

    Without inputs, a horizon of more steps than can be solved is left to the background beyond the trained lead.
    So is the past of a driven system: it forgets its start, and training it backward spoils its forecasts.
    """
    wide, plan = len(schema.channels) > MANY_CHANNELS, schema.plan
    endless = plan.horizon / plan.unit / plan.step > MAX_STEPS / 2 and not schema.drive.scale
    usual = Design(
        latent=spec.latent_size or (32 if wide else 16),
        hidden=96 if wide else 64,
        members=spec.members or (4 if readings < FEW_READINGS else 2),
        hybrid=spec.background is not False,
        draws=32,
        components=2,
        shared=bool(background.groups),
        before=Margin(3 * plan.window, 32),
        after=Margin(plan.window // 2, 32),
        behind=0.0 if schema.drive.scale else 1.5 * plan.lead,
        ahead=plan.lead if endless else None,
        longest_gap=LONGEST_GAP_STEPS * plan.step,
    )
    return spec.variant.design(usual, spec, schema)


def default_budget(readings: int, hybrid: bool, driven: bool, long: bool) -> tuple[int, float]:
    """The most steps per member, and the peak learning rate. A `long` record is one series, or a few.

    A correction to the background is learned much sooner than whole dynamics are, or than the response to inputs.
    A long driven record is simulated far, so that small errors add up, and it needs smaller steps and more of them.
    """
    simulated = driven and long
    rate = 1e-2 if hybrid else 1.5e-2 if simulated else 3e-2
    if readings < FEWEST_READINGS:
        return 100, rate
    if readings < FEW_READINGS:
        return 150 if hybrid else 250, rate
    if hybrid:
        return 280 if driven or readings > MANY_READINGS else 90, rate
    return 900 if simulated else 600 if readings > MANY_READINGS else 480, rate
