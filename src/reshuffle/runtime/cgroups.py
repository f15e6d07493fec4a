"""Read this process's CPU and memory limits from Linux control groups, versions 1 and 2."""

import math
from collections.abc import Iterator
from pathlib import Path

# For versions 2 and 1: the files of the limit and the usage, and the keys in memory.stat of the
# page cache and of the shared memory that it includes.
_MEMORY_NAMES = (
    ("memory.max", "memory.current", "file", "shmem"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache", "total_shmem"),
)
# The files that hold the quota and then the period.
_CPU_NAMES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def _read_text(path: Path) -> str:
    """Return "" for a missing or unreadable file: sandboxes implement only some of them."""
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""


def _find_directories(root: Path, controller: str) -> Iterator[Path]:
    """Yield the directories of this process's groups and of their ancestors."""
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        relative_path = Path(group.lstrip("/"))
        # Version 2 names no controller. Version 1 may mount several together, as cpu,cpuacct.
        for mount in {controllers, controllers and controller}:
            for ancestor in (relative_path, *relative_path.parents):
                yield root / "sys/fs/cgroup" / mount / ancestor


def read_available_memory(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes that remain under each memory limit."""
    for directory in _find_directories(root, "memory"):
        for limit_name, usage_name, cache_key, shared_key in _MEMORY_NAMES:
            if (limit := _read_text(directory / limit_name)).isdecimal():
                counts = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
                reclaimable = int(counts.get(cache_key, 0)) - int(counts.get(shared_key, 0))
                usage = int(_read_text(directory / usage_name) or 0)
                yield int(limit) - max(0, usage - reclaimable)


def read_cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield each CPU quota in cores, rounded up."""
    for directory in _find_directories(root, "cpu"):
        for names in _CPU_NAMES:
            match [field for name in names for field in _read_text(directory / name).split()]:
                case [quota, period] if quota.isdecimal():  # "max" and "-1" mean no quota
                    yield math.ceil(int(quota) / int(period))
