"""Seeding torch's initialisers without touching its global generator, which all threads share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

TAKE_A_GENERATOR = {"rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial"}
TAKE_A_GENERATOR |= {"uniform_", "normal_", "bernoulli_", "random_", "exponential_", "log_normal_"}
IN_PLACE_FORMS = {"rand_like": torch.Tensor.uniform_, "randn_like": torch.Tensor.normal_}


class seeded(TorchFunctionMode):
    """Inside the block, and in this thread only, torch's random functions draw from a generator with this seed."""

    def __init__(self, *seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(int(np.random.default_rng(seed).integers(2**62)))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in IN_PLACE_FORMS:
            return IN_PLACE_FORMS[name](torch.empty_like(*args, **kwargs), generator=self.generator)
        if (name in TAKE_A_GENERATOR or "generator" in kwargs) and kwargs.get("generator") is None:
            kwargs["generator"] = self.generator
        return func(*args, **kwargs)
