"""Threads for independent small jobs, which use several cores better than torch's own threads do."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import threadpoolctl
import torch

from latentdyn.training import distributed

A = TypeVar("A")
B = TypeVar("B")


@functools.cache
def _openmp() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


def _keep_to_one_core() -> None:
    """OpenMP's limit belongs to the calling thread, so the caller's own settings stay as they are."""
    torch.get_num_threads()  # torch sets a thread's limit on first use; get that over with
    _openmp().limit(limits=1)
    torch.set_flush_denormal(True)  # also per thread; vanishing gradients are slow otherwise


def pool() -> ThreadPoolExecutor:
    """As many workers as the user allows torch threads. Ranks must talk in one order, so they get one."""
    _openmp()
    workers = torch.get_num_threads() if distributed.size() == 1 else 1
    return ThreadPoolExecutor(workers, "latentdyn", initializer=_keep_to_one_core)


def finish(jobs: Sequence[Future[None]]) -> None:
    """Wait for the jobs, and raise the first error. The wait wakes often, as Ctrl-C may reach any thread first."""
    for job in jobs:
        while wait([job], timeout=0.05).not_done:
            pass
        job.result()


def streamed(job: Callable[[A], B], items: Iterator[A]) -> Iterator[B]:
    """`map` on the pool, holding only a few items at a time. A single item is done on the spot."""
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(job, first)
        return
    with pool() as threads:
        pending: collections.deque[Future[B]] = collections.deque()
        for item in itertools.chain(first, items):
            pending.append(threads.submit(job, item))
            if len(pending) > torch.get_num_threads():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
