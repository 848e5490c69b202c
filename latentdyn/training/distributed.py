"""Data-parallel training on torch.distributed. In a single process nothing here acts or loads torch."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor


T = TypeVar("T")


def size() -> int:
    """The number of ranks. A process that has not loaded torch has joined no group."""
    dist = sys.modules.get("torch.distributed")
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return sys.modules["torch.distributed"].get_rank() if size() > 1 else 0


@contextlib.contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the process group if torchrun started this process, and give the device that is this rank's."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield device
        return
    import torch
    import torch.distributed as dist

    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def average(tensors: Sequence["Tensor"]) -> None:
    """Replace each tensor by its mean over the ranks, in one message."""
    if size() > 1:
        import torch

        flat = torch.cat([tensor.flatten() for tensor in tensors])
        torch.distributed.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / size()).split([tensor.numel() for tensor in tensors])):
            tensor.copy_(part.view_as(tensor))


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * size()
    if size() > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    return values


def joined_lists(parts: Iterable[T]) -> list[T]:
    """The parts of all ranks, end to end."""
    return [part for of_rank in gather(list(parts)) for part in of_rank]
