"""Converts records to and from JSON values: for `--json`, the history, caches and state files.

`serialize` and `deserialize` handle any dataclass whose fields declare a `JsonKey`. Replies, cases,
attempts, results and runs have their own layouts, for speed or because users read them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import replace
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache, partial
from operator import attrgetter
from types import NoneType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

from ubench_tasks.json_keys import get_attribute_names, get_json_keys
from ubench_tasks.parsing.json_values import find_json_object
from ubench_tasks.parsing.reasoning import strip_reasoning
from ubench_tasks.records.case import Case
from ubench_tasks.records.message import Message, Reply
from ubench_tasks.records.result import Result, Run
from ubench_tasks.records.score import Attempt, Score
from ubench_tasks.records.upgrades import upgrade_reply, upgrade_result

type JsonObject = dict[str, Any]
type _Decoder = Callable[[Any], Any]


def serialize(value: object) -> Any:
    """Convert `value` to JSON values: dataclasses become objects, and tuples become lists."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return list(map(serialize, value))
    return serialize_record(value)


def serialize_record(record: object, *, exclude: Collection[str] = ()) -> JsonObject:
    """Convert the dataclass `record` to a JSON object, under the keys that its fields declare.

    Fields marked `NOT_SERIALIZED` and the keys in `exclude` are omitted.
    """
    record_type: type = type(record)
    return {
        key: serialize(getattr(record, attribute_name))
        for attribute_name, key in get_json_keys(record_type).items()
        if key not in exclude
    }


def deserialize[Record](record_type: type[Record], record_json: Mapping[str, Any]) -> Record:
    """Build the dataclass `record_type`, and the records nested in it, from `record_json`.

    A missing key takes the field's default. A `Sequence` field becomes a tuple if its default is a
    tuple, and otherwise a list. Scalar values are not validated.

    Raises:
        TypeError: If a key is unknown, a required key is missing, or an object is expected.
    """
    return record_type(**_decode_fields(record_type, record_json))


def _decode_fields(record_type: type, record_json: object) -> dict[str, Any]:
    """Return the keyword arguments that build the dataclass `record_type` from `record_json`.

    JSON keys become attribute names, and nested records are decoded. Raise `TypeError` for an
    unknown key, or if `record_json` is not a mapping.
    """
    if not isinstance(record_json, Mapping):
        actual_type = type(record_json).__name__
        raise TypeError(f"`{record_type.__name__}` must be a JSON object, got {actual_type}")
    field_decoders = _get_field_decoders(record_type)
    arguments = {}
    for key, value in record_json.items():
        if key not in field_decoders:
            raise TypeError(f"unknown key {key!r} for `{record_type.__name__}`")
        attribute_name, decoder = field_decoders[key]
        arguments[attribute_name] = value if decoder is None or value is None else decoder(value)
    return arguments


@cache
def _get_field_decoders(record_type: type) -> Mapping[str, tuple[str, _Decoder | None]]:
    """Return the attribute name and the decoder of each field of `record_type`, by JSON key."""
    annotations = get_type_hints(record_type)
    tuple_fields = {field.name for field in fields(record_type) if type(field.default) is tuple}
    field_decoders = {}
    for attribute_name, key in get_json_keys(record_type).items():
        decoder = _build_decoder(annotations[attribute_name], attribute_name in tuple_fields)
        field_decoders[key] = (attribute_name, decoder)
    return field_decoders


def _build_decoder(annotation: Any, prefers_tuple: bool = False) -> _Decoder | None:
    """Return a function that converts JSON to the type `annotation`, or None if none is needed.

    With `prefers_tuple`, a list or `Sequence` is decoded as a tuple. A union of several types
    besides None is not converted.
    """
    if isinstance(annotation, TypeAliasType):
        return _build_decoder(annotation.__value__, prefers_tuple)
    if isinstance(annotation, type) and is_dataclass(annotation):
        return partial(deserialize, annotation)
    if annotation is Message:
        return Message._make
    origin = get_origin(annotation)
    type_arguments = get_args(annotation)
    if origin is Union:
        member_types = [member for member in type_arguments if member is not NoneType]
        member_decoder = _build_decoder(member_types[0], prefers_tuple)
        if len(member_types) > 1 or member_decoder is None:
            return None
        return lambda value: None if value is None else member_decoder(value)
    if origin in (dict, Mapping):
        value_decoder = _build_decoder(type_arguments[1])
        if value_decoder is None:
            return None
        return lambda mapping: {key: value_decoder(value) for key, value in mapping.items()}
    if origin is tuple and type_arguments[-1] is not Ellipsis:
        return tuple
    if origin in (list, tuple, Sequence):
        container_type = tuple if origin is tuple or prefers_tuple else list
        item_decoder = _build_decoder(type_arguments[0])
        if item_decoder is None:
            return tuple if container_type is tuple else None
        return lambda items: container_type(map(item_decoder, items))
    return None


