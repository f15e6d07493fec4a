"""Counter-based random numbers: draw k of a stream is a pure function of its key and k.

`Permutation` and stored sampler states depend on these functions: their output must never change.
"""

import hashlib
from typing import Any

import numpy as np

from reshuffle.runtime.intrinsics import multiply_high
from reshuffle.runtime.jit import inlined


def derive_stream_key(*names: object) -> np.uint64:
    """Hash `names` to a key. Different names give unrelated streams, so seeds share no epochs."""
    digest = hashlib.blake2b(" ".join(map(str, names)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@inlined
def draw_bits(key: Any, counter: Any) -> Any:
    """Return 64 random bits from the SplitMix64 generator of Steele, Lea and Flood."""
    bits = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def draw_below(key: Any, counter: Any, count: Any) -> Any:
    """Draw exactly uniformly from `range(count)`, by Lemire's multiplication with rejection."""
    bound = np.uint64(count)
    bits = draw_bits(key, counter)
    while bits * bound < bound and bits * bound < (np.uint64(0) - bound) % bound:
        bits = draw_bits(bits, 1)
    return multiply_high(bits, bound)
