"""Process-level behaviour: compilation, imports, terminals and Ctrl-C."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import reshuffle


def test_only_first_process_compiles_and_prints_notice(command_process, train, tmp_path):
    environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    first_process = command_process("fit", "train", "-o", "m", **environment)
    assert first_process.stderr.count("compiling") == 1
    assert "data saved" in first_process.stdout
    second_process = command_process("fit", "train", "-o", "again", **environment)
    assert not second_process.stderr
    assert "data saved" not in second_process.stdout
    assert (tmp_path / "m").read_bytes() == (tmp_path / "again").read_bytes()


def test_read_only_installation_works(command_process, train, tmp_path):
    package = tmp_path / "site" / "reshuffle"
    source = Path(reshuffle.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file at the path of each cache directory prevents even root from writing there.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    environment = {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
    process_without_home = command_process(
        "fit", "train", "-o", "m", XDG_CACHE_HOME=os.devnull, HOME=os.devnull, **environment
    )
    assert process_without_home.returncode == 0
    assert "compiling" in process_without_home.stderr
    home_environment = {"XDG_CACHE_HOME": str(tmp_path / "home"), "HOME": str(tmp_path / "home")}
    processes = [
        command_process("predict", "m", "train", **home_environment, **environment)
        for _ in range(2)
    ]
    assert ["compiling" in process.stderr for process in processes] == [True, False]


def test_expensive_imports_are_lazy(command_process, train):
    assert "numpy" not in command_process("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    for arguments in ("fit train -o m --epochs 1", "predict m train"):
        import_log = command_process(*arguments.split(), PYTHONPROFILEIMPORTTIME="1").stderr
        assert "numba" in import_log
        assert "sklearn" not in import_log
    assert "numba" not in command_process("show", "m", PYTHONPROFILEIMPORTTIME="1").stderr


def test_report_escapes_names_that_the_locale_lacks(command_process, tmp_path):
    (tmp_path / "table.csv").write_text("y,größe\n1,1\n0,2\n1,3\n0,5\n", encoding="utf-8")
    arguments = "fit", "table.csv", "--target", "y", "-o", "m"
    process = command_process(*arguments, PYTHONIOENCODING="ascii")
    assert process.returncode == 0
    assert r"gr\xf6\xdfe" in process.stdout


def test_sigint_during_fit_preserves_model(train, tmp_path):
    # Nearly as many columns as rows, a weak penalty and no tolerance keep the fit running.
    rows = (
        f"{i * i % 3 % 2} {i % 2999 + 1}:1 {i % 3001 + 3000}:{i % 7 + 1}" for i in range(200_000)
    )
    (tmp_path / "slow").write_text("\n".join(rows))
    (tmp_path / "m").write_text("original")
    primary_fd, secondary_fd = pty.openpty()
    arguments = ["-m", "reshuffle", "fit", "slow", "-o", "m", "-C", "1e6", "--tol", "0"]
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=tmp_path,
        stderr=secondary_fd,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "120"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(secondary_fd)
    output = b""
    while b"epoch" not in output:
        output += os.read(primary_fd, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 130
    os.close(primary_fd)
    assert (tmp_path / "m").read_text() == "original"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "slow", "train"]
