"""Finds near-duplicate texts in linear time, with MinHash and locality-sensitive hashing."""

import re
from collections.abc import Hashable
from itertools import pairwise
from zlib import crc32

import numpy as np

from ubench_tasks.parsing.normalization import normalize_value

_MIN_JACCARD_SIMILARITY = 0.7
"""Near duplicates have at least this similarity of their word unigrams and bigrams."""
_BAND_COUNT = 16
_HASHES_PER_BAND = 3
_MAX_BUCKET_SIZE = 3
_HASH_COUNT = _BAND_COUNT * _HASHES_PER_BAND
_ODD_MULTIPLIERS = (
    np.random.default_rng(0).integers(2**62, size=(_HASH_COUNT, 1), dtype=np.uint64) * 2 + 1
)
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def _hash_shingles(text: str) -> set[int]:
    """Return the 32-bit hashes of the word unigrams and bigrams of `text`."""
    words = _WORD.findall(normalize_value(text)) or [text]
    shingles = (*words, *map(" ".join, pairwise(words)))
    return {crc32(shingle.encode(errors="replace")) for shingle in shingles}


class NearDuplicateIndex:
    """Groups texts by their similarity to the first text of each group.

    MinHash can miss a near duplicate, but there are no false positives. `len` counts the groups.
    """

    def __init__(self) -> None:
        """Create an index with no groups."""
        self._groups_by_bucket: dict[int, tuple[int, ...]] = {}
        self._representatives: list[tuple[Hashable, np.ndarray]] = []

    def __len__(self) -> int:
        """Return the number of groups of near duplicates."""
        return len(self._representatives)

    def find_group(self, text: str, partition_key: Hashable = None, add: bool = True) -> int:
        """Return the index of the group of near duplicates that `text` belongs to.

        A group matches if it has the same `partition_key`, and its first text has a Jaccard
        similarity of at least 0.7; candidates are found by MinHash. Without a match, return the
        next unused index, and create that group if `add`.
        """
        shingle_hashes = _hash_shingles(text)
        hash_array = np.fromiter(shingle_hashes, np.uint64)
        signature = (_ODD_MULTIPLIERS * (hash_array + 1)).min(axis=1)
        band_hashes = signature.reshape(_BAND_COUNT, _HASHES_PER_BAND).sum(axis=1)
        bucket_keys = [hash((partition_key, band_hash)) for band_hash in band_hashes.tolist()]
        candidate_indices = {
            index for key in bucket_keys for index in self._groups_by_bucket.get(key, ())
        }
        for group_index in sorted(candidate_indices):
            group_key, group_hashes = self._representatives[group_index]
            shared_count = len(shingle_hashes.intersection(group_hashes.tolist()))
            union_count = len(shingle_hashes) + len(group_hashes) - shared_count
            if group_key == partition_key and shared_count >= _MIN_JACCARD_SIMILARITY * union_count:
                return group_index
        new_index = len(self)
        if add:
            # One tuple is shared by all the buckets that were empty, which saves memory.
            new_entry = (new_index,)
            for key in bucket_keys:
                bucket = self._groups_by_bucket.get(key, ()) + new_entry
                self._groups_by_bucket[key] = bucket[-_MAX_BUCKET_SIZE:]
            self._representatives.append((partition_key, hash_array.astype(np.uint32)))
        return new_index
