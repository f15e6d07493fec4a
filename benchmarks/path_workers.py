"""Keep one process for each library of paths.py, and restart it if a fit overruns its timeout."""

import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time

from contenders import OURS
from tuning import BENCHMARK_DIRECTORY

WARM_UP_TIMEOUT = 120
# Python's signal handler runs only between compiled calls, and skglm recompiles after a restart.
GRACE_SECONDS = {"glmnet": 0.1, "skglm": 5.0}
DEFAULT_GRACE_SECONDS = 0.5


class WorkerError(Exception):
    """A contender raised an exception or crashed."""


class Worker:
    def __init__(self, command):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen(command, bufsize=0, process_group=0, **pipes)

    def read_reply(self, timeout):
        """Return the next reply, and skip whatever else the library prints."""
        deadline = time.monotonic() + timeout
        while True:
            remaining = max(deadline - time.monotonic(), 0) if timeout else None
            if not select.select([self.process.stdout], [], [], remaining)[0]:
                raise TimeoutError
            line = self.process.stdout.readline().decode()
            if line.startswith("reply"):
                return line.split()[1]
            if not line:
                self.log.seek(0)
                raise WorkerError(self.log.read().decode()[-2000:])

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.log.close()


class WorkerPool:
    def __init__(self, peers_python, adelie_python, rscript):
        self.executables = {OURS: sys.executable, "adelie": adelie_python, "glmnet": rscript}
        self.peers_python, self.workers = peers_python, {}

    def get_executable(self, library):
        return self.executables.get(library, self.peers_python)

    def run_fit(self, directory, validator, name, contender, tol, timeout=0):
        """Return the seconds, inf after `timeout`, and the index of the selected penalty."""
        library, is_glmnet = contender.library, contender.library == "glmnet"
        if library not in self.workers:
            script = BENCHMARK_DIRECTORY / ("path_glmnet.R" if is_glmnet else "path_trials.py")
            self.workers[library] = Worker([self.get_executable(library), script, library])
        worker = self.workers[library]
        fields = directory, validator or "", contender.fit if is_glmnet else name, tol, timeout
        worker.process.stdin.write("\t".join(map(str, fields)).encode() + b"\n")
        grace_seconds = GRACE_SECONDS.get(library, DEFAULT_GRACE_SECONDS)
        try:
            worker.read_reply(timeout and WARM_UP_TIMEOUT)
            seconds = float(worker.read_reply(timeout and timeout + grace_seconds))
            return seconds, int(worker.read_reply(0)) if seconds < math.inf else None
        except (TimeoutError, WorkerError) as error:
            self.workers.pop(library).close()
            if isinstance(error, WorkerError):
                raise
            return math.inf, None

    def close(self):
        while self.workers:
            self.workers.popitem()[1].close()
