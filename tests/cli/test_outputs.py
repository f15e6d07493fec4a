"""A command's output never replaces an input, a log, a checkpoint or a cache."""

import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import reshuffle as rs
from reshuffle.cli import app
from reshuffle.cli.outputs import check_output
from reshuffle.runtime.atomic_write import remove_temporary_files, write_atomically
from tests.engine.test_checkpoints import create_stored_problem


@pytest.fixture(autouse=True)
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").write_text("rows\n")


@contextmanager
def redirect_descriptor(descriptor, path, mode):
    original = os.dup(descriptor)
    try:
        with open(path, mode) as file:
            os.dup2(file.fileno(), descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_link_to_an_input_is_rejected(create_link):
    create_link("data", "link")
    for output, source in (("link", "data"), ("data", "link")):
        with pytest.raises(ValueError, match="would overwrite an input"):
            check_output(Path(output), [Path(source)])


@pytest.mark.parametrize("source", ["-", "/dev/stdin", "/dev/fd/0"])
def test_file_on_standard_input_is_rejected(source):
    with redirect_descriptor(0, "data", "r"):
        check_output(Path("other"), [Path(source)])
        with pytest.raises(ValueError, match="would overwrite an input"):
            check_output(Path("data"), [Path(source)])


def test_descriptor_of_an_input_is_rejected():
    with open("data", "a") as file:
        path = Path(f"/dev/fd/{file.fileno()}")
        with pytest.raises(ValueError, match="would overwrite an input"):
            check_output(path, [Path("data")])
    with pytest.raises(ValueError, match="is not open"):
        check_output(path, [Path("data")])


@pytest.mark.parametrize("output", [None, Path("model"), Path("/dev/stdout")])
def test_standard_output_appended_to_an_input_is_rejected(output):
    with redirect_descriptor(1, "data", "a"), pytest.raises(ValueError, match="to an input file"):
        check_output(output, [Path("data")])


@pytest.mark.parametrize("descriptor", [1, 2])
def test_appended_log_is_not_replaced_by_name(descriptor):
    with (
        redirect_descriptor(descriptor, "data", "a"),
        pytest.raises(ValueError, match="appended to"),
    ):
        check_output(Path("data"), [])
    with redirect_descriptor(descriptor, "data", "w"):
        check_output(Path("data"), [])


def test_output_in_an_input_directory_is_rejected():
    Path("table/year=2020").mkdir(parents=True)
    check_output(Path("table.csv"), [Path("table")])
    with pytest.raises(ValueError, match="in the input directory"):
        check_output(Path("table/year=2020/new.parquet"), [Path("table")])


@pytest.mark.parametrize(
    "output", ["a", "a/saved", "a/saved/12.checkpoint", "a/saved/rows.blocks", "link"]
)
def test_checkpoint_and_cache_paths_are_rejected(output):
    os.symlink("a/saved/rows.index", "link")
    with pytest.raises(ValueError, match="checkpoint or cache directory"):
        check_output(Path(output), [], [None, Path("a/saved")])
    check_output(Path("model"), [], [Path()])


@pytest.mark.parametrize(
    "arguments",
    [
        "fit data -o saved/1.checkpoint --checkpoint saved",
        "fit data -o saved/rows.index --cache saved",
        "factorize data -o saved --checkpoint saved",
    ],
)
def test_commands_protect_their_checkpoint_and_cache(arguments):
    with pytest.raises(ValueError, match="checkpoint or cache directory"):
        app(arguments.split())


@pytest.mark.parametrize("arguments", ["predict model data", "recommend data", "compare data"])
def test_commands_do_not_print_into_an_input(arguments):
    with redirect_descriptor(1, "data", "a"), pytest.raises(ValueError, match="to an input file"):
        app(arguments.split())


@pytest.mark.parametrize("template", ["/dev/fd/{}", "link"])
def test_descriptor_is_written_at_its_position(template):
    with open("log", "wb", buffering=0) as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        log.write(b"1")
        with write_atomically(template.format(log.fileno())) as file:
            file.write(b"2")
        log.write(b"3")
    assert Path("log").read_bytes() == b"123"


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
def test_descriptor_of_another_process_is_appended_to():
    with (
        open("data", "a") as log,
        subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=log) as process,
        write_atomically(f"/proc/{process.pid}/fd/1") as file,
    ):
        file.write(b"more\n")
    assert Path("data").read_text() == "rows\nmore\n"


def test_archive_is_valid_after_appending():
    with (
        open("data", "a") as log,
        write_atomically(f"/dev/fd/{log.fileno()}") as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        archive.writestr("member", "content")
    assert Path("data").read_bytes().startswith(b"rows\n")
    with zipfile.ZipFile("data") as archive:
        assert archive.read("member") == b"content"


def test_commands_write_through_standard_output(train):
    command = [sys.executable, "-m", "reshuffle"]
    with open("model", "w") as model, open("data", "a") as log:
        subprocess.run([*command, "fit", "train", "-o", "/dev/stdout"], stdout=model, check=True)
        arguments = "predict", "model", "train", "-o", "/dev/stdout"
        subprocess.run([*command, *arguments], stdout=log, check=True)
    first_line, *predictions = Path("data").read_text().splitlines()
    assert (first_line, len(predictions)) == ("rows", len(train[1]))


def test_fit_removes_only_its_own_temporary_files():
    unfinished_write = write_atomically("1.checkpoint")
    unfinished_write.__enter__()
    with write_atomically("model") as file:
        file.write(b"model")
        assert len(list(Path().glob(".*"))) == 2
        rs.minimize(create_stored_problem(), checkpoint=".")
        remove_temporary_files(Path("other"))
    assert not list(Path().glob(".*"))
    assert Path("model").read_text() == "model"
