"""The structural model of formats 1 and 2: each channel's own process, blended with a coupled one. No fit makes it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from latentdyn.data.plan import Plan
from latentdyn.models.structural import windows
from latentdyn.models.structural.process import Local, StructuralProcess
from latentdyn.models.structural.windows import Group, Requests, Sequences


@dataclass(frozen=True, eq=False)
class BlendedProcess(StructuralProcess):
    """Its `groups` hold one channel each, and `coupled` holds a second process for the related channels."""

    kind: ClassVar[str] = "blended"

    coupled: tuple[Group, ...]

    @property
    def feature_count(self) -> int:
        return super().feature_count + 2

    @property
    def joint(self) -> tuple[Group, ...]:
        related = {k for group in self.coupled for k in group.channels}
        return self.coupled + tuple(group for group in self.groups if group.channels[0] not in related)

    @cached_property
    def _members_alone(self) -> tuple[Group, ...]:
        return tuple(
            Group(channels[[k]], process.alone(k)) for channels, process in self.coupled for k in range(len(channels))
        )

    def condition(self, plan: Plan, sequences: Sequences, requests: Requests) -> Local:
        """With all channels, the coupled process has the share r of the variance that it has with one channel alone.

        r² of the disagreement between the two processes about the channel alone is carried over, and the rest is
        settled by the other channels. Two more features say how much those narrowed the estimate, and moved it.
        """
        separate = super().condition(plan, sequences, requests)
        together, alone = (
            windows.condition(groups, sequences, requests) for groups in (self.coupled, self._members_alone)
        )
        share = ((together.variance + together.white) / (alone.variance + alone.white)).clip(1e-6, 1)
        residual = separate.mean - separate.features[:, 0]
        total = separate.variance + separate.white
        moved = together.mean + share**2 * (residual - alone.mean) - residual
        narrowed = share * (share + (1 - share) * (alone.variance + alone.white) / total)
        features = np.column_stack([separate.features, -0.5 * np.log(share), moved / np.sqrt(total)])
        variance = narrowed * separate.variance
        white = narrowed * separate.white
        return separate._replace(mean=separate.mean + moved, variance=variance, white=white, features=features)
