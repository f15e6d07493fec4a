"""The files that fits create in a checkpoint or cache directory."""

import re

CHECKPOINT_LOCK = "checkpoint.lock"
CHECKPOINT_PATTERN = re.compile(r"([1-9][0-9]*)\.checkpoint")
CACHE_BLOCKS, CACHE_INDEX, CACHE_LOCK = "rows.blocks", "rows.index", "rows.lock"


def format_checkpoint_name(fit_number: int) -> str:
    return f"{fit_number}.checkpoint"


def is_reserved_name(name: str) -> bool:
    fixed_names = CHECKPOINT_LOCK, CACHE_BLOCKS, CACHE_INDEX, CACHE_LOCK
    return name in fixed_names or bool(CHECKPOINT_PATTERN.fullmatch(name))
