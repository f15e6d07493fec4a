"""Time whole processes on large files: from disk against in memory, and against other tools."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import workloads
from reporting import print_row
from timing import time_call
from trials import TARGET_EXCESS
from tuning import PEER_PYTHON, install_peers

import reshuffle as rs

BUDGET_MEGABYTES = 64
RESHUFFLE_SCRIPT = """
import atexit, sys
from reshuffle.cli import main
read_status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(read_status().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""
SCIKIT_LEARN_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
table = pd.read_csv(sys.argv[1], engine="pyarrow", dtype="category")
y = table.pop("clicked")
codes = table.apply(lambda column: column.cat.codes)  # much faster to encode than the text
encoder = OneHotEncoder().fit(codes)
model = LogisticRegression(
    C=float(sys.argv[3]), fit_intercept=False, solver="liblinear", dual=True, tol=1e-15,
    max_iter=int(sys.argv[4]), random_state=0,
).fit(encoder.transform(codes), y)
names = [f"{name}={level}" for name in table for level in table[name].cat.categories]
pickle.dump((names, model.coef_[0]), open(sys.argv[2], "wb"))
"""


def write_lines(path, labels, cells, separator, header=""):
    lines = pc.binary_join_element_wise(labels, *cells, separator)
    with open(path, "wb") as file:
        file.write(header.encode())
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter="\t", quoting_style="none"
        )
        pyarrow.csv.write_csv(pa.table({"line": lines}), file, options)
    return path


def format_numbers(numbers):
    return pa.array(np.ascontiguousarray(numbers)).cast(pa.string())


def format_indices(X):
    return [format_numbers(column + 1) for column in X.indices.reshape(X.shape[0], -1).T]


def write_libsvm(path, X, y, is_vw=False):
    """Write rows with equal entry counts and one value; with `is_vw`, in Vowpal Wabbit format."""
    labels = pc.binary_join_element_wise(format_numbers(y.astype(int)), " |" * is_vw, "")
    entries = [
        pc.binary_join_element_wise(f, repr(float(X.data[0])), ":") for f in format_indices(X)
    ]
    return write_lines(path, labels, entries, " ")


def write_table(path, y, cells):
    header = ",".join(["clicked", *(f"field{k}" for k in range(len(cells)))]) + "\n"
    return write_lines(path, format_numbers((y > 0) * 1), cells, ",", header)


def format_categories(X):
    return [pc.binary_join_element_wise("level", field, "") for field in format_indices(X)]


def time_command(*command):
    arguments = list(map(str, command))
    seconds, process = time_call(subprocess.run, arguments, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return seconds, process


def time_fit(model, *arguments, repeats=3):
    """Return the minimum time, the peak resident megabytes and the command's JSON report."""
    command = sys.executable, "-c", RESHUFFLE_SCRIPT, "fit", "-o", model, "--json", *arguments
    seconds, process = min((time_command(*command) for _ in range(repeats)), key=lambda run: run[0])
    return seconds, int(process.stderr.split()[-1]) / 1024, json.loads(process.stdout)


def build_click_rows(row_count, levels):
    X, y = workloads.build_clicks(row_count, levels=levels)
    X.data[:] = X.data[0].round(6)
    return X, 2.0 * y - 1


def benchmark_disk(directory):
    print_row("File", "Storage", "Seconds", "Epochs", "Peak MB above a tiny fit", "Objective")
    X, y = build_click_rows(2_400_000, 5000)
    X, y = X[y.argsort(kind="stable")], np.sort(y)
    numbers, signs = workloads.build_tall(1_050_000)
    numbers, signs = numbers[signs.argsort(kind="stable")].round(3), np.sort(signs)
    table = "--target", "clicked"
    for name, write_file, options in (
        ("sparse LIBSVM", lambda path, stride: write_libsvm(path, X[::stride], y[::stride]), ()),
        (
            "categorical CSV",
            lambda path, stride: write_table(path, y[::stride], format_categories(X[::stride])),
            table,
        ),
        (
            "numeric CSV",
            lambda path, stride: write_table(
                path, signs[::stride], [*map(format_numbers, numbers[::stride].T)]
            ),
            table,
        ),
    ):
        time_fit(directory / "model", write_file(directory / "data", 50_000), *options, repeats=2)
        baseline_peak = time_fit(directory / "model", directory / "data", *options, repeats=1)[1]
        size = write_file(directory / "data", 1).stat().st_size
        limit = "--memory", f"{BUDGET_MEGABYTES}M"
        for copies, budget in [(1, ()), (1, limit)] + [(10, limit)] * (not options):
            arguments = *[directory / "data"] * copies, *options, *budget
            seconds, peak, report = time_fit(
                directory / "model", *arguments, repeats=3 if copies < 2 else 1
            )
            cells = f"{seconds:.3g}", report["epochs"], f"{peak - baseline_peak:.0f}"
            label = f"{name}, {copies * size / 2**20:,.0f} MB"
            print_row(label, report["storage"], *cells, f"{report['objective']:.7f}")


def benchmark_peers(directory):
    X, y = build_click_rows(2_000_000, 50_000)
    problem, model = rs.Linear(X, y, fit_intercept=False), directory / "model"
    optimum, our_seconds = rs.minimize(problem, tol=1e-9).objective, 1.0

    def report_result(tool, seconds, indexed_coefficients):
        w = np.zeros(X.shape[1])
        w[indexed_coefficients[0]] = indexed_coefficients[1]
        excess = problem.objective(w) / optimum - 1
        print_row(tool, f"{seconds:.3g}", f"{seconds / our_seconds:.1f}x", f"{excess:.1e}")
        return excess <= TARGET_EXCESS

    def convert_coefficients(names, coefficients):
        """Convert a table model's coefficients to X's columns and scale: its indicators are 1."""
        return [int(name.split("level")[1]) - 1 for name in names], coefficients / X.data[0]

    print_row("Tool", "Seconds", "Over ours", "Relative excess")
    data = write_libsvm(directory / "data", X, y)
    our_seconds = time_fit(model, data, "--no-intercept")[0]
    coefficients = rs.load(model).coef_[0]
    report_result("reshuffle, LIBSVM", our_seconds, (range(len(coefficients)), coefficients))
    for solver, tolerances in ((7, (4, 3.5, 3)), (0, (1e-2, 3e-3, 1e-3))):
        for tolerance in tolerances:
            seconds, _ = time_command(
                "liblinear-train", "-q", "-s", solver, "-e", tolerance, data, model
            )
            w = np.loadtxt(model, skiprows=6) * int(model.read_text()[:200].split()[5])
            if report_result(
                f"liblinear-train -s {solver} -e {tolerance:g}", seconds, (range(len(w)), w)
            ):
                break

    write_libsvm(data, X, y, is_vw=True)
    vw_command = PEER_PYTHON, "-m", "vowpalwabbit", "-d", data, "--quiet", "--noconstant"
    model_options = "-b", 20, "--loss_function", "logistic"
    output_options = "--predict_only_model", "--readable_model", model
    passes = "--passes", 10, "--holdout_off", "-k", "--cache_file", directory / "cache"
    for name, options in (
        ("one pass", ("--l2", 1 / len(y))),
        ("bfgs", ("--bfgs", "--l2", 1, *passes)),
    ):
        seconds, _ = time_command(*vw_command, *model_options, *options, *output_options)
        pairs = np.array(re.findall(r"^(\d+):(\S+)$", model.read_text(), re.MULTILINE), float)
        report_result(f"Vowpal Wabbit, {name}", seconds, (pairs[:, 0].astype(int) - 1, pairs[:, 1]))

    data, C = write_table(directory / "data.csv", y, format_categories(X)), X.data[0] ** 2
    our_seconds = time_fit(model, data, "--no-intercept", "--target", "clicked", "-C", C)[0]
    fitted = rs.load(model)
    report_result(
        "reshuffle, CSV", our_seconds, convert_coefficients(fitted.coef_names_, fitted.coef_[0])
    )
    for passes in (4, 5, 6, 8, 10, 12):
        seconds, _ = time_command(PEER_PYTHON, "-c", SCIKIT_LEARN_SCRIPT, data, model, C, passes)
        indexed_coefficients = convert_coefficients(*np.load(model, allow_pickle=True))
        if report_result(
            f"pandas and scikit-learn, {passes} passes", seconds, indexed_coefficients
        ):
            break


if __name__ == "__main__":
    parts = {"disk": benchmark_disk, "peers": benchmark_peers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parser.parse_args().part
    if part == "peers":
        install_peers()
    with tempfile.TemporaryDirectory() as name:
        parts[part](Path(name))
