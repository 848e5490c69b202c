"""Threads for independent small jobs, which use several cores better than torch's own threads do."""

import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import TypeVar

import threadpoolctl

from latentdyn.training import distributed

Argument = TypeVar("Argument")
B = TypeVar("B")


def is_shown(progress: bool | None) -> bool:
    """Whether to show progress. By default it is shown on a terminal or in a notebook only."""
    wanted = (sys.stderr.isatty() or "ipykernel" in sys.modules) if progress is None else progress
    return wanted and distributed.rank() == 0


@functools.cache
def _libraries(with_torch: bool) -> threadpoolctl.ThreadpoolController:
    """The loaded libraries that start threads. Loading torch adds to them."""
    return threadpoolctl.ThreadpoolController()


def _allowed_threads() -> int:
    """As many as the user allows torch or, if that is not loaded, NumPy."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return min((library["num_threads"] for library in _libraries(False).info()), default=1)


def one_core() -> AbstractContextManager[object]:
    """Keep the calling thread's torch operations to one core: for a `with` block, or else for good.

    On small tensors OpenMP's threads mostly wait for each other. They spin while they do, which is slow if another
    process wants the cores. OpenMP's limit belongs to the calling thread, so other threads stay as they are.
    """
    sys.modules["torch"].get_num_threads()  # torch sets a thread's limit on first use; get that over with
    return _libraries(True).select(user_api="openmp").limit(limits=1)


def _prepare_worker() -> None:
    if torch := sys.modules.get("torch"):
        one_core()
        torch.set_flush_denormal(True)  # also per thread; vanishing gradients are slow otherwise


def pool() -> ThreadPoolExecutor:
    """A worker for each allowed thread. Ranks must talk in one order, so they get one."""
    _libraries("torch" in sys.modules)
    workers = _allowed_threads() if distributed.size() == 1 else 1
    return ThreadPoolExecutor(workers, "latentdyn", initializer=_prepare_worker)


def finish(jobs: Sequence[Future[None]]) -> None:
    """Wait for the jobs, and raise the first error. The wait wakes often, as Ctrl-C may reach any thread first."""
    for job in jobs:
        while wait([job], timeout=0.05).not_done:
            pass
        job.result()


def streamed(job: Callable[[Argument], B], items: Iterator[Argument]) -> Iterator[B]:
    """`map` on the pool, holding only a few items at a time. A single item is done on the spot."""
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(job, first)
        return
    with pool() as threads:
        pending: collections.deque[Future[B]] = collections.deque()
        for item in itertools.chain(first, items):
            pending.append(threads.submit(job, item))
            if len(pending) > _allowed_threads():
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
