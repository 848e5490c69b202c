"""Compiling loops with Numba, with a cache on disk wherever one can be kept."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import caching, event

inline = numba.njit(inline="always", error_model="numpy")


class _OptionalCache(caching.FunctionCache):
    """A cache that a full or vanished folder does not turn into an error."""

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    options["no_cfunc_wrapper"] = True  # Nothing calls these from C, and the wrapper takes time to compile.

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with contextlib.suppress(RuntimeError):  # Numba found no writable folder, so each process compiles afresh.
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate


compiled = _compiler()
# These flags let sums be reordered, so that loops vectorise. NaN and infinity keep their meaning.
vectorised = _compiler(fastmath={"contract", "arcp", "nsz", "reassoc"})


class _FirstCompilation(event.Listener):
    def __init__(self, tell: Callable[[], None]) -> None:
        self.waiting = [tell]

    def on_start(self, _: Any) -> None:
        if self.waiting:
            self.waiting.pop()()

    def on_end(self, _: Any) -> None:
        """Nothing is said when a compilation ends."""


@contextlib.contextmanager
def announced(tell: Callable[[], None]) -> Iterator[None]:
    """Call `tell` once if anything inside the block has to be compiled, and not loaded from the cache."""
    with event.install_listener("numba:compile", _FirstCompilation(tell)):
        yield
