"""Look up a model's categories in new data, including their spelling variants."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.io import cell_types
from reshuffle.io.cells import MEMORY_POOL, convert_from_arrow, convert_to_arrow
from reshuffle.io.strings import StringArray
from reshuffle.io.vocabulary import FrozenVocabulary, Vocabulary
from reshuffle.runtime.arrays import Array

_MAX_BOOLEAN_LEVELS = 3  # true, false and missing
BOOLEAN_WORDS = ("true", "yes", "1", "t", "y"), ("false", "no", "0", "f", "n")


def fold_strings(strings: StringArray) -> StringArray:
    """Remove differences in letter case, character width and a final period."""
    array = convert_to_arrow(strings).view(pa.large_string())
    if strings.data[strings.bounds[0] : strings.bounds[-1]].max(initial=0) >= 0x80:
        array = pc.utf8_normalize(array, "NFKC", memory_pool=MEMORY_POOL)
    array = pc.utf8_rtrim(
        pc.utf8_lower(array, memory_pool=MEMORY_POOL), ".", memory_pool=MEMORY_POOL
    )
    return convert_from_arrow(array, np.int64)


def take_strings(strings: StringArray, indices: Array) -> StringArray:
    return convert_from_arrow(
        pc.take(convert_to_arrow(strings), convert_to_arrow(indices), memory_pool=MEMORY_POOL),
        np.int64,
    )


def _list_synonyms(folded: StringArray) -> dict[str, str]:
    """Map other spellings of missing and boolean values to their strings in `folded`."""
    synonyms = dict.fromkeys(cell_types.KEYWORDS[cell_types.MISSING].lower().split(), "")
    words = set(folded.tolist()) - {""} if folded.size <= _MAX_BOOLEAN_LEVELS else set()
    for true, false in zip(*BOOLEAN_WORDS, strict=True):
        if words and words <= {true, false}:
            synonyms |= dict.fromkeys(BOOLEAN_WORDS[0], true) | dict.fromkeys(
                BOOLEAN_WORDS[1], false
            )
    return synonyms


class CategoryLookup:
    """Codes continue from column to column; an unknown string gets -1."""

    def __init__(self, levels: Sequence[StringArray], match_variants: bool) -> None:
        self.levels, self.match_variants = levels, match_variants
        self.code_offsets = np.cumsum([0, *(strings.size for strings in levels)])
        self.variant_indices: dict[int, tuple[Vocabulary, Array]] = {}

    @cached_property
    def frozen_vocabulary(self) -> FrozenVocabulary:
        return FrozenVocabulary(self.levels)

    def _index_variants(self, column: int) -> tuple[Vocabulary, Array]:
        """Return a vocabulary of folded spellings, and each one's category code followed by -1."""
        vocabulary, folded = Vocabulary(), fold_strings(self.levels[column])
        vocabulary.encode_strings(folded)
        if vocabulary.size < folded.size:  # some categories differ only in letter case
            return Vocabulary(), np.array([-1])
        synonyms = _list_synonyms(folded)
        targets = vocabulary.encode_strings(
            StringArray.from_strings(synonyms.values()), insert=False
        )
        is_new = vocabulary.encode_strings(StringArray.from_strings(synonyms)) >= folded.size
        codes = np.concatenate([np.arange(folded.size), targets[is_new], [-1]])
        return vocabulary, np.where(codes < 0, -1, codes + self.code_offsets[column])

    def is_folded(self, column: int = 0) -> bool:
        """Return whether a string also matches the level that has its `fold_strings`."""
        return self.match_variants and self._index_variants(column)[0].size > 0

    def find_codes(self, strings: StringArray, column: int = 0) -> Array:
        codes = self.frozen_vocabulary.encode_strings(strings, column)
        if self.match_variants and len(unknown_indices := np.flatnonzero(codes < 0)):
            if column not in self.variant_indices:
                self.variant_indices[column] = self._index_variants(column)
            vocabulary, variant_codes = self.variant_indices[column]
            folded = fold_strings(take_strings(strings, unknown_indices))
            codes[unknown_indices] = variant_codes[vocabulary.encode_strings(folded, insert=False)]
        return codes
