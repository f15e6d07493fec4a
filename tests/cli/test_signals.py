"""SIGTERM and SIGHUP clean up as Ctrl-C does."""

import os
import signal
import subprocess
import sys
import time

import pytest

import reshuffle as rs

REPEATED_SIGNAL_SCRIPT = """
import signal
from reshuffle.cli.signals import handle_termination_signals
signal.signal(signal.SIGHUP, signal.SIG_IGN)
with handle_termination_signals():
    signal.raise_signal(signal.SIGHUP)
    try:
        signal.raise_signal(signal.SIGTERM)
        print("not interrupted", flush=True)
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up", flush=True)
"""


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_signal_removes_the_temporary_file(train, tmp_path, signal_number, status):
    rs.save(rs.fit_files(tmp_path / "train"), tmp_path / "model")
    (output_directory := tmp_path / "output").mkdir()
    (output_directory / "predictions").write_text("old")
    os.mkfifo(tmp_path / "pipe")  # has no writer, so the command blocks on it
    arguments = "-m", "reshuffle", "predict", "model", "pipe", "-o", "output/predictions"
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and len(os.listdir(output_directory)) < 2:
            time.sleep(0.01)
        process.send_signal(signal_number)
    assert process.returncode == status
    assert [path.read_text() for path in output_directory.iterdir()] == ["old"]


def test_ignored_and_repeated_signals_do_not_interrupt():
    process = subprocess.run([sys.executable, "-c", REPEATED_SIGNAL_SCRIPT], capture_output=True)
    assert (process.returncode, process.stdout) == (143, b"cleaned up\n")
