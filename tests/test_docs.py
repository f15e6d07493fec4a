"""The manual's examples run in order, and its links and file names exist."""

import gzip
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from reshuffle.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INSTALLERS = "pip", "apt-get"  # `make check-wheel` tests the installation


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def extract_code(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def extract_commands(page):
    """Return the words of each line of a shell block, and of each RUN line of a Dockerfile."""
    lines = extract_code(page, "sh").splitlines()
    lines += re.findall(r"^RUN (.*)", extract_code(page, "dockerfile"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if line]


def write_example_files():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    y = X[:, 0] + random.logistic(size=200) > 0
    clicks = pd.DataFrame({"id": range(200), "time": X[:, 1], "x": X[:, 0], "clicked": y})
    clicks["site_id"] = random.integers(0, 5, 200)
    clicks.to_csv("clicks-1.csv.gz", index=False)
    clicks.to_csv("new.csv", index=False)
    clicks.to_parquet("new.parquet")
    for name in ("train.svm", "test.svm"):
        dump_svmlight_file(X, y, name)
    Path("train.svm.gz").write_bytes(gzip.compress(Path("train.svm").read_bytes()))
    pairs = pd.DataFrame(np.argwhere(random.random((30, 20)) < 0.5), columns=["user", "item"])
    pairs[::2].to_csv("pairs.csv", index=False)
    for name in ("held-out.csv", "new-users.csv"):
        pairs[1::2].to_csv(name, index=False)
    pairs.assign(rating=pairs.user % 3 + pairs.item % 2).to_csv("ratings.csv", index=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"
    for name in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / name).exists() or (ROOT / "src" / "reshuffle" / name).exists(), name


def test_named_tests_exist():
    names = set(re.findall(r"`(test_\w+)`", "".join(page.read_text() for page in PAGES)))
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    assert names
    assert names <= set(re.findall(r"def (test_\w+)", sources))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("page.py").write_text(extract_code(page, "python"))
    assert "rs" in runpy.run_path("page.py")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_commands(page)], ids=lambda page: page.name
)
def test_shell_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    write_example_files()
    for program, *arguments in extract_commands(page):
        if program in INSTALLERS:
            continue
        if program == "make":  # `make test` would recurse
            subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)
            continue
        assert program == "reshuffle"
        if "--scheduler" in arguments:
            address = request.getfixturevalue("scheduler_address")
            arguments[arguments.index("--scheduler") + 1] = address
        assert not app(arguments, standalone_mode=False)
        assert "-o" not in arguments or Path(arguments[arguments.index("-o") + 1]).stat().st_size


def test_demo_models_are_accurate(capfd):
    runpy.run_path(ROOT / "examples" / "demo.py")
    output = "".join(capfd.readouterr())
    assert float(re.search(r"^r2 +(\S+)", output, re.MULTILINE)[1]) > 0.7
    assert float(re.search(r"^accuracy +(\S+)", output, re.MULTILINE)[1]) > 0.95
    assert re.search(r"([\d.]+) in Python, \1 in SQLite", output)
