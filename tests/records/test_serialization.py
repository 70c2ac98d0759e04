"""Records survive serialization, and only declared keys reach storage."""

import json
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field, fields
from typing import Annotated

import pytest

from ubench_tasks import load_run, run
from ubench_tasks.json_keys import NOT_SERIALIZED, JsonKey
from ubench_tasks.records import Message, Reply, Request
from ubench_tasks.records.serialization import (
    deserialize,
    deserialize_reply,
    serialize,
    serialize_reply,
)

CASES = [
    {"question": "Is _P_ safe?", "answer": {"label": "a"}, "tags": ["x"], "origin": "o", "k": [1]},
    {"question": "Second one", "answer": {"label": "b"}, "category": "c", "filter": ["f"]},
    {"question": "Third one", "answer": {"label": "b"}, "checks": [{"contains": "b"}]},
    {"question": "Broken", "answer": {"label": "a"}, "turns": ["And then?"]},
]


@dataclass(frozen=True)
class Point:
    case_count: Annotated[int, JsonKey("cases")]


@dataclass(frozen=True)
class Curve:
    points_by_name: Annotated[Mapping[str, Sequence[Point]], JsonKey("points")]
    best_point: Annotated[Point | None, JsonKey("best")] = None
    tags: Annotated[Sequence[str], JsonKey("tags")] = ()
    cache: Annotated[dict, NOT_SERIALIZED] = field(default_factory=dict, compare=False)


def route_question(question, messages):
    if question == "Broken":
        raise ValueError("no")
    return {"label": "a"}


def test_serialize_uses_declared_keys():
    curve = Curve({"a": [Point(1)]}, tags=("x",), cache={"key": 1})
    assert serialize(curve) == {"points": {"a": [{"cases": 1}]}, "best": None, "tags": ["x"]}


def test_serialize_rejects_field_without_key():
    @dataclass
    class UndeclaredRecord:
        row_count: int

    with pytest.raises(TypeError, match=r"`UndeclaredRecord\.row_count` must be annotated"):
        serialize(UndeclaredRecord(1))


def test_deserialize_restores_nested_records():
    curve = Curve({"a": [Point(1)]}, Point(2), ("x",))
    assert deserialize(Curve, json.loads(json.dumps(serialize(curve)))) == curve


@pytest.mark.parametrize(
    ("curve_json", "expected_message"),
    [
        ({"points": {}, "points_by_name": {}}, "unknown key 'points_by_name'"),
        ({}, "missing 1 required"),
        ({"points": {}, "best": [1]}, "`Point` must be a JSON object, got list"),
    ],
)
def test_deserialize_rejects_malformed_json(curve_json, expected_message):
    with pytest.raises(TypeError, match=expected_message):
        deserialize(Curve, curve_json)


@pytest.mark.parametrize("retrieved_passages", [None, (), ("A passage.",)])
def test_deserialize_reply_restores_serialized_reply(retrieved_passages):
    reply = Reply("a", transcript=(Message("user", "q"),), context=retrieved_passages, cost=0)
    assert deserialize_reply(json.loads(json.dumps(serialize_reply(reply)))) == reply


@pytest.mark.parametrize(("token_count", "expected"), [(None, False), (0, True), (3, True)])
def test_deserialize_reply_infers_tool_call_reporting_of_old_reply(token_count, expected):
    reply = deserialize_reply({"text": "a", "reply_tokens": token_count})
    assert reply.reports_tool_calls is expected


@pytest.mark.parametrize("request_field", fields(Request)[1:], ids=lambda item: item.name)
def test_request_key_depends_on_every_compared_field(request_field):
    request = Request((Message("user", "q"),), max_new_tokens=1)
    changed_request = replace(request, **{request_field.name: 2})
    has_new_key = changed_request.compute_key("target") != request.compute_key("target")
    assert has_new_key == request_field.compare


def test_load_run_equals_fresh_run(write_benchmark, store):
    checks = ["label", "length", "typos", {"criterion": "It is polite."}]
    write_benchmark(CASES, checks=checks, system="Route.", repeats=2, gates={"label": 0.9})
    fresh_run = run("mine", route_question, judge=lambda _: "yes")
    stored_run = load_run(fresh_run.id)
    assert {attempt.outcome for attempt in stored_run["mine"].attempts} >= {"fail", "error"}
    assert list(stored_run["mine"].attempts) == list(fresh_run["mine"].attempts)
    assert vars(stored_run["mine"]) == vars(fresh_run["mine"])
    assert stored_run == fresh_run


def test_show_prints_same_json_as_run(write_benchmark, run_cli, project):
    (project / "app.py").write_text("def answer(question): return 'a'")
    write_benchmark()
    run_json = run_cli("run", "--model=python:app:answer", "--json").json
    show_json = run_cli("show", "--json").json
    assert json.dumps(show_json["benchmarks"]) == json.dumps(run_json["benchmarks"])
