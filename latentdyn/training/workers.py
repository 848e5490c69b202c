"""Threads for independent small jobs, which use several cores better than torch's own threads do."""

import functools
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl
import torch

from latentdyn.training import distributed


@functools.cache
def _openmp() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


def _keep_to_one_core() -> None:
    """OpenMP's limit belongs to the calling thread, so the caller's own settings stay as they are."""
    torch.get_num_threads()  # torch sets a thread's limit on first use; get that over with
    _openmp().limit(limits=1)


def pool() -> ThreadPoolExecutor:
    """As many workers as the user allows torch threads. Ranks must talk in one order, so they get one."""
    _openmp()
    workers = torch.get_num_threads() if distributed.size() == 1 else 1
    return ThreadPoolExecutor(workers, "latentdyn", initializer=_keep_to_one_core)
