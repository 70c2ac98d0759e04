"""Verdicts, levels and phases, and the conversion of JSON values to text and to hashes."""

import hashlib
import json
from collections.abc import Iterable
from typing import Literal

type Verdict = Literal["pass", "fail", "inconclusive", "measured"]
type Level = Literal["unit", "integration", "acceptance"]
type Phase = Literal["write", "merge", "deploy"]

_VERDICTS_BY_PRECEDENCE: tuple[Verdict, ...] = ("fail", "inconclusive", "pass", "measured")
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True)
_HASH_LENGTH = 12


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe of `verdicts`, or "inconclusive" if there are none.

    The order is "fail", "inconclusive", "pass", and last "measured" (no gate can fail).
    """
    distinct_verdicts = set(verdicts)
    for verdict in _VERDICTS_BY_PRECEDENCE:
        if verdict in distinct_verdicts:
            return verdict
    return "inconclusive"


def as_text(value: object) -> str:
    """Return `value` as a model would write it: a string unchanged, None as "", else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def hash_json(value: object) -> str:
    """Return the first 12 hexadecimal digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(_CANONICAL_ENCODER.encode(value).encode()).hexdigest()[:_HASH_LENGTH]
