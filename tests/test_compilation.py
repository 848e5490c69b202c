"""Compiled code runs whether or not its cache can be kept."""

import errno
import math

import pytest
from numba.core import caching, config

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


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[: len(raw) // 2], lambda raw: bytes(len(raw))])
def test_a_damaged_cache_file_is_compiled_and_saved_anew(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    compilation.compiled(double)(3)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert compilation.compiled(double)(3) == 6
    said = []
    with compilation.announced(lambda: said.append(True)):
        assert (compilation.compiled(double)(4), said) == (8, [])


def test_a_function_keeps_exact_arithmetic_whoever_calls_it_first():
    @compilation.inner
    def has_finite_difference(a, b):
        return math.isfinite(a - b)

    @compilation.vectorised
    def reordering_caller(a, b):
        return has_finite_difference(a, b)

    assert reordering_caller(2.0, 1.0)
    assert not reordering_caller(math.nan, 1.0)
