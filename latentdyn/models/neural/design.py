"""`Design`: the parts, the sizes and the reach of a neural model, which its file holds."""

from dataclasses import dataclass

from latentdyn.data.plan import Plan
from latentdyn.models.neural.bases import Basis
from latentdyn.models.training import MOST_LATENT, MOST_MEMBERS, Training
from latentdyn.solve.knots import MAX_STEPS, ONE_RK4_STEP
from latentdyn.solver_settings import Solver
from latentdyn.splits.split import Reach

MOST_DRAWS = 4096  # that a model file may state
MANY_CHANNELS = 12  # beyond which the networks are made wider


@dataclass(frozen=True)
class Design:
    """Lengths are in model time.

    Attributes:
        basis: What the networks build on.
        latent: The size of the state, and `hidden` that of the encoders'.
        draws: The fixed latent draws behind a prediction, over all members.
        components: Of each cell's mixture.
        reach: What is read beside a window. Across a longer gap, the path is trusted from each side as far as `behind`.
        behind: How far back from a reading the latent path is trusted fully.
        ahead: Likewise forward, or None if it always is.
        fading: The leads over which a path that is no longer trusted gives way to the structural model.
        substeps: Solver steps from one knot to the next.
        pooling: How the draws become one distribution; a key of `draws.POOLINGS`.
        from_first_row: Whether every time is reached from its window's first row, and not from the nearest reading.
    """

    basis: Basis
    latent: int
    hidden: int
    members: int
    draws: int
    components: int
    reach: Reach
    behind: float
    ahead: float | None
    fading: float = 2.0
    substeps: int = 1
    pooling: str = "moments"
    from_first_row: bool = False

    def solver(self, plan: Plan) -> Solver:
        """The solver to use unless the user chose one."""
        return Solver("rk4", step=plan.step / self.substeps, max_steps=MAX_STEPS) if self.substeps > 1 else ONE_RK4_STEP

    def __post_init__(self) -> None:
        """Sizes that no fit gives are refused, before any memory is taken for them."""
        limits = [(self.members, MOST_MEMBERS), (self.draws, MOST_DRAWS), (self.components, 8)]
        limits += [(self.substeps, 64), (self.latent, MOST_LATENT), (self.hidden, MOST_LATENT)]
        if not all(0 < size <= most for size, most in limits):
            raise ValueError("it states impossible sizes")
        self.reach.check()

    @classmethod
    def usual(cls, training: Training, basis: Basis) -> "Design":
        """The design for data of this size.

        Without inputs, a horizon of more steps than can be solved is left to the structural model beyond the trained
        lead. So is the past of a driven system: it forgets its start, and training it backward spoils its forecasts.
        Beside the structural model the state matters less, and fewer draws of it do.
        """
        schema = training.schema
        plan = training.schema.plan
        wide = len(schema.channels) > MANY_CHANNELS
        endless = plan.horizon / plan.unit / plan.step > MAX_STEPS / 2 and not schema.drive.scale
        return cls(
            basis=basis,
            latent=training.spec.latent_size or (32 if wide else 16),
            hidden=96 if wide else 64,
            members=training.members,
            draws=4 if basis.uses_structural else 32,
            components=2,
            reach=Reach.of(plan.window),
            behind=0.0 if schema.drive.scale else 1.5 * plan.lead,
            ahead=plan.lead if endless else None,
        )
