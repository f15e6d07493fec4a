"""Find each peer's cheapest setting that reaches the target, and store it in settings.json."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from contenders import OURS, uses_dense_hessian
from trials import TARGET_EXCESS

BENCHMARK_DIRECTORY = Path(__file__).parent
SETTINGS_PATH = BENCHMARK_DIRECTORY / "settings.json"
PEER_PYTHON = BENCHMARK_DIRECTORY / ".peers" / "bin" / "python"
# A fit times out at this multiple of the fastest peer's time, or after this many seconds.
TIMEOUT_FACTOR, MAX_SECONDS = 1.5, 30


def install_peers():
    if not PEER_PYTHON.exists():
        # Cyanure and Snap ML have no build for a later Python.
        python = os.environ.get("PEERS_PYTHON", "python3.12")
        subprocess.run([python, "-m", "venv", PEER_PYTHON.parents[1]], check=True)
    pip = [PEER_PYTHON, "-m", "pip", "install", "--quiet", "-r", BENCHMARK_DIRECTORY / "peers.txt"]
    subprocess.run(pip, check=True)


def run_trials(**request):
    """Run trials.py and return its records, which are incomplete if it timed out."""
    python = sys.executable if request.get("contender", OURS) == OURS else PEER_PYTHON
    with tempfile.NamedTemporaryFile("r") as output:
        command = [
            python,
            BENCHMARK_DIRECTORY / "trials.py",
            json.dumps({**request, "output": output.name}),
        ]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode > 0:
            raise SystemExit(f"{request} failed:\n{process.stderr}")
        return [json.loads(line) for line in output]


def tune_peers(case):
    """Return the case's optimum, and each peer's setting and time (None after a timeout)."""
    (reference,) = run_trials(task="optimum", case=case)
    peers, timeout = {}, MAX_SECONDS
    # A fast peer shortens the others' timeout, and those with a Hessian are rarely slow.
    for peer in sorted(reference["peers"], key=lambda name: not uses_dense_hessian(name)):
        request = {"case": case, "contender": peer, "optimum": reference["optimum"]}
        trials = run_trials(task="search", seconds=timeout, **request)
        excesses = [
            ((trial["setting"], round(trial["seconds"], 5)), trial["excess"]) for trial in trials
        ]
        reached = [entry for entry, excess in excesses if excess <= TARGET_EXCESS]
        # Accept twice the target if a peer's own iteration limit stops it early.
        near = [entry for entry, excess in excesses if excess <= 2 * TARGET_EXCESS]
        peers[peer] = min(reached or near, default=None)
        if peers[peer]:
            timeout = min(timeout, max(TIMEOUT_FACTOR * peers[peer][1], 0.2))
        print(f"{case}, {peer}: {peers[peer] or trials[-1:]}", file=sys.stderr)
    return {**reference, "peers": peers}


def update_settings(path, case, entry):
    settings = json.loads(path.read_text()) | {case: entry}
    lines = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in settings.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def get_settings(case, retune=False):
    if retune or case not in json.loads(SETTINGS_PATH.read_text()):
        update_settings(SETTINGS_PATH, case, tune_peers(case))
    return json.loads(SETTINGS_PATH.read_text())[case]
