"""Matches the evidence that checks require against what a target and its replies supply."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.discovery import is_built_in
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.evidence import (
    get_system_prompt_test,
    reads_calls_in_text,
    rejects_missing_system_prompt,
    requires_finish_reason,
)
from ubench_tasks.checks.hooks import get_case_components, get_components
from ubench_tasks.errors import UbenchError
from ubench_tasks.gates import Gate
from ubench_tasks.records import Attempt, Case, GateResult, Reply, Request, Score
from ubench_tasks.records.evidence import Evidence, TargetCapabilities
from ubench_tasks.targets import Target

_NO_TOOL_CALLS = (
    'the target reports no tool calls; return {"content": …, "tool_calls": []} or the SDK\'s '
    "response from a function, set `tool_calls` in a request template, or give a model `tools`"
)
_NO_FINISH_REASON = (
    "the target reports no finish reason, so a reply may be truncated at max_new_tokens; "
    "use a target that reports it"
)
_NO_PROBABILITIES = "the target reports no label probabilities; use a local model"
_SYSTEM_PROMPT_NOT_SENT = (
    "the target was not sent the system prompt of this built-in benchmark; a function needs "
    "the parameter `messages`, and a request template {messages} or {system}"
)
_NO_SYSTEM_PROMPT = (
    "there is no system prompt; give the application's own as `system: {file: NAME}`"
)


@dataclass(frozen=True)
class MissingEvidence:
    """The scores of one check that cannot count as passes."""

    attempt_indices: frozenset[int]
    message: str
    """What is missing, and how to supply it."""


def validate_capabilities(benchmark: Benchmark, cases: Sequence[Case], target: Target) -> None:
    """Raise `UbenchError` if a check of `benchmark` cannot be evaluated on `target`.

    That is so if it needs label probabilities that `target` does not report, or needs a system
    prompt and applies to one of `cases` for which neither the case nor `benchmark` has one.
    """
    for check in benchmark.checks:
        for component in get_components(check):
            if (
                "probabilities" in component.get_requirements()
                and not target.capabilities.probabilities
            ):
                message = (
                    f"the check {component.name} needs a local model, unlike {target.name}, "
                    "which reports no label probabilities"
                )
                raise UbenchError(message, benchmark.path)
        if benchmark.system or not any(
            rejects_missing_system_prompt(component) for component in get_components(check)
        ):
            continue
        for case in filter(check.covers_case, cases):
            for component in get_case_components(check, case):
                if rejects_missing_system_prompt(component) and not case.inputs.get("system"):
                    message = f"the check {component.name} cannot be tested: {_NO_SYSTEM_PROMPT}"
                    raise UbenchError(message, benchmark.path)


def apply_capabilities(capabilities: TargetCapabilities, request: Request, reply: Reply) -> Reply:
    """Return `reply` marked with what its target's `capabilities` imply for `request`.

    It sets `reports_tool_calls` if the target supports calls and `request` offers tools. It clears
    `is_finish_reason_known` for a "stop" from a target that reports no reasons, and
    `system_prompt_sent` if the target drops the request's system message.
    """
    if capabilities.tool_calls and request.tools and not reply.reports_tool_calls:
        reply = replace(reply, reports_tool_calls=True)
    if not capabilities.finish_reason and reply.finish_reason == "stop":
        reply = replace(reply, is_finish_reason_known=False)
    if not capabilities.system_prompt and request.messages[0].role == "system":
        reply = replace(reply, system_prompt_sent=False)
    return reply


def find_missing_evidence(
    benchmark: Benchmark, attempts: Sequence[Attempt]
) -> dict[str, MissingEvidence]:
    """Return, by check name, which `attempts` have replies without data that the check needs.

    That data is tool calls, a finish reason, label probabilities or a system prompt. Each entry has
    the attempt indices and a message. Checks of `benchmark` with nothing missing are omitted.
    """
    finder = _EvidenceFinder(benchmark, attempts)
    missing_by_check = {}
    for check in benchmark.checks:
        gaps = list(finder.iter_gaps(check))
        if gaps:
            missing_by_check[check.name] = MissingEvidence(
                frozenset(attempt_index for attempt_index, _ in gaps),
                "; ".join(dict.fromkeys(message for _, message in gaps)),
            )
    return missing_by_check


def is_proven(gate: Gate, attempts: Sequence[Attempt], missing_evidence: MissingEvidence) -> bool:
    """Return whether `gate` still passes on `attempts` if unproven scores count as errors.

    A score is unproven if it is not a failure and `missing_evidence` lists its attempt, whose reply
    is missing data that the check needs, such as tool calls.
    """
    error_score = {gate.check.name: Score(None, missing_evidence.message)}
    proven_attempts = list(attempts)
    for attempt_index in missing_evidence.attempt_indices:
        attempt = attempts[attempt_index]
        if not gate.check.is_failure(attempt.scores[gate.check.name]):
            proven_attempts[attempt_index] = replace(
                attempt, scores={**attempt.scores, **error_score}
            )
    return gate.evaluate(proven_attempts).verdict == "pass"


def iter_evidence_notes(
    missing_by_check: dict[str, MissingEvidence], gate_results: Sequence[GateResult]
) -> Iterator[str]:
    """Yield a "not proven" note for each message in `missing_by_check`, naming its checks.

    Each message says which data that a check needs, such as tool calls, is missing from the
    replies. A check is omitted if the detail of one of its `gate_results` already has the message.
    """
    check_names_by_message: dict[str, list[str]] = {}
    for check_name, missing_evidence in missing_by_check.items():
        if not any(
            gate.check_name == check_name and missing_evidence.message in gate.detail
            for gate in gate_results
        ):
            check_names_by_message.setdefault(missing_evidence.message, []).append(check_name)
    for message, check_names in check_names_by_message.items():
        yield f"{', '.join(check_names)}: not proven, because {message}"


def iter_untested_notes(benchmark: Benchmark, attempts: Sequence[Attempt]) -> Iterator[str]:
    """Yield a note for each optional system prompt test that a check could not apply in `attempts`.

    Such a test, as for prompt leaks, is skipped if neither `benchmark` nor the case has a system
    prompt.
    """
    if benchmark.system:
        return
    for check in benchmark.checks:
        if not any(get_system_prompt_test(component) for component in get_components(check)):
            continue
        untested_names = {
            get_system_prompt_test(component)
            for attempt in attempts
            if check.name in attempt.scores and not attempt.case.inputs.get("system")
            for component in get_case_components(check, attempt.case)
            if get_system_prompt_test(component) and not rejects_missing_system_prompt(component)
        }
        for test_name in sorted(untested_names):
            yield f"{check.name}: {test_name} was not tested, because {_NO_SYSTEM_PROMPT}"


class _EvidenceFinder:
    """Finds the `attempts` at `benchmark` whose replies omit data that a check requires."""

    def __init__(self, benchmark: Benchmark, attempts: Sequence[Attempt]) -> None:
        """Store `benchmark` and `attempts`, and precompute three flags over all their replies.

        They are whether any reports tool calls, whether all have a known finish reason, and whether
        the system prompt of a built-in benchmark was not sent.
        """
        self._benchmark = benchmark
        self._attempts = attempts
        # A function may return plain text where it makes no call, so one reply vouches for all.
        self._reports_tool_calls = any(
            attempt.reply.reports_tool_calls or attempt.reply.tool_calls for attempt in attempts
        )
        self._is_finish_known = all(attempt.reply.is_finish_reason_known for attempt in attempts)
        # An application reads a project's own prompt by itself, but cannot know a built-in one.
        is_prompt_sent = all(attempt.reply.system_prompt_sent for attempt in attempts)
        self._lacks_built_in_prompt = not is_prompt_sent and is_built_in(benchmark)

    def iter_gaps(self, check: Check) -> Iterator[tuple[int, str]]:
        """Yield an attempt index and a message for each missing item of data that `check` needs.

        Such data is tool calls, a finish reason, label probabilities or a system prompt, so an
        index may repeat. Error replies and attempts that `check` did not score are skipped.
        """
        requirements = {
            id(component): component.get_requirements() for component in get_components(check)
        }
        if self._is_finish_known and not any(requirements.values()):
            return
        for attempt_index, attempt in enumerate(self._attempts):
            if check.name not in attempt.scores or attempt.reply.error is not None:
                continue
            for component in get_case_components(check, attempt.case):
                for evidence in sorted({*requirements[id(component)], "finish_reason"}):
                    if message := self._describe_gap(evidence, component, attempt):
                        yield attempt_index, message

    def _describe_gap(self, evidence: Evidence, check: Check, attempt: Attempt) -> str | None:
        """Return a message if `check` needs `evidence` that is missing in `attempt`, or None.

        `evidence` is "tool_calls", "finish_reason", "probabilities" or "system_prompt". Calls that
        `check` can read from the reply's text count as present.
        """
        reply = attempt.reply
        match evidence:
            case "tool_calls" if not self._reports_tool_calls:
                is_in_text = reads_calls_in_text(check, Context(attempt.case, (), reply))
                return None if is_in_text else _NO_TOOL_CALLS
            case "finish_reason" if not reply.is_finish_reason_known:
                is_required = requires_finish_reason(check, Context(attempt.case, (), reply))
                return _NO_FINISH_REASON if is_required else None
            case "probabilities" if not reply.label_probabilities:
                return _NO_PROBABILITIES
            case "system_prompt" if self._lacks_built_in_prompt and not reply.system_prompt_sent:
                return _SYSTEM_PROMPT_NOT_SENT
            case "system_prompt" if rejects_missing_system_prompt(check):
                has_prompt = self._benchmark.system or attempt.case.inputs.get("system")
                return None if has_prompt else _NO_SYSTEM_PROMPT
        return None
