"""Turn a stored file into UTF-8 bytes: unzip, decompress and decode."""

import codecs
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from xopen import xopen

from reshuffle.runtime.memory import format_size

ZIP_MAGIC = b"PK\x03\x04"
_MAX_MEASURED_BYTES = 2**30  # of a line that is too long, for the error message
ENCODING_HINT = (
    "give its encoding with --encoding, such as cp1252 or utf-16, or save it as UTF-8 text"
)


class LineTooLongError(Exception):
    def __init__(self, byte_count: int) -> None:
        self.byte_count = byte_count

    def format_reason(self, max_line_bytes: int, memory_per_byte: int) -> str:
        """Name the limit that applies: the format's, or else the memory budget's."""
        line_size = format_size(self.byte_count)
        if self.byte_count > max_line_bytes:
            return f"its length of {line_size} exceeds the limit of {max_line_bytes // 2**20} MB"
        required_size = format_size(memory_per_byte * self.byte_count)
        return f"its length of {line_size} needs {required_size} of memory: raise --memory"


def _open_zip_member(raw_file: IO[bytes], source_name: str, stack: ExitStack) -> IO[bytes]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(raw_file))
        names = [
            member.filename
            for member in archive.infolist()
            # macOS adds hidden files of metadata to each archive.
            if not (member.is_dir() or PurePosixPath(member.filename).name.startswith("."))
        ]
        if len(names) == 1:
            return stack.enter_context(archive.open(names[0]))
    except (zipfile.BadZipFile, OSError, RuntimeError) as error:
        raise ValueError(f"{source_name} is a ZIP archive that cannot be read: {error}") from error
    if {"[Content_Types].xml", "content.xml"} & set(names):
        raise ValueError(f"{source_name} is a workbook: save the sheet as CSV.")
    raise ValueError(f"{source_name} is a ZIP archive of {len(names)} files, not 1: unzip it.")


@contextmanager
def open_stream(
    raw_file: Any, source_name: str, encoding: str | None = None
) -> Iterator[IO[bytes]]:
    """Yield the decompressed content of `raw_file`, a buffered binary file."""
    with ExitStack() as stack:
        file: Any
        if raw_file.peek(len(ZIP_MAGIC)).startswith(ZIP_MAGIC):
            file = _open_zip_member(raw_file, source_name, stack)
        else:
            file = stack.enter_context(xopen(raw_file, "rb", threads=0))
        yield file if encoding is None else codecs.EncodedFile(file, "utf-8", encoding)


def read_bytes(file: IO[bytes], byte_count: int, source_name: str) -> bytes:
    try:
        return file.read(byte_count)
    except UnicodeError as error:
        raise ValueError(f"{source_name} does not match --encoding: {error}") from error
    except Exception as error:  # each decompressor has error classes of its own
        raise ValueError(f"{source_name} is corrupt or truncated: {error}") from error


def read_lines(
    file: IO[bytes], chunk_bytes: int, source_name: str, max_line_bytes: int, prefix: bytes = b""
) -> Iterator[bytes]:
    """Yield `prefix` and the rest of `file` as whole lines, about `chunk_bytes` at a time.

    Raise LineTooLongError for a line over `max_line_bytes`, without holding it in memory.
    """
    data = prefix or read_bytes(file, chunk_bytes, source_name)
    partial_line: list[bytes] = []
    length = 0
    while data:
        end = 1 + max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1))  # a last \r may start a \r\n
        if end and length <= max_line_bytes:
            yield b"".join([*partial_line, memoryview(data)[:end]])
            partial_line, length = [], 0
        elif end or length > _MAX_MEASURED_BYTES:
            raise LineTooLongError(length + end)
        length += len(data) - end
        if length <= max_line_bytes:
            partial_line.append(data[end:])
        data = read_bytes(file, chunk_bytes, source_name)
    if length > max_line_bytes:
        raise LineTooLongError(length)
    if length:
        yield b"".join([*partial_line, b"\n"])
