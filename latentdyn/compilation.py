"""Compiling loops with Numba, with a cache on disk wherever one can be kept.

Compiled code allocates nothing: its callers hand it a workspace. So Numba's counting of references can be
left out, which otherwise takes much of the time of compiling.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core import caching, event

# These flags let sums be reordered, so that loops vectorise. NaN and infinity keep their meaning, except in
# `math.isfinite`, which Numba computes as x - x.
REORDERING = {"contract", "arcp", "nsz", "reassoc"}
# Without a `fastmath` of its own, a function would take that of whichever caller happens to be compiled first.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}


class _OptionalCache(caching.FunctionCache):
    """A cache that neither a damaged file nor a full or vanished folder turns into an error.

    Its files are pickles, and a damaged pickle may raise an exception of any kind.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()  # The index is emptied, so that the function is compiled and saved anew.
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **OPTIONS | options)(function)
        with contextlib.suppress(RuntimeError):  # Numba found no writable folder, so each process compiles afresh.
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return decorate


compiled = _compiler()
vectorised = _compiler(fastmath=REORDERING)
multiplying = _compiler(fastmath=REORDERING, _nrt=True)  # Numba's `dot` needs the references counted.
# For functions that only compiled code calls. They are cached as part of their callers, and Python must not call them.
_INNER: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}
inner: Callable[..., Any] = numba.njit(**_INNER)
_INNER_VECTORISED: dict[str, Any] = _INNER | {"fastmath": REORDERING}
inner_vectorised: Callable[..., Any] = numba.njit(**_INNER_VECTORISED)


@inner
def clear(matrix: Any) -> None:
    """Fill a matrix with zeros."""
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            matrix[i, j] = 0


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
