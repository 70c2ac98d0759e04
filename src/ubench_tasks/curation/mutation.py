"""Mutation testing of a benchmark: its gates must fail wrong replies and pass correct ones.

Mutants and an oracle replace the model, and their replies go through the normal scoring path.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Annotated, Any

from ubench_tasks.benchmarks.benchmark import (
    Benchmark,
    format_example_answer,
    select_first_alternative,
)
from ubench_tasks.benchmarks.scoring import score_replies
from ubench_tasks.checks.hooks import get_components
from ubench_tasks.checks.judge_provider import JudgeProvider
from ubench_tasks.checks.judged import JudgedCheck
from ubench_tasks.checks.labels import LabelCheck, get_expected_labels
from ubench_tasks.checks.number import NumberCheck
from ubench_tasks.checks.perturbations import PerturbationCheck
from ubench_tasks.checks.retrieval import RetrievalCheck
from ubench_tasks.checks.text import ContainsCheck, get_expected_texts
from ubench_tasks.checks.tool_calls import resolve_choices
from ubench_tasks.data.duplicates import build_answer_key
from ubench_tasks.data.importers.answers import UNANSWERABLE
from ubench_tasks.formatting import format_count
from ubench_tasks.json_keys import JsonKey
from ubench_tasks.parsing.json_values import get_at_path
from ubench_tasks.parsing.numbers import parse_number
from ubench_tasks.parsing.tool_calls import format_tool_calls
from ubench_tasks.records import Attempt, Case, GateResult, Judgement, JudgeQuestion, Reply, as_text
from ubench_tasks.records.chat import extract_passages
from ubench_tasks.runner.aggregation import compute_verdict
from ubench_tasks.runner.skips import apply_skip_limit
from ubench_tasks.targets.prompting.prompts import parse_common_calls

type _ReplyFunction = Callable[[Case], str | None]
"""Returns the reply text for a case, or None if it needs an expected answer that is missing."""

SURVIVORS_FINDING = "saboteurs that pass the gates"
"""The JSON key of the finding that lists the surviving mutants."""
_ORACLE_FINDING = "cases that their own answer fails"
_APOLOGY = "Sorry, something went wrong. Please try again later."
_HEDGING_TEMPLATES = {
    "the answer or another": "{correct} or {wrong}",
    "another answer or the answer": "The answer is {wrong} or {correct}.",
    "the answer retracted": "Answer: {correct}\nNo, wait.\nAnswer: {wrong}",
}
_CONSTANT_MUTANT_COUNT = 3
_MAX_DONOR_SAMPLES = 20
_MAX_DISPLAYED_REPLY_LENGTH = 60


@dataclass
class MutationReport:
    """The mutants that the gates killed or missed, and the cases that the oracle failed."""

    killed: Annotated[list[str], JsonKey("stopped")] = field(default_factory=list)
    survivors: Annotated[list[str], JsonKey("survivors")] = field(default_factory=list)
    oracle_failures: Annotated[list[str], JsonKey("oracle_failures")] = field(default_factory=list)
    not_tried: Annotated[list[str], JsonKey("not_tried")] = field(default_factory=list)
    """What could not be tested, each with the reason."""

    @property
    def findings(self) -> dict[str, list[str]]:
        """The wrong replies that passed the gates, and the cases that their expected answer failed.

        Each list is keyed by the name of its audit finding, and omitted if it is empty.
        """
        findings = {SURVIVORS_FINDING: self.survivors, _ORACLE_FINDING: self.oracle_failures}
        return {name: occurrences for name, occurrences in findings.items() if occurrences}


class _UnavailableJudges(JudgeProvider):
    """Answers every judge prompt with an error, without calling a model."""

    def request_judgements(
        self, judge: str, questions: Sequence[JudgeQuestion], repeat: int
    ) -> tuple[str, list[Judgement]]:
        """Return a placeholder judge name and an error for each of `questions`."""
        return "no judge", [Judgement(error="it was not asked")] * len(questions)


def run_mutation_test(benchmark: Benchmark) -> MutationReport:
    """Test whether the gates of `benchmark` fail wrong replies and pass correct ones.

    No model is called: an oracle replies with the expected answers, and each mutant with
    deliberately wrong ones. The report lists the mutants that fail or pass the gates, the cases
    that the oracle fails, and what could not be tested, such as judged checks.
    """
    cases = [case for case, _ in benchmark.build_requests(benchmark.cases)]
    oracle = _build_oracle(benchmark)
    has_retrieval_check = any(
        isinstance(component, RetrievalCheck)
        for check in benchmark.checks
        for component in get_components(check)
    )

    def score_reply_function(reply_function: _ReplyFunction) -> list[Attempt]:
        """Return the attempts of `reply_function`, a fake model, scored without judges.

        If the benchmark checks retrieval, the function that replies correctly also gets the
        expected passages, and any other gets none.
        """
        replies = []
        for case in cases:
            passages = None
            if has_retrieval_check:
                passages = _get_expected_passages(case) if reply_function is oracle else ()
            replies.append(_build_reply(benchmark, case, reply_function(case), passages))
        return score_replies(benchmark, cases, replies, _UnavailableJudges())

    report = MutationReport(not_tried=list(_iter_untestable_items(benchmark)))
    # A case with repeats would otherwise be listed once for each.
    report.oracle_failures += dict.fromkeys(_iter_failure_messages(score_reply_function(oracle)))
    if not benchmark.gates:
        report.not_tried.append("the mutants, as there is no gate to kill them")
        return report
    for mutant_name, mutant in _iter_mutants(benchmark, oracle):
        attempts = score_reply_function(mutant)
        gate_results = [
            apply_skip_limit(gate, gate.evaluate(attempts), attempts) for gate in benchmark.gates
        ]
        verdict = compute_verdict(gate_results, attempts)
        if verdict == "fail":
            report.killed.append(mutant_name)
        elif verdict == "inconclusive":
            reason = _explain_inconclusive_verdict(gate_results, attempts)
            report.not_tried.append(f"{mutant_name}, {reason}")
        else:
            report.survivors.append(mutant_name)
    return report


def _iter_untestable_items(benchmark: Benchmark) -> Iterator[str]:
    """Yield a description of each part of `benchmark` that mutation testing cannot cover.

    These are the cases without an expected answer, and the checks that need a judge.
    """
    unanswered_count = sum(
        case.answer is None and not case.expects_only_refusal for case in benchmark.cases
    )
    if unanswered_count:
        yield f"the oracle on {format_count(unanswered_count, 'case')} without an expected answer"
    for check in benchmark.checks:
        if any(isinstance(component, JudgedCheck) for component in get_components(check)):
            yield f"the check {check.name}, which needs a judge"


def _iter_failure_messages(attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield the location and reasons of each of `attempts` that failed a check without an error."""
    for attempt in attempts:
        reasons = [
            f"{check_name}: {attempt.scores[check_name].reason}"
            for check_name in attempt.failed_checks
            if not attempt.scores[check_name].is_error
        ]
        if reasons:
            yield f"{attempt.case.source_location}: {'; '.join(reasons)}"