_REPLY_KEYS = tuple(get_attribute_names(Reply))
_get_reply_values = attrgetter(*get_json_keys(Reply))
_REPLY_FIELDS = tuple((key, *decoder) for key, decoder in _get_field_decoders(Reply).items())


def serialize_reply(reply: Reply) -> JsonObject:
    """Return every field of `reply` by JSON key. For speed, nested values are not copied."""
    return dict(zip(_REPLY_KEYS, _get_reply_values(reply), strict=True))


def deserialize_reply(reply_json: Mapping[str, Any]) -> Reply:
    """Build a reply from `reply_json`. Unknown keys are ignored; empty values take the default."""
    return Reply(**_decode_reply_fields(reply_json))


def _decode_reply_fields(reply_json: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments that build a `Reply` from `reply_json`, which may be old.

    Unknown keys and null or empty values are omitted, except that an empty `context` is kept. Zero
    and False are kept too.
    """
    reply_json = upgrade_reply(reply_json)
    arguments = {}
    for key, attribute_name, decoder in _REPLY_FIELDS:
        value = reply_json.get(key)
        if value or value == 0:
            arguments[attribute_name] = value if decoder is None else decoder(value)
    # An empty context means that nothing was retrieved; None means that it was not reported.
    if reply_json.get("context") is not None:
        arguments["context"] = tuple(reply_json["context"])
    return arguments


def _select_case_fields(*keys: str) -> tuple[tuple[str, str], ...]:
    """Pair each of the JSON `keys` with the name of its attribute in `Case`."""
    attribute_names = get_attribute_names(Case)
    return tuple((key, attribute_names[key]) for key in keys)


_OPTIONAL_ROW_FIELDS = _select_case_fields(
    "tags", "origin", "category", "source", "filter", "block", "checks", "turns", "mission"
)
_REQUEST_METADATA_FIELDS = _select_case_fields(
    "turns", "mission", "fields", "category", "source", "filter"
)
_SPARSE_CASE_FIELDS = _select_case_fields(
    "origin", "checks", "varied_by", "block", "original_hashes"
)


def serialize_case_row(case: Case) -> JsonObject:
    """Return `case` as a row of a case file, without its unset keys."""
    row = {"id": case.id, "question": case.question, "answer": case.answer}
    for key, attribute_name in _OPTIONAL_ROW_FIELDS:
        if value := getattr(case, attribute_name):
            row[key] = list(value) if isinstance(value, tuple) else value
    return {key: value for key, value in row.items() if value is not None} | {**case.fields}


def serialize_attempt(attempt: Attempt) -> JsonObject:
    """Return the case, reply, scores and failed checks of `attempt` as one flat JSON object.

    It includes the JSON object parsed from the reply. A score is null if its check ended in an
    error.
    """
    case = attempt.case
    scores = attempt.scores.items()
    reply_json = serialize_reply(attempt.reply)
    attempt_json = {
        "id": case.id,  # The history's reader requires this to be the first key.
        "question": case.question,
        "answer": case.answer,
        "tags": case.tags,
        "category": case.category,
        "variant_of": case.variant_of,
        "asked_with": {
            key: value
            for key, attribute_name in _REQUEST_METADATA_FIELDS
            if (value := getattr(case, attribute_name))
        },
        **{
            key: value
            for key, attribute_name in _SPARSE_CASE_FIELDS
            if (value := getattr(case, attribute_name))
        },
        "reply": reply_json.pop("text"),
        "parsed": find_json_object(strip_reasoning(attempt.reply.text)).fields,
        "scores": {check_name: score.value for check_name, score in scores},
        "faults": attempt.failed_checks,
        "reasons": {check_name: score.reason for check_name, score in scores if score.reason},
        "judged": {
            check_name: {"grade": score.grade, "votes": score.votes, "log": score.log}
            for check_name, score in scores
            if score.log or score.grade is not None
        },
    }
    labels = {check_name: score.label for check_name, score in scores if score.label is not None}
    if labels:
        attempt_json["labels"] = labels
    if extracted := attempt.extracted:
        attempt_json["extracted"] = extracted
    if attempt.prompt:
        attempt_json["prompt"] = attempt.prompt
    if attempt.skipped:
        attempt_json["skipped"] = attempt.skipped
    attempt_json.update(reply_json)
    return attempt_json


_get_shared_score = lru_cache(maxsize=1024, typed=True)(Score)
"""Builds a `Score`. Most scores of a run are equal, so they share one instance."""


def deserialize_attempt(attempt_json: Mapping[str, Any]) -> Attempt:
    """Build an attempt from the output of `serialize_attempt`."""
    reply_arguments = _decode_reply_fields(attempt_json)
    reply_arguments["text"] = attempt_json["reply"]
    return Attempt(
        _deserialize_attempt_case(attempt_json),
        Reply(**reply_arguments),
        _deserialize_attempt_scores(attempt_json),
        tuple(attempt_json["faults"]),
        tuple(map(Message._make, attempt_json.get("prompt", ()))),
        attempt_json.get("skipped", {}),
    )


def _deserialize_attempt_case(attempt_json: Mapping[str, Any]) -> Case:
    """Build the case whose fields `serialize_attempt` spread over `attempt_json`."""
    optional_json = dict(attempt_json["asked_with"])
    for key, _ in _SPARSE_CASE_FIELDS:
        if key in attempt_json:
            optional_json[key] = attempt_json[key]
    optional_arguments = _decode_fields(Case, optional_json) if optional_json else {}
    return Case(
        attempt_json["id"],
        attempt_json["question"],
        attempt_json["answer"],
        tuple(attempt_json["tags"]),
        variant_of=attempt_json["variant_of"],
        **optional_arguments,
    )


def _deserialize_attempt_scores(attempt_json: Mapping[str, Any]) -> dict[str, Score]:
    """Return the scores in the serialized attempt `attempt_json`, by check name.

    Each has its value and reason, and any extracted answer, predicted label and judges' grade,
    votes and log.
    """
    reasons = attempt_json["reasons"]
    extracted = attempt_json.get("extracted", {})
    scores = {
        check_name: _get_shared_score(
            value, reasons.get(check_name, ""), extracted=extracted.get(check_name)
        )
        for check_name, value in attempt_json["scores"].items()
    }
    for check_name, judge_json in attempt_json["judged"].items():
        scores[check_name] = replace(
            scores[check_name],
            grade=judge_json["grade"],
            votes=judge_json["votes"],
            log=tuple(judge_json["log"]),
        )
    for check_name, label in attempt_json.get("labels", {}).items():
        scores[check_name] = replace(scores[check_name], label=label)
    return scores


def serialize_result(result: Result, *, with_attempt_indices: bool = False) -> JsonObject:
    """Return the benchmark `result` as a JSON object, without its name and its attempts.

    `with_attempt_indices` adds the indices of the attempts that count against each unmet gate, and
    of those in each cell of the confusion matrix.
    """
    result_json = serialize_record(result, exclude=("against_gates", "confused"))
    result_json["failures"] = result_json.pop("failures")  # The format has this key last.
    if with_attempt_indices:
        result_json["against_gates"] = result.gate_failure_indices
        result_json["confused"] = result.confusion_indices
    return result_json


def deserialize_result(
    benchmark_name: str, result_json: Mapping[str, Any], attempts: Sequence[Attempt]
) -> Result:
    """Build the result of `benchmark_name` from its summary `result_json` and its `attempts`.

    Keys that are missing from older formats get empty values.
    """
    arguments = _decode_fields(Result, upgrade_result(result_json))
    return Result(name=benchmark_name, attempts=attempts, **arguments)


def serialize_run(run: Run) -> JsonObject:
    """Return `run` as `ubench run --json` prints it.

    It has the id, model, verdict (None unless finished), seconds, usage, skipped benchmarks, and
    each benchmark's summary without its attempts.
    """
    return {
        "run_id": run.id,
        "model": run.model,
        "verdict": run.verdict if run.status == "finished" else None,
        "seconds": run.seconds and round(run.seconds, 3),
        "usage": serialize(run.usage),
        "left_out": serialize(run.skipped_benchmarks),
        "benchmarks": {result.name: serialize_result(result) for result in run.results},
    }
