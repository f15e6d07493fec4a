"""Numba's disk cache, with one self-validating file for each signature and no index.

Numba numbers its data files through an index that it updates without a lock. Two processes can
therefore assign one number to different signatures, and a later process loads the wrong code.
"""

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

_CHECKSUM_BYTES = 4


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(file_name.encode())).to_bytes(_CHECKSUM_BYTES)


class _SignatureFiles(caching.IndexDataCacheFile):
    def _get_path(self, key: Any) -> Path:
        identity = repr((numba.__version__, self._source_stamp, key))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return Path(self._index_path).with_suffix(f".{digest}.nbc")

    def save(self, key: Any, data: Any) -> None:
        path, payload = self._get_path(key), self._dump((key, data))
        with self._open_for_write(path) as file:
            file.write(_compute_checksum(path.name, payload) + payload)
        caching._cache_log("[cache] data saved to %r", str(path))

    def load(self, key: Any) -> Any:
        """Return None if the file is corrupt or holds another signature with the same `repr`."""
        path = self._get_path(key)
        content = path.read_bytes()
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != _compute_checksum(path.name, payload):
            return None
        stored_key, data = pickle.loads(payload)
        caching._cache_log("[cache] data loaded from %r", str(path))
        return data if stored_key == key else None


class _ExistingDirectory(caching.UserProvidedCacheLocator):
    """Accepts a filled NUMBA_CACHE_DIR that is read-only, as in a container image."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            super().ensure_cache_path()


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_ExistingDirectory, *caching.CacheImpl._locator_classes)


class KernelCache(caching.FunctionCache):
    """A file that cannot be read is a cache miss, and one that cannot be written is skipped."""

    _impl_class = _KernelCacheImpl
    _cache_file: caching.IndexDataCacheFile

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._cache_file._source_stamp
        self._cache_file = _SignatureFiles(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Unlike Numba's, it imports no implementations: only compiling needs those."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def _guard_against_spurious_io_errors(self) -> contextlib.suppress:
        return contextlib.suppress(OSError)