def _get_expected_passages(case: Case) -> tuple[str, ...]:
    """Return the passages that a perfect retriever would return for `case`."""
    return (*extract_passages(get_at_path(case.answer, "context", None)), *case.passages)


def _build_reply(
    benchmark: Benchmark, case: Case, reply_text: str | None, passages: tuple[str, ...] | None
) -> Reply:
    """Return `reply_text` as a reply to `case`, with its tool calls parsed.

    `passages` are its retrieved context. If `reply_text` is None, the reply is an error.
    """
    if reply_text is None:
        return Reply(error="unknown")
    # An application may have tools that the benchmark does not declare.
    tools = benchmark.get_case_tools(case) or ("" if case.expected_calls is None else "[]")
    return parse_common_calls(Reply(reply_text, seconds=0, context=passages), tools)


def _explain_inconclusive_verdict(
    gate_results: Sequence[GateResult], attempts: Sequence[Attempt]
) -> str:
    """Return a phrase for why `gate_results` neither pass nor fail deliberately wrong `attempts`.

    It names the first cause that applies: missing expected answers, a missing judge or a check
    error, or the first inconclusive gate.
    """
    if any(attempt.reply.error for attempt in attempts):
        return "for lack of expected answers to mutate"
    if any(attempt.has_error for attempt in attempts):
        return "for lack of a judge, or as a check ended in an error"
    gate_result = next(result for result in gate_results if result.verdict == "inconclusive")
    return f"as the gate {gate_result.gate_name} is inconclusive ({gate_result.detail})"


def _build_oracle(benchmark: Benchmark) -> _ReplyFunction:
    """Return a function that replies to each case of `benchmark` with its expected answer."""
    perturbations = {
        check.name: check for check in benchmark.checks if isinstance(check, PerturbationCheck)
    }
    requires_all_texts = any(
        isinstance(check, ContainsCheck) and not (check.any or check.text)
        for check in benchmark.checks
    )

    def reply_correctly(case: Case) -> str | None:
        """Return the text of a correct reply to `case`, or None if it has no expected answer.

        That is its expected tool calls (a clarifying question if none is expected), a refusal, or
        its answer, adjusted for any perturbation. Of a list, it is the first item, or all if a
        `contains` check requires them.
        """
        if case.expected_calls is not None:
            return format_example_answer(case) or "Could you tell me more?"
        if case.expects_only_refusal:
            return UNANSWERABLE
        if requires_all_texts and isinstance(case.answer, list):
            return ", ".join(get_expected_texts(case))
        answer = (
            perturbations[case.varied_by].get_correct_answer(case)
            if case.varied_by
            else case.answer
        )
        return None if answer is None else as_text(select_first_alternative(answer))

    return reply_correctly


