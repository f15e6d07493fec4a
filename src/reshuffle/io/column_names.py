"""Compare the names of a table's columns with those that a user or a model expects."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

_PANDAS_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_MAX_DISPLAY_LENGTH = 60  # of a name in an error message
_MIN_SIMILARITY = 0.8  # for a name to be suggested as a correction
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def normalize_name(name: object) -> str:
    """Normalise Unicode, whitespace and quotes. Names that pandas generates become empty."""
    text = unicodedata.normalize("NFC", str(name)).replace("\xa0", " ").strip()
    if str(name).startswith(" ") and re.fullmatch('".*"', text):
        text = text[1:-1]
    return "" if _PANDAS_INDEX_NAME.fullmatch(text) else re.sub(r"\r\n?", "\n", text)


def fold_name(name: str) -> str:
    """Remove letter case, and the comment prefix that NumPy writes before a header."""
    return name.casefold().removeprefix("# ")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def format_names(names: Sequence[str], max_count: int = 40) -> str:
    quoted_names = [repr(name[:_MAX_DISPLAY_LENGTH]) for name in names if name]
    omitted = f" and {len(quoted_names) - max_count:,} more" * (len(quoted_names) > max_count)
    return ", ".join(quoted_names[:max_count]) + omitted


def match_names(names: list[str], expected: Collection[str]) -> list[str]:
    """Replace each name by the missing `expected` name that it alone matches, ignoring case."""
    if not (missing_names := set(expected).difference(names)):
        return names
    names_by_key = {fold_name(name): name for name in missing_names}
    counts = Counter(map(fold_name, [*names, *missing_names]))
    return [
        names_by_key.get(key, name) if counts[key] == 2 and name not in expected else name
        for name, key in zip(names, map(fold_name, names), strict=True)
    ]


def check_unique_columns(
    source_name: str, names: Sequence[str], used_names: Collection[str]
) -> None:
    if duplicates := [
        name for name, count in Counter(names).items() if count > 1 and name in used_names
    ]:
        raise ValueError(
            f"{source_name} has more than one column named {format_names(duplicates)}."
        )


def check_columns_present(source_name: str, names: Sequence[str], expected: Sequence[str]) -> None:
    present_names = set(names)
    if missing_names := [name for name in expected if name not in present_names]:
        names_by_lowercase = {name.lower(): name for name in names}
        close_matches = difflib.get_close_matches(
            missing_names[0].lower(), names_by_lowercase, 1, _MIN_SIMILARITY
        )
        hint = f" Did you mean {names_by_lowercase[close_matches[0]]!r}?" if close_matches else ""
        if not close_matches and any(map(is_number, names)):
            hint = " If that is a row of data, add a header or give --no-header."
        raise ValueError(
            f"{source_name} has no column {format_names(missing_names)}. "
            f"Its columns are {format_names(names)}.{hint}"
        )


def convert_to_list(value: str | Sequence[str]) -> list[str]:
    return [str(entry) for entry in ([value] if isinstance(value, str) else value)]


def split_names(value: str | Sequence[str], names: Sequence[str]) -> list[str]:
    """Split comma-separated entries of `value`, preferring the longest match in `names`."""
    result: list[str] = []
    entries = convert_to_list(value)
    counts = Counter(map(fold_name, names if entries else ()))
    names_by_key = {fold_name(name): name for name in names if counts[fold_name(name)] == 1}
    present_names = set(names)

    def find_column(parts: list[str]) -> str | None:
        name = normalize_name(",".join(parts))
        return name if name in present_names else names_by_key.get(fold_name(name))

    for entry in entries:
        parts = entry.split(",")
        while parts:
            part_count = next((k for k in range(len(parts), 0, -1) if find_column(parts[:k])), 1)
            result.append(find_column(parts[:part_count]) or normalize_name(parts[0]))
            del parts[:part_count]
    return list(filter(None, result))
