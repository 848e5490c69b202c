"""The background of formats 1 and 2: each channel's own process, blended with a coupled one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from latentdyn.background import windows
from latentdyn.background.process import Background, Local, groups_from_json, groups_to_json
from latentdyn.background.windows import Group, Requests, Sequences
from latentdyn.data.plan import Plan


@dataclass(frozen=True)
class BlendedBackground(Background):
    """Its `groups` hold one channel each, and `coupled` holds a second process for the related channels."""

    coupled: tuple[Group, ...]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"coupled": groups_to_json(self.coupled)}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], channels: int, periods: int, **parts: Any) -> Self:
        return super().from_json(state, channels, periods, coupled=groups_from_json(state["coupled"], channels))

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
        residual, total = separate.mean - separate.features[:, 0], separate.variance + separate.white
        moved = together.mean + share**2 * (residual - alone.mean) - residual
        narrowed = share * (share + (1 - share) * (alone.variance + alone.white) / total)
        features = np.column_stack([separate.features, -0.5 * np.log(share), moved / np.sqrt(total)])
        variance, white = narrowed * separate.variance, narrowed * separate.white
        return separate._replace(mean=separate.mean + moved, variance=variance, white=white, features=features)
