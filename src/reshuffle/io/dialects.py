"""Dialects of delimited text, and their conversion to RFC 4180 CSV with a one-byte delimiter."""

import re
from typing import NamedTuple

from reshuffle.runtime.validation import check_choice

WHITESPACE = "whitespace"
QUOTING_STYLES = "double", "backslash", "none"
_UNIT_SEPARATOR = "\x1f"
_ESCAPE = re.compile(rb'\\[\\"]')
_QUOTED_OR_BLANKS = re.compile(rb'("[^"\r\n]*")|[ \t]{2,}|\t')
_BLANKS = re.compile(rb"[ \t]{2,}|\t")


class TextOptions(NamedTuple):
    """Options for text files. None means UTF-8 for `encoding`, and detection for the others."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    quoting: str | None = None
    header: bool | None = None

    def validate_values(self) -> TextOptions:
        """Check the options, and return them with the aliases of a tab separator resolved."""
        separator = "\t" if self.separator in ("tab", r"\t") else self.separator
        if separator is not None and (not separator or re.search('["\r\n\0]', separator)):
            raise ValueError(
                f"separator={separator!r} must be text without quotes or line breaks, "
                f'"tab" or "{WHITESPACE}".'
            )
        check_choice("decimal", self.decimal, (".", ",", None))
        check_choice("quoting", self.quoting, (*QUOTING_STYLES, None))
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding={self.encoding!r} is not a text encoding.") from None
        return self._replace(separator=separator)

    @property
    def describes_table(self) -> bool:
        return any(value is not None for value in self._replace(encoding=None))


def convert_escapes(data: bytes) -> bytes:
    """Replace each backslash-escaped quote by a doubled quote."""
    return _ESCAPE.sub(lambda match: match[0].replace(b'\\"', b'""'), data)


class Dialect(NamedTuple):
    separator: str
    quoting: str | None = None

    @property
    def delimiter(self) -> str:
        """The byte between cells after `normalize_lines`."""
        if self.separator == WHITESPACE:
            return " "
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    def normalize_lines(self, lines: bytes) -> bytes:
        if self.quoting == "backslash":
            lines = convert_escapes(lines)
        if self.separator == WHITESPACE:
            if self.quoting != "none" and b'"' in lines:
                lines = _QUOTED_OR_BLANKS.sub(lambda match: match[1] or b" ", lines)
            else:
                lines = _BLANKS.sub(b" ", lines)
            for line_break in (b"\r", b"\n"):
                lines = lines.replace(b" " + line_break, line_break)
                lines = lines.replace(line_break + b" ", line_break)
            return lines.strip(b" ")
        if self.separator != self.delimiter:
            return lines.replace(self.separator.encode(), self.delimiter.encode())
        return lines
