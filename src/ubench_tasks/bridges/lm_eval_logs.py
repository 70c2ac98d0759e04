"""Writes each reply's finish reason, error and tool calls into lm-eval's sample logs, and back."""

import json
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

from ubench_tasks.bridges.documents import decode_case, encode_case
from ubench_tasks.records import Reply
from ubench_tasks.records.redaction import redact_case, redact_data
from ubench_tasks.records.serialization import deserialize_reply, serialize_reply
from ubench_tasks.redaction import SECRETS

type LoggedResults = Mapping[str, Any]
"""The contents of lm-eval's `results_*.json`."""
type LoggedSample = Mapping[str, Any]
"""One line of lm-eval's `samples_*.jsonl`."""

REPLIES_KEY = "replies"
"""The key of the replies in a sample's `doc`. lm-eval itself logs only their text."""
EXTRACTED_KEY = "extracted"
"""The key in a sample's `doc` of the answers that the checks extracted from each reply."""
MODEL_HASH_KEY = "model_hash"
"""The key of the weights' hash in a task's `metadata`."""
_UNLOGGED_KEYS = ("calls", "traceback")
_DEFAULT_ROW = serialize_reply(Reply())
_ASSUMED_COMPLETE_NOTE = "replies without a finish reason are assumed to be complete"


def redact_doc(doc: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `doc`, a case as an lm-eval document, with secrets redacted.

    `ubench import-runs` still matches it to its case.
    """
    if not SECRETS:
        return dict(doc)
    redacted_case = redact_case(decode_case(doc))
    return {**redact_data(doc), **encode_case(redacted_case), "id": redacted_case.id}


def encode_replies(replies: Sequence[Reply]) -> str:
    """Return `replies` as a JSON array, with secrets redacted."""
    return json.dumps(
        [_encode_reply(reply.redact_secrets()) for reply in replies], ensure_ascii=False
    )


def _encode_reply(reply: Reply) -> dict[str, object]:
    """Return `reply` as a JSON object without default values, "calls" and "traceback".

    "reports_tool_calls" is always included.
    """
    reply_row = {
        key: value
        for key, value in serialize_reply(reply).items()
        if value != _DEFAULT_ROW[key] and key not in _UNLOGGED_KEYS
    }
    return reply_row | {"reports_tool_calls": reply.reports_tool_calls}


def decode_replies(doc: Mapping[str, str]) -> list[Reply] | None:
    """Return the replies in a sample's `doc`, or None for a log that has only their text."""
    if REPLIES_KEY not in doc:
        return None
    return [deserialize_reply(reply_row) for reply_row in json.loads(doc[REPLIES_KEY])]


def assume_complete(reply: Reply) -> Reply:
    """Return `reply` with an unknown finish reason marked as known, and a note that says so.

    It then counts as not truncated. A reply with a known finish reason is returned unchanged.
    """
    if reply.is_finish_reason_known:
        return reply
    return replace(reply, is_finish_reason_known=True, notes=(*reply.notes, _ASSUMED_COMPLETE_NOTE))


def add_finish_advice(reply: Reply, advice: str) -> Reply:
    """Return `reply`, with `advice` appended to its `notes` if its finish reason is unknown.

    The notes are caveats that reports show to the user.
    """
    if reply.is_finish_reason_known:
        return reply
    return replace(reply, notes=(*reply.notes, advice))
