"""The cores and memory that a fit may use: containers, `OMP_NUM_THREADS`, joblib and Dask."""

import os
import subprocess
import sys

import pytest

from reshuffle.runtime import cgroups, cpu_count, memory
from reshuffle.runtime.thread_pool import get_thread_count

V1_MEMORY = {"memory/memory.limit_in_bytes": 5000, "memory/memory.usage_in_bytes": 3000}
V2_MEMORY = {"job/memory.max": 5000, "job/memory.current": 3000}
PAGE_CACHE = "file 1000\ntotal_cache 1000"


def write_cgroups(root, membership, files):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (files | {"proc/self/cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job", V2_MEMORY, 2000),
        ("0::/job", V2_MEMORY | {"job/memory.stat": "file 1000\nshmem 600"}, 2400),
        ("4:memory:/docker/1", V1_MEMORY, 2000),
        ("4:memory:/", V1_MEMORY | {"memory/memory.stat": "total_cache 9\ntotal_shmem 2"}, 2007),
        ("0::/job/step", V2_MEMORY | {"job/step/memory.max": "max"}, 2000),
        ("0::/job", V2_MEMORY | {"job/memory.current": 6000}, 0),
        ("0::/job/step", V2_MEMORY | {"job/memory.stat": PAGE_CACHE}, 3000),
        ("4:cpu,memory:/", V1_MEMORY | {"memory/memory.stat": PAGE_CACHE}, 3000),
    ],
)
def test_available_memory_counts_page_cache_but_not_shared_memory(
    tmp_path, membership, files, expected
):
    write_cgroups(tmp_path, membership, files)
    assert memory.get_available_memory(tmp_path) == expected


def test_parse_size_accepts_units_and_rejects_invalid_values():
    sizes = {"64M": 2**26, "1.5g": 3 * 2**29, "2 GiB": 2**31, "10kb": 10240, 5000: 5000, 1e9: 10**9}
    assert {size: memory.parse_size(size) for size in sizes} == sizes
    for size in ("", "much", "-1M", "0", True, "1,5G"):
        with pytest.raises(ValueError, match="a size such as"):
            memory.parse_size(size)


def create_v1_quota(mount, quota):
    return {f"{mount}/cpu.cfs_quota_us": quota, f"{mount}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "800000 100000"}, 4),
        ("3:cpu,cpuacct:/docker/1", create_v1_quota("cpu,cpuacct", 200_000), 2),
        ("3:cpuacct,cpu:/\n0::/", create_v1_quota("cpu", 200_000), 2),
        ("3:cpu:/", create_v1_quota("cpu", -1), 64),
        ("", {}, 64),
    ],
)
def test_cpu_quota_limits_threads_and_is_read_once(
    tmp_path, monkeypatch, request, membership, files, expected
):
    write_cgroups(tmp_path, membership, files)
    roots = iter([tmp_path])  # a second read raises StopIteration
    monkeypatch.setattr(cpu_count, "read_cpu_quotas", lambda: cgroups.read_cpu_quotas(next(roots)))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu_count._get_cpu_quotas.cache_clear()
    request.addfinalizer(cpu_count._get_cpu_quotas.cache_clear)
    assert [get_thread_count(n_jobs) for n_jobs in (None, -1, 100)] == [expected, expected, 100]


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("3,1", 3), ("0", 8), ("x", 8)])
def test_omp_num_threads_limits_the_default(monkeypatch, value, expected):
    monkeypatch.setattr("reshuffle.runtime.thread_pool.count_usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (get_thread_count(None), get_thread_count(-1)) == (expected, 8)


LOCAL_CLUSTER = """
import os
import joblib
from distributed import Client, LocalCluster
from reshuffle.runtime.cpu_count import get_thread_limit

def start_cluster():
    return LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None)

if __name__ == "__main__":
    with start_cluster() as cluster, Client(cluster) as client:
        print(os.environ["OMP_NUM_THREADS"], get_thread_limit())
        print(client.submit(get_thread_limit).result())
    print(get_thread_limit())
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        print(*joblib.Parallel(2)([joblib.delayed(get_thread_limit)()]))
    os.environ["OMP_NUM_THREADS"] = "3"
    print(get_thread_limit())

    del os.environ["MALLOC_TRIM_THRESHOLD_"]
    os.environ["OMP_NUM_THREADS"] = "1"
    with start_cluster():
        print(get_thread_limit())
"""


def test_local_cluster_limits_its_workers_and_not_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(LOCAL_CLUSTER)
    suffixes = "_NUM_THREADS", "_THRESHOLD_"
    environment = {key: value for key, value in os.environ.items() if not key.endswith(suffixes)}
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment)
    assert output.decode().splitlines() == ["1 None", "1", "None", "1", "3", "1"]
