"""Stores one check's mean score for each case as compressed little-endian doubles.

A case that the check did not score is `NOT_SCORED`, and one with an error is `ERROR_SCORE`.
"""

import struct
import zlib
from collections.abc import Sequence
from math import nan
from typing import TYPE_CHECKING

from ubench_tasks.history.schema import COMPRESSION_LEVEL

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

NOT_SCORED = nan
_BYTES_PER_SCORE = 8


def pack_scores(scores: Sequence[float]) -> bytes:
    """Return `scores` as zlib-compressed little-endian doubles, for storage in the database."""
    return zlib.compress(struct.pack(f"<{len(scores)}d", *scores), COMPRESSION_LEVEL)


def unpack_to_array(packed_scores: bytes) -> NDArray[float64]:
    """Decode `packed_scores`, zlib-compressed little-endian doubles, to a read-only array."""
    import numpy as np

    return np.frombuffer(zlib.decompress(packed_scores), "<f8")


def unpack_to_tuple(packed_scores: bytes) -> tuple[float, ...]:
    """Decode `packed_scores`, zlib-compressed little-endian doubles, without importing NumPy."""
    score_bytes = zlib.decompress(packed_scores)
    return struct.unpack(f"<{len(score_bytes) // _BYTES_PER_SCORE}d", score_bytes)
