import gc
import io
import logging
import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import dump_svmlight_file
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from reshuffle import cli
from tests.reference import make_data

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Dask's profiler samples every thread a hundred times a second, even on an idle worker.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"


def pytest_collection_finish():
    # A full collection traverses the imported libraries' millions of objects.
    gc.set_threshold(50_000, 50, 100)
    # The idle threads of BLAS and PyTorch would spin on the other worker's core.
    threadpool_limits(1)


@pytest.fixture
def command_process(tmp_path):
    """Run `reshuffle` in a subprocess, with `tmp_path` as its working directory."""

    def run_process(*arguments, stdin=None, **environment):
        return subprocess.run(
            [sys.executable, "-m", "reshuffle", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
        )

    return run_process


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Like `command_process`, but in this process, which saves a second of imports."""

    def run_command(*arguments, stdin=""):
        stream = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode())))
        with CliRunner().isolation() as streams, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stream)
            patch.chdir(tmp_path)
            patch.setattr(logging.getLogger("reshuffle"), "propagate", False)
            try:
                cli.run_command(list(map(str, arguments)))
            except SystemExit as error:
                status = error.code
            if isinstance(status, str):
                print(status, file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
            stdout, stderr = (stream.getvalue().decode() for stream in streams[:2])
        returncode = 1 if isinstance(status, str) else status
        return subprocess.CompletedProcess(arguments, returncode, stdout, stderr)

    return run_command


@pytest.fixture(scope="module")
def scheduler_address():
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def train(tmp_path):
    """Write the one-based LIBSVM file `train` in `tmp_path`, and return its X and y."""
    X, y = make_data(400, 6, density=0.7)
    dump_svmlight_file(X, y, str(tmp_path / "train"), zero_based=False)
    return X, y
