"""The scoring path from replies to attempts, which every front end uses."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import replace

from ubench_tasks.benchmarks.benchmark import Benchmark
from ubench_tasks.benchmarks.declared_keys import accept_declared_keys
from ubench_tasks.checks import Check, Context
from ubench_tasks.checks.answer_fields import is_json_expected
from ubench_tasks.checks.application import apply_check, reads_json
from ubench_tasks.checks.hooks import ExpectedRefusalMixin
from ubench_tasks.checks.judge_provider import NO_JUDGES, JudgeProvider
from ubench_tasks.checks.refusal import is_unanswerable
from ubench_tasks.records import Attempt, Case, Message, Reply, Score
from ubench_tasks.redaction import SECRETS

type ScoreFilter = Callable[[Check, Context], bool]
"""Returns whether a check is applied to a context."""


def score_replies(
    benchmark: Benchmark,
    cases: Sequence[Case],
    replies: Sequence[Reply],
    judges: JudgeProvider = NO_JUDGES,
    should_score: ScoreFilter | None = None,
) -> list[Attempt]:
    """Score `replies` with the checks of `benchmark`, and return one attempt for each.

    Each reply answers the item of `cases` at the same index. A check scores the cases that it
    applies to and that `should_score` accepts, and may call `judges`. An error reply gets error
    scores. Secrets are redacted from the attempts after scoring.
    """
    SECRETS.add_environment()
    contexts = build_contexts(benchmark, cases, accept_declared_keys(benchmark, replies), judges)
    scores_by_context: list[dict[str, Score]] = [{} for _ in contexts]
    skip_reasons_by_context: list[dict[str, str]] = [{} for _ in contexts]
    for check in benchmark.checks:
        check_name = check.name
        answered_indices = []
        for index, context in enumerate(contexts):
            if not check.covers_case(context.case) or (
                should_score and not should_score(check, context)
            ):
                continue
            if context.reply.error is None:
                answered_indices.append(index)
            else:
                scores_by_context[index][check_name] = Score(None, context.reply.error)
        check_scores = apply_check(check, [contexts[index] for index in answered_indices])
        for index, check_score in zip(answered_indices, check_scores, strict=True):
            if check_score.is_skipped:
                skip_reasons_by_context[index][check_name] = check_score.reason
                continue
            if check_score.skipped_parts:
                for component_name, reason in check_score.skipped_parts:
                    skip_reasons_by_context[index][f"{check_name}.{component_name}"] = reason
                check_score = replace(check_score, skipped_parts=())
            scores_by_context[index][check_name] = check_score.truncate_extracted()
    attempts = _build_attempts(benchmark, contexts, scores_by_context, skip_reasons_by_context)
    return list(map(_redact_attempt, attempts)) if SECRETS else attempts


def _build_attempts(
    benchmark: Benchmark,
    contexts: Sequence[Context],
    scores_by_context: Sequence[dict[str, Score]],
    skip_reasons_by_context: Sequence[dict[str, str]],
) -> list[Attempt]:
    """Return one attempt for each of `contexts`, with its scores and skip reasons by check name.

    Each lists the checks that failed or gave an error. Its prompt is omitted if that is only the
    prompt that all cases of `benchmark` share, plus the verbatim question.
    """
    failing_values = {check.name: check.failing_value for check in benchmark.checks}
    attempts = []
    for context, scores, skip_reasons in zip(
        contexts, scores_by_context, skip_reasons_by_context, strict=True
    ):
        failed_checks = [
            check_name
            for check_name, check_score in scores.items()
            if check_score.value is None or check_score.value is failing_values[check_name]
        ]
        prompt = () if benchmark.has_plain_prompt(context.case) else context.prompt
        attempts.append(
            Attempt(context.case, context.reply, scores, tuple(failed_checks), prompt, skip_reasons)
        )
    return attempts


def _redact_attempt(attempt: Attempt) -> Attempt:
    """Return `attempt` with secrets redacted from its reply, scores, prompt and skip reasons."""
    scores = attempt.scores
    score_texts = [text for check_score in scores.values() for text in check_score.texts]
    if SECRETS.find_secrets("\n".join(score_texts)):
        scores = {
            check_name: check_score.redact_secrets() for check_name, check_score in scores.items()
        }
    prompt = tuple(Message(role, SECRETS.redact_text(content)) for role, content in attempt.prompt)
    skip_reasons = {name: SECRETS.redact_text(reason) for name, reason in attempt.skipped.items()}
    return Attempt(
        attempt.case,
        attempt.reply.redact_secrets(),
        scores,
        attempt.failed_checks,
        prompt,
        skip_reasons,
    )


def build_contexts(
    benchmark: Benchmark,
    cases: Sequence[Case],
    replies: Sequence[Reply],
    judges: JudgeProvider = NO_JUDGES,
) -> list[Context]:
    """Return the input for checks, a `Context`, for each pair of `cases` and `replies`, in order.

    Each is linked to the other repeats of its case, and if perturbed, to the unperturbed case. It
    also has `judges`, the prompt, labels and tools from `benchmark`, and whether JSON or a refusal
    is expected.
    """
    case_replies = list(zip(cases, replies, strict=True))
    contexts_by_case: defaultdict[str, list[Context]] = defaultdict(list)
    contexts_by_index = {}
    vocabulary = benchmark.label_index.get_vocabulary(cases)
    # Unperturbed cases come first, so that each variant can refer to its original.
    for index in sorted(range(len(cases)), key=lambda index: bool(cases[index].variant_of)):
        case, reply = case_replies[index]
        repeats = contexts_by_case[case.id]
        originals = contexts_by_case.get(case.variant_of)
        context = Context(
            case,
            benchmark.build_messages(case),
            reply,
            repeats,
            originals[len(repeats) % len(originals)] if originals else None,
            judges,
            benchmark.labels,
            benchmark.get_case_tools(case),
            vocabulary,
            benchmark.has_label_column,
        )
        if reply.is_structured:
            context.expects_json = _expects_json(benchmark, case)
        if reply.is_refusal:
            context.expects_refusal = _expects_refusal(benchmark, case)
        repeats.append(context)
        contexts_by_index[index] = context
    return [contexts_by_index[index] for index in range(len(cases))]


def _expects_json(benchmark: Benchmark, case: Case) -> bool:
    """Return whether a JSON reply to `case` is expected.

    It is if `benchmark` has a response format, the expected answer is JSON, or a check reads JSON.
    """
    if benchmark.response_format or is_json_expected(case.answer):
        return True
    return any(map(reads_json, benchmark.list_case_checks(case)))


def _expects_refusal(benchmark: Benchmark, case: Case) -> bool:
    """Return whether a refusal is correct for `case`, by its answer or a check of `benchmark`."""
    return is_unanswerable(case) or any(
        isinstance(check, ExpectedRefusalMixin) and check.expects_refusal(case)
        for check in benchmark.list_case_checks(case)
    )
