"""A corrupt, unwritable or contended kernel cache never fails a call or changes its result."""

import errno
import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core import caching

from reshuffle.runtime.jit import kernel
from reshuffle.runtime.kernel_cache import KernelCache


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    numba.config.reload_config()
    yield tmp_path / "kernels"
    monkeypatch.undo()
    numba.config.reload_config()


def create_kernel():
    """Return a dispatcher with nothing in memory, as in a new process."""

    def increment(value):
        return value + 1

    return kernel(increment)


def count_cache_hits(dispatcher):
    return sum(dispatcher.stats.cache_hits.values())


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    ],
)
def test_corrupt_file_is_recompiled_and_replaced(cache_directory, corrupt):
    create_kernel()(1)
    (path,) = cache_directory.glob("*/*")
    path.write_bytes(corrupt(path.read_bytes()))
    for expected_hits in (0, 1):
        dispatcher = create_kernel()
        assert (dispatcher(1), count_cache_hits(dispatcher)) == (2, expected_hits)


def test_file_of_another_signature_is_not_loaded(cache_directory):
    dispatcher = create_kernel()
    assert (dispatcher(1), dispatcher(0.5)) == (2, 1.5)
    first, second = cache_directory.glob("*/*")
    shutil.copy(first, second)
    dispatcher = create_kernel()
    assert (dispatcher(1), dispatcher(0.5), count_cache_hits(dispatcher)) == (2, 1.5, 1)


def test_directory_that_becomes_unusable_is_skipped(cache_directory):
    dispatcher = create_kernel()
    dispatcher(0.5)
    shutil.rmtree(cache_directory)
    cache_directory.touch()  # prevents even root from recreating the directory
    assert dispatcher(1) == 2


def test_read_only_directory_is_read(cache_directory, monkeypatch):
    def raise_read_only(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    create_kernel()(1)
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_read_only)
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", raise_read_only)
    dispatcher = create_kernel()
    assert (dispatcher(1), dispatcher(0.5), count_cache_hits(dispatcher)) == (2, 1.5, 1)


def test_full_disk_is_skipped_and_leaves_no_file(cache_directory, monkeypatch):
    def raise_no_space(*paths):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", raise_no_space)
    assert create_kernel()(1) == 2
    assert not list(cache_directory.glob("*/*"))


def test_simultaneous_saves_keep_both_signatures(cache_directory, monkeypatch):
    dispatcher = create_kernel()
    assert (dispatcher(1), dispatcher(0.5)) == (2, 1.5)
    shutil.rmtree(cache_directory)
    barrier, open_for_write = threading.Barrier(2), caching.IndexDataCacheFile._open_for_write

    def open_after_barrier(self, path):
        barrier.wait(60)
        return open_for_write(self, path)

    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(caching.IndexDataCacheFile, "_open_for_write", open_after_barrier)
        saves = [
            pool.submit(KernelCache(dispatcher.py_func).save_overload, *entry)
            for entry in dispatcher.overloads.items()
        ]
        for save in saves:
            save.result()
    dispatcher = create_kernel()
    assert (dispatcher(1), dispatcher(0.5), count_cache_hits(dispatcher)) == (2, 1.5, 2)
