"""Decodes the compressed batches of attempts in the `traces` table, and redacts secrets in them.

A run may have been recorded by a process that did not know a secret of this one.
"""

import json
import re
import zlib
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import Any

from ubench_tasks.history.schema import decompress_json
from ubench_tasks.records import Attempt
from ubench_tasks.records.redaction import redact_attempt, redact_identifiers
from ubench_tasks.records.serialization import deserialize_attempt
from ubench_tasks.redaction import SECRETS

CACHED_RESULT_COUNT = 4
_CASE_ID_PATTERN = re.compile(rb'\{"id":("(?:[^"\\]|\\.)*+")')
"""Finds each attempt's case id in stored JSON, at a tenth of the cost of parsing it."""

type Trace = dict[str, Any]
"""An attempt as stored JSON, which is several times faster to read than an `Attempt`."""


@lru_cache(maxsize=CACHED_RESULT_COUNT)
def decode_traces(batches: tuple[bytes, ...]) -> list[Trace]:
    """Return the attempts in the compressed `batches` as JSON objects, with secrets redacted.

    They are cached, so callers must not mutate them.
    """
    traces: list[Trace] = []
    for batch in batches:
        batch_traces = decompress_json(batch)
        traces += map(redact_identifiers, batch_traces) if _contains_secret(batch) else batch_traces
    return traces


def decode_attempts(batches: Iterable[bytes]) -> Iterator[Attempt]:
    """Yield every attempt in `batches` of compressed JSON, with known secrets redacted."""
    for batch in batches:
        attempts = map(deserialize_attempt, decompress_json(batch))
        yield from map(_redact_stored_attempt, attempts) if _contains_secret(batch) else attempts


def decode_case_attempts(batches: Iterable[bytes], case_ids: Container[str]) -> Iterator[Attempt]:
    """Yield the attempts at `case_ids`, parsing only those `batches` that contain one.

    Each batch is a compressed JSON list of attempts. Known secrets are redacted.
    """
    for batch in batches:
        batch_json = zlib.decompress(batch)
        batch_case_ids = json.loads(b"[%s]" % b",".join(_CASE_ID_PATTERN.findall(batch_json)))
        if not any(case_id in case_ids for case_id in batch_case_ids):
            continue
        for trace in json.loads(batch_json):
            if trace["id"] in case_ids:
                yield _redact_stored_attempt(deserialize_attempt(trace))


def _contains_secret(batch: bytes) -> bool:
    """Return whether the compressed `batch` contains a secret that this process knows."""
    return bool(SECRETS and SECRETS.find_secrets(zlib.decompress(batch).decode()))


def _redact_stored_attempt(attempt: Attempt) -> Attempt:
    """Return a copy of `attempt` with known secrets redacted in every string.

    Its case keeps the content hash of the unredacted text, so that it still matches other runs.
    """
    redacted_attempt: Attempt = redact_identifiers(redact_attempt(attempt))
    return redacted_attempt