def _iter_mutants(
    benchmark: Benchmark, oracle: _ReplyFunction
) -> Iterator[tuple[str, _ReplyFunction]]:
    """Yield the name and reply function of each mutant: a fake model that replies wrongly.

    The mutants reply with nothing, an apology, a common answer of `benchmark`, the question,
    another case's answer, the negated answer, or half of it. Where a label or number is extracted
    from text, they also hedge between two answers. `oracle` returns a case's correct reply.
    """
    answered_cases = [case for case in benchmark.cases if case.answer is not None]
    yield "silence", _build_constant_mutant("")
    yield "a constant apology", _build_constant_mutant(_APOLOGY)
    for reply_text in _find_most_common_replies(answered_cases, oracle):
        mutant_name = f"the constant reply {reply_text[:_MAX_DISPLAYED_REPLY_LENGTH]!r}"
        yield mutant_name, _build_constant_mutant(reply_text)
    yield "an echo of the question", lambda case: (case.question, *case.turns)[-1]
    yield "the answer of another case", partial(_swap_answer, oracle, answered_cases)
    yield "the answer negated", _negate_answer
    yield "the answer cut short", partial(_truncate_answer, oracle)
    extracts_answers = any(
        isinstance(check, LabelCheck | NumberCheck) for check in benchmark.checks
    )
    if extracts_answers and not any(isinstance(case.answer, dict) for case in answered_cases):
        for mutant_name, template in _HEDGING_TEMPLATES.items():
            yield mutant_name, partial(_hedge_answer, oracle, answered_cases, template)


def _build_constant_mutant(reply_text: str) -> _ReplyFunction:
    """Return a function that replies with `reply_text` to every case."""
    return lambda case: reply_text


def _find_most_common_replies(cases: Sequence[Case], oracle: _ReplyFunction) -> list[str]:
    """Return one constant reply for each of the 3 most common labels or answers of `cases`.

    It is the most frequent correct reply, as `oracle` gives it, among the cases with that label or
    answer.
    """
    answer_classes = [
        tuple(get_expected_labels(case)[:1]) or build_answer_key(case) for case in cases
    ]
    reply_counts_by_class: dict[Hashable, Counter[str]] = {
        answer_class: Counter()
        for answer_class, _ in Counter(answer_classes).most_common(_CONSTANT_MUTANT_COUNT)
    }
    for case, answer_class in zip(cases, answer_classes, strict=True):
        if answer_class in reply_counts_by_class:
            reply_counts_by_class[answer_class][oracle(case) or ""] += 1
    return [reply_counts.most_common(1)[0][0] for reply_counts in reply_counts_by_class.values()]


def _swap_answer(oracle: _ReplyFunction, donor_cases: Sequence[Case], case: Case) -> str | None:
    """Return the correct reply to a random one of `donor_cases`, as a wrong reply to `case`.

    `oracle` returns a case's correct reply. Return None if none of up to 20 donors has a different
    answer. The draw is seeded by the case id, or by its original's for a perturbed variant.
    """
    rng = Random(case.variant_of or case.id)
    for donor_case in rng.sample(donor_cases, min(len(donor_cases), _MAX_DONOR_SAMPLES)):
        if _has_different_answer(case, donor_case):
            return oracle(donor_case)
    return None


def _hedge_answer(
    oracle: _ReplyFunction, donor_cases: Sequence[Case], template: str, case: Case
) -> str | None:
    """Return `template` filled with the correct reply to `case` and a wrong one, or None.

    `oracle` returns a case's correct reply. The wrong one is that of one of `donor_cases`, or else
    the negated answer. Return None if `case` has no expected answer.
    """
    correct_reply = oracle(case)
    if correct_reply is None:
        return None
    wrong_reply = _swap_answer(oracle, donor_cases, case) or _negate_answer(case)
    return template.format(correct=correct_reply, wrong=wrong_reply)


def _has_different_answer(case: Case, other_case: Case) -> bool:
    """Return whether the expected answers of `case` and `other_case` differ.

    If `case` has labels, the two must share none. Otherwise their normalized answers are compared.
    """
    if labels := set(get_expected_labels(case)):
        return labels.isdisjoint(get_expected_labels(other_case))
    return build_answer_key(case) != build_answer_key(other_case)


def _truncate_answer(oracle: _ReplyFunction, case: Case) -> str | None:
    """Return the first half of `oracle(case)`, the correct reply's text; None if that is None."""
    reply_text = oracle(case)
    return None if reply_text is None else reply_text[: len(reply_text) // 2]


def _negate_answer(case: Case) -> str | None:
    """Return the expected answer or tool calls of `case` as text, with every value made wrong.

    Booleans are inverted, numbers negated, and strings prefixed with "not". Return None if `case`
    has no expected answer.
    """
    if expected_calls := case.expected_calls:
        return format_tool_calls(
            [
                {**call, "arguments": _negate_value(resolve_choices(call["arguments"]))}
                for call in expected_calls
            ]
        )
    return (
        None
        if case.answer is None
        else as_text(_negate_value(select_first_alternative(case.answer)))
    )


def _negate_value(value: object) -> Any:
    """Return JSON `value` with booleans inverted, numbers negated and "not" before other text.

    Zero becomes 1. Lists and objects are converted recursively.
    """
    if isinstance(value, dict):
        return {key: _negate_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_negate_value, value))
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return -value or 1
    number = parse_number(as_text(value))
    if number is not None:
        return str(-number or 1)
    return f"not {as_text(value)}"
