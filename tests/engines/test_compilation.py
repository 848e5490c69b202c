"""Compiled code runs whether or not its cache can be kept."""

import errno

from numba.core import caching

from latentdyn import compilation


def double(number):
    return 2 * number


def test_code_runs_where_no_cache_folder_can_be_made_and_compiling_is_announced_once(monkeypatch):
    def refuse(_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    compiled, said = compilation.compiled(double), []
    with compilation.announced(lambda: said.append(True)):
        assert (compiled(2), compiled(0.25), said) == (4, 0.5, [True])


def test_a_full_cache_folder_does_no_harm(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "save", full)
    assert compilation.compiled(double)(3) == 6
