"""Accepts an application's object whose error key, such as `status`, is the benchmark's data."""

import json
from collections.abc import Iterator, Sequence
from copy import replace

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.checks.hooks import flatten_checks
from ubench_tasks.parsing.json_values import get_at_path, split_json_path
from ubench_tasks.records import Reply
from ubench_tasks.responses.error_objects import (
    ERROR_KEYS,
    describe_error_object,
    find_error_key,
    normalize_key,
)

_ADVICE = "if that key is data, name it in an expected answer or as a check's `path`"


def accept_declared_keys(benchmark: Benchmark, replies: Sequence[Reply]) -> Sequence[Reply]:
    """Return `replies`, without the errors that were inferred from JSON keys that are just data.

    A JSON reply with a key such as "error" or "status" may have been marked as an error. That is
    undone if `benchmark` uses the key in an expected answer, a check's JSON path or a schema.
    """
    if not any(reply.error and reply.is_structured for reply in replies):
        return replies
    declared_keys = set(map(normalize_key, _iter_declared_keys(benchmark)))
    return [_recompute_error(reply, declared_keys) for reply in replies]


def _iter_declared_keys(benchmark: Benchmark) -> Iterator[str]:
    """Yield the top-level keys in the expected answers, check paths and schemas of `benchmark`.

    A schema's key that signals an error, such as "error", is omitted if it is optional or nullable.
    Keys may repeat.
    """
    for case in benchmark.all_cases:
        yield from case.answer if isinstance(case.answer, dict) else ()
    schemas: list[object] = [
        get_at_path(json.loads(benchmark.response_format or "{}"), "json_schema.schema")
    ]
    for check in flatten_checks(benchmark.all_checks):
        yield from split_json_path(check.path)[:1]
        schemas.append(check.build_definition().get("inline"))
    for schema in schemas:
        required_keys = get_at_path(schema, "required", ())
        for key, key_schema in get_at_path(schema, "properties", {}).items():
            # An optional error key describes the envelope, which does not make an error an answer.
            is_always_present = key in required_keys and '"null"' not in json.dumps(key_schema)
            if is_always_present or normalize_key(key) not in ERROR_KEYS:
                yield key


def _recompute_error(reply: Reply, declared_keys: set[str]) -> Reply:
    """Return `reply` with its error cleared if that came only from `declared_keys`.

    A JSON reply with a key such as "error" or "status" is read as an error. `declared_keys` are the
    normalized keys that are data instead. If another key signals an error, the message names that
    key. An error of any other origin is unchanged.
    """
    reply_object = json.loads(reply.text) if reply.error and reply.is_structured else None
    if not isinstance(reply_object, dict):
        return reply
    reported_key = find_error_key(reply_object)
    if reported_key is None or reply.error != describe_error_object(reply_object, reported_key):
        return reply
    other_key = find_error_key(reply_object, ignored_keys=declared_keys)
    error = other_key and f"{describe_error_object(reply_object, other_key)}; {_ADVICE}"
    return replace(reply, error=error)
