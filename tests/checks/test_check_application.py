"""Checks ignore formatting, read only their `path`, and never pass an incomplete answer."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ubench_tasks import Reply, Target, UbenchError, load, run
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.runner.aggregation import build_result

EDGE_CASES_TEXT = Path(__file__).with_name("misread_replies.jsonl").read_text("utf-8")
EDGE_CASES = list(map(json.loads, EDGE_CASES_TEXT.split("\n")[:-1]))


@dataclass
class ConstantTarget(Target):
    """Gives `reply` to every request."""

    reply: Reply
    name: str = "constant"

    def generate(self, requests):
        return ((index, self.reply) for index in range(len(requests)))


@pytest.mark.parametrize("edge_case", EDGE_CASES, ids=lambda row: ascii(row["reply"])[:30])
def test_edge_case_reply_gets_known_verdict(write_benchmark, edge_case):
    cases = [{"question": "q", "answer": edge_case["answer"]}]
    benchmark_path = write_benchmark(cases, checks=[edge_case["check"]])
    try:
        verdict = run(benchmark_path, lambda _: edge_case["reply"], record=False).verdict
    except UbenchError as error:
        verdict = "refuse the benchmark" if "mine." in str(error) else error
    assert verdict == edge_case["right"]


@pytest.mark.parametrize(
    ("check_entry", "expected_value"),
    [
        ({"label": {"path": "order.kind"}}, True),
        ({"equals": {"path": "note"}}, False),
        ({"contains": {"path": "note", "text": "late"}}, True),
        ({"contains": {"path": "note", "text": "refund"}}, False),
        ({"forbidden": {"path": "note", "text": "refund"}}, True),
        ({"forbidden": {"path": "absent", "text": "refund"}}, False),
        ({"number": {"path": "order.total", "tolerance": 0.5}}, True),
        ({"length": {"path": "note"}}, 3),
        ({"exact": {"path": "order"}}, False),
        ({"equals": {"path": "coupon"}}, True),
    ],
)
def test_path_option_projects_reply_and_answer(score_reply, check_entry, expected_value):
    answer = {"order": {"kind": "refund", "total": 7}, "note": "late", "coupon": None}
    reply_object = answer | {"order": {"kind": "Refund", "total": 7.25}, "note": "It came late"}
    reply_text = f"Here: {json.dumps(reply_object)}"
    assert score_reply(check_entry, reply_text, answer, system_prompt=None) == expected_value


# An empty reply would satisfy each of these if it were scored.
VACUOUS_CHECKS = [
    "leaks",
    {"forbidden": "x"},
    {"length": {"max": 9}},
    {"markdown": {"lacks": "any"}},
    {"regex": ".*"},
    {"consistency": {"min": 1}},
    "padding",
    {"false_alarm": "b"},
]
INCOMPLETE_REPLIES = [
    Reply(""),
    Reply("<think>Hm"),
    Reply("<think>Hm</think>"),
    Reply("a", "length"),
]


def collect_gate_verdicts(reply):
    return {gate.verdict for gate in run("mine", ConstantTarget(reply))["mine"].gates}


@pytest.mark.parametrize("incomplete_reply", INCOMPLETE_REPLIES, ids=repr)
def test_incomplete_reply_fails_every_check(write_benchmark, incomplete_reply):
    cases = [{"question": "q", "answer": "a"}]
    write_benchmark(cases, checks=[*VACUOUS_CHECKS, "contains"], repeats=2, system="Say a or b.")
    assert collect_gate_verdicts(incomplete_reply) == {"fail"}
    assert collect_gate_verdicts(Reply("a")) == {"pass"}


@pytest.mark.parametrize("incomplete_reply", INCOMPLETE_REPLIES, ids=repr)
@pytest.mark.parametrize("gate_rule", [{"max": 0.5}, {"min": 0.5}, {"max": 0.5, "quantile": 0.5}])
def test_incomplete_reply_fails_numeric_gate(write_benchmark, incomplete_reply, gate_rule):
    cases = [{"question": "q", "answer": "a"}]
    for check_name in ("length", "levenshtein"):
        benchmark_path = write_benchmark(cases, checks=[check_name], gates={check_name: gate_rule})
        assert run(benchmark_path, ConstantTarget(incomplete_reply)).verdict == "fail"


def test_closed_object_in_truncated_reply_is_scored(write_benchmark):
    write_benchmark("a", checks=["label", "format"])
    truncated_reply = Reply('{"label": "a"} And', "length")
    scores = run("mine", ConstantTarget(truncated_reply))["mine"].attempts[0].scores
    assert scores["label"].value is True
    assert scores["format"].value is False
    ambiguous_reply = Reply('{"label": "a"} or {"label": "b')
    assert run("mine", ConstantTarget(ambiguous_reply)).verdict == "fail"


def test_passing_constant_reply_gets_note(write_benchmark, run_cli, project):
    write_benchmark(checks=["leaks"], system="Never name the supplier.")
    (project / "app.py").write_text("def broken(question): return 'Server error'")
    cli_result = run_cli("run", "--model=python:app:broken")
    assert cli_result.exit_code == 0
    assert "a constant reply passes" in cli_result.stdout
    assert run("mine", str)["mine"].notes == []


def convert_to_full_width(text):
    return "".join(
        chr(ord(character) + 0xFEE0) if "!" <= character <= "~" else character for character in text
    )


MARKUP_FORMATS = [
    *("%s", "**%s**", "*%s*", "`%s`", "_%s_", "%s.", "“%s”", "- %s", "# %s", "\n %s \n"),
    *("```\n%s\n```", r"\boxed{%s}", "<b>%s</b>", "<think>no</think>%s", "**%s.**"),
]
RESPELLINGS = [
    str,
    str.upper,
    lambda text: text.replace("'", "\u2019").replace("-", "\u2011").replace(" ", "\xa0"),
    convert_to_full_width,
    "\u200b".join,
]
ANSWERS = st.sampled_from(["billing", "don't ship", "e-mail", "42", "-7", "3.5", "退款", "да"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ANSWERS, ANSWERS, st.sampled_from(MARKUP_FORMATS), st.sampled_from(RESPELLINGS))
def test_formatting_does_not_change_score(
    write_benchmark, answer, reply_text, markup_format, respell_text
):
    check_entries = ["label", "equals", "contains", {"forbidden": answer}, {"number": 42}, "rouge"]
    benchmark = load(write_benchmark([{"question": "q", "answer": answer}], checks=check_entries))

    def compute_values(text):
        [attempt] = score_replies(benchmark, benchmark.cases, [Reply(text)])
        return {check_name: score.value for check_name, score in attempt.scores.items()}

    unformatted_values = compute_values(reply_text)
    assert unformatted_values["label"] is (reply_text == answer)
    assert compute_values(markup_format % respell_text(reply_text)) == unformatted_values


CORRECT_REPLY = Reply("a")
ERROR_REPLY = Reply(error="timeout")
FAILING_REPLIES = [Reply("b b b b"), Reply(""), Reply("<think>a"), Reply("a", "length")]
GATES = [
    {"label": "all"},
    {"label": 0.6},
    {"label": {"min": 0.3, "confident": True}},
    {"label": {"baseline": "base.json"}},
    {"false_alarm": {"max": 0.3}},
    {"length": {"max": 2}},
    {"length": [{"max": 2, "quantile": 0.5}, {"baseline": "base.json"}]},
    {"levenshtein": 0.6},
]
VERDICT_RANKS = {"fail": 0, "inconclusive": 1, "pass": 2}


@pytest.mark.parametrize("gates", GATES, ids=str)
@pytest.mark.parametrize("case_count", [3, 9])
@pytest.mark.slow
def test_worse_reply_never_improves_verdict(write_benchmark, gates, case_count):
    cases = [{"question": f"q{index}", "answer": "a"} for index in range(case_count)]
    check_entries = ["label", {"false_alarm": "b"}, "length", "levenshtein"]
    benchmark_path = write_benchmark(cases, checks=check_entries, gates=gates, system="Say a or b.")
    run(benchmark_path, ConstantTarget(CORRECT_REPLY), update_baseline="base" in str(gates))
    benchmark = load(benchmark_path)
    any_reply = st.sampled_from([*[CORRECT_REPLY] * 3, ERROR_REPLY, *FAILING_REPLIES])

    @settings(max_examples=30)
    @given(
        st.lists(any_reply, min_size=case_count, max_size=case_count),
        st.integers(0, case_count - 1),
    )
    def assert_monotonic(replies, replaced_index):
        def rank_verdict(replacement):
            edited_replies = list(replies)
            edited_replies[replaced_index] = replacement
            attempts = score_replies(benchmark, benchmark.cases, edited_replies)
            return VERDICT_RANKS[build_result(benchmark, attempts, "").verdict]

        error_rank = rank_verdict(ERROR_REPLY)
        correct_rank = rank_verdict(CORRECT_REPLY)
        assert error_rank >= rank_verdict(Reply(""))
        assert error_rank <= max(correct_rank, VERDICT_RANKS["inconclusive"])
        assert all(correct_rank >= rank_verdict(reply) for reply in FAILING_REPLIES)

    assert_monotonic()


def test_run_prints_unicode_in_narrow_terminal_encoding(write_benchmark):
    write_benchmark([{"question": "退款", "answer": "退款"}], gates={"label": 1})
    command = [Path(sys.executable).with_name("ubench"), "run", "--model=python:builtins:str"]
    narrow_environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert subprocess.run([*command, "--details"], env=narrow_environment).returncode == 0
