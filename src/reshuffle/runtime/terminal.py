"""Make text from data files safe to print."""

import re

# C0 and C1 control characters except tab and newline, and bidirectional overrides.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace terminal control characters in `text` with their Python escape sequences."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
