"""Fits without POSIX-only names, with few file descriptors, and after the main thread has ended."""

import subprocess
import sys

import numpy as np
from sklearn.datasets import dump_svmlight_file

import reshuffle as rs
from tests.storage.test_disk import write_sorted_libsvm

WITHOUT_POSIX_NAMES = """
import mmap, os, signal, sys
for name in ("resource", "fcntl", "pwd", "grp", "termios"):
    sys.modules[name] = None
for name in dir(mmap):
    if name.startswith(("MADV_", "MAP_", "PROT_")):
        delattr(mmap, name)
class Mapping(mmap.mmap):
    madvise = None
mmap.mmap = Mapping
del signal.SIGHUP, signal.SIGPIPE, signal.SIGKILL
"""
WITH_256_DESCRIPTORS = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
"""


def run_command_after(setup, arguments, directory):
    script = f"{setup}\nfrom reshuffle.cli import main\nmain()"
    subprocess.run([sys.executable, "-c", script, *arguments.split()], cwd=directory, check=True)


def test_fit_from_disk_without_posix_names(tmp_path):
    write_sorted_libsvm(tmp_path / "data")
    expected = rs.fit_files(tmp_path / "data", memory="500K")
    arguments = "fit data -o model --memory 500K --checkpoint saved"
    run_command_after(WITHOUT_POSIX_NAMES, arguments, tmp_path)
    assert (tmp_path / "saved" / "rows.blocks").exists()
    assert rs.load(tmp_path / "model").coef_.tobytes() == expected.coef_.tobytes()


def test_fit_from_disk_with_more_mappings_than_descriptors(tmp_path):
    X, _ = write_sorted_libsvm(tmp_path / "data", rows=1000, columns=10)
    dump_svmlight_file(X, np.arange(1000) % 100, str(tmp_path / "data"))
    arguments = "fit data -o model --memory 4M --loss squared_hinge --tol 0.5 --cache blocks"
    run_command_after(WITH_256_DESCRIPTORS, arguments, tmp_path)
    assert (tmp_path / "blocks" / "rows.blocks").exists()
    assert rs.load(tmp_path / "model").coef_.shape == (100, 10)


AFTER_MAIN_THREAD = """
import threading
import numpy as np
import reshuffle as rs

def fit():
    threading.main_thread().join()
    X = np.random.default_rng(0).standard_normal((100_000, 20))
    y = X[:, 0] > X[:, 1] ** 3
    print(rs.minimize(rs.Linear(X, y), n_jobs=2, checkpoint="saved").converged)
    print(rs.minimize(rs.Linear(X, y), n_jobs=2, epochs=1, tol=0).converged)
    print(rs.fit_files("data", memory="500K", n_jobs=2).result_.converged)

threading.Thread(target=fit).start()
"""


def test_fit_in_a_thread_that_outlives_the_main_thread(tmp_path):
    write_sorted_libsvm(tmp_path / "data")
    process = subprocess.run(
        [sys.executable, "-c", AFTER_MAIN_THREAD], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.split() == ["True", "False", "True"], process.stderr
    assert "ConvergenceWarning" in process.stderr
