"""Data-parallel training on torch.distributed. In a single process every function here is a no-op."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


@contextlib.contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the process group if torchrun started this process, and give the device that is this rank's."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield device
        return
    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, in one message."""
    if size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / size()).split([tensor.numel() for tensor in tensors])):
            tensor.copy_(part.view_as(tensor))


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value] * size()
    if size() > 1:
        dist.all_gather_object(values, value)
    return values
